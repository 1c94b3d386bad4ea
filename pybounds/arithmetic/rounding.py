"""One rounding from float64 to a format, as Lean's `Format.round` defines it.

A framework's cast will not do: torch's goes through float32, and so rounds twice.
"""

from typing import Any, Literal

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.dtypes import numpy_dtype

Direction = Literal["nearest", "toward_zero", "up", "down"]

_EXPONENT_BITS = 0x7FF << 52
_TO_INTEGER = {"nearest": "round", "toward_zero": "trunc", "up": "ceil", "down": "floor"}


def binade(x: Values, xp: Any = np, *, overwrite: bool = False) -> Array:
    """The greatest power of two at or below `|x|`: zero for a float64 subnormal, infinite if not finite."""
    bits = xp.asarray(x).view(xp.int64)
    if overwrite:
        bits &= _EXPONENT_BITS
    return xp.asarray(bits if overwrite else bits & _EXPONENT_BITS).view(xp.float64)


def ulp(x: Values, format: Format, xp: Any = np) -> Array:
    """The spacing of `format` at the float64 values `x`."""
    return binade(x, xp).clip(format.min_normal, 2.0**1023) * 2.0 ** (1 - format.precision)


def round_to(x: Values, format: Format, direction: Direction = "nearest", xp: Any = np) -> Array:
    """Float64 values, rounded with gradual underflow and ties to even. There is no upper limit: a
    result beyond `format.max_finite` has overflowed."""
    if format.name == "float64":
        return x
    with np.errstate(all="ignore"):
        unit = ulp(x, format, xp)
        return getattr(xp, _TO_INTEGER[direction])(x / unit) * unit


def representable(x: Values, format: Format, xp: Any = np) -> Array:
    """Where the float64 values `x` are finite values of `format`."""
    return (round_to(x, format, "toward_zero", xp) == x) & (abs(x) <= format.max_finite)


def store(x: Values, format: Format, direction: Direction = "nearest") -> Array:
    """A NumPy array of `format`'s own dtype, made with one rounding."""
    with np.errstate(all="ignore"):
        rounded = round_to(np.asarray(x, np.float64), format, direction)
        if format.name == "e8m0":
            # It has no sign and no zero. This is what torch's conversion does with them.
            rounded = np.maximum(abs(rounded), format.min_normal)
        return np.asarray(rounded).astype(numpy_dtype("float32" if format.name == "tf32" else format.name))
