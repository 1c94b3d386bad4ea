"""Running sums and products, and `prod`. Each prefix may be bracketed in any way, as a parallel scan does.

A prefix sum is a sum like any other. The rules for products are in Bounds/Product.lean.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure, least_positive
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.rules import typical
from pybounds.rules.contraction import sum_budget
from pybounds.rules.operands import as_read
from pybounds.rules.specials import choose, exactly, may_overflow
from pybounds.rules.summation import Summation, most
from pybounds.rules.sums import quanta, specials
from pybounds.rules.sums.budget import Measured
from pybounds.rules.sums.operand import read_term
from pybounds.rules.sums.totals import Totals

Fold = Callable[[np.ufunc, Array], Array]
"""Combines, in float64, the elements that belong to each result."""


def scan_tile(scan: Description) -> Shape:
    return tiles.tile_shape(scan.inputs[0].shape)


class _Running(Protocol):
    def joined(self, other: Self, xp: Any, /) -> Self: ...


Running = TypeVar("Running", bound=_Running)


def _last(running: Any) -> Any:
    """The last column of each array in a dataclass, as a copy that does not hold on to the rest."""
    if hasattr(running, "__dataclass_fields__"):
        return replace(
            running, **{field.name: _last(getattr(running, field.name)) for field in fields(running)}
        )
    return running[..., [-1]] if getattr(running, "shape", None) else running


def _prefixes(step: Step, tile: Tile, measure: Callable[[Enclosure], Running]) -> Running:
    """What `measure` finds for the prefixes that end in `tile`. A long row is taken in stretches."""
    own = measure(step.input(0, tile))
    if not tile[-1].start:
        return own

    def carries() -> Sequence[Running]:
        stretches = (measure(step.input(0, part)) for part in _stretches(step, tile))
        return list(itertools.accumulate(map(_last, stretches), lambda a, b: a.joined(b, step.xp)))

    before = [part[-1].stop for part in _stretches(step, tile)].index(tile[-1].start)
    return step.once(tiles.key(tile[:-1]), carries)[before].joined(own, step.xp)


def _stretches(step: Step, tile: Tile) -> list[Tile]:
    length, size = step.node.inputs[0].shape[-1], step.tile_shape[-1]
    return [(*tile[:-1], *part) for part in tiles.grid((length,), (size,))]


def _running(step: Step, combine: np.ufunc, x: Array) -> Array:
    """The fold of a scan. One least value serves a whole row."""
    xp, x = step.xp, step.xp.astype(x, step.xp.float64)
    if combine is np.minimum:
        return xp.min(x, axis=-1, keepdims=True)
    return (xp.cumulative_sum if combine is np.add else xp.cumulative_prod)(x, axis=-1)


def folded_totals(step: Step, x: Enclosure, dtype: str | None, length: int, fold: Fold) -> Totals:
    """For sums of up to `length` of the elements of `x`, which are values of `dtype` if that is given."""
    xp, terms = step.xp, read_term(step, x, Summation.of(step.kernel), dtype)
    found = specials.among_terms(terms, xp)
    return Totals(
        value=fold(np.add, terms.value),
        magnitude=fold(np.add, terms.sizes),
        single=False,
        terms=fold(np.add, terms.sizes > 0),
        length=length,
        quantum=fold(np.minimum, quanta.of_terms(terms, xp)),
        from_a=None if terms.finite.exact else fold(np.add, terms.error(xp)),
        specials=found and specials.Specials(*(fold(np.add, mask) > 0 for mask in vars(found).values())),
    )


def enclose_cumsum(step: Step, tile: Tile) -> Enclosure:
    dtype, fold = step.node.inputs[0].dtype, partial(_running, step)
    totals = _prefixes(step, tile, lambda x: folded_totals(step, x, dtype, x.value.shape[-1], fold))
    found = Measured(step, Summation.of(step.kernel), totals)
    budget = sum_budget(found, dtype)
    if step.typical:
        terms = step.input(0, (*tile[:-1], slice(0, tile[-1].stop))).value
        budget = budget * typical.share(step, found.totals.terms, terms)
    return found.enclosure(found.totals.value, budget)


@dataclass(frozen=True)
class _Products:
    """For each prefix, as float64 computes them."""

    value: Array
    reach: Array
    """The product of the factors' greatest magnitudes."""
    large: Array
    """The same, of those above one."""
    zero: Array
    """Whether a factor is exactly zero."""
    nan: Array
    infinite: Array
    exact: bool
    """Whether no factor carries an error."""

    def joined(self, other: "_Products", _: Any) -> "_Products":
        products = (self.value * other.value, self.reach * other.reach, self.large * other.large)
        masks = (self.zero | other.zero, self.nan | other.nan, self.infinite | other.infinite)
        return _Products(*products, *masks, self.exact and other.exact)


def _running_products(step: Step, x: Enclosure) -> _Products:
    return folded_products(step, as_read(step, 0, x), partial(_running, step))


def folded_products(step: Step, x: Enclosure, fold: Fold) -> _Products:
    xp, size = step.xp, x.magnitude.upper
    known = step.array(x.budget) < math.inf
    products = (fold(np.multiply, factors) for factors in (x.value, size, size.clip(1.0, None)))
    masks = (size == 0, xp.isnan(x.value) & known, xp.isinf(x.value) & known)
    value, reach, large = products
    zero, nan, infinite = (fold(np.add, mask) > 0 for mask in masks)
    return _Products(value, reach, large, zero, nan, infinite, x.exact)


def enclose_products(step: Step, found: _Products, multiplications: Values) -> Enclosure:
    kernel, checker = step.kernel.acc, step.checker.acc
    longest = most(multiplications)
    large = step.rule("PyBounds.prod_large").bound(result=found.large, n=longest, **step.checker.units)
    shared = {"n": multiplications, "large": large}

    def own_error(result: Array) -> Array:
        rule = step.rule("PyBounds.prod_error_from_result")
        return choose(
            step, found.zero, 0.0, rule.bound(u=checker.u, eta=checker.eta, result=result, **shared)
        )

    value_error = own_error(abs(found.value))
    reach = upper_sum(found.reach, value_error if found.exact else own_error(found.reach))
    carried = 0 if found.exact else (Outward.exact(reach) - abs(found.value) + value_error).upper
    bound = step.rule("PyBounds.prod_error").bound(
        u=kernel.u, eta=kernel.eta, reach=reach, carried=carried, **shared
    )
    result = exactly(step, Enclosure(found.value, step.total(bound, value_error)), found.nan | found.infinite)
    # The judge looks for underflow only if something is small, as the product of the small factors may be.
    smallest = least_positive(
        step.xp.where(found.zero | found.nan | found.infinite, 0.0, reach / found.large), step.xp
    )
    step.usage.least_budgets.append(smallest)
    # An infinity may meet a product that underflowed, and give a NaN.
    held = step.rule("PyBounds.prod_range").bound(large=large, n=longest, **step.kernel.units)
    overflow = (held > kernel.format.max_finite) & ~found.nan
    return may_overflow(step, result, overflow)


def enclose_cumprod(step: Step, tile: Tile) -> Enclosure:
    found = _prefixes(step, tile, lambda x: _running_products(step, x))
    return enclose_products(step, found, step.xp.arange(tile[-1].start, tile[-1].stop, device=step.device))


def enclose_prod(step: Step, tile: Tile) -> Enclosure:
    found = _prefixes(step, _stretches(step, tile)[-1], lambda x: _running_products(step, x))
    return enclose_products(step, _last(found), step.node.inputs[0].shape[-1] - 1)
