"""What a comparison could not have seen, and what its error looks like. None of it decides a verdict."""

import math

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.backend import Backend
from pybounds.judge.comparison import Comparison
from pybounds.judge.corner import Corner
from pybounds.rules.summation import Summation

_FAR_ABOVE = 10


def blind_spots(comparison: Comparison) -> list[str]:
    """Faults that would have passed too, tried on a corner of the output."""
    if not Corner.applies(comparison.root):
        return []
    with Backend().ieee():
        corner, unseen = Corner(comparison), []
        tf32 = get_format("tf32", comparison.proofs)
        cut = corner.result(lambda x: round_to(x, tf32))
        cuts = comparison.root.traits.product and comparison.evaluation.steps[-1].arithmetic.operands is None
        if cuts and not np.array_equal(cut, corner.result(), equal_nan=True) and corner.would_pass(cut):
            unseen.append("operands cut to TF32")
        # One element loses a term of middling size.
        terms, short = corner.a[0] * corner.b[:, 0], corner.result()
        if (terms := terms[terms != 0]).size:
            short[0] -= terms[np.argsort(abs(terms))[terms.size // 2]]
            unseen += ["a lost term"] * corner.would_pass(short)
    if not unseen:
        return []
    return [
        f"On these inputs, {' or '.join(unseen)} would have passed too. "
        "pybounds.probe chooses inputs that show such faults."
    ]


def unusual_error(comparison: Comparison) -> list[str]:
    """Compares the error with a random walk of the declared roundings, and any lean that they may have."""
    format = comparison.store.format
    if format is None or not Corner.applies(comparison.root):
        return []
    step = comparison.evaluation.steps[-1]
    dtypes = [x.dtype for x in comparison.root.inputs[:2]] if comparison.root.traits.product else []
    summation = Summation.of(step.kernel, *dtypes)
    with Backend().ieee():
        corner = Corner(comparison)
        exact, length = corner.result(), corner.length
        size = np.sqrt(exact**2 + corner.result(np.square) - corner.bias)
        leaning = float(summation.cut) + float(summation.acc.u) * summation.acc.directed
        once = [
            r.u
            for r in (
                summation.partials,
                step.arithmetic.operands and step.rounder(step.arithmetic.operands, directed=True),
            )
            if r
        ]
        relative = (
            float(summation.acc.u) * math.sqrt(length)
            + leaning * length / 2
            + float(sum(once)) * math.sqrt(max(1, summation.passes))
        )
        usual = relative * size + comparison.store.reach(exact, np) + length * float(summation.acc.eta)
        # Equal terms make every rounding lean one way, which is no fault.
        varied = len(np.unique(corner.a[0] * corner.b[:, 0])) > min(length, 256) // 4
        factor = float(np.median(abs(corner.out - exact) / usual))
    if not (varied and factor > _FAR_ABOVE) or (
        summation.acc.flush and np.any(size < summation.acc.format.min_normal * 2**24)
    ):
        return []
    return [
        f"The error is inside the bound, but by estimate {factor:.0f} times what the declared "
        "arithmetic usually gives. pybounds.probe can tell whether that is a fault."
    ]


def lost_terms(comparison: Comparison, at: tuple[int, ...]) -> str | None:
    """Whether the output near a failure lacks its last terms, or has one term lost or doubled."""
    if not Corner.applies(comparison.root):
        return None
    with Backend().ieee():
        corner = Corner(comparison, at)
        if len(corner.out) * corner.length > 2**23:
            return None
        error, terms = corner.out - corner.result(), corner.terms()
        # Zeros would fit the loss of every term, but so would a small result that was rounded away.
        if not np.isfinite(error).all() or np.count_nonzero(error) < 3 or not corner.out.any():
            return None
        tails = np.cumsum(terms[:, ::-1], axis=1)
        guesses = {
            "the last {count} of its {length} terms are missing: a K tail": -tails,
            "term {place} is missing": -terms,
            "term {place} is added twice": terms,
        }
        for text, effects in guesses.items():
            left = np.linalg.norm(error[:, None] - effects, axis=0)
            if left.min() < np.linalg.norm(error) / 8:
                place = int(left.argmin())
                guess = text.format(count=place + 1, place=place, length=corner.length)
                return f"Near the worst element, the output looks as if {guess}."
    return None
