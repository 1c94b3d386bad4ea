"""Reads one tensor from a file of any supported kind, and says how. It never guesses a dtype."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from pybounds.arrays.convert import to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float, numpy_dtype
from pybounds.errors import UsageError
from pybounds.files import checkpoints, npy, safetensor
from pybounds.files.raw import NDArray, read_raw
from pybounds.files.source import Source

T = TypeVar("T")

_SUFFIXES = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".gguf": "gguf",
    ".pt": "pt",
    ".pth": "pt",
}
_BIT_PATTERNS = {1: ("e4m3fn", "e5m2"), 2: ("bfloat16", "float16")}
"""What people store as integers or as void, for want of a type, by their size in bytes."""
_CHUNK = 2**22


@dataclass(frozen=True)
class Tensor:
    array: NDArray
    how: str
    blocks: str | None = None
    """The quantised format whose bytes the array holds."""


def read_tensor(source: Source, *, integers_expected: bool = False) -> Tensor:
    """With `integers_expected`, small integers are taken as they are, and not as possible bit patterns."""
    try:
        if source.path.suffix.lower() == ".json" and source.offset is None:
            source = _in_its_shard(source)
        kind = _kind(source)
        if kind == "raw":
            if source.member:
                raise UsageError(f"{source.path} is raw binary, so it has no #{source.member}.")
            array, how = read_raw(source)
            return Tensor(array, _summary(array, how))
        if source.raw_options:
            raise UsageError(
                f"{source.path} has a header of its own, so {source.raw_options[0]}= does not apply."
            )
        found = _read_container(source, kind)
        if found.blocks and source.dtype not in (None, "uint8"):
            raise UsageError(f"{source.path} holds {found.blocks} blocks, not {source.dtype}.")
        array, change = _typed(found.array, source, integers_expected or bool(found.blocks))
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise UsageError(f"{source.path} does not fit in this machine's memory.") from None
        # Each library has its own errors for a damaged file.
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UsageError(f"{source.path} is truncated, damaged or unreadable: {reason}") from None
    if source.shape not in (None, array.shape):
        if sum(size > 1 for size in array.shape) > 1 or math.prod(source.shape or ()) != array.size:
            raise UsageError(f"{source.path} has the shape {array.shape}, not {source.shape}.")
        array = array.reshape(source.shape or ())
    return Tensor(array, _summary(array, found.how + change), found.blocks)


def _in_its_shard(source: Source) -> Source:
    name, shard = _member(source, safetensor.shards(source.path))
    if not shard.is_file():
        raise UsageError(f"{source.path} puts {name} in the shard {shard}, which does not exist.")
    return replace(source, path=shard, member=name)


def _summary(array: NDArray, how: str) -> str:
    return f"{dtype_name(array.dtype)} {'x'.join(map(str, array.shape)) or 'scalar'} ({how})"


def _kind(source: Source) -> str:
    """By content first, since a suffix such as .bin says little."""
    by_suffix = _SUFFIXES.get(source.path.suffix.lower())
    if by_suffix is None and source.offset is not None:
        return "raw"
    with source.path.open("rb") as stream:
        start = stream.read(10)
    if start.startswith(npy.MAGIC):
        return "npy"
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(source.path):
        with zipfile.ZipFile(source.path) as archive:
            return "pt" if any(name.endswith("data.pkl") for name in archive.namelist()) else "npz"
    if by_suffix or (source.dtype and source.shape is not None):
        return by_suffix or "raw"
    return "gguf" if start.startswith(b"GGUF") else "safetensors" if start[4:9] == b"\0\0\0\0{" else "raw"


def _read_container(source: Source, kind: str) -> Tensor:
    if kind == "npy":
        if source.member:
            raise UsageError(f"{source.path} holds one array, so it has no #{source.member}.")
        return Tensor(*npy.read_npy(source.path))
    if kind == "npz":
        name, read = _member(source, npy.npz_members(source.path))
        array, how = read()
        return Tensor(array, f"{how}, member {name}")
    if kind == "gguf":
        name, found = _member(source, checkpoints.gguf_tensors(source.path))
        if found is None:
            raise UsageError(f"{source.path} holds {name} in a type that the gguf package does not know.")
        array, blocks = found
        return Tensor(array, f"GGUF, member {name}" + f", {blocks} blocks" * bool(blocks), blocks)
    if kind == "pt":
        name, tensor = _member(source, checkpoints.torch_tensors(source.path))
        return Tensor(to_numpy(tensor), "PyTorch" + f", member {name}" * bool(name))
    name, array = _member(source, safetensor.read(source.path)[0])
    return Tensor(array, f"safetensors, member {name}")


def _member(source: Source, members: Mapping[str, T]) -> tuple[str, T]:
    if source.member is None and len(members) == 1:
        return next(iter(members.items()))
    if source.member is not None and source.member in members:
        return source.member, members[source.member]
    if not members:
        raise UsageError(f"{source.path} holds no tensor.")
    listed = ", ".join(list(members)[:12]) + ", …" * (len(members) > 12)
    problem = f"has no tensor {source.member!r}" if source.member else "holds several tensors"
    raise UsageError(f"{source.path} {problem}. Add #NAME to its name, with one of {listed}.")


def _typed(array: NDArray, source: Source, integers_expected: bool) -> tuple[NDArray, str]:
    """The array in the dtype that the source names, and what that took."""
    stored = array.dtype
    void = stored.type is np.void
    if void and (stored.fields or stored.itemsize not in _BIT_PATTERNS):
        raise UsageError(f"{source.path} does not hold a plain array of numbers.")
    name = f"V{stored.itemsize}" if void else dtype_name(stored)
    if source.dtype is None:
        if void or (name in ("uint8", "uint16", "int16") and not integers_expected):
            options = [*_BIT_PATTERNS[stored.itemsize], *[name] * (not void)]
            raise UsageError(
                f"{source.path} holds {name}, which does not say what its bits mean. "
                f"Add {' or '.join(f':{option}' for option in options)} to its name."
            )
        return to_numpy(array), ""
    wanted = numpy_dtype(source.dtype)
    if source.dtype == name:
        return to_numpy(array), ""
    if not is_float(name) and wanted.itemsize == stored.itemsize and (void or is_float(source.dtype)):
        return array.view(wanted), f", bits stored as {name}"
    if not is_float(name) or wanted.itemsize >= stored.itemsize:
        raise UsageError(f"{source.path} holds {name}, which cannot be read as {source.dtype}.")
    with np.errstate(all="ignore"):
        narrowed = array.astype(wanted)
        pieces = np.nditer([array, narrowed], ["external_loop", "buffered", "zerosize_ok"], buffersize=_CHUNK)
        for wide, narrow in pieces:
            if np.any(changed := (narrow.astype(stored) != wide) & (wide == wide)):
                raise UsageError(
                    f"{source.path} holds {name} values that are not {source.dtype} values, such as "
                    f"{float(wide[changed][0])!r}. Leave out :{source.dtype}, or save the real values."
                )
    return narrowed, f", widened to {name}"
