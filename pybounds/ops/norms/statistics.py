"""Measures a row for the theorems of Bounds/Norm/Rms.lean and Layer.lean. Each array has one entry a row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.errors import Refusal
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.ops.norms.sums import row_total, sums_on
from pybounds.rules import typical
from pybounds.rules.expansion import largest_inner
from pybounds.rules.summation import Count, upper

Variables = Callable[[Machine], dict[str, Any]]


@dataclass(frozen=True)
class Statistics:
    centred: Array
    """The row less its mean, or the row itself."""
    mean: Values
    total: Array
    """The checker's sum of squares."""
    peak: Array
    """At least each magnitude that the kernel holds."""
    variables: Variables
    """Those of the theorems that concern the whole row."""
    overflow: Array
    """Where the kernel's statistics may overflow, after which it can give any number."""
    mean_error: Callable[[Machine], Values] = lambda machine: 0.0
    sizes: Array | None = None
    """At least each element's distance from the exact mean, where one was subtracted."""

    def scale(self, step: Step) -> Array:
        return 1 / step.xp.sqrt(self.total / self.centred.shape[-1] + step.params["eps"])


def nonzeros(step: Step, x: Enclosure) -> Count:
    """How many elements of each row may be nonzero."""
    live = x.value != 0 if x.exact else (x.value != 0) | (x.budget > 0)
    if step.xp.all(live):
        return int(live.shape[-1])
    return step.xp.astype(step.xp.count_nonzero(live, axis=-1, keepdims=True), step.xp.float64)


def bound(step: Step, name: str, variables: dict[str, Any]) -> Array:
    rule = step.rule(f"PyBounds.{name}")
    return rule.bound(**rule.taken(variables))


def _moved(step: Step, sizes: Values, x: Enclosure) -> dict[str, Values]:
    """What the errors in a row add up to: alone, times `sizes`, and squared."""
    if x.exact:
        return {"moved": 0, "first": 0, "second": 0}
    errors = step.xp.broadcast_to(step.array(x.budget), x.value.shape)
    factors = {"moved": None, "first": sizes, "second": errors}
    return {name: row_total(step, errors, factor) for name, factor in factors.items()}


def _shared(step: Step, machine: Machine, count: int, terms: Count) -> dict[str, Any]:
    sums = sums_on(step, machine)
    return sums.units | sums.adding(terms) | {"root": sums.root, "count": count, "terms": terms}


def _with_scale(step: Step, row: Variables, total: Array, excess: Array, count: int) -> Variables:
    """Adds bounds on the exact radicand and scale. The checker's `total` is at most `excess` too great."""
    eps = step.params["eps"]
    least = ((Outward.exact(total) - excess) / count + eps).lower
    scale = (Outward.exact(1.0) / Outward.exact(least).sqrt()).upper
    return lambda machine: row(machine) | {"eps": eps, "least": least, "scale": scale}


def _estimated(step: Step, found: Statistics, x: Array, own: Array, error: Array) -> Statistics:
    """For an estimate, the theorem of a norm's last step takes a typical share of the statistics' errors."""
    if not step.typical:
        return found
    share = typical.share(step, x.shape[-1], x, found.centred**2)

    def mean_error(machine: Machine) -> Array:
        return found.mean_error(machine) * (1 if machine.is_checker else share)

    def variables(machine: Machine) -> dict[str, Any]:
        off = own if machine.is_checker else error * share
        return found.variables(machine) | {"below": off, "above": off, "mean_error": mean_error(machine)}

    return replace(found, variables=variables, mean_error=mean_error)


def _largest(step: Step) -> float:
    return min(largest_inner(step), sums_on(step, step.kernel).summation.max_finite)


def about_zero(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `rms_norm`."""
    count, total = x.value.shape[-1], step.xp.vecdot(x.value, x.value)[..., None]
    squares, moved = upper(step, total, count), _moved(step, abs(x.value) if not x.exact else None, x)

    @cache
    def row(machine: Machine) -> dict[str, Any]:
        shared = _shared(step, machine, count, count if machine.is_checker else nonzeros(step, x))
        return shared | {"squares": squares} | {name: machine.carried(each) for name, each in moved.items()}

    own, error = (bound(step, "rms_norm_squares", row(machine)) for machine in (step.checker, step.kernel))
    held = Outward.exact(squares) + error
    overflow = held.upper + step.params["eps"] >= _largest(step)
    found = Statistics(
        x.value, 0.0, total, held.sqrt().upper, _with_scale(step, row, total, own, count), overflow
    )
    return _estimated(step, found, x.value, own, error)


def _method(step: Step, machine: Machine, count: int) -> dict[str, Any]:
    """The constants of the ways in which `machine` may find the variance."""
    sums, plain = sums_on(step, machine), sums_on(step, machine, inner=False).units
    welford, partials = step.params["variance"] == "any" and not machine.is_checker, sums.summation.partials
    if welford and not step.proofs.rule("PyBounds.welford_mean").holds(
        count=count, **{name: plain[name] for name in ("u", "division", "floor")}
    ):
        raise Refusal(
            f"layer_norm: Welford's method has no bound for {count} elements in {step.arithmetic.acc.name}. "
            "If the kernel takes the mean first and the deviations after, say variance='two_pass'."
        )
    increments = step.proofs.count("incrementCount", count=count) if welford else count
    costs = {"square": sums.adding(count), "increment": sums.adding(increments)}
    return {
        "welford": int(welford),
        "welford_floor": max(plain["floor"], partials.eta / partials.u if partials else 0),
        "partial_u": partials.u if partials else 0,
        "passes": sums.summation.passes,
        **{name.replace("sum", of): value for of, cost in costs.items() for name, value in cost.items()},
    }


def about_mean(step: Step, x: Enclosure) -> Statistics:
    """The statistics of `layer_norm`."""
    xp, count, terms = step.xp, x.value.shape[-1], nonzeros(step, x)
    mean = xp.sum(x.value, axis=-1, keepdims=True) / count
    centred, mass = x.value - mean, row_total(step, abs(x.value))
    distances, total = abs(centred), xp.vecdot(centred, centred)[..., None]
    # The squares are least about the exact mean, so these are no less. Each factor was rounded once.
    squares = (Outward.exact(upper(step, total, count)) * Outward.rounded(1.0) * Outward.rounded(1.0)).upper

    @cache
    def constants(machine: Machine) -> dict[str, Any]:
        method = machine.once("norm method", lambda: _method(step, machine, count))
        return _shared(step, machine, count, terms) | method | {"mass": mass}

    coarse = {"moved": 0, "mean_size": (Outward.exact(mass) / count).upper}
    own_mean = bound(step, "layer_norm_mean", constants(step.checker) | coarse)
    sizes = (Outward.rounded(distances) + own_mean).upper
    moved = _moved(step, sizes, x)
    slack = (
        0.0
        if x.exact
        else xp.max(xp.broadcast_to(step.array(x.budget), x.value.shape), axis=-1, keepdims=True)
    )
    low, high = xp.min(x.value, axis=-1, keepdims=True), xp.max(x.value, axis=-1, keepdims=True)

    @cache
    def spread() -> Array:
        """The distances from the mean or from an end, which suits a constant row with outliers."""
        end = (Outward.rounded(xp.minimum(abs(mean - low), abs(high - mean))) + own_mean).upper
        return (Outward.rounded(xp.minimum(row_total(step, distances), count * end)) + moved["moved"]).upper

    # This guess needs no trust: the theorem gives no bound unless it is large enough.
    deviation = xp.sqrt((squares + 2 * moved["first"] + moved["second"]) / count) * (1 + 2.0**-40) + 1e-150
    peak = upper_sum(xp.maximum(-low, high), slack)
    measures = {"squares": squares, "deviation": deviation, "x_peak": peak, "spread": spread}
    measures["mean_size"] = upper_sum(abs(mean), own_mean)

    def row(machine: Machine) -> dict[str, Any]:
        return constants(machine) | measures | {name: machine.carried(each) for name, each in moved.items()}

    @cache
    def mean_error(machine: Machine) -> Array:
        return own_mean if machine.is_checker else bound(step, "layer_norm_mean", row(machine))

    own, excess = (
        bound(step, "layer_norm_deviations", row(machine)) for machine in (step.checker, step.kernel)
    )
    # Where the kernel's sum has no bound, neither has the result, so it needs no excuse.
    held = squares + xp.where(xp.isfinite(step.array(excess)), step.array(excess), 0.0) + step.params["eps"]
    overflow = xp.maximum(held, mass + moved["moved"]) >= _largest(step)
    if step.params["variance"] == "any":
        gap = {
            "range": Outward.rounded(high - low).upper,
            "off": upper_sum(slack, mean_error(step.kernel)),
            "count": count,
        }
        overflow |= bound(step, "increment_range", gap) >= step.arithmetic.acc.max_finite
    variables = _with_scale(step, row, total, own, count)
    found = Statistics(centred, mean, total, peak, variables, overflow, mean_error, sizes)
    return _estimated(step, found, x.value, own, excess)
