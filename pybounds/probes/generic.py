"""Probes that suit any spec: one kind of data in every input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.rules.draws import Rng, signs, small_integers

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kind:
    name: str
    suggests: str
    draw: Callable[[Rng, Shape, Format], Array]
    certifies: bool = True
    """False for data so extreme that a match says little of ordinary use."""
    one_at_a_time: bool = False
    """Each input in turn gets this data, while the others get normal values."""
    fan_in: float = 0.0
    """In a fused spec, a weight is divided by this power of its sums' length, so results stay near one."""


def normal(rng: Rng, shape: Shape, format: Any = None) -> Array:
    return np.asarray(rng.standard_normal(shape))


def _wide(rng: Rng, shape: Shape, format: Format) -> Array:
    # A quarter of the range, so that products and squares of these still fit.
    span = max(2, min(format.max_exponent, 127) // 4)
    return np.ldexp(normal(rng, shape), rng.integers(-span, span + 1, shape, np.int32))


def _cancelling(rng: Rng, shape: Shape, format: Format) -> Array:
    """Neighbours along the last axis are nearly opposite."""
    values = normal(rng, shape)
    if shape:
        odd = values[..., 1::2]
        odd[...] = -values[..., : 2 * odd.shape[-1] : 2] * (1 + odd * 2.0 ** (2 - format.precision))
    return values


def _monotone(rng: Rng, shape: Shape, format: Format) -> Array:
    return np.linspace(-2, 3, math.prod(shape)).reshape(shape) * rng.uniform(1, 2) * signs(rng, ())


def _signed_zeros(rng: Rng, shape: Shape, format: Format) -> Array:
    return normal(rng, shape) * (rng.random(shape) < 0.5)


def _tiny(rng: Rng, shape: Shape, format: Format) -> Array:
    # Squares of these lie below any usual epsilon, and products of four are still normal in float32.
    return normal(rng, shape) * max(2.0**-24, 8 * format.min_normal)


def _subnormal(rng: Rng, shape: Shape, format: Format) -> Array:
    return rng.uniform(-2, 2, shape) * format.min_normal


def _near_overflow(rng: Rng, shape: Shape, format: Format) -> Array:
    return _planted(
        rng, shape, lambda count: signs(rng, count) * rng.uniform(0.25, 1, count) * format.max_finite
    )


def _planted(rng: Rng, shape: Shape, draw: Callable[[int], Array]) -> Array:
    """Normal values, with special ones at both ends and at a few indices between."""
    values = normal(rng, shape).reshape(-1)
    if values.size:
        indices = [0, values.size - 1, *rng.integers(0, values.size, 2)][: max(1, values.size // 4)]
        values[indices] = draw(len(indices))
    return values.reshape(shape)


NORMAL = Kind("normal", "a fault that ordinary data shows", normal, fan_in=0.5)
INTEGERS = Kind(
    "small-integers", "a wrong index, term or constant", lambda rng, shape, _: small_integers(rng, shape)
)
WIDE = Kind("wide-range", "too narrow a range or precision inside", _wide)

KINDS = [
    INTEGERS,
    NORMAL,
    Kind(
        "uniform",
        "errors that add up when nothing cancels",
        lambda rng, shape, _: rng.random(shape),
        fan_in=1,
    ),
    WIDE,
    Kind("cancelling", "a rounding before values cancel", _cancelling, fan_in=0.5),
    Kind(
        "all-equal",
        "errors that all point one way",
        lambda rng, shape, _: np.full(shape, rng.uniform(0.5, 1)),
        fan_in=1,
    ),
    Kind("monotone", "a running value that is not kept up to date", _monotone, fan_in=1),
    Kind(
        "skewed",
        "small values lost beside large ones",
        lambda rng, shape, _: np.exp(1.5 * normal(rng, shape)),
        fan_in=1,
    ),
    Kind("signed-zeros", "a zero that is treated as special", _signed_zeros, fan_in=0.5),
    Kind("all-tiny", "an epsilon that is missing, misplaced or of another size", _tiny, certifies=False),
    Kind("subnormal", "subnormals flushed to zero", _subnormal, certifies=False, one_at_a_time=True),
    Kind(
        "near-overflow", "an intermediate that overflows", _near_overflow, certifies=False, one_at_a_time=True
    ),
    Kind(
        "nan",
        "a NaN that is hidden, or that spreads",
        lambda rng, shape, _: _planted(rng, shape, lambda count: np.full(count, np.nan)),
        certifies=False,
        one_at_a_time=True,
    ),
    Kind(
        "infinity",
        "an infinity that is hidden, or that turns into NaN",
        lambda rng, shape, _: _planted(rng, shape, lambda count: np.resize([np.inf, -np.inf], count)),
        certifies=False,
        one_at_a_time=True,
    ),
]
