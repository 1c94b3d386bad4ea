"""The verdict on one output, and its report."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.profiles import Profile, profile_of
from pybounds.arrays.convert import Array, device_of, is_array, kernel_device, native, shares_memory
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description, walk
from pybounds.graph.evaluator import Evaluator
from pybounds.graph.passes import sharpened
from pybounds.judge.attribution import widest_step
from pybounds.judge.blind_spots import blind_spots
from pybounds.judge.comparison import Comparison, TooRough
from pybounds.judge.demands import Demands, withhold
from pybounds.judge.evidence import evidence_of
from pybounds.judge.picture import draw
from pybounds.judge.report import Later, Report
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import ATYPICAL, UNCHECKED, Status, Verdict
from pybounds.proofs.store import load

_NEAR = 0.75


def structural(name: str, message: str) -> Report:
    return Report(verdict=Verdict.STRUCTURAL_MISMATCH, name=name, message=message, worst_ratio=math.inf)


def judge_output(
    out: Any,
    root: Description,
    arithmetic: Arithmetic,
    demands: Demands,
    *,
    name: str,
    statuses: dict[str, Array] | None,
    shared: Evaluator | None,
) -> Report:
    """`shared` evaluates this output and the spec's others."""
    proofs = load()
    if isinstance(out, int | float):
        out = np.asarray(out)
    if not is_array(out):
        return structural(
            name, f"the output is {'None' if out is None else type(out).__name__}, not an array"
        )
    notices: list[str] = []
    if arithmetic.profile is None:
        own = root.arithmetic and root.arithmetic.profile
        arithmetic = replace(arithmetic, profile=own or _default_profile(out, root, notices))
    out = native(out)
    for node in walk(root):
        if node.array is not None and shares_memory(out, node.array):
            raise UsageError(
                "The output shares memory with an input, which the kernel may have overwritten. "
                "Describe that input with pybounds.tensor(x) before the kernel runs."
            )
    comparison = Comparison(out, root, arithmetic, proofs, shared)
    if tuple(out.shape) != root.shape:
        return structural(name, f"the output has shape {tuple(out.shape)}, and the spec gives {root.shape}")
    if not root.size and statuses is not None:
        return Report(verdict=Verdict.UNCHECKED, name=name, message="the output is empty, as it should be")
    if not root.size:
        return structural(name, f"there is nothing to compare: the output has shape {root.shape}")

    if statuses is not None:
        report = _judged(comparison, demands, name, statuses.setdefault(name, np.empty(root.shape, np.int8)))
    elif shared or demands.max_resolution is not None:
        report = _judged(comparison, demands, name)
    else:
        report = _judged_quickly(comparison, demands, name)
    if statuses is None and _is_near_miss(report) and (sharper := sharpened(root)) is not root:
        with suppress(Refusal):
            report = _judged(comparison.with_(root=sharper), demands, name) or report
    report.warnings = notices
    if statuses is None and report:
        report._later = replace(report._later, notes=lambda: blind_spots(comparison))
    return report


def _is_near_miss(report: Report) -> bool:
    """Whether nothing is outside, and a slightly narrower bound might give a pass."""
    withheld = report.verdict == Verdict.UNCHECKED and ATYPICAL not in report.unchecked
    return withheld and report.certified_share >= _NEAR * report.min_certified


def _judged(comparison: Comparison, demands: Demands, name: str, codes: Array | None = None) -> Report:
    screen = comparison.screen() if demands.estimate and codes is None else None
    report = _report(comparison, comparison.tally(statuses=codes, screen=screen), demands.min_certified, name)
    if not report.failures:
        withhold(report, demands, screen.atypical() if screen else None)
    return report


def _judged_quickly(comparison: Comparison, demands: Demands, name: str) -> Report:
    """A rough bound stands only if it gives a pass that the sharp one would give too."""
    comparison.evaluation.allow_roughness()
    with suppress(TooRough):
        report = _judged(comparison, demands, name)
        if report or comparison.evaluation.looseness == 1:
            return report
    return _judged(comparison.with_(), demands, name)


def _default_profile(out: Array, root: Description, notices: list[str]) -> Profile:
    """That of the output's device, unless the output was copied to the host from that of its inputs."""
    device = kernel_device(out, [node.array for node in walk(root) if node.array is not None])
    profile = profile_of(device)
    if device != device_of(out):
        notices.append(
            f"The output is on the CPU and an input is on {device.kind}, so it was judged under that "
            f'device\'s profile, {profile.name}. If the kernel ran on the CPU, pass profile="cpu".'
        )
    return profile


def _report(comparison: Comparison, tally: Tally, min_certified: float, name: str) -> Report:
    counts, evaluation, profile = tally.counts, comparison.evaluation, comparison.profile
    total = comparison.root.size
    share = counts[Status.CERTIFIED] / (total - counts[Status.ZERO]) if counts[Status.ZERO] < total else 1.0
    if counts[Status.INVALID]:
        verdict = Verdict.INVALID
    elif counts[Status.MISMATCH]:
        verdict = Verdict.MISMATCH
    else:
        verdict = Verdict.UNCHECKED if share < min_certified else Verdict.PASS

    theorems = list(dict.fromkeys([*evaluation.theorems, *comparison.store.theorems]))
    backing = "" if profile.recorded or not profile.architectures else " No recording backs it."
    assumptions = [
        f"The hardware meets the profile {profile.name} ({profile.source}).{backing}",
        *evaluation.assumptions,
        *(text for theorem in theorems for text in comparison.proofs.theorems[theorem].get("assumes", ())),
        "The checker's Python gives each theorem's variables their stated meaning.",
    ]
    worst, box = tally.worst[0], tally.failing_box
    telling = (tally.first_unchecked if verdict == Verdict.UNCHECKED else None) or worst.index
    return Report(
        verdict=verdict,
        name=name,
        worst_ratio=worst.ratio,
        theorems=theorems,
        citable=evaluation.citable,
        assumptions=list(dict.fromkeys(assumptions)),
        arithmetic=comparison.arithmetic.to_dict(),
        shape=comparison.root.shape,
        dtype=comparison.dtype,
        total=total,
        certified=counts[Status.CERTIFIED],
        zeros=counts[Status.ZERO],
        outside=counts[Status.MISMATCH],
        invalid=counts[Status.INVALID],
        unchecked={reason.name.lower(): counts[reason] for reason in UNCHECKED if counts[reason]},
        certified_share=share,
        min_certified=float(min_certified),
        resolution=tally.allowance_sum / tally.exact_sum if 0 < tally.exact_sum < math.inf else None,
        stage=_stage(worst.actual, worst.exact) if verdict == Verdict.INVALID else None,
        worst=worst,
        failures=tally.worst if worst.ratio > 1 else [],
        failing_region=None if box is None else tuple((part.start, part.stop) for part in box),
        _later=Later(
            records=comparison.records,
            picture=lambda: draw(comparison.root.shape, comparison.examined()),
            widest_step=lambda: widest_step(comparison, telling),
            evidence=lambda: evidence_of(comparison, worst.index),
        ),
    )


def _stage(actual: float, exact: float) -> str:
    """A NaN or an infinity is missing that the `input` or the `store` must give, or one arose (`forward`)."""
    if not math.isfinite(exact):
        return "input"
    return "store" if math.isfinite(actual) else "forward"
