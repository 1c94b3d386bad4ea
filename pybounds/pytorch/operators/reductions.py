"""Operators that reduce or scan along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pybounds.graph.description import Description
from pybounds.graph.registry import find_function
from pybounds.ops.casts import intermediate
from pybounds.ops.recurrence import recurrence
from pybounds.ops.scans.spec import prod
from pybounds.ops.softmax.spec import logsumexp
from pybounds.ops.structure.spec import broadcast_to, move_axis, rows
from pybounds.pytorch.operators.table import Call, Kind, lowers
from pybounds.pytorch.recognise.attention import as_attention_lse
from pybounds.pytorch.recognise.merges import as_merge_of_many
from pybounds.pytorch.recognise.views import Rows

_TOPIC = "Reductions and scans"

Dims = int | Sequence[int] | None


def reduced(x: Description, dims: Dims) -> Description:
    """`x`, with the terms of each result along its last axis. To PyTorch, no dimensions mean all of them."""
    given = [dims] if isinstance(dims, int) else dims
    return rows(x, given if given and x.ndim else range(x.ndim))


def _register(names: str, reduce: Callable[[Description], Description]) -> None:
    @lowers(_TOPIC, names, implied="keepdim dtype")
    def build(call: Call, x: Description, dim: Dims = None) -> Description:
        return reduce(reduced(call.promoted(x), dim))


_register("mean mean.dim", lambda x: x.mean(axis=-1))
_register("amax max", lambda x: x.max(axis=-1))
_register("amin min", lambda x: x.min(axis=-1))
_register("prod prod.dim_int", lambda x: prod(x, -1))


@lowers(_TOPIC, "sum sum.dim_IntList", implied="keepdim dtype")
def _sum(call: Call, x: Description, dim: Sequence[int] | None = None) -> Description:
    steps = reduced(call.promoted(x), dim).sum(axis=-1)
    return as_merge_of_many(call, x, dim[0] % x.ndim, steps) if dim and len(dim) == 1 and x.ndim else steps


@lowers(_TOPIC, "any any.dim any.dims", implied="keepdim")
def _any(call: Call, x: Description, dim: Dims = None) -> Description:
    terms = x[..., None] if dim == [] else reduced(x, dim)
    return (terms != 0).max(axis=-1) != 0 if x.size else broadcast_to(False, call.shape)


@lowers(_TOPIC, "logsumexp", implied="keepdim")
def _logsumexp(call: Call, x: Description, dim: Dims) -> Description:
    terms = reduced(call.promoted(x), dim)
    return (
        as_attention_lse(call, terms, logsumexp(terms, -1)) if x.size else broadcast_to(-math.inf, call.shape)
    )


def _register_scan(name: str) -> None:
    @lowers(_TOPIC, name, implied="dtype")
    def build(call: Call, x: Description, dim: int) -> Any:
        return find_function(name)(call.promoted(x).reshape(x.shape or 1), dim)


_register_scan("cumsum")
_register_scan("cumprod")
_register_scan("logcumsumexp")


@lowers("", "recurrence", Kind.MAKES)
def _recurrence(_: Call, a: Description, b: Description, initial: Description) -> Any:
    # Time goes where the terms have it, so that one tile of states needs only one tile of each operand.
    terms = Rows(b, 0).unviewed()
    before = math.prod(terms.x.shape[: terms.axis])
    axis = next((at for at in range(b.ndim) if math.prod(b.shape[1 : at + 1]) == before), 0)
    return move_axis(recurrence(move_axis(a, 0, axis), move_axis(b, 0, axis), axis, initial=initial), axis, 0)


@lowers(_TOPIC, "var.correction", implied="keepdim")
def _variance(_: Call, x: Description, dim: Dims, correction: float | None) -> Description:
    x = reduced(x, dim)
    squares = intermediate(x - intermediate(x.mean(axis=-1, keepdims=True))) ** 2
    return intermediate(squares.sum(axis=-1)) / max(
        0, x.shape[-1] - (1 if correction is None else correction)
    )


@lowers(_TOPIC, "std.correction", implied="keepdim")
def _deviation(call: Call, x: Description, dim: Dims, correction: float | None) -> Description:
    return intermediate(_variance(call, x, dim, correction)) ** 0.5


def _register_with_mean(name: str, spread: Callable[..., Description]) -> None:
    @lowers(_TOPIC, f"{name}_mean.correction", implied="keepdim")
    def build(call: Call, x: Description, dim: Dims, correction: float | None) -> tuple[Description, ...]:
        return spread(call, x, dim, correction), reduced(x, dim).mean(axis=-1)


_register_with_mean("var", _variance)
_register_with_mean("std", _deviation)


@lowers(_TOPIC, "linalg_vector_norm", implied="keepdim dtype")
def _norm(_: Call, x: Description, ord: float, dim: Dims) -> Description:
    x = reduced(x, dim)
    if math.isinf(ord):
        return abs(x).max(axis=-1) if ord > 0 else abs(x).min(axis=-1)
    if ord == 0:
        return (x != 0).sum(axis=-1)
    return intermediate(((x if ord == 2 else abs(x)) ** ord).sum(axis=-1)) ** (1 / ord)
