"""Recognises an RMS norm that a reference spells out, so that the norm's own theorems apply.

Step by step, its gradient would have one arrangement. A fused kernel normalises the row before it sums.
"""

import math
from typing import Any

from pybounds.graph.description import Description, walk
from pybounds.ops.norms.forward import rms_norm
from pybounds.pytorch.labels import is_frozen, operator_name
from pybounds.pytorch.operators.table import Call


def as_rms_norm(call: Call, root: str, position: int, x: Any, scale: Any) -> Description | None:
    """The norm, if `scale` is `root(mean(x²) + eps)` along the last axis. `x` is the argument at `position`.

    Every step must be in float32 or wider, since the norm admits no narrower rounding.
    """
    if call.dtype not in ("float32", "float64"):
        return None

    def arguments(node: Any, *names: str) -> tuple[Any, ...]:
        found = getattr(node, "op", None) == "call_function" and operator_name(node.target) in names
        plain = found and not node.kwargs and not is_frozen(node)
        return tuple(node.args) if plain and node.meta["val"].dtype == call.example.dtype else ()

    row = call.node.args[position]
    (radicand,) = arguments(call.node.args[1 - position], root) or [None]
    mean, eps, *alpha = arguments(radicand, "add.Tensor", "add.Scalar") or [None, None]
    square, *along = arguments(mean, "mean.dim") or [None]
    squares = arguments(square, "pow.Tensor_Scalar") == (row, 2) or arguments(square, "mul.Tensor") == (
        row,
        row,
    )
    if (
        alpha
        or not (isinstance(eps, int | float) and 0 <= eps < math.inf and call.shape)
        or along not in ([[-1], True], [[len(call.shape) - 1], True])
        or not squares
    ):
        return None
    # Judged one operator at a time, the scale is an input of its own.
    return rms_norm(x, eps=eps) if any(part is x for part in walk(scale)) else None
