"""Hands a comparison to the diagnoses, in the form that they work from."""

from functools import partial

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.diagnose.evidence import Evidence, Judged
from pybounds.errors import Refusal, UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.tiles import Tile
from pybounds.judge.comparison import Comparison
from pybounds.judge.corner import Corner
from pybounds.judge.verdict import Status

_MOST_ELEMENTS = 2**18


def evidence_of(comparison: Comparison, index: tuple[int, ...]) -> Evidence:
    """`index` is the element of most interest."""
    shape = comparison.root.shape
    tile = tiles.whole(shape)
    if comparison.root.size > _MOST_ELEMENTS:
        element = tuple(slice(at, at + 1) for at in index)
        (own,) = tiles.covering(element, shape, comparison.evaluation.tile_shape(comparison.root))
        (piece,) = tiles.covering(
            element, shape, tiles.tile_shape(tiles.extent(own), elements=_MOST_ELEMENTS)
        )
        tile = tiles.overlap(own, piece)
    judge, holds = partial(_judge, comparison, tile), partial(_holds, comparison)
    return Evidence(
        comparison.root,
        comparison.arithmetic,
        comparison.dtype,
        tile,
        judge,
        holds,
        partial(_corner, comparison, index),
    )


def _corner(comparison: Comparison, index: tuple[int, ...]) -> Evidence | None:
    return evidence_of(Corner(comparison, index).alone(), ()) if Corner.applies(comparison.root) else None


def _judge(comparison: Comparison, tile: Tile, root: Description, arithmetic: Arithmetic) -> Judged | None:
    try:
        ((_, found),) = comparison.with_(root=root, arithmetic=arithmetic).examined([tile])
    except (Refusal, UsageError):
        return None
    with np.errstate(all="ignore"):
        typical_size = np.median(abs(found.exact))
    wrong, blunt = found.status >= Status.MISMATCH, found.status == Status.BELOW_RESOLUTION
    sharp = ~blunt | (found.allowance < typical_size / 4)
    arrays = (
        found.actual,
        found.exact,
        found.allowance,
        wrong,
        sharp,
        np.isin(found.status, (Status.AMBIGUOUS_AT_FLOOR, Status.MAY_OVERFLOW)),
    )
    return Judged(*(array.reshape(tiles.extent(tile)) for array in arrays))


def _holds(comparison: Comparison, root: Description, arithmetic: Arithmetic) -> bool:
    try:
        return not comparison.with_(root=root, arithmetic=arithmetic).tally().failing_tiles
    except (Refusal, UsageError):
        return False
