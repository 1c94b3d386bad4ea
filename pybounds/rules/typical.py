"""How much of a sum's bound a correct kernel typically uses. This is an estimate, and bounds nothing.

Rules call it only where `step.typical` is set. It looks at the terms themselves, since the
roundings of a sum add up as a random walk on varied data, and all to one side on equal or swamped terms.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.rounding import Direction, binade, round_to, ulp
from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.graph.step import Step
from pybounds.rules.summation import Summation
from pybounds.rules.sums.operand import Operand

LONGEST = 2**20
"""Of a longer sum, the bound itself is taken as typical."""

_LANES = 1, 2, 32
_OTHER_ROUNDINGS = 8
_SAMPLED_TERMS, _FEWEST_SUMS, _PER_FEATURE = 2**18, 16, 4
_DIRECTIONS: tuple[Direction, ...] = "nearest", "toward_zero"


def sum_error(terms: Array, summation: Summation, lead: Values = 0.0) -> Array:
    """For each row of NumPy `terms`, the error of the least accurate of the usual orders.

    `lead` is the size by which a matrix unit may align a block, where that exceeds the running sum.
    """
    acc, count = summation.acc, np.count_nonzero(terms, axis=1)
    peak, norm = _peak(terms, summation.interval), np.linalg.norm(terms, axis=1)
    spacing = ulp(peak, acc.format)
    error = spacing * (count / 2 if acc.directed else np.sqrt(count / 12))
    error += _bias(terms, spacing, np.rint, count) + _rounding_bias(terms, acc.format)
    error += 2 * float(acc.u) * abs(terms.sum(1))
    if summation.unit:
        cut = binade(np.maximum(peak, lead)) * float(summation.cut)
        blocks = np.minimum(count, 2 * terms.shape[1] / summation.unit.block_size)
        error += cut * (np.sqrt(count / 3) + blocks / 2) + _bias(terms, cut, np.trunc, count)
    whole = _peak(terms, None) if summation.interval else peak
    if summation.wide and summation.interval:
        error += float(summation.wide.u) * whole * (1 + terms.shape[1] / summation.interval)
    if partials := summation.partials:
        passes = summation.passes if partials.directed else max(summation.passes**0.5, summation.passes / 4)
        error += float(partials.u) * passes * (whole + norm) + _rounding_bias(terms, partials.format)
    return error


def additions(step: Step, *rows: Array) -> int:
    """A count of additions whose bound is the typical error of the sums along the last axis of `rows`."""
    summation, most = Summation(step.kernel.acc), 0.0
    for each in rows:
        terms = np.nan_to_num(to_numpy(each).reshape(-1, each.shape[-1]), posinf=0, neginf=0)
        most = max(most, _most(sum_error(terms, summation) / abs(terms).sum(1)))
    return 1 + math.ceil(min(most / float(summation.acc.u), rows[0].shape[-1]))


def share(step: Step, count: Array, *rows: Array) -> Values:
    """That count over the `count` of a bound. A rounding to a narrower format is no matter of counts."""
    if step.arithmetic.intermediates or step.arithmetic.partials:
        return 1.0
    return ((additions(step, *rows) + _OTHER_ROUNDINGS) / step.array(count)).clip(None, 1.0)


def rises(rows: Array) -> int:
    """The most times that a row's running maximum rises, from either end."""
    both = np.concatenate([to_numpy(rows), to_numpy(rows)[:, ::-1]])
    return _OTHER_ROUNDINGS + int(np.count_nonzero(np.diff(np.maximum.accumulate(both, 1)), axis=1).max())


def _most(ratios: Array) -> float:
    return float(ratios[np.isfinite(ratios)].max(initial=0))


def _peak(terms: Array, interval: int | None) -> Array:
    """The largest running sum, from either end, in one lane or in several."""
    rows = len(terms)
    if interval and interval < terms.shape[1]:
        return _peak(_padded(terms, interval).reshape(-1, interval), None).reshape(rows, -1).max(1)
    peak = abs(terms).max(1)
    for lanes in _LANES:
        running = _padded(terms, lanes).reshape(rows, -1, lanes).cumsum(1)
        high, low, last = running.max(1), running.min(1), running[:, -1]
        peak = np.maximum(peak, np.maximum.reduce([high, -low, high - last, last - low]).max(1))
    return peak


def _padded(terms: Array, multiple: int) -> Array:
    extra = -terms.shape[1] % multiple
    return np.pad(terms, [(0, 0), (0, extra)]) if extra else terms


def _bias(terms: Array, spacing: Array, to_integer: Any, count: Array) -> Array:
    """What the terms lose together to the running sum's grid, or to a finer one, beyond chance."""
    found = np.zeros(len(terms))
    for grid in (spacing, spacing / 2, spacing / 4, spacing / 8):
        scaled = terms / grid[:, None]
        found = np.fmax(found, grid * (abs((scaled - to_integer(scaled)).sum(1)) - np.sqrt(count)))
    return found


def _rounding_bias(terms: Array, format: Format) -> Array:
    return abs((round_to(terms, format) - terms).sum(1))


@dataclass(frozen=True)
class Sample:
    """The factors behind some of a tile's sums of products: random ones, and those likely to err most."""

    first: tuple[Operand, Operand] | None
    """A stretch that has not been sampled yet."""
    index: tuple[Array, ...] = ()
    stretches: tuple[Array, ...] = ()
    """For each stretch: both factors' values, their errors and their sizes, with a row for each sum."""

    def joined(self, other: "Sample", xp: Any) -> "Sample":
        assert other.first is not None
        taken = self._taken(xp)
        return replace(taken, stretches=(*taken.stretches, _gather(*other.first, taken.index, xp)))

    def _taken(self, xp: Any) -> "Sample":
        if self.first is None:
            return self
        index = _choose(*self.first, xp)
        return Sample(None, index, (_gather(*self.first, index, xp),))

    def relative_error(self, step: Step, summation: Summation) -> float:
        """The greatest typical error among the sums, over the total magnitude of its terms."""
        a, b, a_error, b_error, a_size, b_size = np.concatenate(self._taken(step.xp).stretches, axis=-1)
        terms, sizes = a * b, a_size * b_size
        error = sum_error(terms, summation, sizes.max(1))
        if (carried := a_error * abs(b) + abs(a) * b_error).any():
            error += abs((np.sign(terms) * carried).sum(1)) / 2 + np.linalg.norm(carried, axis=1) / 2
            format = step.arithmetic.operands or step.arithmetic.acc
            cut = (round_to(a, format, way) * round_to(b, format, way) for way in _DIRECTIONS)
            error += np.maximum(*(abs((each - terms).sum(1)) for each in cut))
        return _most(error / sizes.sum(1))


def _features(rows: Array, xp: Any) -> list[Array]:
    """From 0 to 1: how equal the magnitudes are, how unequal, how sorted the signs, and how alternating."""
    length, total = rows.shape[-1], xp.sum(abs(rows), axis=-1)
    even = total / xp.sqrt(length * xp.sum(rows * rows, axis=-1))
    halves = (rows[..., : length // 2], rows[..., length // 2 :]), (rows[..., ::2], rows[..., 1::2])
    apart = [(abs(xp.sum(x, axis=-1)) + abs(xp.sum(y, axis=-1))) / total for x, y in halves]
    return [np.nan_to_num(to_numpy(feature)) for feature in (even, 1 - even, *apart)]


def _choose(a: Operand, b: Operand, xp: Any) -> tuple[Array, ...]:
    pairs = zip(_features(a.value, xp), _features(b.value.mT, xp), strict=True)
    scores = [left[..., :, None] + right[..., None, :] for left, right in pairs]
    shape, size = scores[0].shape, scores[0].size
    wanted, rng = max(_FEWEST_SUMS, _SAMPLED_TERMS // a.value.shape[-1]), np.random.default_rng(0)
    if size <= wanted + len(scores) * _PER_FEATURE:
        return np.unravel_index(np.arange(size), shape)
    scores.append(np.nan_to_num(to_numpy(abs(a.value @ b.value) / (abs(a.value) @ abs(b.value)))))
    jitter = rng.random(size) / 1024  # So that ties do not all fall in one row.
    leading = (np.argpartition(score.ravel() + jitter, -_PER_FEATURE)[-_PER_FEATURE:] for score in scores)
    return np.unravel_index(np.concatenate([rng.integers(size, size=wanted), *leading]), shape)


def _gather(a: Operand, b: Operand, index: tuple[Array, ...], xp: Any) -> Array:
    *batch, rows, columns = index
    stack = np.broadcast_shapes(a.value.shape[:-2], b.value.shape[:-2])

    def picked(x: Array, which: Array) -> Array:
        at = tuple(part.tolist() for part in (*batch, which))
        return to_numpy(xp.broadcast_to(x, (*stack, *x.shape[-2:]))[at]).astype(np.float64)

    left, right = picked(a.value, rows), picked(b.value.mT, columns)
    left_error = np.zeros_like(left) if a.finite.exact else picked(a.error(xp), rows)
    right_error = np.zeros_like(right) if b.finite.exact else picked(b.error(xp).mT, columns)
    return np.stack([left, right, left_error, right_error, picked(a.size, rows), picked(b.size.mT, columns)])
