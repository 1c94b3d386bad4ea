"""Recognises the norms where a reference spells them out. A fused kernel may keep a running mean."""

import math
from typing import Any

from pybounds.graph.description import Description, walk
from pybounds.ops.norms.spec import layer_norm, rms_norm
from pybounds.ops.selection.spec import either
from pybounds.pytorch.labels import operator_name, source_of
from pybounds.pytorch.operators.table import Call
from pybounds.pytorch.recognise.views import uncast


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
        if (difference := uncast(x)).op == "subtract":
            return either(steps, call.rounded(layer_norm(difference.inputs[0], eps=eps)), regrouped=True)
    # Judged one operator at a time, the scale is an input of its own.
    elif squared is row and any(part is x for part in walk(scale)):
        return rms_norm(x, eps=eps)
    return steps


def _arguments(call: Call, node: Any, *names: str, **keywords: Any) -> tuple[Any, ...]:
    """Those of `node`, if it is one of the operators `names` and has the call's own wide type."""
    if not getattr(node, "target", None) or operator_name(node.target) not in names:
        return ()
    wide = call.dtype in ("float32", "float64") and node.meta["val"].dtype == call.example.dtype
    return tuple(node.args) if wide and node.kwargs == keywords and not source_of(node).frozen else ()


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
