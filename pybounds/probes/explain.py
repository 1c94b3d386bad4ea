"""Finds out why a kernel failed a probe, by calling it again on other inputs and under other declarations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.diagnose import hints
from pybounds.diagnose.evidence import Evidence, Hint, Ordinary
from pybounds.diagnose.relaxations import Relaxation
from pybounds.diagnose.search import Counterexample, Outcome, Search
from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report, evidence
from pybounds.probes.caller import Caller
from pybounds.probes.plan import Planner
from pybounds.probes.session import Session
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, failed

Rerun = Callable[[Setup], tuple[Report, Trial | None]]
"""Probes the kernel until it fails. Gives the report, and the trial that failed."""
Find = Callable[[Search], list[Relaxation] | None]

_MOST_RUNS = 8
_VALUES_WANTED, _MOST_DRAWS = 8, 6


def hints_for(session: Session, failure: Trial, rerun: Rerun) -> list[Hint]:
    return explain(session, failure, rerun, _MOST_RUNS, Search.strictest)[0]


def explain(
    session: Session, failure: Trial, rerun: Rerun, runs: int, find: Find
) -> tuple[list[Hint], list[Relaxation] | None]:
    """The hints; and the declaration, which `find` is asked for only if no mistake explains the failure.

    A fault of memory or state has its own message, and no hint.
    """
    if (
        failure.call.raised
        and session.setup.framework == "numpy"
        and "numpy.ndarray" in failure.report.message
    ):
        return [
            Hint("framework", 'It was given NumPy arrays. For tensors, pass framework="torch" or "jax".')
        ], None
    if not (first := _counterexample(failure)) or (failing := evidence(failure.report)) is None:
        return [], None
    if hint := _ignored_layout(session, failure):
        return [hint], None
    chosen, ordinary, stimuli = None, _on_ordinary_data(session, failure), [failure.stimulus]

    def probe(arithmetic: Arithmetic) -> Outcome:
        setup = replace(session.setup, arithmetic=arithmetic, keep_going=False)
        try:
            # If it is flushing that the kernel does, it is right just above the subnormals.
            for lifted in filter(None, (_lifted(setup, each) for each in stimuli if arithmetic.ftz)):
                if (above := _attempt(session, lifted, setup)) and failed(above.report):
                    return Outcome(False, _counterexample(above))
            report, trial = rerun(setup)
        except (Refusal, UsageError):
            return Outcome(False)
        stimuli.extend([trial.stimulus] if trial else [])
        found = _counterexample(trial) if trial else None
        return Outcome(bool(report), found, bool(report.details.get("refused_probes")))

    def declaration() -> Hint | None:
        nonlocal chosen
        with np.errstate(all="ignore"):
            chosen = find(Search(session.setup.arithmetic, probe, [first], ordinary, runs))
        return hints.offer(chosen, "the kernel passes every probe") if chosen else None

    return hints.explain(failing, ordinary, declaration), chosen


def _counterexample(trial: Trial) -> Counterexample | None:
    """None for a failure that is no matter of arithmetic."""
    outputs = [evidence(part) for part in trial.report.leaves if failed(part)]
    if trial.call.finding or None in outputs:
        return None
    return Counterexample(trial.stimulus.label, list(filter(None, outputs)))


def _attempt(session: Session, stimulus: Stimulus, setup: Setup | None = None) -> Trial | None:
    """None if the kernel may not be given these inputs."""
    caller = Caller(session.kernel, setup or session.setup, session.framework, explain=False)
    return caller.attempt(stimulus) if session.admits(stimulus) else None


def _on_ordinary_data(session: Session, failure: Trial) -> Ordinary:
    outputs = failure.report.leaves
    at = next((at for at, part in enumerate(outputs) if part.worst is failure.report.worst), 0)

    def outputs_on(stimulus: Stimulus) -> list[Evidence | None]:
        trial = _attempt(session, stimulus)
        usable = trial and not trial.call.finding and len(trial.report.leaves) == len(outputs)
        return [evidence(part) for part in trial.report.leaves] if trial and usable else [None] * len(outputs)

    draws = min(_MOST_DRAWS, -(-_VALUES_WANTED // max(1, outputs[at].total)))
    try:
        planner = Planner(session.setup, failure.stimulus.sizes)
        *drawn, other = (planner.ordinary() for _ in range(draws + 1))
        found, nearby = list(map(outputs_on, drawn)), _toward(drawn[0], other)
        return Ordinary(
            list(filter(None, (each[at] for each in found))),
            outputs_on(nearby)[at] if nearby and found[0][at] else None,
            list(filter(None, found[0])),
        )
    except (Refusal, UsageError, KeyError):
        return Ordinary()  # Dense inputs may have no bound, and a replayed case may have no sizes.


def _toward(start: Stimulus, end: Stimulus) -> Stimulus | None:
    """A short way from one probe to another, which stays within any range. None if no float differs."""
    moved = {}
    for name, x in start.arrays.items():
        first, last = x.astype(np.float64), end.arrays[name].astype(np.float64)
        if is_float(dtype_name(x.dtype)) and not np.array_equal(first, last, equal_nan=True):
            with np.errstate(all="ignore"):
                moved[name] = np.where(first == last, first, first + (last - first) / 32).astype(x.dtype)
    return replace(start, arrays=start.arrays | moved) if moved else None


def _lifted(setup: Setup, stimulus: Stimulus) -> Stimulus | None:
    """With each input that is all but subnormal scaled up to the least normal numbers. None if none is."""
    lifted = {}
    for name, given in setup.inputs.items():
        if given.is_free and is_float(given.dtype) and (x := stimulus.arrays[name].astype(np.float64)).size:
            format = get_format(given.dtype)
            if 0 < abs(x).max() <= 2 * format.min_normal:
                scaled = np.clip(x * 2.0**format.precision, *(given.range or (None, np.inf)))
                lifted[name] = scaled.astype(stimulus.arrays[name].dtype)
    return replace(stimulus, arrays=stimulus.arrays | lifted) if lifted else None


def _ignored_layout(session: Session, failure: Trial) -> Hint | None:
    """The arguments whose layout makes it fail, if the same values pass when they are laid out plainly."""
    views = failure.stimulus.views

    def fails(*names: str) -> bool:
        trial = _attempt(session, replace(failure.stimulus, views={name: views[name] for name in names}))
        return trial is None or failed(trial.report)

    if not views or fails():
        return None
    names = [name for name in views if len(views) == 1 or fails(name)] or list(views)
    laid = " or ".join(f"{name} has the strides {views[name].strides}" for name in names[:2])
    return Hint(
        "layout",
        f"The same values pass when they are contiguous, and fail when {laid}: "
        "a stride or an offset is ignored.",
    )
