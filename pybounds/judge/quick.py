"""The quick test, which certifies most elements without rounding their intervals' ends.

It only ever accepts: whatever it leaves goes to the full rule. See `store_quick` in Float/Store.lean.
"""

from operator import itemgetter
from typing import Any

from pybounds.arithmetic.rounding import binade
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import on_host, usually_within
from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.judge.interval import Store

_LEAST_PRECISION = 8
"""With this many bits, the ends of an interval of a quarter of its value round to within a factor of 2."""


def quick_theorem(store: Store) -> str | None:
    """None if the output's type has no quick test."""
    if store.format is None or store.format.precision < _LEAST_PRECISION:
        return None
    return "PyBounds.store_quick_outward" if store.directed else "PyBounds.store_quick"


def quick_ratios(
    actual: Array, flat: Enclosure, store: Store, xp: Any, looseness: float = 1
) -> tuple[Array, Array]:
    """The ratio of each element that is certified, and -1 for the rest; and the places of the rest.

    An element is certified only if it is inside even when its budget is divided by `looseness`.
    """
    ratio, left = xp.empty_like(actual), xp.empty_like(actual, dtype=xp.bool)
    # On a long output these passes are most of the time, so the host keeps them within its cache.
    size = tiles.ELEMENTS if on_host(actual) else len(actual)
    for start in range(0, len(actual), size):
        part = slice(start, start + size)
        _test(actual[part], flat.map(itemgetter(part), xp), store, xp, looseness, ratio[part], left[part])
    places = xp.nonzero(left)[0]
    ratio[places] = -1.0
    return ratio, places


def _test(
    actual: Array, flat: Enclosure, store: Store, xp: Any, looseness: float, ratio: Array, left: Array
) -> None:
    """Fills in `ratio`, and which elements are `left`."""
    format = store.format
    assert format is not None
    size, allowance = abs(flat.value), abs(actual)
    xp.minimum(allowance, size, out=allowance)
    allowance = binade(allowance, xp, overwrite=True)
    allowance *= 2.0 ** (store.directed - format.precision)
    allowance += flat.budget if looseness == 1 else flat.budget / looseness
    xp.subtract(actual, flat.value, out=ratio)
    ratio /= allowance
    xp.abs(ratio, out=ratio)

    xp.logical_not(ratio < 1, out=left)
    least, greatest = 2 * format.min_normal, format.max_finite / 2
    if not (on_host(size) and usually_within(size, least, greatest)):
        left |= size.clip(least, greatest) != size
    size *= 0.25
    left |= size < flat.budget
    if flat.overflow is not None:
        left |= flat.overflow
