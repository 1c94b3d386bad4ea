"""Operators that round to whole numbers, and the quotients and remainders that rest on them."""

from collections.abc import Callable
from typing import Any

from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description
from pybounds.ops import integers
from pybounds.ops.casts import intermediate
from pybounds.ops.floor import floor
from pybounds.pytorch.operators.pointwise import divide
from pybounds.pytorch.operators.table import Call, Kind, lowers

_TOPIC = "Whole numbers"


def _register_rounding(name: str, op: Callable[[Description], Description]) -> None:
    @lowers(_TOPIC, name, Kind.SELECTS)
    def build(call: Call, x: Description) -> Description:
        return op(x) if is_float(call.dtype) else x


_register_rounding("floor", floor)
_register_rounding("ceil", integers.ceil)
_register_rounding("trunc", integers.trunc)
_register_rounding("round", integers.round)


@lowers(_TOPIC, "round.decimals")
def _round(call: Call, x: Description, decimals: int) -> Description:
    scale = call.number(10.0 ** abs(decimals))
    if decimals < 0:
        return integers.round(intermediate(x / scale)) * scale
    return integers.round(intermediate(x * scale)) / scale


def _operands(call: Call, *given: Any) -> list[Description]:
    """Integers that were computed are marked as such, since they divide exactly."""
    found = [call.promoted(x) for x in given]
    exact = (x if x.constant is not None else integers.to_integer(x, "int64") for x in found)
    return found if is_float(call.dtype) else list(exact)


def _register_division(names: str, op: Callable[[Description, Description], Description]) -> None:
    @lowers(_TOPIC, names)
    def build(call: Call, x: Any, other: Any) -> Description:
        return op(*_operands(call, x, other))


_register_division("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", integers.remainder)
_register_division("fmod.Tensor fmod.Scalar", integers.fmod)
_register_division("floor_divide floor_divide.Scalar", integers.floor_divide)


@lowers(_TOPIC, "div.Tensor_mode div.Scalar_mode")
def _divide(call: Call, x: Any, other: Any, rounding_mode: str | None) -> Description:
    if rounding_mode is None:
        return divide(call, x, other)
    operands = _operands(call, x, other)
    if rounding_mode == "floor":
        return integers.floor_divide(*operands)
    # PyTorch rounds a quotient of floats to their type before it truncates.
    return (
        integers.trunc(call.rounded(operands[0] / operands[1]))
        if is_float(call.dtype)
        else integers.trunc_divide(*operands)
    )
