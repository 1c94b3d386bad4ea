"""Hypotheses that the output is the exact result scaled, offset or moved. They take no evaluation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.rounding import binade
from pybounds.arrays.convert import Array
from pybounds.diagnose.evidence import Evidence, Hint, Judged
from pybounds.diagnose.hypotheses import SPARED, cures
from pybounds.diagnose.mistakes import moves
from pybounds.diagnose.relaxations import store_error

_FEWEST_VALUES, _BEYOND_CHANCE = 4, 4


def whole_output(evidence: Sequence[Evidence]) -> Iterator[Hint]:
    """One change to the exact result that gives the output, on every input. The first has wrong elements."""
    seen = [each.seen for each in evidence]

    def gives(change: Callable[[Judged], tuple[Array, Array]], spared: float = 0.02) -> bool:
        return all(cures(each, _beside(each, *change(each)), spared=spared) for each in seen)

    def stored(each: Judged) -> Array:
        """An allowance has the store's error only at the smaller of the actual and the exact value."""
        return store_error(next(output for output in evidence if output.seen is each))

    if not np.isfinite(seen[0].actual - seen[0].exact)[seen[0].wrong].all():
        return
    if (share := _common(seen, lambda each: each.exact)) is not None:
        factor = 1 + share
        if gives(
            lambda each: (
                each.exact * factor,
                each.allowance * max(1, abs(factor)) + stored(each) * (abs(share) > 0.25),
            )
        ):
            size = f"1 {'+-'[share < 0]} {abs(share):.2g}" if abs(share) < 0.005 else f"{factor:.4g}"
            yield Hint("factor", f"Every element is {size} times its exact value: a wrong constant factor.")
    offset = _common(seen, lambda each: np.ones_like(each.exact))
    if offset and gives(lambda each: (each.exact + offset, each.allowance + abs(offset) * 2**-7)):
        yield Hint("offset", f"Every element is off by the same amount, {offset:.4g}.")
    alike = evidence[0].is_whole and len({each.exact.shape for each in seen}) == 1
    for words, move in moves(seen[0].exact.shape) if alike else ():
        if gives(lambda each: (move(each.exact), move(each.allowance) + stored(each)), SPARED):  # noqa: B023
            yield Hint("index", f"The output is the exact result {words}.")


def _beside(seen: Judged, exact: Array, allowance: Array) -> Judged:
    # An allowance is for the smaller of two values, which may lie across a power of two.
    slack = allowance * np.where(binade(seen.actual) == binade(seen.exact), 1.05, 2)
    wrong = ~(abs(seen.actual - exact) <= slack) & (np.isfinite(exact) | np.isfinite(seen.actual))
    return replace(
        seen, exact=exact, allowance=allowance, wrong=wrong & (seen.wrong | np.isfinite(seen.actual))
    )


def _common(seen: Sequence[Judged], basis: Callable[[Judged], Array]) -> float | None:
    """The multiple of `basis` that fits the errors best, if the most varied output shows it beyond chance."""
    varied = [each for each in seen if len(np.unique(abs(each.exact))) >= each.exact.size / 8]
    varied = (
        [max(varied, key=lambda each: len(np.unique(each.exact)))]
        if varied and varied[0].exact.size > 32
        else varied
    )
    columns = [
        np.stack([basis(x), x.actual - x.exact]).reshape(2, -1) / x.allowance.ravel() for x in varied or seen
    ]
    along, error = np.concatenate([each[:, np.isfinite(each).all(0)] for each in columns], axis=1)
    if (
        len(np.unique(np.concatenate([abs(each.exact).ravel() for each in seen]))) < _FEWEST_VALUES
        or not along.any()
    ):
        return None
    size = float(along @ error / (along @ along))
    left = np.linalg.norm(error - size * along) / math.sqrt(len(along))
    return (
        size
        if abs(size) * np.linalg.norm(along) > _BEYOND_CHANCE * left and any(x.actual.any() for x in seen)
        else None
    )
