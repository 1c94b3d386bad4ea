"""Rolls a traced loop up again: its recurrence becomes one node, and so does each step beside it.

The recurrence's theorem admits any bracketing, and the cost of judging no longer grows with a graph.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pybounds.pytorch.labels import Source, examples, is_operator, operator_name, source_of
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.program import Geometry, Node, Trace, mapped, overwritten, recurrence, renumber
from pybounds.pytorch.recognise.recurrences import Link, chains_in, is_linear
from pybounds.pytorch.tracing.modes import recording
from pybounds.pytorch.tracing.recorder import Recorder

aten = torch.ops.aten

_LOOP = Source("a loop", False, "")
_DEEPEST = 64
"""The most steps of a loop's body that are rolled up on one path. Those beyond are stacked."""


def rolled(traced: Trace) -> Trace:
    if not (chains := chains_in(nodes := traced.steps())):
        return traced
    roller = _Roller(Recorder(traced.program))
    after: set[Node] = set()
    with _disable_current_modes(), torch.autocast("cpu", enabled=False), recording(roller.recorder):
        # Each is tested in its turn, since a rolled chain makes each state depend on all of its terms.
        for chain in filter(is_linear, chains):
            roller.roll(chain)
            after.update(link.state for link in chain)
        for node in nodes:
            if not after.isdisjoint(node.all_input_nodes):
                after.add(node)
                roller.gather(node)
    if after:
        renumber([*traced.program.reads, *traced.results])
    return traced


def _form(node: Node) -> Any:
    """All of a step but its operands' values."""
    if node.target is None or "read" in node.meta or not is_operator(node.target):
        return node
    kinds = mapped(
        [node.args, list(node.kwargs.items())], lambda x: [(y.shape, y.dtype) for y in examples(x)], Node
    )
    return node.target, kinds, source_of(node).name, source_of(node).frozen


def _evenly_spaced(numbers: Sequence[int]) -> int | None:
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    return steps.pop() if len(steps) == 1 else None


class _Roller:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._stacks: dict[tuple[Node, ...], Any] = {}

    def roll(self, chain: list[Link]) -> None:
        """Each state becomes a slice of one recurrence."""
        recorder, like = self.recorder, chain[0].state.meta["val"]
        parts = [self._spread([getattr(link, name) for link in chain], like) for name in ("gate", "term")]
        example = parts[0].traced.example.contiguous()
        states = recorder.emit(
            recurrence, [*map(recorder.node_of, parts), chain[0].before], {}, example, _LOOP
        )
        for step, link in enumerate(chain):
            link.state.become(aten.select.int, (states, 0, step))

    def _spread(self, items: Sequence[Any], like: Any) -> Any:
        """A gate or a term for each step, with the state's shape."""
        if all(isinstance(x, Node) for x in items) and len({x.meta["val"].shape for x in items}) == 1:
            whole = self.stacked(items)
            whole = whole.reshape(len(items), *[1] * (like.ndim + 1 - whole.ndim), *whole.shape[1:])
        elif not any(isinstance(x, Node) for x in items) and len(set(items)) == 1:
            whole = torch.full((), items[0], dtype=like.dtype)
        else:
            parts = (self.recorder.holding(x) if isinstance(x, Node) else torch.full((), x) for x in items)
            whole = torch.stack([x.to(like.dtype).expand(like.shape) for x in parts])
        return whole.to(like.dtype).expand(len(items), *like.shape)

    def gather(self, node: Node) -> None:
        """Where a node joins what the steps gave, it takes that from all the steps at once."""
        if node.target is aten.cat.default and len(node.args[0]) > 1:
            parts, dim = node.args[0], (node.args[1] if len(node.args) > 1 else 0) % node.meta["val"].ndim
            runs = [list(run) for _, run in itertools.groupby(parts, lambda x: x.meta["val"].shape)]
            if len(runs) < len(parts):
                joined = [self.stacked(run).movedim(0, dim).flatten(dim, dim + 1) for run in runs]
                node.become(node.target, ([*map(self.recorder.node_of, joined)], dim))
        elif node.target is overwritten:
            base, strides, geometries, parts = node.args
            writes = [self._as_one(run) for run in _runs(list(zip(geometries, parts, strict=True)))]
            node.become(overwritten, (base, strides, *zip(*writes, strict=True)))

    def _as_one(self, run: Sequence[tuple[Geometry, Node]]) -> tuple[Geometry, Node]:
        if len(run) == 1:
            return run[0]
        run = sorted(run, key=lambda write: write[0][2])
        (sizes, strides, offset), step = run[0][0], run[1][0][2] - run[0][0][2]
        # The steps go where their stride belongs, which makes a whole slice of the usual writes.
        at = next((axis for axis, stride in enumerate(strides) if stride < step), len(sizes))
        whole = self.stacked([part for _, part in run]).movedim(0, at)
        return (whole.shape, (*strides[:at], step, *strides[at:]), offset), self.recorder.node_of(whole)

    def stacked(self, nodes: Sequence[Node], depth: int = 0) -> Any:
        """The values of nodes of one shape, along a new first axis."""
        if (key := tuple(nodes)) not in self._stacks:
            found = self._sliced(key)
            found = self._batched(key, depth) if found is None and depth < _DEEPEST else found
            self._stacks[key] = torch.stack([*map(self.recorder.holding, key)]) if found is None else found
        return self._stacks[key]

    def _sliced(self, nodes: tuple[Node, ...]) -> Any:
        """One view, for nodes that are evenly spaced slices of one tensor."""
        first = nodes[0]
        if all(node is first for node in nodes):
            return self.recorder.holding(first).expand(len(nodes), *first.meta["val"].shape)
        if first.target not in (aten.select.int, aten.slice.Tensor) or len(first.args) < 3:
            return None
        if any(node.target is not first.target or node.args[:2] != first.args[:2] for node in nodes):
            return None
        base, frozen = self.recorder.holding(first.args[0]), {source_of(node).frozen for node in nodes}
        dim, starts = first.args[1] % base.ndim, [node.args[2] or 0 for node in nodes]
        width = 1 if first.target is aten.select.int else first.meta["val"].shape[dim]
        step = _evenly_spaced([start % base.shape[dim] for start in starts]) if width else None
        if (
            frozen != {False}
            or step not in (width, -width)
            or any(node.args[4:] not in ((), (1,)) for node in nodes)
        ):
            return None
        whole = base.narrow(dim, starts[0 if step == width else -1], width * len(nodes))
        whole = whole.unflatten(dim, (len(nodes), width)).movedim(dim, 0)
        return (whole if step == width else whole.flip(0)).reshape(len(nodes), *first.meta["val"].shape)

    def _batched(self, nodes: tuple[Node, ...], depth: int) -> Any:
        """One operator with a batch axis, for nodes that are the same step."""
        first, form = nodes[0], _form(nodes[0])
        if (
            form is first
            or operator_name(first.target) not in _BATCHED
            or any(_form(x) != form for x in nodes[1:])
        ):
            return None
        columns = list(zip(*(node.operands for node in nodes), strict=True))
        varies = [len(set(column)) > 1 for column in columns]
        if not any(varies):
            return self.stacked([first] * len(nodes))
        operands = [
            self.stacked(column, depth + 1) if varying else self.recorder.holding(column[0])
            for column, varying in zip(columns, varies, strict=True)
        ]

        def step(*given: Any) -> Any:
            left = iter(given)
            args, values = mapped([first.args, list(first.kwargs.values())], lambda _: next(left), Node)
            return first.target(*args, **dict(zip(first.kwargs, values, strict=True)))

        with self.recorder.on_behalf_of(source_of(first)):
            return torch.vmap(step, tuple(0 if varying else None for varying in varies))(*operands)


def _runs(writes: Sequence[tuple[Geometry, Node]]) -> list[list[tuple[Geometry, Node]]]:
    """Writes of one shape, each a fixed stride past the last, that share no element."""
    runs: list[list[tuple[Geometry, Node]]] = []
    for write in writes:
        run = runs[-1] if runs else []
        (sizes, strides, offset), before = write[0], run[-1][0] if run else None
        step = offset - before[2] if before and tuple(before[:2]) == (sizes, strides) else 0
        even = step != 0 and (len(run) == 1 or step == run[1][0][2] - run[0][0][2])
        if even and _disjoint([*zip(strides, sizes, strict=True), (abs(step), len(run) + 1)]):
            run.append(write)
        else:
            runs.append([write])
    return runs


def _disjoint(axes: Sequence[tuple[int, int]]) -> bool:
    span = 0
    for stride, size in sorted(axis for axis in axes if axis[1] > 1):
        if stride <= span:
            return False
        span += stride * (size - 1)
    return True


_BATCHED = frozenset(
    name
    for name, entry in OPERATORS.items()
    if entry.topic in ("Arithmetic", "Functions", "Comparing and choosing")
) | {
    *(
        "view",
        "_unsafe_view",
        "unsqueeze",
        "squeeze.dim",
        "squeeze.dims",
        "expand",
        "permute",
        "transpose.int",
    ),
    *("t", "alias", "clone", "select.int", "slice.Tensor", "_to_copy", "sum.dim_IntList", "mean.dim"),
    *("matmul", "mm", "bmm", "mv", "einsum", "linear"),
}
"""The operators whose batched forms take the same steps."""
