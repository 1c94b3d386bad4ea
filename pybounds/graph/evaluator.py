"""Applies each primitive's rules to a requested tile, on the inputs' device and in bounded memory."""

import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from typing import Any, TypeVar

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import Format, Rounder, get_format
from pybounds.arithmetic.resolved import Resolved, resolve
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.errors import Refusal
from pybounds.graph import tiles
from pybounds.graph.description import CONSTANT, INPUT, Description, walk
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import find_primitive, require_primitives
from pybounds.graph.tiles import Shape, Tile
from pybounds.proofs.evaluate import Rule, combined_bound
from pybounds.proofs.store import Proofs, load

T = TypeVar("T")

CACHE_BYTES = 384 * 2**20
_SMALL_BYTES = 2**16
_DEVICE_TILE_ELEMENTS = 2**22
_FRAMES_PER_STEP = 12


class Evaluation:
    """One graph under one declaration. Call `enclose` inside `running()`.

    With `underflow=False` nothing underflows or is flushed, which shows what needed that allowance.
    The nodes in `flawless` get no budget, which shows what they contribute. Neither gives a bound.
    """

    def __init__(
        self,
        root: Description,
        arithmetic: Arithmetic,
        *,
        backend: Backend | None = None,
        proofs: Proofs | None = None,
        underflow: bool = True,
        flawless: Collection[Description] = (),
        stored: str | None = None,
        latest: dict[int, Any] | None = None,
    ) -> None:
        self.root, self.arithmetic, self.underflow = root, arithmetic, underflow
        self.stored = stored
        """The type of the output that the root is stored to, if one is being judged."""
        self.latest = {} if latest is None else latest
        """A step's costly work on its latest tile, which the evaluation without underflow may reuse."""
        require_primitives(op for op, _ in arithmetic.steps or ())
        self.nodes = walk(root)
        self.proofs = proofs or load()
        self.backend = backend or Backend.of(node.array for node in self.nodes)
        self.assumptions = dict.fromkeys(text for node in self.nodes for text in node.assumes)
        self.supporting: dict[str, None] = {}
        self.rounders: set[Rounder] = set()
        """Those of the kernel that a step has asked for."""
        self.least_budget = math.inf
        """The least budget above zero that an inner step has had."""
        self._flawless = {id(node) for node in flawless}
        self._cache: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._cached_bytes = 0
        self._steps = {id(node): Step(self, node) for node in self.nodes if node.op not in (INPUT, CONSTANT)}
        self._tile_shapes: dict[int, Shape | None] = {}
        for node in self.nodes:
            self._tile_shapes[id(node)] = self._preferred_tile(node)

    @property
    def steps(self) -> list["Step"]:
        return list(self._steps.values())

    @property
    def citable(self) -> list[str]:
        """The one theorem of each op, from the last step to the first."""
        named = (step.primitive.theorem for step in reversed(self._steps.values()))
        return list(dict.fromkeys(name for name in named if name))

    @property
    def theorems(self) -> list[str]:
        return list(dict.fromkeys([*self.citable, *self.supporting]))

    def rule(self, name: str) -> Rule:
        self.supporting[name] = None
        return self.proofs.rule(name)

    @contextmanager
    def running(self) -> Iterator[None]:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_PER_STEP * len(self.nodes))
        try:
            with self.backend.ieee():
                yield
        finally:
            sys.setrecursionlimit(limit)

    def _preferred_tile(self, node: Description) -> Shape | None:
        step = self._steps.get(id(node))
        if step and step.primitive.tile:
            return tuple(max(1, size) for size in step.primitive.tile(node))
        inherited = (self._tile_shapes[id(x)] for x in node.inputs if x.shape == node.shape)
        return next(filter(None, inherited), None)

    def tile_shape(self, node: Description) -> Shape:
        size = self._tile_shapes[id(node)] or tiles.tile_shape(node.shape)
        if self.backend.device is None or self.backend.device.type == "cpu":
            return size
        # A GPU needs far more work in each launch than a cache holds.
        grown = list(size)
        while math.prod(grown) * 2 <= _DEVICE_TILE_ELEMENTS and (
            short := [axis for axis, limit in enumerate(node.shape) if grown[axis] < limit]
        ):
            grown[min(short, key=grown.__getitem__)] *= 2
        return tuple(grown)

    def tiles(self) -> Iterator[Tile]:
        """The root's own tiles."""
        return tiles.grid(self.root.shape, self.tile_shape(self.root))

    def enclose(self, tile: Tile | None = None) -> Enclosure:
        """Any region of the root; by default all of it."""
        return self.region(self.root, tiles.whole(self.root.shape) if tile is None else tile)

    def region(self, node: Description, region: Tile) -> Enclosure:
        if node.op == INPUT:
            return self._read(node, region)
        if node.op == CONSTANT:
            return Enclosure(self.backend.widen(node.params["value"]))
        xp = self.backend.xp
        if 0 in tiles.extent(region):
            return Enclosure(xp.zeros(tiles.extent(region), dtype=xp.float64, device=self.backend.device))
        if self._steps[id(node)].primitive.view:
            return self._apply(node, region)
        pieces = list(tiles.covering(region, node.shape, self.tile_shape(node)))
        if len(pieces) > 1:
            return self._assemble(node, region, pieces)
        piece = self._piece(node, pieces[0])
        return piece if pieces[0] == region else piece.map(lambda x: x[tiles.within(region, pieces[0])], xp)

    def _read(self, node: Description, region: Tile) -> Enclosure:
        assert node.array is not None
        value = self.backend.widen(node.array[region])
        if node.dtype in ("int64", "uint64") and self.backend.xp.any(abs(value) >= 2.0**53):
            raise Refusal("An integer of 2^53 or more has no exact float64 reference.")
        return Enclosure(
            value, node.error if isinstance(node.error, float) else self.backend.widen(node.error[region])
        )

    def _apply(self, node: Description, tile: Tile) -> Enclosure:
        step = self._steps[id(node)]
        found = step.primitive.enclose(step, tile)
        value, budget = self.backend.xp.asarray(found.value), found.budget
        if tuple(value.shape) != tiles.extent(tile):
            value = self.backend.xp.broadcast_to(value, tiles.extent(tile))
        if id(node) in self._flawless:
            return Enclosure(value)
        if not getattr(budget, "shape", None):
            budget = float(budget)
        if node is not self.root and not step.primitive.view:
            self.least_budget = min(self.least_budget, least_positive(budget, self.backend.xp))
        return Enclosure(value, budget, found.overflow)

    def _piece(self, node: Description, tile: Tile) -> Enclosure:
        if node is self.root:
            return self._apply(node, tile)
        return self.once((id(node), tiles.key(tile)), lambda: self._apply(node, tile))

    def _assemble(self, node: Description, region: Tile, pieces: list[Tile]) -> Enclosure:
        xp, wholes = self.backend.xp, {}
        for tile in pieces:
            shared = tiles.overlap(tile, region)
            piece = self._piece(node, tile)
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

    def forget(self) -> None:
        """Frees the cache."""
        self._cache.clear()
        self.latest.clear()
        self._cached_bytes = 0

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._cache:
            self._cache.move_to_end(key)
            known: T = self._cache[key][0]
            return known
        result = compute()
        self._cache[key] = result, (size := _bytes(result))
        self._cached_bytes += size
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 1:
            self._cached_bytes -= self._cache.pop(self._least_needed(key))[1]
        return result

    def _least_needed(self, newest: Hashable) -> Hashable:
        """The oldest large item. A small one, such as some sums of rows, may have cost many large ones."""
        large = (key for key, (_, size) in self._cache.items() if size > _SMALL_BYTES and key != newest)
        return next(large, next(iter(self._cache)))


class Step:
    """What a primitive's `enclose` works with: its node, its inputs, the arithmetic and the theorems."""

    def __init__(self, evaluation: Evaluation, node: Description) -> None:
        self.evaluation, self.node, self.params = evaluation, node, node.params
        self.xp, self.device = evaluation.backend.xp, evaluation.backend.device
        self.primitive = find_primitive(node.op)
        if self.primitive.theorem:
            evaluation.proofs.theorem(self.primitive.theorem, self.primitive.error_model)
        declared = evaluation.arithmetic.at(node.op).overridden(node.arithmetic)
        wide = node.wide or any(operand.wide for operand in node.inputs)
        self.arithmetic: Resolved = resolve(declared, evaluation.proofs, wide=wide)
        self.reference: Rounder = self.format("float64").rounder(flush=True)
        """The checker's own rounding. A library's worker threads may flush."""
        if not evaluation.underflow:
            self.arithmetic = replace(self.arithmetic, ftz=False)

    def input(self, index: int, tile: Tile | None = None) -> Enclosure:
        """A region of an input; by default all of it."""
        operand = self.node.inputs[index]
        if operand.op == CONSTANT:
            return self.constant(operand.params["value"])
        region = tiles.whole(operand.shape) if tile is None else tile
        return self.evaluation.region(operand, region).without_overflow(self.xp)

    def operand(self, index: int, tile: Tile) -> Enclosure:
        """The part of an input that broadcasts to `tile`."""
        return self.input(index, tiles.unbroadcast(tile, self.node.inputs[index].shape))

    def raw(self, index: int, tile: Tile | None = None) -> Array | None:
        """A region of a plain input in its own dtype; None if the input is computed or carries an error."""
        operand = self.node.inputs[index]
        if operand.array is None or not (isinstance(operand.error, float) and operand.error == 0):
            return None
        return self.evaluation.backend.fetch(operand.array if tile is None else operand.array[tile])

    def constant(self, value: float) -> Enclosure:
        """A number of the spec, which the kernel may hold rounded to `acc`."""
        rounder = self.rounder()
        size = abs(value)
        kept = representable(float(value), rounder.format) and not (
            rounder.flush and size < rounder.format.min_normal
        )
        if kept or value == 0 or not math.isfinite(value):
            return Enclosure(self.array(value))
        budget = self.rule("PyBounds.constant_error").bound(constant=value, u=rounder.u, eta=rounder.eta)
        return Enclosure(self.array(value), budget if size <= rounder.format.max_finite else math.inf)

    def array(self, value: Any) -> Array:
        """A number, or a NumPy array, as a float64 array where the step computes."""
        return self.evaluation.backend.widen(float(value) if isinstance(value, Fraction) else value)

    def format(self, dtype: Any) -> Format:
        return get_format(dtype, self.evaluation.proofs)

    def rounder(
        self, format: Any = None, *, directed: bool | None = None, flush: bool | None = None
    ) -> Rounder:
        """How the kernel rounds to `format`; by default to `acc`, and as declared."""
        rounder = self.format(format or self.arithmetic.acc).rounder(
            directed=self.arithmetic.directed if directed is None else directed,
            flush=self.evaluation.underflow and (self.arithmetic.ftz if flush is None else flush),
        )
        self.evaluation.rounders.add(rounder)
        return rounder if self.evaluation.underflow else replace(rounder, eta=Fraction(0))

    def rule(self, name: str) -> Rule:
        """An exported theorem. The report will list it."""
        return self.evaluation.rule(name)

    def budget(self, name: str, /, *, reference: Mapping[str, Any], **variables: Any) -> Array:
        """The rule's bound for the kernel, plus its bound for the float64 evaluation of the same step.

        `reference` holds the variables that differ for the latter: its units, and no input errors.
        """
        rule = self.rule(name)
        uses = [(rule, variables), (rule, {**variables, **reference})]
        return combined_bound(uses, self.rule("PyBounds.reference_error"))

    def total(self, kernel_bound: Array, reference_bound: Array) -> Array:
        """A budget from two bounds that were found apart."""
        rule = self.rule("PyBounds.reference_error")
        return rule.bound(kernel_bound=kernel_bound, reference_bound=reference_bound)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Shares work between this step's tiles, for as long as memory allows."""
        return self.evaluation.once((id(self.node), "step", key), compute)

    def assume(self, text: str) -> None:
        """Names, in the report, something that the bound takes on trust."""
        self.evaluation.assumptions[text] = None


def least_positive(budget: Array, xp: Any) -> float:
    least = budget if isinstance(budget, float) else float(budget.min())
    if least > 0 or isinstance(budget, float):
        return least or math.inf
    return float(xp.where(budget > 0, budget, math.inf).min())


def _bytes(item: Any) -> int:
    if is_dataclass(item):
        return sum(_bytes(getattr(item, field.name)) for field in fields(item))
    if isinstance(item, Mapping | tuple | list):
        return sum(map(_bytes, item.values() if isinstance(item, Mapping) else item))
    return int(getattr(item, "nbytes", 0))
