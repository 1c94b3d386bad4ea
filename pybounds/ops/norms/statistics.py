"""Measures rows for the theorems of Bounds/Norm/Rms.lean and Layer.lean."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.errors import Refusal
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.ops.norms import rows
from pybounds.ops.norms.rows import Measures, Variables, bound, row_sum, upper_total
from pybounds.ops.norms.sums import sums_on
from pybounds.rules import typical
from pybounds.rules.summation import Count, upper


@dataclass(frozen=True)
class Statistics:
    """The first three are where the tile is. The rest are on the host."""

    centred: Array
    """The row less its mean, or the row itself."""
    sizes: Array | None
    """At least each element's distance from the exact mean, where one was subtracted."""
    scale: Array
    """The checker's own."""
    variables: Variables
    """Those of the theorems that concern whole rows."""
    read: Measures
    """What was read along with them."""
    centre_error: Values = 0.0
    """How far the checker's mean may be from the exact one."""

    @property
    def norm(self) -> str:
        return "rms_norm" if self.sizes is None else "layer_norm"


def _extent(step: Step, x: Enclosure, distances: Array | None) -> Measures:
    """The ends of each row, and what its errors add up to: alone, times `distances`, and squared."""
    xp, found = step.xp, {"terms": rows.nonzeros(step, x)}
    found |= {"low": xp.min(x.value, axis=-1, keepdims=True), "high": xp.max(x.value, axis=-1, keepdims=True)}
    if x.exact:
        return found
    errors = rows.spread_over(step, x.budget, x.value)
    return found | {
        "slack": xp.max(errors, axis=-1, keepdims=True),
        "moved": row_sum(step, errors),
        "first": row_sum(step, errors, abs(x.value) if distances is None else distances),
        "second": row_sum(step, errors, errors),
    }


def _carried(step: Step, read: Measures, count: int) -> Measures:
    if "moved" not in read:
        return {"moved": 0, "first": 0, "second": 0}
    products = {name: upper(step, read[name], count) for name in ("first", "second")}
    return products | {"moved": upper_total(step, read["moved"], count)}


def _peak(read: Measures) -> Array:
    return upper_sum(np.maximum(-read["low"], read["high"]), read.get("slack", 0))


def _constants(step: Step, machine: Machine, count: int, terms: Count) -> Measures:
    sums = sums_on(step, machine)
    sizes = {"count": count, "terms": terms, "eps": step.params["eps"]}
    return sums.units | sums.adding("sum", terms, count) | sizes | {"root": sums.root}


def _scale(step: Step, total: Array, count: int) -> Array:
    return 1 / step.xp.sqrt(total / count + step.params["eps"])


def _with_scale(step: Step, row: Variables, total: Array, excess: Array, count: int) -> Variables:
    """Adds bounds on the exact radicand and scale. The checker's `total` is at most `excess` too great."""
    least = ((Outward.exact(total) - excess) / count + step.params["eps"]).lower
    scale = (Outward.exact(1.0) / Outward.exact(least).sqrt()).upper
    return lambda machine: row(machine) | {"least": least, "scale": scale}


def about_zero(step: Step, x: Enclosure, others: Mapping[str, Values]) -> Statistics:
    """The statistics of `rms_norm`. The `others` are read along with them."""
    count, total = x.value.shape[-1], row_sum(step, x.value, x.value)
    read = rows.to_host(step, {"total": total, **_extent(step, x, None), **others})
    measures = {"squares": upper(step, read["total"], count), "x_peak": _peak(read)}
    carried, terms = _carried(step, read, count), rows.plain_count(read["terms"], count)

    @cache
    def row(machine: Machine) -> Measures:
        constants = _constants(step, machine, count, count if machine.is_checker else terms)
        return constants | measures | {name: machine.carried(each) for name, each in carried.items()}

    variables = _with_scale(
        step, row, read["total"], bound(step, "rms_norm_squares", row(step.checker)), count
    )
    return Statistics(x.value, None, _scale(step, total, count), variables, read)


def _method(step: Step, machine: Machine, count: int) -> Measures:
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
    return {
        "welford": int(welford),
        "welford_floor": max(plain["floor"], partials.eta / partials.u if partials else 0),
        "partial_u": partials.u if partials else 0,
        "passes": sums.summation.passes,
        **sums.adding("square", count, count + 1),
        **sums.adding("increment", increments, increments + 1),
    }


def about_mean(step: Step, x: Enclosure, others: Mapping[str, Values]) -> Statistics:
    """The statistics of `layer_norm`. The `others` are read along with them."""
    count = x.value.shape[-1]
    mean = row_sum(step, x.value) / count
    found = {"mean": mean, "mass": row_sum(step, abs(x.value))}
    centred = x.value - mean
    total, distances = row_sum(step, centred, centred), abs(centred)
    found |= {"total": total, "distance": row_sum(step, distances), **_extent(step, x, distances)}
    read = rows.to_host(step, {**found, **others})
    variables, centre_error = _about_mean(step, read, count)
    # The difference and this sum are each within half a step of the sum, so one step outward covers both.
    distances += step.array(centre_error)
    sizes = Outward.rounded(distances).upper
    return Statistics(centred, sizes, _scale(step, total, count), variables, read, centre_error)


def _about_mean(step: Step, read: Measures, count: int) -> tuple[Variables, Array]:
    terms, mass = rows.plain_count(read["terms"], count), upper_total(step, read["mass"], count)

    @cache
    def constants(machine: Machine) -> Measures:
        method = machine.once("norm method", lambda: _method(step, machine, count))
        return _constants(step, machine, count, terms) | method | {"mass": mass}

    coarse = {"moved": 0, "mean_size": (Outward.exact(mass) / count).upper}
    centre_error = bound(step, "layer_norm_mean", constants(step.checker) | coarse)
    # The squares are least about the exact mean, so these are no less. Each factor was rounded once.
    rounded = Outward.rounded(1.0)
    squares = (Outward.exact(upper(step, read["total"], count)) * rounded * rounded).upper
    carried, mean = _carried(step, read, count), read["mean"]
    if "moved" in read:
        carried["first"] = (
            Outward.rounded(carried["first"]) + Outward.exact(centre_error) * carried["moved"]
        ).upper
    # The distances from the mean or from an end, which suits a constant row with outliers.
    end = Outward.rounded(np.minimum(abs(mean - read["low"]), abs(read["high"] - mean))) + centre_error
    spread = Outward.rounded(np.minimum(upper_total(step, read["distance"], count), count * end.upper))
    # This guess needs no trust: the theorem gives no bound unless it is large enough.
    held = squares + 2 * carried["first"] + carried["second"]
    measures = {
        "squares": squares,
        "deviation": np.sqrt(held / count) * (1 + 2.0**-40) + 1e-150,
        "x_peak": _peak(read),
        "spread": (spread + carried["moved"]).upper,
        "mean_size": upper_sum(abs(mean), centre_error),
    }

    @cache
    def row(machine: Machine) -> Measures:
        return constants(machine) | measures | {name: machine.carried(each) for name, each in carried.items()}

    excess = bound(step, "layer_norm_deviations", row(step.checker))
    return _with_scale(step, row, read["total"], excess, count), centre_error


def typical_variables(step: Step, x: Enclosure, found: Statistics) -> Variables:
    """For an estimate, the theorems of a norm's last steps take a typical share of the statistics' errors."""
    share = float(typical.share(step, x.value.shape[-1], x.value, found.centred**2))
    centres = found.sizes is not None

    def variables(machine: Machine) -> Measures:
        row, part = found.variables(machine), 1 if machine.is_checker else share
        off = bound(step, "layer_norm_deviations" if centres else "rms_norm_squares", row) * part
        row |= {
            "below": off,
            "above": off,
            "mean_error": bound(step, "layer_norm_mean", row) * part if centres else 0,
        }
        return row | {"scale_error": bound(step, "norm_scale", row)}

    return variables
