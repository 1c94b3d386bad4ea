"""How a tensor is named on the command line: `FILE[#MEMBER][:DTYPE][:SHAPE][:OPTION=VALUE]…`."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.errors import UsageError


@dataclass(frozen=True)
class Source:
    path: Path
    member: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    offset: int | None = None
    """Bytes before the first element of a raw file."""
    stride: int | None = None
    """Elements from the start of one of its rows to the start of the next."""
    order: str | None = None
    endian: str | None = None

    @property
    def raw_options(self) -> list[str]:
        return [name for name in ("offset", "stride", "order", "endian") if getattr(self, name) is not None]


def parse_source(text: str) -> Source:
    """A path may hold `:` and `#` itself, so it is the longest start of `text` that names a file."""
    ends = [len(text), *(found.start() for found in reversed(list(re.finditer("[:#]", text))))]
    end = next((end for end in ends if os.path.isfile(os.path.expanduser(text[:end]))), None)
    if end is None:
        path = re.split(r"#|(?<!^[A-Za-z]):", text)[0]
        raise UsageError(f"{path} {'is a folder' if os.path.isdir(path) else 'does not exist'}.")
    first, *words = text[end:].split(":")
    source = Source(Path(os.path.expanduser(text[:end])), first[1:] or None)
    for word in words:
        name, value = _read_word(word.strip())
        if getattr(source, name) is not None:
            raise UsageError(f"{text} gives its {name} twice.")
        source = replace(source, **{name: value})  # type: ignore[arg-type]
    return source


def parse_shape(word: str) -> tuple[int, ...] | None:
    """`50x1040` or `50,1040`; `scalar` has no dimensions."""
    if word in ("scalar", "()"):
        return ()
    sizes = re.split(r"\s*[xX×,]\s*", word.strip("()[], "))
    return tuple(map(int, sizes)) if all(re.fullmatch("[0-9]{1,18}", size) for size in sizes) else None


def _read_word(word: str) -> tuple[str, object]:
    name, equals, value = word.partition("=")
    if not equals:
        shape = parse_shape(word)
        if shape is None and re.match(r"[-\d]", word):
            raise UsageError(f"{word!r} is not a shape. Write one as 50x1040.")
        return ("dtype", dtype_name(numpy_dtype(word))) if shape is None else ("shape", shape)
    if name in ("offset", "stride") and re.fullmatch("[0-9]{1,18}|0x[0-9a-fA-F]{1,15}", value):
        return name, int(value, 16 if "x" in value else 10)
    if (name, value.upper()) in [("order", "C"), ("order", "F")]:
        return name, value.upper()
    if (name, value) in [("endian", "big"), ("endian", "little")]:
        return name, value
    raise UsageError(f"{word!r} is none of offset=BYTES, stride=ELEMENTS, order=C|F and endian=little|big.")
