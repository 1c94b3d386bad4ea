"""Sums and sums of products, on enclosures. Every op that adds up terms lowers to these."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.rules.operands import cut_to
from pybounds.rules.summation import Summation
from pybounds.rules.sums.budget import Measured
from pybounds.rules.sums.operand import Expand, Operand, read_exactly, read_factor, read_term, unchanged
from pybounds.rules.sums.sequential import Replay
from pybounds.rules.sums.totals import Totals, measure

DOT = "PyBounds.dot_any_order"

_INTEGER_WIDTHS = {"int32": 31, "int64": 53}
"""An int64 accumulator holds more, but the float64 reference does not."""


class Contraction:
    """How `step` sums products of two operands. `dtypes` are their types and the bias's, None if unknown.

    Read each operand with `factor`, and hand `enclose` the pairs for each stretch of the sum.
    """

    def __init__(self, step: Step, dtypes: Sequence[str | None], theorem: str = DOT) -> None:
        self.step, self.dtypes, self.theorem = step, dtypes, theorem
        self.integer = integer_width(step, dtypes)
        self.summation = Summation.of(step.checker if self.integer else step.kernel, *dtypes[:2])

    def factor(self, index: int, x: Enclosure, expand: Expand = unchanged) -> Operand:
        if self.integer:
            return read_exactly(self.step, x, expand)
        return read_factor(self.step, x, self.summation, self.dtypes[index], expand)

    def enclose(
        self,
        stretches: Iterable[tuple[Operand, Operand]],
        bias: Enclosure | None = None,
        length: int | None = None,
    ) -> Enclosure:
        """`length` is that of the whole sum, if it comes in several stretches."""
        step = self.step
        replay = None if self.integer else Replay.if_declared(step, self.summation, products=True)
        totals = measure_all(step, self.summation, stretches, length, replay)
        if bias is not None:
            dtype = self.dtypes[2] if len(self.dtypes) > 2 else None
            last = read_term(step, bias, self.summation, dtype)
            totals = totals.with_bias(last, step.xp)
            if replay:
                replay.add_bias(last)
        found = Measured(step, self.summation, totals)
        if self.integer:
            step.rule("PyBounds.integer_dot_exact")
            return _exact_or_unknown(found, "PyBounds.dot_exact", self.integer)
        budget = found.budget(self.theorem, found.exact("PyBounds.dot_exact"), found.dot_input_error)
        return _tightest(found, budget, replay)


def total(step: Step, x: Enclosure, dtype: str | None = None) -> Enclosure:
    """The sum along the last axis, which stays with size 1. `x` holds values of `dtype`, if that is given."""
    return total_of_stretches(step, [x], dtype)


def total_of_stretches(
    step: Step, stretches: Iterable[Enclosure], dtype: str | None = None, length: int | None = None
) -> Enclosure:
    if integer := integer_width(step, [dtype]):
        found = measure_sum(step, Summation.of(step.checker), stretches, dtype, length)
        return _exact_or_unknown(found, "PyBounds.sum_exact", integer)
    summation = Summation.of(step.kernel)
    replay = Replay.if_declared(step, summation, products=False)
    found = measure_sum(step, summation, stretches, dtype, length, replay)
    return _tightest(found, sum_budget(found, dtype), replay)


def sum_budget(found: Measured, dtype: str | None) -> Array:
    """For sums, in any order, of values of `dtype` if that is given."""
    step, acc = found.step, found.summation.acc
    # Values of the accumulator's format enter unrounded, and their sums lose nothing to gradual underflow.
    held = dtype is not None and is_float(dtype) and acc.format.holds(step.format(dtype))
    kept = held and found.totals.from_a is None
    known = {"eta": 0} if kept and not acc.flush else {}
    exact = found.exact("PyBounds.sum_exact")
    return found.budget("PyBounds.sum_any_order", exact, found.sum_input_error, first=int(not kept), **known)


def measure_sum(
    step: Step,
    summation: Summation,
    stretches: Iterable[Enclosure],
    dtype: str | None,
    length: int | None,
    replay: Replay | None = None,
) -> Measured:
    """A sum is measured as a product with a column of ones."""

    def pair(x: Enclosure) -> tuple[Operand, Operand]:
        ones = step.xp.ones((x.value.shape[-1], 1), dtype=step.xp.float64, device=step.device)
        return read_term(step, x, summation, dtype), read_exactly(step, Enclosure(ones))

    return Measured(step, summation, measure_all(step, summation, map(pair, stretches), length, replay))


def measure_all(
    step: Step,
    summation: Summation,
    stretches: Iterable[tuple[Operand, Operand]],
    length: int | None,
    replay: Replay | None = None,
) -> Totals:
    stretches = replay.following(stretches) if replay else stretches
    parts = (measure(step, a, b, summation, length) for a, b in stretches)
    return reduce(lambda first, second: first.joined(second, step.xp), parts)


def integer_width(step: Step, dtypes: Sequence[str | None]) -> int | None:
    """The bits of an integer accumulator, which is the default for integers; None for a floating one."""
    acc = step.arithmetic.declared.acc
    if acc is None and all(dtype and not is_float(dtype) for dtype in dtypes):
        acc = "int64"
    if acc in _INTEGER_WIDTHS and any(dtype and is_float(dtype) for dtype in dtypes):
        raise UsageError(f"{step.node.op}: an {acc} accumulator cannot add floating-point operands.")
    return _INTEGER_WIDTHS.get(acc)


def _tightest(found: Measured, budget: Array, replay: Replay | None) -> Enclosure:
    """A declared order is one of all orders, so both bounds hold."""
    known = found.totals.value, budget
    return found.enclosure(*(replay.tighter(*known) if replay else known))


def _exact_or_unknown(found: Measured, rule: str, width: int) -> Enclosure:
    exact = found.exact(rule, width=width, least_quantum=1, quantum=_whole(found))
    enclosure = Enclosure(found.totals.value, found.zero_where(exact, math.inf))
    step, specials = found.step, found.totals.specials
    if step.context.computed_on:
        # The arithmetic that follows converts the integer to floating point first.
        enclosure = cut_to(step, enclosure, step.rounder())
    return specials.apply(step, enclosure) if specials else enclosure


def _whole(found: Measured) -> Array | None:
    """An integer accumulator has no exponent to make use of a coarser quantum."""
    return None if found.totals.quantum is None else found.totals.quantum.clip(None, 1.0)
