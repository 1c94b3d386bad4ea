"""From a profile's table to the errors that a rule takes for one call of a function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.libraries import LIBRARIES, REFERENCE, TERMS, FunctionAccuracy
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import LOG_TWO, Outward
from pybounds.arrays.convert import Array, Values
from pybounds.errors import Refusal

_ALIASES = {"reciprocal": ("division",), "attention_exp": ("exp", "attention_exp")}


@dataclass(frozen=True)
class Accuracy:
    """Lean's `Evaluates`: a call at `x` errs by at most `(relative + slope * |x|) * |exact| + absolute`.

    These are numbers, unless the row depends on the argument and `limit` was an array.
    """

    relative: Values
    slope: Values
    absolute: Values
    exact_zero: bool = False
    """Whether a result of exactly zero has no error."""
    flush: bool = False
    """Whether a subnormal argument may be read as zero."""
    cap: float = 0
    """The slope stops at this magnitude of the argument."""
    correctly_rounded: bool = False
    """Whether its roundings are its only errors."""


_UNPROMISED = Accuracy(math.inf, 0.0, 0.0)


def promises(machine: Machine, function: str) -> bool:
    """Whether the profile says anything of `function`."""
    return machine.is_checker or bool(machine.constant(_rows, function))


def accuracy(machine: Machine, function: str, *, limit: Any = math.inf, inner: bool = False) -> Accuracy:
    """One call, with its rounding to `acc`, and to `intermediates` if the result is `inner`.

    `limit` bounds the argument's magnitude: a number, an array, or a function that returns one. It
    matters only where the promise is for a limited domain, outside which `relative` is infinite.
    """
    tiers = machine.constant(_tiers, function, inner)
    if tiers[0][0] == math.inf:
        return tiers[0][1]
    limit = limit() if callable(limit) else limit
    if not getattr(limit, "shape", None):
        return next((found for end, found in tiers if limit <= end), _UNPROMISED)
    terms: dict[str, Any] = {}
    for name in ("relative", "slope", "absolute"):
        terms[name] = machine.backend.widen(getattr(_UNPROMISED, name))
        for end, found in reversed(tiers):
            terms[name] = machine.backend.xp.where(limit <= end, getattr(found, name), terms[name])
    return replace(tiers[-1][1], **terms)


def accuracy_within(machine: Machine, function: str, limit: Any, *, inner: bool = False) -> Accuracy:
    """`accuracy` for arguments up to `limit`, with the slope taken into `relative`."""
    found = accuracy(machine, function, limit=limit, inner=inner)
    if isinstance(found.slope, float) and found.slope == 0:
        return found
    rule = machine.rule("PyBounds.promised_within")
    return replace(found, relative=rule.bound(reach=limit, **rule.taken(vars(found))), slope=0.0)


def _checkers_own(machine: Machine, function: str) -> Accuracy:
    name = _ALIASES.get(function, (function,))[0]
    rows = [row for row in REFERENCE if row.function == name]
    if any(row.ulps for row in rows):
        usual, erfc = (max(row.ulps for row in REFERENCE if row.function == own) for own in ("exp", "erfc"))
        beside = f", and its erfc to {erfc:g}" if name == "erfc" else ""
        machine.assume(f"The checker's own float64 functions are good to {usual:g} ulps{beside}.")
    return _converted(machine, rows, [machine.acc])


def reference_error(checker: Machine, function: str, value: Array) -> Array:
    """How far from exact the checker's own call was, if it returned `value`."""
    own = accuracy(checker, function)
    rule = checker.rule("PyBounds.reference_call_error")
    return rule.bound(relative=own.relative, absolute=own.absolute, value=value)


def division_errors(machine: Machine) -> dict[str, Any]:
    """`relative` and `absolute`, beyond the rounding that the rule counts. The checker has none."""
    found = Accuracy(0, 0, 0) if machine.is_checker else accuracy(machine, "division")
    return {"relative": found.relative, "absolute": found.absolute}


def worse(a: Accuracy, b: Accuracy) -> Accuracy:
    return Accuracy(max(a.relative, b.relative), max(a.slope, b.slope), max(a.absolute, b.absolute))


def in_either_base(machine: Machine, function: str, *, inner: bool = False) -> Accuracy:
    """The worse of `exp` or `log` and its base-two form, since a kernel may call either."""
    natural = accuracy(machine, function, inner=inner)
    if machine.is_checker or not promises(machine, function + "2"):
        return natural
    binary = accuracy(machine, function + "2", inner=inner)
    # A slope is for each unit of the argument, which is 1 / log 2 times as large in base two.
    return worse(natural, replace(binary, slope=float((Outward.exact(binary.slope) / LOG_TWO).upper)))


def _rows(machine: Machine, function: str) -> list[FunctionAccuracy]:
    """The rows that a kernel may be using. A narrow `acc` with none of its own borrows float32's."""
    arithmetic, names = machine.arithmetic, _ALIASES.get(function, (function,))
    own = arithmetic.profile.accuracies
    replaced = {(row.function, row.format, row.math) for row in own}
    table = LIBRARIES[arithmetic.profile.functions]
    rows = [
        row
        for row in (*own, *(row for row in table if (row.function, row.format, row.math) not in replaced))
        if row.function in names and (arithmetic.fast or row.math == "precise")
    ]
    format = arithmetic.acc.name
    if format != "float64" and not any(row.format == format for row in rows):
        format = "float32"
    return [row for row in rows if row.format == format]


def _tiers(machine: Machine, function: str, inner: bool) -> list[tuple[float, Accuracy]]:
    """The accuracy up to each limit on the argument, from the nearest limit to the farthest."""
    if machine.is_checker:
        return [(math.inf, _checkers_own(machine, function))]
    arithmetic, rows = machine.arithmetic, _rows(machine, function)
    if not rows:
        raise Refusal(
            f"The profile {arithmetic.profile.name} promises nothing of {function} in {arithmetic.acc.name}. "
            "Write the spec with the functions that the kernel calls, or give a pybounds.Profile "
            "a FunctionAccuracy for it."
        )
    rounders = [machine.rounder(rows[0].format, flush=arithmetic.ftz or any(row.flush for row in rows))]
    for format in (arithmetic.acc, arithmetic.intermediates if inner else None):
        if format is not None and not format.holds(rounders[-1].format):
            rounders.append(machine.rounder(format))
    sources = "; ".join(dict.fromkeys(row.source for row in rows))
    machine.assume(f"The kernel's {function} is as accurate as its profile says ({sources}).")

    # The kernel may call any of the routines, so each must have a row that reaches the argument.
    routines: dict[tuple[str, str], list[FunctionAccuracy]] = {}
    for row in sorted(rows, key=_limit):
        routines.setdefault((row.function, row.math), []).append(row)
    tiers = []
    for limit in sorted(set(map(_limit, rows))):
        reaching = [[row for row in routine if limit <= _limit(row)] for routine in routines.values()]
        if all(reaching):
            tiers.append((limit, _converted(machine, [routine[0] for routine in reaching], rounders)))
    return tiers


def _limit(row: FunctionAccuracy) -> float:
    return math.inf if row.limit is None else row.limit


def _converted(machine: Machine, rows: Sequence[FunctionAccuracy], rounders: Sequence[Rounder]) -> Accuracy:
    """The worst of `rows`, after each of `rounders` in turn."""
    format = rounders[0].format
    shared = {
        "cap": float(format.precision - format.min_exponent),
        "epsilon": 2.0 ** (1 - format.precision),
        # The judge also evaluates with no underflow at all.
        "min_subnormal": format.min_subnormal if rounders[0].eta else 0,
    }
    rules = {name: machine.rule(f"PyBounds.promised_{name}") for name in ("relative", "slope", "absolute")}
    results = []
    for row in rows:
        terms = {name: getattr(row, name) for name in TERMS}
        for rounder in rounders:
            variables = {"ulps": 0, "ulps_slope": 0, **terms, **shared, "u": rounder.u, "eta": rounder.eta}
            terms = {name: rule.bound(**rule.taken(variables)) for name, rule in rules.items()}
        results.append(terms)
    return Accuracy(
        **{name: max(terms[name] for terms in results) for name in rules},
        exact_zero=not any(row.absolute for row in rows),
        flush=rounders[0].flush,
        cap=shared["cap"],
        correctly_rounded=not any(getattr(row, name) for row in rows for name in TERMS),
    )
