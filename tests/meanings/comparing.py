"""Compares the variables of one use of a rule with their meanings.

A meaning mentions binders that Python never passes, such as the row `x` or the kernel's `x'`. A *reading*
says what those are. Each is a Lean value, or an array of them that broadcasts against the variables.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from pybounds.graph.enclosure import Enclosure
from tests.enclosures import rationals
from tests.meanings import values
from tests.meanings.recording import Use
from tests.meanings.terms import BITS, meanings

CLOSE = 1 + 1e-9
"""A kernel's variable is within this factor of its meaning, unless its reading says why not."""
_NEGLIGIBLE = 2.0**-900
_IMPRECISION = Fraction(1, 2 ** (BITS - 64))

_WAYS = {"outward": 1, "inward": -1}
"""The kernel's operands are taken to use up their budgets, all away from zero and then all toward it."""


class At:
    """What a reading may look at. An operand is an index among the step's inputs, or an `Enclosure`."""

    def __init__(self, use: Use, way: str) -> None:
        self.step, self.params, self.callers, self.way = use.step, use.step.params, use.callers, way
        self.rule, self.given, self.moved = use.rule, use.given, False
        # No case declares a kernel that rounds as the checker does.
        self.is_checker = use.given.get("u") == self.step.checker.acc.u

    @property
    def machine(self):
        return self.step.checker if self.is_checker else self.step.kernel

    @cached_property
    def acc(self):
        return values.rounder(self.machine.acc)

    @staticmethod
    def number(given):
        """A number or an array, exactly."""
        return _exactly(given)

    @property
    def applies(self):
        """Where the side conditions hold."""
        return self.step.proofs.rule(self.rule).holds(**self.given)

    def _enclosure(self, operand):
        return operand if isinstance(operand, Enclosure) else self.step.input(operand)

    def exact(self, operand=0):
        """Its values as rationals. A masked one, at -inf, is given as zero."""
        return rationals(np.nan_to_num(self._enclosure(operand).value, neginf=0))

    def held(self, operand=0):
        """Values that this machine may hold for it."""
        x, exact = self._enclosure(operand), self.exact(operand)
        flushes = self.step.arithmetic.ftz and not isinstance(operand, Enclosure)
        if self.is_checker or (x.exact and not flushes):
            return exact
        self.moved = True
        held = np.asarray(exact + _WAYS[self.way] * np.where(exact < 0, -1, 1) * rationals(x.budget), object)
        if flushes and self.way == "inward" and (own := self.step.operand_format(operand)):
            return np.where(abs(held) < max(own.min_normal, self.step.arithmetic.acc.min_normal), 0, held)
        return held

    def size(self, operand=0):
        """The greatest magnitude that the kernel may hold."""
        return abs(self.exact(operand)) + rationals(self._enclosure(operand).budget)

    def both(self, **operands):
        """For each name, the binders `name` and `name'`."""
        exact = {name: self.exact(operand) for name, operand in operands.items()}
        return exact | {f"{name}'": self.held(operand) for name, operand in operands.items()}


@dataclass(frozen=True)
class Loose:
    """Why a kernel's variable may be farther from its meaning than most are, and by how much."""

    reason: str
    factor: float = CLOSE
    plus: float = _NEGLIGIBLE


_TIGHT = Loose("Only the checker's own roundings lie between them.")


@dataclass(frozen=True)
class Reading:
    binders: Callable[[At], dict] | None
    """None if these uses are not compared. The key `where` picks elements, and `trials` serves a bare `∀`."""
    within: tuple[str, ...] = ()
    """It is for the uses by these ops or functions; by default, for those that no other reading is for."""
    loose: dict[str, Loose] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)
    """The variables that are not compared, and why."""


READINGS: dict[str, list[Reading]] = defaultdict(list)


def _each(table):
    return {name: entry for names, entry in (table or {}).items() for name in names.split()}


def reads(rules, *, within="", loose=None, unchecked=None):
    """Registers a function as the reading of `rules`. Names are separated by spaces, in keys too."""

    def register(binders):
        for rule in rules.split():
            READINGS[f"PyBounds.{rule}"].append(
                Reading(binders, tuple(within.split()), _each(loose), _each(unchecked))
            )
        return binders

    return register


def excuse(rules, reason, *, within=""):
    """Lists uses of `rules` that are not compared."""
    reads(rules, within=within, unchecked={"*": reason})(None)


def reading_of(use: Use) -> Reading | None:
    """The one that names the innermost caller, or else the op, or else neither."""
    readings = READINGS.get(use.rule, [])
    named = (each for name in (*use.callers, use.step.node.op) for each in readings if name in each.within)
    return next(named, None) or next((each for each in readings if not each.within), None)


def _exactly(given):
    def one(x):
        x = x.item() if isinstance(x, np.generic) else x
        if isinstance(x, float) and math.isfinite(x):
            return int(x) if x.is_integer() else Fraction(x)
        return x

    return np.frompyfunc(one, 1, 1)(given) if isinstance(given, np.ndarray) else one(given)


def _needed(meaning, known, passed):
    """For each element, the tightest value that `meaning` allows its subject. None where any will do."""
    tightest = min if meaning.side == "below" else max

    def one(where, trials, *arguments):
        return tightest(meaning.values(trials, *arguments), default=None) if where else None

    arguments = [known.get("where", True), known.get("trials", ())]
    arguments += [passed[name] if name in passed else known[name] for name in meaning.names]
    return values.each(one, *arguments)


def _pairs(given, needed):
    """Each entry of a variable, by its index, with what one of the elements that share it needs."""
    given = np.asarray(given, object)
    places = np.arange(given.size).reshape(given.shape)
    return [each for each in np.broadcast(places, given, np.asarray(needed, object)) if each[2] is not None]


def _is_sound(side, given, needed):
    holds = needed <= given if side == "above" else given <= needed if side == "below" else given == needed
    return holds or abs(given - needed) <= _IMPRECISION * abs(needed)


def _is_close(side, given, needed, loose):
    large, small = (given, needed) if side == "above" else (needed, given)
    return side == "equal" or float(large) <= max(float(small), 0) * loose.factor + loose.plus


def _matters(use, variable):
    """Whether the formulas still have it, once the variables that are plain numbers are folded in."""
    asked = []

    def lazily():
        asked.append(variable)
        return np.array(use.given[variable], float, ndmin=1)

    rule = use.step.proofs.rule(use.rule)
    (rule.holds if rule.theorem["bound"] is None else rule.bound)(**use.given | {variable: lazily})
    return bool(asked)


def faults(use: Use, *, sharp: bool = True) -> Iterator[str]:
    """What is unsound, or not compared; and, if `sharp`, what is needlessly loose for the kernel."""
    name = f"{use.rule} in {use.step.node.op}, from {next(iter(use.callers))}"
    if (reading := reading_of(use)) is None:
        yield f"{name}: there is no reading. Add one to tests/meanings/readings/, or an excuse."
        return
    if reading.binders is None:
        return
    passed = {variable: _exactly(given) for variable, given in use.given.items()}
    tightest = {}
    for way in _WAYS:
        at = At(use, way)
        known = reading.binders(at)
        yield from (f"{name}: {fault}" for fault in _unsound(use, reading, known, passed, tightest))
        if not at.moved:
            break
    for (variable, side, _), (given, needed) in tightest.items() if sharp and not at.is_checker else ():
        loose = reading.loose.get(variable, _TIGHT)
        if loose.factor < math.inf and not _is_close(side, given, needed, loose):
            yield f"{name}: {variable} is loose: {float(given)!r}, where {float(needed)!r} would do."


def _unsound(use, reading, known, passed, tightest):
    """Also keeps, in `tightest`, each entry of each variable with the most that is needed of it."""
    own, defining = meanings(use.rule)
    for meaning in defining:
        if meaning.subject not in known and {*meaning.names} <= {*known, *passed}:
            known[meaning.subject] = _needed(meaning, known, passed)

    def check(variable, side, needed, text):
        for place, given, need in _pairs(passed[variable], needed):
            if not _is_sound(side, given, need):
                if not _matters(use, variable):
                    return []
                return [f"{variable} is {float(given)!r}, and `{text}` needs {float(need)!r}."]
            known_need = tightest.get((variable, side, place), (given, need))[1]
            tightest[variable, side, place] = given, (min if side == "below" else max)(need, known_need)
        return []

    for meaning in own:
        if meaning.subject not in passed or meaning.subject in reading.unchecked:
            continue
        if missing := [name for name in meaning.names if name not in known and name not in passed]:
            yield f"the reading lacks {', '.join(missing)}, for `{meaning.text}`."
        else:
            yield from check(meaning.subject, meaning.side, _needed(meaning, known, passed), meaning.text)

    # A variable of the conclusion is an input itself. One of a model only says which kernels are admitted.
    for each in use.step.proofs.theorem(use.rule)["variables"]:
        variable, text = each["name"], each["meaning"]
        if variable not in passed or variable in reading.unchecked or not text.startswith("as in "):
            continue
        if variable in known:
            given = values.each(
                lambda x, where: x if where else None, known[variable], known.get("where", True)
            )
            yield from check(variable, "equal", given, text)
        elif not text.startswith("as in the model"):
            yield f"the reading lacks {variable}, which is {text}."
