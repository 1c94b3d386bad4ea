"""`rms_norm` and `layer_norm`, over the last axis."""

import math
from numbers import Real
from typing import Any

from pybounds.errors import UsageError
from pybounds.graph.description import Description, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape
from pybounds.rules.operands import common_shape


@function
def rms_norm(x: Any, weight: Any = None, *, eps: float) -> Description:
    """`x * weight / sqrt(mean(x²) + eps)`, over the last axis."""
    return _norm("rms_norm", x, [1.0 if weight is None else weight], eps)


@function
def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, eps: float, variance: str = "any"
) -> Description:
    """`(x - mean) * weight / sqrt(variance + eps) + bias`, over the last axis.

    The kernel may take two passes or use Welford's method. `variance="two_pass"` declares the former,
    whose bound is tighter.
    """
    if variance not in ("any", "two_pass"):
        raise UsageError(f"layer_norm: variance is 'any' or 'two_pass', not {variance!r}.")
    affine = [1.0 if weight is None else weight, 0.0 if bias is None else bias]
    return _norm("layer_norm", x, affine, eps, variance=variance)


def _norm(op: str, x: Any, affine: list[Any], eps: Any, **params: Any) -> Description:
    if isinstance(eps, bool) or not isinstance(eps, Real):
        raise UsageError(f"{op}: eps is a finite number, zero or more, not {eps!r}.")
    return node(op, [x, *affine], eps=float(eps), **params)


def norm_shape(norm: Description) -> Shape:
    op, (x, *others), eps = norm.op, norm.inputs, norm.params["eps"]
    if not x.ndim:
        raise UsageError(f"{op} works along the last axis, and a scalar has none.")
    if not 0 <= eps < math.inf:
        raise UsageError(f"{op}: eps is a finite number, zero or more, not {eps!r}.")
    for name, other in zip(("weight", "bias"), others, strict=False):
        if common_shape(op, x.shape, other.shape) != x.shape:
            raise UsageError(f"{op}: the {name}, of shape {other.shape}, does not broadcast to {x.shape}.")
    return x.shape
