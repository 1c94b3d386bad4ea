"""Finds out why a kernel failed a probe, by calling it again on other inputs and under other declarations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.diagnose import hints
from pybounds.diagnose.evidence import Evidence, Hint
from pybounds.diagnose.relaxations import Relaxation
from pybounds.diagnose.search import Counterexample, Outcome, Search
from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report
from pybounds.probes.caller import Caller
from pybounds.probes.plan import Planner
from pybounds.probes.session import Session
from pybounds.probes.setup import Setup
from pybounds.probes.trial import Trial, failed

Rerun = Callable[[Setup], tuple[Report, Trial | None]]
"""Probes the kernel until it fails. Gives the report, and the trial that failed."""

_MOST_RUNS = 6
_VALUES_WANTED, _MOST_DRAWS = 8, 6


def hints_for(session: Session, failure: Trial, rerun: Rerun) -> list[Hint]:
    return explain(session, failure, rerun, _MOST_RUNS, Search.strictest)[0]


def explain(
    session: Session,
    failure: Trial,
    rerun: Rerun,
    runs: int,
    find: Callable[[Search], list[Relaxation] | None],
) -> tuple[list[Hint], list[Relaxation] | None]:
    """The hints; and the declaration, which `find` is asked for only if no mistake explains the failure.

    A fault of memory or state has its own message, and no hint.
    """
    if not (first := counterexample(failure)) or (failing := failure.report.evidence()) is None:
        return [], None
    if hint := _ignored_layout(session, failure):
        return [hint], None
    chosen, normal = None, ordinary(session, failure)

    def probe(arithmetic: Arithmetic) -> Outcome:
        try:
            report, trial = rerun(replace(session.setup, arithmetic=arithmetic, keep_going=False))
        except (Refusal, UsageError):
            return Outcome(False)
        found = counterexample(trial) if trial else None
        return Outcome(bool(report), found, bool(report.details.get("refused_probes")))

    def declaration() -> Hint | None:
        nonlocal chosen
        with np.errstate(all="ignore"):
            chosen = find(Search(session.setup.arithmetic, probe, [first], normal, runs))
        return hints.offer(chosen, "the kernel passes every probe") if chosen else None

    return hints.explain(failing, normal, declaration), chosen


def counterexample(trial: Trial) -> Counterexample | None:
    """None for a failure that is no matter of arithmetic."""
    outputs = [part.evidence() for part in trial.report.leaves if failed(part)]
    if trial.call.finding or None in outputs:
        return None
    return Counterexample(trial.stimulus.label, list(filter(None, outputs)))


def ordinary(session: Session, failure: Trial) -> list[Evidence]:
    """The output that failed, on standard normal inputs. A small one is drawn several times."""
    outputs = failure.report.leaves
    at = next(at for at, part in enumerate(outputs) if part.worst is failure.report.worst)
    found = []
    try:
        planner = Planner(session.setup, failure.stimulus.sizes)
        for _ in range(min(_MOST_DRAWS, -(-_VALUES_WANTED // max(1, outputs[at].total)))):
            if not session.admits(stimulus := planner.ordinary()):
                break
            trial = _caller(session).attempt(stimulus)
            if not trial.call.finding and len(parts := trial.report.leaves) == len(outputs):
                found.append(parts[at].evidence())
    except (Refusal, UsageError, KeyError):
        pass  # Dense inputs may have no bound, and a replayed case may have no sizes.
    return list(filter(None, found))


def _caller(session: Session) -> Caller:
    return Caller(session.kernel, session.setup, session.framework, explain=False)


def _ignored_layout(session: Session, failure: Trial) -> Hint | None:
    """The arguments whose layout makes it fail, if the same values pass when they are laid out plainly."""
    stimulus = failure.stimulus

    def fails(names: list[str]) -> bool:
        views = {name: stimulus.views[name] for name in names}
        return failed(_caller(session).attempt(replace(stimulus, views=views)).report)

    if not stimulus.views or fails([]):
        return None
    names = [name for name in stimulus.views if len(stimulus.views) == 1 or fails([name])]
    laid = " or ".join(
        f"{name} has the strides {stimulus.views[name].strides}"
        for name in (names or list(stimulus.views))[:2]
    )
    return Hint(
        "layout",
        f"The same values pass when they are contiguous, and fail when {laid}: "
        "a stride or an offset is ignored.",
    )
