"""Runs designed dot products as the diagonal of one matrix product, and keeps what it ran."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import numpy_dtype
from pybounds.errors import UsageError

ROWS, DEPTH = 64, 128
"""Every call has this one shape, so that a library chooses one kernel for all, and does not split K."""

Factors = tuple[float, float]
Dot = Mapping[int, Factors]
"""The nonzero terms of a dot product, by their position along K."""


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    a: Array
    b: Array
    out: Array


@dataclass
class Bench:
    multiply: Callable[[Array, Array], Any]
    """Takes NumPy arrays."""
    format: Format
    recordings: list[Recording] = field(default_factory=list)

    def product(self, name: str, a: Array, b: Array) -> Array:
        dtype = numpy_dtype("float32" if self.format.name == "tf32" else self.format.name)
        a, b = (np.ascontiguousarray(round_to(x, self.format).astype(dtype)) for x in (a, b))
        with np.errstate(all="ignore"):
            out = to_numpy(self.multiply(a.copy(), b.copy())).copy()
        if out.shape != (ROWS, ROWS):
            raise UsageError(f"The product of {a.shape} and {b.shape} has the shape {out.shape}.")
        self.recordings.append(Recording(f"{name}-{len(self.recordings)}", a, b, out))
        return out.astype(np.float64)

    def dots(self, name: str, dots: Sequence[Dot]) -> Array:
        results = []
        for start in range(0, len(dots), ROWS):
            a, b = np.zeros((2, ROWS, DEPTH))
            batch = dots[start : start + ROWS]
            for row, dot in enumerate(batch):
                for position, factors in dot.items():
                    a[row, position], b[row, position] = factors
            results.append(self.product(name, a, b.T).diagonal()[: len(batch)])
        return np.concatenate(results)


def power(exponent: int, first: float = 1.0, second: float = 1.0) -> Factors:
    """`first * second * 2 ** exponent`, with the exponent shared evenly, so that both factors are normal."""
    return math.ldexp(first, exponent - exponent // 2), math.ldexp(second, exponent // 2)
