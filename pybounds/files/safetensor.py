"""Safetensors files. The library checks and writes them; NumPy maps them, as it must for FP8 and bfloat16."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pybounds.arrays.dtypes import SUB_BYTE, numpy_dtype
from pybounds.errors import UsageError
from pybounds.files.atomic import write_atomically

Tensors = dict[str, np.ndarray[Any, Any]]

_UNPACKED = "pybounds.dtype."
"""Safetensors packs the formats below a byte, so those are saved as bytes, and typed by this metadata key."""


def read(path: Path) -> tuple[Tensors, dict[str, str]]:
    """A file's tensors, mapped, and its metadata."""
    try:
        with safetensors.safe_open(path, framework="numpy") as opened:
            metadata = opened.metadata() or {}
        content = np.memmap(path, np.uint8, mode="r").view(np.ndarray)
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(f"{path} is not a readable safetensors file: {error}") from None
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        data = content[start + begin : start + end]
        stored = data.view(numpy_dtype(entry["dtype"])).reshape(entry["shape"])
        unpacked = metadata.pop(_UNPACKED + name, None)
        typed = unpacked in SUB_BYTE and stored.dtype == np.uint8
        tensors[name] = stored.view(numpy_dtype(unpacked)) if typed else stored
    return tensors, metadata


def write(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    dense = {name: np.array(array, order="C") for name, array in tensors.items()}
    entries = dict(metadata)
    for name, array in dense.items():
        for format in SUB_BYTE:
            if array.dtype == numpy_dtype(format):
                dense[name], entries[_UNPACKED + name] = array.view(np.uint8), format
    write_atomically(path, safetensors.numpy.save(dense, metadata=entries))
