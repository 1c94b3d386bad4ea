"""The differential search that decides which mutants count. It uses none of the probes.

Each sample is random: every input gets its own distribution, scale and layout. A mutant counts if, on some
sample, it leaves the proved interval where the unmutated kernel is inside it, raises, changes an input that
the kernel leaves alone, or writes out of bounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

import pybounds as pb

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "negative": lambda rng, shape: -1 - rng.random(shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, shape),
    "integers": lambda rng, shape: rng.integers(-3, 4, shape),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.1),
    "offset": lambda rng, shape: rng.standard_normal(shape) + rng.normal(0, 30),
    "rows": lambda rng, shape: (
        rng.standard_normal(shape) * 4.0 ** rng.normal(0, 2, (*shape[:-1], 1)[: len(shape)])
    ),
    "constant": lambda rng, shape: np.full(shape, rng.standard_normal()),
}
_MARGIN = 256


def _strides(rng, shape):
    """Dense, or with padded rows, or with the last two axes swapped, or on every other element."""
    kind = rng.choice(["dense", "dense", "padded", "swapped", "spaced"])
    axes = list(range(len(shape)))
    axes[-2:] = axes[:-3:-1] if kind == "swapped" else axes[-2:]
    strides, step = [0] * len(shape), 1 + (kind == "spaced")
    for axis in reversed(axes):
        strides[axis], step = step, step * (shape[axis] + 3 * (kind == "padded"))
    return strides


@dataclass
class Sample:
    """Arguments for one check's kernel, and what the unmutated kernel gives."""

    check: object
    views: list
    """For each argument: its buffer, shape and strides."""
    label: str
    original: list | None = None
    changed: list | None = None

    @classmethod
    def draw(cls, check, number):
        """Sample 0 is what a usual test passes: contiguous normal values."""
        rng, views, words = np.random.default_rng(number), [], []
        for name, given in check.inputs.items():
            dtype, plain = getattr(torch, given.dtype), number == 0 or given.value is not None
            kind = "normal" if plain or rng.random() < 0.3 else rng.choice(list(DISTRIBUTIONS))
            scale = 1 if plain or rng.random() < 0.5 else 2.0 ** rng.uniform(-14, 7)
            drawn = DISTRIBUTIONS[kind](rng, given.shape) * scale if given.value is None else given.value
            values = torch.tensor(np.clip(drawn, -6e4, 6e4)).to(dtype)
            strides = values.stride() if plain else _strides(rng, given.shape)
            size = 1 + sum((n - 1) * stride for n, stride in zip(given.shape, strides, strict=True))
            around = np.zeros(size + 2 * _MARGIN) if plain else rng.standard_normal(size + 2 * _MARGIN)
            buffer = torch.tensor(around).to(dtype)
            buffer.as_strided(given.shape, strides, _MARGIN).copy_(values)
            views.append((buffer, given.shape, strides))
            words += [f"{name} {kind}*{scale:.1g} {list(strides)}"] * (given.value is None)
        return cls(check, views, ", ".join(words))

    def run(self):
        """The outputs as float64 arrays, and which inputs were changed."""
        buffers = [buffer.clone() for buffer, _, _ in self.views]
        args = [x.as_strided(*view[1:], _MARGIN) for x, view in zip(buffers, self.views, strict=True)]
        with np.errstate(all="ignore"):
            out = self.check.kernel(*args)
        out = list(out.values()) if isinstance(out, dict) else [out]
        changed = [
            given.role == "in" and not torch.equal(x, view[0])
            for x, view, given in zip(buffers, self.views, self.check.inputs.values(), strict=True)
        ]
        return [x.clone() for x in out], changed

    def learn(self):
        """Call this while the kernel is unmutated."""
        if self.original is None:
            self.original, self.changed = self.run()

    @cached_property
    def records(self):
        args = [buffer.as_strided(shape, strides, _MARGIN) for buffer, shape, strides in self.views]
        expected = self.check.spec(*args)
        parts = list(expected.values()) if isinstance(expected, dict) else [expected]
        declared = {"math": self.check.options.get("math")}
        return [
            pb.compare(x, part, **declared).records() for x, part in zip(self.original, parts, strict=True)
        ]

    def differs(self):
        """Whether the installed mutant shows a difference beyond the declared arithmetic."""
        out, changed = self.run()
        if changed != self.changed:
            return True
        if all(map(torch.equal, out, self.original)):
            return False
        for x, records in zip(out, self.records, strict=True):
            actual, certain = x.double().numpy(), np.isin(records.status, _BOUNDED)
            if (certain & ~((records.low <= actual) & (actual <= records.high))).any():
                return True
        return False

    def close(self, **tolerances):
        """Whether `assert_close` accepts the installed kernel, against the exact result."""
        for x, records in zip(self.run()[0], self.records, strict=True):
            try:
                torch.testing.assert_close(x, torch.tensor(records.exact).to(x.dtype), **tolerances)
            except AssertionError:
                return False
        return True


_BOUNDED = [pb.Status.CERTIFIED, pb.Status.ZERO, pb.Status.BELOW_RESOLUTION]
