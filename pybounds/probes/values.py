"""Fits a probe's values to an input's type and range."""

import math

import numpy as np

from pybounds.arithmetic.formats import Format, get_format
from pybounds.arithmetic.rounding import round_to, store
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float, numpy_dtype
from pybounds.errors import UsageError
from pybounds.probes.inputs import Input
from pybounds.rules.draws import Rng


def limits(dtype: str, declared: tuple[float, float] | None) -> tuple[float, float]:
    """The least and the greatest finite value of `dtype` that lie in the declared range."""
    low, high = declared or (-math.inf, math.inf)
    if is_float(dtype):
        format = get_format(dtype)
        ends = np.clip([low, high], -format.max_finite, format.max_finite)
        first, last = float(round_to(ends[0], format, "up")), float(round_to(ends[1], format, "down"))
    else:
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        first, last = float(np.ceil(max(low, least, -(2**52)))), float(np.floor(min(high, most, 2**52)))
    if not low <= first <= last <= high:
        raise UsageError(f"No finite {dtype} value lies in the range {declared}.")
    return first, last


def fit(values: Array, given: Input, format: Format | None, rng: Rng) -> Array:
    """`values` as an array of the input's type, within its range. `format` is that type's, if it has one."""
    dtype = numpy_dtype(given.dtype)
    if values.dtype == dtype and given.range is None:
        return values
    values = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        if given.range is not None or format is None:
            values = _into_range(values, *limits(given.dtype, given.range), rng, whole=format is None)
        if format is None:
            return np.asarray(np.rint(values)).astype(dtype)
        if not (values.size and -format.max_finite <= values.min() and values.max() <= format.max_finite):
            kept = np.isinf(values) & format.has_infinity
            values = np.where(kept, values, values.clip(-format.max_finite, format.max_finite))
        return np.asarray(values, dtype) if format.precision >= 24 else store(values, format)


def _into_range(values: Array, low: float, high: float, rng: Rng, *, whole: bool) -> Array:
    """Changes signs and scales by a power of two where it can, since that keeps a probe exact."""
    if (low, high) == (0, 1) and whole:
        return values > 0
    if low >= 0 or high <= 0:
        values = abs(values) * (1 if low >= 0 else -1)
    reach = min(-low, high) if low < 0 < high else max(-low, high)
    largest = abs(values[np.isfinite(values)]).max(initial=0)
    if largest > reach > 0 and not whole:
        values = values * 2.0 ** -math.ceil(math.log2(largest) - math.log2(reach))
    outside = ~((low <= values) & (values <= high))
    if not outside.any():
        return values
    # What is still outside moves to a coarse grid inside.
    low, high = max(low, min(high, 0) - 2**16), min(high, max(low, 0) + 2**16)
    unit = 1.0 if whole or low == high else 2.0 ** (math.floor(math.log2(high - low)) - 3)
    coarse = np.rint(rng.uniform(low, high, values.shape) / unit) * unit
    return np.where(outside, coarse.clip(low, high), values)
