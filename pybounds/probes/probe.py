"""`probe`: judge a kernel on inputs that pybounds chooses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from pybounds.arithmetic.profiles import profile_of
from pybounds.errors import UsageError
from pybounds.judge.report import Report, set_hints
from pybounds.judge.verdict import Verdict
from pybounds.probes.explain import hints_for
from pybounds.probes.invariance import batches, compare_rows
from pybounds.probes.replay import default_folder, save_failure
from pybounds.probes.schedule import stimuli
from pybounds.probes.session import Session
from pybounds.probes.setup import Setup, set_up
from pybounds.probes.shrink import shrunk
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Kernel, Trial
from pybounds.probes.views import too_long_to_spread
from pybounds.proofs.freshness import checked_once
from pybounds.proofs.store import load
from pybounds.running.frameworks import Absent, Framework

Save = bool | str | PathLike[str]
Plan = Callable[[Setup], Iterable[Stimulus]]


def probe(
    kernel: Kernel,
    spec: Callable[..., Any],
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    dtype: Any = None,
    out_dtype: Any = None,
    sizes: Any = None,
    tiles: Any = None,
    framework: str = "numpy",
    device: Any = None,
    seed: int = 0,
    save: Save = True,
    **options: Any,
) -> Report:
    """Calls `kernel(*arrays)` on inputs chosen from `spec` and the declared arithmetic, until one fails.

    Each input is a shape or an `Input`. `sizes` binds named dimensions, and `tiles` and `vector` add the
    sizes at their edges. `layout` is the default for every input, and `repeats` is how often one input is
    run. A failure is saved as a case file, in the folder `save` if one is named. docs/checking.md has the
    other options. Raises `Refusal` if no fresh theorem gives a bound.
    """
    if not callable(kernel):
        raise UsageError("probe takes the kernel itself. To judge an output that you have, use compare.")
    shared = {"sizes": sizes, "tiles": tiles, "framework": framework, "device": device, "seed": seed}
    setup = set_up(spec, inputs, dtype=dtype, out_dtype=out_dtype, **shared, **options)
    return run(kernel, setup, name=getattr(kernel, "__name__", type(kernel).__name__), save=save)


def on_machine(setup: Setup) -> tuple[Setup, Framework]:
    """The setup with its device's profile, unless it declares one. Raises `Absent`."""
    framework = Framework(setup.framework, setup.device)
    if setup.arithmetic.profile is None:
        setup = replace(setup, arithmetic=replace(setup.arithmetic, profile=profile_of(framework.hardware)))
    return setup, framework


@checked_once()
def run(
    kernel: Kernel,
    setup: Setup,
    *,
    name: str,
    save: Save = True,
    explain: bool = True,
    plan: Plan | None = None,
    admits: Callable[[Stimulus], bool] = lambda stimulus: True,
    review: Callable[[Trial], Trial] = lambda trial: trial,
    least_calls: int = 1,
) -> Report:
    """`plan` replaces the usual probes, and the kernel sees only those that `admits` lets through.
    `review` sees each trial, and may fail it for a reason of its own."""
    load()
    if not isinstance(save, bool | str | PathLike):
        raise UsageError(f"save is a folder, True or False, not {save!r}.")
    try:
        setup, framework = on_machine(setup)
    except Absent as absent:
        return Report(verdict=Verdict.NOT_RUN, name=name, message=str(absent))
    session = Session(kernel, setup, framework, explain, least_calls, admits, review)
    report, summary = run_session(session, name, plan), session.summary
    if summary.failure and explain:
        set_hints(report, hints_for(session, summary.failure, partial(rerun, session, name, plan)))
    if summary.failure and plan is None and explain and setup.shrink:
        report.details |= shrunk(session, summary.failure, name)
    if summary.failure and save is not False:
        folder = default_folder() if save is True else Path(save)
        try:
            report.case_file = str(save_failure(folder, name, setup, summary.failure))
        except OSError as error:
            report.hints.append(f"The failing case could not be saved: {error}.")
    return report


def run_session(session: Session, name: str, plan: Plan | None = None) -> Report:
    setup = session.setup
    for stimulus in plan(setup) if plan else chain(stimuli(setup), batches(setup)):
        session.offer(stimulus, partial(compare_rows, session))
        if session.stopped:
            break
    if plan is None:
        for long in too_long_to_spread(setup):
            session.summary.unavailable[f"far offsets in {long}"] = "the view would touch too many pages"
    return session.report(name)


def rerun(first: Session, name: str, plan: Plan | None, setup: Setup) -> tuple[Report, Trial | None]:
    """Another session's report, and its failure. A `plan` comes before the usual probes."""
    for each in [plan, None] if plan else [None]:
        session = Session(first.kernel, setup, first.framework, explain=False, admits=first.admits)
        report = run_session(session, name, each)
        if session.summary.failure:
            break
    return report, session.summary.failure
