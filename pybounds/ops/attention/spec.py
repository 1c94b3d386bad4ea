"""The `attention` op: checks its arguments and builds its description."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape

ALIGNMENTS = ("top_left", "bottom_right")
MASKED_ROWS = ("zero", "nan", "any")


@function
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    window: int | None = None,
    mask: Any = None,
    scale: float | None = None,
    softcap: float | None = None,
    align: str = "top_left",
    masked_row: str = "zero",
    return_lse: bool = False,
) -> Any:
    """`softmax(scale * q @ kᵀ + mask) @ v`, on `[batch, heads, length, dim]`.

    `k` and `v` may have fewer heads than `q`: each then serves a run of consecutive query heads.
    `window=w` shows a query its own position and the `w - 1` before it. With unequal lengths, `align` puts
    the first query at the first key (`"top_left"`) or the last at the last (`"bottom_right"`).
    A boolean `mask` is true where a key is seen; any other is added, after `softcap * tanh(score / softcap)`.
    `scale` defaults to `1 / sqrt(dim)`. A query that sees no key gives `"zero"`, `"nan"` or `"any"` value.
    With `return_lse`, the result is a pair: the output, and the natural log-sum-exp of each row's scores.
    """
    q, k, v = map(describe, (q, k, v))
    _check_shapes(q, k, v)
    inputs = [q, k, v] if mask is None else [q, k, v, mask]
    if window is not None and (isinstance(window, bool) or not isinstance(window, Integral) or window < 1):
        raise UsageError(f"attention: window counts the keys that a query sees, so it cannot be {window!r}.")
    if softcap is not None and _number("softcap", softcap) < 0:
        raise UsageError(f"attention: softcap must be positive, not {softcap!r}.")
    params: dict[str, Any] = {
        "masked": mask is not None,
        "causal": _flag("causal", causal) or window is not None,
        "window": None if window is None else int(window),
        "scale": q.shape[-1] ** -0.5 if scale is None else _number("scale", scale),
        "softcap": float(softcap) if softcap else None,
        "align": _one_of("align", align, ALIGNMENTS),
        "masked_row": _one_of("masked_row", masked_row, MASKED_ROWS),
    }
    out = node("attention", inputs, **params)
    return (out, log_sum_exp(out)) if _flag("return_lse", return_lse) else out


def log_sum_exp(out: Description) -> Description:
    """The log-sum-exp that goes with an `attention` node."""
    return replace(out, op="attention_lse", shape=out.shape[:-1])


def forward_pass(step: Description) -> Description:
    """The `attention` node whose scan of the keys gives this step's result too."""
    params = {name: value for name, value in step.params.items() if name not in ("saved", "wrt", "upstream")}
    return node("attention", step.inputs[: 3 + params["masked"]], **params)


def attention_shape(step: Description) -> Shape:
    q, k, v, *mask = step.inputs
    _check_shapes(q, k, v)
    if len(mask) != step.params["masked"] or (step.params["window"] or 1) < 1:
        raise UsageError("attention: its mask or its window does not fit its parameters.")
    for each in mask:
        _check_mask(each, (*q.shape[:-1], k.shape[-2]))
    return (*q.shape[:-1], v.shape[-1])


def row_shape(step: Description) -> Shape:
    """One result for each query. Any further operands have the shape of the output, and of this."""
    out = forward_pass(step)
    if [x.shape for x in step.inputs[len(out.inputs) :]] not in ([], [out.shape, out.shape[:-1]]):
        raise UsageError(f"{step.op}: its operands do not fit an output of shape {out.shape}.")
    return out.shape[:-1]


def gradient_shape(step: Description) -> Shape:
    """That of the operand, but with every batch, and for a mask every score, that it is broadcast to."""
    out, (q, k, v, *_) = forward_pass(step), step.inputs
    upstream = out.shape if step.params["upstream"] == "out" else out.shape[:-1]
    if [x.shape for x in step.inputs[len(out.inputs) :]] != [upstream]:
        raise UsageError(f"{step.op}: its last operand must be a gradient of shape {upstream}.")
    if step.params["wrt"] == "v" and step.params["upstream"] == "lse":
        raise UsageError(f"{step.op}: the log-sum-exp does not depend on v.")
    shapes = {"q": q.shape, "mask": (*q.shape[:-1], k.shape[-2])}
    shapes |= {name: (*q.shape[:-3], *x.shape[-3:]) for name, x in (("k", k), ("v", v))}
    return shapes[step.params["wrt"]]


def backward_pass(step: Description) -> Description:
    """The gradient whose measures of each row serve this one too."""
    return replace(step, params={**step.params, "wrt": "q"}, shape=step.inputs[0].shape)


def probabilities_shape(step: Description) -> Shape:
    q, k, lse, *mask = step.inputs
    if lse.shape != attention_shape(replace(step, inputs=(q, k, k, *mask)))[:-1]:
        raise UsageError(f"{step.op}: a log-sum-exp of shape {lse.shape} does not fit q, of {q.shape}.")
    return (*lse.shape, k.shape[-2])


def _check_shapes(q: Description, k: Description, v: Description) -> None:
    shapes = f"q is {q.shape}, k is {k.shape} and v is {v.shape}"
    if q.ndim < 2 or not q.ndim == k.ndim == v.ndim:
        raise UsageError(f"attention takes three arrays of [batch, heads, length, dim], but {shapes}.")
    if q.shape[-1] != k.shape[-1] or q.shape[-1] == 0:
        raise UsageError(f"attention: q and k need the same last dimension, of at least 1, but {shapes}.")
    if k.shape[:-1] != v.shape[:-1]:
        raise UsageError(f"attention: k and v may differ only in their last dimension, but {shapes}.")
    if any(shared not in (1, own) for own, shared in zip(q.shape[:-3], k.shape[:-3], strict=True)):
        raise UsageError(f"attention: the batch of k and v must be that of q, or 1, but {shapes}.")
    if q.ndim > 2 and q.shape[-3] != k.shape[-3] and (k.shape[-3] == 0 or q.shape[-3] % k.shape[-3]):
        raise UsageError(
            f"attention: the heads of k must divide those of q, but {shapes}. "
            "The layout is [batch, heads, length, dim]: transpose [batch, length, heads, dim] first."
        )


def _check_mask(mask: Description, scores: Shape) -> None:
    if mask.dtype not in (None, "bool") and not is_float(mask.dtype):
        raise UsageError(
            f"attention: a mask of {mask.dtype} is ambiguous. Make it boolean, or a float to add."
        )
    if mask.ndim > len(scores) or any(
        size not in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1], strict=False)
    ):
        raise UsageError(
            f"attention: a mask of shape {mask.shape} does not broadcast to the scores, {scores}."
        )


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"attention: {name} must be True or False, not {value!r}.")
    return bool(value)


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"attention: {name} must be a finite number, not {value!r}.")
    return float(value)


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"attention: {name} is one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
