"""Notices an error that a blunt bound excuses, but that is far above what correct kernels give.

A screen that costs next to nothing clears most outputs. Only a tile that it keeps meets shadow evaluations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.diagnose.shadow import typical_errors
from pybounds.errors import Refusal, UsageError
from pybounds.graph import tiles
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.tiles import Tile

_FINE_ROUNDINGS, _COARSE_ROUNDINGS = 256, 8
"""An error is negligible below so many roundings to the finest format in use, or to the coarsest."""
_FAR_FOR_ONE, _FAR_FOR_MANY, _MANY = 10, 3, 16
_WIDESPREAD = 1 / 4
_BEYOND_DOUBT, _RUNS_BEYOND_DOUBT = 10, 4
_MOST_TILES = 3


@dataclass(frozen=True)
class Atypical:
    factor: float
    """The error over the typical one, in the part where it is far above."""
    relative: float
    """The error there, over the size of the values."""
    region: tuple[tuple[int, int], ...]
    """The box that holds that part, within the one tile that was examined."""
    count: int


@dataclass(frozen=True)
class _Suspect:
    score: float
    tile: Tile
    exact: Array
    error: Array
    """Beyond the store's own rounding."""
    scale: Array
    """The size of the values that each element is among."""
    limit: float


@dataclass
class Screen:
    """Keeps the tiles whose errors are not negligible."""

    evaluation: Evaluation
    store_error: Callable[[Array], Array]
    store_u: float
    _suspects: list[_Suspect] = field(default_factory=list)

    def look(
        self,
        tile: Tile,
        actual: Array,
        flat: Enclosure,
        resolution: float,
        worst_ratio: float,
        ratios: Array | None,
    ) -> None:
        """The tile's `resolution` and `worst_ratio` clear most tiles. `ratios` are the quick test's."""
        units = [float(rounder.u) for rounder in self.evaluation.rounders] or [1.0]
        limit = max(_FINE_ROUNDINGS * min(units), _COARSE_ROUNDINGS * max(units))
        if resolution <= 2 * self.store_u or min(worst_ratio, 1) * resolution <= limit:
            return
        xp = self.evaluation.backend.xp
        if ratios is not None and resolution < 1:
            # Only an element with a large ratio can have an error that is large beside its terms.
            places = xp.nonzero((ratios > limit / resolution) | (ratios < 0))[0]
            error, _, scale = self._errors(actual[places], flat.map(lambda x: x[places], xp), resolution)
            if not xp.any(error > limit * scale):
                return
        error, size, scale = self._errors(actual, flat, resolution)
        if len(tile) > 1:
            # An element that is small beside both its row and its column, as in an activation's tail.
            matrix = size.reshape(-1, tiles.extent(tile)[-1])
            beside = xp.minimum(
                xp.mean(matrix, axis=0, keepdims=True), xp.mean(matrix, axis=1, keepdims=True)
            )
            scale = xp.maximum(scale, beside.reshape(-1) / 2)
        if (score := float(xp.max(xp.where(error > 0, error / scale, 0.0)))) > limit:
            exact, error, scale = (array.reshape(tiles.extent(tile)) for array in (flat.value, error, scale))
            self._suspects.append(_Suspect(score, tile, exact, error, scale, limit))
            self._suspects = sorted(self._suspects, key=lambda each: -each.score)[:_MOST_TILES]

    def _errors(self, actual: Array, flat: Enclosure, resolution: float) -> tuple[Array, Array, Array]:
        """Each element's error beyond the store's, its size, and the size of what it is made from."""
        xp, size = self.evaluation.backend.xp, abs(flat.value)
        stored = self.store_error(xp.maximum(size, abs(actual)))
        error = abs(actual - flat.value) - stored
        known = xp.isfinite(error) if flat.overflow is None else xp.isfinite(error) & ~flat.overflow
        error, size = xp.where(known, error.clip(0, None), 0.0), xp.where(known, size, 0.0)
        # A bound follows the size of an element's terms, which its value does not where they cancel.
        around = (flat.budget + stored) / resolution if resolution < 1 else xp.mean(size)
        return error, size, xp.where(known & (around < math.inf), xp.maximum(size, around), size)

    def atypical(self) -> Atypical | None:
        """An input's own error may be anything up to what is declared, so then nothing is atypical."""
        if not self._suspects or any(np.any(node.error) for node in self.evaluation.nodes):
            return None
        with self.evaluation.running():
            try:
                return next(filter(None, map(self._examine, self._suspects)), None)
            except (Refusal, UsageError):
                return None  # Noise took a step to where no rule applies, so nothing is typical there.

    def _examine(self, suspect: _Suspect) -> Atypical | None:
        error, scale = to_numpy(suspect.error), to_numpy(suspect.scale)
        matters = error > suspect.limit * scale
        for run, estimate in enumerate(typical_errors(self.evaluation, suspect.tile, suspect.exact), 1):
            typical = _smoothed(to_numpy(estimate), scale)
            far = _far_above(error, typical, matters)
            if not far.any():
                return None
            known = np.isfinite(typical)
            if run >= _RUNS_BEYOND_DOUBT and np.median(error[known] / typical[known]) > _BEYOND_DOUBT:
                break
        box = (
            (part.start + int(along.min()), part.start + int(along.max()) + 1)
            for part, along in zip(suspect.tile, np.nonzero(far) if far.ndim else (), strict=True)
        )
        total = _norm(error[far])
        return Atypical(total / _norm(typical[far]), total / _norm(scale[far]), tuple(box), int(far.sum()))


def _norm(x: Array, axis: Any = None) -> Any:
    largest = float(x.max(initial=0)) or 1.0
    found = np.sqrt(np.square(x / largest).sum(axis, keepdims=axis is not None)) * largest
    return found if axis is not None else max(float(found), math.ulp(0))


def _smoothed(typical: Array, scale: Array) -> Array:
    """A few shadows may all come near one element by chance, but not near all the others."""
    known = np.isfinite(typical) & (scale > 0)
    return (
        np.maximum(typical, scale * np.median(typical[known] / scale[known]) / 2) if known.any() else typical
    )


def _far_above(error: Array, typical: Array, matters: Array) -> Array:
    """The elements that are far off alone, or with the whole tile, or with a line or a slab of it."""
    known = np.isfinite(typical)
    error, typical = np.where(known, error, 0), np.where(known, typical, 0)
    far = matters & (error > _FAR_FOR_ONE * typical)
    every = tuple(range(error.ndim))
    parts = {every, *((axis,) for axis in every), *(every[:axis] + every[axis + 1 :] for axis in every)}
    for axes in parts:
        if math.prod(error.shape[axis] for axis in axes) >= _MANY:
            off = _norm(error, axes) > _FAR_FOR_MANY * _norm(typical, axes)
            off &= np.mean(error > typical, axis=axes, keepdims=True) > _WIDESPREAD
            far |= off & np.any(matters & known, axis=axes, keepdims=True) & known
    return np.asarray(far)
