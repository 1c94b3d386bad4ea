"""Looking at a description's enclosure directly, beside exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np

from pybounds import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arrays.convert import to_numpy
from pybounds.graph.evaluator import Evaluation
from pybounds.judge.compare import judge


def enclose(description, **declared):
    """The value and the budget of every element. The budget is infinite where there may be an overflow."""
    evaluation = Evaluation(description, Arithmetic(**{"profile": "ieee", **declared}))
    with evaluation.running():
        xp = evaluation.backend.xp
        found = evaluation.enclose().without_overflow(xp)
        value, budget = (to_numpy(xp.asarray(part, dtype=xp.float64)) for part in (found.value, found.budget))
    return value, np.broadcast_to(budget, value.shape)


def judged(out, expected, **declared):
    """`compare` without its search for hints, which is most of the time that a mismatch takes."""
    return judge(out, expected, Arithmetic(**declared), explain=False)


def rationals(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, np.float64))


def rounded(exact, format, to_integer=round, *, flush=False):
    """Rationals, rounded to a format with no upper limit."""
    format = get_format(format)

    def one(x):
        exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
        exponent -= abs(x) < Fraction(2) ** exponent
        step = Fraction(2) ** (max(exponent, format.min_exponent) + 1 - format.precision)
        result = to_integer(x / step) * step
        return Fraction(0) if flush and abs(result) < format.min_normal else result

    return np.vectorize(one, otypes=[object])(exact)


def share_used(computed, description, **declared):
    """The greatest share of its budget that any of the rationals `computed` uses."""
    worst = 0.0
    for held, value, budget in zip(
        *map(np.ravel, (computed, *enclose(description, **declared))), strict=True
    ):
        if math.isfinite(budget) and (error := abs(held - Fraction(value))):
            assert error <= Fraction(budget), f"{float(held)} is outside {value} ± {budget}"
            worst = max(worst, float(error / Fraction(budget)))
    return worst
