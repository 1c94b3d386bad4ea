"""One kernel under test: runs the probes that the caller has not left out, and keeps the score."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pybounds.errors import Refusal
from pybounds.judge.report import Report
from pybounds.probes.caller import Caller
from pybounds.probes.causes import with_cause
from pybounds.probes.coverage import Coverage
from pybounds.probes.repeats import hunt_races
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.summary import Summary
from pybounds.probes.trial import Trial, failed
from pybounds.running.reserve import Unavailable

_NOTHING_UNUSED = "poison_unused=True found no element that the outputs do not use."


@dataclass(eq=False)
class Session(Caller):
    admits: Callable[[Stimulus], bool] = lambda stimulus: True
    review: Callable[[Trial], Trial] = lambda trial: trial

    def __post_init__(self) -> None:
        super().__post_init__()
        setup = self.setup
        self.summary = Summary(
            setup.bindings, setup.min_certified, specials=setup.specials, max_resolution=setup.max_resolution
        )
        self.summary.declined = self.declined
        self.summary.remarks = [_NOTHING_UNUSED] * setup.poison_unused
        self._coverage = Coverage()

    def report(self, name: str) -> Report:
        if not self.summary.failure:
            self.summary.details |= self._coverage.details()
            self.summary.remarks += self._coverage.notes()
        return self.summary.report(name)

    @property
    def stopped(self) -> bool:
        return self.summary.failure is not None and not self.setup.keep_going

    def offer(self, stimulus: Stimulus, further: Callable[[Trial], Trial] = lambda trial: trial) -> None:
        """Runs a probe, if it is wanted and can be, and scores it. `further` goes on from one that passes."""
        summary = self.summary
        if stimulus.unused and _NOTHING_UNUSED in summary.remarks:
            summary.remarks.remove(_NOTHING_UNUSED)
        if is_left_out(stimulus, self.setup):
            summary.skipped += [stimulus.name] * (stimulus.name not in summary.skipped)
            return
        # Repeats run unguarded, which is no place for a kernel that is known to be faulty.
        if stimulus.timed and summary.failure:
            return
        try:
            if not all(map(self.admits, [*stimulus.earlier, stimulus])):
                return
            trial = self.attempt(stimulus)
        except Refusal as refusal:
            summary.refused[stimulus.label] = refusal.with_traceback(None)
            return
        except Unavailable as reason:
            summary.unavailable[stimulus.name] = str(reason)
            return
        if stimulus.declinable and trial.call.raised and not self.framework.has_faulted():
            self.declined[stimulus.name] = trial.report.message
            return
        if not failed(trial.report):
            trial = further(hunt_races(self, trial, summary.details) if stimulus.timed else trial)
        elif self.explain and not summary.failure and summary.can_fail(stimulus):
            trial = with_cause(self, trial)
        summary.add(trial := self.review(trial))
        if (
            stimulus.watch
            and stimulus.is_plain
            and stimulus.sizes == self.setup.bindings[0]
            and not summary.failure
        ):
            self._coverage.add(stimulus.watch, trial.report)


def is_left_out(stimulus: Stimulus, setup: Setup) -> bool:
    if stimulus.special and setup.specials == "skip":
        return True
    return _is_named(stimulus, setup.skip) or (bool(setup.only) and not _is_named(stimulus, setup.only))


def _is_named(stimulus: Stimulus, names: Iterable[str]) -> bool:
    """A name is a probe's own, its first word (`nan` for `nan in x`), or a pattern with `*`."""
    own = (stimulus.name, stimulus.label, stimulus.name.partition(" ")[0], stimulus.name.partition(" in ")[0])
    return any(name in own or fnmatchcase(stimulus.name, name) for name in names)
