"""Central differences at some elements of one input, judged against the backward kernel."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.resolved import resolve
from pybounds.arrays.convert import Array
from pybounds.differences.kernels import Kernels
from pybounds.differences.objective import Coordinate, Index, Objective
from pybounds.differences.steps import Difference, Stepper
from pybounds.graph.enclosure import Enclosure
from pybounds.judge.compare import judge
from pybounds.judge.interval import Store, examine
from pybounds.judge.report import Report
from pybounds.judge.tally import Element
from pybounds.judge.verdict import Status, Verdict
from pybounds.proofs.store import load

_SETTLED = ("certified", "zero", "mismatch")


class Failed(Exception):
    """Ends a check that cannot go on."""

    def __init__(self, report: Report) -> None:
        self.report = report

    @staticmethod
    def invalid(stage: str, why: str) -> "Failed":
        message = f"{why} (stage: {stage})"
        return Failed(Report(verdict=Verdict.INVALID, stage=stage, message=message, worst_ratio=math.inf))

    @staticmethod
    def structural(why: str) -> "Failed":
        return Failed(Report(verdict=Verdict.STRUCTURAL_MISMATCH, message=why, worst_ratio=math.inf))


@dataclass(frozen=True)
class Sampling:
    step: float | None
    samples: int | None
    min_certified: float
    rng: np.random.Generator


class InputCheck:
    def __init__(self, kernels: Kernels, objective: Objective, place: int, sampling: Sampling) -> None:
        self.kernels, self.objective, self.place, self.sampling = kernels, objective, place, sampling
        self.stepper = Stepper(objective, place)
        self.name = f"gradient {place}"
        self._theorems: dict[str, None] = {}

    def report(self, analytic: Mapping[str, Array], *, reachable: bool) -> Report:
        """`analytic` has the backward kernel's result for each layout of the upstream gradient."""
        if not self.stepper.x.size:
            raise Failed.structural(f"there is nothing to compare: input {self.place} is empty")
        expected, known = self.objective.gradient(self.place), self.stepper.gradient
        finite = np.isfinite(known.value) & np.isfinite(known.budget)
        direct = {}
        for layout, given in analytic.items():
            direct[layout] = judge(given, expected, self.objective.arithmetic, name=self.name)
            if direct[layout].invalid and (finite & ~np.isfinite(given.astype(np.float64))).any():
                why = f"{self.name} holds a NaN or an infinity, for a {layout} upstream gradient"
                raise Failed.invalid("analytic", why)
        layout = max(direct, key=lambda name: (direct[name].outside > 0, direct[name].worst_ratio))
        whole, given = direct[layout], analytic[layout]
        elements = [self._element(index, given) for index in self._chosen(whole)]
        if not reachable:
            elements = [
                e if e.status == "mismatch" else replace(e, status="layout_unreachable") for e in elements
            ]
        report = self._summary(elements, whole)
        if not report.outside and any(not self._at_kink(failure.index) for failure in whole.failures):
            hint = "Central differences are too coarse to show this, but the spec's own gradient does."
            report = replace(whole, hints=[hint], details=report.details)
        if report.outside:
            strides = layout != "contiguous" and "contiguous" in direct and not direct["contiguous"].outside
            report.hints += (
                [f"Only a {layout} upstream gradient fails: a stride is ignored."] if strides else whole.hints
            )
        return report

    def _chosen(self, whole: Report) -> list[Index]:
        """The elements that the spec's gradient finds most suspect, both ends, and others at random."""
        shape, size = self.stepper.x.shape, self.stepper.x.size
        count = min(size, self.sampling.samples or size)
        places = [0, size - 1, *self.sampling.rng.choice(size, count, replace=False)]
        drawn = [tuple(map(int, np.unravel_index(place, shape))) for place in places]
        return list(dict.fromkeys([failure.index for failure in whole.failures] + drawn))[:count]

    def _difference(self, at: Coordinate) -> Difference:
        where = f"{list(at.index)} of input {self.place}"
        if self.sampling.step is None:
            if (found := self.stepper.calibrated(at)) is None:
                raise Failed.invalid("calibration", f"the format has room for no step at {where}")
            return found
        if not self.stepper.usable(points := self.stepper.realised(at, self.sampling.step)):
            why = f"the step is unrepresentable at {where}: x + h == x, or it overflows"
            raise Failed.invalid("probe", why)
        return self.stepper.between(at, points)

    def _numeric(self, at: Coordinate, difference: Difference) -> tuple[float, float]:
        """The kernel's own difference quotient, and the error of computing it."""
        where = f"{list(at.index)} of input {self.place}"
        inputs, live = self.objective.inputs, difference.live
        ends = [self.objective.flat(self.kernels.forward(at.moved(inputs, x))) for x in difference.points]
        if not all(np.isfinite(end[live]).all() for end in ends):
            raise Failed.invalid("probe", f"a step at {where} gives a NaN or an infinity")
        numeric, error = self.objective.quotient([Enclosure(end) for end in ends], difference.points, live)
        if not math.isfinite(numeric + error):
            raise Failed.invalid("comparator", f"the difference quotient at {where} overflows float64")
        return numeric, error

    def _element(self, index: Index, given: Array) -> Element:
        at, actual = Coordinate(self.place, index), float(given[index])
        difference = self._difference(at)
        self._theorems[difference.theorem] = None
        numeric, allowance = math.nan, math.inf
        if math.isfinite(difference.allowance()):
            numeric, comparator_error = self._numeric(at, difference)
            allowance = difference.allowance(comparator_error)
        found = self._examined(index, actual, numeric, allowance, given)
        if found.status in ("certified", "zero"):
            return found
        outside = found.status in ("mismatch", "invalid")
        if outside and not self._at_kink(index):
            return replace(found, status="mismatch")
        if outside or not self.objective.is_smooth(at, difference.points):
            return replace(found, status="non_smooth", ratio=0.0)
        gradient = self.stepper.gradient
        own = self._examined(
            index, float(gradient.value[index]), gradient.value[index], gradient.budget[index], given
        )
        blurred = own.low * own.high <= 0 and math.isfinite(gradient.budget[index])
        return replace(found, status="below_resolution" if blurred else "numerical_instability")

    def _at_kink(self, index: Index) -> bool:
        """Whether there is no derivative at the element itself, so that either side's slope is right."""
        at = Coordinate(self.place, index)
        return not self.objective.is_smooth(at, self.stepper.realised(at, self.stepper.least(at)))

    def _examined(self, index: Index, actual: float, centre: float, budget: float, given: Array) -> Element:
        arithmetic = resolve(self.objective.arithmetic, load())
        store = Store(get_format(given.dtype), arithmetic.directed, arithmetic.ftz)
        found = examine(np.array([actual]), Enclosure(np.array([centre]), np.array([budget])), store, np)
        low, high, ratio = (float(part[0]) for part in (found.low, found.high, found.ratio))
        return Element(index, actual, float(centre), low, high, ratio, Status(found.status[0]).name.lower())

    def _summary(self, elements: list[Element], whole: Report) -> Report:
        counts = Counter(element.status for element in elements)
        ranked = sorted(elements, key=lambda element: -element.ratio)
        live = len(elements) - counts["zero"]
        share = counts["certified"] / live if live else 1.0
        passed = Verdict.PASS if share >= self.sampling.min_certified else Verdict.UNCHECKED
        zeros = [e for e in elements if e.actual == e.exact == 0]
        return Report(
            verdict=Verdict.MISMATCH if counts["mismatch"] else passed,
            name=self.name,
            worst_ratio=ranked[0].ratio,
            theorems=[*self._theorems, *whole.theorems],
            assumptions=whole.assumptions,
            arithmetic=whole.arithmetic,
            shape=whole.shape,
            dtype=whole.dtype,
            total=len(elements),
            certified=counts["certified"],
            zeros=counts["zero"],
            outside=counts["mismatch"],
            unchecked={reason: count for reason, count in counts.items() if reason not in _SETTLED},
            certified_share=share,
            min_certified=self.sampling.min_certified,
            worst=ranked[0],
            failures=[element for element in ranked if element.status == "mismatch"],
            details={
                "checked": sum(counts[status] for status in _SETTLED),
                "elements": self.stepper.x.size,
                "signed_zeros": sum(int(np.signbit(e.actual) != np.signbit(e.exact)) for e in zeros),
            },
        )
