"""Operators that make tensors, or convert them."""

import math
from typing import Any

import numpy as np
import torch

from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description, describe
from pybounds.graph.passes import stored_dtype
from pybounds.ops.casts import cast
from pybounds.ops.integers import to_integer
from pybounds.ops.quantisation import quantize
from pybounds.ops.structure.spec import broadcast_to
from pybounds.pytorch.operators.table import Call, Kind, holds_number, lowers

_TOPIC = "Making and converting"


def _filled(call: Call, value: float) -> Any:
    if holds_number(call.dtype, value):
        return torch.tensor(value, dtype=call.example.dtype).expand(call.shape)
    return broadcast_to(call.rounded(value), call.shape)


@lowers(_TOPIC, "full full_like new_full", Kind.MAKES, implied="x size dtype")
def _full(call: Call, fill_value: float) -> Any:
    return _filled(call, fill_value)


@lowers(_TOPIC, "zeros zeros_like new_zeros", Kind.MAKES, implied="x size dtype")
def _zeros(call: Call) -> Any:
    return _filled(call, 0)


@lowers(_TOPIC, "ones ones_like new_ones", Kind.MAKES, implied="x size dtype")
def _ones(call: Call) -> Any:
    return _filled(call, 1)


@lowers(_TOPIC, "fill.Scalar", Kind.MAKES, implied="x")
def _fill(call: Call, value: float) -> Any:
    return _filled(call, value)


@lowers(_TOPIC, "scalar_tensor", Kind.MAKES, implied="dtype")
def _scalar(call: Call, s: float) -> Any:
    return _filled(call, s)


_EMPTY = "empty.memory_format empty_strided empty_like empty_permuted new_empty new_empty_strided"


@lowers(_TOPIC, _EMPTY, Kind.MAKES, implied="x size stride physical_layout dtype")
def _empty(call: Call) -> Any:
    return _filled(call, math.nan if is_float(call.dtype) else 0)


@lowers(_TOPIC, "arange arange.start arange.start_step", Kind.MAKES, implied="end dtype")
def _arange(call: Call, start: float = 0, step: float = 1) -> Description:
    counts = describe(np.arange(call.shape[0]))
    return call.rounded(counts if (start, step) == (0, 1) else start + step * counts)


@lowers(_TOPIC, "_to_copy", Kind.MAKES, implied="dtype")
def _convert(call: Call, x: Description) -> Description:
    if call.dtype == "bool":
        return x != 0
    if not is_float(call.dtype):
        return to_integer(x, call.dtype)
    if call.stored and call.example.element_size() == 1 and stored_dtype(x) != call.dtype:
        # An output of so few bits is a quantiser's codes. A kernel that rounds twice gives others.
        return quantize(cast(x, "float32") if x.wide else x, call.dtype)
    return call.promoted(x)


@lowers(_TOPIC, "copy", Kind.MAKES, implied="x")
def _copy(call: Call, src: Description) -> Description:
    return broadcast_to(_convert(call, src), call.shape)


@lowers(_TOPIC, "fill.Tensor", Kind.MAKES, implied="x")
def _fill_with_tensor(call: Call, value: Description) -> Description:
    return broadcast_to(_convert(call, value), call.shape)
