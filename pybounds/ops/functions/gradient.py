"""Gradients of the elementwise functions, as PyTorch and the usual fused kernels compute them."""

import math

from pybounds.graph.backward import Backward
from pybounds.graph.description import Description
from pybounds.ops.casts import intermediate
from pybounds.ops.functions.activations import GELU_CUBIC, GELU_SCALE, cancelling_tanh, sigmoid
from pybounds.ops.functions.elementary import cos, erf, exp, sin
from pybounds.ops.selection.spec import either, minimum, where


def exp_gradient(back: Backward, x: Description) -> Description:
    return back.grad * back.saved


def exp2_gradient(back: Backward, x: Description) -> Description:
    return back.inner(back.grad * back.saved) * math.log(2)


def expm1_gradient(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(back.saved + 1)


def log_gradient(back: Backward, x: Description) -> Description:
    return back.grad / x


def log1p_gradient(back: Backward, x: Description) -> Description:
    return back.grad / back.inner(x + 1)


def sqrt_gradient(back: Backward, x: Description) -> Description:
    # A kernel may halve last.
    found = back.grad / (2 * back.saved)
    return back.unless_overflow(found, "sum", found, found)


def rsqrt_gradient(back: Backward, x: Description) -> Description:
    y = back.saved
    return back.inner(-0.5 * back.grad) * back.inner(back.inner(y * y) * y)


def reciprocal_gradient(back: Backward, x: Description) -> Description:
    return -back.grad * back.inner(back.saved * back.saved)


def sin_gradient(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(cos(x))


def cos_gradient(back: Backward, x: Description) -> Description:
    return -back.grad * back.inner(sin(x))


def erf_gradient(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(2 / math.sqrt(math.pi) * back.inner(exp(-back.inner(x * x))))


def tanh_gradient(back: Backward, x: Description) -> Description:
    return back.grad * back.inner(1 - back.inner(back.saved * back.saved))


def sigmoid_gradient(back: Backward, x: Description) -> Description:
    y = back.saved
    return back.inner(back.grad * back.inner(1 - y)) * y


def silu_gradient(back: Backward, x: Description) -> Description:
    gate = intermediate(sigmoid(x))
    found = intermediate(back.grad * gate) * intermediate(1 + intermediate(x * intermediate(1 - gate)))
    return back.unless_overflow(found, "product", back.grad, x)


def gelu_gradient(back: Backward, x: Description) -> Description:
    gate = 0.5 * intermediate(1 + intermediate(erf(intermediate(x * math.sqrt(0.5)))))
    density = intermediate(intermediate(exp(-0.5 * intermediate(x * x))) * (1 / math.sqrt(2 * math.pi)))
    return back.unless_overflow(
        back.grad * intermediate(gate + intermediate(x * density)), "product", back.grad, x
    )


def gelu_tanh_gradient(back: Backward, x: Description) -> Description:
    keep = intermediate
    square = keep(x * x)
    t = keep(cancelling_tanh(keep(GELU_SCALE * keep(x + keep(GELU_CUBIC * keep(square * x))))))
    slope = keep(GELU_SCALE * keep(1 + keep(3 * GELU_CUBIC * square)))
    found = back.grad * keep(0.5 * keep(1 + t) + keep(keep(0.5 * x * keep(1 - keep(t * t))) * slope))
    return back.unless_overflow(found, "product", back.grad, x)


def softplus_gradient(back: Backward, x: Description) -> Description:
    # PyTorch multiplies before it divides, and takes the function for the identity past the threshold.
    threshold = back.params["threshold"]
    grown = intermediate(exp(minimum(x, threshold)))
    ratio = where(x >= threshold, back.grad, back.grad * grown / intermediate(grown + 1))
    return either(back.grad * intermediate(sigmoid(x)), ratio)
