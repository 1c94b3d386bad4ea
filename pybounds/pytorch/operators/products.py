"""Matrix products and convolutions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pybounds.arrays.convert import is_torch
from pybounds.graph.description import Description
from pybounds.graph.registry import find_function
from pybounds.ops.einsum import einsum
from pybounds.ops.products.plain import matmul
from pybounds.ops.products.scaled import scaled_matmul
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import move_axis, transpose
from pybounds.pytorch.equations import contraction
from pybounds.pytorch.operators.table import Call, lowers
from pybounds.pytorch.recognise.attention import as_attention

_TOPIC = "Products"


@lowers(_TOPIC, "matmul vdot")
def _matmul(call: Call, x: Description, other: Description) -> Description:
    return as_attention(call, x, other, matmul(x, other))


@lowers(_TOPIC, "mm bmm _int_mm")
@lowers(_TOPIC, "mm.dtype bmm.dtype", implied="out_dtype")
def _mm(call: Call, x: Description, mat2: Description) -> Description:
    return _matmul(call, x, mat2)


@lowers(_TOPIC, "einsum", implied="path")
def _einsum(call: Call, equation: str, tensors: Sequence[Description]) -> Description:
    terms = contraction(equation, tuple(x.shape for x in tensors))
    if terms and {*"".join(terms)} == {*terms[-1]}:
        return _outer(tensors, terms)
    if len(tensors) > 2 or terms is None:
        return einsum(equation, *tensors)
    left, right, result = terms
    sizes = dict(zip(left + right, tensors[0].shape + tensors[1].shape, strict=True))
    batch = [label for label in result if label in left and label in right]
    summed = [label for label in left if label not in result]
    rows, columns = ([label for label in result if label not in other] for other in (right, left))

    def matrices(x: Description, own: str, first: list[str], second: list[str]) -> Description:
        shape = [math.prod(map(sizes.__getitem__, group)) for group in (*batch, first, second)]
        return transpose(x, [own.index(label) for label in batch + first + second]).reshape(shape)

    a, b = matrices(tensors[0], left, rows, summed), matrices(tensors[1], right, summed, columns)
    order = batch + rows + columns
    product = _matmul(call, a, b).reshape([sizes[label] for label in order])
    return transpose(product, [order.index(label) for label in result])


def _outer(tensors: Sequence[Description], terms: Sequence[str]) -> Description:
    """A product with no sum, in any order. It has the layout of the result, which the next step reads."""
    result, factors = terms[-1], []
    for x, own in zip(tensors, terms, strict=False):
        ordered = transpose(x, [own.index(label) for label in result if label in own])
        factors.append(ordered[tuple(slice(None) if label in own else None for label in result)])
    factors.sort(key=lambda x: x.size, reverse=True)
    return reduce(lambda a, b: (a * b).using(regroup=True) if len(factors) > 2 else a * b, factors)


@lowers(_TOPIC, "mv")
def _mv(_: Call, x: Description, vec: Description) -> Description:
    return matmul(x, vec)


@lowers(_TOPIC, "dot")
def _dot(_: Call, x: Description, tensor: Description) -> Description:
    return matmul(x, tensor)


@lowers(_TOPIC, "addmm addmm.dtype", implied="out_dtype")
def _addmm(
    _: Call, x: Description, mat1: Description, mat2: Description, beta: float, alpha: float
) -> Description:
    if beta == 0:
        return matmul(mat1, mat2) if alpha == 1 else matmul(mat1, mat2) * alpha
    bias = x if beta == 1 else x * beta
    return matmul(mat1, mat2, bias) if alpha == 1 else matmul(mat1, mat2) * alpha + bias


@lowers(_TOPIC, "addmv")
def _addmv(call: Call, x: Description, mat: Description, vec: Description, beta: float, alpha: float) -> Any:
    return _addmm(call, x, mat, vec, beta, alpha)


@lowers(_TOPIC, "baddbmm baddbmm.dtype", implied="out_dtype")
def _baddbmm(
    call: Call, x: Description, batch1: Description, batch2: Description, beta: float, alpha: float
) -> Any:
    return _addmm(call, x, batch1, batch2, beta, alpha)


@lowers(_TOPIC, "addbmm")
def _addbmm(
    call: Call, x: Description, batch1: Description, batch2: Description, beta: float, alpha: float
) -> Any:
    terms = len(batch1) * batch1.shape[2]
    a, b = move_axis(batch1, 0, 1).reshape(call.shape[0], terms), batch2.reshape(terms, call.shape[1])
    return _addmm(call, x, a, b, beta, alpha)


@lowers(_TOPIC, "_scaled_mm", implied="out_dtype")
def _scaled_mm(
    _: Call, x: Description, mat2: Description, scale_a: Description, scale_b: Description, bias: Any
) -> Description:
    return scaled_matmul(x, mat2, scale_a, scale_b, bias)


@lowers(_TOPIC, "linear")
def _linear(call: Call, x: Description, weight: Description, bias: Description | None) -> Description:
    own = call.traced(x) if x.array is None else x.array
    contiguous = own.is_contiguous() if is_torch(own) else own.flags.c_contiguous
    if bias is None or x.ndim == 2 or contiguous:
        return matmul(x, weight.T, bias)
    # On such an input PyTorch stores the product, and adds the bias afterwards.
    return either(call.rounded(matmul(x, weight.T)) + bias, matmul(x, weight.T, bias))


@lowers(_TOPIC, "convolution")
def _convolution(
    _: Call,
    x: Description,
    weight: Description,
    bias: Description | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options |= {"output_padding": output_padding} if transposed else {}
    per_axis = {name: tuple(given) * (rank // len(given)) for name, given in options.items()}
    convolve = find_function(f"conv{'_transpose' * transposed}{rank}d")
    return convolve(x, weight, bias, groups=groups, **per_axis)
