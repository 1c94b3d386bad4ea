"""Attention, forward and backward. The size is the number of keys."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import pybounds as pb
from benchmarks.faults.flash import F32, Array, Flash, rounded
from benchmarks.faults.harness import Config, Subject, Variant

BF16 = ml_dtypes.bfloat16
SOFTCAP = 30.0
Options = Callable[[Config], dict[str, Any]]


def window(config: Config) -> int:
    return min(1024, config.size // 2)


def plain(config: Config) -> dict[str, Any]:
    return {"block": 16 if config.size < 1000 else 64}


def sliding(config: Config) -> dict[str, Any]:
    return plain(config) | {"window": window(config), "softcap": SOFTCAP, "bottom_right": True}


def causal(config: Config) -> dict[str, Any]:
    return plain(config) | {"causal": True}


def kernel(options: Options, fields: dict[str, Any] | None = None, **methods: Any) -> Callable[[Config], Any]:
    """`Flash`, with some fields set and some methods replaced."""
    return lambda config: type("Changed", (Flash,), methods)(**options(config) | (fields or {}))


def backward(**methods: Any) -> Callable[[Config], Any]:
    return lambda config: kernel(causal, **methods)(config).backward


def cut(x: Array, bits: int) -> Array:
    """Truncated to so many significant bits. A NaN stays one."""
    return np.where(np.isnan(x), x, (x.astype(F32).view(np.uint32) >> (24 - bits) << (24 - bits)).view(F32))


def cubic_exp(_: Flash, x: Array) -> Array:
    """A fitted cubic for 2^f on [0, 1], which errs by about 1e-4."""
    grid = np.cos(np.linspace(0, np.pi, 33)) / 2 + 0.5
    cubic = np.polyfit(grid, 2**grid, 3, w=2**-grid).astype(F32)
    power = np.maximum(x, F32(-200)) * F32(np.log2(np.e))
    return np.polyval(cubic, power - np.floor(power)) * np.exp2(np.floor(power))


def unfused(self: Flash, scores: Array, values: Array, keys: Array, dtype: Any) -> tuple[Array, Array]:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    total = weights.sum(-1, keepdims=True)
    return rounded(weights / total, dtype) @ values, np.log(total)


def moving_one_key(change: Callable[[Array, int], Array]) -> Callable[[Config], Any]:
    def build(config: Config) -> Any:
        key = int(config.rng.integers(config.size))
        return kernel(plain, order=lambda _, keys: change(np.arange(keys), key))(config)

    return build


def padded(config: Config) -> Any:
    """The last block is filled with zeros, and they are not masked."""
    flash, pad = kernel(plain)(config), [(0, 0), (0, 0), (0, 8), (0, 0)]
    return lambda q, k, v: flash(q, np.pad(k, pad), np.pad(v, pad))


def narrow_accumulator(dtype: Any) -> Callable[[Config], Any]:
    return kernel(
        plain, add_weighted=lambda _, weighted, factor, new: rounded(weighted * factor + new, dtype)
    )


def only_float32(reason: str) -> Callable[[Config], str | None]:
    return lambda config: None if config.dtype == "float32" else reason


def below_the_sums(config: Config) -> str | None:
    if config.dtype == "bfloat16":
        return "admitted: below one rounding of the probabilities"
    return "admitted: below the worst order of so long a sum" if config.size > 4096 else None


def shapes(config: Config, queries: int = 24) -> list[Any]:
    return [(2, 4, queries, 32), (2, 2, config.size, 32), (2, 2, config.size, 32)]


def edge(low: int, high: int) -> Callable[[Config], Any]:
    return kernel(sliding, seen=lambda self, behind: (behind >= low) & (behind < self.window + high))


def sliding_spec(q: Any, k: Any, v: Any) -> Any:
    return pb.attention(q, k, v, window=min(1024, k.shape[2] // 2), softcap=SOFTCAP, align="bottom_right")


DENSE = Subject(
    "attention",
    pb.attention,
    shapes,
    correct=[
        Variant("online", kernel(plain)),
        Variant(
            "one key at a time, last first",
            kernel(plain, {"block": 1}, order=lambda _, n: np.arange(n)[::-1]),
        ),
        Variant("split keys", kernel(plain, {"splits": 5})),
        Variant("softmax, then a product", kernel(plain, online=unfused)),
        Variant(
            "cubic exp, lagging maximum, total of rounded weights",
            kernel(
                plain,
                exp=cubic_exp,
                raised=lambda _, top, new: np.where(new <= top + F32(5.5), top, np.maximum(top, new)),
                add_total=lambda self, total, factor, weights, dtype: Flash.add_total(
                    self, total, factor, rounded(weights, dtype), dtype
                ),
            ),
        ),
    ],
    faults=[
        Variant("tail of the keys dropped", kernel(plain, order=lambda _, n: np.arange((n - 1) // 32 * 32))),
        Variant("padding not masked", padded),
        Variant("one key lost", moving_one_key(np.delete)),
        Variant("one key twice", moving_one_key(np.append)),
        Variant(
            "sum not rescaled", kernel(plain, add_weighted=lambda _, weighted, factor, new: weighted + new)
        ),
        Variant(
            "splits averaged",
            kernel(plain, {"splits": 2}, merge=lambda _, outs, lses: (outs.mean(0), lses[0])),
        ),
        Variant("no shift", kernel(plain, raised=lambda _, top, new: np.zeros_like(top))),
        Variant(
            "shift floored at zero", kernel(plain, raised=lambda _, top, new: np.maximum(top, new).clip(0))
        ),
        Variant("float16 accumulator", narrow_accumulator(np.float16)),
        Variant("bfloat16 accumulator", narrow_accumulator(BF16)),
        Variant(
            "bfloat16 denominator",
            kernel(plain, add_total=lambda self, *state: rounded(Flash.add_total(self, *state), BF16)),
        ),
        Variant(
            "silent TF32",
            kernel(plain, operand=lambda _, x: cut(x, 11)),
            only_float32("equivalent: TF32 holds 16-bit operands"),
        ),
        Variant(
            "scores in bfloat16",
            kernel(plain, logits=lambda self, q, k: rounded(Flash.logits(self, q, k), BF16)),
        ),
        Variant("scale off by 2%", kernel(plain, factor=lambda self, q: Flash.factor(self, q) * F32(1.02))),
        Variant(
            "output off by 2^-9",
            kernel(plain, store=lambda _, out, dtype: (out * F32(1 + 2**-9)).astype(dtype)),
            below_the_sums,
        ),
        Variant(
            "heads interleaved",
            kernel(plain, shared=lambda _, x, heads: np.tile(x, (1, heads // x.shape[1], 1, 1))),
        ),
        Variant("NaN hidden", kernel(plain, store=lambda _, out, dtype: np.nan_to_num(out).astype(dtype))),
    ],
    quick_size=72,
)

SLIDING = Subject(
    "attention-window",
    sliding_spec,
    shapes,
    correct=[Variant("split keys", kernel(sliding, {"splits": 3}))],
    faults=[
        Variant("window one too long", edge(0, 1)),
        Variant("window one short", edge(0, -1)),
        Variant("sees the next key", edge(-1, 0)),
        Variant("misses its own key", edge(1, 0)),
        Variant("aligned at the top left", kernel(sliding, {"bottom_right": False})),
        Variant("soft cap missing", kernel(sliding, {"softcap": None})),
        Variant("soft cap of 50 for 30", kernel(sliding, {"softcap": 50.0})),
    ],
    quick_size=130,
)

MASKED = Subject(
    "attention-mask",
    lambda q, k, v, mask: pb.attention(q, k, v, mask=mask),
    lambda config: [*shapes(config), pb.Input((2, 1, 24, config.size), "bool")],
    correct=[Variant("online", kernel(plain))],
    faults=[
        Variant("NaN for a masked row", kernel(plain, divide=lambda _, weighted, total: weighted / total)),
        Variant(
            "mean for a masked row",
            kernel(plain, scores=lambda self, *inputs: Flash.scores(self, *inputs).clip(-1e30)),
        ),
        Variant("NaN after a masked first block", kernel(plain, shift=lambda _, top: top)),
        Variant(
            "mask of the first batch",
            kernel(plain, scores=lambda self, q, k, mask: Flash.scores(self, q, k, mask[:1])),
        ),
    ],
    quick_size=64,
)

BACKWARD = Subject(
    "attention-backward",
    pb.vjp(partial(pb.attention, causal=True)),
    lambda config: [*shapes(config, config.size), (2, 4, config.size, 32)],
    correct=[Variant("recomputing", backward())],
    faults=[
        Variant("no row correction", backward(correction=lambda *_: F32(0))),
        Variant("dK not summed over the group", backward(over_group=lambda _, dk: dk[:, :, -1])),
        Variant("dK averaged over the group", backward(over_group=lambda _, dk: dk.mean(2))),
        Variant(
            "one upstream gradient for every row",
            backward(upstream=lambda _, grad: np.broadcast_to(grad[:, :, :1], grad.shape).astype(F32)),
        ),
    ],
    sizes=(40, 264),
    quick_size=24,
)

SUBJECTS = [DENSE, SLIDING, MASKED, BACKWARD]
