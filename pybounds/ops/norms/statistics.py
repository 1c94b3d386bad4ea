"""A row's mean and scale, and how far a kernel's may be from them. Each is an array with one entry a row."""

import math
from dataclasses import dataclass
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.ops.expansion import largest_inner
from pybounds.ops.norms.machine import checker, kernel, plus, row_total, upper
from pybounds.ops.operands import at_least, at_most
from pybounds.ops.summation import Count

# The roundings in one term of a sum of squares: x²; (x - m)²; (m' - m)² · n · share, beside its division.
_SQUARE, _DEVIATION, _INCREMENT = 1, 3, 5


@dataclass(frozen=True)
class Errors:
    """How far one machine's statistics may be from the exact ones."""

    below: Array
    above: Array
    mean: Array = 0.0


@dataclass(frozen=True)
class Statistics:
    centred: Array
    """The row less its mean, or the row itself."""
    mean: Array
    total: Array
    """The checker's sum of squares."""
    squares: Array
    """At least the exact one."""
    peak: Array
    """At least each magnitude that the kernel holds."""
    kernel: Errors
    checker: Errors
    overflow: Array
    """Where the kernel's statistics may overflow, after which it can give any number."""

    def scale(self, step: Step) -> Array:
        return 1 / step.xp.sqrt(self.total / self.centred.shape[-1] + step.params["eps"])

    def variables(self, step: Step) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those of `norm_scale`, for the kernel; and those that differ for the checker."""
        count, eps = self.centred.shape[-1], step.params["eps"]
        least = at_most(at_most(at_most(self.total - self.checker.above) / count) + eps)
        scale = at_least(1 / at_most(at_most(step.xp.sqrt(least))))
        own, reference = (
            machine.units | {"root": machine.root, "below": errors.below, "above": errors.above}
            for machine, errors in ((kernel(step), self.kernel), (checker(step), self.checker))
        )
        return own | {"count": count, "eps": eps, "least": least, "scale": scale}, reference


def nonzeros(step: Step, x: Enclosure) -> Count:
    """How many elements of each row may be nonzero."""
    live = x.value != 0 if x.exact else (x.value != 0) | (x.budget > 0)
    if step.xp.all(live):
        return int(live.shape[-1])
    return step.xp.astype(step.xp.count_nonzero(live, axis=-1, keepdims=True), step.xp.float64)


def _carried(step: Step, name: str, sizes: Array, x: Enclosure) -> Array:
    errors = step.xp.broadcast_to(step.array(x.budget), x.value.shape)
    first, second = row_total(step, sizes, errors), row_total(step, errors, errors)
    return step.rule(f"PyBounds.{name}_carry").bound(first=first, second=second)


def _largest(step: Step) -> float:
    return min(largest_inner(step), kernel(step).summation.max_finite)


def about_zero(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `rms_norm`."""
    xp, count = step.xp, x.value.shape[-1]
    total = xp.vecdot(x.value, x.value)[..., None]
    squares = upper(step, total, count)
    own = checker(step).sum_error(squares, count, steps=_SQUARE)
    carried = 0.0 if x.exact else _carried(step, "squares", abs(x.value), x)
    held = plus(squares, carried)
    error = plus(kernel(step).sum_error(held, nonzeros(step, x), steps=_SQUARE), carried)
    overflow = ~(held + error + step.params["eps"] < _largest(step))
    peak = at_least(at_least(xp.sqrt(held)))
    return Statistics(x.value, 0.0, total, squares, peak, Errors(error, error), Errors(own, own), overflow)


def _two_pass(step: Step, machine: Any, squares: Array, mean_error: Array, count: int) -> tuple[Array, Array]:
    excess = step.rule("PyBounds.two_pass_above").bound(count=count, mean_error=mean_error)
    rounding = machine.sum_error(plus(squares, excess), count, steps=_DEVIATION)
    return rounding, plus(excess, rounding)


def _spread(step: Step, x: Array, sizes: Array, low: Array, high: Array) -> Array:
    """At least `Σ |x - centre|`, for the best of three centres. An end suits a constant row with outliers."""
    totals = [row_total(step, part) for part in (sizes, x - low, high - x)]
    return at_least(step.xp.minimum(totals[0], step.xp.minimum(totals[1], totals[2])))


def _welford(step: Step, count: int, squares: Array, **row: Array) -> Errors:
    machine = kernel(step, inner=False)
    shared = {name: machine.units[name] for name in ("u", "division", "floor")} | {"count": count}
    deviation = at_least(at_least(step.xp.sqrt(at_least(squares / count))))
    below, above = (
        step.rule(f"PyBounds.welford_{side}").bound(deviation=deviation, **shared, **row)
        for side in ("below", "above")
    )
    # Blocks of two or more add a merge to their own terms, and a count can amplify an underflow.
    cost = {"steps": _INCREMENT, "division": shared["division"], "floor": shared["floor"] * count}
    rounding = machine.sum_error(plus(squares, above), count + count // 2, **cost)
    mean = step.rule("PyBounds.welford_mean").bound(total=row["total"], **shared)
    return Errors(plus(below, rounding), plus(above, rounding), mean)


def about_mean(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `layer_norm`."""
    xp, count, terms = step.xp, x.value.shape[-1], nonzeros(step, x)
    mean = xp.sum(x.value, axis=-1, keepdims=True) / count
    centred, mass = x.value - mean, row_total(step, abs(x.value))
    total = xp.vecdot(centred, centred)[..., None]
    # The squares are least about the exact mean, so these are no less. Each factor was rounded once.
    squares = at_least(at_least(upper(step, total, count)))
    own = checker(step)
    own_mean = own.mean_error(own.average_error(mass, terms, count), at_least(mass / count))
    own_errors = Errors(*_two_pass(step, own, squares, own_mean, count), own_mean)

    moved = carried = shift = slack = 0.0
    if not x.exact:
        errors = xp.broadcast_to(step.array(x.budget), x.value.shape)
        moved, slack = row_total(step, errors), xp.max(errors, axis=-1, keepdims=True)
        shift = step.rule("PyBounds.mean_carry").bound(total=moved, count=count)
        carried = _carried(step, "deviations", plus(at_least(abs(centred)), own_mean), x)
    low, high = xp.min(x.value, axis=-1, keepdims=True), xp.max(x.value, axis=-1, keepdims=True)
    held, held_mass, peak = plus(squares, carried), plus(mass, moved), plus(xp.maximum(-low, high), slack)

    machine = kernel(step)
    average = machine.average_error(held_mass, terms, count)
    if step.params["variance"] == "any":
        spread = plus(_spread(step, x.value, abs(centred), low, high), moved)
        welford = _welford(step, count, held, total=held_mass, peak=peak, spread=spread)
        average = xp.maximum(step.array(average), step.array(welford.mean))
    mean_error = machine.mean_error(average, plus(abs(mean), own_mean, shift))
    below, above = _two_pass(step, machine, held, mean_error, count)
    overflow = ~(xp.maximum(held + above + step.params["eps"], held_mass) < _largest(step))
    if step.params["variance"] == "any":
        below, above = (
            xp.maximum(below, step.array(welford.below)),
            xp.maximum(above, step.array(welford.above)),
        )
        overflow |= ~(count * (high - low + 2 * (slack + mean_error)) ** 2 < step.arithmetic.acc.max_finite)
    errors = Errors(plus(below, carried), plus(above, carried), plus(mean_error, shift))
    return Statistics(
        centred, mean, total, squares, peak, errors, own_errors, overflow & (mean_error < math.inf)
    )
