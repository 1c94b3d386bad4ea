"""Dequantisation, built on the `gguf` package, and quantisation. The size is the blocks in a row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import through
from pybounds.ops.quantisation.blocks import BlockFormat
from pybounds.ops.quantisation.layouts import BLOCK_FORMATS

Function = Callable[..., Any]


def halves(layout: BlockFormat) -> bool:
    return layout.scale_format == "float16"


def scale_bytes(layout: BlockFormat) -> slice:
    return slice(layout.scales[0], layout.scales[0] + 1 + halves(layout))


def neighbours_scale(blocks: Any, layout: BlockFormat) -> None:
    blocks[-1, scale_bytes(layout)] = blocks[-2, scale_bytes(layout)]


def undecoded_scale(blocks: Any, layout: BlockFormat) -> None:
    """The scale's bits, taken for a number."""
    scale = blocks[:, scale_bytes(layout)]
    scale[...] = scale.copy().view("<u2").astype("<f2").view(np.uint8) if halves(layout) else scale - 127


def flushed_scale(blocks: Any, layout: BlockFormat) -> None:
    scale = blocks[:, scale_bytes(layout)]
    if halves(layout):
        scale[scale[:, 1] & 0x7C == 0] = 0
    else:
        blocks[scale[:, 0] == 0] = 0


def swapped_nibbles(blocks: Any, layout: BlockFormat) -> None:
    blocks[:, 16] = blocks[:, 16] << 4 | blocks[:, 16] >> 4


def unpack(config: Config, name: str, damage: Function | None = None, extra: str | None = None) -> Function:
    from gguf import GGMLQuantizationType, quants

    def kernel(data: Any) -> Any:
        blocks = np.array(data, order="C")
        if damage:
            damage(blocks.reshape(-1, BLOCK_FORMATS[name].size), BLOCK_FORMATS[name])
        values = quants.dequantize(blocks, GGMLQuantizationType[name])
        return config.store(through(values, extra) if extra else values)

    return kernel


def dequantisation(name: str) -> Subject:
    build = partial(unpack, name=name)

    def rounds_twice(config: Config) -> Function:
        return build(config, extra="bfloat16" if config.dtype == "float16" else "float16")

    def tiny(config: Config) -> str | None:
        return (
            "equivalent: the output rounds these to zero"
            if (name, config.dtype) == ("MXFP4", "float16")
            else None
        )

    def short(config: Config) -> str | None:
        return "equivalent: bfloat16 holds these" if (name, config.dtype) == ("MXFP4", "float16") else None

    return Subject(
        f"dequantize {name}",
        partial(pb.dequantize, format=name),
        lambda config: [pb.Input((4, config.size * BLOCK_FORMATS[name].size), "uint8")],
        correct=[Variant("gguf", build)],
        faults=[
            Variant("one scale from another block", partial(build, damage=neighbours_scale)),
            Variant("scale not decoded", partial(build, damage=undecoded_scale)),
            Variant("subnormal scale flushed", partial(build, damage=flushed_scale), tiny),
            Variant("nibbles swapped in one byte", partial(build, damage=swapped_nibbles)),
            Variant("one extra rounding", rounds_twice, short),
        ],
        sizes=(8, 130),
        quick_size=8,
    )


def int8(rounding: Function = np.rint, limit: int = 127) -> Callable[[Config], Function]:
    def kernel(x: Any, scale: Any) -> Any:
        return rounding(x.astype(np.float32) / scale).clip(-limit, limit).astype(np.int32).astype(np.int8)

    return lambda config: kernel


def half_away(x: Any) -> Any:
    return np.trunc(x.astype(np.float64) + np.copysign(0.5, x))


SUBJECTS = [
    *map(dequantisation, ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4"]),
    Subject(
        "quantize",
        lambda x, scale: pb.quantize(x / scale, "int8", limits=(-127, 127)),
        lambda config: [(4, config.size * 32), pb.Input((4, 1), "float32", range=(2**-6, 4))],
        correct=[Variant("ties to even", int8()), Variant("ties away", int8(half_away))],
        faults=[
            Variant("truncates", int8(np.trunc)),
            Variant("rounds to float16 first", int8(lambda x: np.rint(through(x, "float16")))),
            Variant("wraps around", int8(limit=2**20)),
        ],
        sizes=(8, 130),
        quick_size=8,
        options={"out_dtype": "int8"},
    ),
]
