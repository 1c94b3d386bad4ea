"""Rotary embeddings. The size is the number of positions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import narrow, only_narrow, through, truncating

WIDTH, ROTATED = 24, 16
Function = Callable[..., Any]


def rotate(
    config: Config,
    pairing: str,
    *,
    sign: int = 1,
    shift: int = 0,
    wide: Any = np.float32,
    rounded: bool = False,
    in_place: bool = False,
    rest: float = 1,
    truncate: bool = False,
) -> Function:
    def kernel(*arrays: Any) -> Any:
        x, cos, sin = (array.astype(wide) for array in arrays)
        cos, sin = np.roll(cos, shift, 0), sign * np.roll(sin, shift, 0)
        halves = slice(ROTATED // 2), slice(ROTATED // 2, ROTATED)
        first, second = halves if pairing == "half" else (slice(0, ROTATED, 2), slice(1, ROTATED, 2))

        def times(a: Any, b: Any) -> Any:
            return through(a * b, config.dtype) if rounded else a * b

        out = x * rest
        out[..., first] = times(x[..., first], cos) - times(x[..., second], sin)
        out[..., second] = times(x[..., second], cos) + times((out if in_place else x)[..., first], sin)
        return truncating(config)(out) if truncate else config.store(out)

    return kernel


def subject(pairing: str, other: str) -> Subject:
    build = partial(rotate, pairing=pairing)
    return Subject(
        f"rope, {pairing}",
        partial(pb.rope, pairing=pairing),
        lambda config: [(2, config.size, WIDTH), *[(config.size, ROTATED // 2)] * 2],
        correct=[
            Variant("float32", build),
            Variant("fused", partial(build, wide=np.float64)),
            Variant("declared rounding of the products", partial(build, rounded=True), options=narrow),
        ],
        faults=[
            Variant("wrong pairing", partial(rotate, pairing=other)),
            Variant("rotates backward", partial(build, sign=-1)),
            Variant("position off by one", partial(build, shift=1)),
            Variant("reads what it has overwritten", partial(build, in_place=True)),
            Variant("unrotated part zeroed", partial(build, rest=0)),
            Variant("undeclared rounding of the products", partial(build, rounded=True), only_narrow),
            Variant("truncating store", partial(build, truncate=True), only_narrow),
        ],
        sizes=(7, 1040),
        quick_size=7,
    )


def backward(config: Config, sign: int) -> Function:
    kernel = rotate(config, "half", sign=sign)
    return lambda x, cos, sin, grad: (kernel(grad, cos, sin),)


SUBJECTS = [
    subject("half", "interleaved"),
    subject("interleaved", "half"),
    Subject(
        "rope backward",
        pb.vjp(partial(pb.rope, pairing="half"), wrt=0),
        lambda config: [(2, config.size, WIDTH), *[(config.size, ROTATED // 2)] * 2, (2, config.size, WIDTH)],
        correct=[Variant("rotates back", partial(backward, sign=-1))],
        faults=[Variant("rotates forward", partial(backward, sign=1))],
        sizes=(7, 1040),
        quick_size=7,
    ),
]
