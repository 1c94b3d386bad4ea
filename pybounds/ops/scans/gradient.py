"""Gradients of running sums and of products."""

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description
from pybounds.ops.scans.spec import cumprod, cumsum
from pybounds.ops.selection.spec import where


def _suffix_sums(x: Description) -> Description:
    return cumsum(x[..., ::-1])[..., ::-1]


def cumsum_gradient(back: Backward) -> Gradients:
    return (_suffix_sums(back.grad),)


def prod_gradient(back: Backward) -> Gradients:
    (x,) = back.inputs
    before, after = cumprod(x, exclusive=True), cumprod(x[..., ::-1], exclusive=True)[..., ::-1]
    others = where(x == 0, back.inner(before) * back.inner(after), back.saved / x)
    return (back.grad * back.inner(others),)


def cumprod_gradient(back: Backward) -> Gradients:
    """Products are divided by the factor. Of zeros, only the first has a gradient: that of a one there."""
    (x,) = back.inputs
    first_zero = (x == 0) & (cumsum(where(x == 0, 1, 0)) < 1.5)

    def downstream(products: Description) -> Description:
        return back.inner(_suffix_sums(back.inner(back.grad * products)))

    at_zero = where(first_zero, downstream(back.inner(cumprod(where(first_zero, 1, x)))), 0)
    return (where(x == 0, at_zero, downstream(back.saved) / x),)
