"""One kernel under test: runs the probes that the caller has not left out, and keeps the score."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pybounds.errors import Refusal
from pybounds.judge.verdict import Verdict
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.summary import Summary
from pybounds.probes.trial import Call, Kernel, Trial, assess, call, failed, same_bits
from pybounds.running.frameworks import Framework
from pybounds.running.reserve import Unavailable


@dataclass(eq=False)
class Session:
    kernel: Kernel
    setup: Setup
    framework: Framework
    explain: bool = True
    admits: Callable[[Stimulus], bool] = lambda stimulus: True
    review: Callable[[Trial], Trial] = lambda trial: trial
    least_calls: int = 1

    def __post_init__(self) -> None:
        setup, self._plain = self.setup, False
        self.summary = Summary(
            setup.bindings, setup.min_certified, specials=setup.specials, max_resolution=setup.max_resolution
        )

    @property
    def stopped(self) -> bool:
        return self.summary.failure is not None and not self.setup.keep_going

    def wants(self, stimulus: Stimulus) -> bool:
        """False for a probe that the caller has left out, which is recorded."""
        if is_left_out(stimulus, self.setup):
            self.summary.skipped += [stimulus.name] * (stimulus.name not in self.summary.skipped)
            return False
        return True

    def offer(self, stimulus: Stimulus) -> None:
        """Runs a probe, if it is wanted and can be, and scores it."""
        try:
            if not (self.wants(stimulus) and self.admits(stimulus)):
                return
            trial = self.attempt(stimulus)
        except Refusal as refusal:
            self.summary.refused[stimulus.label] = refusal.with_traceback(None)
        except Unavailable as reason:
            self.summary.unavailable[stimulus.name] = str(reason)
        else:
            if stimulus.declinable and _raised(trial.call):
                self.summary.declined[stimulus.name] = trial.report.message
            else:
                self.summary.add(self.review(trial))

    def attempt(self, stimulus: Stimulus) -> Trial:
        """Calls the kernel and judges it. A repeat that differs is judged too."""
        setup = self.setup
        expected, _ = setup.expected(stimulus.arrays)
        first = self.call(stimulus, expected)
        if _raised(first) and not stimulus.declinable and self._objects_to_guards(stimulus, expected):
            assert first.finding
            self.summary.declined["guarded allocations and storage offsets"] = first.finding.message
            self._plain = True
            first = self.call(stimulus, expected)
        trial = assess(setup, stimulus, expected, first, explain=self.explain)
        for _ in range(max(stimulus.calls, self.least_calls) - 1):
            if failed(trial.report):
                break
            again = self.call(stimulus, expected)
            if again.finding or not same_bits(first.out, again.out):
                trial = replace(assess(setup, stimulus, expected, again, explain=self.explain), stable=False)
        return trial

    def call(self, stimulus: Stimulus, expected: Any) -> Call:
        return call(self.kernel, self.setup, self.framework, _plain(stimulus, self._plain), expected)

    def _objects_to_guards(self, stimulus: Stimulus, expected: Any) -> bool:
        """Whether the kernel raises because of where guard bands put its tensors, and so not by chance."""
        if self._plain or not self.framework.has_buffers:
            return False
        return not _raised(self.call(_plain(stimulus, True), expected)) and _raised(
            self.call(stimulus, expected)
        )


def _plain(stimulus: Stimulus, plain: bool) -> Stimulus:
    return replace(stimulus, memory=replace(stimulus.memory, plain=True)) if plain else stimulus


def is_left_out(stimulus: Stimulus, setup: Setup) -> bool:
    if stimulus.special and setup.specials == "skip":
        return True
    return _is_named(stimulus, setup.skip) or (bool(setup.only) and not _is_named(stimulus, setup.only))


def _is_named(stimulus: Stimulus, names: Iterable[str]) -> bool:
    """A name is a probe's own, its first word (`nan` for `nan in x`), or a pattern with `*`."""
    own = (stimulus.name, stimulus.label, stimulus.name.partition(" ")[0], stimulus.name.partition(" in ")[0])
    return any(name in own or fnmatchcase(stimulus.name, name) for name in names)


def _raised(made: Call) -> bool:
    return made.finding is not None and made.finding.verdict == Verdict.ERROR
