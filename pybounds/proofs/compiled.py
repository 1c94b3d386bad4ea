"""A folded formula as a short run of array operations, for values that are zero or more and in range.

Each operation is done once, rounding to nearest, and its roundings are counted when the formula is
compiled. Only a subtraction makes two ends necessary. Whatever does not fit raises `Unsuited`, and
goes to the general interval arithmetic.
"""

import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pybounds.arrays.convert import Values
from pybounds.proofs.frames import Frame, Unsuited, combine, scaled

Instruction = tuple[Any, ...]
Condition = tuple[str, int, int]
Term = tuple[bool, tuple[float, float] | None, int | None]

_STEP, _LEAST = sys.float_info.epsilon, sys.float_info.min
_MOST_ROUNDINGS = 2**20


class End(NamedTuple):
    """One end of a value's interval, to within so many roundings."""

    of: Callable[[Frame], Values]
    roundings: int = 0
    signed: bool = False
    """It may be negative. It then has no roundings to count."""
    scratch: bool = False
    """Nothing else holds the array, so it may be overwritten."""
    constant: float | None = None


class Compiled:
    def __init__(
        self, instructions: Sequence[Instruction], conditions: Sequence[Condition], bound: int | None
    ) -> None:
        self._instructions = instructions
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
        # The first pass only finds the values that are used again, which alone are kept.
        self._uses, self._shared = Counter[tuple[int, bool]](), set[tuple[int, bool]]()
        for _ in range(2):
            self._shared = {key for key, count in self._uses.items() if count > 1}
            self._ends = dict[tuple[int, bool], End]()
            self._conditions = [
                (getattr(operator, relation), self._outer(left, True).of, self._outer(right, False).of)
                for relation, left, right in conditions
            ]
            self._bound = None if bound is None else self._outer(bound, True).of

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

    def _end(self, place: int, upper: bool) -> End:
        key = place, upper or not self._subtracts[place]
        self._uses[key] += 1
        if key not in self._ends:
            found = self._compile(key[1], *self._instructions[place])
            if found.roundings > _MOST_ROUNDINGS:
                raise Unsuited
            self._ends[key] = _kept(found) if key in self._shared else found
        return self._ends[key]

    def _outer(self, place: int, upper: bool) -> End:
        return _moved_out(self._end(place, upper), upper)

    def _size(self, place: int, upper: bool) -> End:
        """An end of a value that must not be negative."""
        end = self._end(place, upper)
        if not end.signed:
            return end
        if (key := (~place, False)) not in self._ends:
            lower = self._end(place, False).of
            self._ends[key] = _kept(End(lambda frame: frame.require_nonnegative(lower(frame))))
        check = self._ends[key].of
        return End(lambda frame: check(frame) or end.of(frame), scratch=end.scratch)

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
                if name == "mul" and not a.scratch:
                    a, b = b, a
                return End(
                    lambda frame: frame.product(apply, a.of(frame), b.of(frame), a.scratch),
                    a.roundings + b.roundings + 1,
                    scratch=True,
                )
            case "abs" if not self._subtracts[arguments[0]]:
                x = self._end(arguments[0], upper)
                return End(lambda frame: abs(x.of(frame)), x.roundings, scratch=True) if x.signed else x
            case "max" | "min":
                return self._extreme(upper, name, *arguments)
            case "if_le":
                return self._choice(upper, *arguments)
            case "pow" if (count := self._whole(arguments[1])) is not None:
                base = self._size(arguments[0], upper)
                if count < 2:
                    return base if count else _constant(1.0, 0)
                roundings = count * (base.roundings + 1)
                return End(lambda frame: frame.power(base.of(frame), count), roundings, scratch=True)
        raise Unsuited

    def _whole(self, place: int) -> int | None:
        name, *terms = self._instructions[place]
        if name != "linear" or len(terms) > 1 or terms[0][2] is not None:
            return None
        return int(terms[0][1][1]) if terms[0][1] else 1

    def _extreme(self, upper: bool, name: str, first: int, second: int) -> End:
        b, (kind, *terms) = self._end(second, upper), self._instructions[first]
        if name == "max" and b.constant == 0 and kind == "linear" and any(term[0] for term in terms):
            # What is left of a difference is not negative, so its rounding can be counted.
            a = End(self._difference(upper, terms), 1, scratch=True)
        else:
            a = self._end(first, upper)
        signed = a.signed and b.signed if name == "max" else a.signed or b.signed
        a, b = (_moved_out(a, upper), _moved_out(b, upper)) if signed else (a, b)
        a, b = (a, b) if a.constant is None else (b, a)
        if b.constant is None:
            pick = operator.attrgetter(f"{name}imum")
            found = End(lambda frame: pick(frame.xp)(a.of(frame), b.of(frame)))
        else:
            limits = (b.constant, math.inf) if name == "max" else (-math.inf, b.constant)
            found = End(lambda frame: a.of(frame).clip(*limits))
        return End(found.of, max(a.roundings, b.roundings), signed, scratch=True)

    def _linear(self, upper: bool, terms: Sequence[Term]) -> End:
        if not any(negative for negative, _, _ in terms):
            return self._sum(terms, upper)
        rounded = self._difference(upper, terms)

        def of(frame: Frame) -> Values:
            step = abs(difference := rounded(frame))
            step *= _STEP if upper else -_STEP
            step += difference
            return step

        return End(of, signed=True, scratch=True)

    def _difference(self, upper: bool, terms: Sequence[Term]) -> Callable[[Frame], Values]:
        """An end, but for the rounding of the subtraction."""
        first, second = (
            _moved_out(self._sum([term for term in terms if term[0] == side], upper != side), upper != side)
            for side in (False, True)
        )
        return lambda frame: combine(operator.sub, first.of(frame), second.of(frame), first.scratch)

    def _sum(self, terms: Sequence[Term], upper: bool) -> End:
        """Of the terms' sizes."""
        constant, parts, roundings = 0.0, [], 0
        for _, size, place in terms:
            factor = size[upper] if size else 1.0
            inexact = bool(size and size[0] != size[1])
            if (size and not 0 <= size[0] <= size[1] < math.inf) or (inexact and factor < _LEAST):
                raise Unsuited
            if place is None:
                constant, roundings = factor, max(roundings, inexact)
            else:
                parts.append((factor, end := self._size(place, upper)))
                roundings = max(roundings, end.roundings + inexact + (factor != 1))
        if not parts:
            return _constant(constant, roundings)
        # Beside a normal constant, a term's underflow is no more than one more rounding of the sum.
        padded = constant >= _LEAST

        def term(frame: Frame, factor: float, end: End) -> tuple[Values, bool]:
            if factor == 1:
                return end.of(frame), end.scratch
            scale = scaled if padded else partial(frame.product, operator.mul)
            return scale(end.of(frame), factor, end.scratch), True

        def of(frame: Frame) -> Values:
            # Small arrays first, so that a row's terms are added up before they are broadcast.
            (total, scratch), *rest = sorted(
                (term(frame, *part) for part in parts),
                key=lambda each: (math.prod(each[0].shape), not each[1]),
            )
            if constant:
                total, scratch = combine(operator.add, total, constant, scratch), True
            for array, spare in rest:
                if spare and array.shape != total.shape:
                    total, array, scratch = array, total, True
                total, scratch = combine(operator.add, total, array, scratch), True
            return total

        alone = len(terms) == 1 and parts[0][0] == 1
        return End(
            of, roundings + len(terms) - 1 + padded * len(parts), scratch=not alone or parts[0][1].scratch
        )

    def _choice(self, upper: bool, left: int, right: int, then: int, otherwise: int) -> End:
        a, b = self._end(then, upper), self._end(otherwise, upper)
        a, b = (_moved_out(a, upper), _moved_out(b, upper)) if a.signed or b.signed else (a, b)
        sides = self._end(left, True), self._end(right, True)
        # Counted roundings keep a zero a zero, so a comparison with zero needs no margin.
        plain = not (self._subtracts[left] or self._subtracts[right]) and (
            sides[1].constant == 0 == sides[1].roundings or not any(side.roundings for side in sides)
        )
        if plain:
            above, below = least, most = sides[0].of, sides[1].of
        else:
            above, below = self._outer(left, True).of, self._outer(right, False).of
            least, most = self._outer(left, False).of, self._outer(right, True).of
        doubtful = not plain or sides[0].signed or sides[1].signed  # A NaN is on neither side.

        def of(frame: Frame) -> Values:
            surely = above(frame) <= below(frame)
            if doubtful:
                frame.require(surely | (least(frame) > most(frame)))
            return frame.choose(surely, lambda: a.of(frame), lambda: b.of(frame))

        scratch = all(end.scratch or end.constant is not None for end in (a, b))
        return End(of, max(a.roundings, b.roundings), a.signed or b.signed, scratch)


def _constant(value: float, roundings: int) -> End:
    return End(lambda frame: frame.number(value), roundings, constant=value)


def _kept(end: End) -> End:
    def kept(frame: Frame) -> Values:
        if kept not in frame.values:
            frame.values[kept] = end.of(frame)
        return frame.values[kept]

    return end._replace(of=kept, scratch=False)


def _moved_out(end: End, upper: bool) -> End:
    """With its roundings paid for."""
    if not end.roundings:
        return end
    factor = 1 + (end.roundings + 2) * (_STEP if upper else -_STEP)
    if end.constant is not None:
        return _constant(end.constant * factor, 0)
    return End(lambda frame: combine(operator.mul, end.of(frame), factor, end.scratch), scratch=True)


def _checked_positive(end: End, lower: End) -> End:
    def of(frame: Frame) -> Values:
        frame.require(lower.of(frame) > 0)
        return end.of(frame)

    return end._replace(of=of)
