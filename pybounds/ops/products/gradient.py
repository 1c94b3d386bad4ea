"""The gradient of a matrix product."""

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description
from pybounds.ops.structure.spec import broadcast_to, reshape, transpose


def matmul_gradient(back: Backward) -> Gradients:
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
