"""Products whose operands have a scale for each tensor, row or block. The rule is in Bounds/Scaled.lean."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array, Values
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import stored_dtype
from pybounds.graph.registry import function
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.arithmetic.enclosure import product
from pybounds.ops.products.plain import product_shape
from pybounds.rules.contraction import DOT
from pybounds.rules.operands import as_read
from pybounds.rules.specials import may_overflow, unknown
from pybounds.rules.summation import Summation, capped
from pybounds.rules.sums.budget import Measured
from pybounds.rules.sums.operand import Operand, read_factor, read_term
from pybounds.rules.sums.totals import Totals, measure

_SIDE, _STRETCH = 512, 2048


@function
def scaled_matmul(
    a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, *, block: Any = None
) -> Description:
    """`(a * scale_a) @ (b * scale_b) + bias`. A kernel may scale its operands, or the sum of each block.

    With `a` of shape (M, K) and `b` of shape (K, N), a scale is one number, or has shape (M, 1) and (1, N).
    With `block=128`, each scale covers 128 terms: (M, K/128) and (K/128, N), rounded up. It may cover 128
    rows or columns as well. `block=(rows, terms, columns)` gives the three sizes apart.
    """
    inputs = [describe(x) for x in (a, b, scale_a, scale_b, *([] if bias is None else [bias]))]
    a, b, scale_a, scale_b = inputs[:4]
    if a.ndim < 2 or b.ndim < 2:
        raise UsageError(
            f"scaled_matmul: the operands must be matrices, but have shapes {a.shape} and {b.shape}."
        )
    rows, terms, columns = _block_sizes(block)
    covers = _covered("scale_a", scale_a.shape, a.shape, (rows, terms), 0)
    covers += _covered("scale_b", scale_b.shape, b.shape, (terms, columns), 1)
    return node("scaled_matmul", inputs, covers=covers, block=terms)


def scaled_shape(scaled: Description) -> Shape:
    (a, b, scale_a, scale_b, *bias), covers = scaled.inputs, scaled.params["covers"]
    if min(a.ndim, b.ndim) < 2 or min(covers) < 1:
        raise UsageError("scaled_matmul takes matrices, and scales that each cover some of their elements.")
    _covered("scale_a", scale_a.shape, a.shape, covers[:2], 0)
    _covered("scale_b", scale_b.shape, b.shape, covers[2:], 1)
    return product_shape("scaled_matmul", a.shape, b.shape, *(x.shape for x in bias))


def _block_sizes(block: Any) -> tuple[int | None, ...]:
    if block is None:
        return None, None, None
    sizes = tuple(block) if isinstance(block, tuple | list) else (block,) * 3
    if len(sizes) == 2 and sizes[0] == sizes[1]:
        sizes += sizes[:1]
    if len(sizes) != 3 or any(isinstance(n, bool) or not isinstance(n, Integral) or n < 1 for n in sizes):
        raise UsageError(
            f"scaled_matmul: block must be a positive integer, or (rows, terms, columns), not {block!r}."
        )
    return tuple(map(int, sizes))


def _as_matrix(scale: Shape, kept_axis: int) -> Shape:
    """A 1-D scale runs along the axis that the product keeps."""
    if len(scale) != 1:
        return scale or (1, 1)
    return (1, *scale) if kept_axis else (*scale, 1)


def _covered(name: str, scale: Shape, operand: Shape, block: tuple[int | None, ...], kept_axis: int) -> Shape:
    """How many of the operand's rows, and of its columns, share one scale."""
    *stack, rows, columns = _as_matrix(scale, kept_axis)
    covers = []
    for axis, (count, size, side) in enumerate(zip((rows, columns), operand[-2:], block, strict=True)):
        options = [max(size, 1), *([side] if side else []), *([1] if axis == kept_axis else [])]
        covers += [cover for cover in options if count == math.ceil(size / cover) or count == 1 > size][:1]
    stacks = zip(stack[::-1], operand[-3::-1], strict=False)
    if len(covers) < 2 or len(stack) > len(operand) - 2 or any(n not in (1, size) for n, size in stacks):
        advice = f"blocks of {block[1 - kept_axis]} terms" if block[0] else "no block= given"
        raise UsageError(
            f"scaled_matmul: {name} of shape {scale} does not fit the operand {operand}, with {advice}."
        )
    return tuple(covers)


def _scales(step: Step, index: int, region: Tile) -> Enclosure:
    """The scale of each element in `region` of operand `index`."""
    xp, scale = step.xp, step.node.inputs[2 + index]
    shape = _as_matrix(scale.shape, index)
    covers = step.params["covers"][2 * index : 2 * index + 2]
    places = [
        np.arange(part.start, part.stop) // cover for part, cover in zip(region[-2:], covers, strict=True)
    ]
    needed = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in places)
    needed = tiles.unbroadcast((*region[:-2], *needed), shape)
    found = step.input(2 + index, needed if scale.ndim > 1 else needed[index : index + scale.ndim])

    def spread(x: Array) -> Array:
        x = xp.reshape(x, tiles.extent(needed))
        for axis, each in zip((-2, -1), places, strict=True):
            if x.shape[axis] > 1:
                x = xp.take(x, step.backend.fetch(each - each[0]), axis=axis)
        return x

    return as_read(step, 2 + index, found).map(spread, xp)


def _factors(step: Step, index: int, region: Tile, inner: Summation, flat: Summation) -> tuple[Operand, ...]:
    """An operand without its scales and with them, and the scales."""
    xp, dtype = step.xp, stored_dtype(step.node.inputs[index])
    plain, scales = read_factor(step, step.input(index, region), inner, dtype), _scales(step, index, region)
    scaled = read_factor(step, product(step, plain.held, scales).without_overflow(xp), flat)
    scale = read_term(step, scales, flat)
    # The matrix unit raises a subnormal operand before it is scaled.
    raised = (Outward.exact(xp.astype(plain.sizes, xp.float64)) * scale.sizes).upper
    sizes = xp.where(scaled.sizes > 0, xp.maximum(raised, scaled.sizes), 0.0)
    return plain, replace(scaled, sizes=sizes), scale


def _summations(step: Step) -> tuple[Summation, Summation, Summation]:
    """Within a block; over the blocks and the bias; and over all the terms, if they are scaled first."""
    inner = Summation.of(step.kernel, *map(stored_dtype, step.node.inputs[:2]))
    outer = Summation(inner.wide or inner.acc)
    if step.params["block"] or len(step.node.inputs) > 4:
        outer = replace(outer, partials=inner.partials, passes=inner.passes)
    # Scaled operands have too many bits for an FP8 unit, unless it keeps as many as the accumulator.
    wide_unit = inner.unit and inner.unit.precision >= inner.acc.format.precision
    return (
        inner,
        outer,
        inner if wide_unit else replace(inner, unit=Summation.of(step.kernel, "bfloat16").unit),
    )


def scaled_tile(scaled: Description) -> Shape:
    matrix = tuple(min(size, _SIDE) for size in scaled.shape[-2:])
    each = max(1, math.prod(matrix) + sum(matrix) * min(scaled.inputs[0].shape[-1], _STRETCH))
    return (*tiles.tile_shape(scaled.shape[:-2], elements=_SIDE**2 // each), *matrix)


def enclose_scaled(step: Step, tile: Tile) -> Enclosure:
    xp, inputs = step.xp, step.node.inputs
    inner, outer, flat = _summations(step)
    length = inputs[0].shape[-1]
    nothing = xp.zeros(tiles.extent(tile), dtype=xp.float64, device=step.device)
    plain = scaled = Totals.empty(nothing)
    largest, infinite = [step.array(1.0)] * 2, False
    for start in range(0, length, _STRETCH):
        along, factors = slice(start, min(start + _STRETCH, length)), []
        for index, matrix in enumerate([(tile[-2], along), (along, tile[-1])]):
            region = (*tiles.unbroadcast(tile[:-2], inputs[index].shape[:-2]), *matrix)
            factors.append(_factors(step, index, region, inner, flat))
            scale, axis = factors[index][2], -1 - index
            largest[index] = xp.maximum(largest[index], xp.max(scale.sizes, axis=axis, keepdims=True))
            infinite = infinite | xp.any(xp.isinf(scale.held.value), axis=axis, keepdims=True)
        (a, scaled_a, _), (b, scaled_b, _) = factors
        plain = plain.joined(measure(step, a, b, inner, length), xp)
        scaled = scaled.joined(measure(step, scaled_a, scaled_b, flat, length), xp)
    has_bias = 0
    if len(inputs) > 4:
        bias = read_term(step, step.operand(4, tile), flat, stored_dtype(inputs[4]))
        scaled, has_bias = scaled.with_bias(bias, xp), xp.astype(bias.sizes > 0, xp.float64)

    sums, first = Measured(step, inner, plain), Measured(step, flat, scaled)
    reach = xp.maximum(
        (Outward.exact(sums.magnitude) * xp.maximum(*largest)).upper,
        (Outward.exact(largest[0]) * largest[1]).upper,
    )
    budget = step.rule("PyBounds.either_error").bound(
        first=first.budget(DOT, first.exact("PyBounds.dot_exact"), first.dot_input_error),
        second=sums.typical(_scaled_afterwards(step, sums, first, outer, has_bias, reach)),
    )
    found = first.enclosure(scaled.value, budget)
    # A block's sum may overflow before it is scaled. An infinite scale meets other signs than its terms'.
    unsure = infinite | ~sums.fits(reach, reach)
    return may_overflow(step, unknown(step, found, unsure & inner.acc.directed), unsure)


def _scaled_afterwards(
    step: Step, sums: Measured, scaled: Measured, outer: Summation, has_bias: Values, reach: Array
) -> Array:
    length = sums.totals.length
    block = min(step.params["block"] or length, length)
    blocks = math.ceil(length / max(block, 1))
    exact = sums.exact("PyBounds.dot_exact")
    sums.summation.require_bound(step, min(block, sums.inexact_terms(exact)))
    inner = sums.summation.unchecked_error(step, capped(sums.totals.terms, block), block + 1)
    terms = capped(sums.totals.terms, blocks) + has_bias
    around = outer.error(step, terms, blocks + 1)
    kernel = step.rule("PyBounds.scaled_dot_any_order").bound(
        u=outer.acc.u,
        eta=outer.acc.eta,
        inexact=sums.zero_where(exact, 1),
        inner_relative=inner[0],
        inner_absolute=inner[1],
        outer_relative=around[0],
        outer_absolute=around[1],
        terms=terms,
        reach=reach,
        magnitude=scaled.magnitude,
        input_error=scaled.dot_input_error(),
    )
    return step.total(kernel, scaled.reference_error())
