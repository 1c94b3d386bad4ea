"""What a check found."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from pybounds.arrays.convert import to_numpy
from pybounds.diagnose.evidence import Evidence, Hint
from pybounds.errors import UsageError
from pybounds.judge import text
from pybounds.judge.interval import Elements
from pybounds.judge.picture import Picture
from pybounds.judge.statistics import error_statistics
from pybounds.judge.tally import Element
from pybounds.judge.verdict import ATYPICAL, Verdict, worst


@dataclass(frozen=True)
class Later:
    """The parts of a report that cost another evaluation, and so wait until they are asked for."""

    records: Callable[[], Elements] | None = None
    picture: Callable[[], Picture | None] = lambda: None
    widest_step: Callable[[], str | None] = lambda: None
    notes: Callable[[], list[str]] = list
    evidence: Callable[[], Evidence | None] = lambda: None


@dataclass(kw_only=True, repr=False, eq=False)
class Report:
    """True only for a pass, which says that these outputs are within the bound, and no more."""

    verdict: Verdict
    name: str = ""
    message: str = ""
    """Why there was nothing to judge element by element, if so."""
    worst_ratio: float = 0.0
    """The greatest error over its allowance, which is the proved bound plus the store's half step."""
    theorems: list[str] = field(default_factory=list)
    """Each op's citable theorem, then the supporting ones."""
    citable: list[str] = field(default_factory=list)
    """Just the first of those, which a registration cites."""
    assumptions: list[str] = field(default_factory=list)
    arithmetic: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    total: int = 0
    certified: int = 0
    zeros: int = 0
    """Elements whose interval is exactly {0}. They must match, and earn no credit."""
    outside: int = 0
    invalid: int = 0
    unchecked: dict[str, int] = field(default_factory=dict)
    """How many elements were excused and not certified, by reason."""
    certified_share: float = 0.0
    min_certified: float = 0.5
    resolution: float | None = None
    """The allowances' total over the exact values' total: about the least relative fault that would show."""
    stage: str | None = None
    """Where an `invalid` arose."""
    worst: Element | None = None
    failures: list[Element] = field(default_factory=list)
    """The few worst of the elements that failed."""
    failing_region: tuple[tuple[int, int], ...] | None = None
    """The start and stop, on each axis, of the least box that holds every failure."""
    hints: list[str] = field(default_factory=list)
    """Explanations of a failure that have been tested, the likeliest first."""
    warnings: list[str] = field(default_factory=list)
    """What a caller should know, even of a pass."""
    probes: list["Report"] = field(default_factory=list)
    """From `probe`: a report for each input that was tried."""
    case_file: str | None = None
    """Where a failing probe was saved."""
    details: dict[str, Any] = field(default_factory=dict)
    """More JSON data, from whatever ran the check."""
    _parts: "Mapping[str, Report] | Sequence[Report] | None" = None
    _later: Later = Later()

    @property
    def outputs(self) -> Any:
        """A report for each output: a dict if the spec gives a dict, and otherwise a tuple."""
        return (self,) if self._parts is None else self._parts

    @property
    def parts(self) -> list["Report"]:
        """The reports of several outputs, as a list; empty for a single output."""
        return list(self._parts.values() if isinstance(self._parts, Mapping) else self._parts or ())

    @property
    def leaves(self) -> list["Report"]:
        """The report of each single output, however they are nested."""
        return [leaf for part in self.parts for leaf in part.leaves] or [self]

    @cached_property
    def widest_step(self) -> str | None:
        """The step that contributes most of the bound."""
        return self._later.widest_step()

    @cached_property
    def notes(self) -> list[str]:
        """What this check could not have seen."""
        return self._later.notes()

    def records(self) -> Elements:
        """Each element's value, exact value, interval, ratio and status. It reads the arrays again."""
        if self._later.records is None:
            raise UsageError("This report has no elements of its own. Look in its outputs or its probes.")
        return self._later.records()

    def picture(self) -> Picture | None:
        """Once drawn, it is kept, and so survives pickling."""
        return self._picture

    @cached_property
    def _picture(self) -> Picture | None:
        return self._later.picture()

    def errors(self, against: Any = None) -> dict[str, Any]:
        """Measured figures of the error, against the exact value or another kernel's output."""
        records = self.records()
        reference = records.exact if against is None else to_numpy(against).astype(float)
        if reference.shape != records.actual.shape:
            raise UsageError(
                f"The output has shape {records.actual.shape}, and `against` has {reference.shape}."
            )
        return error_statistics(records.actual, reference, records.ratio, str(self.dtype))

    def measure(self) -> None:
        """Puts the measured figures of each output that has elements into its `details`."""
        for part in self.parts:
            part.measure()
        if self._later.records is not None:
            self.details["errors"] = self.errors()

    def __bool__(self) -> bool:
        return self.verdict == Verdict.PASS

    def assert_pass(self) -> "Report":
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))
        return self

    def assert_no_mismatch(self) -> "Report":
        """Tolerates `unchecked`, and nothing else."""
        __tracebackhide__ = True
        return self if self.verdict == Verdict.UNCHECKED else self.assert_pass()

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON data. A ratio that is not finite is None; an element's value that is not is text."""
        data = {name: value for name, value in vars(self).items() if name[0] != "_"}
        data |= {
            "verdict": self.verdict.value,
            "worst_ratio": self.worst_ratio if math.isfinite(self.worst_ratio) else None,
            "worst": self.worst and asdict(self.worst),
            "failures": [asdict(element) for element in self.failures],
            "probes": [probe.to_dict() for probe in self.probes],
            "outputs": [part.to_dict() for part in self.parts],
            "widest_step": self.widest_step,
            "notes": self.notes,
        }
        strict: dict[str, Any] = strict_json(data)
        return strict

    def __getstate__(self) -> dict[str, Any]:
        """A pickled report, as from a worker process, leaves its arrays behind, and so has no records."""
        state = vars(self) | {"widest_step": self.widest_step, "notes": self.notes}
        state.pop("_later", None)
        return state

    def describe(self, *, verbose: bool = False) -> str:
        """As `str` gives it; if `verbose`, with every supporting theorem and every assumption too."""
        return text.describe(self, verbose=verbose)

    def __str__(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return f"<Report {text.headline(self)}>"


def evidence(report: Report) -> Evidence | None:
    """For diagnoses. Of several outputs, that of the one which decided the verdict."""
    return report._later.evidence()


def set_hints(report: Report, hints: Sequence[Hint]) -> None:
    report.hints = [hint.text for hint in hints]
    report.details |= {"causes": [hint.cause for hint in hints]} if hints else {}


def strict_json(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {str(key): strict_json(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [strict_json(item) for item in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data


def _precedence(report: Report) -> tuple[bool, float]:
    return ATYPICAL in report.unchecked, report.worst_ratio


def combine(reports: Sequence[Report], **changes: Any) -> Report:
    """One report for several. Its verdict and its worst element are those of the worst of them."""
    verdict = worst(report.verdict for report in reports)
    lead = max((r for r in reports if r.verdict == verdict), key=_precedence)
    reasons = dict.fromkeys(reason for report in reports for reason in report.unchecked)
    fields: dict[str, Any] = {
        **{name: value for name, value in vars(lead).items() if name in Report.__dataclass_fields__},
        "worst_ratio": max(report.worst_ratio for report in reports),
        "certified_share": min(report.certified_share for report in reports),
        "unchecked": {reason: sum(r.unchecked.get(reason, 0) for r in reports) for reason in reasons},
        "details": {key: lead.details[key] for key in (ATYPICAL, "causes") if key in lead.details},
    }
    for name in ("total", "certified", "zeros", "outside", "invalid"):
        fields[name] = sum(getattr(report, name) for report in reports)
    for name in ("theorems", "citable", "assumptions", "warnings"):
        fields[name] = list(dict.fromkeys(item for report in reports for item in getattr(report, name)))
    return Report(**fields | changes)
