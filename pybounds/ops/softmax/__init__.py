"""Softmax, log-softmax, log-sum-exp and cross-entropy."""

from functools import partial
from typing import Literal, NotRequired, TypedDict

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import FIRST, Flow, Role, Targets, reducing
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.ops.softmax.cross_entropy import (
    CROSS_ENTROPY,
    enclose_factor,
    enclose_labels,
    enclose_loss,
    labels_shape,
    logit_rows,
    loss_shape,
    losses_tile,
)
from pybounds.ops.softmax.enclosure import (
    LOGSUMEXP,
    SOFTMAX,
    enclose_log_softmax,
    enclose_logsumexp,
    enclose_softmax,
    reduced_rows,
    whole_rows,
)
from pybounds.ops.softmax.gradient import (
    cross_entropy_gradient,
    log_softmax_gradient,
    logsumexp_gradient,
    softmax_gradient,
)
from pybounds.ops.softmax.probes import loss_probes, row_probes, valid_classes
from pybounds.ops.softmax.rows import LOG_SOFTMAX
from pybounds.ops.softmax.spec import rows_shape
from pybounds.rules.draws import Rng
from pybounds.rules.operands import first_shape


class _Rows(TypedDict):
    axes: tuple[int, ...]


class _Softmax(_Rows):
    masked_row: Literal["nan", "zero"]
    logs: NotRequired[str | None]
    saved: NotRequired[str | None]


class _Loss(TypedDict):
    axis: int
    ignore_index: int | None
    label_smoothing: float
    reduction: Literal["mean", "sum", "none"]


class _Factor(TypedDict):
    roundings: Literal[0, 1, 2]


def _logits(node: Description, result: Array, rng: Rng) -> Targets:
    return {0: np.log(abs(result).clip(2.0**-20, None))}


_CLASSES = Flow(
    indexes=lambda loss: {1: loss.inputs[0].shape[loss.params["axis"]]},
    ignored=lambda loss: loss.params["ignore_index"],
)
_rows = partial(
    Primitive,
    operands=1,
    params=_Rows,
    shape=rows_shape,
    error_model="EM-SMX",
    tile=whole_rows,
    probes=row_probes,
)
_loss = partial(Primitive, operands=2, params=_Loss, probes=loss_probes, domain=valid_classes, flow=_CLASSES)

register(
    _rows(
        "softmax",
        params=_Softmax,
        enclose=enclose_softmax,
        theorem=SOFTMAX,
        uses_context=True,
        gradient=softmax_gradient,
        flow=Flow(data=FIRST, invert=_logits, weights=True),
    ),
    _rows(
        "log_softmax",
        enclose=enclose_log_softmax,
        theorem=LOG_SOFTMAX,
        gradient=log_softmax_gradient,
        flow=Flow(data=FIRST),
    ),
    _rows(
        "logsumexp",
        shape=partial(rows_shape, reduced=True),
        enclose=enclose_logsumexp,
        theorem=LOGSUMEXP,
        tile=reduced_rows,
        gradient=logsumexp_gradient,
        flow=reducing(Role.MIXES, "axes"),
    ),
    _loss(
        "cross_entropy",
        shape=loss_shape,
        enclose=enclose_loss,
        theorem=CROSS_ENTROPY,
        error_model="EM-SMX",
        tile=losses_tile,
        gradient=cross_entropy_gradient,
    ),
    _loss("labels", shape=labels_shape, enclose=enclose_labels, tile=logit_rows),
    Primitive(
        "factor",
        operands=1,
        params=_Factor,
        shape=first_shape,
        enclose=enclose_factor,
        flow=Flow(Role.ROUNDS, FIRST),
        theorem="PyBounds.cast_error",
        error_model="EM-ELEM",
    ),
)
