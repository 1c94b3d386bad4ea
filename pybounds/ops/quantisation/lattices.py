"""GGML's formats whose codes index a lattice of short vectors. The `gguf` package has the lattices."""

from functools import cache

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.ops.quantisation.blocks import HALVES, BlockFormat, Bytes, Fields

_SIGNS = 1.0 - 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
"""Eight signs for each byte."""
_EVEN_SIGNS = _SIGNS[[bits | (bits.bit_count() & 1) << 7 for bits in range(128)]]
"""Eight signs for seven bits: the last makes the count of minus signs even."""


@cache
def _lattice(name: str) -> Array:
    try:
        from gguf import quants
    except ImportError:
        raise UsageError(f"{name} needs the gguf package, which the extra `gguf` installs.") from None
    format = getattr(quants, name)
    format.init_grid()
    return format.grid.reshape(format.grid_shape).astype(np.float64)


def _signed(block: Bytes, name: str, indices: Array, signs: Array, groups: Array, unit: float) -> Fields:
    shape = (*groups.shape[:2], -1)
    codes = block.look_up(_lattice(name), indices).reshape(shape) * signs.reshape(shape)
    return Fields(block.half(0) * unit, codes, 2 * groups + 1)


def _iq2_xxs(block: Bytes) -> Fields:
    words = block.words(2, 16, 4)
    indices, rest = block.split(words[:, 0::2], 8, 4), words[:, 1::2]
    signs = block.look_up(_EVEN_SIGNS, block.split(rest, 7, 4))
    return _signed(block, "IQ2_XXS", indices, signs, rest >> 28, 1 / 8)


def _iq2_xs(block: Bytes) -> Fields:
    words = block.words(2, 32, 2)
    signs = block.look_up(_EVEN_SIGNS, words >> 9)
    return _signed(block, "IQ2_XS", words & 511, signs, block.in_order(66, 8, 4), 1 / 8)


def _iq2_s(block: Bytes) -> Fields:
    indices = block.words(2, 32, 1) | block.in_order(66, 8, 2) << 8
    signs = block.look_up(_SIGNS, block.field(34, 32))
    return _signed(block, "IQ2_S", indices, signs, block.in_order(74, 8, 4), 1 / 8)


def _iq3_xxs(block: Bytes) -> Fields:
    rest = block.words(66, 8, 4)
    signs = block.look_up(_EVEN_SIGNS, block.split(rest, 7, 4))
    return _signed(block, "IQ3_XXS", block.field(2, 64), signs, rest >> 28, 1 / 4)


def _iq3_s(block: Bytes) -> Fields:
    indices = block.words(2, 64, 1) | block.in_order(66, 8, 1) << 8
    signs = block.look_up(_SIGNS, block.field(74, 32))
    return _signed(block, "IQ3_S", indices, signs, block.in_order(106, 4, 4), 1)


def _shifted(block: Bytes, scale: Array, indices: Array, down: Array, groups: Array) -> Fields:
    """Ternary values, moved up or `down` by an eighth."""
    points = block.look_up(_lattice("IQ1_S"), indices).reshape(*down.shape[:2], -1)
    return Fields(scale / 8, (8 * points + (1 - 2 * down)).reshape(*groups.shape[:2], -1), 2 * groups + 1)


def _iq1_s(block: Bytes) -> Fields:
    rest = block.words(34, 8, 2)
    indices = block.words(2, 32, 1) | block.split(rest, 3, 4) << 8
    return _shifted(block, block.half(0), indices, rest >> 15, rest >> 12 & 7)


def _iq1_m(block: Bytes) -> Fields:
    high, words = block.in_order(32, 16, 4), block.words(48, 4, 2)
    scale = block.look_up(HALVES, sum(words[:, at : at + 1] >> 12 << 4 * at for at in range(4)))
    return _shifted(
        block, scale, block.words(0, 32, 1) | (high & 7) << 8, high >> 3, block.split(words, 3, 4)
    )


LATTICE_FORMATS = {
    "IQ1_S": BlockFormat(50, 256, _iq1_s, 15 * 9, (0,), unit=1 / 8),
    "IQ1_M": BlockFormat(56, 256, _iq1_m, 15 * 9, (48,), unit=1 / 8, scattered=True),
    "IQ2_XXS": BlockFormat(66, 256, _iq2_xxs, 31 * 43, (0,), unit=1 / 8),
    "IQ2_XS": BlockFormat(74, 256, _iq2_xs, 31 * 43, (0,), unit=1 / 8),
    "IQ2_S": BlockFormat(82, 256, _iq2_s, 31 * 43, (0,), unit=1 / 8),
    "IQ3_XXS": BlockFormat(98, 256, _iq3_xxs, 31 * 62, (0,), unit=1 / 4),
    "IQ3_S": BlockFormat(110, 256, _iq3_s, 31 * 15, (0,)),
}
