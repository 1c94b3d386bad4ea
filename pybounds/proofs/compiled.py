"""A folded formula as a short run of array operations, for values that are zero or more and in range.

Each operation is done once, rounding to nearest, and its roundings are counted when the formula is
compiled. Only a subtraction makes two ends necessary. Whatever does not fit raises `Unsuited`, and
goes to the general interval arithmetic.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pybounds.arrays.convert import Values

Instruction = tuple[Any, ...]
Condition = tuple[str, int, int]

_STEP, _LEAST, _GREATEST = sys.float_info.epsilon, sys.float_info.min, sys.float_info.max
_MOST_ROUNDINGS = 2**20


class Unsuited(Exception):
    """A value is negative, leaves the normal range, or is too close to call."""


class Frame:
    """One evaluation on the host, where NumPy reports an underflow or an overflow."""

    def __init__(self, read: Callable[[int], Values], xp: Any = np) -> None:
        self.read, self.xp = read, xp
        self.values: dict[int, Values] = {}

    def number(self, value: float) -> Values:
        return np.float64(value)

    def require_nonnegative(self, x: Values) -> None:
        if not (x.min() if x.shape else x) >= 0:
            raise Unsuited

    def require(self, mask: Values) -> None:
        if not mask.all():
            raise Unsuited

    def product(self, apply: Callable[[Values, Values], Values], a: Values, b: Values) -> Values:
        return apply(a, b)

    def choose(self, mask: Values, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        chosen = np.count_nonzero(mask)
        return (
            otherwise()
            if not chosen
            else then()
            if chosen == mask.size
            else np.where(mask, then(), otherwise())
        )

    def finish(self) -> None:
        pass


class DeviceFrame(Frame):
    """One evaluation on a device. Its checks are gathered, and read by the host once."""

    def __init__(self, read: Callable[[int], Values], xp: Any, device: Any) -> None:
        super().__init__(read, xp)
        self._device = device
        self._checks: list[Any] = []

    def number(self, value: float) -> Values:
        return self.xp.full((), value, dtype=self.xp.float64, device=self._device)

    def require_nonnegative(self, x: Values) -> None:
        self._checks.append(x.min() >= 0)

    def require(self, mask: Values) -> None:
        self._checks.append(mask.all())

    def product(self, apply: Callable[[Values, Values], Values], a: Values, b: Values) -> Values:
        result = apply(a, b)
        least = a if apply is operator.truediv or isinstance(b, float) else self.xp.minimum(a, b)
        # Out of the normal range, only the product of a zero is within its counted roundings.
        self.require((result.clip(_LEAST, _GREATEST) == result) | ((least == 0) & (result == 0)))
        return result

    def choose(self, mask: Values, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
        return self.xp.where(mask, then(), otherwise())

    def finish(self) -> None:
        if self._checks:
            super().require(self.xp.stack(self._checks))


class End(NamedTuple):
    """One end of a value's interval, to within so many roundings."""

    of: Callable[[Frame], Values]
    roundings: int = 0
    signed: bool = False
    """It may be negative. It then has no roundings to count."""


class Compiled:
    def __init__(
        self, instructions: Sequence[Instruction], conditions: Sequence[Condition], bound: int | None
    ) -> None:
        self._instructions, self._ends = instructions, dict[tuple[int, bool], End]()
        self._count = 0
        self._subtracts: list[bool] = []
        for name, *arguments in instructions:
            if name == "linear":
                used = [place for _, _, place in arguments if place is not None]
                own = any(
                    negative or (size and math.nextafter(size[0], math.inf) < size[1])
                    for negative, size, _ in arguments
                )
            else:
                used, own = [] if name == "input" else arguments, False
            self._subtracts.append(bool(own) or any(self._subtracts[place] for place in used))
        if any(relation == "eq" for relation, _, _ in conditions):
            raise Unsuited
        self._conditions = [
            (
                operator.lt if relation == "lt" else operator.le,
                self._outer(left, True),
                self._outer(right, False),
            )
            for relation, left, right in conditions
        ]
        self._bound = None if bound is None else self._outer(bound, True)

    def run(self, frame: Frame) -> Values | None:
        """At least the bound, if the side conditions hold everywhere."""
        try:
            with np.errstate(all="raise"):
                for compare, left, right in self._conditions:
                    frame.require(compare(left(frame), right(frame)))
                bound = self._bound and self._bound(frame)
                if bound is not None:
                    frame.require_nonnegative(bound)  # Nor is it a NaN.
        except FloatingPointError:
            raise Unsuited from None
        frame.finish()
        return bound

    def _kept(self, compute: Callable[[Frame], Values]) -> Callable[[Frame], Values]:
        key = self._count = self._count + 1

        def kept(frame: Frame) -> Values:
            if key not in frame.values:
                frame.values[key] = compute(frame)
            return frame.values[key]

        return kept

    def _end(self, place: int, upper: bool) -> End:
        key = place, upper or not self._subtracts[place]
        if key not in self._ends:
            found = self._compile(key[1], *self._instructions[place])
            if found.roundings > _MOST_ROUNDINGS:
                raise Unsuited
            self._ends[key] = found._replace(of=self._kept(found.of))
        return self._ends[key]

    def _outer(self, place: int, upper: bool) -> Callable[[Frame], Values]:
        return _moved_out(self._end(place, upper), upper)

    def _size(self, place: int, upper: bool) -> End:
        """An end of a value that must not be negative."""
        end = self._end(place, upper)
        if not end.signed:
            return end
        if (key := (~place, False)) not in self._ends:
            lower = self._end(place, False).of
            self._ends[key] = End(self._kept(lambda frame: frame.require_nonnegative(lower(frame))))
        check = self._ends[key].of
        return End(lambda frame: check(frame) or end.of(frame))

    def _compile(self, upper: bool, name: str, *arguments: Any) -> End:
        match name:
            case "input":
                return End(lambda frame: frame.read(arguments[0]), signed=not arguments[1])
            case "linear":
                return self._linear(upper, arguments)
            case "mul" | "div":
                apply = operator.mul if name == "mul" else operator.truediv
                a, b = self._size(arguments[0], upper), self._size(arguments[1], upper == (name == "mul"))
                if name == "div" and self._subtracts[arguments[1]]:
                    b = _checked_positive(b, self._end(arguments[1], False))
                return End(
                    lambda frame: frame.product(apply, a.of(frame), b.of(frame)),
                    a.roundings + b.roundings + 1,
                )
            case "abs" if not self._subtracts[arguments[0]]:
                x = self._end(arguments[0], upper)
                return End(lambda frame: abs(x.of(frame)), x.roundings) if x.signed else x
            case "max" | "min":
                a, b = (self._end(place, upper) for place in arguments)
                signed = a.signed and b.signed if name == "max" else a.signed or b.signed
                a, b = _alike(a, b, upper) if signed else (a, b)
                pick = operator.attrgetter(f"{name}imum")
                return End(
                    lambda frame: pick(frame.xp)(a.of(frame), b.of(frame)),
                    max(a.roundings, b.roundings),
                    signed,
                )
            case "if_le":
                return self._choice(upper, *arguments)
            case "pow" if (count := self._whole(arguments[1])) is not None:
                return self._power(self._size(arguments[0], upper), count)
        raise Unsuited

    def _whole(self, place: int) -> int | None:
        name, *terms = self._instructions[place]
        if name != "linear" or len(terms) > 1 or terms[0][2] is not None:
            return None
        return int(terms[0][1][1]) if terms[0][1] else 1

    def _power(self, base: End, count: int) -> End:
        if count < 2:
            return base if count else End(lambda frame: frame.number(1.0))
        half = self._power(base, count // 2)

        def of(frame: Frame) -> Values:
            square = frame.product(operator.mul, root := half.of(frame), root)
            return frame.product(operator.mul, square, base.of(frame)) if count % 2 else square

        return End(of, count * (base.roundings + 1))

    def _linear(
        self, upper: bool, terms: Sequence[tuple[bool, tuple[float, float] | None, int | None]]
    ) -> End:
        added, taken = (
            self._sum([(size, place) for negative, size, place in terms if negative == side], upper != side)
            for side in (False, True)
        )
        if taken is None:
            assert added is not None
            return added
        first, second = added and _moved_out(added, upper), _moved_out(taken, not upper)

        def of(frame: Frame) -> Values:
            difference = (first(frame) if first else 0.0) - second(frame)
            return difference + abs(difference) * (_STEP if upper else -_STEP)

        return End(of, signed=True)

    def _sum(self, terms: Sequence[tuple[tuple[float, float] | None, int | None]], upper: bool) -> End | None:
        if not terms:
            return None
        constant, parts, roundings = 0.0, [], 0
        for size, place in terms:
            factor = size[upper] if size else 1.0
            inexact = bool(size and size[0] != size[1])
            if (size and not 0 <= size[0] <= size[1] < math.inf) or (inexact and factor < _LEAST):
                raise Unsuited
            if place is None:
                constant, roundings = factor, max(roundings, inexact)
            else:
                parts.append((factor, end := self._size(place, upper)))
                roundings = max(roundings, end.roundings + inexact + (factor != 1))

        def of(frame: Frame) -> Values:
            arrays = [
                end.of(frame) if factor == 1 else frame.product(operator.mul, end.of(frame), factor)
                for factor, end in parts
            ]
            # Small arrays first, so that a row's terms are added up before they are broadcast.
            arrays.sort(key=lambda array: math.prod(array.shape))
            return reduce(operator.add, [constant, *arrays] if constant else arrays)

        return End(of if parts else lambda frame: frame.number(constant), roundings + len(terms) - 1)

    def _choice(self, upper: bool, left: int, right: int, then: int, otherwise: int) -> End:
        a, b = self._end(then, upper), self._end(otherwise, upper)
        a, b = _alike(a, b, upper) if a.signed or b.signed else (a, b)
        sides = self._end(left, True), self._end(right, True)
        # Counted roundings keep a zero a zero, so a comparison with zero needs no margin.
        plain = not (self._subtracts[left] or self._subtracts[right]) and (
            self._whole(right) == 0 == sides[1].roundings or not any(side.roundings for side in sides)
        )
        above, below = (
            (sides[0].of, sides[1].of) if plain else (self._outer(left, True), self._outer(right, False))
        )
        least, most = self._outer(left, False), self._outer(right, True)

        def of(frame: Frame) -> Values:
            surely = above(frame) <= below(frame)
            if not plain:
                frame.require(surely | (least(frame) > most(frame)))
            elif sides[0].signed or sides[1].signed:
                frame.require(surely | (above(frame) > below(frame)))
            return frame.choose(surely, lambda: a.of(frame), lambda: b.of(frame))

        return End(of, max(a.roundings, b.roundings), a.signed or b.signed)


def _moved_out(end: End, upper: bool) -> Callable[[Frame], Values]:
    if not end.roundings:
        return end.of
    factor = 1 + (end.roundings + 2) * (_STEP if upper else -_STEP)
    return lambda frame: end.of(frame) * factor


def _alike(a: End, b: End, upper: bool) -> tuple[End, End]:
    """Beside a value that may be negative, roundings are paid for at once."""
    return End(_moved_out(a, upper), 0, a.signed), End(_moved_out(b, upper), 0, b.signed)


def _checked_positive(end: End, lower: End) -> End:
    def of(frame: Frame) -> Values:
        frame.require(lower.of(frame) > 0)
        return end.of(frame)

    return end._replace(of=of)
