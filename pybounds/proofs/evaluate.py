"""Applies an exported theorem: checks its side conditions, and evaluates its bound, rounding upward.

A variable is a number, a float array, or a function that returns one. The function is called only if
the variable still matters once the numbers are folded in.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from pybounds.arrays.convert import Values
from pybounds.errors import Refusal
from pybounds.proofs.compiled import Compiled
from pybounds.proofs.frames import DeviceFrame, Frame, Unsuited
from pybounds.proofs.intervals import Interval, Intervals
from pybounds.proofs.scalars import ONE, ZERO, Span, round_down, round_up
from pybounds.proofs.specialise import Linear, Program

Variables = Mapping[str, Any]


class Rule:
    """An exported theorem. Results are Python scalars when every variable that matters is one."""

    def __init__(self, name: str, theorem: Mapping[str, Any], formulas: Mapping[str, Any]) -> None:
        self.name, self.theorem, self.formulas = name, theorem, formulas
        self.types: dict[str, str] = {v["name"]: v["type"] for v in theorem.get("variables", ())}

    def taken(self, variables: Variables) -> dict[str, Any]:
        """Those of `variables` that the theorem has."""
        return {name: value for name, value in variables.items() if name in self.types}

    def bound(self, **variables: Any) -> Values:
        """At least the theorem's bound; infinite wherever a side condition is not sure to hold."""
        return combined_bound([(self, variables)])

    def holds(self, **variables: Any) -> Values:
        """Where the side conditions are sure to hold."""
        with np.errstate(all="ignore"):
            return _Run([(self, variables)], None, bounded=False).conditions()


def combined_bound(uses: Sequence[tuple[Rule, Variables]], outer: Rule | None = None) -> Values:
    """The bound of `outer`, whose variables are the bounds of the last `uses`. They share their work."""
    run = _Run(uses, outer, bounded=True)
    if (quick := run.compiled_bound()) is not None:
        return quick
    with np.errstate(all="ignore"):
        holds = run.conditions()
        bound = math.inf if holds is False else run.bound()
        if isinstance(holds, bool):
            return bound
        return run.on.xp.where(holds, run.on.array(bound), math.inf)


@dataclass(frozen=True)
class BoundOf:
    """As a variable in `combined_bound`: the bound of an earlier one of its `uses`."""

    index: int


@dataclass(frozen=True)
class _Plan:
    instructions: list[tuple[Any, ...]]
    conditions: list[tuple[str, int, int]] | None
    """Those that the scalars leave open; None if they break one."""
    bound: int | float

    @cached_property
    def compiled(self) -> Compiled | None:
        try:
            return Compiled(
                self.instructions, self.conditions or [], self.bound if isinstance(self.bound, int) else None
            )
        except Unsuited:
            return None


@lru_cache(maxsize=2048)
def _plan(uses: tuple[tuple[Rule, tuple[Any, ...]], ...], outer: Rule | None, bounded: bool) -> _Plan:
    program = Program(uses[0][0].formulas)
    conditions, bounds = [], list[Linear]()

    def apply(rule: Rule, scope: dict[str, Linear]) -> bool:
        for relation, *sides in rule.theorem["conditions"]:
            left, right = (program.fold(side, scope) for side in sides)
            gap = right.minus(left)
            if gap.terms:
                conditions.append((relation, program.place(left), program.place(right)))
            elif not {"le": gap.constant.low >= 0, "lt": gap.constant.low > 0}.get(
                relation, gap == (ZERO, ())
            ):
                return False
        if bounded:
            if rule.theorem["bound"] is None:
                raise Refusal(f"{rule.name} states no bound.")
            bounds.append(program.fold(rule.theorem["bound"], scope))
        return True

    for rule, values in uses:
        scope = {
            name: program.emit("input", int(value), kind == "count")
            if isinstance(value, str)
            else bounds[value.index]
            if isinstance(value, BoundOf)
            else Linear(Span.of(Fraction(*value) if isinstance(value, tuple) else value))
            for (name, kind), value in zip(rule.types.items(), values, strict=True)
            if value is not None
        }
        try:
            if not apply(rule, scope):
                return _Plan([], None, math.inf)
        except KeyError as missing:
            raise Refusal(f"{rule.name} needs a value for its variable {missing}.") from None
    if outer and not apply(outer, dict(zip(outer.types, bounds[-len(outer.types) :], strict=True))):
        return _Plan([], None, math.inf)
    total = program.factored(bounds[-1]) if bounded else Linear(ZERO)
    bound = program.place(total) if total.terms else round_up(total.constant.high)
    return _Plan([_rounded(*instruction) for instruction in program.instructions], conditions, bound)


def _rounded(operator: str, *arguments: Any) -> tuple[Any, ...]:
    """The instruction, with a linear form's rationals turned into (sign, low, high, place)."""
    if operator != "linear":
        return operator, *arguments
    form: Linear = arguments[0]
    terms = []
    for place, factor in [
        *form.terms,
        *([(None, form.constant)] * (form.constant != ZERO or not form.terms)),
    ]:
        negative = factor.high < 0
        size = Span(-factor.high, -factor.low) if negative else factor
        terms.append((negative, None if size == ONE else (round_down(size.low), round_up(size.high)), place))
    return operator, *terms


class _Run:
    """One evaluation. Instructions run on demand, each at most once."""

    def __init__(self, uses: Sequence[tuple[Rule, Variables]], outer: Rule | None, *, bounded: bool) -> None:
        self._inputs: list[Any] = []
        self._values: dict[int, Interval] = {}
        self._plan = _plan(tuple((rule, self._key(rule, given)) for rule, given in uses), outer, bounded)
        self.on = Intervals(np, None)
        for given in self._inputs:
            if self.on.xp is np and type(given).__module__.startswith("torch"):
                self._move_to(given)

    def _move_to(self, tensor: Any) -> None:
        from array_api_compat import array_namespace

        self.on = Intervals(array_namespace(tensor), tensor.device)

    def _key(self, rule: Rule, given: Variables) -> tuple[Any, ...]:
        if unknown := given.keys() - rule.types.keys():
            raise Refusal(
                f"{rule.name} has no variable {', '.join(sorted(unknown))}: only {list(rule.types)}."
            )
        return tuple(map(self._scalar_or_slot, map(given.get, rule.types)))

    def _scalar_or_slot(self, value: Any) -> Any:
        """A number, with a fraction as a pair, which is quicker to hash; or an array's index, as text."""
        if isinstance(value, np.generic):
            value = value.item()
        if (kind := type(value)) is Fraction:
            return value.as_integer_ratio()
        if value is None or kind in (int, bool, BoundOf) or (kind is float and math.isfinite(value)):
            return value
        for index, known in enumerate(self._inputs):
            if known is value:
                return str(index)
        self._inputs.append(value)
        return str(len(self._inputs) - 1)

    def compiled_bound(self) -> Values | None:
        """None where the general arithmetic is needed."""
        plan = self._plan
        if not plan.conditions and isinstance(plan.bound, float):
            return plan.bound
        if plan.compiled is None:
            return None

        def read(index: int) -> Values:
            if 0 in (array := self.on.array(self._input(index))).shape:
                raise Unsuited
            return array

        try:
            bound = plan.compiled.run(
                Frame(read) if self.on.xp is np else DeviceFrame(read, self.on.xp, self.on.device)
            )
        except (Unsuited, _Moved):
            return None
        return plan.bound if bound is None else bound if bound.shape else float(bound)

    def _input(self, index: int) -> Any:
        if callable(self._inputs[index]):
            with np.errstate(all="ignore"):
                given = self._inputs[index]()
            self._inputs[index] = round_up(given) if isinstance(given, Fraction) else given
            if self.on.xp is np and type(given).__module__.startswith("torch"):
                self._move_to(given)
                raise _Moved
        return self._inputs[index]

    def _restarting(self, work: Any) -> Any:
        # A lazy variable may be the first to show that the arrays are tensors.
        try:
            return work()
        except _Moved:
            self._values.clear()
            return work()

    def conditions(self) -> Values:
        return self._restarting(self._conditions)

    def _conditions(self) -> Values:
        if self._plan.conditions is None:
            return False
        on = self.on
        holds: Values = True
        for relation, first, second in self._plan.conditions:
            left, right = self._value(first), self._value(second)
            above, below = on.upper(left), on.lower(right)
            sure = above < below if relation == "lt" else above <= below
            if relation == "eq":
                sure = sure & (on.lower(left) >= on.upper(right))
            if not on.xp.any(sure) and math.prod(sure.shape):
                return False
            if not on.xp.all(sure):
                holds = sure & holds
        return holds

    def bound(self) -> Values:
        place = self._plan.bound
        if isinstance(place, float):
            return place
        value = self._restarting(lambda: self._value(place))
        bound = self.on.upper(value)
        if not bound.shape:
            return math.inf if math.isnan(bound) else float(bound)
        if math.prod(bound.shape) and math.isnan(bound.max()):
            return self.on.xp.where(self.on.xp.isnan(bound), math.inf, bound)
        return bound

    def _value(self, place: int) -> Interval:
        if place not in self._values:
            self._values[place] = self._execute(*self._plan.instructions[place])
        return self._values[place]

    def _execute(self, operator: str, *arguments: Any) -> Interval:
        if operator == "input":
            return self.on.exactly(self._input(arguments[0]), whole=arguments[1])
        if operator == "linear":
            return self._linear(arguments)
        if operator == "if_le":
            left, right, then, otherwise = (partial(self._value, place) for place in arguments)
            return self.on.if_le(left(), right(), then, otherwise)
        result: Interval = getattr(self.on, operator)(*map(self._value, arguments))
        return result

    def _linear(self, terms: Sequence[tuple[bool, tuple[float, float] | None, int | None]]) -> Interval:
        on = self.on
        parts: list[tuple[bool, Interval]] = []
        for negative, size, place in terms:
            if place is None:
                parts.append((negative, on.between(*(size or (1.0, 1.0)))))
            elif size is None:
                parts.append((negative, self._value(place)))
            else:
                exact = size[0] == size[1] and math.frexp(size[0])[0] == 0.5
                parts.append((negative, on.mul(on.between(*size), self._value(place), exact=exact)))
        sums: dict[bool, Interval] = {}
        # Small arrays first, so that a row's terms are added up before they are broadcast.
        for negative, part in sorted(parts, key=lambda pair: math.prod(pair[1].high.shape)):
            sums[negative] = on.add(sums[negative], part) if negative in sums else part
        added = sums.get(False) or on.between(0.0, 0.0)
        return on.sub(added, sums[True]) if True in sums else added


class _Moved(Exception):
    pass
