"""The experiments. Each lets large terms cancel, so that what is left fits even a 16-bit output."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.calibration.products import DEPTH, ROWS, Bench, power
from pybounds.errors import UsageError

_MOST_BITS = 36
_LEAST_RESULT = -14
"""The exponent of float16's least normal number."""
_APART = 16
"""Terms this far apart meet in one lane of a vector loop."""
_DIRECTIONS = {
    (0, 1, 0, 1): "nearest",
    (0, 0, 0, 0): "toward zero",
    (0, 0, 1, 1): "down",
    (1, 1, 0, 0): "up",
    (1, 1, 1, 1): "to odd",
}
"""Whether the magnitude rises when a quarter and three quarters of an ulp are added; then if negated."""


@dataclass(frozen=True)
class Measured:
    """How products of one format are added."""

    operands: str
    operand_bits: int
    """Significand bits of an operand that take part."""
    block_size: int | None
    """Products that are aligned and cut together. None if terms are added singly, in pairs, or exactly."""
    kept_bits: int | None
    """Fraction bits kept below a block's largest exponent."""
    alignment: str | None
    """The direction in which a block cuts its terms."""
    result_bits: int
    """Significand bits of the running sum, at most float32's."""
    rounding: str | None
    """The direction in which that sum is rounded. None if it is wider than float32, or follows no rule."""
    flushes_inputs: bool
    flushes_results: bool | None
    """None if no product of this format is subnormal in float32."""


def measure(bench: Bench) -> Measured:
    top = _top_exponent(bench)
    deepest = min(_MOST_BITS, top - max(2 * bench.format.min_exponent, _LEAST_RESULT))
    block, kept, alignment = _block(bench, top, deepest)
    # In a block's wake, or else along one lane.
    positions = (0, 1, 2, block, block + 1) if block else tuple(range(0, 5 * _APART, _APART))
    bits = 1 + _surviving(bench, "result-bits", top, deepest, (positions[0], positions[2], positions[3]))
    if bits < 3:
        raise UsageError("This is no matrix product: it loses half of a sum.")
    found = Measured(
        bench.format.name,
        _operand_bits(bench),
        block,
        kept,
        alignment,
        min(bits, 24),
        _rounding(bench, top, bits, positions) if bits <= 24 else None,
        *_flushing(bench),
    )
    _ordinary(bench)
    return found


def _top_exponent(bench: Bench) -> int:
    """That of the large terms: as high as the operands allow, unless the accumulator then overflows."""
    greatest = math.frexp(bench.format.max_finite)[1] - 1
    for top in (min(24, 2 * greatest), 12):
        large = {0: power(top), 1: power(top, -1), DEPTH - 1: power(0)}
        results = bench.dots("range", [{0: power(2), 3: power(0)}, large, {0: large[0], DEPTH - 1: large[1]}])
        bench.recordings.pop()
        if results[0] != 5:
            raise UsageError(f"This is no matrix product: it gives {results[0]:g} for 2·2 + 1·1.")
        if np.isfinite(results).all():
            return top
    raise UsageError("The product overflows at 4096.")


def _surviving(bench: Bench, name: str, top: int, deepest: int, positions: tuple[int, int, int]) -> int:
    """How many binades below X a term t can lie, and still be the result of X + t − X."""
    drops = np.arange(1, deepest + 1)
    dots = [
        dict(zip(positions, (power(top), power(top - int(d)), power(top, -1)), strict=True)) for d in drops
    ]
    results, wanted = bench.dots(name, dots), np.ldexp(1.0, top - drops)
    return _leading((results == wanted) | (np.isposinf(results) & (wanted > np.finfo(np.float16).max)))


def _block(bench: Bench, top: int, deepest: int) -> tuple[int | None, int | None, str | None]:
    """In X − X + t, a tiny t is lost just while it is in the block of X."""
    pair = {0: power(top), 1: power(top, -1)}
    lost = bench.dots("block-size", [pair | {at: power(top - deepest)} for at in range(2, ROWS + 2)]) == 0
    size = 2 + _leading(lost)
    if size == 2 or lost[size - 2 :].any() or lost.all():
        return None, None, None
    kept = _surviving(bench, "kept-bits", top, deepest, (0, 2, 1))
    # Vector lanes that are summed as a tree lose t too, but they round it, where a block cuts it.
    orders = list(itertools.permutations(range(3)))
    dots = [
        dict(zip(order, (*pair.values(), power(top - kept, sign * 1.75)), strict=True))
        for sign in (1, -1)
        for order in orders
    ]
    positive, negative = np.ldexp(bench.dots("alignment", dots), kept - top).reshape(2, -1)
    if set(positive) != {1} or set(negative) not in ({-1}, {-2}):
        return None, None, None
    return size, kept, "toward zero" if negative[0] == -1 else "down"


def _rounding(bench: Bench, top: int, bits: int, positions: tuple[int, ...]) -> str | None:
    """Two terms of 1.75² carry the sum two binades above its terms, so no alignment cuts what is added."""
    ulp = top + 2 - (bits - 1)
    dots = []
    for sign, part in itertools.product((1, -1), [(-2, 1.0), (-1, 1.5)]):
        large, back = power(top, sign * 1.75, 1.75), power(top, -sign * 1.75, 1.75)
        terms = (large, large, power(ulp + part[0], sign * part[1]), back, back)
        dots.append(dict(zip(positions, terms, strict=True)))
    return _DIRECTIONS.get(tuple(np.ldexp(abs(bench.dots("rounding", dots)), -ulp)))


def _operand_bits(bench: Bench) -> int:
    """(1 + 2⁻ʲ) − 1, scaled up, is right while the operand keeps that bit."""
    drops = np.arange(1, bench.format.precision)
    scale = 2.0 ** min(12, math.frexp(bench.format.max_finite)[1] - 2)
    dots = [{0: (1 + 2.0 ** -int(drop), scale), 1: (-1.0, scale)} for drop in drops]
    return 1 + _leading(bench.dots("operand-bits", dots) == np.ldexp(scale, -drops))


def _flushing(bench: Bench) -> tuple[bool, bool | None]:
    least = bench.format.min_exponent
    subnormal = (2.0 ** (least - 1), 2.0 ** -(least + 2))
    wide = 2 * least < -130
    dots = [{0: subnormal}, {1: subnormal[::-1]}, *[{2: power(-130)}] * wide]
    results = bench.dots("subnormals", dots)
    return not results[:2].all(), not results[2] if wide else None


def _ordinary(bench: Bench) -> None:
    """Nothing is measured on these. They test the profile that is proposed."""
    rng = np.random.default_rng(0)
    shapes = (ROWS, DEPTH), (DEPTH, ROWS)
    bench.product("integers", *(rng.integers(-2, 3, shape).astype(np.float64) for shape in shapes))
    bench.product("normal", *map(rng.standard_normal, shapes))
    sparse = rng.uniform(1, 2, shapes[0]) * (rng.random(shapes[0]) < 2 / DEPTH)
    bench.product("sparse", sparse, rng.uniform(1, 2, shapes[1]) * 2.0 ** rng.integers(-5, 5, shapes[1]))


def _leading(flags: Array) -> int:
    return int(np.cumprod(flags).sum())
