"""The layers of a network. Softmax, the norms and attention stay whole, so that their own theorems apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pybounds.arrays.convert import is_torch
from pybounds.errors import Refusal
from pybounds.graph.description import Description, describe
from pybounds.graph.registry import find_function
from pybounds.ops import pooling
from pybounds.ops.attention.spec import attention
from pybounds.ops.casts import intermediate
from pybounds.ops.cross_entropy import cross_entropy
from pybounds.ops.functions.elementary import rsqrt
from pybounds.ops.norms.forward import layer_norm, rms_norm
from pybounds.ops.products import matmul
from pybounds.ops.selection import either, where
from pybounds.ops.softmax import log_softmax
from pybounds.ops.structure import broadcast_to, move_axis, rows
from pybounds.pytorch.operators.spelt_out import as_attention
from pybounds.pytorch.operators.table import Call, lowers

_PRODUCTS, _ROWS, _NORMS, _POOLING = "Products", "Softmax and attention", "Norms", "Pooling"

Optional = Description | None


@lowers(_PRODUCTS, "matmul mm bmm mv dot")
def _matmul(call: Call, a: Description, b: Description) -> Description:
    return as_attention(call, a, b, matmul(a, b))


@lowers(_PRODUCTS, "addmm addmv baddbmm")
def _affine(
    _: Call, bias: Description, a: Description, b: Description, *, beta: float = 1, alpha: float = 1
) -> Description:
    if beta == 0:
        return matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    bias = bias if beta == 1 else bias * beta
    return matmul(a, b, bias) if alpha == 1 else matmul(a, b) * alpha + bias


@lowers(_PRODUCTS, "linear")
def _linear(call: Call, x: Description, weight: Description, bias: Optional = None) -> Description:
    own = call.traced(0) if x.array is None else x.array
    contiguous = own.is_contiguous() if is_torch(own) else own.flags.c_contiguous
    if bias is None or x.ndim == 2 or contiguous:
        return matmul(x, weight.T, bias)
    # On such an input PyTorch stores the product, and adds the bias afterwards.
    return either(call.rounded(matmul(x, weight.T)) + bias, matmul(x, weight.T, bias))


@lowers(_PRODUCTS, "convolution")
def _convolution(
    _: Call,
    x: Description,
    weight: Description,
    bias: Optional,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    if (rank := weight.ndim - 2) > 2:
        raise Refusal("only one and two spatial axes are covered.")
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options |= {"output_padding": output_padding} if transposed else {}
    per_axis = {name: tuple(given) * (rank // len(given)) for name, given in options.items()}
    convolve = find_function(f"conv{'_transpose' * transposed}{rank}d")
    return convolve(x, weight, bias, groups=groups, **per_axis)


def _register_softmax(name: str) -> None:
    @lowers(_ROWS, f"_{name}")
    def build(_: Call, x: Description, dim: int, *__: Any) -> Any:
        return find_function(name)(x.reshape(x.shape or 1), dim)


_register_softmax("softmax")
_register_softmax("log_softmax")


@lowers(_ROWS, "cross_entropy_loss")
def _cross_entropy(
    _: Call,
    logits: Description,
    target: Description,
    weight: Optional = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    how: Any = ("none", "mean", "sum")[reduction]
    indices = target.shape != logits.shape
    if indices and weight is None:
        return cross_entropy(
            logits, target, ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=how
        )
    # Class weights and class probabilities have no theorem of their own, so the definition is spelt out.
    axis = min(1, logits.ndim - 1)
    logs = move_axis(intermediate(log_softmax(logits, axis)), axis, -1)
    classes, weights = logs.shape[-1], 1.0 if weight is None else weight
    shares = target[..., None] == np.arange(classes) if indices else move_axis(target, axis, -1)
    smoothed = shares * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else shares
    terms = intermediate(logs * smoothed) * weights
    if indices:
        shares = shares & (kept := (target != ignore_index)[..., None])
        terms = where(kept if label_smoothing else shares, terms, 0)
    if how == "none":
        return -terms.sum(-1)
    count = intermediate(where(shares, weights, 0).sum()) if indices else logs.size // classes
    return -terms.sum() if how == "sum" else -intermediate(terms.sum()) / count


@lowers(_ROWS, "scaled_dot_product_attention")
def _attention(
    _: Call,
    q: Description,
    k: Description,
    v: Description,
    attn_mask: Optional = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise Refusal("its dropout is random.")
    return attention(q, k, v, causal=is_causal, mask=attn_mask, scale=scale)


def _flat(x: Optional) -> Optional:
    return None if x is None else x.reshape(-1)


@lowers(_NORMS, "layer_norm")
def _layer_norm(
    _: Call,
    x: Description,
    shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    *__: Any,
) -> Any:
    return layer_norm(rows(x, range(-len(shape), 0)), _flat(weight), _flat(bias), eps=eps)


@lowers(_NORMS, "rms_norm")
def _rms_norm(
    call: Call, x: Description, shape: Sequence[int], weight: Optional = None, eps: float | None = None
) -> Any:
    if eps is None:
        eps = torch.finfo(torch.promote_types(call.example.dtype, torch.float32)).eps
    return rms_norm(rows(x, range(-len(shape), 0)), _flat(weight), eps=eps)


def _by_channel(x: Description, parameter: Optional, default: float) -> Description:
    return describe(default) if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def _normalised(x: Description, terms: Any, weight: Optional, bias: Optional, eps: float) -> Description:
    """A layer norm of each row that `terms` makes of `x`, with a weight and a bias for each channel."""
    affine = (
        None if each is None else terms(broadcast_to(_by_channel(x, each, 0), x.shape))
        for each in (weight, bias)
    )
    return layer_norm(terms(x), *affine, eps=eps)


@lowers(_NORMS, "group_norm")
def _group_norm(
    _: Call,
    x: Description,
    groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    *__: Any,
) -> Description:
    return _normalised(x, lambda each: each.reshape(len(x), groups, -1), weight, bias, eps)


def _batch_statistics(x: Description, weight: Optional, bias: Optional, eps: float) -> Description:
    others = [0, *range(2, x.ndim)]
    result = _normalised(x, lambda each: rows(each, others), weight, bias, eps)
    return move_axis(result.reshape(x.shape[1], *(x.shape[axis] for axis in others)), 0, 1)


@lowers(_NORMS, "_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats")
def _batch_norm_training(
    _: Call, x: Description, weight: Optional, bias: Optional, *rest: Any
) -> Description:
    return _batch_statistics(x, weight, bias, eps=rest[-1])


@lowers(_NORMS, "_native_batch_norm_legit_no_training")
def _batch_norm(
    _: Call,
    x: Description,
    weight: Optional,
    bias: Optional,
    mean: Description,
    variance: Description,
    __: float,
    eps: float,
) -> Description:
    centre, shift = _by_channel(x, mean, 0), _by_channel(x, bias, 0)
    inverse = intermediate(rsqrt(intermediate(_by_channel(x, variance, 1) + eps)))
    scale = inverse * (gain := _by_channel(x, weight, 1))
    # PyTorch's CPU kernel folds the mean into the bias, but for strided tensors, where it rounds each step.
    folded = x * scale + (shift - centre * scale)
    return either(intermediate(intermediate(intermediate(x - centre) * inverse) * gain) + shift, folded)


def _register_pooling(rank: int) -> None:
    @lowers(_POOLING, f"max_pool{rank}d_with_indices")
    def maximum(
        _: Call,
        x: Description,
        kernel: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Description:
        axes = pooling.sliding(x, rank, kernel, stride or None, padding, dilation, ceil_mode=ceil_mode)
        return pooling.pool_maximum(x, axes)

    @lowers(_POOLING, f"avg_pool{rank}d")
    def average(
        _: Call,
        x: Description,
        kernel: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Description:
        axes = pooling.sliding(
            x, rank, kernel, stride or None, padding, ceil_mode=ceil_mode, count_padding=count_include_pad
        )
        return pooling.pool_average(x, axes, divisor_override)

    @lowers(_POOLING, f"adaptive_max_pool{rank}d")
    def adaptive_maximum(_: Call, x: Description, sizes: Sequence[int]) -> Description:
        return pooling.pool_maximum(x, pooling.adaptive(x, sizes))

    @lowers(_POOLING, f"_adaptive_avg_pool{rank}d")
    def adaptive_average(_: Call, x: Description, sizes: Sequence[int]) -> Description:
        return pooling.pool_average(x, pooling.adaptive(x, sizes))


_register_pooling(2)
_register_pooling(3)
