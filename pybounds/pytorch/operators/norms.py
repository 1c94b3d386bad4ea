"""The norms. They stay whole, so that their own theorems apply."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pybounds.errors import Refusal
from pybounds.graph.description import Description, describe
from pybounds.ops.casts import intermediate
from pybounds.ops.functions.elementary import rsqrt
from pybounds.ops.norms.spec import layer_norm, rms_norm
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import broadcast_to, detach, move_axis, rows
from pybounds.pytorch.operators.table import Call, lowers

_TOPIC = "Norms"

Optional = Description | None


def _flat(x: Optional) -> Optional:
    return None if x is None else x.reshape(-1)


def _statistics(call: Call, terms: Description, eps: float) -> tuple[Description, ...]:
    """The mean and the inverse deviation of each row, for the forms of a norm that return them."""
    if not isinstance(call.node.meta["val"], tuple):
        return ()
    mean = terms.mean(axis=-1, keepdims=True)
    variance = (intermediate(terms - intermediate(mean)) ** 2).mean(axis=-1)
    return detach(mean), detach(rsqrt(intermediate(variance) + eps))


@lowers(_TOPIC, "layer_norm native_layer_norm")
def _layer_norm(
    call: Call, x: Description, normalized_shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> Any:
    terms = rows(x, range(-len(normalized_shape), 0))
    return layer_norm(terms, _flat(weight), _flat(bias), eps=eps), *_statistics(call, terms, eps)


@lowers(_TOPIC, "rms_norm _fused_rms_norm")
def _rms_norm(call: Call, x: Description, normalized_shape: Sequence[int], weight: Optional, eps: Any) -> Any:
    if eps is None:
        eps = torch.finfo(torch.promote_types(call.example.dtype, torch.float32)).eps
    terms = rows(x, range(-len(normalized_shape), 0))
    return rms_norm(terms, _flat(weight), eps=eps), detach(rsqrt((terms * terms).mean(axis=-1) + eps))


def _by_channel(x: Description, parameter: Optional, default: float) -> Description:
    return describe(default) if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def _normalised(
    x: Description, terms: Callable[[Description], Description], weight: Optional, bias: Optional, eps: float
) -> Description:
    """A layer norm of each row that `terms` makes of `x`, with a weight and a bias for each channel."""
    affine = (
        None if each is None else terms(broadcast_to(_by_channel(x, each, 0), x.shape))
        for each in (weight, bias)
    )
    return layer_norm(terms(x), *affine, eps=eps)


@lowers(_TOPIC, "group_norm")
def _group_norm(
    call: Call, x: Description, num_groups: int, weight: Optional, bias: Optional, eps: float
) -> Any:
    def terms(each: Description) -> Description:
        return each.reshape(len(x), num_groups, -1)

    return _normalised(x, terms, weight, bias, eps), *_statistics(call, terms(x), eps)


@lowers(_TOPIC, "native_group_norm")
def _native_group_norm(
    call: Call,
    x: Description,
    weight: Optional,
    bias: Optional,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> Any:
    return _group_norm(call, x.reshape(N, C, HxW), group, weight, bias, eps)


# Tracing has already taken out the running statistics, which are all that the momentum bears on.
@lowers(_TOPIC, "native_batch_norm _native_batch_norm_legit.no_stats", implied="momentum")
def _batch_statistics(
    call: Call, x: Description, weight: Optional, bias: Optional, training: bool, eps: float
) -> Any:
    if not training:
        raise Refusal("outside training it needs running statistics. Pass them.")
    others = [0, *range(2, x.ndim)]
    result = _normalised(x, lambda each: rows(each, others), weight, bias, eps)
    result = move_axis(result.reshape(x.shape[1], *(x.shape[axis] for axis in others)), 0, 1)
    return result, *_statistics(call, rows(x, others), eps)


@lowers(_TOPIC, "_native_batch_norm_legit_no_training _batch_norm_no_update", implied="momentum")
def _running_statistics(
    _: Call,
    x: Description,
    weight: Optional,
    bias: Optional,
    running_mean: Description,
    running_var: Description,
    eps: float,
) -> Description:
    centre, shift = _by_channel(x, running_mean, 0), _by_channel(x, bias, 0)
    inverse = intermediate(rsqrt(intermediate(_by_channel(x, running_var, 1) + eps)))
    scale = inverse * (gain := _by_channel(x, weight, 1))
    # PyTorch's CPU kernel folds the mean into the bias, but for strided tensors, where it rounds each step.
    folded = x * scale + (shift - centre * scale)
    return either(intermediate(intermediate(intermediate(x - centre) * inverse) * gain) + shift, folded)
