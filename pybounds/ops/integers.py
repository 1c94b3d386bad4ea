"""Rounding to whole numbers, remainders, and conversions to integer types. The rule is that of `quantize`."""

import math
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description, call, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.passes import exact
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.quantisation.quantize import Rounding, enclose_codes
from pybounds.ops.selection.spec import either, where
from pybounds.rules.draws import signs
from pybounds.rules.operands import first_shape
from pybounds.rules.specials import unknown


def _whole(x: Any, rounding: Rounding, dtype: str | None = None) -> Description:
    return node("round", [x], dtype=dtype, rounding=rounding)


@function
def ceil(x: Any) -> Description:
    """The least whole number that is not below `x`."""
    return _whole(x, "up")


@function
def trunc(x: Any) -> Description:
    """`x` without its fraction."""
    return _whole(x, "toward_zero")


@function
def round(x: Any) -> Description:
    """The nearest whole number, with ties to even. For C's `round`, use `quantize` with "nearest_away"."""
    return _whole(x, "nearest_even")


@function
def to_integer(x: Any, dtype: str) -> Description:
    """`cast` for an integer type. It truncates, and promises nothing of a value out of range."""
    x = describe(x)
    if dtype == "bool":
        return call("not_equal", x, 0)
    widens = x.dtype and not is_float(x.dtype) and np.can_cast(x.dtype, dtype)
    # Indices are taken to fit 32 bits.
    return x if widens or (x.dtype, dtype) == ("int64", "int32") else _whole(x, "toward_zero", dtype)


def _integer(x: Description) -> bool:
    return x.constant.is_integer() if x.constant is not None else bool(x.dtype and not is_float(x.dtype))


def _quotient(x: Description, y: Description, rounding: Rounding) -> Description:
    if not (_integer(x) and _integer(y)):
        return _whole(x / y, rounding)
    # Half a unit more keeps the quotient of two integers clear of whole numbers, and so of any close call.
    nudge = where((y if rounding == "down" else x) < 0, -0.5, 0.5)
    return exact(_whole(exact(exact(x + nudge) / y), rounding, "int64"))


def _remainder(x: Description, y: Description, rounding: Rounding) -> Description:
    quotient = _quotient(x, y, rounding)
    if quotient.dtype:
        return exact(_whole(exact(x - exact(quotient * y)), "nearest_even", "int64"))
    found = x - quotient * y
    if y.constant is not None and math.isfinite(y.constant):
        return found
    # Beside an infinite divisor, a library leaves `x` or gives that divisor, and this formula a NaN.
    return either(found, where(abs(y) == math.inf, x, found))


@function
def floor_divide(x: Any, y: Any) -> Description:
    """`floor(x / y)`. For integers it is exact."""
    x, y = describe(x), describe(y)
    found = _quotient(x, y, "down")
    if found.dtype:
        return found
    # PyTorch and NumPy go by way of the remainder, which differs from this at an infinity.
    return either(found, where((abs(x) == math.inf) | (abs(y) == math.inf), math.nan, found))


@function
def trunc_divide(x: Any, y: Any) -> Description:
    """`trunc(x / y)`, as C divides integers. For those it is exact."""
    return _quotient(describe(x), describe(y), "toward_zero")


@function
def remainder(x: Any, y: Any) -> Description:
    """`x - floor(x / y) * y`, which has the sign of `y`. A kernel may use that formula, or be exact."""
    return _remainder(describe(x), describe(y), "down")


@function
def fmod(x: Any, y: Any) -> Description:
    """`x - trunc(x / y) * y`, which has the sign of `x`."""
    return _remainder(describe(x), describe(y), "toward_zero")


def _enclose(step: Step, tile: Tile) -> Enclosure:
    found, bottom, top = enclose_codes(step, tile, "int64", None)
    if not step.node.dtype:
        return found
    limits = np.iinfo(step.node.dtype)
    return unknown(step, found, ~((bottom >= float(limits.min)) & (top < float(limits.max + 1))))


def _probes(site: Site) -> Iterator[Probe]:
    rng, shape, format = site.rng, site.shape(0), site.formats.get(0)
    whole = rng.integers(-100, 100, shape).astype(np.float64)
    yield Probe("fractions", "the wrong direction of rounding", {0: whole + rng.random(shape)}, core=True)
    yield Probe("ties", "the wrong rule for ties", {0: whole + 0.5})
    yield Probe("whole", "a whole number that is moved", {0: whole})
    if format is None:
        return
    edges = rng.integers(-4, 5, shape) / 2
    beside = edges + signs(rng, shape) * ulp(edges.clip(-2, 2) * 0.75 + (edges == 0), format)
    yield Probe("beside-edges", "a half that is added first, or an earlier rounding", {0: beside})
    if not site.node.dtype:
        exponents = rng.integers(format.precision - 3, min(format.max_exponent, 70), shape)
        large = np.ldexp(signs(rng, shape) * (1 + rng.random(shape)), exponents)
        yield Probe("large", "a trip through an integer type, or a magic constant", {0: large})


class _Params(TypedDict):
    rounding: Rounding


register(
    Primitive(
        "round",
        operands=1,
        params=_Params,
        shape=first_shape,
        enclose=_enclose,
        theorem="PyBounds.quantize",
        error_model="EM-DEQ",
        gradient=lambda back: (None,),
        probes=_probes,
        jumps=True,
        flow=Flow(Role.ROUNDS, FIRST),
    )
)
