"""Backward kernels of a gated activation and of a linear layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant


def way(name: str, formula: Callable[..., tuple[Any, ...]]) -> Variant:
    """Formulas in float32, correctly stored."""

    def build(config: Config) -> Any:
        return lambda *arrays: tuple(map(config.store, formula(*(x.astype(np.float32) for x in arrays))))

    return Variant(name, build)


def _swiglu(x: Any, y: Any, grad: Any, factor: float = 1, slope: float = 1) -> tuple[Any, ...]:
    gate = 1 / (1 + np.exp(-x))
    return factor * grad * y * gate * (1 + slope * x * (1 - gate)), grad * (x * gate)


def _swiglu_from_its_output(x: Any, y: Any, grad: Any) -> tuple[Any, ...]:
    gate = 1 / (1 + np.exp(-x))
    silu = x * gate
    return (silu * (1 - gate) + gate) * (grad * y), grad * silu


def _linear(x: Any, w: Any, bias: Any, grad: Any) -> tuple[Any, ...]:
    return grad @ w.T, x.T @ grad, grad.sum(0)


def _first_row(grad: Any) -> Any:
    return np.broadcast_to(grad[:1], grad.shape)


SUBJECTS = [
    Subject(
        "SwiGLU backward",
        pb.vjp(lambda x, y: pb.silu(x) * y),
        lambda config: [(4, config.size)] * 3,
        correct=[way("recomputed gate", _swiglu), way("from silu(x)", _swiglu_from_its_output)],
        faults=[
            way("one upstream row for all", lambda x, y, grad: _swiglu(x, y, _first_row(grad))),
            way("the gate's own slope left out", lambda *arrays: _swiglu(*arrays, slope=0)),
            way("scale off by 2^-9", lambda *arrays: _swiglu(*arrays, factor=1 + 2**-9)),
        ],
        sizes=(64, 1040),
        quick_size=64,
    ),
    Subject(
        "linear backward",
        pb.vjp(pb.matmul),
        lambda config: [(config.size, 8), (8, 8), (8,), (config.size, 8)],
        correct=[way("three sums", _linear)],
        faults=[
            way("one upstream row for all", lambda x, w, bias, grad: _linear(x, w, bias, _first_row(grad))),
            way("weight not transposed", lambda x, w, bias, grad: _linear(x, w.T, bias, grad)),
            way("bias misses the last row", lambda *arrays: (*_linear(*arrays)[:2], arrays[3][:-1].sum(0))),
        ],
        sizes=(64, 1040, 4096),
    ),
]
