"""Chooses the two points of a central difference, from the spec alone.

The choice only decides how sharp a check is. Whatever the points, the allowance is a theorem's.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.differences.objective import Coordinate, Objective, enclose
from pybounds.proofs.store import load

GENERAL, QUADRATIC = "PyBounds.gradcheck_error", "PyBounds.gradcheck_quadratic"

_MOST_TRIES, _STRIDE = 6, 16


@dataclass(frozen=True)
class Difference:
    """Two points that the input's format holds, and what the spec says of the quotient between them."""

    points: tuple[float, float]
    live: Array
    """The outputs that the step moves. The others would only add their rounding errors."""
    rounding: float
    """How far the kernel's quotient may be from the spec's."""
    gap: float
    """How far the spec's quotient is from its derivative."""
    theorem: str
    variables: dict[str, float]

    def allowance(self, comparator_error: float = 0.0) -> float:
        """How far a correct backward kernel may be from the kernel's quotient, before its store."""
        proofs = load()
        forward_error = proofs.rule("PyBounds.reference_error").bound(
            kernel_bound=self.rounding, reference_bound=comparator_error
        )
        return float(proofs.rule(self.theorem).bound(forward_error=forward_error, **self.variables))


class Stepper:
    """The differences for the elements of one input."""

    def __init__(self, objective: Objective, place: int) -> None:
        self.objective, self.place, self.x = objective, place, objective.inputs[place]
        self.format = get_format(self.x.dtype)
        self.gradient = enclose(objective.gradient(place), objective.arithmetic)
        self._quadratic = objective.is_quadratic(place)
        self._scale = float(abs(self.x.astype(np.float64)).mean()) or 1.0
        precision = min(get_format(weights.dtype).precision for weights in objective.weights)
        # Rounding shrinks as 1 / h and the gap grows as h², so they balance near this share of the scale.
        self._share = 2.0 ** (-min(precision, self.format.precision) / 3)

    def realised(self, at: Coordinate, step: float) -> tuple[float, float]:
        """`x ± step` in the input's format. They are exactly symmetric whenever `step` is at most `|x|`."""
        x = float(self.x[at.index])
        outer = float(round_to(np.float64(abs(x) + step), self.format))
        inner = float(round_to(np.float64(abs(x) - (outer - abs(x))), self.format))
        return (inner, outer) if x >= 0 else (-outer, -inner)

    def least(self, at: Coordinate) -> float:
        """The least step that moves the element."""
        return float(ulp(np.float64(self.x[at.index]), self.format))

    def usable(self, points: tuple[float, float]) -> bool:
        return -self.format.max_finite <= points[0] < points[1] <= self.format.max_finite

    def between(self, at: Coordinate, points: tuple[float, float]) -> Difference:
        objective = self.objective
        ends = [objective.stored(at.moved(objective.inputs, point)) for point in points]
        live = ends[0].value != ends[1].value
        gradient, backward_error = float(self.gradient.value[at.index]), float(self.gradient.budget[at.index])
        exact = self._quadratic and sum(map(Fraction, points)) == 2 * Fraction(float(self.x[at.index]))
        if exact and not live.all():
            live = objective.reads(at)
        quotient, rounding = objective.quotient(ends, points, live)
        if exact:
            variables = {"backward_error": backward_error, "low": points[0], "high": points[1]}
            return Difference(points, live, rounding, 0.0, QUADRATIC, variables)
        variables = {"backward_error": backward_error, "gradient": gradient, "quotient": quotient}
        return Difference(points, live, rounding, abs(quotient - gradient), GENERAL, variables)

    def calibrated(self, at: Coordinate) -> Difference | None:
        """The difference with the least allowance among a few. None if the format has room for no step."""
        size, gradient = abs(float(self.x[at.index])), abs(float(self.gradient.value[at.index]))
        step = (size or self._scale) if self._quadratic else self._share * max(size, self._scale)
        sharp_enough = self._share * gradient / 4
        tried: dict[tuple[float, float], tuple[float, Difference]] = {}
        for _ in range(_MOST_TRIES):
            step = max(step, self.least(at))
            if (points := self.realised(at, step)) in tried:
                break
            factor = 1 / _STRIDE
            if self.usable(points):
                found = self.between(at, points)
                tried[points] = (allowance := found.allowance()), found
                if math.isfinite(allowance):
                    factor = (found.rounding / (2 * found.gap)) ** (1 / 3) if found.gap else _STRIDE
                    if found.rounding + found.gap <= sharp_enough or 0.7 < factor < 1.4:
                        break
            step *= min(max(factor, 1 / _STRIDE), _STRIDE)
        return min(tried.values(), key=lambda pair: pair[0])[1] if tried else None
