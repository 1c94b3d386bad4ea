"""Traces a crash or a hang to its probe, and saves that probe's inputs from another process."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.probe import Save
from pybounds.probes.replay import default_folder, save_failure
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import BEFORE_CALL, Call, Finding, Trial
from pybounds.running.worker_process import note


@dataclass(frozen=True)
class Calling:
    """What a worker notes before it calls a kernel."""

    label: str
    probe: str
    sizes: dict[str, int]
    seed: int

    @staticmethod
    def of(setup: Setup, stimulus: Stimulus) -> "Calling":
        return Calling(stimulus.label, stimulus.name, dict(stimulus.sizes), setup.seed)


class _Reached(BaseException):
    """Not an `Exception`, which would be taken for the kernel's own."""


@contextmanager
def noting_calls(also: Callable[[Setup, Stimulus], None] = lambda setup, stimulus: None) -> Iterator[None]:
    def before(setup: Setup, stimulus: Stimulus) -> None:
        note(Calling.of(setup, stimulus))
        also(setup, stimulus)

    token = BEFORE_CALL.set(before)
    try:
        yield
    finally:
        BEFORE_CALL.reset(token)


def save_call(
    check: Callable[[], object], calling: Calling, name: str, message: str, save: Save
) -> str | None:
    """Runs the check again up to that call, which it saves and does not make. Gives the case file."""
    saved = []

    def stop_there(setup: Setup, stimulus: Stimulus) -> None:
        if Calling.of(setup, stimulus) == calling:
            report = Report(verdict=Verdict.ERROR, message=message, worst_ratio=math.inf)
            call = Call(finding=Finding(Verdict.ERROR, message))
            trial = Trial(stimulus, setup.expected(stimulus.arrays)[0], call, report, setup.arithmetic)
            folder = default_folder() if isinstance(save, bool) else Path(save)
            saved.append(str(save_failure(folder, name, setup, trial)))
            raise _Reached

    with suppress(_Reached, OSError, Refusal, UsageError), noting_calls(stop_there):
        check()
    return saved[0] if saved else None
