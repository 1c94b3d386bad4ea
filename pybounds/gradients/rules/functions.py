"""Gradients of the elementwise functions, as PyTorch and the usual fused kernels compute them."""

import math
from collections.abc import Callable

from pybounds.gradients.backward import Backward, gradient
from pybounds.graph.description import Description
from pybounds.ops.casts import intermediate
from pybounds.ops.functions.activations import GELU_CUBIC, GELU_SCALE, cancelling_tanh, sigmoid
from pybounds.ops.functions.elementary import cos, erf, exp, sin
from pybounds.ops.selection import either, minimum, where

Formula = Callable[[Backward, Description], Description]


def _rule(op: str) -> Callable[[Formula], None]:
    """Registers a formula for the gradient of `x`, the only input."""

    def register(formula: Formula) -> None:
        gradient(op)(lambda back: (formula(back, back.inputs[0]),))

    return register


@_rule("exp")
def _exp(back: Backward, x: Description) -> Description:
    return back.grad * back.saved


@_rule("exp2")
def _exp2(back: Backward, x: Description) -> Description:
    return back.inner(back.grad * back.saved) * math.log(2)


@_rule("expm1")
def _expm1(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(back.saved + 1)


@_rule("log")
def _log(back: Backward, x: Description) -> Description:
    return back.grad / x


@_rule("log1p")
def _log1p(back: Backward, x: Description) -> Description:
    return back.grad / back.inner(x + 1)


@_rule("sqrt")
def _sqrt(back: Backward, x: Description) -> Description:
    return back.grad / (2 * back.saved)


@_rule("rsqrt")
def _rsqrt(back: Backward, x: Description) -> Description:
    y = back.saved
    return back.inner(-0.5 * back.grad) * back.inner(back.inner(y * y) * y)


@_rule("reciprocal")
def _reciprocal(back: Backward, x: Description) -> Description:
    return -back.grad * back.inner(back.saved * back.saved)


@_rule("sin")
def _sin(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(cos(x))


@_rule("cos")
def _cos(back: Backward, x: Description) -> Description:
    return -back.grad * back.inner(sin(x))


@_rule("erf")
def _erf(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(2 / math.sqrt(math.pi) * back.inner(exp(-back.inner(x * x))))


@_rule("tanh")
def _tanh(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(1 - back.inner(back.saved * back.saved))


@_rule("sigmoid")
def _sigmoid(back: Backward, x: Description) -> Description:
    y = back.saved
    return back.inner(back.grad * back.inner(1 - y)) * y


@_rule("silu")
def _silu(back: Backward, x: Description) -> Description:
    gate = intermediate(sigmoid(x))
    return intermediate(back.grad * gate) * intermediate(1 + intermediate(x * intermediate(1 - gate)))


@_rule("gelu")
def _gelu(back: Backward, x: Description) -> Description:
    gate = 0.5 * intermediate(1 + intermediate(erf(intermediate(x * math.sqrt(0.5)))))
    density = intermediate(intermediate(exp(-0.5 * intermediate(x * x))) * (1 / math.sqrt(2 * math.pi)))
    return back.grad * intermediate(gate + intermediate(x * density))


@_rule("gelu_tanh")
def _gelu_tanh(back: Backward, x: Description) -> Description:
    keep = intermediate
    square = keep(x * x)
    t = keep(cancelling_tanh(keep(GELU_SCALE * keep(x + keep(GELU_CUBIC * keep(square * x))))))
    slope = keep(GELU_SCALE * keep(1 + keep(3 * GELU_CUBIC * square)))
    return back.grad * keep(0.5 * keep(1 + t) + keep(keep(0.5 * x * keep(1 - keep(t * t))) * slope))


@_rule("softplus")
def _softplus(back: Backward, x: Description) -> Description:
    # PyTorch multiplies before it divides, and takes the function for the identity past the threshold.
    threshold = back.params["threshold"]
    grown = intermediate(exp(minimum(x, threshold)))
    ratio = where(x >= threshold, back.grad, back.grad * grown / intermediate(grown + 1))
    return either(back.grad * intermediate(sigmoid(x)), ratio)
