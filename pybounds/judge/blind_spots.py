"""What a comparison could not have seen. It never decides a verdict."""

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.backend import Backend
from pybounds.judge.comparison import Comparison
from pybounds.judge.corner import Corner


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
