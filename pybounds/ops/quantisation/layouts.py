"""GGML's block formats, but for those that index a lattice, and the table of them all."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import Refusal, UsageError
from pybounds.ops.quantisation.blocks import BlockFormat, Bytes, Fields
from pybounds.ops.quantisation.lattices import LATTICE_FORMATS

# E2M1 values are doubled, to make them whole, and their scales halved.
_E2M1 = np.array([sign * value for sign in (1, -1) for value in (0, 1, 2, 3, 4, 6, 8, 12)], np.float64)
_E8M0 = np.array([*(2.0 ** (code - 128) for code in range(255)), math.nan])
_UE4M3 = np.arange(128, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float64) / 2
_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float64)


def _q8_0(block: Bytes) -> Fields:
    return Fields(block.half(0), block.signed(2, 32))


def _q4_0(block: Bytes) -> Fields:
    return Fields(block.half(0), block.split(block.field(2, 16), 4) - 8)


def _q4_1(block: Bytes) -> Fields:
    return Fields(block.half(0), block.split(block.field(4, 16), 4), offset=block.half(2), minimum=-1)


def _five_bits(block: Bytes, start: int) -> Array:
    high = block.in_order(start, 4, 1).reshape(-1, 2, 16)
    return block.split(block.field(start + 4, 16), 4) | high << 4


def _q5_0(block: Bytes) -> Fields:
    return Fields(block.half(0), _five_bits(block, 2) - 16)


def _q5_1(block: Bytes) -> Fields:
    return Fields(block.half(0), _five_bits(block, 4), offset=block.half(2), minimum=-1)


def _q2_k(block: Bytes) -> Fields:
    groups, codes = block.field(0, 16, 16, 1), block.split(block.field(16, 64, 2, 32), 2)
    return Fields(block.half(80), codes.reshape(-1, 16, 16), groups & 15, block.half(82), groups >> 4)


def _q3_k(block: Bytes) -> Fields:
    codes = block.split(block.field(32, 64, 2, 32), 2) | block.split(block.field(0, 32), 1) << 2
    low, high = block.split(block.field(96, 8), 4), block.split(block.field(104, 4), 2)
    groups = low.reshape(-1, 16, 1) | high.reshape(-1, 16, 1) << 4
    return Fields(block.half(108), codes.reshape(-1, 16, 16) - 4, groups - 32)


def _with_six_bit_groups(block: Bytes, codes: Array) -> Fields:
    # Groups 0-3 have six bits in one byte. Groups 4-7 have a nibble, and the top two bits of those bytes.
    scales, minima, rest = (block.field(start, 4, 4, 1) for start in (4, 8, 12))
    group = block.xp.concat([scales & 63, (rest & 15) | (scales >> 6) << 4], axis=1)
    minimum = block.xp.concat([minima & 63, (rest >> 4) | (minima >> 6) << 4], axis=1)
    return Fields(block.half(0), codes, group, block.half(2), minimum)


def _q4_k(block: Bytes) -> Fields:
    return _with_six_bit_groups(block, block.split(block.field(16, 128, 4, 32), 4))


def _q5_k(block: Bytes) -> Fields:
    low, high = block.split(block.field(48, 128, 4, 32), 4), block.split(block.field(16, 32), 1)
    return _with_six_bit_groups(block, low | high << 4)


def _q6_k(block: Bytes) -> Fields:
    low = block.split(block.field(0, 128, 2, 64), 4).reshape(-1, 16, 16)
    high = block.split(block.field(128, 64, 2, 32), 2).reshape(-1, 16, 16)
    return Fields(block.half(208), (low | high << 4) - 32, block.signed(192, 16, 16, 1))


def _tq1_0(block: Bytes) -> Fields:
    """A byte is a fraction of 256, whose leading digits in base three are the codes."""
    runs = [(block.field(0, 32), 5), (block.field(32, 16), 5), (block.field(48, 4), 4)]
    shifted = block.xp.concat(
        [run * 3**digit & 255 for run, digits in runs for digit in range(digits)], axis=2
    )
    return Fields(block.half(52), (shifted * 3 >> 8) - 1)


def _tq2_0(block: Bytes) -> Fields:
    return Fields(block.half(64), block.split(block.field(0, 64, 2, 32), 2) - 1)


def _iq4_nl(block: Bytes) -> Fields:
    return Fields(block.half(0), block.look_up(_IQ4, block.split(block.field(2, 16), 4)))


def _iq4_xs(block: Bytes) -> Fields:
    codes = block.split(block.field(8, 128, 8, 16), 4).reshape(-1, 8, 32)
    groups = block.in_order(4, 4, 4) | block.in_order(2, 2, 2) << 4
    return Fields(block.half(0), block.look_up(_IQ4, codes), groups - 32)


def _mxfp4(block: Bytes) -> Fields:
    codes = block.split(block.field(1, 16), 4)
    return Fields(block.look_up(_E8M0, block.field(0, 1)), block.look_up(_E2M1, codes))


def _mxfp4_pairs(block: Bytes) -> Fields:
    return Fields(block.look_up(_E8M0, block.field(0, 1)), block.look_up(_E2M1, block.in_order(1, 16, 4)))


def _nvfp4(block: Bytes) -> Fields:
    codes = block.split(block.field(4, 32, 4, 8), 4).reshape(-1, 4, 16)
    return Fields(block.look_up(_UE4M3, block.field(0, 4, 4, 1) & 127), block.look_up(_E2M1, codes))


BLOCK_FORMATS = {
    "Q8_0": BlockFormat(34, 32, _q8_0, 128, (0,)),
    "Q4_0": BlockFormat(18, 32, _q4_0, 8, (0,)),
    "Q4_1": BlockFormat(20, 32, _q4_1, 15, (0, 2), offset=True),
    "Q5_0": BlockFormat(22, 32, _q5_0, 16, (0,)),
    "Q5_1": BlockFormat(24, 32, _q5_1, 31, (0, 2), offset=True),
    "Q2_K": BlockFormat(84, 256, _q2_k, 15 * 3, (80, 82), offset=True),
    "Q3_K": BlockFormat(110, 256, _q3_k, 32 * 4, (108,)),
    "Q4_K": BlockFormat(144, 256, _q4_k, 63 * 15, (0, 2), offset=True),
    "Q5_K": BlockFormat(176, 256, _q5_k, 63 * 31, (0, 2), offset=True),
    "Q6_K": BlockFormat(210, 256, _q6_k, 128 * 32, (208,)),
    "TQ1_0": BlockFormat(54, 256, _tq1_0, 1, (52,)),
    "TQ2_0": BlockFormat(66, 256, _tq2_0, 2, (64,)),
    "IQ4_NL": BlockFormat(18, 32, _iq4_nl, 127, (0,)),
    "IQ4_XS": BlockFormat(136, 256, _iq4_xs, 32 * 127, (0,)),
    **LATTICE_FORMATS,
    "MXFP4": BlockFormat(17, 32, _mxfp4, 12, (0,), "e8m0", 1 / 2),
    "MXFP4_PAIRS": BlockFormat(17, 32, _mxfp4_pairs, 12, (0,), "e8m0", 1 / 2),
    "NVFP4": BlockFormat(36, 64, _nvfp4, 12, (0, 1, 2, 3), "e4m3fn", 1 / 2),
}


def block_format_name(format: Any) -> str:
    """From text in any case, or from `gguf.GGMLQuantizationType`."""
    name = getattr(format, "name", format)
    if not isinstance(name, str):
        raise UsageError(f"dequantize: the format is a name, such as 'Q4_K', not {format!r}.")
    if name.upper() not in BLOCK_FORMATS:
        raise Refusal(f"The block format {name!r} has no theorem. There are {', '.join(BLOCK_FORMATS)}.")
    return name.upper()
