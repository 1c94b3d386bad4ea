"""Operands for sums of products on which the proved bound is zero, or a few roundings.

They are small whole multiples of one power of two, whose magnitudes total less than the accumulator
holds, so every order of summation is exact. Most come in pairs that cancel: the result is then small, and
a fault is not lost in the store's rounding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pybounds.arithmetic.formats import Format, get_format
from pybounds.arrays.convert import Array
from pybounds.rules.draws import Rng, full_precision, integers, signs, small_integers

_SPARE = 3
"""Terms that are left unpaired, so that the result is not zero."""
_ROOM = 16
"""What those and a bias take of the accumulator."""
_MOST_ROUNDS = 256
_SAFE_EXPONENT = 14
"""Sums are kept below 2 to this power, so that a hidden float16 accumulator rounds and does not overflow."""


@dataclass(frozen=True)
class Side:
    """One operand: `rows` vectors along the sum."""

    rows: int
    format: Format | None
    least: float
    greatest: float

    @property
    def bits(self) -> int:
        return self.format.precision if self.format else int(self.greatest).bit_length()


ONES = Side(1, None, 1, 1)
"""The second operand of a plain sum."""


@dataclass(frozen=True)
class Operands:
    name: str
    suggests: str
    a: Array
    b: Array
    quantum: float = 1.0
    """A bias that is a small multiple of this keeps the sum exact."""
    core: bool = False


@dataclass(frozen=True)
class Terms:
    """Draws operands of the shapes `(a.rows, length)` and `(b.rows, length)`."""

    rng: Rng
    length: int
    a: Side
    b: Side
    width: int
    """Every order is exact while the magnitudes total less than `2 ** width` quanta."""
    out: Format | None
    most_terms: float = math.inf
    shallow: bool = False
    """Whether a depth, an interval between promotions or a count of partial roundings is declared."""

    def probes(self) -> Iterator[Operands]:
        yield from self._every_term()
        # With few outputs, one draw could hide a fault by chance.
        for _ in range(min(8, math.ceil(32 / (self.a.rows * self.b.rows)))):
            yield from self._filling()
            yield from self._sparse()
            yield from self._unpaired()
        if self.shallow and self.a.format:
            yield self._swamped()

    def _swamped(self) -> Operands:
        """One large term, and then terms that a running sum beside it rounds away, alone or in a block.

        A kernel that keeps its declared depth, or promotes as declared, loses only a few of them.
        """
        of_b = 0 if self.b is ONES else self.width // 2
        a = 2.0 ** (1 + of_b - self.width - np.arange(self.a.rows) % 12)[:, None] * np.full(
            self.length, 0.875
        )
        b = np.full((self.b.rows, self.length), 2.0**-of_b)
        a[:, 0] = b[:, 0] = 1
        suggests = "a running sum that is longer than depth, promote_every or partial_roundings declares"
        return Operands("swamped", suggests, a * 64, b if self.b is ONES else b * 64, 0.0)

    @property
    def _capacity(self) -> int:
        return max(1, int(2 ** min(self.width, 52)) - min(_ROOM, 2 ** (self.width - 1)))

    def _every_term(self) -> Iterator[Operands]:
        """Each term of each sum is nonzero in some probe, and the result is small enough to show it."""
        first, second, spare = self._pairs(self.rng.permutation(self.length))
        each = max(1, int(min(self._capacity, self.most_terms)) // 2)
        rounds = max(1, math.ceil(len(first) / each))
        # The running sum stays small enough for even a narrow accumulator, which a later probe names.
        product = 9 if self.length < 256 else 4 if self.length < 1024 else 1
        product = min(product, max(1, self._capacity // max(1, 2 * min(each, len(first)))))
        turns = min(rounds, _MOST_ROUNDS)
        if self.out and min(self.a.least, self.b.least) >= 0 and self.length > 2**self.out.precision / 9:
            # Nothing cancels, so only a short sum shows one term in the output. The rows share the work.
            each, product = min(each, max(1, 2 ** (self.out.precision - 3))), 1
            rounds = math.ceil(len(first) / each)
            turns = min(rounds, _MOST_ROUNDS, max(8, 2 * math.ceil(rounds / self.a.rows)))
        for turn in range(turns):
            active = None if rounds == 1 else self._stretches(len(first), each, turn)
            a, b = self._paired(first, second, spare, product, active, signed=True)
            name = "exact-terms" if rounds == 1 else f"exact-terms-{turn + 1}"
            yield Operands(
                name, "a term that is lost, repeated or misplaced, as in a K tail", a, b, core=True
            )

    def _filling(self) -> Iterator[Operands]:
        """The sum climbs to the top of the accumulator in the first half of K, and then comes back."""
        if self.length < 2:
            return
        half = self.length // 2
        order = np.concatenate([np.arange(half), half + self.rng.permutation(self.length - half)])
        first, second, spare = self._pairs(order)
        most = max(1, int(min(self._capacity // 64, self.most_terms)) // 2)
        short = min(math.ceil(len(first) / self.a.rows), most)
        for name, each in {"full-width": min(len(first), most), "full-width-stretches": short}.items():
            if each:
                active = None if each == len(first) else self._stretches(len(first), each)
                units = self._units(self.width - _SAFE_EXPONENT, visible=True)
                a, b = self._paired(first, second, spare, self._capacity // (2 * each), active, units=units)
                yield Operands(name, _NARROW, a * units[0], b * units[1], units[0] * units[1])

    def _unpaired(self) -> Iterator[Operands]:
        """Results that use all of the output's bits, so that the store has something to round."""
        count = max(1, int(min(self.length, self._capacity // 16, self.most_terms)))
        product = self._capacity // count
        yield self._drawn("exact-store", _STORE, count, self._split(product), core=True)
        yield self._drawn("exact-positive", _NARROW, count, self._split(product), positive=True)
        for long, side in enumerate((self.a, self.b)):
            if side is not ONES:
                size = 2 ** max(1, min(side.bits, self.width - 8)) - 1
                count = max(1, int(min(self.length, self._capacity // size, self.most_terms)))
                yield self._drawn(
                    f"exact-bits-{'ab'[long]}", _CUT, count, (1, size) if long else (size, 1), long
                )

    def _drawn(
        self,
        name: str,
        suggests: str,
        count: int,
        most: tuple[int, int],
        thinned: int = 0,
        *,
        positive: bool = False,
        core: bool = False,
    ) -> Operands:
        top = min(_SAFE_EXPONENT, self.out.max_exponent if self.out else _SAFE_EXPONENT)
        reach = most[0] * most[1] * (count if positive else 4 * math.sqrt(count))
        units = self._units(math.ceil(math.log2(reach)) - top, visible=False)
        drawn = []
        for index, side in enumerate((self.a, self.b)):
            size = min(most[index], side.greatest / units[index])
            values = integers(
                self.rng, (side.rows, self.length), size, side.format, least=0.8 * size * positive
            )
            if not positive and side is not ONES:
                values *= signs(self.rng, values.shape)
            if index == thinned and count < self.length:
                values *= self._stretches(self.length, count, rows=side.rows)
            drawn.append(values * units[index])
        return Operands(name, suggests, drawn[0], drawn[1], units[0] * units[1], core)

    def _sparse(self) -> Iterator[Operands]:
        """One product in each sum, so one rounding at any K, from operands that use every bit."""
        for index, side in enumerate((self.a, self.b)):
            if side is ONES:
                continue
            drawn = [
                np.ones((1, self.length))
                if each is ONES
                else full_precision(self.rng, (each.rows, self.length))
                for each in (self.a, self.b)
            ]
            places = np.resize(self.rng.permutation(self.length), side.rows)
            if side.rows > 2:
                places[self.rng.choice(side.rows, 2, replace=False)] = 0, self.length - 1
            drawn[index] *= np.arange(self.length) == places[:, None]
            yield Operands(f"sparse-{'ab'[index]}", _CUT, drawn[0], drawn[1], 0.0, core=True)

    def _pairs(self, order: Array) -> tuple[Array, Array, Array]:
        """Places in the first half of `order`, their partners in the second half, and those left over."""
        count = max(0, (self.length - _SPARE + 1) // 2) if self.length > 2 else 0
        kept = np.sort(self.rng.permutation(self.length // 2)[:count])
        first, second = order[kept], order[self.length - 1 - kept]
        return first, second, np.setdiff1d(order, np.concatenate([first, second]))

    def _stretches(self, length: int, each: int, turn: int = 0, *, rows: int | None = None) -> Array:
        """A mask with `each` neighbours in every row. The rows, and the turns, take different stretches."""
        rows, count = rows or self.a.rows, math.ceil(length / each)
        chosen = np.arange(rows) * max(1, count // rows) + turn
        if rows < count and count > _MOST_ROUNDS:
            chosen += self.rng.integers(count)
        return np.arange(length) // each == (chosen % count)[:, None]

    def _paired(
        self,
        first: Array,
        second: Array,
        spare: Array,
        product: int,
        active: Array | None,
        *,
        signed: bool = False,
        units: tuple[float, float] = (1.0, 1.0),
    ) -> tuple[Array, Array]:
        """Products of up to `product` at `first`, their opposites at `second`, small ones at `spare`."""
        negated = 1 if self.b.least < 0 else 0
        # A value too large for its format's precision has no low bits, so some small ones supply them.
        small = self.rng.random(len(first)) < 0.25
        drawn = []
        for index, (side, most) in enumerate(zip((self.a, self.b), self._split(product, units), strict=True)):
            if side is ONES:
                drawn.append(np.ones((1, self.length)))
                continue
            # So few bits survive any cut of the operands, and a failure then points to the sum.
            format = side.format and min(side.format, get_format("bfloat16"), key=lambda f: f.precision)
            values = integers(
                self.rng, (side.rows, len(first)), most, format, least=0 if signed else most / 2
            )
            if format and most > 2**format.precision:
                values[:, small] = integers(self.rng, (side.rows, np.count_nonzero(small)), 3)
            if signed:
                values *= signs(self.rng, values.shape)
            if index == 0 and active is not None:
                values *= active
            whole = np.empty((side.rows, self.length))
            whole[:, first], whole[:, second] = values, -values if index == negated else values
            whole[:, spare] = (small_integers if index == 0 else signs)(self.rng, (side.rows, len(spare)))
            drawn.append(whole)
        return drawn[0], drawn[1]

    def _split(self, product: int, units: tuple[float, float] = (1.0, 1.0)) -> tuple[int, int]:
        """The greatest magnitudes for the two operands, whose product is at most `product`."""
        most_a, most_b = (
            max(1, int(min(side.greatest / unit, 2**52)))
            for side, unit in zip((self.a, self.b), units, strict=True)
        )
        b = max(1, min(most_b, product // max(1, min(most_a, math.isqrt(product)))))
        return max(1, min(most_a, product // b)), b

    def _units(self, exponent: int, *, visible: bool) -> tuple[float, float]:
        """Scales for the operands that lower each term by about `2 ** exponent` and keep them normal.

        With `visible`, one quantum must be a normal number of the output too.
        """
        if self.out is None or visible:
            exponent = min(exponent, -self.out.min_exponent if self.out else 0)
        room_a, room_b = (-side.format.min_exponent if side.format else 0 for side in (self.a, self.b))
        from_b = max(0, min(room_b, max(exponent // 2, exponent - room_a)))
        return 2.0 ** -max(0, min(room_a, exponent - from_b)), 2.0**-from_b


_NARROW = "an accumulator or partial sums narrower than declared"
_STORE = "a store that does not round to nearest, a wrong scale, or products rounded before they are added"
_CUT = "operands cut to fewer bits, as TF32 cuts them to 10"
