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
from pybounds.ops.casts import intermediate
from pybounds.ops.functions.activations import gelu, softplus
from pybounds.ops.functions.elementary import exp, expm1, log, log1p, sqrt
from pybounds.ops.selection.spec import clamp, is_nan, maximum, minimum, relu, where
from pybounds.ops.softmax.spec import logsumexp
from pybounds.ops.structure.spec import broadcast_to, stack
from pybounds.pytorch.operators.table import Call, Kind, holds_number, lowers
from pybounds.pytorch.recognise.attention import as_normalised_attention
from pybounds.pytorch.recognise.merges import as_merge
from pybounds.pytorch.recognise.norms import as_norm
from pybounds.pytorch.refusals import advice

_ARITHMETIC, _FUNCTIONS, _SELECTION = "Arithmetic", "Functions", "Comparing and choosing"


def _scaled(call: Call, y: Any, alpha: float) -> Description:
    y = call.promoted(y)
    return describe(y) if alpha == 1 else call.rounded(call.number(alpha) * y)


@lowers(_ARITHMETIC, "add.Tensor add.Scalar")
def _add(call: Call, x: Any, other: Any, alpha: float) -> Description:
    if call.dtype == "bool":
        return (describe(x) != 0) | (describe(other) * alpha != 0)
    return as_merge(call, call.promoted(x) + _scaled(call, other, alpha))


@lowers(_ARITHMETIC, "sub.Tensor sub.Scalar")
def _subtract(call: Call, x: Any, other: Any, alpha: float) -> Description:
    return as_merge(call, call.promoted(x) - _scaled(call, other, alpha))


def _factor(call: Call, x: Any) -> Description:
    """A plain number that multiplies or divides is kept in float32."""
    return call.promoted(x) if isinstance(x, Description) else call.number(x, "float64")


@lowers(_ARITHMETIC, "mul.Tensor mul.Scalar")
def _multiply(call: Call, x: Any, other: Any) -> Description:
    if call.dtype == "bool":
        return (describe(x) != 0) & (describe(other) != 0)
    product = _factor(call, x) * _factor(call, other)
    return as_norm(call, "rsqrt", 0, x, other, as_norm(call, "rsqrt", 1, other, x, product))


@lowers(_ARITHMETIC, "div.Tensor div.Scalar")
def divide(call: Call, x: Any, other: Any) -> Description:
    dividend, divisor = _factor(call, x), _factor(call, other)
    steps = as_normalised_attention(call, dividend, divisor, as_merge(call, dividend / divisor))
    return as_norm(call, "sqrt", 0, x, other, steps)


@lowers(_ARITHMETIC, "pow.Tensor_Scalar")
def _power(call: Call, x: Description, exponent: float) -> Description:
    x = call.promoted(x)
    if exponent in (3, -2):
        # PyTorch rounds the square first.
        return call.rounded(x * x) * x if exponent == 3 else 1 / call.rounded(x * x)
    if holds_number(call.dtype, exponent):
        return x**exponent
    return exp(call.number(exponent) * log(x))


@lowers(_ARITHMETIC, "pow.Scalar pow.Tensor_Tensor")
def _power_of(call: Call, x: Any, exponent: Description) -> Description:
    if isinstance(x, Description) or not x > 0:
        return call.promoted(x) ** call.promoted(exponent)
    return exp(call.promoted(exponent) * log(call.number(x)))


def _register_function(name: str, formula: Callable[[Description], Description] | None = None) -> None:
    @lowers(_FUNCTIONS, name)
    def build(call: Call, x: Description) -> Any:
        return (formula or find_function(name))(call.promoted(x))


for _name in (
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos"),
    *("tanh", "erf", "sigmoid", "silu", "erfc", "tan"),
):
    _register_function(_name)


def _odd(of_magnitude: Callable[[Description], Description]) -> Callable[[Description], Description]:
    return lambda x: where(x < 0, -of_magnitude(-x), of_magnitude(x))


# None of these formulas cancels, so each is about as sharp as the functions in it.
_register_function("log2", lambda x: intermediate(log(x)) / math.log(2))
_register_function("log10", lambda x: intermediate(log(x)) / math.log(10))
_register_function("sinh", lambda x: (expm1(x) - expm1(-x)) * 0.5)
_register_function("cosh", lambda x: (exp(x) + exp(-x)) * 0.5)
_register_function("asinh", _odd(lambda x: log1p(x + x * x / (1 + sqrt(x * x + 1)))))
_register_function("acosh", lambda x: log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1)))
_register_function("atanh", lambda x: (log1p(x) - log1p(-x)) * 0.5)


@lowers(_FUNCTIONS, "gelu")
def _gelu(call: Call, x: Description, approximate: str) -> Description:
    return gelu(call.promoted(x), approximate)


@lowers(_FUNCTIONS, "softplus")
def _softplus(call: Call, x: Description, beta: float, threshold: float) -> Description:
    return softplus(call.promoted(x), beta, threshold)


@lowers(_FUNCTIONS, "leaky_relu")
def _leaky_relu(_: Call, x: Description, negative_slope: float) -> Description:
    return where(x > 0, x, x * negative_slope)


@lowers(_FUNCTIONS, "elu")
def _elu(_: Call, x: Description, alpha: float, scale: float, input_scale: float) -> Description:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@lowers(_FUNCTIONS, "logaddexp")
def _logaddexp(call: Call, x: Description, other: Description) -> Description:
    return logsumexp(stack([broadcast_to(call.promoted(each), call.shape) for each in (x, other)], -1), -1)


@lowers(_FUNCTIONS, "hypot")
def _hypot(call: Call, x: Description, other: Description) -> Description:
    x, other = call.promoted(x), call.promoted(other)
    return where((abs(x) == math.inf) | (abs(other) == math.inf), math.inf, sqrt(x * x + other * other))


def _register_unary(names: str, op: Callable[[Description], Description]) -> None:
    @lowers(_SELECTION, names, Kind.SELECTS)
    def build(call: Call, x: Description) -> Description:
        return op(call.promoted(x))


_register_unary("neg", operator.neg)
_register_unary("abs", operator.abs)
_register_unary("relu", relu)
_register_unary("sign", lambda x: where(x > 0, 1, where(x < 0, -1, 0)))
_register_unary("isnan", is_nan)
_register_unary("isinf", lambda x: abs(x) == math.inf)


def _register_binary(names: str, op: Callable[[Description, Description], Description]) -> None:
    @lowers(_SELECTION, names, Kind.SELECTS)
    def build(call: Call, x: Any, other: Any) -> Description:
        dtype = dtype_name(torch.result_type(call.traced(x), call.traced(other)))
        return op(call.promoted(x, dtype), call.promoted(other, dtype))


for _name in ("lt", "le", "eq", "ne", "ge", "gt"):
    _register_binary(f"{_name}.Tensor {_name}.Scalar", getattr(operator, _name))
_register_binary("maximum", maximum)
_register_binary("minimum", minimum)
for _name in ("fmax", "fmin"):
    _register_binary(_name, find_function(_name))
_register_binary("copysign.Tensor copysign.Scalar", find_function("copysign"))


@lowers(_SELECTION, "clamp clamp.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor", Kind.SELECTS)
def _clamp(call: Call, x: Description, min: Any = None, max: Any = None) -> Description:
    return clamp(call.promoted(x), *(None if end is None else call.promoted(end) for end in (min, max)))


@lowers(_SELECTION, "hardtanh", Kind.SELECTS)
def _hardtanh(call: Call, x: Description, min_val: float, max_val: float) -> Description:
    return _clamp(call, x, min_val, max_val)


@lowers(_SELECTION, "where.self", Kind.SELECTS)
def _where(call: Call, condition: Description, x: Description, other: Description) -> Description:
    return where(condition, call.promoted(x), call.promoted(other))


def _truth(call: Call, x: Description) -> Description:
    if call.dtype != "bool":
        raise Refusal(advice("bitwise_"))
    return x if x.dtype == "bool" else x != 0


def _register_logical(name: str, op: Callable[[Description, Description], Description]) -> None:
    @lowers(_SELECTION, f"logical_{name} bitwise_{name}.Tensor", Kind.SELECTS)
    def build(call: Call, x: Description, other: Description) -> Description:
        return op(_truth(call, x), _truth(call, other))


_register_logical("and", operator.and_)
_register_logical("or", operator.or_)
_register_logical("xor", operator.ne)


@lowers(_SELECTION, "logical_not bitwise_not", Kind.SELECTS)
def _not(call: Call, x: Description) -> Description:
    return ~_truth(call, x)
