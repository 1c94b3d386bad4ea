"""Each element gets the sum of the gradients of its copies."""

import math

import numpy as np

from pybounds.arrays.dtypes import is_float
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call, walk
from pybounds.graph.tiles import along
from pybounds.ops.indexing.enclosure import checked_places, known_values
from pybounds.ops.selection.spec import where
from pybounds.ops.structure.spec import broadcast_to, concatenate, pad_axis, reshape


def slice_gradient(back: Backward) -> Gradients:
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


def take_gradient(back: Backward) -> Gradients:
    x, *indices = back.inputs
    if any(is_float(part.dtype or "") for part in walk(*indices)):
        # The indices are choices, such as a top-k's, which only the evaluation makes.
        total = call("scatter", broadcast_to(0.0, x.shape), indices, back.inner(back.grad))
        return total.using(acc=back.eager_dtype), *[None] * len(indices)
    leading, kept = x.shape[: len(indices)], x.shape[len(indices) :]
    places = [checked_places(known_values(at), size) for at, size in zip(indices, leading, strict=True)]
    sources = np.ravel(np.ravel_multi_index(places, leading))
    copies = back.inner(back.grad).reshape(len(sources), *kept)
    order, counts = np.argsort(sources, kind="stable"), np.bincount(sources, minlength=math.prod(leading))
    starts = np.cumsum(counts) - counts

    # Elements with about as many copies are summed together, so that little of the work is padding.
    sums, slots = [broadcast_to(0.0, (1, *kept))], np.zeros(len(counts), np.int64)
    classes = np.frexp(counts)[1]
    for chosen in (np.flatnonzero(classes == each) for each in np.unique(classes[counts > 0])):
        turns = np.arange(counts[chosen].max())
        live = turns < counts[chosen, None]
        terms = copies[order[np.where(live, starts[chosen, None] + turns, 0)]]
        if not live.all():
            terms = where(live.reshape(live.shape + (1,) * len(kept)), terms, 0)
        slots[chosen] = sum(map(len, sums)) + np.arange(len(chosen))
        # An eager framework adds each copy into the stored gradient.
        sums.append(terms.sum(1).using(acc=back.eager_dtype) if len(turns) > 1 else terms[:, 0])
    return concatenate(sums)[slots].reshape(x.shape), *[None] * len(indices)
