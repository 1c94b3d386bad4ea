"""The gradient of either norm with respect to its input. The rules are in Bounds/Norm/Gradient.lean."""

import math
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.expansion import peak, with_overflow
from pybounds.ops.norms.forward import product_size, row_tiles, settled
from pybounds.ops.norms.machine import Machine, checker, kernel, plus, row_total
from pybounds.ops.norms.statistics import about_mean, about_zero, nonzeros
from pybounds.ops.operands import choose, read_operands
from pybounds.ops.summation import Count


def input_gradient(norm: Description, grad: Description) -> Description:
    return node(f"{norm.op}_gradient", [*norm.inputs[:2], grad], norm.shape, **norm.params)


def _carried(step: Step, x_size: Array, x_error: Array, y_size: Array, y_error: Array) -> Array:
    rule = step.rule("PyBounds.product_carry")
    return rule.bound(x_magnitude=x_size, x_error=x_error, y_magnitude=y_size, y_error=y_error)


def _total(step: Step, sizes: Array, like: Array) -> Array:
    if isinstance(sizes, float) and sizes == 0:
        return 0.0
    return row_total(step, step.xp.broadcast_to(step.array(sizes), like.shape))


def _units(machine: Machine, terms: Count) -> dict[str, Any]:
    units = machine.units | {"sum_relative": machine.adding(terms)["sum_relative"]}
    return units | {"floor": max(units["floor"], *(each.eta / each.u for each in machine.summation.rounders))}


@primitive("rms_norm_gradient", theorem="PyBounds.rms_norm_gradient", error_model="EM-NORM", tile=row_tiles)
@primitive(
    "layer_norm_gradient", theorem="PyBounds.layer_norm_gradient", error_model="EM-NORM", tile=row_tiles
)
def _enclose(step: Step, tile: Tile) -> Enclosure:
    xp, centres = step.xp, step.node.op == "layer_norm_gradient"
    x, weight, grad = read_operands(step, tile)
    found, count, own = (about_mean if centres else about_zero)(step, x), x.value.shape[-1], checker(step)
    variables, differing = found.variables(step)
    scale_rule, scale = step.rule("PyBounds.norm_scale"), found.scale(step)

    h, h_size = grad.value * weight.value, product_size(step, grad.value, weight.value)
    h_error = _carried(step, abs(grad.value), grad.budget, abs(weight.value), weight.budget)
    d_size = abs(x.value) if found.sizes is None else found.sizes
    dot, total = xp.vecdot(h, found.centred)[..., None], xp.sum(h, axis=-1, keepdims=True)
    value = (
        scale * (h - total / count if centres else h) - (scale * scale * scale * dot / count) * found.centred
    )

    def machine_variables(h_error: Array, x_error: Array, mean_error: Array) -> dict[str, Any]:
        d_error, h_reach = plus(x_error, mean_error), plus(h_size, h_error)
        d_reach = plus(abs(x.value), x_error, abs(found.mean), found.checker.mean, mean_error)
        dot_error = _total(step, _carried(step, h_size, h_error, d_size, d_error), h)
        known = {"h_error": h_error, "d_error": d_error, "dot_error": dot_error}
        known["dot_reach"] = row_total(step, h_reach, d_reach)
        if centres:
            known |= {
                "d_reach": d_reach,
                "sum_error": _total(step, h_error, h),
                "sum_reach": _total(step, h_reach, h),
            }
        return known

    reference = _units(own, count) | machine_variables(0.0, 0.0, found.checker.mean)
    reference["scale_error"] = scale_rule.bound(**variables | differing)
    # The exact sums are within the checker's own error of its sums.
    own_error = own.sum_error(reference["dot_reach"], count, steps=3)
    sizes = {
        "h_size": h_size,
        "d_size": d_size,
        "dot_size": plus(abs(dot), own_error, reference["dot_error"]),
    }
    if centres:
        sizes["sum_size"] = plus(abs(total), own.sum_error(reference["sum_reach"], count, steps=1))
    peaks = {
        "x_peak": plus(found.peak, found.kernel.mean),
        "w_peak": peak(step, weight),
        "g_peak": peak(step, grad),
    }
    budget = step.budget(
        f"PyBounds.{step.node.op}",
        **_units(kernel(step), nonzeros(step, Enclosure(h_size, h_error))),
        **machine_variables(h_error, x.budget, found.kernel.mean),
        **sizes,
        **peaks,
        count=count,
        scale=variables["scale"],
        scale_error=scale_rule.bound(**variables),
        reference=reference,
    )
    # The greatest partial product: a kernel may cube the scale, and multiply the mean in twice.
    factors = [each.clip(1, None) for each in (scale, *peaks.values())]
    reach = count * factors[0] ** 3 * factors[1] ** 2 * factors[2] * factors[3]
    result = with_overflow(step, Enclosure(value, budget), reach)
    return _with_specials(step, settled(step, result, x, found), weight, grad)


def _with_specials(step: Step, result: Enclosure, weight: Enclosure, grad: Enclosure) -> Enclosure:
    """A NaN or an infinity in a row's `grad * weight` leaves none of the row finite."""
    xp, h = step.xp, grad.value * weight.value
    special = xp.any(~(xp.isfinite(grad.value) & xp.isfinite(weight.value)), axis=-1, keepdims=True)
    if not xp.any(special):
        return result
    known = xp.all(xp.zeros_like(h) + grad.budget + weight.budget < math.inf, axis=-1, keepdims=True)
    budget = choose(step, special, choose(step, known, 0.0, math.inf), result.budget)
    either = special & ~xp.any(xp.isnan(h), axis=-1, keepdims=True)
    return Enclosure(result.value, budget, either if result.overflow is None else either | result.overflow)
