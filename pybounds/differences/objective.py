"""The spec's side of a central difference: a randomly weighted sum of its outputs, with proved budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.differences.degree import degree
from pybounds.gradients.reverse import pull_back
from pybounds.gradients.vjp import as_leaves
from pybounds.graph.description import Description, describe, tensor, walk
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.judge.cases import name_outputs
from pybounds.ops.casts import cast
from pybounds.rules.draws import full_precision

Index = tuple[int, ...]

_CHECKER = Arithmetic(profile="ieee", acc="float64")


@dataclass(frozen=True)
class Coordinate:
    """One element of one input."""

    place: int
    index: Index

    def moved(self, inputs: Sequence[Any], value: float) -> list[Any]:
        changed = np.array(inputs[self.place], order="K")
        changed[self.index] = value
        return [changed if place == self.place else x for place, x in enumerate(inputs)]


def enclose(description: Description, arithmetic: Arithmetic) -> Enclosure:
    """All of a description, with a budget for each element that is infinite where it may overflow."""
    evaluation = Evaluation(description, arithmetic, backend=Backend())
    with evaluation.running():
        found = evaluation.enclose().without_overflow(np)
    return Enclosure(found.value, np.broadcast_to(to_numpy(np.asarray(found.budget)), found.value.shape))


class Objective:
    """`Σ weights × outputs`. Plain ones would not do: a softmax's outputs always add up to one."""

    def __init__(
        self,
        spec: Callable[..., Any],
        inputs: list[Any],
        out: Any,
        arithmetic: Arithmetic,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.inputs, self.arithmetic = spec, inputs, arithmetic
        self._kept = [is_float(dtype_name(y.dtype)) for y in name_outputs(out).values()]
        outputs = self._outputs(out)
        self._dtypes = [dtype_name(y.dtype) for y in outputs]
        self.weights = [np.asarray(full_precision(rng, y.shape)).astype(y.dtype) for y in outputs]
        self._flat_weights = _joined(self.weights)

    def _outputs(self, out: Any) -> list[Any]:
        return [y for y, kept in zip(name_outputs(out).values(), self._kept, strict=True) if kept]

    def flat(self, out: Any) -> Array:
        """The kernel's floating-point outputs, as one float64 vector."""
        return _joined(self._outputs(out))

    def stored(self, inputs: Sequence[Any]) -> Enclosure:
        """What the forward kernel may store, as one vector."""
        results = zip(self._outputs(self.spec(*as_leaves(inputs))), self._dtypes, strict=True)
        found = [enclose(cast(y, dtype), self.arithmetic) for y, dtype in results]
        return Enclosure(_joined([y.value for y in found]), _joined([y.budget for y in found]))

    def gradient(self, place: int) -> Description:
        leaves = as_leaves(self.inputs)
        outputs = self._outputs(self.spec(*leaves))
        return pull_back(outputs, list(map(describe, self.weights)), [leaves[place]])[0]

    def is_quadratic(self, place: int) -> bool:
        leaves = as_leaves(self.inputs)
        return degree(self._outputs(self.spec(*leaves)), leaves[place]) <= 2

    def reads(self, at: Coordinate) -> Array:
        """Which outputs of a polynomial spec depend on an element: those that a NaN in it reaches."""
        return np.isnan(self.stored(at.moved(self.inputs, np.nan)).value)

    def quotient(
        self, ends: Sequence[Enclosure], points: Sequence[float], live: Array
    ) -> tuple[float, float]:
        """The difference quotient over the outputs `live`, and its budget, its own rounding included."""
        if not live.any():
            return 0.0, 0.0
        low, high = (
            tensor(end.value[live], error=np.broadcast_to(end.budget, live.shape)[live]) for end in ends
        )
        width = describe(np.float64(points[1])) - np.float64(points[0])
        found = enclose(((high - low) * self._flat_weights[live]).sum() / width, _CHECKER)
        return float(found.value), float(found.budget)

    def is_smooth(self, at: Coordinate, points: Sequence[float]) -> bool:
        """False if a kink, a pole or the edge of a domain lies between two points."""
        wide = replace(self.arithmetic, acc="float64")
        sides = [self._margins(at.moved(self.inputs, point)) for point in points]
        for pair in zip(*sides, strict=True):
            before, after = (np.sign(enclose(margin, wide).value) for margin in pair)
            if not np.array_equal(before, after, equal_nan=True):
                return False
        # A pole such as that of 1 / x² has the same sign on both sides, but no bound across it.
        x, error = float(self.inputs[at.place][at.index]), np.zeros(self.inputs[at.place].shape)
        error[at.index] = max(x - points[0], points[1] - x)
        blurred = [tensor(y, error=error) if place == at.place else y for place, y in enumerate(self.inputs)]
        for step, plain in zip(self._steps(blurred), self._steps(self.inputs), strict=True):
            if step.traits.pole:
                lost = np.isinf(enclose(step, wide).budget) & np.isfinite(enclose(plain, wide).budget)
                if lost.any():
                    return False
        return True

    def _steps(self, inputs: Sequence[Any]) -> list[Description]:
        return walk(*self._outputs(self.spec(*as_leaves(inputs))))

    def _margins(self, inputs: Sequence[Any]) -> list[Description]:
        return [step.traits.kink(step) for step in self._steps(inputs) if step.traits.kink]


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.asarray(array, np.float64).reshape(-1) for array in arrays])
