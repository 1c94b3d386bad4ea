"""One name for each element type, whatever a framework or a person calls it."""

import re
from typing import Any

import ml_dtypes
import numpy as np

from pybounds.errors import UsageError

_FLOATS = {
    "float64": (np.float64, "double fp64 f64"),
    "float32": (np.float32, "single fp32 f32"),
    "float16": (np.float16, "half fp16 f16"),
    "bfloat16": (ml_dtypes.bfloat16, "bf16 bfp16"),
    "e4m3fn": (ml_dtypes.float8_e4m3fn, "float8_e4m3fn e4m3 fp8_e4m3 fp8_e4m3fn f8_e4m3 f8e4m3 fp8e4m3"),
    "e5m2": (ml_dtypes.float8_e5m2, "float8_e5m2 fp8_e5m2 f8_e5m2 f8e5m2 fp8e5m2"),
    "e4m3fnuz": (ml_dtypes.float8_e4m3fnuz, "float8_e4m3fnuz fp8_e4m3fnuz f8_e4m3fnuz"),
    "e5m2fnuz": (ml_dtypes.float8_e5m2fnuz, "float8_e5m2fnuz fp8_e5m2fnuz f8_e5m2fnuz"),
    "e8m0": (ml_dtypes.float8_e8m0fnu, "float8_e8m0fnu e8m0fnu ue8m0 f8_e8m0"),
    "e3m2": (ml_dtypes.float6_e3m2fn, "float6_e3m2fn e3m2fn fp6_e3m2"),
    "e2m3": (ml_dtypes.float6_e2m3fn, "float6_e2m3fn e2m3fn fp6_e2m3"),
    "e2m1": (ml_dtypes.float4_e2m1fn, "float4_e2m1fn e2m1fn fp4_e2m1 fp4"),
}
SUB_BYTE = ("e3m2", "e2m3", "e2m1")
"""The formats of fewer than eight bits. None has a NaN, and an array gives each element a byte."""
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

NUMPY: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(kind) for name, (kind, _) in _FLOATS.items()},
    **{name: np.dtype(name) for name in [*_INTEGERS, "bool"]},
}
"""The types that an array can hold. `tf32` is a format, but no array's type."""

_NAMES = {
    **{name: name for name in NUMPY},
    **{alias: name for name, (_, aliases) in _FLOATS.items() for alias in aliases.split()},
    **{re.sub(r"^(.)\D*", r"\1", name): name for name in _INTEGERS},
    **dict.fromkeys(["tf32", "tensorfloat32", "tfloat32"], "tf32"),
}
_BY_DTYPE = {dtype: name for name, dtype in NUMPY.items()}


def dtype_name(dtype: Any) -> str:
    """The name of a format or type, given as text or as any framework's dtype."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        name = _NAMES.get(str(dtype).strip().lower().rpartition(".")[2])
    else:
        try:
            found = None if dtype is None else np.dtype(dtype)
            name = None if found is None else _BY_DTYPE.get(found if found.isnative else found.newbyteorder())
        except (TypeError, ValueError):
            name = None
    if name is None and str(dtype).endswith("e2m1fn_x2"):
        raise UsageError(
            f"{dtype} packs two values in a byte. Pass `x.view(torch.uint8)`, and describe the values with "
            'pybounds.unpack(x, "e2m1").'
        )
    if name is None:
        known = ", ".join([*_FLOATS, "tf32"])
        raise UsageError(
            f"Unknown or unsupported dtype {str(dtype)!r}. Use {known}, an integer type or bool."
        )
    return name


def is_float(name: str) -> bool:
    return name in _FLOATS or name == "tf32"


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    name = dtype_name(dtype)
    if name not in NUMPY:
        raise UsageError(f"No array holds {name}. Use float32, and declare operands={name!r}.")
    return NUMPY[name]


def torch_dtype(dtype: Any) -> Any:
    import torch

    if not hasattr(torch, name := numpy_dtype(dtype).name):
        raise UsageError(f"torch has no type for {name}. Pass packed bytes, and use pybounds.unpack.")
    return getattr(torch, name)
