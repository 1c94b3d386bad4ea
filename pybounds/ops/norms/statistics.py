"""Measures rows for the theorems of Bounds/Norm/Rms.lean and Layer.lean."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.errors import Refusal
from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.norms import rows
from pybounds.ops.norms.rows import Measures, Variables, bound, row_sum, upper_total
from pybounds.ops.norms.sums import sums_on
from pybounds.rules import typical
from pybounds.rules.summation import Count, upper

_CARRIED = "moved", "first", "second"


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
        return dict.fromkeys(_CARRIED, 0)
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


def _exact_scale(step: Step, total: Array, excess: Array, count: int) -> Measures:
    """Bounds on the exact radicand and scale. The checker's `total` is at most `excess` too great."""
    least = ((Outward.exact(total) - excess) / count + step.params["eps"]).lower
    return {"least": least, "scale": (Outward.exact(1.0) / Outward.exact(least).sqrt()).upper}


def about_zero(step: Step, x: Enclosure, others: Mapping[str, Values]) -> Statistics:
    """The statistics of `rms_norm`, with the `others` read too."""
    count, total = x.value.shape[-1], row_sum(step, x.value, x.value)
    read = rows.to_host(step, {"total": total, **_extent(step, x, None), **others})
    measures = {"squares": upper(step, read["total"], count), "x_peak": _peak(read)}
    carried, terms = _carried(step, read, count), rows.plain_count(read["terms"], count)

    @cache
    def row(machine: Machine) -> Measures:
        constants = _constants(step, machine, count, count if machine.is_checker else terms)
        return constants | measures | {name: machine.carried(each) for name, each in carried.items()}

    exact = _exact_scale(step, read["total"], bound(step, "rms_norm_squares", row(step.checker)), count)
    return Statistics(x.value, None, _scale(step, total, count), lambda machine: row(machine) | exact, read)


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


def about_mean(step: Step, tile: Tile, x: Enclosure, others: Mapping[str, Values]) -> Statistics:
    """The statistics of `layer_norm`, with the `others` read too."""
    count = x.value.shape[-1]
    mean = row_sum(step, x.value) / count
    centred = x.value - mean
    distances = abs(centred)

    def measure() -> tuple[Array, Measures]:
        total = row_sum(step, centred, centred)
        found = {"mean": mean, "total": total, "distance": row_sum(step, distances)}
        found |= {"mass": row_sum(step, abs(x.value)), **_extent(step, x, distances)}
        read = rows.to_host(step, found)
        return _scale(step, total, count), read | _about_mean(step, read, count)

    # The gradients for the input and for the weight measure the same rows.
    key = "about_mean", id(step.sources[0]), x.exact, tiles.key(tile), step.arithmetic, step.params["eps"]
    scale, read = step.evaluator.cache.once(key, measure) if step.evaluator.several_outputs else measure()
    # The difference and this sum are each within half a step of the sum, so one step outward covers both.
    distances += step.array(read["centre_error"])
    variables = cache(lambda machine: _layer_variables(step, machine, read, count))
    sizes, everything = Outward.rounded(distances).upper, read | rows.to_host(step, others)
    return Statistics(centred, sizes, scale, variables, everything)


def _layer_variables(step: Step, machine: Machine, measures: Measures, count: int) -> Measures:
    method = machine.once("norm method", lambda: _method(step, machine, count))
    carried = {name: machine.carried(measures[name]) for name in _CARRIED}
    return measures | _constants(step, machine, count, measures["terms"]) | method | carried


def _about_mean(step: Step, read: Measures, count: int) -> Measures:
    """Bounds on the exact measures. `centre_error` is how far the checker's own mean may be off."""

    def own_error(rule: str) -> Array:
        return bound(step, rule, _layer_variables(step, step.checker, found, count))

    mass, mean = upper_total(step, read["mass"], count), read["mean"]
    found = _carried(step, read, count) | {"terms": rows.plain_count(read["terms"], count), "mass": mass}
    found["mean_size"] = (Outward.exact(mass) / count).upper
    found["centre_error"] = centre_error = own_error("layer_norm_mean")
    found["mean_size"] = upper_sum(abs(mean), centre_error)
    if "moved" in read:
        found["first"] = (
            Outward.rounded(found["first"]) + Outward.exact(centre_error) * found["moved"]
        ).upper
    # The squares are least about the exact mean, so these are no less. Each factor was rounded once.
    rounded = Outward.rounded(1.0)
    found["squares"] = (Outward.exact(upper(step, read["total"], count)) * rounded * rounded).upper
    # The distances from the mean or from an end, which suits a constant row with outliers.
    end = Outward.rounded(np.minimum(abs(mean - read["low"]), abs(read["high"] - mean))) + centre_error
    spread = Outward.rounded(np.minimum(upper_total(step, read["distance"], count), count * end.upper))
    found |= {"spread": (spread + found["moved"]).upper, "x_peak": _peak(read)}
    # This guess needs no trust: the theorem gives no bound unless it is large enough.
    held = found["squares"] + 2 * found["first"] + found["second"]
    found["deviation"] = np.sqrt(held / count) * (1 + 2.0**-40) + 1e-150
    return found | _exact_scale(step, read["total"], own_error("layer_norm_deviations"), count)


def typical_variables(step: Step, x: Enclosure, found: Statistics) -> Variables:
    """For an estimate, the theorems of a norm's last steps take a typical share of the statistics' errors."""
    share = float(typical.share(step, x.value.shape[-1], x.value, found.centred**2))
    centres = found.sizes is not None

    def variables(machine: Machine) -> Measures:
        row, part = found.variables(machine), 1 if machine.is_checker else share
        off = bound(step, "layer_norm_deviations" if centres else "rms_norm_squares", row) * part
        row = row | {
            "below": off,
            "above": off,
            "mean_error": bound(step, "layer_norm_mean", row) * part if centres else 0,
        }
        return row | {"scale_error": bound(step, "norm_scale", row)}

    return variables
