"""Gradients of arithmetic, choices and casts."""

import numpy as np

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.graph.description import Description, tensor
from pybounds.ops.casts import cast, intermediate, stored_dtype
from pybounds.ops.selection import is_nan, where


def _each(back: Backward, *parts: Description | None) -> Gradients:
    """Gradients with the result's shape, each brought to the shape of its input."""
    return [
        back.summed(part, index) if back.wanted[index] and part is not None else None
        for index, part in enumerate(parts)
    ]


@gradient("add")
def _add(back: Backward) -> Gradients:
    return _each(back, back.grad, back.grad)


@gradient("subtract")
def _subtract(back: Backward) -> Gradients:
    first, second = _each(back, back.grad, back.grad)
    return first, None if second is None else -second


@gradient("multiply")
def _multiply(back: Backward) -> Gradients:
    x, y = back.inputs
    return _each(back, back.grad * y, back.grad * x)


@gradient("divide")
def _divide(back: Backward) -> Gradients:
    x, y = back.inputs
    return _each(back, back.grad / y, -back.grad * back.inner(back.inner(x / y) / y))


@gradient("negative")
def _negative(back: Backward) -> Gradients:
    return (-back.grad,)


@gradient("abs")
def _abs(back: Backward) -> Gradients:
    (x,) = back.inputs
    return (where(x > 0, back.grad, where(x < 0, -back.grad, 0)),)


@gradient("maximum")
@gradient("minimum")
def _extreme(back: Backward) -> Gradients:
    x, y = back.inputs
    larger, smaller = (x, y) if back.node.op == "maximum" else (y, x)

    # At a NaN, some kernels pass the gradient on and others do not.
    grad = where(is_nan(back.node), where(tensor(np.True_, error=1), back.grad, 0), back.grad)

    def share(wins: Description, loses: Description, tie: float) -> Description:
        if tie == 0:
            return where(wins <= loses, 0, grad)
        return where(wins < loses, 0, grad if tie == 1 else where(x == y, grad * tie, grad))

    tie = back.params["tie"]
    return _each(back, share(larger, smaller, tie), share(smaller, larger, 1 - tie))


@gradient("where")
def _where(back: Backward) -> Gradients:
    condition = back.inputs[0]
    return _each(back, None, where(condition, back.grad, 0), where(condition, 0, back.grad))


@gradient("either")
def _either(back: Backward) -> Gradients:
    return back.grad, None


@gradient("cast")
def _cast(back: Backward) -> Gradients:
    """A value's gradient may be held in the value's own format. The rounding itself has no slope."""
    format = back.params["format"]
    if format is None:
        return (intermediate(back.grad),)
    # No framework keeps a gradient in an 8-bit format just because the value is in one.
    plain = stored_dtype(back.grad) == format or format not in ("float16", "bfloat16", "float32")
    return (back.grad if plain else cast(back.grad, format),)
