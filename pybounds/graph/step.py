"""What a primitive's `enclose` works with: its node, its operands, the two machines and the theorems."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.machine import Machine, Usage
from pybounds.arithmetic.resolved import Resolved
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.dtypes import is_float
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import Context, picked
from pybounds.graph.tiles import Shape, Tile
from pybounds.proofs.evaluate import combined_bound

if TYPE_CHECKING:
    from pybounds.graph.evaluator import Evaluator

T = TypeVar("T")

_DEVICE_TILE_ELEMENTS = 2**22


class Step:
    """One node under its declaration. Equal nodes share a step, in one output or in several."""

    def __init__(
        self,
        evaluator: Evaluator,
        node: Description,
        sources: Sequence[Step | Description],
        arithmetic: Resolved,
        context: Context,
    ) -> None:
        self.evaluator, self.node, self.params, self.primitive = evaluator, node, node.params, node.primitive
        self.sources = sources
        """For each operand, the step that computes it, or else the input or the constant."""
        self.context, self.backend, self.proofs = context, evaluator.backend, evaluator.proofs
        self.xp, self.device = self.backend.xp, self.backend.device
        if self.primitive.theorem:
            self.proofs.theorem(self.primitive.theorem, self.primitive.error_model)
        self.typical = evaluator.typical
        """Whether an estimate is wanted, and not a bound. A rule may ignore it: see rules/typical.py."""
        self.may_be_rough = False
        """Whether it may trade sharpness for speed. It then says how much, in `usage.looseness`."""
        self.usage = Usage()
        self.kernel = Machine(
            arithmetic, self.proofs, self.backend, self.usage, underflow=evaluator.underflow
        )
        self.arithmetic = self.kernel.arithmetic
        self.format, self.rounder = self.kernel.format, self.kernel.rounder
        self.rule, self.assume = self.kernel.rule, self.kernel.assume
        self.preferred_tile: Shape | None = self._preferred_tile()
        self.held_in: Format | None = self._held_in()
        """The widest format that the kernel rounds the result to; None for integers."""

    @cached_property
    def checker(self) -> Machine:
        return self.kernel.checker()

    def _preferred_tile(self) -> Shape | None:
        if self.primitive.tile:
            return tuple(max(1, size) for size in self.primitive.tile(self.node))
        alike = (x for x in self.sources if isinstance(x, Step) and x.node.shape == self.node.shape)
        return next(filter(None, (x.preferred_tile for x in alike)), None)

    @cached_property
    def tile_shape(self) -> Shape:
        return grown(self.preferred_tile or tiles.tile_shape(self.node.shape), self.node.shape, self.device)

    def _held_in(self) -> Format | None:
        if dtype := self.params["format"] if self.primitive.converts else self.node.dtype:
            return self.format(dtype) if is_float(dtype) else None
        if chosen := picked(self.node):
            formats = filter(None, map(self.operand_format, chosen))
            return max(formats, key=lambda format: format.precision, default=None)
        return self.arithmetic.acc

    def operand_format(self, index: int) -> Format | None:
        """The format in which an operand reaches this step; None for integers and constants."""
        source = self.sources[index]
        if isinstance(source, Step):
            return source.held_in
        return self.format(source.dtype) if source.dtype and is_float(source.dtype) else None

    def input(self, index: int, tile: Tile | None = None) -> Enclosure:
        """A region of an input; by default all of it."""
        operand = self.node.inputs[index]
        if operand.constant is not None:
            return self.constant(operand.constant)
        region = tiles.whole(operand.shape) if tile is None else tile
        return self.evaluator.region(self.sources[index], region).without_overflow(self.xp)

    def operand(self, index: int, tile: Tile) -> Enclosure:
        """The part of an input that broadcasts to `tile`."""
        return self.input(index, tiles.unbroadcast(tile, self.node.inputs[index].shape))

    def raw(self, index: int, tile: Tile | None = None) -> Array | None:
        """A region of a plain input in its own dtype; None if the input is computed or carries an error."""
        operand = self.node.inputs[index]
        if operand.array is None or not (isinstance(operand.error, float) and operand.error == 0):
            return None
        return self.backend.fetch(operand.array if tile is None else operand.array[tile])

    def constant(self, value: float) -> Enclosure:
        """A number of the spec, which the kernel may hold rounded to `acc`."""
        rounder, size = self.kernel.acc, abs(value)
        kept = representable(float(value), rounder.format) and not (
            rounder.flush and size < rounder.format.min_normal
        )
        if kept or value == 0 or not math.isfinite(value):
            return Enclosure(self.array(value))
        budget = self.rule("PyBounds.constant_error").bound(constant=value, **self.kernel.units)
        return Enclosure(self.array(value), budget if size <= rounder.format.max_finite else math.inf)

    def array(self, value: Any) -> Array:
        """A number, or a NumPy array, as a float64 array where the step computes."""
        return self.backend.widen(float(value) if isinstance(value, Fraction) else value)

    def budget(self, name: str, of: Callable[[Machine], Mapping[str, Any]], /, **shared: Any) -> Array:
        """The theorem's bound for the kernel, plus its bound for the checker's float64 evaluation.

        `of` gives the variables that depend on the machine, and may give more than the theorem has.
        """
        rule = self.rule(name)
        uses = [(rule, rule.taken(of(machine)) | shared) for machine in (self.kernel, self.checker)]
        return combined_bound(uses, self.rule("PyBounds.reference_error"))

    def total(self, kernel_bound: Values, reference_bound: Array) -> Array:
        """A budget from two bounds that were found apart."""
        rule = self.rule("PyBounds.reference_error")
        return rule.bound(kernel_bound=kernel_bound, reference_bound=reference_bound)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Shares work between this step's tiles, for as long as memory allows."""
        return self.evaluator.cache.once((self, key), compute)

    def jointly(self, tile: Tile, compute: Callable[[], T], ignores_underflow: Callable[[T], bool]) -> T:
        """The pass that gives this result and others too, run once for all of them."""
        return self.evaluator.jointly(self, tile, compute, ignores_underflow)


def grown(size: Shape, shape: Shape, device: Any) -> Shape:
    """A tile's shape on `device`. A GPU needs far more work in each launch than a cache holds."""
    if device is None or device.type == "cpu":
        return size
    sizes = list(size)
    while math.prod(sizes) * 2 <= _DEVICE_TILE_ELEMENTS and (
        short := [axis for axis, limit in enumerate(shape) if sizes[axis] < limit]
    ):
        sizes[min(short, key=sizes.__getitem__)] *= 2
    return tuple(sizes)
