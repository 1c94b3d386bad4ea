"""A row's mean and scale, and how far a kernel's may be from them. Each is an array with one entry a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array
from pybounds.errors import Refusal
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.ops.norms.sums import Sums, row_total, sums_on
from pybounds.rules import typical
from pybounds.rules.expansion import largest_inner
from pybounds.rules.summation import Count, upper

_INCREMENT = 5
"""The roundings in Welford's increment, (m' - m)² · n · share, beside its division."""


@dataclass(frozen=True)
class Errors:
    """How far one machine's statistics may be from the exact ones."""

    below: Array
    above: Array
    mean: Array = 0.0

    def typical(self, step: Step, x: Array, centred: Array) -> "Errors":
        """The same; for an estimate, their typical share."""
        if not step.typical:
            return self
        share = typical.share(step, x.shape[-1], x, centred**2)
        return Errors(self.below * share, self.above * share, self.mean * share)


@dataclass(frozen=True)
class Statistics:
    centred: Array
    """The row less its mean, or the row itself."""
    mean: Array
    total: Array
    """The checker's sum of squares."""
    peak: Array
    """At least each magnitude that the kernel holds."""
    kernel: Errors
    checker: Errors
    overflow: Array
    """Where the kernel's statistics may overflow, after which it can give any number."""
    sizes: Array | None = None
    """At least each element's distance from the exact mean, where one was subtracted."""

    def scale(self, step: Step) -> Array:
        return 1 / step.xp.sqrt(self.total / self.centred.shape[-1] + step.params["eps"])

    def errors(self, machine: Machine) -> Errors:
        return self.checker if machine.is_checker else self.kernel

    def variables(self, step: Step) -> Callable[[Machine], dict[str, Any]]:
        """Those of `norm_scale`, for either machine."""
        count, eps = self.centred.shape[-1], step.params["eps"]
        least = ((Outward.exact(self.total) - self.checker.above) / count + eps).lower
        shared = {
            "count": count,
            "eps": eps,
            "least": least,
            "scale": (Outward.exact(1.0) / Outward.exact(least).sqrt()).upper,
        }

        def of(machine: Machine) -> dict[str, Any]:
            sums, errors = sums_on(step, machine), self.errors(machine)
            return shared | sums.units | {"root": sums.root, "below": errors.below, "above": errors.above}

        return of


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


def _steps(step: Step, term: str) -> int:
    """The roundings in one term of a sum of squares, from Bounds/Norm/Terms.lean."""
    return int(step.rule(f"PyBounds.{term}_steps").bound())


def _largest(step: Step) -> float:
    return min(largest_inner(step), sums_on(step, step.kernel).summation.max_finite)


def about_zero(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `rms_norm`."""
    xp, count = step.xp, x.value.shape[-1]
    total = xp.vecdot(x.value, x.value)[..., None]
    squares, steps = upper(step, total, count), _steps(step, "square")
    own = sums_on(step, step.checker).sum_error(squares, count, steps=steps)
    carried = 0.0 if x.exact else _carried(step, "squares", abs(x.value), x)
    held = upper_sum(squares, carried)
    error = upper_sum(sums_on(step, step.kernel).sum_error(held, nonzeros(step, x), steps=steps), carried)
    overflow = held + error + step.params["eps"] >= _largest(step)
    peak = Outward.exact(held).sqrt().upper
    errors = Errors(error, error).typical(step, x.value, x.value)
    return Statistics(x.value, 0.0, total, peak, errors, Errors(own, own), overflow)


def _two_pass(sums: Sums, squares: Array, mean_error: Array, count: int) -> Errors:
    excess = sums.step.rule("PyBounds.two_pass_above").bound(count=count, mean_error=mean_error)
    steps = _steps(sums.step, "deviation")
    below = sums.shortfall(squares, 0, count, steps=steps)
    above = upper_sum(excess, sums.sum_error(upper_sum(squares, excess), count, steps=steps))
    return Errors(below, above, mean_error)


def _welford(step: Step, count: int, squares: Array, **row: Array) -> Errors:
    sums = sums_on(step, step.kernel, inner=False)
    shared = {name: sums.units[name] for name in ("u", "division", "floor")} | {"count": count}
    if not step.rule("PyBounds.welford_mean").holds(**shared):
        raise Refusal(
            f"layer_norm: Welford's method has no bound for {count} elements in {step.arithmetic.acc.name}. "
            "If the kernel takes the mean first and the deviations after, say variance='two_pass'."
        )
    deviation = (Outward.exact(squares) / count).sqrt().upper
    below, above = (
        step.rule(f"PyBounds.welford_{side}").bound(deviation=deviation, **shared, **row)
        for side in ("below", "above")
    )
    # Blocks of two or more add a merge to their own terms, and a count can amplify an underflow.
    terms = count + count // 2
    cost = {"steps": _INCREMENT, "division": shared["division"], "floor": shared["floor"] * count}
    return Errors(
        sums.shortfall(squares, below, terms, **cost),
        upper_sum(above, sums.sum_error(upper_sum(squares, above), terms, **cost)),
        step.rule("PyBounds.welford_mean").bound(total=row["total"], **shared),
    )


def about_mean(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `layer_norm`."""
    xp, count, terms = step.xp, x.value.shape[-1], nonzeros(step, x)
    mean = xp.sum(x.value, axis=-1, keepdims=True) / count
    centred, mass = x.value - mean, row_total(step, abs(x.value))
    distances, total = abs(centred), xp.vecdot(centred, centred)[..., None]
    # The squares are least about the exact mean, so these are no less. Each factor was rounded once.
    squares = (Outward.exact(upper(step, total, count)) * Outward.rounded(1.0) * Outward.rounded(1.0)).upper
    own = sums_on(step, step.checker)
    own_mean = own.mean_error(own.average_error(mass, terms, count), (Outward.exact(mass) / count).upper)
    own_errors, sizes = (
        _two_pass(own, squares, own_mean, count),
        (Outward.rounded(distances) + own_mean).upper,
    )

    moved = carried = shift = slack = 0.0
    if not x.exact:
        errors = xp.broadcast_to(step.array(x.budget), x.value.shape)
        moved, slack = row_total(step, errors), xp.max(errors, axis=-1, keepdims=True)
        shift = step.rule("PyBounds.mean_carry").bound(total=moved, count=count)
        carried = _carried(step, "deviations", sizes, x)
    low, high = xp.min(x.value, axis=-1, keepdims=True), xp.max(x.value, axis=-1, keepdims=True)
    held, held_mass, peak = (
        upper_sum(squares, carried),
        upper_sum(mass, moved),
        upper_sum(xp.maximum(-low, high), slack),
    )

    sums, welford = sums_on(step, step.kernel), Errors(0.0, 0.0)
    if step.params["variance"] == "any":
        # The distances from the mean or from an end, which suits a constant row with outliers.
        end = (Outward.rounded(xp.minimum(abs(mean - low), abs(high - mean))) + own_mean).upper
        spread = (Outward.rounded(xp.minimum(row_total(step, distances), count * end)) + moved).upper
        welford = _welford(step, count, held, total=held_mass, peak=peak, spread=spread)
    average = _worse(step, sums.average_error(held_mass, terms, count), welford.mean)
    found = _two_pass(sums, held, sums.mean_error(average, upper_sum(abs(mean), own_mean, shift)), count)
    below, above = _worse(step, found.below, welford.below), _worse(step, found.above, welford.above)

    overflow = xp.maximum(held + found.above + step.params["eps"], held_mass) >= _largest(step)
    if step.params["variance"] == "any":
        overflow |= count * (high - low + 2 * (slack + found.mean)) ** 2 >= step.arithmetic.acc.max_finite
    errors = Errors(upper_sum(below, carried), upper_sum(above, carried), upper_sum(found.mean, shift))
    return Statistics(
        centred, mean, total, peak, errors.typical(step, x.value, centred), own_errors, overflow, sizes
    )


def _worse(step: Step, first: Array, second: Array) -> Array:
    return step.xp.maximum(step.array(first), step.array(second))
