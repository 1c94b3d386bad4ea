"""Measures the CPU functions for which no vendor gives a figure: `python -m benchmarks.function_accuracy`.

Every float32 value in the binades where each routine is least accurate is compared with float64.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F

XLA = {
    "expm1": (jax.numpy.expm1, range(-13, 2), range(-13, 2)),
    "tanh": (jax.numpy.tanh, range(-13, 4), range(0)),
    "erf": (jax.lax.erf, range(-13, 3), range(0)),
    "log1p": (jax.numpy.log1p, range(-6, 1), range(-6, 0)),
    "rsqrt": (jax.lax.rsqrt, range(2), range(0)),
}
"""Each routine, with the exponents of the positive and of the negative arguments to try."""


def binades(positive: range, negative: range) -> Iterator[torch.Tensor]:
    significands = 1 + torch.arange(2**23, dtype=torch.float32) / 2**23
    yield from (significands * 2.0**exponent for exponent in positive)
    yield from (significands * -(2.0**exponent) for exponent in negative)


def ulps(routine: Callable[[Any], Any], name: str, x: torch.Tensor) -> float:
    exact = getattr(torch, name)(x.double()).numpy()
    return float((abs(np.asarray(routine(x.numpy())) - exact) / np.ldexp(1.0, np.frexp(exact)[1] - 24)).max())


def erf_inside_gelu(x: torch.Tensor) -> float:
    """The absolute error of the polynomial, with the roundings around it."""
    return float(((F.gelu(x) - F.gelu(x.double())) / x * 2).abs().max())


if __name__ == "__main__":
    for name, (routine, *exponents) in XLA.items():
        print(f"XLA {name}: {max(ulps(routine, name, x) for x in binades(*exponents)):.2f} ulps")
    print(f"PyTorch's vector erf: {max(map(erf_inside_gelu, binades(range(-8, 3), range(-8, 3)))):.2e}")
