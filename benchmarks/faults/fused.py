"""Fused kernels with a fault in one step, and scans. The size is the length of the longest sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import only_narrow, through, truncating

Function = Callable[..., Any]


def widened(body: Function, wide: Any = np.float32, *, truncate: bool = False, **faults: Any) -> Function:
    """Builds a kernel that runs `body` in `wide`, and stores its result."""

    def build(config: Config) -> Function:
        store = truncating(config) if truncate else config.store
        return lambda *arrays: store(body(*(array.astype(wide) for array in arrays), **faults))

    return build


def epilogue(a: Any, b: Any, scale: Any, bias: Any, fault: str = "") -> Any:
    product = a[:, :-1] @ b[:-1] if fault == "term" else a @ b
    product = through(product, "bfloat16") if fault == "narrow" else product
    if fault == "order":
        return (product + bias) * scale
    return product * np.roll(scale, fault == "scale") + np.roll(bias, fault == "bias")


def mlp(x: Any, first: Any, second: Any, fault: str = "") -> Any:
    hidden = x[:, :-1] @ first[:-1] if fault == "first" else x @ first
    hidden = np.maximum(hidden, hidden / 64 if fault == "leak" else 0)
    hidden = through(hidden, "bfloat16") if fault == "narrow" else hidden
    return hidden[:, 1:] @ second[1:] if fault == "second" else hidden @ second


def blocked_scan(x: Any, op: Any, carry_format: str | None = None, carry_from: int = -1) -> Any:
    out, carry = np.empty_like(x), np.full((len(x), 1), op.identity, x.dtype)
    for start in range(0, x.shape[1], 16):
        out[:, start : start + 16] = block = op(carry, op.accumulate(x[:, start : start + 16], axis=1))
        carry = block[:, carry_from:][:, :1]
        carry = through(carry, carry_format) if carry_format else carry
    return out


def scan_subject(spec: Function, op: Any) -> Subject:
    scan = partial(blocked_scan, op=op)
    return Subject(
        spec.__name__,
        spec,
        lambda config: [(4, config.size)],
        correct=[Variant("blocked", widened(scan))],
        faults=[
            Variant("carry misses an element", widened(scan, carry_from=-2)),
            Variant("bfloat16 carry", widened(scan, carry_format="bfloat16")),
            Variant("truncating store", widened(scan, truncate=True), only_narrow),
        ],
        quick_size=64,
    )


SUBJECTS = [
    Subject(
        "matmul, scale and bias",
        lambda a, b, scale, bias: pb.matmul(a, b) * scale + bias,
        lambda config: [(8, config.size), (config.size, 12), (12,), (12,)],
        correct=[Variant("float32", widened(epilogue)), Variant("fused", widened(epilogue, np.float64))],
        faults=[
            Variant("last term dropped", widened(epilogue, fault="term")),
            Variant("product through bfloat16", widened(epilogue, fault="narrow")),
            Variant("neighbour's scale", widened(epilogue, fault="scale")),
            Variant("neighbour's bias", widened(epilogue, fault="bias")),
            Variant("bias before the scale", widened(epilogue, fault="order")),
            Variant("truncating store", widened(epilogue, truncate=True), only_narrow),
        ],
        quick_size=64,
    ),
    Subject(
        "two-layer MLP",
        lambda x, first, second: pb.relu(x @ first) @ second,
        lambda config: [(8, config.size), (config.size, 24), (24, 12)],
        correct=[Variant("float32", widened(mlp))],
        faults=[
            Variant("first product drops a term", widened(mlp, fault="first")),
            Variant("leaky activation", widened(mlp, fault="leak")),
            Variant("hidden layer through bfloat16", widened(mlp, fault="narrow")),
            Variant("second product drops a term", widened(mlp, fault="second")),
        ],
        quick_size=64,
    ),
    scan_subject(pb.cumsum, np.add),
    scan_subject(pb.cumprod, np.multiply),
]
