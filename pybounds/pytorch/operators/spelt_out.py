"""Recognises the norms and attention where a reference spells them out, so that their own theorems apply.

A fused kernel does not follow such a reference's steps. It keeps a running mean, rounds probabilities before
it normalises them, and regroups the sums of a gradient.
"""

import math
from typing import Any

from pybounds.arrays.convert import to_numpy
from pybounds.errors import UsageError
from pybounds.graph.description import CONSTANT, Description, walk
from pybounds.ops.attention.spec import attention
from pybounds.ops.norms.forward import layer_norm, rms_norm
from pybounds.ops.selection import either, where
from pybounds.pytorch.labels import is_frozen, operator_name
from pybounds.pytorch.operators.table import Call

_MASKING = -1e4
"""A score that is replaced by this or less is meant to be masked."""


def as_norm(call: Call, root: str, position: int, x: Any, scale: Any, steps: Description) -> Description:
    """`steps`, which is `x` scaled; or a norm, if `scale` is `root` of a mean square and an epsilon.

    `x` is the argument at `position`. Each step must be in float32 or wider, as a norm's own are.
    """
    row = call.node.args[position]
    (radicand,) = _arguments(call, call.node.args[1 - position], root) or [None]
    moment, eps, *alpha = _arguments(call, radicand, "add.Tensor", "add.Scalar") or [None, None]
    if alpha or not isinstance(eps, int | float) or not 0 <= eps < math.inf:
        return steps
    squared, source = _squared(call, _averaged(call, moment)), _centred(call, row)
    if source is not None and source in (_centred(call, squared), _variance_of(call, moment)):
        if (difference := _uncast(x)).op == "subtract":
            return either(steps, call.rounded(layer_norm(difference.inputs[0], eps=eps)), regrouped=True)
    # Judged one operator at a time, the scale is an input of its own.
    elif squared is row and any(part is x for part in walk(scale)):
        return rms_norm(x, eps=eps)
    return steps


def _arguments(call: Call, node: Any, *names: str, **keywords: Any) -> tuple[Any, ...]:
    """Those of `node`, if it is one of the operators `names` and has the call's own wide type."""
    if getattr(node, "op", None) != "call_function" or operator_name(node.target) not in names:
        return ()
    wide = call.dtype in ("float32", "float64") and node.meta["val"].dtype == call.example.dtype
    return tuple(node.args) if wide and node.kwargs == keywords and not is_frozen(node) else ()


def _is_last(call: Call, dims: Any) -> bool:
    return bool(call.shape) and dims in ([-1], [len(call.shape) - 1])


def _averaged(call: Call, node: Any) -> Any:
    x, dims, *keep = _arguments(call, node, "mean.dim") or [None, None]
    return x if _is_last(call, dims) and keep == [True] else None


def _variance_of(call: Call, node: Any) -> Any:
    x, *dims = _arguments(call, node, "var.correction", correction=0, keepdim=True) or [None]
    return x if dims and _is_last(call, dims[0]) else None


def _squared(call: Call, node: Any) -> Any:
    if (power := _arguments(call, node, "pow.Tensor_Scalar")) and power[1] == 2:
        return power[0]
    x, y = _arguments(call, node, "mul.Tensor") or [None, None]
    return x if x is y else None


def _centred(call: Call, node: Any) -> Any:
    """The node from which `node` takes its own mean away, if it does."""
    x, mean = _arguments(call, node, "sub.Tensor") or [None, None]
    return x if _averaged(call, mean) is x else None


def as_attention(call: Call, weights: Description, v: Description, steps: Description) -> Description:
    """`steps`, which is `weights @ v`; or attention too, if the weights are a softmax of a product."""
    softmax = _uncast(weights)
    if softmax.op != "softmax" or softmax.params["axes"] != (softmax.ndim - 1,):
        return steps
    scores, mask, masked_row = _unmasked(_uncast(softmax.inputs[0]))
    scale = 1.0
    while scores.op in ("multiply", "divide") and (factor := scores.inputs[1].params.get("value")):
        scale *= factor if scores.op == "multiply" else 1 / factor
        scores = _uncast(scores.inputs[0])
    if scores.op != "matmul" or len(scores.inputs) != 2:
        return steps
    try:
        whole = attention(
            scores.inputs[0], scores.inputs[1].mT, v, mask=mask, scale=scale, masked_row=masked_row
        )
    except UsageError:
        return steps  # Its operands broadcast in a way that attention's do not.
    fits = whole.shape == steps.shape
    return either(call.rounded(steps), call.rounded(whole), regrouped=True) if fits else steps


def _unmasked(scores: Description) -> tuple[Description, Description | None, str]:
    """The scores before any mask, the mask, and what a row that is wholly masked gives."""
    seen, added, masked_row = None, None, "nan"
    while True:
        if scores.op == "add" and added is None:
            scores, added = _uncast(scores.inputs[0]), scores.inputs[1]
            continue
        fills = [_fill(part) for part in scores.inputs[1:]] if scores.op == "where" else []
        masking = [place for place, fill in enumerate(fills) if fill is not None and fill <= _MASKING]
        if len(masking) != 1:
            break
        kept = scores.inputs[0] if masking == [1] else ~scores.inputs[0]
        seen = kept if seen is None else seen & kept
        masked_row = masked_row if fills[masking[0]] == -math.inf else "any"
        scores = _uncast(scores.inputs[2 - masking[0]])
    if seen is None or added is None:
        return scores, added if seen is None else seen, masked_row
    return scores, where(seen, added, -math.inf), masked_row


def _uncast(x: Description) -> Description:
    return _uncast(x.inputs[0]) if x.op == "cast" else x


def _fill(x: Description) -> float | None:
    """The one number that `x` holds, if it is given as one."""
    if x.op in ("cast", "broadcast_to", "reshape"):
        return _fill(x.inputs[0])
    if x.array is not None and x.size == 1:
        return float(to_numpy(x.array).reshape(()))
    return x.params["value"] if x.op == CONSTANT else None
