"""Cross-entropy against class indices. The rule for one row is in Bounds/Softmax.lean."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

from pybounds.arithmetic.accuracy import division_errors
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.softmax.rows import TILE_ELEMENTS, Rows
from pybounds.rules.contraction import total
from pybounds.rules.specials import choose, exactly, may_overflow, overflowing, unknown
from pybounds.rules.summation import Summation, upper

CROSS_ENTROPY = "PyBounds.cross_entropy_any_blocking"


@function
def cross_entropy(
    logits: Any,
    target: Any,
    *,
    ignore_index: int | None = -100,
    label_smoothing: float = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    axis: int | None = None,
) -> Description:
    """The loss of `logits` against the class indices `target`, as PyTorch defines it.

    The classes lie along `axis`: by default the second, or the only one. A row whose target is
    `ignore_index` has no loss, and does not count in the mean.
    """
    logits, target = describe(logits), describe(target)
    if reduction not in ("mean", "sum", "none"):
        raise UsageError(f"cross_entropy: reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    if not isinstance(label_smoothing, Real) or not 0 <= label_smoothing <= 1:
        raise UsageError(f"cross_entropy: label_smoothing must be from 0 to 1, not {label_smoothing!r}.")
    if not isinstance(ignore_index, Integral | None):
        raise UsageError(f"cross_entropy: ignore_index is an integer or None, not {ignore_index!r}.")
    axis = tiles.normal_axis(min(1, logits.ndim - 1) if axis is None else axis, logits.ndim)
    if (target.inputs and target.dtype is None) or (target.dtype and is_float(target.dtype)):
        raise UsageError(
            "cross_entropy: target must hold integer class indices. For class probabilities, "
            "write -(target * pybounds.log_softmax(logits)).sum(-1)."
        )
    return node(
        "cross_entropy",
        [logits, target],
        axis=axis,
        ignore_index=None if ignore_index is None else int(ignore_index),
        label_smoothing=float(label_smoothing),
        reduction=reduction,
    )


def loss_shape(loss: Description) -> Shape:
    (logits, target), axis = loss.inputs, loss.params["axis"]
    if not 0 <= axis < logits.ndim:
        raise UsageError(f"cross_entropy: axis {axis} is out of range for {logits.ndim} dimensions.")
    if target.shape != (rows := _without(logits.shape, axis)):
        advice = " If the classes come last, pass axis=-1." if target.shape == logits.shape[:-1] else ""
        raise UsageError(
            f"cross_entropy: logits of shape {logits.shape}, with the classes along axis {axis}, "
            f"need a target of shape {rows}, not {target.shape}.{advice}"
        )
    if logits.shape[axis] == 0:
        raise UsageError("cross_entropy: there must be at least one class.")
    return rows if loss.params["reduction"] == "none" else ()


def labels_shape(step: Description) -> Shape:
    loss_shape(step)
    return step.inputs[0].shape


def labels(loss: Description) -> Description:
    """Where each row of a cross-entropy has its target. An ignored row has it nowhere."""
    return node("labels", loss.inputs, dtype="bool", **loss.params)


def factor(x: Description, roundings: int) -> Description:
    """A product that a kernel may form in any order, with so many roundings to `intermediates` or `acc`."""
    return node("factor", [x], roundings=roundings)


def _without(parts: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return parts[:axis] + parts[axis + 1 :]


def logit_rows(step: Description) -> Shape:
    return tiles.tile_shape(step.inputs[0].shape, elements=TILE_ELEMENTS, entire=[step.params["axis"]])


def losses_tile(step: Description) -> Shape:
    return _without(logit_rows(step), step.params["axis"]) if step.ndim else ()


def _targets(step: Step, tile: Tile) -> tuple[Array, Array]:
    """The class of each row, and where the row counts. Both keep the class axis, with size 1."""
    xp, axis, classes = step.xp, step.params["axis"], step.node.inputs[0].shape[step.params["axis"]]
    target = xp.expand_dims(step.input(1, tile).value, axis=axis)
    ignored = step.params["ignore_index"]
    counted = target != (math.nan if ignored is None else ignored)
    if xp.any(wrong := counted & ~((target >= 0) & (target < classes) & (target == xp.floor(target)))):
        raise UsageError(
            f"cross_entropy: the target {float(target[wrong][0]):.17g} is neither one of the {classes} "
            f"classes nor ignore_index={ignored}."
        )
    return xp.astype(xp.where(counted, target, 0.0), xp.int64), counted


def enclose_labels(step: Step, tile: Tile) -> Enclosure:
    xp, axis = step.xp, step.params["axis"]
    target, counted = _targets(step, _without(tile, axis))
    classes = xp.arange(tile[axis].stop, device=step.device).reshape(-1, *[1] * (len(tile) - 1 - axis))
    return Enclosure(xp.astype((classes == target) & counted, xp.float64))


def enclose_loss(step: Step, tile: Tile) -> Enclosure:
    if step.params["reduction"] == "none":
        return _losses(step, tile)
    xp, shape = step.xp, step.node.inputs[1].shape
    value, budget = (xp.zeros(shape, dtype=xp.float64, device=step.device) for _ in range(2))
    for part in tiles.grid(shape, _without(logit_rows(step.node), step.params["axis"])):
        found = _losses(step, part).without_overflow(xp)
        value[part], budget[part] = found.value, found.budget
    summed = total(step, Enclosure(value.reshape(1, -1), budget.reshape(1, -1)))
    if step.params["reduction"] == "mean":
        summed = _mean(step, summed, int(xp.count_nonzero(_targets(step, tiles.whole(shape))[1])))
    return summed.map(lambda array: array.reshape(()), xp)


def _losses(step: Step, tile: Tile) -> Enclosure:
    xp, axis, smoothing = step.xp, step.params["axis"], step.params["label_smoothing"]
    classes = step.node.inputs[0].shape[axis]
    rows = Rows(step, (*tile[:axis], slice(0, classes), *tile[axis:]), (axis,))
    target, counted = _targets(step, tile)
    gap = xp.take_along_axis(rows.gap, target, axis=axis)
    average, average_gap = 0.0, 0.0
    if smoothing:
        gaps = rows.sum(rows.gap)
        # Each gap was rounded once.
        average, average_gap = gaps / classes, (Outward.rounded(upper(step, gaps, classes)) / classes).upper

    def sum_errors(machine: Machine) -> dict[str, Any]:
        relative, absolute = Summation.of(machine).error(step, classes) if smoothing else (0, 0)
        return {"sum_relative": relative, "sum_absolute": absolute}

    budget = rows.budget(
        CROSS_ENTROPY,
        sum_errors,
        gap=Outward.rounded(gap).upper,
        smoothing=smoothing,
        average_gap=average_gap,
    )
    value = rows.log_total + ((1 - smoothing) * gap + smoothing * average)
    if rows.masked is not None:
        unreachable = xp.take_along_axis(rows.masked, target, axis=axis)
        value = choose(step, rows.count < classes if smoothing else unreachable, math.inf, value)
    found = rows.logarithm(value, budget)
    if smoothing:
        # A kernel may add up every row's log-probabilities before it divides by their number.
        across = [] if step.params["reduction"] == "none" else [step.node.inputs[1].size]
        found = rows.added_up(found, classes, *across)
    found = rows.with_specials(
        found,
        spoiled=lambda special: choose(step, special.infinite, math.inf, math.nan),
        masked=math.nan,
    )
    # With full smoothing, the target's own term is zero times infinity, if the kernel forms it.
    found = may_overflow(step, found, smoothing == 1 and xp.isinf(found.value))
    overflow = None if found.overflow is None else found.overflow & counted
    found = exactly(step, replace(found, overflow=overflow), ~counted, 0.0)
    return found.map(lambda array: array.reshape(tiles.extent(tile)), xp)


def _inner(step: Step, x: Enclosure) -> Enclosure:
    """A value that the kernel may round to `intermediates`, or else to `acc`."""
    inner = step.rounder(step.arithmetic.intermediates)
    rule, inexact = step.rule("PyBounds.cast_error"), step.xp.astype(x.value != 0, step.xp.float64)
    budget = rule.bound(u=inner.u, eta=inner.eta, inexact=inexact, magnitude=abs(x.value), x_error=x.budget)
    budget = choose(step, step.xp.isfinite(x.value), budget, x.budget)
    return Enclosure(x.value, budget, overflowing(step, inner, x.value, x.budget)).without_overflow(step.xp)


def enclose_factor(step: Step, tile: Tile) -> Enclosure:
    x = step.input(0, tile)
    for _ in range(step.params["roundings"]):
        x = _inner(step, x)
    # Whether an infinite factor gives an infinity or a NaN depends on where it is applied.
    return unknown(step, x, step.xp.isinf(x.value))


def _mean(step: Step, summed: Enclosure, count: int) -> Enclosure:
    if count == 0:
        return Enclosure(summed.value * math.nan)
    if not step.xp.all(step.xp.isfinite(summed.value)):
        return summed
    x, inner = summed.without_overflow(step.xp), step.rounder(step.arithmetic.intermediates)
    size, kernel, checker = abs(x.value), step.kernel, step.checker
    budget = step.total(
        step.rule("PyBounds.average_error").bound(
            magnitude=size,
            x_error=x.budget,
            count=count,
            inner_u=inner.u,
            inner_eta=inner.eta,
            **kernel.units | division_errors(kernel),
        ),
        step.rule("PyBounds.divide_error").bound(
            magnitude=(Outward.exact(size) / count).upper,
            x_magnitude=size,
            divisor=count,
            x_error=0,
            y_error=0,
            **checker.units | division_errors(checker),
        ),
    )
    found = Enclosure(x.value / count, budget)
    for operand in (x, Enclosure(step.array(count))):
        found = unknown(step, found, overflowing(step, inner, operand.value, operand.budget) is not None)
    return found
