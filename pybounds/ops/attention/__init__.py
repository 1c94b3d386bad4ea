"""Attention and its gradient. See Bounds/Attention.lean."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Literal, TypedDict

from pybounds.graph.description import Description
from pybounds.graph.passes import stored_dtype
from pybounds.graph.primitive import Primitive, Remedy
from pybounds.graph.registry import register
from pybounds.ops.attention.backward import enclose_gradient
from pybounds.ops.attention.flow import ATTENDING, SCORING
from pybounds.ops.attention.forward import THEOREM, enclose_lse, enclose_output, row_tile
from pybounds.ops.attention.gradient import lse_gradient, output_gradient
from pybounds.ops.attention.probes import attention_probes, gradient_probes, lse_probes, valid_mask
from pybounds.ops.attention.spec import (
    attention_shape,
    backward_pass,
    forward_pass,
    gradient_shape,
    probabilities_shape,
    row_shape,
)
from pybounds.ops.attention.spelt_out import spelt_out
from pybounds.ops.attention.stepwise import enclose_correction, enclose_probabilities, probability_tile
from pybounds.ops.attention.terms import gradient_tile

_KEY_BLOCK = 512


class _Params(TypedDict):
    masked: bool
    causal: bool
    window: int | None
    scale: float
    softcap: float | None
    align: Literal["top_left", "bottom_right"]
    masked_row: Literal["zero", "nan", "any"]


class _LogSumExp(_Params, total=False):
    saved: bool
    """It is the one that a backward pass reads, which is taken not to come from merges in turn."""


class _Correction(_Params):
    saved: str | None


class _Gradient(_Params):
    wrt: Literal["q", "k", "v", "mask"]
    upstream: Literal["out", "lse"]
    """The result whose gradient is the last operand."""
    saved: str | None
    """The narrow format in which the forward pass may have saved its output."""


def _stored_gradients(step: Description) -> Iterator[Remedy]:
    """For a backward kernel that adds into its 16-bit outputs."""
    q, k = step.inputs[:2]
    queries, group = q.shape[-2], math.prod(q.shape[:-2]) // max(1, math.prod(k.shape[:-2]))
    # The blocks of PyTorch 2.13's CPU kernel.
    block = 32 if queries < 192 else 64 if queries < 768 else 256
    count = max(group * math.ceil(queries / block), math.ceil(k.shape[-2] / _KEY_BLOCK))
    if count > 1 and (dtype := stored_dtype(q)) in ("float16", "bfloat16"):
        cause = f"gradients stored in {dtype} after each block, as in PyTorch's CPU attention"
        yield Remedy({"steps": {"matmul": {"partials": dtype, "partial_roundings": count}}}, cause)


def _scores(step: Description) -> int:
    q, k = step.inputs[:2]
    return math.prod(q.shape[:-1]) * k.shape[-2]


_attention = partial(
    Primitive,
    operands=range(3, 5),
    params=_Params,
    theorem=THEOREM,
    error_model="EM-ATT",
    tile=row_tile,
    scores=_scores,
    multiply_adds=lambda step: 2 * _scores(step) * step.inputs[0].shape[-1],
    flow=SCORING,
)

register(
    _attention(
        "attention",
        shape=attention_shape,
        enclose=enclose_output,
        tile=lambda out: (*row_tile(out), out.shape[-1]),
        result_of=forward_pass,
        gradient=output_gradient,
        probes=attention_probes,
        flow=ATTENDING,
        domain=valid_mask,
    ),
    _attention(
        "attention_lse",
        params=_LogSumExp,
        shape=row_shape,
        enclose=enclose_lse,
        result_of=forward_pass,
        aliases=("attention",),
        gradient=lse_gradient,
        probes=lse_probes,
        domain=valid_mask,
    ),
    _attention(
        "attention_gradient",
        operands=range(4, 6),
        params=_Gradient,
        shape=gradient_shape,
        enclose=enclose_gradient,
        tile=gradient_tile,
        sharper=spelt_out,
        result_of=backward_pass,
        aliases=("matmul", "attention"),
        probes=gradient_probes,
        domain=valid_mask,
        remedies=_stored_gradients,
    ),
    _attention(
        "attention_correction",
        operands=range(5, 7),
        params=_Correction,
        shape=row_shape,
        enclose=enclose_correction,
        result_of=forward_pass,
    ),
    _attention(
        "attention_probabilities",
        shape=probabilities_shape,
        enclose=enclose_probabilities,
        tile=probability_tile,
        remedies=_stored_gradients,
    ),
)
