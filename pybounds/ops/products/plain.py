"""Matrix products, batched and broadcast as in NumPy."""

import math
from typing import Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, node, read_input
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import stored_dtype
from pybounds.graph.registry import function
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.rules.contraction import Contraction
from pybounds.rules.sums.operand import Operand

_SIDES = 512, 1024
"""A tile's side grows with K between these: short sums want the cache, and long ones a busy BLAS."""
_THIN = 32
_STREAMED_ELEMENTS, _STRETCH_ELEMENTS = 2**19, 2**21


@function
def matmul(a: Any, b: Any, bias: Any = None) -> Description:
    """`a @ b`, summed in any order. `bias` is one more term of each sum."""
    return node("matmul", (a, b) if bias is None else (a, b, bias))


def product_shape(op: str, a: Shape, b: Shape, bias: Shape = ()) -> Shape:
    if not a or not b:
        raise UsageError(f"{op}: each operand needs a dimension, but they have shapes {a} and {b}.")
    if a[-1] != b[-min(len(b), 2)]:
        raise UsageError(f"{op}: the inner dimensions of {a} and {b} differ.")
    try:
        shape = (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
    except ValueError:
        raise UsageError(f"{op}: the batch dimensions of {a} and {b} do not broadcast.") from None
    if len(bias) > len(shape) or any(size not in (1, full) for size, full in zip(bias[::-1], shape[::-1])):  # noqa: B905
        raise UsageError(f"{op}: a bias of shape {bias} does not broadcast to the result's shape {shape}.")
    return shape


def _as_matrices(product: Description, parts: tuple[Any, ...], missing: Any) -> tuple[Any, ...]:
    """A shape or a tile of the result, with the axes put back that a 1-D operand lacks."""
    a, b = product.inputs[:2]
    parts = parts if b.ndim > 1 else (*parts, missing)
    return parts if a.ndim > 1 else (*parts[:-1], missing, parts[-1])


def matmul_tile(product: Description) -> Shape:
    a, b = product.inputs[:2]
    *batch, rows, columns = _as_matrices(product, product.shape, 1)
    length = max(1, a.shape[-1])
    side = min(max(2 * length, _SIDES[0]), _SIDES[1])
    if min(rows, columns) < _THIN:
        side = max(_THIN, _STREAMED_ELEMENTS // max(length, _THIN))
    rows, columns = min(rows, side), min(columns, side)
    each = max(1, rows * columns + (rows + columns) * length)
    stack = tiles.tile_shape(tuple(batch), elements=_STREAMED_ELEMENTS // each)
    return (*stack, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1])


def enclose_matmul(step: Step, tile: Tile) -> Enclosure:
    product, xp = step.node, step.xp
    contraction = step.once("contraction", lambda: Contraction(step, [*map(stored_dtype, product.inputs)]))
    *batch, rows, columns = full = _as_matrices(product, tile, slice(0, 1))
    shape, length = _as_matrices(product, product.shape, 1), product.inputs[0].shape[-1]

    def factor(index: int, along: slice) -> Operand:
        x = product.inputs[index]
        stack = tiles.unbroadcast(tuple(batch), x.shape[:-2])
        region = (along,) if x.ndim == 1 else (*stack, *((rows, along), (along, columns))[index])

        def read() -> Operand:
            found = step.input(index, region)
            if x.ndim == 1:
                found = found.map(lambda array: array[None, :] if index == 0 else array[:, None], xp)
            return contraction.factor(index, found)

        # It is kept only if another tile needs it too.
        across = -1 - index
        shared = tiles.extent(full)[across] < shape[across] or x.shape[:-2] != shape[:-2]
        return step.once((index, tiles.key(region)), read) if shared else read()

    extent = tiles.extent(full)
    stretch = max(_STRETCH_ELEMENTS // (math.prod(extent[:-2]) * max(extent[-2:])), _SIDES[1])
    stretches = [slice(at, min(at + stretch, length)) for at in range(0, max(length, 1), stretch)]
    bias = None
    if len(product.inputs) > 2:
        bias = step.operand(2, tile)
        if len(full) > len(tile):
            bias = bias.map(lambda x: xp.reshape(xp.broadcast_to(x, tiles.extent(tile)), extent), xp)
    found = contraction.enclose(((factor(0, along), factor(1, along)) for along in stretches), bias, length)
    return found if len(full) == len(tile) else found.map(lambda x: xp.reshape(x, tiles.extent(tile)), xp)


def matmul_corner(product: Description, tile: Tile) -> Description | None:
    a, b, *bias = product.inputs
    if min(a.ndim, b.ndim) < 2:
        return None
    inner, extent = slice(0, a.shape[-1]), tiles.extent(tile)
    left = read_input(a, (*tiles.unbroadcast(tile[:-2], a.shape[:-2]), tile[-2], inner))
    right = read_input(b, (*tiles.unbroadcast(tile[:-2], b.shape[:-2]), inner, tile[-1]))
    added = (np.broadcast_to(read_input(x, tiles.unbroadcast(tile, x.shape)), extent) for x in bias)
    return matmul(*(x.reshape(x.shape[-2:]) for x in (left, right, *added)))
