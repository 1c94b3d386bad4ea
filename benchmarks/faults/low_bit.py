"""An int4 product with zero points, and per-token int8 and MXFP8 quantisers. The size is a row's length."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant

Function = Callable[..., Any]
GROUP = 32


def int4_product(*, late: bool = False, mask: int = 15, shift: int = 0) -> Callable[[Config], Function]:
    """With `late`, the zero points and scales are applied to each group's sums."""

    def kernel(x: Any, words: Any, scales: Any, zeros: Any) -> Any:
        fields = words[:, None] >> np.arange(0, 32, 4, dtype=np.int32)[:, None] & mask
        codes = fields.reshape(len(scales), GROUP, -1).astype(np.float32)
        x, scales = x.astype(np.float32), scales.astype(np.float32)[:, None]
        zeros = np.roll(zeros, shift, 0).astype(np.float32)[:, None]
        if not late:
            return x @ ((codes - zeros) * scales).reshape(x.shape[1], -1)
        groups = x.reshape(len(x), -1, GROUP).swapaxes(0, 1)
        return ((groups @ codes - groups.sum(-1, keepdims=True) * zeros) * scales).sum(0)

    return lambda config: lambda *inputs: config.store(kernel(*inputs))


def per_token(rounding: Function = np.rint, peak: Function = np.abs) -> Callable[[Config], Function]:
    def kernel(x: Any) -> Any:
        x = x.astype(np.float32)
        scales = abs(peak(x).max(-1, keepdims=True)) / np.float32(127)
        return rounding(x / np.where(scales == 0, 1, scales)).clip(-127, 127).astype(np.int8), scales

    return lambda config: kernel


def mxfp8(bias: int = 8, limit: float = 448) -> Callable[[Config], Function]:
    def kernel(x: Any) -> Any:
        blocks = x.astype(np.float32).reshape(len(x), -1, 32)
        peaks = abs(blocks).max(-1, keepdims=True)
        exponents = np.where(peaks == 0, -127, np.frexp(peaks)[1] - 1 - bias).clip(-127, 127)
        scales = np.ldexp(np.float32(1), np.where(np.isinf(peaks), 127, exponents))
        codes = (blocks / np.where(np.isnan(peaks), np.nan, scales)).clip(-limit, limit)
        return codes.astype(ml_dtypes.float8_e4m3fn).reshape(x.shape), scales[..., 0].astype(
            ml_dtypes.float8_e8m0fnu
        )

    return lambda config: kernel


_SIZES: dict[str, Any] = {"sizes": (96, 1056), "quick_size": 96}

SUBJECTS = [
    Subject(
        "int4 product",
        lambda x, words, scales, zeros: x @ pb.dequantize_groups(pb.unpack(words, "uint4", 0), scales, zeros),
        lambda config: [
            pb.Input((4, config.size), range=(-16, 16)),
            pb.Input((config.size // 8, 6), "int32"),
            pb.Input((config.size // GROUP, 6), range=(-2, 2)),
            pb.Input((config.size // GROUP, 6), "uint8", range=(0, 15)),
        ],
        correct=[
            Variant("dequantises first", int4_product()),
            Variant("scales each group's sums", int4_product(late=True), options={"regroup": True}),
        ],
        faults=[
            Variant("top bit of each code lost", int4_product(mask=7)),
            Variant("zero point of the group before", int4_product(shift=1)),
        ],
        **_SIZES,
    ),
    Subject(
        "per-token int8",
        lambda x: pb.quantize_blocks(x, "INT8"),
        lambda config: [(4, config.size)],
        correct=[Variant("ties to even", per_token())],
        faults=[
            Variant("truncates", per_token(np.trunc)),
            Variant("scale from the signed maximum", per_token(peak=np.asarray)),
        ],
        options={"out_dtype": ("int8", "float32")},
        **_SIZES,
    ),
    Subject(
        "MXFP8",
        lambda x: pb.quantize_blocks(x, "MXFP8"),
        lambda config: [(4, config.size)],
        correct=[Variant("as specified", mxfp8())],
        faults=[
            Variant("exponent off by one", mxfp8(bias=7)),
            Variant("does not saturate", mxfp8(limit=np.inf)),
        ],
        options={"out_dtype": ("e4m3fn", "e8m0")},
        **_SIZES,
    ),
]
