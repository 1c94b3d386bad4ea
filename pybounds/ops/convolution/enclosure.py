"""Encloses a tile of a convolution as a stack of matrix products, one for each group.

Each sum runs in the order of Lean's `Model/Convolution.lean`, which `order="sequential"` replays.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pybounds.arrays.convert import Array
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import stored_dtype
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.convolution.patches import Window, backward, forward, patches
from pybounds.ops.convolution.spec import FORWARD, GRAD_WEIGHT, geometry_of
from pybounds.rules.contraction import Contraction
from pybounds.rules.sums.operand import Operand

_PATCH_ELEMENTS = 2**20
"""A tile's patches hold about so many elements, if that leaves it `_FEWEST_PLACES`."""
_FEWEST_PLACES = 256
_MOST_CHANNELS = 512
_STRETCH_ELEMENTS = 2**21
"""Sums with larger patches are measured a stretch at a time."""
_WELL_FILLED = 0.4
"""Counting padding as terms saves a pass over the patches, and loosens a corner's bound by 1 over this."""


@dataclass(frozen=True)
class _Channels:
    """Whole groups, or some channels of one group: the least such set that covers a tile's channels."""

    groups: range
    own: slice
    """Counted within each group."""
    crop: slice
    """Where the tile's channels lie among these."""

    @staticmethod
    def covering(wanted: slice, each: int) -> "_Channels":
        groups = range(wanted.start // each, (wanted.stop - 1) // each + 1)
        inside = slice(wanted.start - groups.start * each, wanted.stop - groups.start * each)
        if len(groups) == 1:
            return _Channels(groups, inside, slice(None))
        return _Channels(groups, slice(0, each), inside)


class _Lowering:
    """Reads a step's operands by groups, as if each had a batch axis."""

    def __init__(self, step: Step) -> None:
        self.step, self.xp, self.geometry = step, step.xp, geometry_of(step.node)
        dtypes = [stored_dtype(x) for x in step.node.inputs]
        # The weight is the left factor, so that each output channel is a row.
        self.swapped = step.node.op not in GRAD_WEIGHT
        ordered = [dtypes[1], dtypes[0], *dtypes[2:]] if self.swapped else dtypes
        self.contraction = Contraction(step, ordered, str(step.primitive.theorem))

    def grouped(self, index: int, region: Tile, axis: int, groups: range, own: slice) -> Enclosure:
        """A region of an input that has, along `axis`, the channels `own` of each of `groups`."""
        each = self.step.node.inputs[index].shape[axis] // self.geometry.groups
        last = groups.stop - 1
        cover = slice(groups.start * each + own.start, last * each + own.stop)
        found = self.step.input(index, (*region[:axis], cover, *region[axis:]))
        if len(groups) == 1 or own == slice(0, each):
            return found
        kept = [group * each + at for group in range(len(groups)) for at in range(own.stop - own.start)]
        return found.map(lambda x: x[tiles.along(axis, kept)], self.xp)

    def images(self, index: int, batch: slice, groups: range, own: slice, places: Tile) -> Enclosure:
        if self.geometry.batch:
            return self.grouped(index, (batch, *places), 1, groups, own)
        return self.grouped(index, places, 0, groups, own).map(lambda x: x[None], self.xp)

    def patches(
        self, index: int, batch: slice, groups: range, own: slice, windows: Sequence[Window]
    ) -> Operand:
        """The right factor. For the weight's gradient, it is summed over its places, not its taps."""
        images = self.images(index, batch, groups, own, tuple(window.source for window in windows))

        def expand(array: Array) -> Array:
            laid = patches(array, windows, len(groups), self.xp)
            return laid if self.swapped else laid.mT

        filled = math.prod(window.least_filled for window in windows)
        return replace(self.contraction.factor(1, images, expand), lightly_padded=filled >= _WELL_FILLED)

    def left(self, key: object, read: Callable[[], Enclosure], arrange: Callable[[Array], Array]) -> Operand:
        """The left factor, which other tiles need too. `key` holds slices, which cannot be hashed."""
        return self.step.once(repr(key), lambda: self.contraction.factor(0, read().map(arrange, self.xp)))


def _stretches(shape: Shape, width: int) -> Iterable[Tile]:
    """Cuts a sum over `shape` into consecutive parts, given the elements that each term takes."""
    size = tiles.tile_shape(shape, elements=_STRETCH_ELEMENTS // max(1, width))
    return list(tiles.grid(shape, size)) or [tiles.whole(shape)]


def _span(part: slice) -> range:
    return range(part.start, part.stop)


def _images(lowering: _Lowering, tile: Tile) -> Enclosure:
    """A tile of the output, or of the input's gradient."""
    step, xp, geometry = lowering.step, lowering.xp, lowering.geometry
    batch, wanted, *places = tile if geometry.batch else (slice(0, 1), *tile)
    is_forward, kernel = step.node.op in FORWARD, geometry.weight_shape[2:]
    given, summed = (geometry.out_channels, geometry.in_channels)[:: 1 if is_forward else -1]
    channels = _Channels.covering(wanted, given)
    groups, rows = channels.groups, channels.own.stop - channels.own.start
    extent = tiles.extent((batch, *places))
    windows = [
        forward(axis, _span(part), range(axis.kernel)) if is_forward else backward(axis, _span(part))
        for axis, part in zip(geometry.axes, places, strict=True)
    ]

    def by_rows(weight: Array) -> Array:
        if not is_forward:
            weight = xp.moveaxis(xp.reshape(weight, (len(groups), -1, *weight.shape[1:])), 2, 1)
        return xp.reshape(weight, (len(groups), rows, -1))

    def factors(along: slice) -> tuple[Operand, Operand]:
        outer, inner = (channels.own, along) if is_forward else (along, channels.own)
        read = partial(lowering.grouped, 1, (inner, *tiles.whole(kernel)), 0, groups, outer)
        weight = lowering.left((groups, outer, inner), read, by_rows)
        return weight, lowering.patches(0, batch, groups, along, windows)

    bias = None
    if len(step.node.inputs) > 2:
        bias = lowering.grouped(2, (), 0, groups, channels.own)
        bias = bias.map(lambda x: xp.reshape(x, (len(groups), rows, 1)), xp)
    stretches = _stretches((summed,), len(groups) * math.prod(kernel) * max(rows, math.prod(extent)))
    found = lowering.contraction.enclose(
        (factors(along) for (along,) in stretches), bias, summed * math.prod(kernel)
    )

    def placed(x: Array) -> Array:
        images = xp.moveaxis(xp.reshape(x, (len(groups) * rows, *extent))[channels.crop], 0, 1)
        return images if geometry.batch else images[0]

    return found.map(placed, xp)


def _weights(lowering: _Lowering, tile: Tile) -> Enclosure:
    """A tile of the weight's gradient."""
    xp, geometry = lowering.xp, lowering.geometry
    wanted, inner, *taps = tile
    channels = _Channels.covering(wanted, geometry.out_channels)
    groups, rows = channels.groups, channels.own.stop - channels.own.start
    summed = (math.prod(geometry.batch), *(axis.out for axis in geometry.axes))

    def factors(along: Tile) -> tuple[Operand, Operand]:
        batch, *places = along
        shape = len(groups), rows, math.prod(tiles.extent(along))
        read = partial(lowering.images, 0, batch, groups, channels.own, tuple(places))
        grad = lowering.left((channels, along), read, lambda x: xp.reshape(xp.moveaxis(x, 1, 0), shape))
        parts = zip(geometry.axes, places, taps, strict=True)
        windows = [forward(axis, _span(outputs), _span(own)) for axis, outputs, own in parts]
        return grad, lowering.patches(1, batch, groups, inner, windows)

    columns = tiles.extent(tile)[1:]
    stretches = _stretches(summed, len(groups) * max(rows, math.prod(columns)))
    found = lowering.contraction.enclose(map(factors, stretches), None, math.prod(summed))
    return found.map(lambda x: xp.reshape(x, (len(groups) * rows, *columns))[channels.crop], xp)


def enclose_convolution(step: Step, tile: Tile) -> Enclosure:
    lowering = step.once("lowering", lambda: _Lowering(step))
    return (_weights if step.node.op in GRAD_WEIGHT else _images)(lowering, tile)


def convolution_tile(convolution: Description) -> Shape:
    geometry, shape = geometry_of(convolution), convolution.shape
    axis = 0 if convolution.op in GRAD_WEIGHT else len(geometry.batch)
    each = shape[axis] // geometry.groups
    rows, others = (
        min(each, _MOST_CHANNELS) if geometry.groups == 1 else each,
        shape[:axis] + shape[axis + 1 :],
    )
    if convolution.op in GRAD_WEIGHT:
        length = math.prod(geometry.output_shape) // geometry.weight_shape[0]
        places = tiles.tile_shape(others, elements=4 * _FEWEST_PLACES)
    else:
        length = math.prod(geometry.weight_shape) // shape[axis]
        places = tiles.tile_shape(others, elements=max(_FEWEST_PLACES, _PATCH_ELEMENTS // max(length, rows)))
    groups = min(geometry.groups, max(1, _PATCH_ELEMENTS // (max(length, rows) * math.prod(places))))
    return (*places[:axis], groups * rows, *places[axis:])
