"""What a pass must show, beyond there being no element outside its interval."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from pybounds.diagnose.estimate import Atypical
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import ATYPICAL, COARSE, Verdict


@dataclass(frozen=True)
class Demands:
    min_certified: float = 0.5
    max_resolution: float | None = None
    estimate: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "min_certified", checked_share(self.min_certified))
        object.__setattr__(self, "max_resolution", checked_resolution(self.max_resolution))
        if not isinstance(self.estimate, bool):
            raise UsageError(f"estimate must be True or False, not {self.estimate!r}.")


def withhold(report: Report, demands: Demands, atypical: Atypical | None) -> None:
    """Makes `report`, in which no element is outside, `unchecked` if it falls short."""
    limit, resolution = demands.max_resolution, report.resolution
    if resolution is None:  # There is no finite value but zero to measure the bound against.
        resolution = math.inf if report.unchecked else 0.0
    if atypical:
        report.verdict, report.details[ATYPICAL] = Verdict.UNCHECKED, asdict(atypical)
        report.unchecked = {ATYPICAL: atypical.count} | report.unchecked
        report.message = (
            f"the bound excuses the error, but by estimate it is {atypical.factor:,.0f} times what the "
            f"declared arithmetic typically gives ({ATYPICAL})"
        )
    elif report and limit is not None and resolution > limit:
        report.verdict, report.unchecked = Verdict.UNCHECKED, {COARSE: report.total} | report.unchecked
        report.message = (
            f"nothing is outside, but the resolution is {resolution:.2g}, and max_resolution is {limit:g}"
        )


def _is_number(x: Any) -> bool:
    return isinstance(x, Real) and not isinstance(x, bool)


def checked_share(min_certified: Any) -> float:
    if not (_is_number(min_certified) and 0 <= min_certified <= 1):
        raise UsageError(f"min_certified is a share from 0 to 1, not {min_certified!r}.")
    return float(min_certified)


def checked_resolution(max_resolution: Any) -> float | None:
    if max_resolution is None:
        return None
    if not (_is_number(max_resolution) and max_resolution > 0):
        raise UsageError(f"max_resolution is a relative size above 0, such as 1e-3, not {max_resolution!r}.")
    return float(max_resolution)
