"""Gradients of reductions and of matrix products."""

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.graph.description import Description
from pybounds.ops.selection import where
from pybounds.ops.structure import broadcast_to, reshape, transpose


def _unreduced(back: Backward, x: Description) -> Description:
    """`x`, which has the result's shape, with an axis of size one for each that was reduced."""
    axes = back.params["axis"]
    return reshape(x, [1 if axis in axes else size for axis, size in enumerate(back.inputs[0].shape)])


@gradient("sum")
def _sum(back: Backward) -> Gradients:
    return (broadcast_to(_unreduced(back, back.grad), back.inputs[0].shape),)


@gradient("mean")
def _mean(back: Backward) -> Gradients:
    (x,) = back.inputs
    count = x.size // max(1, back.node.size)
    return (broadcast_to(_unreduced(back, back.grad) / count, x.shape),)


@gradient("max")
@gradient("min")
def _extreme(back: Backward) -> Gradients:
    """Elements that tie share the gradient evenly, as in JAX and in `torch.amax`."""
    winners = back.inputs[0] == _unreduced(back, back.node)
    count = _unreduced(back, where(winners, 1, 0).sum(back.params["axis"]))
    # However uncertain the winners are, there is one.
    return (where(winners, _unreduced(back, back.grad) / where(count <= 1, 1, count), 0),)


@gradient("matmul")
def _matmul(back: Backward) -> Gradients:
    a, b, *bias = back.inputs
    left = reshape(a, (1, *a.shape)) if a.ndim == 1 else a
    right = reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
    batch = back.node.shape[: back.node.ndim - (a.ndim > 1) - (b.ndim > 1)]
    grad = reshape(back.grad, (*batch, left.shape[-2], right.shape[-1]))
    return (
        reshape(_product(back, grad, right.mT, left.shape), a.shape) if back.wanted[0] else None,
        reshape(_product(back, left.mT, grad, right.shape), b.shape) if back.wanted[1] else None,
        *(back.summed(back.grad, 2) for _ in bias),
    )


def _product(back: Backward, x: Description, y: Description, shape: tuple[int, ...]) -> Description:
    """`x @ y`, summed over the batch axes that `shape` lacks."""
    product = x @ y
    padded = (1,) * (product.ndim - len(shape)) + shape
    shared = [axis for axis, size in enumerate(padded) if size != product.shape[axis]]
    if not shared:
        return product
    if back.eager_dtype and len(shape) > 2:
        # A framework makes a product for each batch and stores it, unless the operand is one matrix.
        return back.inner(product).sum(tuple(shared))
    # One sum over the batch and the inner axis together holds every order of doing the two.
    batch = product.shape[:-2]
    kept = [axis for axis in range(len(batch)) if axis not in shared]
    rows, columns, sizes = len(batch), len(batch) + 1, [batch[axis] for axis in kept]
    x = transpose(broadcast_to(x, (*batch, *x.shape[-2:])), [*kept, rows, *shared, columns])
    y = transpose(broadcast_to(y, (*batch, *y.shape[-2:])), [*kept, *shared, rows, columns])
    return reshape(x, (*sizes, shape[-2], -1)) @ reshape(y, (*sizes, -1, shape[-1]))
