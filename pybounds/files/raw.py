"""Bytes in a file as an array, mapped and not loaded."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arrays.dtypes import numpy_dtype
from pybounds.errors import UsageError
from pybounds.files.source import Source

NDArray = np.ndarray[Any, Any]


def mapped_bytes(path: Path) -> NDArray:
    return (
        np.memmap(path, np.uint8, mode="r").view(np.ndarray) if path.stat().st_size else np.empty(0, np.uint8)
    )


def read_raw(source: Source) -> tuple[NDArray, str]:
    if source.dtype is None or source.shape is None:
        raise UsageError(
            f"{source.path} has no header that pybounds knows, so it needs a dtype and a shape, "
            f"as in {source.path.name}:bfloat16:50x1040."
        )
    dtype, content = numpy_dtype(source.dtype), mapped_bytes(source.path)
    shape = source.shape[::-1] if source.order == "F" else source.shape
    rows, length = math.prod(shape[:-1]), math.prod(shape[-1:])
    offset, stride = source.offset or 0, length if source.stride is None else source.stride
    if stride < length:
        raise UsageError(f"{source.path}: stride={stride} is less than a row's {length} elements.")
    padded = rows * stride * dtype.itemsize
    # The last row's padding may be left out.
    if len(content) - offset not in (padded, max(0, padded - (stride - length) * dtype.itemsize)):
        raise UsageError(_size_complaint(source, len(content), offset + padded, rows, length, dtype.itemsize))
    bits = np.dtype(f"{'>' if source.endian == 'big' else '<'}u{dtype.itemsize}")
    steps = [stride * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)] + [1][: len(shape)]
    array = np.ndarray(shape, bits, content, offset, [step * bits.itemsize for step in steps])
    array = array.astype(bits.newbyteorder("="), copy=False).view(dtype)
    told = [f"{name}={getattr(source, name)}" for name in source.raw_options]
    return array.T if source.order == "F" else array, ", ".join(["raw binary", *told])


def _size_complaint(source: Source, size: int, needed: int, rows: int, length: int, itemsize: int) -> str:
    shape = "x".join(map(str, source.shape or ())) or "scalar"
    text = f"{source.path} has {size} bytes, but {source.dtype} {shape} needs {needed}."
    if size < needed:
        return f"{text} It is truncated, or the dtype or the shape is wrong."
    extra = size - needed
    causes = [f"a header (add :offset={(source.offset or 0) + extra})"]
    if source.stride is None and rows > 1 and extra % (rows * itemsize) == 0:
        causes.append(f"padded rows (add :stride={length + extra // (rows * itemsize)})")
    return f"{text} The cause may be {', '.join(causes)}, or a wrong dtype or shape."
