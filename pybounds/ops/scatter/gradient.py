"""Gradients of the scatters, as PyTorch has them."""

from pybounds.graph.backward import Backward, Gradients
from pybounds.ops.indexing.spec import take
from pybounds.ops.scatter.spec import scattered
from pybounds.ops.selection.spec import where


def sum_gradient(back: Backward) -> Gradients:
    indices = back.inputs[2:]
    return back.grad, take(back.grad, indices), *[None] * len(indices)


def product_gradient(back: Backward) -> Gradients:
    """The product of the other factors: by division, or for the only zero, that of the rest."""
    base, updates, *indices = back.inputs
    zeros = scattered("scatter_add", where(base == 0, 1, 0), indices, where(updates == 0, 1, 0), base.shape)
    rest = scattered(
        "scatter_multiply", where(base == 0, 1, base), indices, where(updates == 0, 1, updates), base.shape
    )
    at_zero, elsewhere = (
        where(zeros < 1.5, back.inner(back.grad * back.inner(rest)), 0),
        back.inner(back.grad * back.saved),
    )
    return (
        where(base == 0, at_zero, elsewhere / base),
        where(updates == 0, take(at_zero, indices), take(elsewhere, indices) / updates),
        *[None] * len(indices),
    )


def pick_gradient(back: Backward) -> Gradients:
    """As in PyTorch: equal winners share the gradient, and each plain write gets all of it."""
    base, updates, *indices = back.inputs
    if back.params["keep"] == "any":
        kept = scattered("scatter_pick", back.grad, indices, 0.0, base.shape, keep="any")
        return kept, take(back.grad, indices), *[None] * len(indices)
    # An element equals the winner just if it does not trail the best of all, which is as close a call.
    wins = base == back.node, updates == take(back.node, indices)
    share = back.grad / scattered(
        "scatter_add", where(wins[0], 1, 0), indices, where(wins[1], 1, 0), base.shape
    )
    return where(wins[0], share, 0), where(wins[1], take(share, indices), 0), *[None] * len(indices)
