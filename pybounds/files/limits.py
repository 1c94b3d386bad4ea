"""What a file may ask for. Each limit is above real use, and an environment variable overrides it."""

import json
import os
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.errors import UsageError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int

    def require(self, amount: float, what: str) -> None:
        """`what` is a clause with {} for the amount, such as `x.npz expands to {} bytes`."""
        text = os.environ.get(self.variable, "")
        try:
            most = float(text) if text else self.default
        except ValueError:
            most = -1
        if not most >= 0:
            raise UsageError(f"{self.variable} must be a number, such as 1e12 or inf, not {text!r}.")
        if amount > most:
            start, _, end = what.rpartition("{}")
            raise UsageError(
                f"{start}{min(amount, 1e300):,.12g}{end}, and the limit is {most:,.12g}. "
                f"If that is meant, set {self.variable} higher."
            )


NESTING = Limit("PYBOUNDS_MAX_NESTING", 64)
EXPANDED_BYTES = Limit("PYBOUNDS_MAX_EXPANDED_BYTES", 2**32)

_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.S)


def work_limit(stored: int) -> Limit:
    """On the elements that are computed from so many stored ones."""
    return Limit("PYBOUNDS_MAX_WORK", 2**28 + 2**13 * stored)


def parse_json(content: str | bytes, what: str) -> Any:
    """Raises `ValueError` if it is not JSON, and `UsageError` if it nests past the limit."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
    codes = np.frombuffer(_STRING.sub("", text).encode("ascii", "ignore"), np.uint8)
    # Square and curly brackets differ in one bit.
    opens, closes = ((codes | 32) == ord(bracket) for bracket in "{}")
    depth = int(np.cumsum(np.where(opens[opens | closes], 1, -1)).max(initial=0))
    NESTING.require(depth, f"{what} is nested {{}} deep")
    return json.loads(text)


def require_bounded_expansion(entries: Iterable[zipfile.ZipInfo], name: str) -> None:
    size = sum(entry.file_size for entry in entries if entry.compress_type != zipfile.ZIP_STORED)
    EXPANDED_BYTES.require(size, f"{name} expands to {{}} bytes")
