"""Where a convolution reads. Checks the options and shapes, and knows nothing of bounds."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pybounds.errors import UsageError

Shape = tuple[int, ...]
PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Axis:
    """How a kernel slides along one axis: Lean's `ConvAxis`. Output `o` reads, for tap `k`, the input
    at `o * stride + k * dilation - before`."""

    size: int
    kernel: int
    out: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def unread(self) -> int:
        """How many elements at the end of the padded input no output reads."""
        last = (self.out - 1) * self.stride + (self.kernel - 1) * self.dilation
        return self.before + self.size + self.after - 1 - last

    def links(self, tap: int, inputs: range, outputs: range) -> tuple[range, range]:
        """Those of `inputs` and of `outputs` that `tap` joins, pair by pair."""
        offset = tap * self.dilation - self.before
        first = max(outputs.start, -((offset - inputs.start) // self.stride))
        stop = max(first, min(outputs.stop, -((offset - inputs.stop) // self.stride)))
        joined = range(first * self.stride + offset, stop * self.stride + offset, self.stride)
        return joined, range(first, stop)

    def read_by(self, outputs: range, taps: range) -> range:
        """The stretch of the input that these outputs read through these taps."""
        first = outputs.start * self.stride + taps.start * self.dilation - self.before
        last = (outputs.stop - 1) * self.stride + (taps.stop - 1) * self.dilation - self.before
        return _clipped(first, last + 1, self.size)

    def reading(self, inputs: range) -> range:
        """The stretch of the output that reads these inputs."""
        first = -(((self.kernel - 1) * self.dilation - self.before - inputs.start) // self.stride)
        return _clipped(first, (inputs.stop - 1 + self.before) // self.stride + 1, self.out)


@dataclass(frozen=True)
class Geometry:
    """Lean's `Conv2d` or `ConvNd`. Channels are counted for each group."""

    batch: Shape
    """Empty for a single image."""
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]

    @property
    def input_shape(self) -> Shape:
        return (*self.batch, self.groups * self.in_channels, *(axis.size for axis in self.axes))

    @property
    def weight_shape(self) -> Shape:
        return (self.groups * self.out_channels, self.in_channels, *(axis.kernel for axis in self.axes))

    @property
    def output_shape(self) -> Shape:
        return (*self.batch, self.groups * self.out_channels, *(axis.out for axis in self.axes))

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that give this geometry, spelt out for each axis."""
        return {
            "stride": tuple(axis.stride for axis in self.axes),
            "padding": tuple((axis.before, axis.after) for axis in self.axes),
            "dilation": tuple(axis.dilation for axis in self.axes),
            "groups": self.groups,
        }


def direct(
    rank: int, x: Any, weight: Any, *, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> Geometry:
    """The convolution of an input of shape `x` with a weight of shape `weight`, along `rank` axes."""
    x, weight, groups = _shapes(rank, x, weight, groups)
    if x[-rank - 1] != groups * weight[1]:
        raise UsageError(
            f"The input {x} has {x[-rank - 1]} channels, but the weight {weight} with groups={groups} takes "
            f"{groups * weight[1]}. Channels come before the spatial axes, and the weight is "
            "(output channels, input channels / groups, *kernel)."
        )
    strides, dilations = _per_axis("stride", stride, rank, 1), _per_axis("dilation", dilation, rank, 1)
    spans = [step * (kernel - 1) + 1 for step, kernel in zip(dilations, weight[2:], strict=True)]
    axes = []
    for n, (before, after) in enumerate(_pads(padding, x[-rank:], strides, spans)):
        size = x[n - rank]
        if size + before + after < spans[n]:
            raise UsageError(
                f"The kernel spans {spans[n]} along spatial axis {n}, but the padded input only "
                f"{size + before + after}."
            )
        out = (size + before + after - spans[n]) // strides[n] + 1
        axes.append(Axis(size, weight[2 + n], out, strides[n], dilations[n], before, after))
    return Geometry(x[: -rank - 1], groups, weight[1], weight[0] // groups, tuple(axes))


def transposed(
    rank: int,
    x: Any,
    weight: Any,
    *,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
    groups: int,
) -> Geometry:
    """The convolution whose *output* has the shape `x`. A transposed one is its input's gradient."""
    x, weight, groups = _shapes(rank, x, weight, groups)
    if x[-rank - 1] != weight[0]:
        raise UsageError(
            f"The input {x} has {x[-rank - 1]} channels, but the weight {weight} takes {weight[0]}. "
            "A transposed convolution's weight is (input channels, output channels / groups, *kernel)."
        )
    if isinstance(padding, str):
        raise UsageError(f"A transposed convolution's padding is given in numbers, not as {padding!r}.")
    strides, dilations = _per_axis("stride", stride, rank, 1), _per_axis("dilation", dilation, rank, 1)
    extras = _per_axis("output_padding", output_padding, rank, 0)
    axes = []
    for n, (before, after) in enumerate(_explicit_pads(padding, rank)):
        if extras[n] >= max(strides[n], dilations[n]):
            raise UsageError(
                f"output_padding={output_padding!r} must be less than the stride or the dilation."
            )
        out, kernel = x[n - rank], weight[2 + n]
        size = (out - 1) * strides[n] + dilations[n] * (kernel - 1) + 1 - before - after + extras[n]
        if size < 1:
            raise UsageError(f"padding={padding!r} leaves no output along spatial axis {n}.")
        axes.append(Axis(size, kernel, out, strides[n], dilations[n], before, after))
    return Geometry(x[: -rank - 1], groups, weight[1], weight[0] // groups, tuple(axes))


def _clipped(start: int, stop: int, size: int) -> range:
    start = min(max(start, 0), size)
    return range(start, max(start, min(stop, size)))


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} takes whole numbers of at least {least}, not {value!r}.")
    return operator.index(value)


def _entries(name: str, value: Any, rank: int) -> list[Any]:
    entries = list(value) if isinstance(value, list | tuple) else [value]
    if len(entries) not in (1, rank):
        raise UsageError(f"{name}={value!r} has {len(entries)} entries; give one, or {rank}.")
    return entries * (rank // len(entries))


def _per_axis(name: str, value: Any, rank: int, least: int) -> list[int]:
    return [_whole(name, entry, least) for entry in _entries(name, value, rank)]


def _explicit_pads(padding: Padding, rank: int) -> list[list[int]]:
    return [_per_axis("padding", entry, 2, 0) for entry in _entries("padding", padding, rank)]


def _pads(padding: Padding, sizes: Shape, strides: list[int], spans: list[int]) -> list[list[int]]:
    if not isinstance(padding, str):
        return _explicit_pads(padding, len(sizes))
    if padding.lower() == "valid":
        return _explicit_pads(0, len(sizes))
    if padding.lower() != "same":
        raise UsageError(f"padding is 'same', 'valid' or whole numbers, not {padding!r}.")
    # The output has ceil(size / stride) elements. torch and JAX both put an odd element at the end.
    totals = [
        max(0, (size - 1) // stride * stride + span - size)
        for size, stride, span in zip(sizes, strides, spans, strict=True)
    ]
    return [[total // 2, total - total // 2] for total in totals]


def _shapes(rank: int, x: Any, weight: Any, groups: Any) -> tuple[Shape, Shape, int]:
    spatial = ("length", "height, width", "depth, height, width")[rank - 1]
    if not isinstance(x, list | tuple) or len(x) not in (rank + 1, rank + 2):
        raise UsageError(f"The input's shape is ([batch,] channels, {spatial}), not {x!r}.")
    if not isinstance(weight, list | tuple) or len(weight) != rank + 2:
        raise UsageError(f"The weight's shape is (channels, channels / groups, {spatial}), not {weight!r}.")
    x = tuple(_whole("The input's shape", size, int(at >= len(x) - rank)) for at, size in enumerate(x))
    weight = tuple(_whole("The weight's shape", size, 1) for size in weight)
    groups = _whole("groups", groups, 1)
    if weight[0] % groups:
        raise UsageError(f"groups={groups} does not divide the first axis of the weight {weight}.")
    return x, weight, groups
