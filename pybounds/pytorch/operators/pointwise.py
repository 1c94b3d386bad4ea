"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import Refusal
from pybounds.graph.description import Description, describe
from pybounds.graph.registry import find_function
from pybounds.ops import selection
from pybounds.ops.casts import intermediate
from pybounds.ops.functions.elementary import exp, expm1, log
from pybounds.pytorch.operators.spelt_out import as_norm
from pybounds.pytorch.operators.table import Call, Kind, holds_number, lowers

_ARITHMETIC, _FUNCTIONS, _SELECTION = "Arithmetic", "Functions", "Comparing and choosing"


def _scaled(call: Call, y: Any, alpha: float) -> Description:
    y = call.promoted(1, y)
    return describe(y) if alpha == 1 else call.rounded(call.number(alpha) * y)


@lowers(_ARITHMETIC, "add.Tensor add.Scalar")
def _add(call: Call, x: Any, y: Any, alpha: float = 1) -> Description:
    return call.promoted(0, x) + _scaled(call, y, alpha)


@lowers(_ARITHMETIC, "sub.Tensor sub.Scalar")
def _subtract(call: Call, x: Any, y: Any, alpha: float = 1) -> Description:
    return call.promoted(0, x) - _scaled(call, y, alpha)


def _factor(call: Call, position: int, x: Any) -> Description:
    """A plain number that multiplies or divides is kept in float32."""
    return call.promoted(position, x) if isinstance(x, Description) else describe(x)


@lowers(_ARITHMETIC, "mul.Tensor mul.Scalar")
def _multiply(call: Call, x: Any, y: Any) -> Description:
    product = _factor(call, 0, x) * _factor(call, 1, y)
    return as_norm(call, "rsqrt", 0, x, y, as_norm(call, "rsqrt", 1, y, x, product))


@lowers(_ARITHMETIC, "div.Tensor div.Scalar")
def _divide(call: Call, x: Any, y: Any) -> Description:
    return as_norm(call, "sqrt", 0, x, y, _factor(call, 0, x) / _factor(call, 1, y))


@lowers(_ARITHMETIC, "pow.Tensor_Scalar")
def _power(call: Call, x: Description, exponent: float) -> Description:
    x = call.promoted(0, x)
    if exponent in (3, -2):
        # PyTorch rounds the square first.
        return call.rounded(x * x) * x if exponent == 3 else 1 / call.rounded(x * x)
    if holds_number(call.dtype, exponent):
        return x**exponent
    return exp(call.number(exponent) * log(x))


@lowers(_ARITHMETIC, "pow.Scalar")
def _power_of(call: Call, base: float, x: Description) -> Description:
    if not base > 0:
        raise Refusal("its base is not positive.")
    return exp(call.promoted(1, x) * log(call.number(base)))


def _register_function(name: str) -> None:
    @lowers(_FUNCTIONS, name)
    def build(call: Call, x: Description, *args: Any, **keywords: Any) -> Any:
        return find_function(name)(call.promoted(0, x), *args, **keywords)


for _name in (
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos"),
    *("tanh", "erf", "sigmoid", "silu", "gelu", "softplus"),
):
    _register_function(_name)


@lowers(_FUNCTIONS, "log2")
def _log2(call: Call, x: Description) -> Any:
    return intermediate(log(call.promoted(0, x))) / math.log(2)


@lowers(_FUNCTIONS, "log10")
def _log10(call: Call, x: Description) -> Any:
    return intermediate(log(call.promoted(0, x))) / math.log(10)


@lowers(_FUNCTIONS, "leaky_relu")
def _leaky_relu(_: Call, x: Description, slope: float = 0.01) -> Description:
    return selection.where(x > 0, x, x * slope)


@lowers(_FUNCTIONS, "elu")
def _elu(_: Call, x: Description, alpha: float = 1, scale: float = 1, inner: float = 1) -> Description:
    return selection.where(x > 0, x * scale, expm1(x * inner) * (alpha * scale))


def _register_exact(names: str, op: Callable[..., Description]) -> None:
    @lowers(_SELECTION, names, Kind.SELECTS)
    def build(call: Call, *operands: Any) -> Description:
        dtype = call.dtype
        if dtype == "bool" and len(operands) == 2:
            dtype = dtype_name(torch.result_type(call.traced(0), call.traced(1)))
        return op(*(None if x is None else call.promoted(at, x, dtype) for at, x in enumerate(operands)))


for _name in ("lt", "le", "eq", "ne", "ge", "gt"):
    _register_exact(f"{_name}.Tensor {_name}.Scalar", getattr(operator, _name))
_register_exact("neg", operator.neg)
_register_exact("abs", operator.abs)
_register_exact("relu", selection.relu)
_register_exact("maximum", selection.maximum)
_register_exact("minimum", selection.minimum)
_register_exact("clamp clamp.Tensor", selection.clamp)
_register_exact("hardtanh", lambda x, low=-1, high=1: selection.clamp(x, low, high))
_register_exact("sign", lambda x: selection.where(x > 0, 1, selection.where(x < 0, -1, 0)))
_register_exact("isnan", selection.is_nan)
_register_exact("isinf", lambda x: abs(x) == math.inf)


@lowers(_SELECTION, "where.self", Kind.SELECTS)
def _where(call: Call, condition: Description, x: Description, y: Description) -> Description:
    return selection.where(condition, call.promoted(1, x), call.promoted(2, y))


def _register_logical(name: str, op: Callable[..., Description]) -> None:
    @lowers(_SELECTION, f"logical_{name} bitwise_{name}{'' if name == 'not' else '.Tensor'}")
    def build(call: Call, *operands: Description) -> Description:
        if call.dtype != "bool":
            raise Refusal("its integers depend on rounding.")
        return op(*(x if x.dtype == "bool" else x != 0 for x in operands))


_register_logical("and", operator.and_)
_register_logical("or", operator.or_)
_register_logical("xor", operator.ne)
_register_logical("not", operator.inv)
