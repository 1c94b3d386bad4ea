"""Notices a fast algorithm that mixes neighbouring inputs. It never changes the verdict."""

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import to_numpy
from pybounds.judge.comparison import Comparison
from pybounds.judge.interval import examine
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import Status

_MOST_TILES = 4
_TRANSFORM_ROUNDINGS = 2**8
"""A transform's errors are taken to look like at most so many roundings of the largest output."""
_LEAK_ROUNDINGS = 2**4
"""The same, in the output's own format, for what reaches an element that should be zero."""


def mixed_errors(comparison: Comparison, tally: Tally) -> str | None:
    """Notices errors that follow the size of the largest outputs, not that of each element's own terms."""
    advice = {
        step: step.primitive.mixing and step.primitive.mixing(step.node)
        for step in comparison.evaluation.steps
    }
    steps = [step for step, text in advice.items() if text]
    if not steps or (format := comparison.store.format) is None:
        return None
    largest, excess, leaks = 0.0, 0.0, False
    with comparison.evaluation.running():
        xp = comparison.backend.xp
        for tile in tally.failing_tiles[:_MOST_TILES]:
            actual = comparison.backend.widen(comparison.out[tile])
            found = examine(actual, comparison.evaluation.enclose(tile), comparison.store, xp)
            exact, low, high = (to_numpy(x) for x in (found.exact, found.low, found.high))
            failing = to_numpy(found.status) >= Status.MISMATCH
            largest = max(largest, abs(exact[np.isfinite(exact)]).max(initial=0))
            error = abs(to_numpy(actual) - exact) - ulp(exact, format)
            excess = float(np.max(error[failing], initial=excess))
            leaks = leaks or bool(np.any(failing & (low == 0) & (high == 0)))
    comparison.evaluation.forget()
    limit = _TRANSFORM_ROUNDINGS * steps[-1].arithmetic.acc.rounder().u
    if leaks:
        limit = max(limit, _LEAK_ROUNDINGS * format.rounder().u)
    if not 0 < excess <= limit * largest:
        return None
    spread = ", and some reach elements that must be zero" if leaks else ""
    return f"The errors are about {excess / largest:.1g} of the largest output{spread}. {advice[steps[-1]]}"
