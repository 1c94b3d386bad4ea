"""Softmax, log-softmax, log-sum-exp and cross-entropy, forward and backward. The size is a row's length."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import F32, in_order, narrow_sum, row_sum, through, truncating

ROWS, BLOCK, IGNORED, SMOOTHING = 4, 32, -100, 0.1
LOG2E = F32(np.log2(np.e))
Function = Callable[..., Any]


def same(x: Any) -> Any:
    return x


def row_max(x: Any) -> Any:
    return x.max(-1, keepdims=True)


def finite(shift: Any) -> Any:
    return np.where(shift == -np.inf, 0, shift)


@dataclass(frozen=True)
class Kernel:
    """The parts of a kernel. A variant replaces one or two of them."""

    store: Function
    work: Any = F32
    load: Function = same
    shift: Function = row_max
    exp: Function = np.exp
    add: Function = row_sum
    block: int | None = None
    """Makes the kernel online."""
    guard: Function = finite
    rescale: Function = np.exp
    divide: Function = np.divide
    from_log: bool = False
    probability: Function = same
    upstream: Function = same
    count: Function = np.count_nonzero

    def normalise(self, x: Any) -> tuple[Any, Any, Any]:
        x = self.load(x.astype(self.work))
        if self.block is None:
            return x, (shift := self.shift(x)), self.add(self.exp(x - shift))
        shift, total = np.full_like(x[:, :1], -np.inf), np.zeros_like(x[:, :1])
        for start in range(0, x.shape[-1], self.block):
            part = x[:, start : start + self.block]
            old, shift = shift, np.maximum(shift, row_max(part))
            base = self.guard(shift)
            total = total * self.rescale(old - base) + self.add(self.exp(part - base))
        return x, shift, total

    def softmax(self, x: Any) -> Any:
        if self.from_log:
            return self.probability(np.exp(self.log_softmax(x)))
        x, shift, total = self.normalise(x)
        return self.probability(self.divide(self.exp(x - shift), total))

    def logsumexp(self, x: Any) -> Any:
        _, shift, total = self.normalise(x)
        return (shift + np.log(total))[:, 0]

    def log_softmax(self, x: Any) -> Any:
        if self.probability is not same and not self.from_log:
            return np.log(self.softmax(x))
        x, shift, total = self.normalise(x)
        return x - (shift + np.log(total)) if self.from_log else (x - shift) - np.log(total)

    def losses(self, x: Any, target: Any, smoothing: float = 0) -> Any:
        logs, counted = self.log_softmax(x), target != IGNORED
        loss = -logs[np.arange(len(x)), np.where(counted, target, 0)]
        if smoothing:
            loss = F32(1 - smoothing) * loss - F32(smoothing) * self.add(logs)[:, 0] / F32(x.shape[-1])
        return np.where(counted, loss, 0)

    def cross_entropy(self, x: Any, target: Any, smoothing: float = 0) -> Any:
        return self.losses(x, target, smoothing).sum() / F32(self.count(target != IGNORED))

    def softmax_backward(self, x: Any, grad: Any) -> Any:
        y, grad = self.softmax(x), self.upstream(grad.astype(self.work))
        return y * (grad - self.add(y * grad))

    def log_softmax_backward(self, x: Any, grad: Any) -> Any:
        grad = self.upstream(grad.astype(self.work))
        return grad - self.softmax(x) * self.add(grad)

    def losses_backward(self, x: Any, target: Any, grad: Any) -> Any:
        gradient = self.softmax(x) - (np.arange(x.shape[-1]) == target[:, None])
        return np.where(
            target[:, None] != IGNORED, gradient * self.upstream(grad.astype(self.work))[:, None], 0
        )


def in_base_two(x: Any) -> Any:
    """Logits as a kernel holds them after scaling by log2(e), put back into natural units."""
    return (x * LOG2E).astype(np.float64) / np.float64(LOG2E)


def one_key(config: Config, times: int) -> Function:
    weights = np.ones(config.size, F32)
    weights[config.rng.integers(config.size)] = times
    return lambda x: row_sum(x * weights)


def other_row(x: Any) -> Any:
    return np.broadcast_to(x[:1], x.shape)


def half(config: Config) -> str:
    return "float16" if config.dtype == "float32" else config.dtype


def exp2(x: Any) -> Any:
    return np.exp2(x.astype(F32) * LOG2E)


Changes = Callable[[Config], dict[str, Any]]

CORRECT: dict[str, Changes] = {
    "two-pass": lambda c: {},
    "sequential sum, reciprocal": lambda c: {"add": in_order, "divide": lambda a, b: a * (1 / b)},
    "online": lambda c: {"block": max(BLOCK, c.size // 64)},
    "scaled by log2(e) first": lambda c: {"load": in_base_two, "exp": exp2},
    "by way of log-sum-exp": lambda c: {"from_log": True},
    "float64 inside": lambda c: {"work": np.float64},
}

FAULTS: dict[str, Changes] = {
    "no shift": lambda c: {"shift": lambda x: F32(0)},
    "shift floored at zero": lambda c: {"shift": lambda x: np.maximum(row_max(x), 0)},
    "one maximum for all rows": lambda c: {"shift": np.max},
    "maximum misses the tail": lambda c: {"shift": lambda x: row_max(x[:, :-1])},
    "total not rescaled": lambda c: {"block": BLOCK, "rescale": np.ones_like},
    "masked block gives NaN": lambda c: {"block": BLOCK, "guard": same},
    "one key dropped": lambda c: {"add": one_key(c, 0)},
    "one key twice": lambda c: {"add": one_key(c, 2)},
    "16-bit accumulator": lambda c: {"add": narrow_sum(half(c))},
    "16-bit weights": lambda c: {"exp": lambda x: through(np.exp(x), half(c))},
    "NaN hidden": lambda c: {"load": lambda x: np.where(np.isnan(x), -np.inf, x)},
    "truncating store": lambda c: {"store": truncating(c)},
    "scale off by 2^-9": lambda c: {"store": lambda y: c.store(y * F32(1 + 2**-9))},
}

_LOG_OF_SOFTMAX: dict[str, Changes] = {"log of the probability": lambda c: {"probability": np.asarray}}
_TAIL: dict[str, Changes] = {"last key dropped": lambda c: {"add": lambda x: row_sum(x[:, :-1])}}
_SHARED_GRADIENT: dict[str, Changes] = {
    "one upstream gradient for every row": lambda c: {"upstream": other_row}
}


def _only(table: dict[str, Changes], *names: str) -> dict[str, Changes]:
    return {name: table[name] for name in names}


def excused(label: str, config: Config) -> str | None:
    admitted = label == "truncating store" and config.dtype == "float32"
    return "admitted: one float32 rounding is less than exp may err by" if admitted else None


def subject(
    name: str,
    spec: Function,
    method: Function,
    others: Callable[[Config], list[Any]] = lambda config: [],
    correct: dict[str, Changes] = CORRECT,
    faults: dict[str, Changes] = FAULTS,
) -> Subject:
    def variant(label: str, changes: Changes) -> Variant:
        def build(config: Config) -> Function:
            parts = replace(Kernel(config.store), **changes(config))

            def kernel(*arrays: Any) -> Any:
                with np.errstate(all="ignore"):
                    out = parts.store(method(parts, *arrays))
                return (out,) if name.endswith("backward") else out

            return kernel

        return Variant(label, build, partial(excused, label))

    return Subject(
        name,
        spec,
        lambda config: [(ROWS, config.size), *others(config)],
        [variant(*item) for item in correct.items()],
        [variant(*item) for item in faults.items()],
        quick_size=72,
    )


def targets(config: Config) -> list[Any]:
    return [pb.Input((ROWS,), "int64")]


def full_gradient(config: Config) -> list[Any]:
    return [(ROWS, config.size)]


def rounded_probability(config: Config) -> dict[str, Any]:
    return {"probability": lambda p: through(p, half(config))}


_FEW = _only(CORRECT, "online", "by way of log-sum-exp")
_ESSENTIAL = _only(FAULTS, "no shift", "shift floored at zero", "one key dropped", "16-bit accumulator")
_STORES = _only(FAULTS, "truncating store", "scale off by 2^-9")
_losses = partial(pb.cross_entropy, reduction="none")

SUBJECTS = [
    subject("softmax", pb.softmax, Kernel.softmax),
    subject("log_softmax", pb.log_softmax, Kernel.log_softmax, correct=_FEW, faults=FAULTS | _LOG_OF_SOFTMAX),
    subject("logsumexp", pb.logsumexp, Kernel.logsumexp, correct=_only(CORRECT, "two-pass", "online")),
    subject(
        "cross_entropy",
        pb.cross_entropy,
        Kernel.cross_entropy,
        targets,
        _FEW,
        FAULTS | _LOG_OF_SOFTMAX | {"mean counts ignored rows": lambda c: {"count": len}},
    ),
    subject(
        "smoothed_cross_entropy",
        partial(pb.cross_entropy, label_smoothing=SMOOTHING),
        partial(Kernel.cross_entropy, smoothing=SMOOTHING),
        targets,
        _only(CORRECT, "online"),
        _only(FAULTS, "no shift", "total not rescaled") | _TAIL,
    ),
    subject(
        "softmax_backward",
        pb.vjp(pb.softmax),
        Kernel.softmax_backward,
        full_gradient,
        _only(CORRECT, "online")
        | {"saved output": lambda c: {"probability": lambda p: c.store(p).astype(F32)}},
        _only(FAULTS, "no shift", "one key dropped") | _SHARED_GRADIENT,
    ),
    subject(
        "log_softmax_backward",
        pb.vjp(pb.log_softmax),
        Kernel.log_softmax_backward,
        full_gradient,
        _only(CORRECT, "online"),
        _only(FAULTS, "no shift", "one key dropped") | _SHARED_GRADIENT,
    ),
    subject(
        "cross_entropy_backward",
        pb.vjp(_losses, wrt=0),
        Kernel.losses_backward,
        lambda config: [*targets(config), (ROWS,)],
        _FEW,
        _ESSENTIAL
        | _STORES
        | _SHARED_GRADIENT
        | {"probability rounded before 1 is subtracted": rounded_probability},
    ),
]
