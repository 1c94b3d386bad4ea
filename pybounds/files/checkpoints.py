"""PyTorch's and GGML's files, each read by its own library."""

import pickle
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pybounds.arrays.convert import is_torch
from pybounds.arrays.dtypes import numpy_dtype
from pybounds.errors import UsageError
from pybounds.files.limits import NESTING, require_bounded_expansion
from pybounds.files.raw import NDArray

GGUF_ENTRY_LIMIT = 100_000
"""Tensors, and also metadata keys."""
SAFE_TORCH = (2, 10)
"""Before it, a crafted file can run code through the tensors-only loader: CVE-2026-24747."""
_MOST_REPEATS = 256


def torch_tensors(path: Path) -> dict[str, Any]:
    """The tensors in a file, with the keys of nested dicts and lists joined by dots."""
    try:
        import torch
    except ImportError as error:
        raise UsageError(
            f"Reading {path} needs torch ({error}). Install it, or save the tensor as safetensors."
        ) from None
    release = re.match(r"(\d+)\.(\d+)\.(\d+)(a|b|rc|\.dev)?", torch.__version__)
    # A build from before the release may lack its fix.
    if not release or (*map(int, release.groups()[:3]), not release[4]) < (*SAFE_TORCH, 0, True):
        raise UsageError(
            f"Reading {path} needs torch {SAFE_TORCH[0]}.{SAFE_TORCH[1]} or later: with {torch.__version__}, "
            "a crafted file can run code (CVE-2026-24747). Upgrade torch, or save the tensor as safetensors."
        )
    mappable = False
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_bounded_expansion(archive.infolist(), str(path))
            mappable = all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=mappable)
    except pickle.UnpicklingError:
        raise UsageError(
            f"{path} holds more than tensors, or is damaged, and pybounds never runs a pickle. "
            "Save a tensor, or a dict of tensors."
        ) from None
    return dict(_flattened(saved, (), path, Counter()))


def _flattened(saved: Any, keys: tuple[Any, ...], path: Path, met: Counter[int]) -> Iterator[tuple[str, Any]]:
    if is_torch(saved):
        yield ".".join(map(str, keys)), saved
    elif isinstance(saved, Mapping | list | tuple):
        NESTING.require(len(keys), f"{path} is nested at least {{}} deep")
        # A pickle can hold one list many times over, in a list that it holds many times over.
        met[id(saved)] += 1
        if met[id(saved)] <= _MOST_REPEATS:
            for key, part in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
                yield from _flattened(part, (*keys, key), path, met)


def gguf_tensors(path: Path) -> dict[str, tuple[NDArray, str | None] | None]:
    """Each tensor, with its format if it is the bytes of quantised blocks. None for an unknown type."""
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

        def _build_tensors(self, start: int, fields: list[Any]) -> None:
            # The library gives up on the whole file at a type that is newer than it.
            known = [field for field in fields if field.parts[4][0] in list(gguf.GGMLQuantizationType)]
            tensors.update(dict.fromkeys(field.name for field in fields))
            super()._build_tensors(start, known)

    tensors: dict[str, tuple[NDArray, str | None] | None] = {}
    for tensor in Reader(path).tensors:
        kind, data = tensor.tensor_type.name, tensor.data
        if kind == "BF16":
            data = data.view(numpy_dtype("bfloat16"))
        tensors[tensor.name] = data, kind if data.dtype == "uint8" else None
    return tensors
