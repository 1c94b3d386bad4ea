"""Runs the terms that Translate.lean prints: each rule's meanings, over Lean's own definitions.

A number is an int or a Fraction, a list is a tuple, an option is None or its value, and a structure is a
dict. Every value is exact, but for those of `exp`, `log` and `sqrt`, which have `BITS` bits.
"""

import json
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path

import mpmath

from pybounds.proofs.store import load
from tests.lean import shared_output

BITS = 256


@dataclass(frozen=True)
class Meaning:
    """One hypothesis, which places the variable `subject` on one `side` of some values."""

    text: str
    subject: str
    side: str
    """`above`, `below` or `equal`."""
    names: list[str]
    """The theorem's other binders that it mentions."""
    values: Callable
    """From `trials` and those binders, one value for each instance of its `∀`."""


class Variant:
    """A value of one of the library's inductive types, by the place of its constructor."""

    def __init__(self, index, *fields):
        self.index, self.fields = index, fields

    def __call__(self, field):
        return Variant(self.index, *self.fields, field)


def _cases(value, *branches):
    match value:
        case Variant():
            index, fields = value.index, value.fields
        case dict():
            index, fields = 0, value.values()
        case tuple():
            index, fields = (1, (value[0], value[1:])) if value else (0, ())
        case int():
            index, fields = (1, (value - 1,)) if value else (0, ())
    result = branches[index]()
    for field in fields:
        result = result(field)
    return result


def precisely(function):
    """One of mpmath's functions, from rationals to rationals."""

    @cache
    def value(x):
        with mpmath.workprec(BITS):
            sign, mantissa, exponent, _ = function(mpmath.mpf(x.numerator) / x.denominator)._mpf_
        return (-1) ** sign * int(mantissa) * Fraction(2) ** exponent

    return value


def _on_grid(e, x):
    return (x / Fraction(2) ** e).denominator == 1


def _representable(format, x):
    if x == 0:
        return True
    exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
    return _on_grid(max(exponent, format["minExponent"]) + 1 - format["precision"], x)


def _off_grid(quantum, xs):
    e = quantum.numerator.bit_length() - quantum.denominator.bit_length()
    return int(not (quantum == Fraction(2) ** e and all(_on_grid(e, x) for x in xs)))


def _binary(function):
    return lambda a: lambda b: function(a, b)


_sqrt = precisely(mpmath.sqrt)

_CONSTRUCTED = {
    # The library only shows that these exist, or states them with `∃`.
    "PyBounds.exp": precisely(mpmath.exp),
    "PyBounds.log": precisely(mpmath.log),
    "PyBounds.sqrt": lambda x: _sqrt(max(x, 0)),
    "PyBounds.HasFloor.floor": math.floor,
    "PyBounds.Format.Representable": _binary(_representable),
    "PyBounds.OnGrid": _binary(_on_grid),
    "PyBounds.offGrid": _binary(_off_grid),
}
_CORE = {
    "HAdd.hAdd": lambda a: lambda b: a + b,
    "HSub.hSub": lambda a: lambda b: a - b,
    "HMul.hMul": lambda a: lambda b: a * b,
    "HDiv.hDiv": lambda a: lambda b: Fraction(a) / b if b else 0,
    "HPow.hPow": lambda a: lambda n: a**n if n >= 0 else Fraction(a) ** n,
    "HMod.hMod": lambda a: lambda b: a % b if b else a,
    "Nat.hSub": lambda a: lambda b: max(a - b, 0),
    "Nat.hDiv": lambda a: lambda b: a // b if b else 0,
    "Nat.log2": lambda n: max(n.bit_length() - 1, 0),
    "Int.toNat": lambda n: max(n, 0),
    "Neg.neg": operator.neg,
    "Inv.inv": lambda a: 1 / Fraction(a) if a else 0,
    **dict.fromkeys(["Nat.cast", "Int.cast", "Decidable.decide", "Option.some"], lambda x: x),
    "Max.max": _binary(max),
    "Min.min": _binary(min),
    "LE.le": lambda a: lambda b: a <= b,
    "LT.lt": lambda a: lambda b: a < b,
    "Eq": _binary(operator.eq),
    "Ne": _binary(operator.ne),
    "And": _binary(operator.and_),
    "Or": _binary(operator.or_),
    "Not": operator.not_,
    "Bool.true": True,
    "Bool.false": False,
    "Option.none": None,
    "Option.elim": lambda x: lambda otherwise: lambda f: otherwise if x is None else f(x),
    "Option.map": lambda f: lambda x: None if x is None else f(x),
    "List.nil": (),
    "List.cons": lambda x: lambda xs: (x, *xs),
    "List.rec": lambda nil: lambda cons: lambda xs: cons(xs[0])(xs[1:])(None) if xs else nil,
    "List.length": len,
    "List.range": lambda n: tuple(range(n)),
    "List.map": lambda f: lambda xs: tuple(map(f, xs)),
    "List.flatten": lambda xs: tuple(y for x in xs for y in x),
    "List.flatMap": lambda f: lambda xs: tuple(y for x in xs for y in f(x)),
    "List.filter": lambda p: lambda xs: tuple(filter(p, xs)),
    "List.any": lambda xs: lambda p: any(map(p, xs)),
    "List.Sublist": lambda part: lambda xs: part == tuple(x for x in xs if x in part),
    "HAppend.hAppend": _binary(operator.add),
    "Membership.mem": _binary(operator.contains),
}


@cache
def translated():
    return json.loads(shared_output(Path(__file__).with_name("Translate.lean")))


def _run(source):
    return eval(source, {"lean": lean, "cases": _cases, "Variant": Variant})


_REPEATED = (
    *("largest", "sumExp", "meanOver", "normScale", "AttentionInputs.score"),
    *("Conv2d.readers", "ConvElement.factors", "ConvNd.links", "Rounder.u", "Rounder.η"),
)
"""Each element, or each term of a sum, would work these out again."""


def _remembering(function):
    """Curried, and keyed by the identity of each argument, which is therefore kept alive."""
    known = {}

    def value(argument):
        if id(argument) not in known:
            result = function(argument)
            known[id(argument)] = argument, _remembering(result) if callable(result) else result
        return known[id(argument)][1]

    return value


class _Constants(dict):
    def __missing__(self, name):
        if name not in translated()["definitions"]:
            raise LookupError(f"A meaning uses Lean's `{name}`. Add it to tests/meanings/terms.py.")
        value = _run(translated()["definitions"][name])
        self[name] = _remembering(value) if name.removeprefix("PyBounds.") in _REPEATED else value
        return self[name]


lean = _Constants(_CORE | _CONSTRUCTED)
"""Each of Lean's constants, by its full name."""


@cache
def meanings(rule):
    """Those of a rule's own variables, and those that define its other binders, as they are exported."""
    theorem = load().theorem(rule)
    passed = {(each["name"], text) for each in theorem["variables"] for text in each["meaning"].split("; ")}
    variables = {each["name"] for each in theorem["variables"]}
    own, defining = [], []
    for found in translated()["rules"][rule]:
        meaning = Meaning(**found | {"values": _run(found["values"])})
        if (meaning.subject, meaning.text) in passed:
            own.append(meaning)
        elif meaning.text in theorem["definitions"] and meaning.subject not in variables:
            defining.append(meaning)
    stated = {text for _, text in passed if not text.startswith(("as in ", "any value "))}
    assert stated == {meaning.text for meaning in own}, f"{rule} has a meaning that was not translated"
    return own, defining
