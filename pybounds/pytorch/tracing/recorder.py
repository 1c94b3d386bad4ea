"""Records each ATen operator that a reference runs, as a node of a graph with no mutation."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from pybounds.errors import Refusal
from pybounds.pytorch.labels import Source, examples, operator_name
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.program import Program, ancestors, arguments_of, mapped, overwritten, read, strided
from pybounds.pytorch.schemas import by_name, defaults
from pybounds.pytorch.tracing.decompositions import decomposition, is_composite, under_autocast
from pybounds.pytorch.tracing.definitions import DEFINITIONS
from pybounds.pytorch.tracing.mutation import functional_twin, written
from pybounds.pytorch.tracing.shapes import Shapes, device_of, on_meta
from pybounds.pytorch.tracing.tensors import Memory, Traced, Value, View, geometry

aten = torch.ops.aten

_NEED_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, program: Program, answer: Callable[[Any, Any], Any] | None = None) -> None:
        super().__init__()
        self.program, self.modules = program, [""]
        self._answer = answer
        """Gives a node's values, for `read` or for `nonzero`, as a tensor on the host."""
        self._shapes = Shapes()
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
        memory, source = value.memory, self._current("copy")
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
            seen = self.computed(x) if self.finished else self._look(read, x).meta["read"]
            return convert(seen.clone())

    def _nonzero(self, func: Any, args: Any, _: dict[str, Any]) -> Traced:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            node = self._look(func, args[0])
        return Traced.of(self, Value(node.meta["val"], Memory(node)), args[0].device)

    def _look(self, target: Any, x: Any) -> Any:
        operand = self.node_of(self.adopt(x))
        assert self._answer is not None
        seen = target(self._answer(operand, target)).clone()
        example = torch.empty_like(seen, device="meta")
        node = self.emit(target, [operand], {}, example, self._current("reading a value"))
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

    def _current(self, name: str) -> Source:
        # A custom autograd function runs with both kinds of gradient off, and still has a gradient.
        inside_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        return self._source or Source(
            name, not torch.is_grad_enabled() and not inside_function, self.modules[-1]
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, given = mapped(args, self.adopt, torch.Tensor), kwargs or {}
        keywords = dict(zip(given, mapped(given.values(), self.adopt, torch.Tensor), strict=True))
        outer, self._source = self._source, self._current(operator_name(func))
        try:
            if func in DEFINITIONS:
                define, signature = DEFINITIONS[func]
                with self._defining():
                    if (result := define(**signature.bind(func, args, keywords))) is not NotImplemented:
                        return result
            return _handler(func)(self, func, args, keywords)
        finally:
            self._source = outer

    @contextmanager
    def _defining(self) -> Iterator[None]:
        with self, torch._C.DisableTorchFunction():
            yield

    def _record(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        operands: list[Traced] = []

        def node_of(x: Traced) -> Any:
            operands.append(x)
            return self.node_of(x)

        example, source = self._shapes.of(func, args, keywords), self._current("")
        named = dict(zip(keywords, mapped(keywords.values(), node_of, Traced), strict=True))
        node = self.emit(func, mapped(args, node_of, Traced), named, example, source)
        device = device_of(operands, keywords)

        def result(node: Any) -> Any:
            made = node.meta["val"]
            if not isinstance(made, tuple | list):
                return Traced.of(self, Value(made, Memory(node)), device) if examples(node) else made
            parts = (self.emit(operator.getitem, (node, at), {}, x, source) for at, x in enumerate(made))
            return (list if isinstance(made, list) else tuple)(map(result, parts))

        return result(node)

    def _view(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        x, base, source = args[0], args[0].traced, self._current("")
        try:
            example = on_meta(func, args, keywords)
        except (RuntimeError, ValueError):
            if func is not aten.view.default:
                raise
            # The device's own kernel may have given its operand other strides, which allow this view.
            with self._defining():
                return x.clone(memory_format=torch.contiguous_format).view(args[1])
        view = View(func, base, list(args[1:]), keywords, source)
        if func is aten.as_strided.default:
            if (
                by_name(func, args, keywords)["storage_offset"] is not None
                and base.memory.node.target is None
            ):
                raise Refusal("as_strided: an input's offset in its storage is unknown. Slice it instead.")
            view = View(strided, base.root, [base.root.example.stride(), geometry(example)], {}, source)
        return Traced.of(self, Value(example, base.memory, view), x.device)

    def _view_in_place(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        if (twin := functional_twin(func)) is None:
            raise Refusal(f"{operator_name(func)} replaces a tensor's memory. Make a new tensor instead.")
        with self._defining():
            self._become(args[0], twin(*args, **keywords))
        return args[0]

    def _become(self, x: Traced, other: Traced) -> None:
        with torch._C._DisableTorchDispatch():
            x.data = other
        x.traced = other.traced

    def _mutate(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        given = by_name(func, args, keywords)
        targets = [given[name] for name in written(func) if given[name] is not None]
        if (twin := functional_twin(func)) is None and is_composite(func):
            return self._compose(func, args, keywords)
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.write(args[0], self._record(func, args, keywords))
            return args[0]
        if twin is None or not all(isinstance(x, Traced) for x in targets):
            raise Refusal(
                f"{operator_name(func)} writes to its arguments, and has no form that returns its result. "
                "Write that step in operators that do."
            )
        named = {name: x for name, x in keywords.items() if name in defaults(twin)}
        if "dtype" in defaults(twin) and "dtype" not in defaults(func):
            named["dtype"] = targets[0].dtype
        with self._defining():
            results = twin(*args[: sum(not x.kwarg_only for x in twin._schema.arguments)], **named)
            for x, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
                if x.shape != result.shape and not x.numel() and "x" not in written(func):
                    self._become(x, result.to(x.dtype, copy=True))
                elif x.shape != result.shape:
                    raise RuntimeError(
                        f"a result of shape {tuple(result.shape)} is written to {tuple(x.shape)}"
                    )
                else:
                    self.write(x, result.to(x.dtype))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _compose(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        with under_autocast(func), self._defining():
            return func.decompose(*args, **keywords)

    def _decompose(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        with self._defining():
            result = decomposition(func)(*args, **keywords)
        return self._record(func, args, keywords) if result is NotImplemented else result

    def _for_each(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        """An operator on lists of tensors, as optimisers use."""
        name = func.overloadpacket.__name__.removeprefix("_foreach_")
        method = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
        if not hasattr(torch.Tensor, method) or method == "norm":
            raise Refusal(f"{operator_name(func)} is not covered. Loop over the tensors instead.")
        scaled = name.startswith("addc") and len(args) > 3
        results = []
        for at in range(len(args[0])):
            x, *others = (each[at] if isinstance(each, list) else each for each in args)
            named = keywords | {"value": others.pop()} if scaled else keywords
            with self._defining():
                results.append(getattr(x, method)(*others, **named))
        return None if func._schema.is_mutable else results

    def _equal(self, _: Any, args: Any, __: dict[str, Any]) -> bool:
        with self._defining():
            return args[0].shape == args[1].shape and bool((args[0] == args[1]).all())

    def _by_values(self, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
        """An operator, such as `unique`, whose result's very shape depends on its operands' values."""
        operands: list[Traced] = []
        mapped([args, list(keywords.values())], operands.append, Traced)
        if any(x.is_floating_point() for x in operands):
            raise Refusal(
                f"{operator_name(func)} depends on floating-point values for the shape of its result. "
                "Compute it outside the reference, and pass it as an input."
            )
        named = dict(zip(keywords, mapped(keywords.values(), self.read, Traced), strict=True))
        result = func(*mapped(args, self.read, Traced), **named)
        device = device_of(operands, {})
        return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: self.adopt(x.to(device)), result)


@cache
def _handler(func: Any) -> Callable[[Recorder, Any, Any, dict[str, Any]], Any]:
    name = operator_name(func)
    if name in ("item", "_local_scalar_dense"):
        return lambda recorder, _, args, __: recorder.read(args[0], torch.Tensor.item)
    if name == "nonzero":
        return Recorder._nonzero
    if name.startswith("_foreach_"):
        return Recorder._for_each
    if name == "equal":
        return Recorder._equal
    if name == "lift_fresh":
        return lambda _, __, args, ___: args[0]
    if torch.Tag.inplace_view in func.tags:
        return Recorder._view_in_place
    if func._schema.is_mutable:
        return Recorder._mutate
    if name not in OPERATORS and is_composite(func):
        return Recorder._compose
    if name not in OPERATORS and decomposition(func):
        return Recorder._decompose
    if func.is_view and len(func._schema.returns) == 1:
        return Recorder._view
    return Recorder._by_values if name not in OPERATORS and _NEED_VALUES & {*func.tags} else Recorder._record
