"""Gradients of softmax, log-softmax, log-sum-exp and cross-entropy."""

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.selection.spec import where
from pybounds.ops.softmax.cross_entropy import factor, labels
from pybounds.ops.softmax.spec import recovered
from pybounds.proofs.store import load


def _narrow(back: Backward, x: Description) -> Description:
    """An inner value of a kernel that works in the format of its saved output, as PyTorch's do on a GPU."""
    return cast(x, back.saved_dtype) if back.saved_dtype else back.inner(x)


def _row_sum(back: Backward, x: Description) -> Description:
    return back.inner(x.sum(back.params["axes"], keepdims=True))


def softmax_gradient(back: Backward) -> Gradients:
    weighted = _narrow(back, back.saved * back.grad)
    total = _row_sum(back, weighted)
    # Many kernels subtract before they multiply.
    return (back.unless_overflow(weighted - back.inner(back.saved * total), "sum", back.grad, total),)


def log_softmax_gradient(back: Backward) -> Gradients:
    probability = recovered(back.inputs[0], back.params["axes"], logs=None, saved=back.saved_dtype)
    return (back.grad - back.inner(back.inner(probability) * _row_sum(back, back.grad)),)


def logsumexp_gradient(back: Backward) -> Gradients:
    x, axes = back.inputs[0], back.params["axes"]
    probability = recovered(x, axes, logs=back.saved_dtype, saved=back.saved_dtype)
    grad = back.grad.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return (_narrow(back, probability) * grad,)


def cross_entropy_gradient(back: Backward) -> Gradients:
    (logits, target), axis, smoothing = back.inputs, back.params["axis"], back.params["label_smoothing"]
    column = [1 if at == axis else size for at, size in enumerate(logits.shape)]
    ignored, scaling = back.params["ignore_index"], load().count("scalingRoundings")
    counted = (target == target if ignored is None else target != ignored).reshape(column)
    scale = back.grad.reshape(column) if back.params["reduction"] == "none" else back.grad
    scale = factor(scale / counted.sum(), scaling) if back.params["reduction"] == "mean" else factor(scale, 0)
    if smoothing:
        hit = factor(scale * (1 - smoothing), load().count("complementRoundings"))
        spread = factor(scale * (smoothing / logits.shape[axis]), scaling)
        wanted = intermediate(where(labels(back.node), hit, 0.0) + spread)
        scale = factor(hit + spread * logits.shape[axis], scaling)
    else:
        wanted = where(labels(back.node), scale, 0.0)
    # The probability stays in `acc` unless `intermediates` is declared, whatever the loss is stored in:
    # where it is near 1, rounding it before 1 is subtracted loses the whole gradient.
    predicted = intermediate(recovered(logits, (axis,), logs=None, saved=None)) * scale
    return where(counted, intermediate(predicted) - wanted, 0.0), None
