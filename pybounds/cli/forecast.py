"""What the theorems allow before any kernel has run: for given sizes, formats and arithmetic."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.dtypes import is_float, numpy_dtype
from pybounds.errors import Refusal, UsageError
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.tiles import Shape
from pybounds.judge.cases import call_op, name_outputs
from pybounds.proofs.solve import largest_count
from pybounds.rules.contraction import Contraction
from pybounds.rules.summation import Summation

_MOST_ELEMENTS = 2**26


@dataclass(frozen=True)
class LinearBound:
    """A sum errs by at most `relative` times its terms' total magnitude, plus `absolute`."""

    relative: float
    absolute: float


class SumForecast:
    """The bound of `matmul` or `sum` for any inputs of `dtype` that are normal or zero."""

    def __init__(self, op: str, dtype: str, arithmetic: Arithmetic, *, bias: bool = False) -> None:
        sample = np.ones((1, 1), _float_type(dtype))
        root = call_op(op, {"a": sample, "b": sample} if op == "matmul" else {"x": sample}, {})
        self._evaluation = Evaluation(root, arithmetic)
        self._step, self._bias = self._evaluation.steps[-1], int(bias)
        if arithmetic.acc and not is_float(arithmetic.acc):
            raise UsageError(f"An {arithmetic.acc} accumulator is exact, so it has no error to bound.")
        self._rule = self._step.rule(self._evaluation.citable[0])
        if op == "matmul":
            contraction = Contraction(self._step, [dtype, dtype])
            self.summation, self._first = contraction.summation, 1
            self._carried = self._operand_error(contraction)
        else:
            self.summation, self._carried = Summation.of(self._step.kernel), 0.0
            self._first = int(not self.summation.acc.format.holds(self._step.format(dtype)))

    @property
    def theorems(self) -> list[str]:
        return self._evaluation.theorems

    def _operand_error(self, contraction: Contraction) -> float:
        """The relative error of a product whose operands are cut, from that of a number that none holds."""
        with self._evaluation.running():
            operand = contraction.factor(0, Enclosure(np.array([math.nextafter(1, 2)])))
        cut = float(np.max(operand.held.budget))
        if not cut:
            return 0.0
        rule = self._step.rule("PyBounds.multiply_error")
        return float(
            rule.bound(u=0, eta=0, inexact=0, x_magnitude=1, y_magnitude=1, x_error=cut, y_error=cut)
        )

    def bound(self, length: int) -> LinearBound:
        """For K = `length`. Refuses an accumulator that is too narrow for it."""
        terms = length + self._bias
        self.summation.require_bound(self._step, terms, first=self._first)
        variables = self._rule.taken(self.summation.variables(terms, length + 1, first=self._first))
        if not (self._first or self.summation.acc.flush):
            variables["eta"] = 0  # A sum of the accumulator's own values loses nothing to gradual underflow.
        # The bound is affine in the magnitude, and the underflow units make up all of its constant part.
        normal = variables | dict.fromkeys(
            variables.keys() & {"eta", "unit_floor", "partial_eta", "wide_eta"}, 0
        )
        found = LinearBound(
            float(
                self._rule.bound(magnitude=1 + Fraction(self._carried), input_error=self._carried, **normal)
            ),
            float(self._rule.bound(magnitude=0, input_error=0, **variables)),
        )
        if math.inf in (found.relative, found.absolute):
            raise Refusal(
                f"At K = {length}, the bound is beyond the range of float64. "
                "Give a smaller K, or the kernel's --depth or --promote-every."
            )
        return found

    def longest(self, error: float) -> int | None:
        """The largest K that has a bound, with a relative part within `error`."""

        def fits(length: int) -> bool:
            try:
                found = self.bound(length)
            except (Refusal, UsageError):
                return False
            return found.relative <= error

        return largest_count(fits, least=1)


def sampled(
    op: str, shapes: Mapping[str, Shape], dtype: str, params: Mapping[str, Any], arithmetic: Arithmetic
) -> list[dict[str, Any]]:
    """For each output of any op, the size of its allowance on seeded standard normal inputs."""
    if sum(map(math.prod, shapes.values())) > _MOST_ELEMENTS:
        raise UsageError(
            "These inputs are too large to sample. Keep the reduced axis, and shorten the others."
        )
    rng = np.random.default_rng(0)
    inputs = {
        name: np.asarray(rng.standard_normal(shape), _float_type(dtype)) for name, shape in shapes.items()
    }
    results = []
    for name, root in name_outputs(call_op(op, inputs, params)).items():
        if root.size > _MOST_ELEMENTS:
            raise UsageError(f"The output of shape {root.shape} is too large to sample.")
        evaluation = Evaluation(root, arithmetic)
        with evaluation.running():
            found = evaluation.enclose().without_overflow(np)
            size, budget = np.broadcast_arrays(abs(found.value), found.budget)
            known = np.isfinite(size) & np.isfinite(budget)
            if not known.any():
                raise Refusal(
                    f"{op} has no finite bound on standard normal inputs, in this arithmetic. "
                    "Give a shorter reduced axis, a wider --acc, or the kernel's --depth."
                )
            relative = (budget / size)[known & (size > 0)]
        results.append(
            {
                "output": name,
                "max_absolute": float(budget[known].max()),
                "median_relative": float(np.median(relative)) if relative.size else None,
                "unbounded": int((~known).sum()),
                "theorems": evaluation.theorems,
            }
        )
    return results


def _float_type(dtype: str) -> np.dtype[Any]:
    if not is_float(dtype):
        raise UsageError(f"A bound is for floating-point inputs, not {dtype}.")
    return numpy_dtype(dtype)
