"""Records each ATen operator that a reference runs, as a node of a graph with no mutation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from pybounds.errors import Refusal
from pybounds.pytorch.labels import Source, operator_name
from pybounds.pytorch.program import Program, ancestors, arguments_of, mapped, overwritten, read
from pybounds.pytorch.tracing.handlers import handle
from pybounds.pytorch.tracing.shapes import Shapes
from pybounds.pytorch.tracing.tensors import Memory, Traced, Value, geometry


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, program: Program, answer: Callable[[Any, Any], Any] | None = None) -> None:
        super().__init__()
        self.program, self.modules = program, [""]
        self._answer = answer
        """Gives a node's values, for `read` or for `nonzero`, as a tensor on the host."""
        self.shapes = Shapes()
        self._source: Source | None = None
        self._adopted: dict[int, Traced] = {}
        self.finished = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def input(self, like: Any) -> Traced:
        made = self._placeholder(torch.empty(like.shape, dtype=like.dtype, device="meta"), like.device)
        self.program.inputs.append(made.traced.memory.node)
        return made

    def adopt(self, x: Any) -> Traced:
        """A tensor that the reference holds. Writes go to this stand-in, and never to the tensor."""
        if isinstance(x, Traced) and x.recorder is self:
            return x
        if id(x) not in self._adopted:
            with _disable_current_modes():
                held = x.recorder.computed(x) if isinstance(x, Traced) else x
                made = self._placeholder(torch.empty_like(held, device="meta"), x.device)
            self._adopted[id(x)], self.program.held[made.traced.memory.node] = made, held
            made.original = x  # Keeps its id in use.
        return self._adopted[id(x)]

    def _placeholder(self, example: Any, device: Any) -> Traced:
        node = self.program.graph.add(None, (), {}, val=example)
        return Traced.of(self, Value(example, Memory(node)), device)

    def holding(self, node: Any) -> Traced:
        return Traced.of(self, Value(node.meta["val"], Memory(node)), "cpu")

    @contextmanager
    def on_behalf_of(self, source: Source) -> Iterator[None]:
        """Operators that run inside are parts of this one call."""
        self._source = source
        try:
            yield
        finally:
            self._source = None

    def emit(self, target: Any, args: Any, keywords: dict[str, Any], example: Any, source: Source) -> Any:
        return self.program.graph.add(target, args, keywords, val=example, source=source)

    def node_of(self, x: Traced | Value) -> Any:
        """What a tensor holds now."""
        value = x.traced if isinstance(x, Traced) else x
        memory, view = value.memory, value.view
        if view is None:
            if memory.writes:
                geometries, parts, sources = zip(*memory.writes, strict=True)
                args = [memory.node, value.example.stride(), geometries, parts]
                source = Source("an assignment", False, sources[-1].module)
                memory.node, memory.writes = self.emit(overwritten, args, {}, value.example, source), []
            return memory.node
        if value.version != memory.version:
            args = [self.node_of(view.base), *view.args]
            value.node = self.emit(view.target, args, view.keywords, value.example, view.source)
            value.version = memory.version
        return value.node

    def write(self, x: Traced, part: Traced) -> None:
        value, node = x.traced, self.node_of(part)
        memory, source = value.memory, self.source("copy")
        if value.example.dtype != value.root.example.dtype:
            raise Refusal("The reference writes to a tensor's bits. Compute a new tensor instead.")
        memory.version += 1
        if geometry(value.example) == geometry(value.root.example):
            memory.node, memory.writes = node, []
        else:
            memory.writes.append((geometry(value.example), node, source))
            value.node, value.version = node, memory.version

    def read(self, x: Any, convert: Callable[[Any], Any] = lambda seen: seen) -> Any:
        """`convert` of the values of `x`, on the host. The trace then holds only while they stay the same."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            seen = self.computed(x) if self.finished else self.look(read, x).meta["read"]
            return convert(seen.clone())

    def look(self, target: Any, x: Any) -> Any:
        """Adds a node that reads `x` by `target`."""
        operand = self.node_of(self.adopt(x))
        assert self._answer is not None
        seen = target(self._answer(operand, target)).clone()
        example = torch.empty_like(seen, device="meta")
        node = self.emit(target, [operand], {}, example, self.source("reading a value"))
        node.meta["read"] = seen
        self.program.reads.append(node)
        return node

    def computed(self, x: Traced) -> Any:
        """The real tensor, for one that the reference made from constants and kept."""
        values = dict(self.program.held)
        with _disable_current_modes():
            for node in ancestors([wanted := self.node_of(x)], values):
                if node.target is None:
                    raise Refusal(
                        "The reference kept a traced tensor from an earlier call. Let it keep no state."
                    )
                args, keywords = arguments_of(node, values)
                values[node] = node.target(*args, **keywords)
        return values[wanted]

    def source(self, name: str = "") -> Source:
        """The reference's own call that is running. If there is none, a new one of this name."""
        # A custom autograd function runs with both kinds of gradient off, and still has a gradient.
        inside_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        return self._source or Source(
            name, not torch.is_grad_enabled() and not inside_function, self.modules[-1]
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, given = mapped(args, self.adopt, torch.Tensor), kwargs or {}
        keywords = dict(zip(given, mapped(given.values(), self.adopt, torch.Tensor), strict=True))
        outer, self._source = self._source, self.source(operator_name(func))
        try:
            return handle(self, func, args, keywords)
        finally:
            self._source = outer

    @contextmanager
    def defining(self) -> Iterator[None]:
        """Records the operators that run inside as parts of the one that is being handled."""
        with self, torch._C.DisableTorchFunction():
            yield
