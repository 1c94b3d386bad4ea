"""From a profile's table to the errors that a rule takes for one call of a function."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from pybounds.arithmetic.formats import Format, Rounder
from pybounds.arithmetic.libraries import LIBRARIES, REFERENCE, TERMS, FunctionAccuracy
from pybounds.arithmetic.resolved import Resolved
from pybounds.arrays.convert import Array
from pybounds.errors import Refusal
from pybounds.proofs.evaluate import Rule

T = TypeVar("T")

_ALIASES = {"reciprocal": ("division",), "attention_exp": ("exp", "attention_exp")}


class Caller(Protocol):
    """The part of an evaluator's `Step` that this module uses."""

    arithmetic: Resolved
    reference: Rounder
    xp: Any

    def array(self, value: Any) -> Array: ...
    def assume(self, text: str) -> None: ...
    def format(self, dtype: Any) -> Format: ...
    def once(self, key: Hashable, compute: Callable[[], T]) -> T: ...
    def rounder(self, format: Any = None, *, flush: bool | None = None) -> Rounder: ...
    def rule(self, name: str) -> Rule: ...


@dataclass(frozen=True)
class Accuracy:
    """Lean's `Evaluates`: a call at `x` errs by at most `(relative + slope * |x|) * |exact| + absolute`.

    These are numbers, unless the row depends on the argument and `reach` was an array.
    """

    relative: Array
    slope: Array
    absolute: Array
    exact_zero: bool = False
    """Whether a result of exactly zero has no error."""
    flush: bool = False
    """Whether a subnormal argument may be read as zero."""
    cap: float = 0
    """The slope stops at this magnitude of the argument."""


_UNPROMISED = Accuracy(math.inf, 0.0, 0.0)


def promises(step: Caller, function: str) -> bool:
    """Whether the profile says anything of `function`."""
    return bool(_rows(step, function))


def accuracy(step: Caller, function: str, *, reach: Any = math.inf, inner: bool = False) -> Accuracy:
    """One call in the kernel, with its rounding to `acc`, and to `intermediates` if the result is `inner`.

    `reach` bounds the argument's magnitude: a number, an array, or a function that returns one. It
    matters only where the promise is for a limited domain, outside which `relative` is infinite.
    """
    tiers = step.once(("accuracy", function, inner), lambda: _tiers(step, function, inner))
    if tiers[0][0] == math.inf:
        return tiers[0][1]
    reach = reach() if callable(reach) else reach
    if not getattr(reach, "shape", None):
        return next((found for limit, found in tiers if reach <= limit), _UNPROMISED)
    terms = {}
    for name in ("relative", "slope", "absolute"):
        terms[name] = step.array(getattr(_UNPROMISED, name))
        for limit, found in reversed(tiers):
            terms[name] = step.xp.where(reach <= limit, getattr(found, name), terms[name])
    return replace(tiers[-1][1], **terms)


def accuracy_within(step: Caller, function: str, reach: Any, *, inner: bool = False) -> Accuracy:
    """`accuracy` for arguments up to `reach`, with the slope taken into `relative`."""
    found = accuracy(step, function, reach=reach, inner=inner)
    if isinstance(found.slope, float) and found.slope == 0:
        return found
    rule = step.rule("PyBounds.promised_within")
    return replace(found, relative=rule.bound(reach=reach, **rule.taken(vars(found))), slope=0.0)


def reference_accuracy(step: Caller, function: str) -> Accuracy:
    """One call in the checker's own float64 evaluation."""

    def convert() -> Accuracy:
        name = _ALIASES.get(function, (function,))[0]
        rows = [row for row in REFERENCE if row.function == name]
        if any(row.ulps for row in rows):
            ulps = max(row.ulps for row in REFERENCE)
            step.assume(f"The checker's own float64 functions are good to {ulps:g} ulps.")
        return _converted(step, rows, [step.reference])

    return step.once(("reference accuracy", function), convert)


def reference_error(step: Caller, function: str, value: Array) -> Array:
    """How far from exact the checker's own call was, if it returned `value`."""
    own = reference_accuracy(step, function)
    rule = step.rule("PyBounds.reference_call_error")
    return rule.bound(relative=own.relative, absolute=own.absolute, value=value)


def _rows(step: Caller, function: str) -> list[FunctionAccuracy]:
    """The rows that a kernel may be using. A narrow `acc` with none of its own borrows float32's."""
    arithmetic, names = step.arithmetic, _ALIASES.get(function, (function,))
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


def _tiers(step: Caller, function: str, inner: bool) -> list[tuple[float, Accuracy]]:
    """The accuracy up to each limit on the argument, from the nearest limit to the farthest."""
    arithmetic, rows = step.arithmetic, _rows(step, function)
    if not rows:
        raise Refusal(
            f"The profile {arithmetic.profile.name} promises nothing of {function} in {arithmetic.acc.name}. "
            "Write the spec with the functions that the kernel calls, or give a pybounds.Profile "
            "a FunctionAccuracy for it."
        )
    rounders = [step.rounder(rows[0].format, flush=arithmetic.ftz or any(row.flush for row in rows))]
    for format in (arithmetic.acc, arithmetic.intermediates if inner else None):
        if format is not None and not format.holds(rounders[-1].format):
            rounders.append(step.rounder(format))
    sources = "; ".join(dict.fromkeys(row.source for row in rows))
    step.assume(f"The kernel's {function} is as accurate as its profile says ({sources}).")

    # The kernel may call any of the routines, so each must have a row that reaches the argument.
    routines: dict[tuple[str, str], list[FunctionAccuracy]] = {}
    for row in sorted(rows, key=_limit):
        routines.setdefault((row.function, row.math), []).append(row)
    tiers = []
    for limit in sorted(set(map(_limit, rows))):
        reaching = [[row for row in routine if limit <= _limit(row)] for routine in routines.values()]
        if all(reaching):
            tiers.append((limit, _converted(step, [routine[0] for routine in reaching], rounders)))
    return tiers


def _limit(row: FunctionAccuracy) -> float:
    return math.inf if row.limit is None else row.limit


def _converted(step: Caller, rows: Sequence[FunctionAccuracy], rounders: Sequence[Rounder]) -> Accuracy:
    """The worst of `rows`, after each of `rounders` in turn."""
    format = rounders[0].format
    shared = {
        "cap": float(format.precision - format.min_exponent),
        "epsilon": 2.0 ** (1 - format.precision),
        # The judge also evaluates with no underflow at all.
        "min_subnormal": format.min_subnormal if rounders[0].eta else 0,
    }
    rules = {name: step.rule(f"PyBounds.promised_{name}") for name in ("relative", "slope", "absolute")}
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
    )
