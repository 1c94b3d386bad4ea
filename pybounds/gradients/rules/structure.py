"""Gradients of the steps that only move elements."""

import itertools

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.graph.description import Description
from pybounds.ops.indexing import along
from pybounds.ops.structure import pad_axis, reshape, transpose


@gradient("reshape")
def _reshape(back: Backward) -> Gradients:
    return (reshape(back.grad, back.inputs[0].shape),)


@gradient("detach")
def _detach(_: Backward) -> Gradients:
    return (None,)


@gradient("transpose")
def _transpose(back: Backward) -> Gradients:
    axes = list(back.params["axes"])
    return (transpose(back.grad, [axes.index(axis) for axis in range(len(axes))]),)


@gradient("broadcast_to")
def _broadcast(back: Backward) -> Gradients:
    return (back.summed(back.inner(back.grad), 0),)


@gradient("concatenate")
def _concatenate(back: Backward) -> Gradients:
    axis = back.params["axis"]
    ends = itertools.accumulate((part.shape[axis] for part in back.inputs), initial=0)
    return [back.grad[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(ends)]


@gradient("slice")
def _slice(back: Backward) -> Gradients:
    if back.grad.size == 0:
        return (None,)
    placed = back.grad
    for axis, (start, step) in enumerate(zip(back.params["starts"], back.params["steps"], strict=True)):
        if step < 0:
            placed = placed[along(axis, slice(None, None, -1))]
            start += step * (placed.shape[axis] - 1)
        placed = _spaced(placed, axis, abs(step))
        placed = pad_axis(placed, axis, start, back.inputs[0].shape[axis] - start - placed.shape[axis])
    return (placed,)


def _spaced(x: Description, axis: int, step: int) -> Description:
    """`x` with `step - 1` zeros between neighbours along `axis`."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if step == 1 or count == 1:
        return x
    padded = pad_axis(reshape(x, (*before, count, 1, *after)), axis + 1, 0, step - 1)
    return reshape(padded, (*before, count * step, *after))[along(axis, slice((count - 1) * step + 1))]
