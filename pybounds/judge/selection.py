"""Some elements of a tile, taken out to be judged by the full rule."""

from dataclasses import dataclass

import numpy as np

from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph.enclosure import Enclosure

_FEW = 2**16
"""The host judges so many elements in less time than a device takes to launch the rule."""


@dataclass(frozen=True)
class Selection:
    places: Array | slice
    """In the flat tile, and on its device."""
    actual: Array
    enclosure: Enclosure
    backend: Backend
    """Where the selected elements are."""
    moved_places: Array | None = None

    @property
    def indices(self) -> Array:
        """The places, beside the elements."""
        if isinstance(self.places, slice):
            return self.backend.xp.arange(len(self.actual), device=self.backend.device)
        return self.places if self.moved_places is None else self.moved_places

    def of(self, flat: Array) -> Array:
        """The same elements of another array over the tile."""
        return self.backend.fetch(flat[self.places])


def select(places: Array, actual: Array, flat: Enclosure, backend: Backend) -> Selection:
    """The elements at `places`. A few are brought to the host, in one read."""
    xp = backend.xp
    actual, chosen = actual[places], flat.map(lambda array: array[places], xp)
    if xp is np or len(places) > _FEW:
        return Selection(places, actual, chosen, backend)
    parts = {name: part for name, part in vars(chosen).items() if not isinstance(part, float | None)}
    indices, actual, *rows = to_numpy(xp.stack([places, actual, *parts.values()]))
    moved = vars(chosen) | dict(zip(parts, rows, strict=True))
    if chosen.overflow is not None:
        moved["overflow"] = moved["overflow"] > 0
    return Selection(places, actual, Enclosure(**moved), Backend(), indices.astype(np.int64))
