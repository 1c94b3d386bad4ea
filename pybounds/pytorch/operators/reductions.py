"""Operators that reduce or scan along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pybounds.errors import Refusal
from pybounds.graph.description import Description
from pybounds.graph.registry import find_function
from pybounds.ops.casts import intermediate
from pybounds.ops.pooling import first_extreme
from pybounds.ops.scans import prod
from pybounds.ops.softmax import logsumexp
from pybounds.ops.structure import rows
from pybounds.pytorch.operators.table import Call, lowers

_TOPIC = "Reductions and scans"

Dims = int | Sequence[int] | None


def _rows(x: Description, dims: Dims) -> Description:
    """To PyTorch, no dimensions mean all of them."""
    given = [dims] if isinstance(dims, int) else dims
    return rows(x, given if given and x.ndim else range(x.ndim))


def _register(names: str, reduce: Callable[[Description], Description]) -> None:
    @lowers(_TOPIC, names)
    def build(call: Call, x: Description, dims: Dims = None, *_: Any, **__: Any) -> Description:
        return reduce(_rows(x if call.dtype == "bool" else call.promoted(0, x), dims))


_register("sum sum.dim_IntList", lambda x: x.sum(axis=-1))
_register("mean mean.dim", lambda x: x.mean(axis=-1))
_register("amax max", lambda x: x.max(axis=-1))
_register("amin min", lambda x: x.min(axis=-1))
_register("max.dim", lambda x: first_extreme("maximum", x))
_register("min.dim", lambda x: first_extreme("minimum", x))
_register("prod prod.dim_int", lambda x: prod(x, -1))
_register("any any.dim any.dims", lambda x: (x != 0).max(axis=-1) != 0)
_register("logsumexp", lambda x: logsumexp(x, -1))


def _register_scan(name: str) -> None:
    @lowers(_TOPIC, name)
    def build(call: Call, x: Description, dim: int, **_: Any) -> Any:
        return find_function(name)(call.promoted(0, x).reshape(x.shape or 1), dim)


_register_scan("cumsum")
_register_scan("cumprod")


@lowers(_TOPIC, "var.correction")
def _variance(
    _: Call, x: Description, dims: Dims = None, *, correction: Any = None, **__: Any
) -> Description:
    x = _rows(x, dims)
    squares = intermediate(x - intermediate(x.mean(axis=-1, keepdims=True))) ** 2
    return intermediate(squares.sum(axis=-1)) / max(
        0, x.shape[-1] - (1 if correction is None else correction)
    )


@lowers(_TOPIC, "var_mean.correction")
def _moments(call: Call, x: Description, dims: Dims = None, **keywords: Any) -> tuple[Description, ...]:
    return _variance(call, x, dims, **keywords), _rows(x, dims).mean(axis=-1)


@lowers(_TOPIC, "std.correction")
def _deviation(call: Call, *args: Any, **keywords: Any) -> Description:
    return intermediate(_variance(call, *args, **keywords)) ** 0.5


@lowers(_TOPIC, "linalg_vector_norm")
def _norm(_: Call, x: Description, order: float = 2, dims: Dims = None, *__: Any, **___: Any) -> Description:
    x = _rows(x, dims)
    if math.isinf(order):
        return abs(x).max(axis=-1) if order > 0 else abs(x).min(axis=-1)
    if order == 0:
        raise Refusal("it counts the nonzero elements.")
    return intermediate(((x if order == 2 else abs(x)) ** order).sum(axis=-1)) ** (1 / order)
