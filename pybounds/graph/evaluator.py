"""Applies each primitive's rules to a requested tile, on the inputs' device and in bounded memory."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, TypeVar

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.resolved import resolve
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import guessing, read
from pybounds.errors import Refusal
from pybounds.graph import tiles
from pybounds.graph.cache import Cache
from pybounds.graph.description import Description, walk
from pybounds.graph.enclosure import Enclosure, least_positive
from pybounds.graph.passes import Context, contexts, declared_for
from pybounds.graph.registry import require_step_names
from pybounds.graph.step import Step, grown
from pybounds.graph.tiles import Shape, Tile
from pybounds.proofs.evaluate import Rule
from pybounds.proofs.store import Proofs, load

T = TypeVar("T")
Source = Step | Description

_MOST_NESTED = 40
"""Steps that may wait on one another in Python's own stack."""


class _TooDeep(BaseException):
    """Unwinds the stack, so that a region far down a long chain can be enclosed first."""


class Evaluator:
    """The steps, and the tiles of them, that the outputs of one spec have in common.

    With `underflow=False` nothing underflows or is flushed, which shows what needed that allowance.
    The nodes in `flawless` get no budget, which shows what they contribute. Neither gives a bound.
    `outputs` are all the spec's, if there are several.
    """

    typical = False
    """Set where a rule may give a step's typical error in place of its bound."""

    def __init__(
        self,
        backend: Backend,
        proofs: Proofs,
        *,
        underflow: bool = True,
        flawless: Collection[Description] = (),
        latest: dict[int, Any] | None = None,
        outputs: Sequence[Description] = (),
    ) -> None:
        self.backend, self.proofs, self.underflow = backend, proofs, underflow
        self.several_outputs, self.cache = len(outputs) > 1, Cache()
        self._edges = Counter(map(id, [*outputs, *(x for node in walk(*outputs) for x in node.inputs)]))
        self.latest = {} if latest is None else latest
        """Each joint pass's latest tile, which the evaluation without underflow may reuse."""
        self._flawless = {id(node) for node in flawless}
        self._steps: dict[Hashable, Step] = {}
        self._passes: dict[Step, Hashable] = {}
        self._results: Counter[Hashable] = Counter()
        self._readers: dict[Step, list[Step]] = {}
        self._depth = 0
        self._ready: dict[Hashable, Enclosure] = {}

    @property
    def steps(self) -> list[Step]:
        return list(self._steps.values())

    def sources(self, nodes: list[Description], arithmetic: Arithmetic) -> dict[int, Source]:
        """For each of `nodes`, by its `id`: its step, or itself if it is an input or a constant."""
        found: dict[int, Source] = {}
        context = contexts(nodes)

        def identity(node: Description, *more: Hashable) -> Hashable:
            operands = tuple(_identity(found[id(x)]) for x in node.inputs)
            return node.op, operands, node.shape, repr(node.params), node.dtype, *more

        for node in nodes:
            if not node.inputs:
                found[id(node)] = node
                continue
            declared, wide = declared_for(node, arithmetic), node.wide or any(x.wide for x in node.inputs)
            own = context[id(node)] if node.primitive.uses_context else Context()
            if (key := identity(node, declared, wide, own)) not in self._steps:
                operands = [found[id(x)] for x in node.inputs]
                self._steps[key] = step = Step(
                    self, node, operands, resolve(declared, self.proofs, wide=wide), own
                )
                for operand in operands:
                    if isinstance(operand, Step):
                        self._readers.setdefault(operand, []).append(step)
                if step.primitive.result_of:
                    self._passes[step] = identity(step.primitive.result_of(node), declared, wide)
                    self._results[self._passes[step]] += 1
            found[id(node)] = self._steps[key]
        return found

    def enclose(self, source: Source, region: Tile) -> Enclosure:
        """A region of a result, however long the chain of steps behind it."""
        pending: list[tuple[Source, Tile, list[Hashable]]] = [(source, region, [])]
        try:
            while True:
                source, region, waited_for = pending[-1]
                try:
                    found = self.region(source, region, inner=len(pending) > 1)
                except _TooDeep as deeper:
                    pending.append((deeper.args[0], deeper.args[1], []))
                    continue
                pending.pop()
                if not pending:
                    return found
                for key in waited_for:
                    self._ready.pop(key, None)
                self._ready[key := (source, tiles.key(region))] = found
                pending[-1][2].append(key)
        finally:
            self._ready.clear()

    def region(self, source: Source, region: Tile, *, inner: bool = True) -> Enclosure:
        """`inner` says that another step is asking, and so may ask again."""
        if not isinstance(source, Step):
            return self.read(source, region)
        xp = self.backend.xp
        if 0 in tiles.extent(region):
            return Enclosure(xp.zeros(tiles.extent(region), dtype=xp.float64, device=self.backend.device))
        if self._ready and (key := (source, tiles.key(region))) in self._ready:
            return self._ready[key]
        if self._depth >= _MOST_NESTED:
            raise _TooDeep(source, region)
        if source.primitive.view:
            return self._apply(source, region)
        pieces = list(tiles.covering(region, source.node.shape, source.tile_shape))
        if len(pieces) > 1:
            return self._assemble(source, region, pieces, inner)
        piece = self._piece(source, pieces[0], region, inner)
        return piece if pieces[0] == region else piece.map(lambda x: x[tiles.within(region, pieces[0])], xp)

    def read(self, leaf: Description, region: Tile) -> Enclosure:
        """A region of an input, or a constant."""
        if leaf.array is None:
            return Enclosure(self.backend.widen(leaf.constant))
        value = self.backend.widen(leaf.array[region])
        if leaf.dtype in ("int64", "uint64") and self.backend.xp.any(abs(value) >= 2.0**53):
            raise Refusal(
                "An integer of 2^53 or more has no exact float64 reference. Give smaller integers, as with "
                "pybounds.Input(shape, dtype, range=(least, greatest))."
            )
        return Enclosure(
            value, leaf.error if isinstance(leaf.error, float) else self.backend.widen(leaf.error[region])
        )

    def finished(self, step: Step, tile: Tile, found: Enclosure) -> Enclosure:
        """Every tile that a step encloses passes through here, before it is cached."""
        return Enclosure(found.value) if id(step.node) in self._flawless else found

    def jointly(
        self, step: Step, tile: Tile, compute: Callable[[], T], ignores_underflow: Callable[[T], bool]
    ) -> T:
        known_tile, known = self.latest.get(id(step.node), (None, None))
        result: T = known
        if self.underflow or known_tile != tile or not ignores_underflow(result):
            shared = self.several_outputs or self._results[self._passes[step]] > 1
            result = self.cache.once((self._passes[step], tiles.key(tile)), compute) if shared else compute()
            self.latest[id(step.node)] = tile, result
        return result

    def forget(self) -> None:
        """Frees the cache."""
        self.cache.clear()
        self.latest.clear()

    def _apply(self, step: Step, tile: Tile) -> Enclosure:
        self._depth += 1
        try:
            found = step.primitive.enclose(step, tile)
        finally:
            self._depth -= 1
        value, budget = self.backend.xp.asarray(found.value), found.budget
        if tuple(value.shape) != tiles.extent(tile):
            value = self.backend.xp.broadcast_to(value, tiles.extent(tile))
        if not getattr(budget, "shape", None):
            budget = float(budget)
        return self.finished(step, tile, Enclosure(value, budget, found.overflow))

    def _piece(self, step: Step, tile: Tile, region: Tile, inner: bool) -> Enclosure:
        def compute() -> Enclosure:
            found = self._apply(step, tile)
            step.usage.least_budgets.append(least_positive(found.budget, step.xp))
            return found

        key = step, "tile", tiles.key(tile)
        # Whoever asks for part of a tile is likely to ask for the rest.
        if key in self.cache or tiles.overlap(tile, region) != tile or (inner and not self._read_once(step)):
            return self.cache.once(key, compute)
        return compute() if inner else self._apply(step, tile)

    def _read_once(self, step: Step) -> bool:
        """Keeping such a step's tiles would only fill fresh memory, which costs more than most steps do."""
        readers = self._readers.get(step, [])
        if len(readers) != 1 or self.typical or (self.several_outputs and self._edges[id(step.node)] != 1):
            return False
        return readers[0].primitive.reads_once and readers[0].node.size <= step.node.size

    def _assemble(self, step: Step, region: Tile, pieces: list[Tile], inner: bool) -> Enclosure:
        xp, wholes = self.backend.xp, {}
        for tile in pieces:
            shared = tiles.overlap(tile, region)
            piece = self._piece(step, tile, region, inner)
            for name in ("value", "overflow") if piece.exact else ("value", "budget", "overflow"):
                if (part := getattr(piece, name)) is None:
                    continue
                if name not in wholes:
                    dtype = xp.bool if name == "overflow" else xp.float64
                    wholes[name] = xp.zeros(tiles.extent(region), dtype=dtype, device=self.backend.device)
                if not isinstance(part, float | bool):
                    part = xp.broadcast_to(part, tiles.extent(tile))[tiles.within(shared, tile)]
                wholes[name][tiles.within(shared, region)] = part
        return Enclosure(**wholes)


def _identity(source: Source) -> Hashable:
    if isinstance(source, Step):
        return source
    error: Array = source.error
    return id(source.array), repr(source.constant), error if isinstance(error, float) else id(error)


class Evaluation:
    """One output under one declaration. Call `enclose` inside `running()`.

    Outputs share their work if they are given one `evaluator`. Otherwise the `options` make it.
    """

    def __init__(
        self,
        root: Description,
        arithmetic: Arithmetic,
        *,
        backend: Backend | None = None,
        proofs: Proofs | None = None,
        evaluator: Evaluator | None = None,
        **options: Any,
    ) -> None:
        require_step_names(name for name, _ in arithmetic.steps or ())
        self.root, self.arithmetic, self.nodes = root, arithmetic, walk(root)
        self.evaluator = evaluator or Evaluator(
            backend or Backend.of(node.array for node in self.nodes), proofs or load(), **options
        )
        self.backend, self.proofs = self.evaluator.backend, self.evaluator.proofs
        self.sources = self.evaluator.sources(self.nodes, arithmetic)
        """For each node, by its `id`: its step, or itself if it is an input or a constant."""
        self.steps = list(dict.fromkeys(x for x in self.sources.values() if isinstance(x, Step)))
        self._own_theorems: dict[str, None] = {}
        self._ordinary = self.backend.device is not None

    @property
    def citable(self) -> list[str]:
        """The one theorem of each op, from the last step to the first."""
        return list(dict.fromkeys(filter(None, (step.primitive.theorem for step in reversed(self.steps)))))

    @property
    def theorems(self) -> list[str]:
        supporting = (name for step in self.steps for name in step.usage.theorems)
        return list(dict.fromkeys([*self.citable, *supporting, *self._own_theorems]))

    @property
    def assumptions(self) -> list[str]:
        of_graph = (text for node in self.nodes for text in node.assumes)
        return list(dict.fromkeys([*of_graph, *(text for x in self.steps for text in x.usage.assumptions)]))

    @property
    def rounders(self) -> set[Rounder]:
        """The kernel's rounding modes that have been used so far."""
        return {rounder for step in self.steps for rounder in step.usage.rounders}

    @property
    def least_budget(self) -> float:
        """The least budget above zero that an inner step has had so far."""
        found = [step.usage.least_budgets for step in self.steps]
        numbers = iter(read(*(least for own in found for least in own)))
        for own in found:
            own[:] = [min(islice(numbers, len(own)), default=math.inf)]
        return float(min((own[0] for own in found), default=math.inf))

    @property
    def looseness(self) -> float:
        return max((step.usage.looseness for step in self.steps), default=1)

    def allow_roughness(self) -> None:
        """For the last step alone, so that `looseness` holds of the output's budgets."""
        if isinstance(last := self.sources[id(self.root)], Step):
            last.may_be_rough = True

    def rule(self, name: str) -> Rule:
        self._own_theorems[name] = None
        return self.proofs.rule(name)

    def running(self) -> AbstractContextManager[None]:
        return self.backend.ieee()

    def tile_shape(self, node: Description) -> Shape:
        if isinstance(source := self.sources[id(node)], Step):
            return source.tile_shape
        return grown(tiles.tile_shape(node.shape), node.shape, self.backend.device)

    def tiles(self) -> Iterator[Tile]:
        """The root's own tiles."""
        return tiles.grid(self.root.shape, self.tile_shape(self.root))

    def enclose(self, tile: Tile | None = None) -> Enclosure:
        """Any region of the root; by default all of it."""
        return self.region(self.root, tiles.whole(self.root.shape) if tile is None else tile)

    def enclose_promptly(self, tile: Tile) -> Enclosure:
        """The same, with few waits for a device: its data is taken to be ordinary, until a tile is not."""
        if self._ordinary:
            if (found := guessing(lambda: self.enclose(tile))) is not None:
                return found
            self._ordinary = False
            self.evaluator.forget()
        return self.enclose(tile)

    def region(self, node: Description, region: Tile) -> Enclosure:
        return self.evaluator.enclose(self.sources[id(node)], region)

    def forget(self) -> None:
        """Frees the cache, unless other outputs are still to use it."""
        if not self.evaluator.several_outputs:
            self.evaluator.forget()
