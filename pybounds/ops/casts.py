"""A rounding to a format that the kernel may make. See Bounds/Convert.lean and Arithmetic.lean."""

import operator
from dataclasses import replace
from typing import Any, Literal, TypedDict

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.outward import Outward
from pybounds.arithmetic.rounding import representable, round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.arrays.reads import usually
from pybounds.errors import Refusal
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.passes import stored_dtype
from pybounds.graph.primitive import Primitive, linear
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.operands import as_read, broadcast_shape, first_shape, flushed
from pybounds.rules.specials import exactly, known, may_overflow, not_finite, overflowing, unknown

_ORDINARY = ("float64", "float32", "tf32", "float16", "bfloat16")
"""A conversion to any narrower format may saturate."""


class _CastParams(TypedDict):
    format: str | None
    """None stands for the declared `intermediates`."""


class _OverflowParams(TypedDict):
    combine: Literal["sum", "product"]
    format: str | None


@function
def cast(x: Any, dtype: Any) -> Description:
    """`x`, which the kernel may round to `dtype` here. It may also keep more precision.

    A cast to an integer type must truncate.
    """
    x, name = describe(x), dtype_name(dtype)
    if not is_float(name):
        return call("to_integer", x, name)
    if name == "e8m0":
        raise Refusal(
            "e8m0 has no zero and no sign. Use pybounds.quantize, which says how a scale is rounded."
        )
    if name == "float64":
        return describe(x)
    if x.wide and name != "float32":
        # Frameworks narrow float64 by way of float32, and so round twice.
        x = cast(x, "float32")
    return replace(node("cast", [x], format=name), wide=False)


def intermediate(x: Description) -> Description:
    """`x`, which the kernel may round to `intermediates`, if it declares that format."""
    return node("cast", [x], format=None)


def _to_nearest(step: Step, x: Enclosure, rounder: Rounder) -> Array:
    xp, format = step.xp, rounder.format
    distance = abs(round_to(x.value, format, "nearest", xp) - x.value)
    spacing = ulp(x.magnitude.upper, format, xp)
    rule = step.rule("PyBounds.cast_nearest_error")
    return rule.bound(x_error=x.budget, distance=distance, spacing=spacing)


def _either_way(step: Step, x: Enclosure, rounder: Rounder) -> Array:
    # An inner value may be rounded at any scale, so only its being zero is of use.
    kept = representable(x.value, rounder.format, step.xp) if step.params["format"] else x.value == 0
    inexact = step.xp.astype(~kept, step.xp.float64)
    rule = step.rule("PyBounds.cast_error")
    return rule.bound(u=rounder.u, eta=rounder.eta, inexact=inexact, magnitude=abs(x.value), x_error=x.budget)


def _enclose_cast(step: Step, tile: Tile) -> Enclosure:
    if not (target := step.params["format"] or step.arithmetic.intermediates):
        return step.input(0, tile)
    # A cast to 8 bits may saturate where the store does not.
    if step.params.get("stored") == step.params["format"] in _ORDINARY and step.node.arithmetic is None:
        step.rule("PyBounds.store_after_cast")
        return step.input(0, tile)
    xp, x = step.xp, as_read(step, 0, step.input(0, tile))
    rounder = step.rounder(target, flush=False)
    format = rounder.format
    # With underflow left out, to see what needed it, only the relative rule applies.
    nearest = not rounder.directed and rounder.eta > 0 and step.params["format"]
    budget = (_to_nearest if nearest else _either_way)(step, x, rounder)
    found = exactly(step, Enclosure(x.value, budget), not_finite(step, x), sure=known(x))
    overflow = overflowing(step, rounder, x.value, x.budget)
    if format.name not in _ORDINARY:
        found = unknown(step, found, xp.isinf(x.value) if overflow is None else xp.isinf(x.value) | overflow)
    found = may_overflow(step, found, overflow)
    flushes = step.kernel.underflow and format.name in step.arithmetic.profile.flushed_stores
    return flushed(step, found, format.min_normal) if step.arithmetic.ftz or flushes else found


def _gradient(back: Backward) -> Gradients:
    """A value's gradient may be held in the value's own format. The rounding itself has no slope."""
    format = back.params["format"]
    if format is None:
        return (intermediate(back.grad),)
    # No framework keeps a gradient in an 8-bit format just because the value is in one.
    plain = stored_dtype(back.grad) == format or format not in ("float16", "bfloat16", "float32")
    return (back.grad if plain else cast(back.grad, format),)


def _enclose_unless_overflow(step: Step, tile: Tile) -> Enclosure:
    found, x, y = (step.operand(index, tile) for index in range(3))
    formats = filter(None, (step.arithmetic.intermediates, step.params["format"]))
    acc, narrow = step.rounder(), [step.rounder(format) for format in formats]
    limit = min(rounder.format.max_finite for rounder in (acc, *narrow))
    combine = operator.add if step.params["combine"] == "sum" else operator.mul

    def fits(*sizes: Array) -> Array:
        held = step.rule("PyBounds.narrowed_range").bound(
            size=combine(*map(Outward.exact, sizes)).upper,
            u=acc.u,
            eta=acc.eta,
            narrow_u=max(rounder.u for rounder in narrow or [acc]),
            narrow_eta=max(rounder.eta for rounder in narrow or [acc]),
        )
        return held <= limit

    sizes = x.magnitude.upper, y.magnitude.upper
    if usually(fits(*(size.max().reshape(1) for size in sizes))):
        return found
    return unknown(step, found, ~fits(*sizes) & ~not_finite(step, found, x, y))


register(
    Primitive(
        "cast",
        operands=1,
        params=_CastParams,
        shape=first_shape,
        enclose=_enclose_cast,
        reads_once=True,
        theorem="PyBounds.cast_error",
        error_model="EM-ELEM",
        gradient=_gradient,
        converts=True,
        casts=True,
        flow=Flow(Role.ROUNDS, FIRST),
        ends_in_store=True,
        degree=linear,
    ),
    Primitive(
        "unless_overflow",
        operands=3,
        params=_OverflowParams,
        shape=broadcast_shape,
        enclose=_enclose_unless_overflow,
        gradient=lambda back: back.each_summed(back.grad, None, None),
        degree=lambda degrees: degrees[0],
        flow=Flow(Role.ROUNDS, FIRST),
    ),
)
