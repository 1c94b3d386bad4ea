"""What the layouts of block formats share. Each element is `scale * group * code - offset * minimum`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Values

with np.errstate(invalid="ignore"):
    HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)


@dataclass(frozen=True)
class Fields:
    """A block's fields, which broadcast to `[blocks, groups, elements of a group]`."""

    scale: Array
    code: Array
    group: Values = 1
    offset: Values = 0.0
    minimum: Values = 0


class Bytes:
    """Blocks as integers, one block a row, with the readers that layouts share."""

    def __init__(self, data: Array, xp: Any, array: Callable[[Any], Array]) -> None:
        self.data, self.xp, self._array = data, xp, array

    def field(self, start: int, count: int, *shape: int) -> Array:
        return self.data[:, start : start + count].reshape(len(self.data), *(shape or (1, count)))

    def signed(self, start: int, count: int, *shape: int) -> Array:
        return (self.field(start, count, *shape) ^ 128) - 128

    def words(self, start: int, count: int, size: int) -> Array:
        """`[blocks, count, 1]`: little-endian integers of `size` bytes."""
        parts = self.field(start, count * size, count, size)
        return reduce(operator.add, (parts[..., at : at + 1] << 8 * at for at in range(size)))

    def half(self, start: int) -> Array:
        return self.look_up(HALVES, self.words(start, 1, 2))

    def look_up(self, table: Any, indices: Values) -> Array:
        return self._array(table)[indices]

    def split(self, packed: Array, width: int, count: int | None = None) -> Array:
        """`[blocks, runs, length]` to `count` times the runs: the lowest `width` bits of each, then the next.
        By default, as many as a byte holds."""
        parts = [(packed >> width * at) & (2**width - 1) for at in range(count or 8 // width)]
        return self.xp.stack(parts, axis=2).reshape(len(packed), -1, packed.shape[-1])

    def in_order(self, start: int, count: int, width: int) -> Array:
        """`[blocks, fields, 1]`: the fields of `width` bits in `count` bytes, from the lowest bits up."""
        return self.split(self.field(start, count, count, 1), width)


@dataclass(frozen=True)
class BlockFormat:
    size: int
    """Bytes in a block."""
    elements: int
    unpack: Callable[[Bytes], Fields]
    limit: int
    """The greatest magnitude of `group * code`, and of `minimum`."""
    scales: tuple[int, ...]
    """The bytes at which its scales start."""
    scale_format: str = "float16"
    unit: float = 1.0
    """The power of two that a stored scale is multiplied by, so that the codes are whole."""
    offset: bool = False
    """Whether it subtracts an offset."""
    scattered: bool = False
    """Its scale is the top four bits of each of four 16-bit words."""

    def write_scales(self, blocks: Array, draw: Callable[[], Array]) -> None:
        """Sets each scale of the NumPy bytes `blocks`. `draw` gives a `scale_format` value for each row."""
        for start in self.scales:
            bits = draw().reshape(-1, 1).view(np.uint8)
            if self.scattered:
                nibbles = np.stack([bits << 4, bits & 0xF0], axis=-1).reshape(-1, 4)
                blocks[:, start + 1 : start + 8 : 2] = blocks[:, start + 1 : start + 8 : 2] & 15 | nibbles
            else:
                blocks[:, start : start + bits.shape[1]] = bits
