"""Measured errors. They describe an output, and never decide its verdict."""

import math
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import binade, round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float

SIGNIFICANT = 6
"""Standard deviations beyond which a trend of the errors is called a bias: chance gives 2 in a billion."""


def ulps(actual: Array, reference: Array, dtype: str) -> Array:
    """Steps of the format between `actual` and the correctly rounded `reference`."""
    if not is_float(dtype):
        return abs(actual - np.rint(reference))
    format = get_format(dtype)

    def place(x: Array) -> Array:
        exponent = np.frexp(binade(x).clip(format.min_normal, None))[1].astype(np.int64) - 1
        steps = ((exponent - format.min_exponent) << (format.precision - 1)) + (
            abs(x) / ulp(x, format)
        ).astype(np.int64)
        return np.where(x < 0, -steps, steps)

    first, second = (
        place(actual),
        place(round_to(reference, format).clip(-format.max_finite, format.max_finite)),
    )
    across = (first < 0) != (second < 0)
    return np.where(across, abs(first).astype(float) + abs(second), abs(first - second).astype(float))


def relative_errors(actual: Array, reference: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(actual == reference, 0.0, abs(actual - reference) / abs(reference))


def bias(actual: Array, reference: Array) -> dict[str, Any]:
    """A sign test, of whether the errors are biased up or down, or to or from zero."""
    with np.errstate(all="ignore"):
        signs = np.sign(actual - reference)
    differing = np.isfinite(signs) & (signs != 0)
    signs, root = signs[differing], math.sqrt(max(1, int(np.count_nonzero(differing))))
    upward, outward = float(signs.sum()) / root, float((signs * np.sign(reference[differing])).sum()) / root
    if abs(upward) > abs(outward):
        score, direction = abs(upward), "up" if upward > 0 else "down"
    else:
        score, direction = abs(outward), "away from zero" if outward > 0 else "toward zero"
    return {"direction": direction if score > SIGNIFICANT else "none", "standard_deviations": score}


def special_differences(actual: Array, reference: Array) -> dict[str, int]:
    infinite = np.isinf(actual) | np.isinf(reference)
    zeros = (actual == 0) & (reference == 0)
    return {
        "nan_differences": int(np.count_nonzero(np.isnan(actual) != np.isnan(reference))),
        "inf_differences": int(np.count_nonzero(infinite & (actual != reference))),
        "signed_zero_differences": int(
            np.count_nonzero(zeros & (np.signbit(actual) != np.signbit(reference)))
        ),
    }


def error_statistics(actual: Array, reference: Array, ratio: Array, dtype: str) -> dict[str, Any]:
    """Of float64 NumPy arrays of one shape. The figures are over the elements where both are finite."""
    specials = special_differences(actual, reference)
    finite = np.isfinite(actual) & np.isfinite(reference)
    actual, reference, ratio = actual[finite], reference[finite], ratio[finite]
    with np.errstate(all="ignore"):
        absolute = abs(actual - reference)
        scale = abs(reference).max(initial=0) or 1.0
        normalised = (
            np.linalg.norm(absolute / scale) / np.linalg.norm(reference / scale) if absolute.any() else 0.0
        )
        return {
            "elements": int(actual.size),
            "absolute": _spread(absolute),
            "relative": _spread(relative_errors(actual, reference)[reference != 0]),
            "ulp": _spread(ulps(actual, reference, dtype)),
            "normalised": float(normalised),
            "ratio_p99.9": _percentile(ratio, 99.9),
            "bias": bias(actual, reference),
            **specials,
        }


def _spread(errors: Array) -> dict[str, float]:
    mean = float(errors.mean()) if errors.size else 0.0
    return {
        "max": float(errors.max(initial=0)),
        "mean": mean,
        "p95": _percentile(errors, 95),
        "p99": _percentile(errors, 99),
    }


def _percentile(values: Array, share: float) -> float:
    return float(np.percentile(values, share, method="higher")) if values.size else 0.0
