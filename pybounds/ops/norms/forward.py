"""`rms_norm` and `layer_norm`, over the last axis."""

import math
from numbers import Real
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.expansion import peak, with_overflow, with_specials
from pybounds.ops.norms.machine import plus
from pybounds.ops.norms.statistics import Statistics, about_mean, about_zero
from pybounds.ops.operands import choose, common_shape, read_operands

_ELEMENTS = 2**18
"""A tile's rules cost about as much as a few passes over so many elements."""


@function
def rms_norm(x: Any, weight: Any = None, *, eps: float) -> Description:
    """`x * weight / sqrt(mean(x²) + eps)`, over the last axis."""
    return _norm("rms_norm", x, {"weight": 1.0 if weight is None else weight}, eps)


@function
def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, eps: float, variance: str = "any"
) -> Description:
    """`(x - mean) * weight / sqrt(variance + eps) + bias`, over the last axis.

    The kernel may take two passes or use Welford's method. `variance="two_pass"` declares the former,
    whose bound is tighter.
    """
    if variance not in ("any", "two_pass"):
        raise UsageError(f"layer_norm: variance is 'any' or 'two_pass', not {variance!r}.")
    affine = {"weight": 1.0 if weight is None else weight, "bias": 0.0 if bias is None else bias}
    return _norm("layer_norm", x, affine, eps, variance=variance)


def _norm(op: str, x: Any, affine: dict[str, Any], eps: Any, **params: Any) -> Description:
    x, others = describe(x), [describe(given) for given in affine.values()]
    if not x.ndim:
        raise UsageError(f"{op} works along the last axis, and a scalar has none.")
    if isinstance(eps, bool) or not isinstance(eps, Real) or not 0 <= float(eps) < math.inf:
        raise UsageError(f"{op}: eps is a finite number, zero or more, not {eps!r}.")
    for name, other in zip(affine, others, strict=True):
        if common_shape(op, x.shape, other.shape) != x.shape:
            raise UsageError(f"{op}: the {name}, of shape {other.shape}, does not broadcast to {x.shape}.")
    return node(op, [x, *others], x.shape, eps=float(eps), **params)


def row_tiles(norm: Description) -> Shape:
    return tiles.tile_shape(norm.shape, elements=_ELEMENTS, entire=[-1])


def settled(step: Step, result: Enclosure, x: Enclosure, found: Statistics) -> Enclosure:
    """The rows whose statistics are not finite. With a NaN or an infinity in a row, what IEEE 754 gives
    is due. After an overflow, a kernel may give any number."""
    xp = step.xp
    if not xp.any(found.overflow | ~xp.isfinite(found.total)):
        return result
    special = xp.any(~xp.isfinite(x.value), axis=-1, keepdims=True)
    known = x.exact or xp.all(xp.zeros_like(x.value) + x.budget < math.inf, axis=-1, keepdims=True)
    overflowed = (found.overflow | ~xp.isfinite(found.total)) & ~special
    budget = choose(step, overflowed | special, choose(step, special & known, 0.0, math.inf), result.budget)
    overflow = overflowed if result.overflow is None else (overflowed | result.overflow) & ~special
    return Enclosure(result.value, budget, overflow)


def _finished(
    step: Step, result: Enclosure, operands: list[Enclosure], found: Statistics, scale: Array
) -> Enclosure:
    x, weight, *bias = operands
    reach = found.peak.clip(1, None) * scale.clip(1, None) * peak(step, weight).clip(1, None)
    result = with_overflow(step, result, reach + sum(peak(step, each) for each in bias))
    if not all(step.xp.all(step.xp.isfinite(each.value)) for each in operands[1:]):
        result = with_specials(step, result, operands[1:])
    return settled(step, result, x, found)


@primitive("rms_norm", theorem="PyBounds.rms_norm", error_model="EM-NORM", tile=row_tiles)
def _enclose_rms_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight = operands = read_operands(step, tile)
    found = about_zero(step, x)
    variables, reference = found.variables(step)
    product, scale = x.value * weight.value, found.scale(step)
    carried: Array = 0.0
    if not (x.exact and weight.exact):
        sizes = {"x_magnitude": abs(x.value), "y_magnitude": abs(weight.value)}
        carried = step.rule("PyBounds.product_carry").bound(x_error=x.budget, y_error=weight.budget, **sizes)
    short = all(each.dtype in ("float32", "float16", "bfloat16") for each in step.node.inputs[:2])
    size = abs(product) if short else product_size(step, x.value, weight.value)
    budget = step.budget(
        "PyBounds.rms_norm",
        **variables,
        size=plus(size, carried),
        carried=carried,
        x_peak=found.peak,
        w_peak=peak(step, weight),
        reference=reference | {"carried": 0},
    )
    return _finished(step, Enclosure(product * scale, budget), operands, found, scale)


def product_size(step: Step, x: Array, y: Array) -> Array:
    """At least `|x * y|`, even where float64 underflows."""
    return step.rule("PyBounds.product_size").bound(x=x, y=y)


@primitive("layer_norm", theorem="PyBounds.layer_norm", error_model="EM-NORM", tile=row_tiles)
def _enclose_layer_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight, bias = operands = read_operands(step, tile)
    found = about_mean(step, x)
    variables, reference = found.variables(step)
    named, scale = dict(zip("xwb", operands, strict=True)), found.scale(step)
    budget = step.budget(
        "PyBounds.layer_norm",
        **variables,
        **{f"{name}_error": each.budget for name, each in named.items()},
        **{f"{name}_size": abs(named[name].value) for name in "wb"},
        **{f"{name}_peak": peak(step, named[name]) for name in "wb"},
        x_peak=found.peak,
        centred=found.sizes,
        mean_size=plus(abs(found.mean), found.checker.mean),
        mean_error=found.kernel.mean,
        reference=reference | {"mean_error": found.checker.mean} | {f"{name}_error": 0 for name in named},
    )
    value = found.centred * scale * weight.value + bias.value
    return _finished(step, Enclosure(value, budget), operands, found, scale)
