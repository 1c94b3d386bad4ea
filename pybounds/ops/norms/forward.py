"""Encloses `rms_norm` and `layer_norm`."""

import math
from dataclasses import replace
from typing import Any

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.norms.statistics import Statistics, about_mean, about_zero
from pybounds.rules.expansion import peak, with_overflow
from pybounds.rules.operands import read_operands
from pybounds.rules.specials import exactly, of_polynomial

_ELEMENTS = 2**18
"""A tile's rules cost about as much as a few passes over so many elements."""


def row_tiles(norm: Description) -> Shape:
    return tiles.tile_shape(norm.shape, elements=_ELEMENTS, entire=[-1])


def with_row_specials(step: Step, result: Enclosure, x: Enclosure, found: Statistics) -> Enclosure:
    """The rows whose statistics are not finite. With a NaN or an infinity in a row, what IEEE 754 gives
    is required. After an overflow, a kernel may give any number."""
    xp = step.xp
    if not xp.any(found.overflow | ~xp.isfinite(found.total)):
        return result
    special = xp.any(~xp.isfinite(x.value), axis=-1, keepdims=True)
    bounded = x.exact or xp.all(xp.zeros_like(x.value) + x.budget < math.inf, axis=-1, keepdims=True)
    overflowed = (found.overflow | ~xp.isfinite(found.total)) & ~special
    result = exactly(step, result, overflowed | special, sure=special & bounded)
    return replace(
        result, overflow=overflowed if result.overflow is None else (overflowed | result.overflow) & ~special
    )


def _finished(
    step: Step, result: Enclosure, operands: list[Enclosure], found: Statistics, scale: Array
) -> Enclosure:
    x, weight, *bias = operands
    size_limit = found.peak.clip(1, None) * scale.clip(1, None) * peak(step, weight).clip(1, None)
    result = with_overflow(step, result, size_limit + sum(peak(step, each) for each in bias))
    if not all(step.xp.all(step.xp.isfinite(each.value)) for each in operands[1:]):
        result = of_polynomial(step, result, *operands[1:])
    return with_row_specials(step, result, x, found)


def enclose_rms_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight = operands = read_operands(step, tile)
    found = about_zero(step, x)
    product, scale = x.value * weight.value, found.scale(step)
    carried: Values = 0.0
    if not (x.exact and weight.exact):
        sizes = {"x_magnitude": abs(x.value), "y_magnitude": abs(weight.value)}
        carried = step.rule("PyBounds.product_carry").bound(x_error=x.budget, y_error=weight.budget, **sizes)
    short = all(each.dtype in ("float32", "float16", "bfloat16") for each in step.node.inputs[:2])
    size = abs(product) if short else product_size(step, x.value, weight.value)
    budget = step.budget(
        "PyBounds.rms_norm" if step.typical else "PyBounds.rms_norm_from_inputs",
        lambda machine: found.variables(machine) | {"carried": machine.carried(carried)},
        size=upper_sum(size, carried),
        x_peak=found.peak,
        w_peak=peak(step, weight),
    )
    return _finished(step, Enclosure(product * scale, budget), operands, found, scale)


def product_size(step: Step, x: Array, y: Array) -> Array:
    """At least `|x * y|`, even where float64 underflows."""
    return step.rule("PyBounds.product_size").bound(x=x, y=y)


def enclose_layer_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight, bias = operands = read_operands(step, tile)
    found = about_mean(step, x)
    named, scale = dict(zip("xwb", operands, strict=True)), found.scale(step)

    def errors(machine: Machine) -> dict[str, Any]:
        carried = {f"{name}_error": machine.carried(each.budget) for name, each in named.items()}
        return found.variables(machine) | carried

    budget = step.budget(
        "PyBounds.layer_norm" if step.typical else "PyBounds.layer_norm_from_inputs",
        errors,
        **{f"{name}_size": abs(named[name].value) for name in "wb"},
        **{f"{name}_peak": peak(step, named[name]) for name in "wb"},
        centred=found.sizes,
    )
    value = found.centred * scale * weight.value + bias.value
    return _finished(step, Enclosure(value, budget), operands, found, scale)
