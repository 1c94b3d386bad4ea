"""Which step of a description contributes most to one element's bound."""

import bisect
import math
from functools import cache

from pybounds.graph.evaluator import Evaluation
from pybounds.judge.comparison import Comparison

_MOST_STEPS_TRIED = 12


def widest_step(comparison: Comparison, index: tuple[int, ...]) -> str | None:
    """The steps are made flawless one after another, and the one that takes most off the bound is named."""
    nodes = [step.node for step in comparison.evaluation.steps]
    rounding = [place for place, step in enumerate(comparison.evaluation.steps) if step.primitive.theorem]
    if len(rounding) < 2:
        return nodes[rounding[0]].op if rounding else None

    @cache
    def budget(flawless: int) -> float:
        evaluation = Evaluation(
            comparison.root,
            comparison.arithmetic,
            backend=comparison.backend,
            proofs=comparison.proofs,
            flawless=nodes[: rounding[flawless - 1] + 1] if flawless else (),
        )
        with evaluation.running():
            found = evaluation.enclose(tuple(slice(at, at + 1) for at in index)).budget
            return found if isinstance(found, float) else float(found.max())

    places = range(len(rounding))
    if len(rounding) <= _MOST_STEPS_TRIED and math.isfinite(budget(0)):
        widest = max(places, key=lambda place: budget(place) - budget(place + 1))
    else:
        # A step that gives more than half of the bound is the one at which half of it is gone.
        widest = min(
            bisect.bisect(places, False, key=lambda place: budget(place + 1) < budget(0) / 2), places[-1]
        )
    return f"{nodes[rounding[widest]].op} (step {widest + 1} of {len(rounding)})"
