"""Exported formulas as SymPy expressions, for people to read. No verdict depends on this."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sympy

from pybounds.proofs.catalogue import short
from pybounds.proofs.specialise import Formula

_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: -a,
    "pow": lambda a, n: a**n,
    "growth": lambda u, n: (1 + u) ** n - 1,
    # Left to itself, SymPy spends seconds on trying to order the arguments.
    "abs": lambda a: sympy.Abs(a, evaluate=False),
    "max": lambda a, b: sympy.Max(a, b, evaluate=False),
    "min": lambda a, b: sympy.Min(a, b, evaluate=False),
    "monus": lambda a, b: sympy.Max(a - b, 0, evaluate=False),
    "floordiv": lambda a, b: sympy.floor(a / b),
    "if_le": lambda a, b, then, otherwise: sympy.Piecewise(
        (then, sympy.Le(a, b, evaluate=False)), (otherwise, True), evaluate=False
    ),
    "le": lambda a, b: sympy.Le(a, b, evaluate=False),
    "lt": lambda a, b: sympy.Lt(a, b, evaluate=False),
    "eq": lambda a, b: sympy.Eq(a, b, evaluate=False),
}


def expression(formula: Formula) -> Any:
    """A formula or a side condition. A call stays a call of an undefined function."""
    operator, *rest = formula
    if operator == "var":
        return sympy.Symbol(rest[0])
    if operator == "num":
        return sympy.Integer(rest[0])
    if operator == "call":
        return sympy.Function(short(rest[0]))(*map(expression, rest[1:]))
    return _OPERATORS[operator](*map(expression, rest))


def show(formula: Formula, *, latex: bool) -> str:
    """A formula as text or LaTeX."""
    value = expression(formula)
    if not latex:
        return str(sympy.sstr(value))
    # SymPy would set `x_error` as a subscript, and `magnitude` as a product of letters.
    names = {
        symbol: r"\mathit{" + symbol.name.replace("_", r"\_") + "}"
        for symbol in value.free_symbols
        if len(symbol.name) > 1 and symbol.name != "eta"
    }
    return str(sympy.latex(value, symbol_names=names, mul_symbol="dot"))


def called(formulas: Iterable[Formula], definitions: Mapping[str, Any]) -> list[str]:
    """The definitions that `formulas` reach, each once and before those that it calls."""
    found: dict[str, None] = {}

    def calls(formula: Formula) -> Iterator[str]:
        if formula[0] == "call":
            yield formula[1]
        for part in formula[1:]:
            if isinstance(part, list):
                yield from calls(part)

    pending = list(formulas)
    for formula in pending:
        for name in calls(formula):
            if name not in found:
                found[name] = None
                pending.append(definitions[name]["body"])
    return list(found)
