"""Random numbers for probes."""

from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array

Rng = np.random.Generator


def signs(rng: Rng, shape: Any) -> Array:
    return rng.integers(0, 2, shape, np.int8) * 2.0 - 1.0


def integers(rng: Rng, shape: Any, most: float, format: Format | None = None, *, least: float = 1) -> Array:
    """Positive integers from `least` to `most`, cut to what `format` holds."""
    most = max(1, int(most))
    drawn = rng.integers(min(max(1, int(least)), most), most + 1, shape).astype(np.float64)
    return drawn if format is None or most <= 2**format.precision else round_to(drawn, format, "toward_zero")


def small_integers(rng: Rng, shape: Any) -> Array:
    """±1 and ±2, which keep products and short sums exact."""
    return np.array([-2.0, -1.0, 1.0, 2.0])[rng.integers(0, 4, shape, np.int8)]


def full_precision(rng: Rng, shape: Any) -> Array:
    """Magnitudes from 1 to 2, with every bit of the significand in use."""
    return signs(rng, shape) * (1 + rng.random(shape))
