"""RMSNorm and LayerNorm, forward and backward. The size is the length of a row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import store

EPS = 1e-5
ROWS = 8
F32 = np.float32
Function = Callable[..., Any]


def through(x: Any, dtype: str) -> Any:
    return store(x, get_format(dtype)).astype(F32)


def row_sum(x: Any) -> Any:
    return x.sum(-1, keepdims=True)


def in_order(x: Any) -> Any:
    return x.cumsum(-1)[:, -1:]


def narrow_sum(dtype: str) -> Function:
    """Pairwise, which is the most accurate that a narrow accumulator gets."""

    def add(x: Any) -> Any:
        x = through(np.pad(x, [(0, 0), (0, 2 ** (x.shape[-1] - 1).bit_length() - x.shape[-1])]), dtype)
        while x.shape[-1] > 1:
            x = through(x[:, ::2] + x[:, 1::2], dtype)
        return x

    return add


def two_pass(x: Any, add: Function = row_sum, add_squares: Function | None = None) -> tuple[Any, Any]:
    mean = add(x) / F32(x.shape[-1])
    return mean, (add_squares or add)((x - mean) ** 2) / F32(x.shape[-1])


def welford(x: Any, lanes: int = 32, *, weigh: bool = False) -> tuple[Any, Any]:
    """Each lane updates its own moments, and the lanes are then merged. `weigh` merges as CUDA's PyTorch."""
    lanes = min(lanes, x.shape[-1])
    mean, squares, count = np.zeros((3, len(x), lanes), x.dtype)
    for start in range(0, x.shape[-1], lanes):
        new = x[:, start : start + lanes]
        live = np.s_[:, : new.shape[-1]]
        count[live] += 1
        gap = new - mean[live]
        mean[live] += gap * (1 / count[live])
        squares[live] += gap * (new - mean[live])
    while lanes > 1:
        left, right = np.s_[:, : lanes // 2], np.s_[:, lanes - lanes // 2 : lanes]
        gap, inverse = mean[right] - mean[left], 1 / (count[left] + count[right])
        share = count[right] * inverse
        weighed = count[left] * inverse * mean[left] + share * mean[right]
        mean[left] = weighed if weigh else mean[left] + gap * share
        squares[left] += squares[right] + gap * gap * count[left] * share
        count[left] += count[right]
        lanes -= lanes // 2
    return mean[:, :1], squares[:, :1] / count[:, :1]


def textbook(x: Any, add: Function = row_sum) -> tuple[Any, Any]:
    mean = add(x) / F32(x.shape[-1])
    return mean, np.maximum(add(x * x) / F32(x.shape[-1]) - mean * mean, 0)


def about_zero(x: Any, add: Function = row_sum) -> tuple[Any, Any]:
    return F32(0), add(x * x) / F32(x.shape[-1])


def inverse_root(variance: Any) -> Any:
    return 1 / np.sqrt(variance + F32(EPS))


def norm(
    config: Config,
    moments: Function,
    scale: Function = inverse_root,
    apply: Function = lambda x, mean, r, w: (x - mean) * r * w,
    finish: Function | None = None,
    wide: Any = F32,
) -> Function:
    def kernel(*arrays: Any) -> Any:
        x, weight, *bias = (array.astype(wide) for array in arrays)
        mean, variance = moments(x)
        return (finish or config.store)(apply(x, mean, scale(variance), weight) + sum(bias))

    return kernel


def weighted(config: Config, times: float) -> Function:
    """A sum in which one term counts `times` times."""
    place = config.rng.integers(config.size)
    return lambda x: row_sum(x) + F32(times - 1) * x[:, place : place + 1]


def without_tail(x: Any) -> Any:
    return row_sum(x[:, : (x.shape[-1] - 1) // 32 * 32])


def truncating(config: Config) -> Function:
    return lambda y: store(y, get_format(config.dtype), "toward_zero")


def torch_kernel(name: str) -> Callable[[Config], Function]:
    def kernel(x: Any, *affine: Any) -> Any:
        import torch

        return getattr(torch.nn.functional, name)(x, x.shape[-1:], *affine, EPS)

    return lambda config: kernel


def narrow(config: Config) -> dict[str, Any]:
    return {"intermediates": config.dtype}


def only_narrow(config: Config) -> str | None:
    return "admitted: within the roundings of float32" if config.dtype == "float32" else None


def early_rounding(config: Config) -> Function:
    return lambda x, mean, r, w: through((x - mean) * r, config.dtype) * w


def shared_variants(moments: Function) -> tuple[list[Variant], list[Variant]]:
    """What either norm can get right or wrong. `moments(x, add)` gives the mean and the variance."""

    def adding(add: Callable[[Config], Function]) -> Callable[[Config], Function]:
        return lambda config: norm(config, partial(moments, add=add(config)))

    def changed(**parts: Any) -> Callable[[Config], Function]:
        return lambda config: norm(config, moments, **parts)

    def rounds_early(config: Config) -> Function:
        return norm(config, moments, apply=early_rounding(config))

    correct = [
        Variant("pairwise", changed()),
        Variant("in order", adding(lambda config: in_order)),
        Variant("float64 inside", changed(wide=np.float64)),
        Variant(
            "divides by the root",
            changed(scale=lambda v: np.sqrt(v + F32(EPS)), apply=lambda x, m, s, w: (x - m) / s * w),
        ),
        Variant("weight folded into the scale", changed(apply=lambda x, m, r, w: x * (r * w) - m * (r * w))),
        Variant("declared rounding before the weight", rounds_early, options=narrow),
    ]
    faults = [
        Variant("tail dropped", adding(lambda config: without_tail)),
        Variant("one term dropped", adding(lambda config: weighted(config, 0))),
        Variant("one term twice", adding(lambda config: weighted(config, 2))),
        Variant("summed in bfloat16", adding(lambda config: narrow_sum("bfloat16"))),
        Variant("summed in float16", adding(lambda config: narrow_sum("float16"))),
        Variant("epsilon missing", changed(scale=lambda v: 1 / np.sqrt(v))),
        Variant("epsilon outside the root", changed(scale=lambda v: 1 / (np.sqrt(v) + F32(EPS)))),
        Variant("epsilon as a floor", changed(scale=lambda v: 1 / np.sqrt(np.maximum(v, F32(EPS))))),
        Variant("scale off by 2^-9", changed(scale=lambda v: inverse_root(v) * F32(1 + 2**-9))),
        Variant("truncating store", lambda c: norm(c, moments, finish=truncating(c)), only_narrow),
        Variant("undeclared rounding before the weight", rounds_early, only_narrow),
        Variant("first row's scale for all", changed(scale=lambda v: inverse_root(v[:1]))),
        Variant("NaN hidden", changed(scale=lambda v: inverse_root(np.nan_to_num(v)))),
    ]
    return correct, faults


def backward(
    config: Config,
    centres: bool,
    *,
    upstream: Function = lambda g: g,
    correction: float = 1,
    expanded: bool = False,
) -> Function:
    def kernel(*arrays: Any) -> Any:
        x, weight, *_, grad = (array.astype(F32) for array in arrays)
        mean, variance = two_pass(x) if centres else about_zero(x)
        r, count, grad = inverse_root(variance), F32(x.shape[-1]), upstream(grad)
        h, normalised = grad * weight, (x - mean) * r
        total = row_sum(h) if centres else F32(0)
        if expanded:
            slope = (total * mean - row_sum(h * x)) * r * r * r / count
            dx = r * h + slope * x + (-slope * mean - total * r / count)
        else:
            dx = r * (h - total / count - F32(correction) * normalised * row_sum(h * normalised) / count)
        found = [dx, (grad * normalised).sum(0), grad.sum(0)]
        return tuple(map(config.store, found[: 2 + centres]))

    return kernel


def first_row(grad: Any) -> Any:
    return np.broadcast_to(grad[:1], grad.shape)


def gradient_subject(spec: Function, centres: bool) -> Subject:
    build = partial(backward, centres=centres)
    return Subject(
        f"{spec.__name__} backward",
        pb.vjp(spec),
        lambda config: [(ROWS, config.size), *[(config.size,)] * (1 + centres), (ROWS, config.size)],
        correct=[
            Variant("from the normalised row", build),
            Variant("expanded", partial(build, expanded=True)),
        ],
        faults=[
            Variant("one upstream gradient for every row", partial(build, upstream=first_row)),
            Variant("no correction", partial(build, correction=0)),
            Variant("correction doubled", partial(build, correction=2)),
        ],
        sizes=(64, 1040, 4096),
        quick_size=64,
    )


def rms_norm(x: Any, weight: Any) -> pb.Description:
    return pb.rms_norm(x, weight, eps=EPS)


def layer_norm(x: Any, weight: Any, bias: Any) -> pb.Description:
    return pb.layer_norm(x, weight, bias, eps=EPS)


def unbiased(x: Any) -> tuple[Any, Any]:
    mean, variance = two_pass(x)
    return mean, variance * F32(x.shape[-1] / (x.shape[-1] - 1))


def with_moments(moments: Function) -> Callable[[Config], Function]:
    return lambda config: norm(config, moments)


def long_rows(config: Config) -> str | None:
    return "admitted: 1 / n is within the bound of a sum of n terms" if config.size > 2048 else None


_TORCH = {"framework": "torch"}
_RMS_CORRECT, _RMS_FAULTS = shared_variants(about_zero)
_LAYER_CORRECT, _LAYER_FAULTS = shared_variants(two_pass)

SUBJECTS = [
    Subject(
        "rms_norm",
        rms_norm,
        lambda config: [(ROWS, config.size), (config.size,)],
        correct=[
            *_RMS_CORRECT,
            Variant("torch", torch_kernel("rms_norm"), options=_TORCH),
            Variant(
                "each square scaled", with_moments(lambda x: (F32(0), row_sum(x * x / F32(x.shape[-1]))))
            ),
        ],
        faults=[*_RMS_FAULTS, Variant("mean subtracted", with_moments(two_pass))],
        quick_size=200,
    ),
    Subject(
        "layer_norm",
        layer_norm,
        lambda config: [(ROWS, config.size), (config.size,), (config.size,)],
        correct=[
            *_LAYER_CORRECT,
            Variant("torch", torch_kernel("layer_norm"), options=_TORCH),
            Variant("Welford", with_moments(welford)),
            Variant("Welford, weighed merges", with_moments(partial(welford, weigh=True))),
        ],
        faults=[
            *_LAYER_FAULTS,
            Variant("E[x²] - E[x]²", with_moments(textbook)),
            Variant("E[x²] - E[x]², in order", with_moments(partial(textbook, add=in_order))),
            Variant(
                "squares summed in bfloat16",
                with_moments(partial(two_pass, add_squares=narrow_sum("bfloat16"))),
            ),
            Variant("divides by n - 1", with_moments(unbiased), long_rows),
        ],
        quick_size=200,
    ),
    gradient_subject(rms_norm, centres=False),
    gradient_subject(layer_norm, centres=True),
]
