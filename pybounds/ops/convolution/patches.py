"""Lays out, as a matrix for each group, the elements that a tile's sums read: im2col, in both directions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.ops.convolution.geometry import Axis


@dataclass(frozen=True)
class Window:
    """Along one axis, the stretch that is read and where each tap takes its elements."""

    source: slice
    length: int
    copies: tuple[tuple[slice, slice], ...]
    """For each tap, the places that it fills, and what fills them, counted within `source`."""

    @property
    def least_filled(self) -> float:
        """The least share that is not padding, among one place's taps or one tap's places."""
        filled = np.zeros((len(self.copies), self.length))
        for tap, (places, _) in enumerate(self.copies):
            filled[tap, places] = 1
        return float(min(filled.mean(axis=0).min(), filled.mean(axis=1).min())) if self.length else 0.0


def forward(axis: Axis, outputs: range, taps: range) -> Window:
    """The inputs that `outputs` read."""
    inputs = axis.read_by(outputs, taps)
    links = [axis.links(tap, inputs, outputs) for tap in taps]
    copies = tuple((_within(written, outputs), _within(read, inputs)) for read, written in links)
    return Window(slice(inputs.start, inputs.stop), len(outputs), copies)


def backward(axis: Axis, inputs: range) -> Window:
    """The outputs that read `inputs`."""
    outputs = axis.reading(inputs)
    links = [axis.links(tap, inputs, outputs) for tap in range(axis.kernel)]
    copies = tuple((_within(read, inputs), _within(written, outputs)) for read, written in links)
    return Window(slice(outputs.start, outputs.stop), len(inputs), copies)


def patches(images: Array, windows: Sequence[Window], groups: int, xp: Any) -> Array:
    """`(batch, channels, *source)` as `(groups, channel and tap, batch and place)`. Padding is zero."""
    batch, channels = images.shape[:2]
    taps, places = [len(window.copies) for window in windows], [window.length for window in windows]
    laid = xp.zeros((channels, *taps, batch, *places), dtype=images.dtype, device=images.device)
    by_channel, every = xp.moveaxis(images, 1, 0), slice(None)
    for choice in itertools.product(*(enumerate(window.copies) for window in windows)):
        tap, copies = zip(*choice, strict=True)
        targets, sources = zip(*copies, strict=True)
        laid[(every, *tap, every, *targets)] = by_channel[(every, every, *sources)]
    return laid.reshape(groups, channels // groups * math.prod(taps), batch * math.prod(places))


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part[-1] + 1 - whole.start, part.step) if part else slice(0, 0)
