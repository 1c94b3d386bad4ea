"""Rows of logits, measured: the variables that the rules in Bounds/Softmax.lean share."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from pybounds.arithmetic.accuracy import (
    accuracy,
    in_either_base,
    reference_error,
)
from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.limits import MOST_BLOCKS, VANISHED
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.reads import usually
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules import typical
from pybounds.rules.operands import as_read
from pybounds.rules.specials import choose, exactly, may_overflow, overflowing, unknown, within_range
from pybounds.rules.summation import Summation, capped, most, upper

Variables = dict[str, Any]

LOG_SOFTMAX = "PyBounds.log_softmax_any_blocking"

TILE_ELEMENTS = 2**17
"""A tile's rows share the cost of evaluating a long formula."""

_NARROW = 16
"""The keys of a row that spreads no more than this lose little by sharing one gap."""

_FARTHEST_SHARED = 2**12


@dataclass(frozen=True)
class Specials:
    """Rows that have no finite largest logit, with the reduced axes kept."""

    nan: Array
    infinite: Array
    """Those with +inf and no NaN."""
    masked: Array
    """Those that are all -inf."""


class Rows:
    """One tile of a step's first input, with whole rows along `axes`.

    A row with no finite largest logit is listed in `specials`, and measured as a row of zeros.
    `coarse` says that the rule rounds to a narrow format, which makes it worth measuring each key.
    `drops` takes keys far down as masked, which suits a result that depends on their weights alone.
    """

    def __init__(
        self, step: Step, tile: Tile, axes: tuple[int, ...], *, coarse: bool = False, drops: bool = False
    ) -> None:
        self.step, self.xp, self.axes, self.coarse = step, step.xp, axes, coarse
        self.x = as_read(step, 0, step.input(0, tile))
        xp, logits = self.xp, self.x.value
        self.length = math.prod(logits.shape[axis] for axis in axes)
        self.top = self.max(logits)
        self.specials: Specials | None = None
        if not xp.all(ordinary := xp.isfinite(self.top)):
            self.specials = Specials(xp.isnan(self.top), self.top == math.inf, self.top == -math.inf)
            logits, self.top = xp.where(ordinary, logits, 0.0), xp.where(ordinary, self.top, 0.0)
        self.gap = self.top - logits
        """Zero for a masked key."""
        self.weights = xp.exp(-self.gap)
        self.total = self.sum(self.weights)
        self.spread = self.max(self.gap)
        self.masked: Array | None = None
        self.count: Values = self.length
        vanishing_gap = step.proofs.formula("PyBounds.vanishingGap").bound
        if not xp.all(self.spread < (vanishing_gap(error=0) if drops else math.inf)):
            self.masked = logits == -math.inf
            if drops:
                step.assume(VANISHED.assumption)
                self.masked = self.masked | (self.gap > vanishing_gap(error=self.x.budget))
            self.gap = xp.where(self.masked, 0.0, self.gap)
            self.spread = self.max(self.gap)
            self.count = self.length - self.sum(xp.astype(self.masked, xp.float64))

    def max(self, array: Array) -> Array:
        return self.xp.max(array, axis=self.axes, keepdims=True)

    def sum(self, array: Array) -> Array:
        return self.xp.sum(array, axis=self.axes, keepdims=True)

    @cached_property
    def log_total(self) -> Array:
        return self.xp.log(self.total)

    @cached_property
    def _steps(self) -> Variables:
        """The most steps of each kind that a weight meets."""
        arithmetic, count = self.step.arithmetic, partial(self.step.proofs.count, count=self.count)
        # After a promotion, additions go on that a declared depth does not count.
        depth = 0 if arithmetic.promote_every else arithmetic.depth or 0
        additions = count("additionsOfRow", depth=depth)
        rescalings = count("rescalingsOfRow", depth=depth, rises=0 if depth else self._rises())
        if self.step.typical:
            weights = self._as_rows(self.weights)
            additions = capped(additions, typical.additions(self.step, weights))
            rescalings = capped(rescalings, typical.rises(weights))
        passes, revisits = arithmetic.partial_roundings, count("revisitsOfRow")
        return {"additions": additions, "rescalings": rescalings, "passes": passes, "revisits": revisits}

    def _as_rows(self, array: Array) -> Array:
        kept = [axis for axis in range(array.ndim) if axis not in self.axes]
        return self.xp.reshape(self.xp.permute_dims(array, (*kept, *self.axes)), (-1, self.length))

    def _rises(self) -> int:
        """At least how often the running maximum rises. Only the count for a very long row depends on it."""
        xp = self.xp
        if most(self.count) <= MOST_BLOCKS.value:
            return 0
        self.step.assume(MOST_BLOCKS.assumption)
        logits: Any = self._as_rows(self.x.value)
        running = np.maximum.accumulate(logits, axis=1) if xp is np else logits.cummax(1).values
        rises = most(xp.count_nonzero(running[:, 1:] > running[:, :-1], axis=1)) | 63
        return 1 << rises.bit_length()

    @cached_property
    def _shared(self) -> Variables | None:
        """Plain numbers that bound every row. Powers of two let tiles share a folded formula."""
        largest = max(float(abs(self.top).max()), float(Outward.rounded(self.spread.max()).upper))
        if largest > _FARTHEST_SHARED:
            return None
        size_limit = 2 ** math.ceil(largest).bit_length()
        log_total = self.step.rule("PyBounds.log_total_of_length").bound(
            count=self.length, bits=self.length.bit_length()
        )
        return {
            "top": size_limit,
            "spread": size_limit,
            "mean_gap": size_limit,
            "total": 1,
            "log_total": log_total,
        }

    @cached_property
    def _long(self) -> bool:
        """Whether the additions so outweigh the logits that measuring each row would gain little."""
        plain = (
            self.masked is None and self.x.exact and not (self.step.arithmetic.intermediates or self.coarse)
        )
        return plain and self._shared is not None and 8 * self._shared["top"] <= self._steps["additions"] + 1

    @cached_property
    def _total_error(self) -> Array:
        own = self.step.once(("own pass", self.length), self._own_pass)
        return self.step.rule("PyBounds.measured_total_error").bound(measured=self.total, **own)

    @cached_property
    def _measures(self) -> Variables:
        """Bounds on each row's exact quantities, which this class knows only in float64."""
        step, spread, error = self.step, Outward.rounded(self.spread).upper, self._total_error
        own = step.once(("own pass", self.length), self._own_pass)
        total, log_total = (
            (Outward.exact(self.total) - error).lower.clip(1, None),
            self.xp.log(upper_sum(self.total, error)),
        )
        weighted = upper(step, self.sum(self.weights * self.gap), self.length)
        rule = step.rule("PyBounds.measured_mean_gap")
        return {
            "top": abs(self.top),
            "spread": spread,
            "mean_gap": rule.bound(weighted=weighted, spread=spread, total=total, **rule.taken(own)),
            "total": total,
            "log_total": upper_sum(log_total, reference_error(step.checker, "log", log_total)),
        }

    def _own_pass(self) -> Variables:
        """The variables in Bounds/Softmax/Measure.lean that describe the checker's arithmetic."""
        step, exp = self.step, accuracy(self.step.checker, "exp")
        relative, absolute = Summation.of(step.checker).unchecked_error(step, self.length)
        return {
            "count": self.length,
            "u": step.checker.acc.u,
            "exp_relative": exp.relative,
            "exp_absolute": exp.absolute,
            "sum_relative": relative,
            "sum_absolute": absolute,
        }

    @cached_property
    def _errors(self) -> Array:
        return self.xp.broadcast_to(self.step.array(self.x.budget), self.gap.shape)

    def _input_error(self, cutoff: int) -> Variables:
        """Keys past the cutoff weigh nothing, so their errors are charged to their gaps instead."""
        if self.x.exact:
            return {"x_error": 0, "x_slope": 0}
        xp, error = self.xp, self._errors
        if self.masked is not None:
            error = xp.where(self.masked & (error < math.inf), 0.0, error)
        if not xp.any(self.spread > cutoff):
            return {"x_error": self.max(error), "x_slope": 0}
        far = self.gap > cutoff
        slope = self.max(xp.where(far, (Outward.exact(error) / Outward.rounded(self.gap)).upper, 0.0))
        return {"x_error": self.max(xp.where(far, 0.0, error)), "x_slope": slope}

    def _variables(self, machine: Machine) -> Variables:
        acc, inner, partials = (
            machine.acc,
            machine.inner or machine.acc,
            machine.rounder(machine.arithmetic.partials),
        )
        exp, log = (in_either_base(machine, name) for name in ("exp", "log"))
        divide, binades = (
            accuracy(machine, "division"),
            inner.format.precision - 1 - inner.format.min_exponent,
        )
        return {
            "count": self.count,
            "u": acc.u,
            "eta": acc.eta,
            "inner_u": inner.u,
            "inner_eta": inner.eta,
            "partial_u": partials.u,
            "partial_eta": partials.eta,
            "exp_relative": exp.relative,
            "exp_slope": exp.slope,
            "exp_absolute": exp.absolute,
            "log_relative": log.relative,
            "log_absolute": log.absolute,
            "divide_relative": divide.relative,
            "divide_absolute": divide.absolute,
            # `underflowGap_suffices` proves that these two agree.
            "cutoff": self.step.proofs.count("underflowGap", binades=binades),
            "tail": inner.eta,
        }

    @cached_property
    def kernel(self) -> Variables:
        """The variables for the declared arithmetic."""
        arithmetic, variables = self.step.arithmetic, self._variables(self.step.kernel)
        measures = (self._long and self._shared) or self._measures
        # Each key's own gap costs a pass over the tile for every operator of the formula.
        narrow = not (arithmetic.intermediates or self.coarse) and self.xp.all(self.spread <= _NARROW)
        gap = measures["spread"] if self._long or narrow else lambda: Outward.rounded(self.gap).upper
        return {**variables, **measures, **self._steps, **self._input_error(variables["cutoff"]), "gap": gap}

    @cached_property
    def reference(self) -> Variables:
        """The variables for this class's own two-pass evaluation."""
        variables = self._variables(self.step.checker)
        if self._shared and (self._long or self.step.arithmetic.acc.name != "float64"):
            variables |= self._shared | {"count": self.length}
        else:
            variables |= self._measures
        variables["additions"] = self.step.proofs.count("additionsOfRow", count=variables["count"], depth=0)
        absent = dict.fromkeys(("rescalings", "passes", "revisits", "x_error", "x_slope"), 0)
        return variables | absent | {"gap": variables["spread"]}

    def budget(
        self, theorem: str, more: Callable[[Machine], Variables] = lambda _: {}, **shared: Any
    ) -> Array:
        """The theorem's budget. `more` gives its own variables, where those depend on the machine."""

        def variables(machine: Machine) -> Variables:
            return (self.reference if machine.is_checker else self.kernel) | more(machine)

        budget = self.step.budget(theorem, variables, **shared)
        # A total that overflows gives finite results too, so nothing is known.
        return choose(self.step, self._total_may_overflow(), math.inf, budget)

    def _total_may_overflow(self) -> Values:
        step, arithmetic, narrowest = self.step, self.step.arithmetic, self._narrowest.format.max_finite
        subtotal = step.rule("PyBounds.row_subtotal_range")
        variables = subtotal.taken(self.kernel)
        # Most formats have room for any row of this length, whatever its logits.
        longest = dict.fromkeys(("count", "additions", "rescalings"), self.length)
        if subtotal.bound(peak=sys.float_info.max, **variables | longest) <= narrowest:
            return False
        # Before its last shift, a subtotal may be as large as the count.
        peak = upper_sum(abs(self.top), Outward.rounded(self.spread).upper, self.max(self._errors))
        running = min(format.max_finite for format in (arithmetic.acc, arithmetic.partials) if format)
        last = step.rule("PyBounds.row_total_range")
        ceiling = upper_sum(self.total, self._total_error)
        return (subtotal.bound(peak=peak, **variables) > running) | (
            last.bound(ceiling=ceiling, **last.taken(self.kernel)) > narrowest
        )

    @cached_property
    def _narrowest(self) -> Rounder:
        arithmetic = self.step.arithmetic
        rounders = map(self.step.rounder, (arithmetic.acc, arithmetic.intermediates, arithmetic.partials))
        return min(rounders, key=lambda rounder: rounder.format.max_finite)

    def logarithm(self, value: Array, budget: Array) -> Enclosure:
        """A result formed from a logit and the row's log-sum-exp, either of which may overflow."""
        step, xp, log_sum = self.step, self.xp, abs(self.top) + self.log_total
        if usually(log_sum + self.spread + xp.max(step.array(budget)) < self._narrowest.format.max_finite):
            return Enclosure(value, budget)
        # A kernel may hold the log-sum-exp, though a log-probability is far smaller.
        size = choose(step, step.array(budget) < math.inf, xp.maximum(abs(value), log_sum), math.inf)
        return Enclosure(value, budget, overflowing(step, self._narrowest, size, budget))

    def added_up(self, found: Enclosure, *counts: int) -> Enclosure:
        """`found`, for which a kernel adds up logits or log-probabilities, in nested sums of these lengths.

        A sum over several rows is taken as if all were like this one, so it fits if each row's does.
        """
        step, kernel = self.step, self.kernel
        rule, subtotal = map(step.rule, (LOG_SOFTMAX, "PyBounds.inner_subtotal_range"))
        error = rule.bound(**rule.taken(kernel | {"gap": kernel["spread"]}))
        measures = (self._measures[name] for name in ("top", "spread", "log_total"))
        held = upper_sum(*measures, error, 0 if self.x.exact else self.max(self._errors))
        for count in counts:
            relative, absolute = Summation.of(step.kernel).unchecked_error(step, count)
            held = subtotal.bound(
                peak=held, relative=relative, absolute=absolute, **subtotal.taken(kernel | {"count": count})
            )
        return within_range(step, found, held, self._narrowest.format.max_finite)

    def vanishing(self, special: Specials) -> Array:
        """The keys of a special row whose probability is zero, if it is not a NaN."""
        return (self.x.value == -math.inf) | (special.infinite & (self.x.value < math.inf))

    def with_specials(
        self, found: Enclosure, *, spoiled: Callable[[Specials], Array], masked: float
    ) -> Enclosure:
        """`found`, with the results of the special rows put in.

        An all-masked row gives `masked`. A row with a NaN or +inf gives `spoiled`, or else a NaN: that
        depends on whether the kernel subtracts such a maximum.
        """
        if self.specials is None:
            return found
        step, special = self.step, self.specials
        broken = special.nan | special.infinite
        value = choose(step, broken, spoiled(special), masked)
        found = exactly(step, found, broken | special.masked, value)
        if not self.x.exact:
            found = unknown(step, found, self.max(self._errors) == math.inf)
        return may_overflow(step, found, broken & ~self.xp.isnan(value))
