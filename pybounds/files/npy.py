"""NumPy's npy and npz files. `numpy.load` cannot map an archive's member, or read what it wrote for e5m2."""

import ast
import math
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.files.limits import require_bounded_expansion
from pybounds.files.raw import NDArray, mapped_bytes

MAGIC = b"\x93NUMPY"
HEADER_LIMIT = 10_000
"""Bytes, as in NumPy."""
_PIECE = 2**24


def read_npy(path: Path) -> tuple[NDArray, str]:
    content = mapped_bytes(path)
    with path.open("rb") as stream:
        return _read(stream, len(content), lambda: content[stream.tell() :], str(path), "npy")


def npz_members(path: Path) -> dict[str, Callable[[], tuple[NDArray, str]]]:
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    return {entry.filename[:-4]: lambda entry=entry: _read_member(path, entry) for entry in entries}  # type: ignore[misc]


def _read_member(path: Path, entry: zipfile.ZipInfo) -> tuple[NDArray, str]:
    def data() -> NDArray:
        if entry.compress_type != zipfile.ZIP_STORED:
            return _expanded(stream, entry.file_size - stream.tell())
        content = mapped_bytes(path)
        start = (
            entry.header_offset + 30 + sum(struct.unpack_from("<HH", content.data, entry.header_offset + 26))
        )
        stored = content[start : start + entry.file_size]
        if zlib.crc32(stored.data) != entry.CRC:
            raise UsageError(f"{path} is damaged: the checksum of {entry.filename} is wrong.")
        return stored[stream.tell() :]

    name = f"{path}#{entry.filename[:-4]}"
    require_bounded_expansion([entry], name)
    with zipfile.ZipFile(path) as archive, archive.open(entry) as stream:
        return _read(stream, entry.file_size, data, name, "npz")


def _expanded(stream: IO[bytes], size: int) -> NDArray:
    """Piece by piece, so that it is held once, and one that cannot fit fails at once."""
    content = np.empty(size, np.uint8)
    for start in range(0, size, _PIECE):
        piece = content[start : start + _PIECE]
        if len(data := stream.read(len(piece))) < len(piece):
            raise EOFError("it ends early")
        piece[:] = np.frombuffer(data, np.uint8)
    return content


def _read(
    stream: IO[bytes], size: int, data: Callable[[], NDArray], name: str, kind: str
) -> tuple[NDArray, str]:
    descr, fortran, shape = _header(stream, name)
    # NumPy writes this for e5m2, and for nothing else.
    dtype = np.dtype("float8_e5m2" if descr[1:] == "f1" else descr)
    if dtype.hasobject:
        raise UsageError(f"{name} holds pickled objects, which pybounds never loads.")
    needed, found = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if found != needed:
        problem = "is truncated" if found < needed else "is longer than its header says"
        raise UsageError(f"{name} {problem}: {descr} {shape} needs {needed} bytes, and it has {found}.")
    array = data().view(dtype).reshape(shape, order="F" if fortran else "C")
    if descr[0] == ">" and dtype.itemsize > 1:
        array = array.view(f"u{dtype.itemsize}").byteswap().view(dtype.newbyteorder("="))
    return array, ", ".join([kind, *["Fortran order"] * fortran, *["big-endian"] * (descr[0] == ">")])


def _header(stream: IO[bytes], name: str) -> tuple[str, bool, tuple[int, ...]]:
    start = stream.read(8)
    if len(start) < 8 or start[:6] != MAGIC or start[6] not in (1, 2, 3):
        raise UsageError(f"{name} is truncated, or is not an npy file.")
    length = int.from_bytes(stream.read(2 if start[6] == 1 else 4), "little")
    if length > HEADER_LIMIT:
        raise UsageError(f"{name} has a header of {length} bytes, and the limit is {HEADER_LIMIT}.")
    try:
        fields: Any = ast.literal_eval(stream.read(length).decode("latin-1"))
        descr, fortran, shape = fields["descr"], bool(fields["fortran_order"]), tuple(fields["shape"])
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise UsageError(f"{name} has a truncated or damaged header.") from None
    if not isinstance(descr, str) or not all(isinstance(size, int) and size >= 0 for size in shape):
        raise UsageError(f"{name} does not hold a plain array of numbers.")
    return descr, fortran, shape
