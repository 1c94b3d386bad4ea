"""Folds the scalars into an exported formula, leaving a short program over the arrays.

Sums of scaled arrays are collected, so a formula costs about one pass for each array in it, and an
array whose coefficient is zero is never computed.
"""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple, cast

from pybounds.errors import Refusal
from pybounds.proofs.scalars import MINUS_ONE, ONE, ZERO, Span, power

Formula = list[Any]
"""An operator and its arguments, as in `proofs/`."""


class Linear(NamedTuple):
    """`constant + Σ coefficient × instruction`, with instructions named by their place in a program."""

    constant: Span
    terms: tuple[tuple[int, Span], ...] = ()

    def plus(self, other: "Linear") -> "Linear":
        terms = dict(self.terms)
        for place, coefficient in other.terms:
            terms[place] = terms.get(place, ZERO).plus(coefficient)
        kept = sorted(term for term in terms.items() if term[1] != ZERO)
        return Linear(self.constant.plus(other.constant), tuple(kept))

    def scaled(self, factor: Span) -> "Linear":
        if factor == ZERO:
            return Linear(ZERO)
        terms = tuple((place, coefficient.times(factor)) for place, coefficient in self.terms)
        return Linear(self.constant.times(factor), terms)

    def minus(self, other: "Linear") -> "Linear":
        return self.plus(other.scaled(MINUS_ONE))


class Program:
    """Instructions in order, each an operator and the places of its arguments. None appears twice."""

    def __init__(self, formulas: Mapping[str, Any]) -> None:
        self._formulas = formulas
        self._places: dict[tuple[Any, ...], int] = {}
        self.instructions: list[tuple[Any, ...]] = []
        # A statement's `let` is exported expanded, so one call may recur many times. An entry holds its
        # scope, which keeps the scope's id from being reused.
        self._calls: dict[tuple[int, str], tuple[object, Linear]] = {}

    def emit(self, *instruction: Any) -> Linear:
        if instruction not in self._places:
            self._places[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return Linear(ZERO, ((self._places[instruction], ONE),))

    def place(self, value: Linear) -> int:
        """The instruction that computes `value`."""
        alone = value.constant == ZERO and len(value.terms) == 1 and value.terms[0][1] == ONE
        return (value if alone else self.emit("linear", value)).terms[0][0]

    def factored(self, total: Linear) -> Linear:
        """`a·x + b·x` as `(a + b)·x`. The kernel and the checker then share their passes over `x`."""
        products = {place: self.instructions[place][1:] for place, _ in total.terms if self._is(place, "mul")}
        counts = Counter(factor for factors in products.values() for factor in set(factors))
        if not _adds_only(total) or max(counts.values(), default=0) < 2:
            return total
        ((common, _),) = counts.most_common(1)
        rest, inner = [], Linear(ZERO)
        for place, coefficient in total.terms:
            if common in (factors := products.get(place, ())):
                inner = inner.plus(self._opened(factors[factors[0] == common]).scaled(coefficient))
            else:
                rest.append((place, coefficient))
        shared = self.emit("mul", self.place(self.factored(inner)), common)
        return self.factored(Linear(total.constant, tuple(rest))).plus(shared)

    def _is(self, place: int, operator: str) -> bool:
        return bool(self.instructions[place][0] == operator)

    def _opened(self, place: int) -> Linear:
        if self._is(place, "linear") and _adds_only(form := self.instructions[place][1]):
            return cast(Linear, form)
        return Linear(ZERO, ((place, ONE),))

    def fold(self, formula: Formula, scope: Mapping[str, Linear]) -> Linear:
        operator, *rest = formula
        if operator == "var":
            return scope[rest[0]]
        if operator == "num":
            return Linear(Span.of(Fraction(rest[0])))
        if operator == "call":
            if (key := (id(scope), repr(rest))) not in self._calls:
                called = self._formulas[rest[0]]
                pairs = zip(called["parameters"], rest[1:], strict=True)
                inner = {p["name"]: self.fold(given, scope) for p, given in pairs}
                self._calls[key] = scope, self.fold(called["body"], inner)
            return self._calls[key][1]
        if operator == "if_le":
            left, right = self.fold(rest[0], scope), self.fold(rest[1], scope)
            gap = right.minus(left)
            if not gap.terms and (gap.constant.low >= 0 or gap.constant.high < 0):
                return self.fold(rest[2] if gap.constant.low >= 0 else rest[3], scope)
        arguments = [self.fold(argument, scope) for argument in rest]
        folded = self._simplify(operator, arguments)
        return self.emit(operator, *map(self.place, arguments)) if folded is None else folded

    def _simplify(self, operator: str, arguments: list[Linear]) -> Linear | None:
        a, b = arguments[0], arguments[-1]
        match operator:
            case "add":
                return a.plus(b)
            case "sub":
                return a.minus(b)
            case "neg":
                return a.scaled(MINUS_ONE)
            case "mul" if not a.terms or not b.terms:
                return a.scaled(b.constant) if a.terms else b.scaled(a.constant)
            case "div" if Linear(ZERO) in (a, b):
                return Linear(ZERO)  # As in Lean.
            case "div" if not b.terms and (b.constant.low > 0 or b.constant.high < 0):
                return a.scaled(Span(1 / b.constant.high, 1 / b.constant.low))
            case "growth" if Linear(ZERO) in (a, b):
                return Linear(ZERO)
            case "if_le":
                return b if arguments[2] == b else None
        if a.terms or b.terms:
            return None
        value = _constant(operator, a.constant, b.constant)
        return None if value is None else Linear(value)


def _adds_only(form: Linear) -> bool:
    return form.constant.low >= 0 and all(coefficient.low >= 0 for _, coefficient in form.terms)


def _constant(operator: str, a: Span, b: Span) -> Span | None:
    match operator:
        case "abs":
            return Span(max(a.low, -a.high, ZERO.low), max(-a.low, a.high))
        case "max":
            return Span(max(a.low, b.low), max(a.high, b.high))
        case "min":
            return Span(min(a.low, b.low), min(a.high, b.high))
        case "monus":
            return Span.of(max(a.low - b.low, ZERO.low))
        case "floordiv":
            return Span.of(a.low // b.low if b.low else 0)
        case "pow" | "growth":
            return power(a, int(b.low), growth=operator == "growth")
        case "div":
            return None
    raise Refusal(f"proofs/ uses the operator {operator!r}, which this pybounds cannot evaluate.")
