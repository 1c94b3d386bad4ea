"""Top-k, a MoE layer with its router, and a scatter. The size is the length of a row, or the tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import through
from benchmarks.faults.recurrences import stored

Function = Callable[..., Any]


def first_ranks(x: Any, count: int) -> Any:
    return np.argsort(x, axis=-1, kind="stable")[..., : -count - 1 : -1]


def top4(choose: Function) -> Callable[[Config], Function]:
    def kernel(x: Any) -> Any:
        indices = choose(x.astype(np.float32))
        return np.take_along_axis(x, indices, -1), indices

    return lambda config: kernel


def by_value(x: Any) -> Any:
    """Finds the values, and then looks each one up, so that equal values get one index."""
    values = np.take_along_axis(x, first_ranks(x, 4), -1)[..., None]
    return ((x[:, None] == values) | np.isnan(x[:, None]) & np.isnan(values)).argmax(-1)


def moe(x: Any, router: Any, experts: Any, renormalise: bool = True, capacity: int | None = None) -> Any:
    """Tokens are grouped by expert, and the results added back."""
    logits = x @ router
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    chosen = first_ranks(weights, 2)
    weights = np.take_along_axis(weights, chosen, -1)
    if renormalise:
        weights /= weights.sum(-1, keepdims=True)
    out = np.zeros((len(x), experts.shape[-1]), np.float32)
    for number, expert in enumerate(experts):
        tokens, slots = (found[:capacity] for found in np.nonzero(chosen == number))
        out[tokens] += (x[tokens] @ expert) * weights[tokens, slots, None]
    return out


def moe_spec(x: Any, router: Any, experts: Any) -> Any:
    weights, chosen = pb.topk(pb.softmax(x @ router), 2)
    outputs = (x[:, None, None] @ experts[chosen])[:, :, 0]
    return (outputs * (weights / weights.sum(-1, keepdims=True))[..., None]).sum(1)


def atomics(
    order: slice = slice(None), acc: str = "float32", racy: bool = False
) -> Callable[[Config], Function]:
    def kernel(x: Any, index: Any, src: Any) -> Any:
        out = x.astype(np.float32)
        if racy:
            out[index] += src.astype(np.float32)
            return out
        for at, row in zip(index[order], src[order].astype(np.float32), strict=True):
            out[at] = through(out[at] + row, acc)
        return out

    return lambda config: lambda *inputs: config.store(kernel(*inputs))


_SIZES: dict[str, Any] = {"sizes": (72, 1040), "quick_size": 72}

SUBJECTS = [
    Subject(
        "topk",
        lambda x: pb.topk(x, 4),
        lambda config: [(6, config.size)],
        correct=[
            Variant("last of equals", top4(lambda x: first_ranks(x, 4))),
            Variant("first of equals", top4(lambda x: x.shape[-1] - 1 - first_ranks(x[:, ::-1], 4))),
        ],
        faults=[
            Variant("tail never looked at", top4(lambda x: first_ranks(x[:, : x.shape[-1] // 32 * 32], 4))),
            Variant("an index twice among equals", top4(by_value)),
            Variant("search starts from zero", top4(lambda x: first_ranks(np.maximum(x, 0), 4))),
            Variant("compared in 8 bits", top4(lambda x: first_ranks(through(x, "e5m2"), 4))),
        ],
        options=lambda config: {"out_dtype": (config.dtype, "int64")},
        **_SIZES,
    ),
    Subject(
        "moe",
        moe_spec,
        lambda config: [pb.Input(shape, range=(-2, 2)) for shape in [(config.size, 8), (8, 4), (4, 8, 8)]],
        correct=[Variant("grouped by expert", stored(moe))],
        faults=[
            Variant("weights not renormalised", stored(moe, renormalise=False)),
            Variant("tokens past a capacity dropped", stored(moe, capacity=32)),
        ],
        **_SIZES,
    ),
    Subject(
        "index_add",
        lambda x, index, src: pb.index_add(x, 0, index, src),
        lambda config: [(16, 4), pb.Input((config.size,), "int64"), (config.size, 4)],
        correct=[Variant("in order", atomics()), Variant("in reverse", atomics(slice(None, None, -1)))],
        faults=[
            Variant("not atomic", atomics(racy=True)),
            Variant("last update lost", atomics(slice(-1))),
            Variant("added in bfloat16", atomics(acc="bfloat16")),
        ],
        **_SIZES,
    ),
]
