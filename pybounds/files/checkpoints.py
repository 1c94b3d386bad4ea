"""PyTorch's and GGML's files, each read by its own library."""

import pickle
import struct
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pybounds.arrays.convert import is_torch
from pybounds.arrays.dtypes import numpy_dtype
from pybounds.errors import UsageError
from pybounds.files.raw import NDArray

GGUF_ENTRY_LIMIT = 100_000
"""Tensors, and also metadata keys."""


def torch_tensors(path: Path) -> dict[str, Any]:
    """The tensors in a file, with the keys of nested dicts and lists joined by dots."""
    try:
        import torch
    except ImportError:
        raise UsageError(
            f"Reading {path} needs torch. Install it, or save the tensor as safetensors."
        ) from None
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} holds more than tensors, or is damaged, and pybounds never runs a pickle. "
            "Save a tensor, or a dict of tensors."
        ) from None
    return dict(_flattened(saved, ()))


def _flattened(saved: Any, keys: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if is_torch(saved):
        yield ".".join(map(str, keys)), saved
    elif isinstance(saved, Mapping | list | tuple):
        for key, part in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _flattened(part, (*keys, key))


def gguf_tensors(path: Path) -> dict[str, tuple[NDArray, str | None]]:
    """Each tensor, and if it is held as the bytes of quantised blocks, their format."""
    try:
        import gguf
    except ImportError:
        raise UsageError(f"Reading {path} needs the gguf package, which the extra `gguf` installs.") from None
    with path.open("rb") as stream:
        header = stream.read(24)
    counts = min(max(struct.unpack(f"{order}8xQQ", header)) for order in "<>")
    if counts > GGUF_ENTRY_LIMIT:
        raise UsageError(f"{path} has a header of {counts} entries, and the limit is {GGUF_ENTRY_LIMIT}.")

    class Reader(gguf.GGUFReader):  # type: ignore[misc]
        def _get(self, offset: int, dtype: Any, count: int = 1, *rest: Any, **more: Any) -> Any:
            # The library reads on past the end, for as long as a damaged count tells it to.
            found = super()._get(offset, dtype, count, *rest, **more)
            if len(found) != int(count):
                raise UsageError(f"{path} is truncated: it ends before the data that its header describes.")
            return found

    found: dict[str, tuple[NDArray, str | None]] = {}
    for tensor in Reader(path).tensors:
        kind, data = tensor.tensor_type.name, tensor.data
        if kind == "BF16":
            data = data.view(numpy_dtype("bfloat16"))
        found[tensor.name] = data, kind if data.dtype == "uint8" else None
    return found
