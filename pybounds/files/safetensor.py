"""Safetensors files. The library writes them. It cannot map FP8, or open a file with a type new to it."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pybounds.arrays.dtypes import SUB_BYTE, numpy_dtype
from pybounds.errors import UsageError
from pybounds.files.atomic import write_atomically
from pybounds.files.limits import parse_json
from pybounds.files.raw import NDArray, mapped_bytes

HEADER_LIMIT = 100_000_000
"""Bytes, as the format has it."""
_UNPACKED = "pybounds.dtype."
"""Safetensors packs the formats below a byte, so those are saved as bytes, and typed by this metadata key."""


class Tensors(Mapping[str, NDArray]):
    """A file's tensors. One of a type that pybounds lacks raises `UsageError` only when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.readable: dict[str, NDArray] = {}
        self.types: dict[str, str] = {}

    def __getitem__(self, name: str) -> NDArray:
        if name in self.types and name not in self.readable:
            raise self.unreadable(name)
        return self.readable[name]

    def unreadable(self, name: str) -> UsageError:
        return UsageError(f"{self.path} holds {name} as {self.types[name]}, which pybounds cannot read.")

    def __contains__(self, name: object) -> bool:
        return name in self.types

    def __iter__(self) -> Iterator[str]:
        return iter(self.types)

    def __len__(self) -> int:
        return len(self.types)


def read(path: Path) -> tuple[Tensors, dict[str, str]]:
    """A file's tensors, mapped, and its metadata."""
    try:
        return _read(Path(path))
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        reason = f"its header lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a readable safetensors file: {reason}") from None


def _read(path: Path) -> tuple[Tensors, dict[str, str]]:
    content = mapped_bytes(path)
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    if content[:23].tobytes() == b"version https://git-lfs":
        raise ValueError("it is a Git LFS pointer. Run `git lfs pull`.")
    if start > min(len(content), 8 + HEADER_LIMIT):
        raise ValueError("it is truncated, or its header is too large")
    header = parse_json(content[8:start].tobytes(), f"The header of {path}")
    metadata = header.pop("__metadata__", None) or {}
    if not all(isinstance(value, str) for value in metadata.values()):
        raise ValueError("its metadata is not all text")
    spans = sorted(tuple(entry["data_offsets"]) for entry in header.values())
    if [0, *(end for _, end in spans)] != [*(begin for begin, _ in spans), len(content) - start]:
        raise ValueError("it is truncated, or its tensors do not fill it")
    tensors = Tensors(path)
    for name, entry in header.items():
        tensors.types[name], (begin, end), shape = str(entry["dtype"]), entry["data_offsets"], entry["shape"]
        try:
            dtype = numpy_dtype(tensors.types[name])
        except UsageError:
            continue
        if (unpacked := metadata.pop(_UNPACKED + name, None)) in SUB_BYTE and dtype == np.uint8:
            dtype = numpy_dtype(unpacked)
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != end - begin:
            raise ValueError(f"the shape of {name} does not fit its bytes")
        tensors.readable[name] = content[start + begin : start + end].view(dtype).reshape(shape)
    return tensors, metadata


def shards(index: Path) -> dict[str, Path]:
    """The file that holds each tensor of a sharded checkpoint, from its `*.index.json`."""
    try:
        names = parse_json(index.read_bytes(), str(index))["weight_map"]
        files = {tensor: Path(name) for tensor, name in names.items()}
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{index} is not the index of a sharded checkpoint: it has no weight_map.") from None
    if outside := [file for file in files.values() if file.is_absolute() or ".." in file.parts]:
        raise UsageError(f"{index} names {outside[0]}, which is outside its folder.")
    return {tensor: index.parent / file for tensor, file in files.items()}


def write(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    dense = {name: np.array(array, order="C") for name, array in tensors.items()}
    entries = dict(metadata)
    for name, array in dense.items():
        for format in SUB_BYTE:
            if array.dtype == numpy_dtype(format):
                dense[name], entries[_UNPACKED + name] = array.view(np.uint8), format
    write_atomically(path, safetensors.numpy.save(dense, metadata=entries))
