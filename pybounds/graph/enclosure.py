"""What is known of the values that a correct kernel holds at one step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.reads import on_host


@dataclass(frozen=True)
class Enclosure:
    """The kernel's value is within `budget` of `value`. Never change these arrays in place.

    A NaN or an infinity with a finite budget is required: the kernel must hold just that. An infinite
    budget says that nothing is known, so the kernel may hold anything, a NaN too.
    """

    value: Array
    """Float64, with the tile's shape."""
    budget: Values = 0.0
    """A float, or a float64 array that broadcasts to the tile. Never NaN."""
    overflow: Array | None = None
    """Where an intermediate may overflow: the kernel's value is within the budget, or is not finite.
    An op never sees this on its inputs, where it has become an infinite budget."""

    @property
    def exact(self) -> bool:
        """Whether the budget is the plain number zero, as an input's is."""
        return is_plain_zero(self.budget)

    @property
    def magnitude(self) -> Outward:
        """Its upper end is at least the size of the kernel's value."""
        size: Outward = Outward.exact(abs(self.value)) + self.budget
        return size

    def ends(self, xp: Any) -> tuple[Array, Array]:
        """The least and the greatest value that the kernel may hold, rounded outward."""
        if self.exact:
            return self.value, self.value
        loose = (self.budget > 0) & xp.isfinite(self.value)
        low, high = (
            Outward.around(self.value - self.budget).lower,
            Outward.around(self.value + self.budget).upper,
        )
        return xp.where(loose, low, self.value), xp.where(loose, high, self.value)

    def map(self, move: Callable[[Array], Array], xp: Any) -> "Enclosure":
        """The same elements, rearranged by `move`."""

        def moved(part: Values) -> Array:
            plain = part is None or isinstance(part, int | float)
            if plain or part.shape == self.value.shape:
                return part if plain else move(part)
            return move(xp.broadcast_to(xp.asarray(part), self.value.shape))

        return Enclosure(move(self.value), moved(self.budget), moved(self.overflow))

    def without_overflow(self, xp: Any) -> "Enclosure":
        if self.overflow is None:
            return self
        budget = xp.asarray(self.budget, dtype=xp.float64, device=getattr(self.value, "device", None))
        return Enclosure(self.value, xp.where(self.overflow, math.inf, budget))


def least_positive(sizes: Values, xp: Any) -> Values:
    """The least size above zero. That of a tensor stays on its device, for the caller to `read`."""
    if isinstance(sizes, float):
        return sizes or math.inf
    if on_host(sizes) and (least := float(sizes.min())) > 0:
        return least
    least = xp.where(sizes > 0, sizes, math.inf).min()
    return float(least) if on_host(least) else least


def is_plain_zero(budget: Values) -> bool:
    return isinstance(budget, int | float) and budget == 0
