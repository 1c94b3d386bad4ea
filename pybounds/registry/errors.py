"""The full error report of a kernel, gathered from its trials."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.judge.cases import name_outputs
from pybounds.judge.interval import Elements
from pybounds.judge.report import Report
from pybounds.judge.statistics import bias, error_statistics, special_differences
from pybounds.probes.trial import Trial

_MEASURED = "normal"
_SYMMETRIC = (_MEASURED, "wide-range", "signed-zeros")
"""Probes whose data has no bias of its own, so that a bias in the errors is the kernel's."""


def judged_outputs(report: Report) -> list[tuple[Report, Elements]]:
    parts = report.parts or [report]
    return [(part, part.records()) for part in parts if part.total and not part.parts]


@dataclass
class _Sample:
    sizes: dict[str, int]
    dtype: str
    actual: Array
    reference: Array
    ratio: Array


@dataclass
class ErrorLog:
    against: str
    """`exact`, or the name of a replaced kernel."""
    thorough: bool
    """Count special values on every probe, which evaluates each again."""
    samples: list[_Sample] = field(default_factory=list)
    specials: Counter[str] = field(default_factory=Counter)
    worst: dict[str, Any] = field(default_factory=dict)

    def add(self, trial: Trial, theirs: Any = None) -> None:
        """`theirs` is what the replaced kernel gave."""
        report, stimulus = trial.report, trial.stimulus
        if report.total and report.worst_ratio > self.worst.get("ratio", -1):
            self.worst = {"ratio": report.worst_ratio, "shape": report.shape, **report.details}
        if not (self.thorough or stimulus.name in _SYMMETRIC):
            return
        others = name_outputs(theirs)
        for part, records in judged_outputs(report):
            other = others.get(part.name if report.parts else "out")
            reference = records.exact if other is None else to_numpy(other).astype(np.float64)
            if reference.shape != records.actual.shape:
                continue
            self.specials.update(special_differences(records.actual, reference))
            if stimulus.name in _SYMMETRIC:
                flat = (array.reshape(-1) for array in (records.actual, reference, records.ratio))
                sizes = stimulus.sizes if stimulus.name == _MEASURED else {_OTHER: 0}
                self.samples.append(_Sample(sizes, str(part.dtype), *flat))

    def bias(self) -> dict[str, Any]:
        return bias(*_pooled(self.samples)[:2])

    def to_dict(self) -> dict[str, Any] | None:
        """The spreads are on normal inputs, at every size; the worst case is over every probe."""
        measured = [sample for sample in self.samples if _OTHER not in sample.sizes]
        if not measured:
            return None
        measured = [sample for sample in measured if sample.dtype == measured[0].dtype]
        trend = []
        for sizes in sorted(
            {tuple(s.sizes.items()) for s in measured}, key=lambda sizes: math.prod(n for _, n in sizes)
        ):
            figures = error_statistics(
                *_pooled([s for s in measured if s.sizes == dict(sizes)]), measured[0].dtype
            )
            trend.append(
                {
                    "sizes": dict(sizes),
                    "normalised": figures["normalised"],
                    "max_absolute": figures["absolute"]["max"],
                }
            )
        figures = error_statistics(*_pooled(measured), measured[0].dtype) | dict(self.specials)
        return {"against": self.against, **figures, "bias": self.bias(), "worst": self.worst, "trend": trend}


_OTHER = ""


def _pooled(samples: list[_Sample]) -> tuple[Array, Array, Array]:
    actual, reference, ratio = (
        np.concatenate([[], *(getattr(s, name) for s in samples)])
        for name in ("actual", "reference", "ratio")
    )
    return actual, reference, ratio
