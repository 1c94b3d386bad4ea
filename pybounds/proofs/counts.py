"""Evaluates exported counts exactly. A bound may be rounded upward, but a count must stay a whole number."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from pybounds.errors import Refusal

Count = Any
"""An int, or a float64 array of whole numbers."""

Counter = Callable[[Mapping[str, Count]], Count]


def _least(a: Count, b: Count) -> Count:
    if hasattr(a, "clip"):
        return a.clip(None, b)
    return b.clip(None, a) if hasattr(b, "clip") else min(a, b)


def _greatest(a: Count, b: Count) -> Count:
    if hasattr(a, "clip"):
        return a.clip(b, None)
    return b.clip(a, None) if hasattr(b, "clip") else max(a, b)


_OPERATORS: dict[str, Callable[[Count, Count], Count]] = {
    "add": operator.add,
    "mul": operator.mul,
    "pow": operator.pow,
    "min": _least,
    "max": _greatest,
    "monus": lambda a, b: _greatest(a - b, 0),
    "floordiv": lambda a, b: a // b if b else 0,
}


def counter(formula: list[Any], formulas: Mapping[str, Any]) -> Counter:
    """`formula` as a function of its variables. A divisor, and the sides of a test, must not be arrays."""
    name, *rest = formula
    if name == "var":
        return operator.itemgetter(rest[0])
    if name == "num":
        number = int(rest[0])
        return lambda _: number
    if name == "call":
        called = formulas[rest[0]]
        body = counter(called["body"], formulas)
        pairs = zip(called["parameters"], rest[1:], strict=True)
        passed = [(parameter["name"], counter(given, formulas)) for parameter, given in pairs]
        return lambda scope: body({key: given(scope) for key, given in passed})
    if name == "if_le":
        left, right, then, otherwise = (counter(part, formulas) for part in rest)
        return lambda scope: then(scope) if left(scope) <= right(scope) else otherwise(scope)
    if name not in _OPERATORS:
        raise Refusal(f"A formula that uses the operator {name!r} is not a count.")
    apply, (first, second) = _OPERATORS[name], (counter(part, formulas) for part in rest)
    return lambda scope: apply(first(scope), second(scope))
