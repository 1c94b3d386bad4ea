"""Gradients of softmax, log-softmax, log-sum-exp and cross-entropy."""

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.graph.description import Description
from pybounds.ops.casts import cast
from pybounds.ops.softmax import recovered


def _narrow(back: Backward, x: Description) -> Description:
    """An inner value of a kernel that works in the format of its saved output, as PyTorch's do on a GPU."""
    return cast(x, back.saved_dtype) if back.saved_dtype else back.inner(x)


def _row_sum(back: Backward, x: Description) -> Description:
    return back.inner(x.sum(back.params["axes"], keepdims=True))


@gradient("softmax")
def _softmax(back: Backward) -> Gradients:
    weighted = _narrow(back, back.saved * back.grad)
    return (weighted - back.inner(back.saved * _row_sum(back, weighted)),)


@gradient("log_softmax")
def _log_softmax(back: Backward) -> Gradients:
    probability = recovered(back.inputs[0], back.params["axes"], logs=None, saved=back.saved_dtype)
    return (back.grad - back.inner(back.inner(probability) * _row_sum(back, back.grad)),)


@gradient("logsumexp")
def _logsumexp(back: Backward) -> Gradients:
    x, axes = back.inputs[0], back.params["axes"]
    probability = recovered(x, axes, logs=back.saved_dtype, saved=back.saved_dtype)
    grad = back.grad.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return (_narrow(back, probability) * grad,)
