"""Which step of a description contributes most to one element's bound."""

import bisect
import math
from functools import cache

from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.judge.comparison import Comparison

_MOST_STEPS_TRIED = 12
_MOST_STEPS_BISECTED = 48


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
    if len(rounding) > _MOST_STEPS_BISECTED:
        widest = _half_way(comparison, index, [nodes[place] for place in rounding])
    elif len(rounding) <= _MOST_STEPS_TRIED and math.isfinite(budget(0)):
        widest = max(places, key=lambda place: budget(place) - budget(place + 1))
    else:
        # A step that gives more than half of the bound is the one at which half of it is gone.
        widest = min(
            bisect.bisect(places, False, key=lambda place: budget(place + 1) < budget(0) / 2), places[-1]
        )
    return f"{nodes[rounding[widest]].op} (step {widest + 1} of {len(rounding)})"


def _half_way(comparison: Comparison, index: tuple[int, ...], steps: list[Description]) -> int:
    """In one evaluation: the first step whose bound, beside its values, is half of the last step's."""
    relative: dict[int, float] = {}

    class Watched(Evaluator):
        def finished(self, step: Step, tile: Tile, found: Enclosure) -> Enclosure:
            if id(step.node) not in relative and not found.exact:
                budget = found.budget if isinstance(found.budget, float) else float(found.budget.max())
                size = float(abs(found.value).max())
                relative[id(step.node)] = budget / size if 0 < size < math.inf else 0.0
            return found

    watched = Watched(comparison.backend, comparison.proofs)
    evaluation = Evaluation(comparison.root, comparison.arithmetic, evaluator=watched)
    with evaluation.running():
        evaluation.enclose(tuple(slice(at, at + 1) for at in index))
    widths = [relative.get(id(node), 0.0) for node in steps]
    return next(place for place, width in enumerate(widths) if not width < widths[-1] / 2)
