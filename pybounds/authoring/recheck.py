"""Judges a case again with the checker that is written in Lean, in exact rationals."""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arrays.convert import to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.authoring.lean import Project
from pybounds.authoring.request import Request
from pybounds.judge.cases import Case
from pybounds.judge.compare import judge
from pybounds.judge.report import Report
from pybounds.judge.tally import KEPT_FAILURES, Element
from pybounds.judge.verdict import Status, Verdict
from pybounds.proofs.store import load

THEOREM, CHECKER = "PyBounds.recheck_sound", "PyBounds.Recheck.Main"
TERMS = 100_000
"""By default, a case's sample holds about so many terms."""


@dataclass(frozen=True)
class Finding:
    """What Lean found of one element."""

    offset: int
    status: str
    exact: Fraction
    budget: Fraction
    low: Fraction
    high: Fraction


@dataclass(frozen=True)
class Selection:
    """The elements of a case that Lean is to judge, by their offsets in row-major order."""

    request: Request
    first: Report
    """Python's report. It only chooses elements, and no part of it reaches Lean."""
    sample: list[int]
    outside: list[int]
    """Those that Python found outside their intervals."""

    @property
    def elements(self) -> list[int]:
        return sorted({*self.sample, *self.outside})


def select(case: Case, arithmetic: Arithmetic, *, terms: int = TERMS, seed: int = 0) -> Selection | Report:
    """A report in place of a selection says why the case has no elements to judge."""
    request = Request(case.expected, case.out, case.arithmetic.overridden(arithmetic))
    # Hints are dear. A case that records a finding, or lacks a profile, says so itself.
    whole = "finding" in case.notes or case.from_graph or request.arithmetic.profile is None
    first = (
        case.judge(estimate=False, **arithmetic.given())
        if whole
        else judge(case.out, case.expected, request.arithmetic, explain=False, estimate=False)
    )
    if not first.total:
        return first
    failed: Any = (
        []
        if first.verdict in (Verdict.PASS, Verdict.UNCHECKED)
        else first.records().status >= Status.MISMATCH
    )
    count = min(first.total, max(1, terms // max(1, request.terms)))
    sample = np.random.default_rng(seed).choice(first.total, count, replace=False)
    return Selection(request, first, sample.tolist(), np.flatnonzero(failed).tolist())


def find(selections: Sequence[Selection]) -> list[list[Finding]]:
    """Runs Lean once for all of them."""
    if not selections:
        return []
    load().theorem(THEOREM)
    library = Project.library()
    library.build(CHECKER)
    with tempfile.TemporaryDirectory(prefix="pybounds-") as folder:
        cases = [each.request.write(Path(folder, str(n)), each.elements) for n, each in enumerate(selections)]
        (request := Path(folder, "request.json")).write_text(json.dumps(cases), "utf-8")
        printed = library.run(f"import {CHECKER}\n#eval PyBounds.Recheck.run", PYBOUNDS_REQUEST=str(request))
    return [
        [
            Finding(offset, status, *map(Fraction, numbers))
            for offset, (status, *numbers) in zip(each.elements, json.loads(line), strict=True)
        ]
        for each, line in zip(selections, printed.splitlines()[-len(selections) :], strict=True)
    ]


def report(selection: Selection, findings: Sequence[Finding], min_certified: float = 0.5) -> Report:
    """The counts are of the elements that Lean judged, and the certified share is that of the sample."""
    first, out = selection.first, to_numpy(selection.request.out)
    counts = Counter(finding.status for finding in findings)
    if counts["vacuous"]:
        message = "the bound is vacuous (K1b): the accumulator is too narrow for so many terms."
        return Report(verdict=Verdict.REFUSED, message=message, worst_ratio=math.inf)
    status = {finding.offset: finding.status for finding in findings}
    sampled = Counter(status[offset] for offset in selection.sample)
    telling = sampled.total() - sampled["zero"]
    share = sampled["certified"] / telling if telling else 1.0
    elements = [
        _element(finding, out, first.dtype) for finding in findings if finding.status != "not_modelled"
    ]
    elements.sort(key=lambda element: -element.ratio)
    failures = [element for element in elements if element.status in ("mismatch", "invalid")]
    invalid = sum(element.status == "invalid" for element in failures)
    unconfirmed = sum(status[offset] != "mismatch" for offset in selection.outside)

    verdict = Verdict.UNCHECKED if share < min_certified or unconfirmed else Verdict.PASS
    if failures:
        verdict = Verdict.INVALID if invalid else Verdict.MISMATCH
    judged = f"Lean judged {len(findings):,} of {first.total:,} elements"
    return Report(
        verdict=verdict,
        message=f"{judged}, and cannot confirm {unconfirmed:,} that Python found outside"
        if unconfirmed and not failures
        else "",
        worst_ratio=elements[0].ratio if elements else 0.0,
        theorems=[THEOREM],
        assumptions=[
            *first.assumptions[:1],
            "Lean's interpreter, and the code that reads the tensors, are right.",
        ],
        arithmetic=first.arithmetic,
        shape=first.shape,
        dtype=first.dtype,
        total=len(findings),
        certified=counts["certified"],
        zeros=counts["zero"],
        outside=len(failures) - invalid,
        invalid=invalid,
        unchecked={
            why: counts[why] for why in ("below_resolution", "may_overflow", "not_modelled") if counts[why]
        },
        certified_share=share,
        min_certified=min_certified,
        stage=("store" if math.isfinite(failures[0].actual) else "forward") if invalid else None,
        worst=elements[0] if elements else None,
        failures=failures[:KEPT_FAILURES],
        details={
            "recheck": {"judged": len(findings), "elements": first.total, "python": first.verdict.value}
        },
    )


def _element(finding: Finding, out: np.ndarray, dtype: str | None) -> Element:
    """Its ratio is its error over the way from the exact value to the end of its interval on that side."""
    index = tuple(map(int, np.unravel_index(finding.offset, out.shape)))
    actual, status = float(out[index]), finding.status
    exact, low, high = map(_float, (finding.exact, finding.low, finding.high))
    allowed = max(high - exact if actual > exact else exact - low, _float(finding.budget))
    ratio = abs(actual - exact) / allowed if allowed else math.inf
    if status != "mismatch":
        ratio = min(ratio, 1.0) if math.isfinite(ratio) else 0.0
    elif math.isfinite(actual) and not _must_overflow(low, high, dtype):
        ratio = min(max(ratio, math.nextafter(1, 2)), np.finfo(float).max.item())
    else:
        status, ratio = "invalid", math.inf
    return Element(index, actual, exact, low, high, ratio, status)


def _must_overflow(low: float, high: float, dtype: str | None) -> bool:
    format = get_format(dtype) if dtype and is_float(dtype) else None
    return format is not None and format.has_infinity and max(low, -high) > format.max_finite


def _float(x: Fraction) -> float:
    try:
        return float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf
