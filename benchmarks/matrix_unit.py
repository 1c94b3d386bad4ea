"""A matrix unit in NumPy, bit for bit. It follows `Block` in Model/Block.lean, and is tested against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES, MatrixUnit
from pybounds.arithmetic.rounding import round_to

_FLOORS = {"nvidia-sm80": -132, "nvidia-sm89": -132}


@dataclass(frozen=True)
class Block:
    unit: MatrixUnit
    operands: str
    acc: str = "float32"
    floor: int = -133

    @staticmethod
    def of(profile, operands, acc="float32"):
        (unit,) = (unit for unit in PROFILES[profile].units if operands in unit.operands)
        return Block(unit, operands, acc, _FLOORS.get(profile, -133))

    @property
    def nearest(self):
        return self.acc == "float16"

    @cached_property
    def formats(self):
        return get_format(self.operands), get_format(self.acc)

    def dot(self, a, b, bias=0.0):
        """Sums over the last axis, in full blocks. Float64 holds each aligned sum exactly."""
        format, acc = self.formats
        a, b = np.broadcast_arrays(
            *(round_to(np.asarray(x, np.float64), format, "toward_zero") for x in (a, b))
        )
        products, exponents = a * b, _exponent(a, format) + _exponent(b, format)
        total = np.zeros((*a.shape[:-1], 1)) + np.asarray(bias, np.float64)[..., None]
        for start in range(0, a.shape[-1], self.unit.block_size):
            part = np.s_[..., start : start + self.unit.block_size]
            values = np.concatenate([total, products[part]], -1)
            places = np.concatenate([_exponent(total, acc), exponents[part]], -1)
            lead = np.where(values == 0, self.floor, places).max(-1, keepdims=True, initial=self.floor)
            total = _cut(values, lead - self.unit.kept_bits).sum(-1, keepdims=True)
            last = _exponent(total, acc) + 1 - self.unit.result_bits
            total = round_to(total, acc) if self.nearest else _cut(total, last)
        return total[..., 0]

    def matmul(self, a, b):
        return self.dot(a[:, None, :], b.T[None, :, :])


def _exponent(x, format):
    return np.maximum(np.frexp(x)[1] - 1, format.min_exponent)


def _cut(x, exponent):
    return np.ldexp(np.trunc(np.ldexp(x, -exponent)), exponent)
