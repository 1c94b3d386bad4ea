"""A hypothesis is the spec with one mistake made in it. It is kept only if the outputs then agree."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.diagnose.evidence import Evidence, Hint, Judged
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description

Edit = Callable[[Description], Description]

_WORK, _WORK_PER_STEP, _MOST_TRIED = 6 * 10**7, 20_000, 160
_NEARLY, _MANY = 24, 32
SPARED = 0.15
"""The share of the wrong elements that may stay so. A shift, for one, reads anything at its edge."""


@dataclass(frozen=True)
class Hypothesis:
    hint: Hint
    edits: Mapping[int, Edit]
    """By index in `Evidence.nodes`."""
    unaffected: tuple[slice, ...] | None = None
    """A part of the output that the edit changes and the fault would not."""
    local: bool = False
    """Only the wrong elements have this fault."""
    may_widen: bool = True
    """False for an edit that could explain an error just by admitting more."""


def affordable(evidence: Evidence) -> int:
    """How many hypotheses may be tried: each costs an evaluation."""
    work = sum(node.size + _WORK_PER_STEP * bool(node.inputs) for node in evidence.nodes)
    return min(_MOST_TRIED, _WORK // work)


def of_values(change: Callable[[Array], Array]) -> Edit:
    """An edit of an input's values, which it gets in float64."""

    def edit(leaf: Description) -> Description:
        changed = np.asarray(change(to_numpy(leaf.array).astype(np.float64)))
        return replace(leaf, array=changed, shape=changed.shape, error=0.0)

    return edit


def judged_under(evidence: Evidence, edits: Mapping[int, Edit]) -> Judged | None:
    """None if the edited spec makes no sense."""
    copies: dict[int, Description] = {}
    try:
        for at, node in enumerate(evidence.nodes):
            inputs = tuple(copies[id(x)] for x in node.inputs)
            copy = (
                node
                if all(x is y for x, y in zip(inputs, node.inputs, strict=True))
                else replace(node, inputs=inputs)
            )
            copies[id(node)] = edits[at](copy) if at in edits else copy
        root = copies[id(evidence.root)]
        return evidence.judge(root, evidence.arithmetic) if root.shape == evidence.root.shape else None
    except (
        Refusal,
        UsageError,
        ArithmeticError,
        AssertionError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ):
        return None  # No op has checked the edited parameters, so any of these means that they are illegal.


def first_confirmed(hypotheses: Iterable[Hypothesis], evidence: Sequence[Evidence]) -> Hint | None:
    """The first of `evidence` has wrong elements. The others are of the same spec, on other inputs."""
    others = [each for each in evidence[1:] if len(each.nodes) == len(evidence[0].nodes)]
    for hypothesis in hypotheses:
        if all(_agrees(hypothesis, each) for each in [evidence[0], *others]):
            return hypothesis.hint
    return None


def _agrees(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    before = evidence.seen
    counted = before.wrong.copy() if hypothesis.local else np.ones(before.wrong.shape, bool)
    if hypothesis.unaffected and evidence.is_whole:
        counted[hypothesis.unaffected] = False
    if hypothesis.local and not counted.any():
        return True
    after = judged_under(evidence, hypothesis.edits)
    if after is None or (
        not hypothesis.may_widen and np.mean(after.allowance > 1.5 * before.allowance) > 0.5
    ):
        return False
    return cures(before, after, counted)


def cures(before: Judged, after: Judged, counted: Values = True, spared: float = SPARED) -> bool:
    """Whether the output is closer to `after`'s exact values, and no longer outside their intervals."""
    wrong = before.wrong & counted
    count, left = np.count_nonzero(wrong), np.count_nonzero(after.wrong & counted)
    if not count:  # The bound may be too blunt to object, but the error must not grow.
        return not left and _size(after.error * counted) <= 1.1 * _size(before.error * counted)
    cured = wrong & ~after.wrong
    # An edit may imitate a fault only nearly, as a zero does a term that a variance has lost.
    finite = not ((before.wrong | after.wrong) & ~np.isfinite(after.actual - after.exact)).any()
    if (
        spared >= SPARED
        and finite
        and count > _MANY
        and _size(after.error * counted) <= _size(before.error * counted) / _NEARLY
    ):
        return True
    if left > spared * count or np.count_nonzero(cured & after.sharp) < count / 4:
        return False
    return _size(after.error * cured) <= _size(before.error * cured) / (1.5 if left else 1.1)


def _size(error: Array) -> float:
    with np.errstate(all="ignore"):
        return float(abs(error).sum())
