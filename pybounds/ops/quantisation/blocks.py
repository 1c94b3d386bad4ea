"""The layouts of block formats. Each element is `scale * group * code - offset * minimum`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import Refusal, UsageError


@dataclass(frozen=True)
class Fields:
    """A block's fields, which broadcast to `[blocks, groups, elements of a group]`."""

    scale: Array
    code: Array
    group: Array = 1
    offset: Array = 0.0
    minimum: Array = 0


class Bytes:
    """Blocks as integers, one block a row, with the readers that layouts share."""

    def __init__(self, data: Array, xp: Any, array: Callable[[Any], Array]) -> None:
        self.data, self.xp, self._array = data, xp, array

    def field(self, start: int, count: int, *shape: int) -> Array:
        return self.data[:, start : start + count].reshape(len(self.data), *(shape or (1, count)))

    def signed(self, start: int, count: int, *shape: int) -> Array:
        return (self.field(start, count, *shape) ^ 128) - 128

    def half(self, start: int) -> Array:
        return self.look_up(_HALVES, self.field(start, 1) | self.field(start + 1, 1) << 8)

    def look_up(self, table: Any, places: Array) -> Array:
        return self._array(table)[places]

    def nibbles(self, packed: Array) -> Array:
        """`[blocks, runs, length]` to twice the runs: the low nibbles of each, then its high ones."""
        return self.xp.stack([packed & 15, packed >> 4], axis=2).reshape(len(packed), -1, packed.shape[-1])


with np.errstate(invalid="ignore"):
    _HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)
# E2M1 values are doubled, to make them whole, and their E8M0 scales halved.
_E2M1 = np.array([sign * value for sign in (1, -1) for value in (0, 1, 2, 3, 4, 6, 8, 12)], np.float64)
_E8M0 = np.array([*(2.0 ** (code - 128) for code in range(255)), math.nan])


def _q8_0(block: Bytes) -> Fields:
    return Fields(block.half(0), block.signed(2, 32))


def _q4_0(block: Bytes) -> Fields:
    return Fields(block.half(0), block.nibbles(block.field(2, 16)) - 8)


def _q4_k(block: Bytes) -> Fields:
    # Groups 0-3 have six bits in one byte. Groups 4-7 have a nibble, and the top two bits of those bytes.
    scales, minima, rest = (block.field(start, 4, 4, 1) for start in (4, 8, 12))
    group = block.xp.concat([scales & 63, (rest & 15) | (scales >> 6) << 4], axis=1)
    minimum = block.xp.concat([minima & 63, (rest >> 4) | (minima >> 6) << 4], axis=1)
    return Fields(block.half(0), block.nibbles(block.field(16, 128, 4, 32)), group, block.half(2), minimum)


def _q6_k(block: Bytes) -> Fields:
    low = block.nibbles(block.field(0, 128, 2, 64)).reshape(-1, 16, 16)
    packed = block.field(128, 64, 2, 32)
    high = block.xp.stack([(packed >> shift) & 3 for shift in (0, 2, 4, 6)], axis=2).reshape(-1, 16, 16)
    return Fields(block.half(208), (low | high << 4) - 32, block.signed(192, 16, 16, 1))


def _mxfp4(block: Bytes) -> Fields:
    codes = block.nibbles(block.field(1, 16))
    return Fields(block.look_up(_E8M0, block.field(0, 1)), block.look_up(_E2M1, codes))


def _mxfp4_pairs(block: Bytes) -> Fields:
    codes = block.nibbles(block.field(1, 16, 16, 1))
    return Fields(block.look_up(_E8M0, block.field(0, 1)), block.look_up(_E2M1, codes))


@dataclass(frozen=True)
class BlockFormat:
    size: int
    """Bytes in a block."""
    elements: int
    unpack: Callable[[Bytes], Fields]
    limit: int
    """The greatest magnitude of `group * code`, and of `minimum`."""
    halves: tuple[int, ...] = ()
    """Where its float16 scales start. With none, its first byte is a power of two."""


BLOCK_FORMATS = {
    "Q8_0": BlockFormat(34, 32, _q8_0, 128, (0,)),
    "Q4_0": BlockFormat(18, 32, _q4_0, 8, (0,)),
    "Q4_K": BlockFormat(144, 256, _q4_k, 63 * 15, (0, 2)),
    "Q6_K": BlockFormat(210, 256, _q6_k, 128 * 32, (208,)),
    "MXFP4": BlockFormat(17, 32, _mxfp4, 12),
    "MXFP4_PAIRS": BlockFormat(17, 32, _mxfp4_pairs, 12),
}


def block_format_name(format: Any) -> str:
    """From text in any case, or from `gguf.GGMLQuantizationType`."""
    name = getattr(format, "name", format)
    if not isinstance(name, str):
        raise UsageError(f"dequantize: the format is a name, such as 'Q4_K', not {format!r}.")
    if name.upper() not in BLOCK_FORMATS:
        raise Refusal(f"The block format {name!r} has no theorem. There are {', '.join(BLOCK_FORMATS)}.")
    return name.upper()
