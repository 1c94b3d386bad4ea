"""An output's ratios of error to allowance, reduced to what a page can show, one tile at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.tiles import Shape, Tile
from pybounds.judge.interval import Elements
from pybounds.judge.verdict import Status

SIDE = 200
"""The most cells on each axis of the map: few enough that each gets a pixel."""
EDGES = 10.0 ** np.arange(-6, 3.01, 0.25)
"""The histogram's bins end at these, and one more bin takes the rest."""


@dataclass(frozen=True)
class Picture:
    rows: int
    columns: int
    """The output as a matrix: its last axis across, and the others down."""
    ratio: Array
    """The worst ratio in each cell, so that one bad element is never averaged away."""
    unchecked: Array
    """The cells in which no element was certified."""
    counts: Array


def draw(shape: Shape, pieces: Iterable[tuple[Tile, Elements]]) -> Picture:
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    height, width = min(rows, SIDE), min(columns, SIDE)
    ratio, seen = np.zeros(height * width), np.zeros(height * width, bool)
    counts = np.zeros(len(EDGES) + 1, np.int64)
    for tile, elements in pieces:
        *leading, across = np.ix_(*(np.arange(part.start, part.stop) for part in tile)) or [np.array(0)]
        down = np.ravel_multi_index(leading, shape[:-1]) if leading else 0
        cells = np.ravel(down * height // rows * width + across * width // columns)
        ratios = elements.ratio.ravel()
        np.maximum.at(ratio, cells, ratios)
        seen[cells[elements.status.ravel() <= Status.ZERO]] = True
        counts += np.bincount(np.searchsorted(EDGES, ratios), minlength=len(counts))
    return Picture(rows, columns, ratio.reshape(height, width), ~seen.reshape(height, width), counts)
