"""Encloses the gradient of either norm for its input. The rules are in Bounds/Norm/Gradient.lean."""

import math
from functools import cache, partial
from typing import Any

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.norms.forward import product_size, with_row_specials
from pybounds.ops.norms.statistics import about_mean, about_zero, bound, nonzeros
from pybounds.ops.norms.sums import Sums, row_total, sums_on
from pybounds.rules.expansion import peak, with_overflow
from pybounds.rules.operands import read_operands
from pybounds.rules.specials import exactly, may_overflow
from pybounds.rules.summation import Count


def _carried(step: Step, x_size: Array, x_error: Array, y_size: Array, y_error: Array) -> Array:
    rule = step.rule("PyBounds.product_carry")
    return rule.bound(x_magnitude=x_size, x_error=x_error, y_magnitude=y_size, y_error=y_error)


def _total(step: Step, sizes: Array, like: Array) -> Array:
    if isinstance(sizes, int | float) and sizes == 0:
        return 0.0
    return row_total(step, step.xp.broadcast_to(step.array(sizes), like.shape))


def _units(sums: Sums, terms: Count) -> dict[str, Any]:
    units = sums.units | {"sum_relative": sums.adding(terms)["sum_relative"]}
    return units | {"floor": max(units["floor"], *(each.eta / each.u for each in sums.summation.rounders))}


def enclose_norm_gradient(step: Step, tile: Tile, *, centres: bool = False) -> Enclosure:
    xp = step.xp
    x, weight, grad = read_operands(step, tile)
    found, count, own = (
        (about_mean if centres else about_zero)(step, x),
        x.value.shape[-1],
        sums_on(step, step.checker),
    )
    scale_rule = "norm_scale" if step.typical else "layer_norm_scale" if centres else "rms_norm_scale"
    scale = found.scale(step)

    h, h_size = grad.value * weight.value, product_size(step, grad.value, weight.value)
    product_error = _carried(step, abs(grad.value), grad.budget, abs(weight.value), weight.budget)
    d_size = abs(x.value) if found.sizes is None else found.sizes
    dot, total = xp.vecdot(h, found.centred)[..., None], xp.sum(h, axis=-1, keepdims=True)
    value = (
        scale * (h - total / count if centres else h) - (scale * scale * scale * dot / count) * found.centred
    )

    @cache
    def errors(machine: Machine) -> dict[str, Any]:
        h_error, x_error, mean_error = (
            machine.carried(product_error),
            machine.carried(x.budget),
            found.mean_error(machine),
        )
        d_error, h_reach = upper_sum(x_error, mean_error), upper_sum(h_size, h_error)
        d_reach = upper_sum(
            abs(x.value), x_error, abs(found.mean), found.mean_error(step.checker), mean_error
        )
        dot_error = _total(step, _carried(step, h_size, h_error, d_size, d_error), h)
        known = {"h_error": h_error, "d_error": d_error, "dot_error": dot_error}
        known["dot_reach"] = row_total(step, h_reach, d_reach)
        if centres:
            known |= {
                "d_reach": d_reach,
                "sum_error": _total(step, h_error, h),
                "sum_reach": _total(step, h_reach, h),
            }
        terms = count if machine.is_checker else nonzeros(step, Enclosure(h_size, h_error))
        return (
            known
            | _units(sums_on(step, machine), terms)
            | {"scale_error": bound(step, scale_rule, found.variables(machine))}
        )

    reference, steps = errors(step.checker), partial(step.proofs.count, "productSteps")
    # The exact sums are within the checker's own error of its sums.
    own_error = own.sum_error(reference["dot_reach"], count, steps=steps(factors=3, differences=1))
    sizes = {
        "h_size": h_size,
        "d_size": d_size,
        "dot_size": upper_sum(abs(dot), own_error, reference["dot_error"]),
    }
    if centres:
        sizes["sum_size"] = upper_sum(
            abs(total), own.sum_error(reference["sum_reach"], count, steps=steps(factors=2, differences=0))
        )
    peaks = {
        "x_peak": upper_sum(found.peak, found.mean_error(step.kernel)),
        "w_peak": peak(step, weight),
        "g_peak": peak(step, grad),
    }
    scale_size = found.variables(step.kernel)["scale"]
    budget = step.budget(str(step.primitive.theorem), errors, **sizes, **peaks, count=count, scale=scale_size)
    # The greatest partial product: a kernel may cube the scale, and multiply the mean in twice.
    factors = [each.clip(1, None) for each in (scale, *peaks.values())]
    reach = count * factors[0] ** 3 * factors[1] ** 2 * factors[2] * factors[3]
    result = with_overflow(step, Enclosure(value, budget), reach)
    return _with_specials(step, with_row_specials(step, result, x, found), weight, grad)


def _with_specials(step: Step, result: Enclosure, weight: Enclosure, grad: Enclosure) -> Enclosure:
    """A NaN or an infinity in a row's `grad * weight` leaves none of the row finite."""
    xp, h = step.xp, grad.value * weight.value
    special = xp.any(~(xp.isfinite(grad.value) & xp.isfinite(weight.value)), axis=-1, keepdims=True)
    if not xp.any(special):
        return result
    bounded = xp.all(xp.zeros_like(h) + grad.budget + weight.budget < math.inf, axis=-1, keepdims=True)
    result = exactly(step, result, special, sure=bounded)
    return may_overflow(step, result, special & ~xp.any(xp.isnan(h), axis=-1, keepdims=True))
