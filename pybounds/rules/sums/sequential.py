"""`order="sequential"`: replays the kernel's fold in float64, a run of terms at a time, for all of a tile's
sums at once. It computes the variables of `fold_in_order` in Bounds/Sequential.lean.

The replay is on the host, because NumPy's cumulative sum is known to run in order.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pybounds.arithmetic.outward import Outward
from pybounds.arithmetic.rounding import binade, representable
from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.errors import Refusal
from pybounds.graph import tiles
from pybounds.graph.step import Step
from pybounds.rules.summation import Summation
from pybounds.rules.sums.operand import Operand

_SUMS_AT_ONCE = 2**10
_RUN_ELEMENTS = 2**17
_RUN_GROWTH = 1 / 32
"""A run's unit roundoffs add up to at most this, if it has several, which keeps `drift` near the budget."""


@dataclass(frozen=True)
class _Factor:
    """An operand on the host, with the terms of each sum along its last axis."""

    value: Array
    error: Array | None

    def __getitem__(self, region: tiles.Tile) -> "_Factor":
        part = tiles.unbroadcast(region, self.value.shape)
        return _Factor(self.value[part], None if self.error is None else self.error[part])

    @property
    def nonzero(self) -> Array:
        """Where the kernel's value or the checker's may not be zero."""
        return self.value != 0 if self.error is None else (self.value != 0) | (self.error > 0)


class Replay:
    """The running sums of one tile, and their budgets. Without `products`, the right factors are ones."""

    def __init__(self, step: Step, summation: Summation, *, products: bool) -> None:
        if summation.partials or summation.interval:
            raise Refusal(
                f"{step.node.op}: order='sequential' declares one running sum in acc, so it has no bound "
                "together with partials or promote_every. Leave out order, and any order is allowed."
            )
        self.step, self.acc, self.products = step, summation.acc, products
        self.sums: Values = None
        self.budgets: Values = None

    @staticmethod
    def if_declared(step: Step, summation: Summation, *, products: bool) -> "Replay | None":
        return Replay(step, summation, products=products) if step.arithmetic.order == "sequential" else None

    def following(self, stretches: Iterable[tuple[Operand, Operand]]) -> Iterator[tuple[Operand, Operand]]:
        """Replays each stretch on its way to whoever measures it."""
        for a, b in stretches:
            right = self._host(b, lambda x: x.mT[..., None, :, :]) if self.products else None
            self._add(self._host(a, lambda x: x[..., :, None, :]), right)
            yield a, b

    def add_bias(self, bias: Operand) -> None:
        self._add(self._host(bias, lambda x: x[..., None]), None)

    def tighter(self, value: Array, budget: Array) -> tuple[Array, Array]:
        """For each sum, the replay's value and budget or those given, whichever budget is less."""
        sums, budgets, budget = (self.step.array(x) for x in (self.sums, self.budgets, budget))
        better = budgets < budget
        return self.step.xp.where(better, sums, value), self.step.xp.where(better, budgets, budget)

    def _host(self, x: Operand, arrange: Callable[[Array], Array]) -> _Factor:
        def moved(array: Array) -> Array:
            return np.ascontiguousarray(arrange(to_numpy(array)))

        return _Factor(moved(x.value), None if x.finite.exact else moved(x.error(self.step.xp)))

    def _add(self, left: _Factor, right: _Factor | None) -> None:
        *outer, length = np.broadcast_shapes(left.value.shape, right.value.shape if right else ())
        if self.sums is None:
            self.sums, self.budgets = np.zeros(outer), np.zeros(outer)
        shape = self.sums.shape
        for part in tiles.grid(shape, tiles.tile_shape(shape, elements=_SUMS_AT_ONCE)):
            run = max(1, int(min(_RUN_ELEMENTS / self.sums[part].size, _RUN_GROWTH / self.acc.u)))
            for (along,) in tiles.grid((length,), (run,)):
                self._run(part, left[*part, along], right[*part, along] if right else None)

    def _run(self, part: tiles.Tile, left: _Factor, right: _Factor | None) -> None:
        step, acc = self.step, self.acc
        terms, errors, turns = self._terms(left, right)
        length, everywhere = terms.shape[-1], bool(turns.all())
        running = np.array(np.broadcast_to(terms, (*self.sums[part].shape, length)))
        running[..., 0] += self.sums[part]
        np.cumsum(running, axis=-1, out=running)
        sizes, reached = abs(terms), abs(running)

        relative, absolute = Summation.of(step.checker).unchecked_error(step, 2 * length + 1)
        upper = partial(step.rule("PyBounds.magnitude_upper").bound, relative=relative, absolute=absolute)

        def total(x: Values) -> Array:
            return np.sum(x if everywhere else x * turns, axis=-1)

        term_places, all_reached = total(self._places(terms, sizes, errors, held=not right)), total(reached)
        bound = partial(
            step.rule("PyBounds.fold_in_order").bound,
            u=acc.u,
            eta=acc.eta,
            reference_u=step.checker.acc.u,
            reference_eta=step.checker.acc.eta,
            count=length if everywhere else np.sum(turns, axis=-1, dtype=np.float64),
            start_error=self.budgets[part],
            term_error=0 if errors is None else upper(total=total(errors)),
            magnitude=upper(total=total(sizes) + all_reached),
        )
        # This guess needs no trust: the rule gives no bound unless `drift` covers the budget.
        drift = bound(places=upper(total=term_places + all_reached), drift=sys.float_info.max)
        drift = drift * (1 + 2 * _RUN_GROWTH + 2 * length * float(acc.u))
        reached += np.asarray(drift)[..., None]
        self.budgets[part] = bound(places=upper(total=term_places + total(_leading(reached))), drift=drift)
        self.sums[part] = running[..., -1]

    def _terms(self, left: _Factor, right: _Factor | None) -> tuple[Array, Array | None, Array]:
        """The terms, how far the kernel's may be from them, and where either may not be zero."""
        if right is None:
            return left.value, left.error, left.nonzero
        errors = None
        if left.error is not None or right.error is not None:
            errors = self.step.rule("PyBounds.product_carry").bound(
                x_magnitude=abs(left.value),
                x_error=0 if left.error is None else left.error,
                y_magnitude=abs(right.value),
                y_error=0 if right.error is None else right.error,
            )
        return left.value * right.value, errors, left.nonzero & right.nonzero

    def _places(self, terms: Array, sizes: Array, errors: Array | None, *, held: bool) -> Array:
        """Lean's `Rounder.place` of the kernel's terms. `held` says that `terms` are not rounded products."""
        if errors is not None:
            return _leading((Outward.rounded(sizes) + errors).upper)
        if not held:
            return _leading(sizes)
        format = self.acc.format
        kept = representable(terms, format) & (sizes >= (format.min_normal if self.acc.flush else 0))
        return np.where(kept, 0.0, _leading(sizes))


def _leading(size: Array) -> Array:
    """At least Lean's `leading` of any number that rounds to `size` or less."""
    return np.maximum(binade(size), sys.float_info.min)
