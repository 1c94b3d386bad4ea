"""The gradient of indexing by arrays: each element gets the sum of the gradients of its copies."""

import math

import numpy as np

from pybounds.gradients.backward import Backward, Gradients, gradient
from pybounds.ops.indexing import checked_places, known_values
from pybounds.ops.selection import where
from pybounds.ops.structure import broadcast_to, concatenate


@gradient("take")
def _take(back: Backward) -> Gradients:
    x, *indices = back.inputs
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
