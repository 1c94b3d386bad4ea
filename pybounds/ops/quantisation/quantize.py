"""A rounding that the kernel must make."""

import math
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import SUB_BYTE, dtype_name, is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.operands import as_read
from pybounds.rules.specials import choose, unknown

Rounding = Literal["nearest", "nearest_even", "nearest_away", "toward_zero", "down", "up", "stochastic"]
_ROUNDINGS = get_args(Rounding)
_NIBBLES = {"int4": (-8, 7), "uint4": (0, 15)}


@function
def quantize(x: Any, dtype: Any, *, rounding: str = "nearest", limits: Any = None) -> Description:
    """`x` rounded to `dtype`, a float format or an integer type, then clamped to `limits`.

    Unlike `cast`, the kernel must round. `"nearest"` takes ties to even for floats, and either way for
    integers, whose limits default to their type's. `"stochastic"` admits either neighbour.
    """
    x = describe(x)
    name = dtype if isinstance(dtype, str) and dtype in _NIBBLES else dtype_name(dtype)
    if rounding not in _ROUNDINGS:
        raise UsageError(f"quantize: rounding is one of {', '.join(_ROUNDINGS)}, not {rounding!r}.")
    if name in ("bool", "int64", "uint64"):
        raise UsageError(f"quantize: codes cannot be {name}. Use an integer type of up to 32 bits.")
    result = node("quantize", [x], format=name, rounding=rounding, limits=_limits(name, limits))
    return replace(result, wide=name == "float64")


def _limits(name: str, limits: Any) -> tuple[float, float] | None:
    if is_float(name):
        least, greatest = -math.inf, math.inf
        if limits is None:
            return None
    else:
        least, greatest = _NIBBLES.get(name) or (np.iinfo(name).min, np.iinfo(name).max)
    try:
        low, high = map(float, (least, greatest) if limits is None else limits)
    except (TypeError, ValueError):
        raise UsageError(f"quantize: limits are two numbers, not {limits!r}.") from None
    whole = is_float(name) or (low.is_integer() and high.is_integer())
    if not (whole and least <= low <= high <= greatest and math.isfinite(high - low)):
        raise UsageError(f"quantize: the limits {limits!r} are not a range of {name}.")
    return low, high


def _code(step: Step, name: str, x: Array, side: int) -> Array:
    """The least (`side` -1) or the greatest (1) code that `x` may take, before any clamp."""
    xp, rounding = step.xp, step.params["rounding"]
    if rounding == "stochastic":
        rounding = "up" if side > 0 else "down"
    if name == "float64":
        return x
    unit = ulp(x, step.format(name), xp) if is_float(name) else 1.0
    directed = {"toward_zero": xp.trunc, "down": xp.floor, "up": xp.ceil}
    scaled = x / unit
    if rounding in directed:
        return directed[rounding](scaled) * unit
    nearest = xp.round(scaled)
    if rounding == "nearest_even" or (rounding == "nearest" and is_float(name)):
        return nearest * unit
    upward = scaled > 0 if rounding == "nearest_away" else xp.full_like(scaled, side > 0, dtype=xp.bool)
    tie = abs(scaled - nearest) == 0.5
    return xp.where(tie, xp.where(upward, xp.ceil(scaled), xp.floor(scaled)), nearest) * unit


def _end(step: Step, name: str, end: Array, side: int) -> Array:
    xp, code = step.xp, _code(step, name, end, side)
    if is_float(name) and step.arithmetic.ftz:
        flushed = abs(end) < step.format(name).min_normal
        code = xp.where(flushed & (code * side < 0), 0.0, code)
    return code


def enclose_codes(
    step: Step, tile: Tile, name: str, limits: tuple[float, float] | None
) -> tuple[Enclosure, Array, Array]:
    """The step's operand, rounded to the type `name` and clamped; and the least and the greatest code."""
    xp, x = step.xp, as_read(step, 0, step.input(0, tile))
    bottom, top = (_end(step, name, end, side) for end, side in zip(x.ends(xp), (-1, 1), strict=True))
    if limits:
        bottom, top = bottom.clip(*limits), top.clip(*limits)
    value = xp.where(bottom == top, top, bottom / 2 + top / 2)
    budget = step.rule("PyBounds.quantize").bound(bottom=bottom, top=top, centre=value)
    budget = choose(step, (bottom == top) | xp.isnan(x.value), 0.0, budget)
    return unknown(step, Enclosure(value, budget), x.budget == math.inf), bottom, top


def enclose_quantize(step: Step, tile: Tile) -> Enclosure:
    xp, name, limits = step.xp, step.params["format"], step.params["limits"]
    found, bottom, top = enclose_codes(step, tile, name, limits)
    if limits is not None or name in SUB_BYTE:
        # A clamp may keep a NaN or drop it, and no integer stands for one.
        found = unknown(step, found, xp.isnan(found.value))
    if limits is None and step.params.get("stored") != name:
        # Past the greatest number, a conversion may saturate or overflow.
        found = unknown(step, found, xp.maximum(abs(bottom), abs(top)) > step.format(name).max_finite)
    # With no zero and no sign, converters differ on what is below the least power of two.
    return unknown(step, found, name == "e8m0" and bottom <= 0)
