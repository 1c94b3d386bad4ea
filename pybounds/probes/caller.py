"""Calls one kernel on a probe and judges the result, without judging the same bits twice."""

import gc
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from pybounds.probes.setup import Setup
from pybounds.probes.sizes import work
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Call, Kernel, Trial, assess, call, failed, same_bits
from pybounds.running.frameworks import Framework

_WORTH_COLLECTING = 2**24


class Budget:
    """Seconds of this thread's CPU time, so that a busy machine checks as much as an idle one.

    A kernel that sleeps or waits uses none, so the clock on the wall counts too.
    """

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds, self._cpu, self._wall = seconds, time.thread_time(), time.monotonic()

    @property
    def used(self) -> float:
        return max(time.thread_time() - self._cpu, (time.monotonic() - self._wall) / 10)

    @property
    def spent(self) -> bool:
        return self.used >= self.seconds


@dataclass(eq=False)
class Caller:
    kernel: Kernel
    setup: Setup
    framework: Framework
    explain: bool = True
    least_calls: int = 1

    def __post_init__(self) -> None:
        self.clock = Budget()
        self.declined: dict[str, str] = {}
        self.first: Stimulus | None = None
        """The first probe at the latest sizes."""
        self.largest: Stimulus | None = None
        """The ordinary probe at the largest sizes that have passed."""
        self._plain = False
        self._passed: deque[Trial] = deque(maxlen=2)

    def prepared(self, stimulus: Stimulus) -> Stimulus:
        """Without guards of the kind that this kernel has declined."""
        return _plain(stimulus) if self._plain else stimulus

    def call(self, stimulus: Stimulus, expected: Any) -> Call:
        return call(self.kernel, self.setup, self.framework, self.prepared(stimulus), expected)

    def attempt(self, stimulus: Stimulus) -> Trial:
        """Calls the kernel and judges it. A repeat that differs is judged too."""
        if sum(array.nbytes for array in stimulus.arrays.values()) >= _WORTH_COLLECTING:
            gc.collect()  # An evaluator and its steps are a cycle, which holds an earlier probe's arrays.
        if self.first is None or self.first.sizes != stimulus.sizes:
            self.first = stimulus
        known = next((trial for trial in self._passed if self._same_values(trial.stimulus, stimulus)), None)
        expected = known.expected if known else self.setup.expected(stimulus.arrays)[0]
        first = self.call(stimulus, expected)
        if (
            first.finding
            and first.raised
            and not stimulus.declinable
            and self._minds_guards(stimulus, expected)
        ):
            self.declined["guarded allocations and storage offsets"] = first.finding.message
            self._plain = True
            first = self.call(stimulus, expected)
        if known and not first.finding and same_bits(known.call.out, first.out):
            details = known.report.details | {"probe": stimulus.name}
            trial = replace(
                known, stimulus=stimulus, report=replace(known.report, name=stimulus.label, details=details)
            )
        else:
            trial = assess(self.setup, stimulus, expected, first, explain=self.explain)
        for _ in range(max(stimulus.calls, self.least_calls) - 1):
            if failed(trial.report):
                break
            again = self.call(stimulus, expected)
            if again.finding or not same_bits(first.out, again.out):
                trial = replace(
                    assess(self.setup, stimulus, expected, again, explain=self.explain), stable=False
                )
        if failed(trial.report):
            return trial
        trial = replace(trial, call=Call(trial.call.out))
        if stimulus.name == "normal" and work(stimulus.sizes) >= work((self.largest or stimulus).sizes):
            self.largest = stimulus
        # These are the values that come again in other layouts.
        if not known and stimulus.certifies and (stimulus.name == "normal" or not stimulus.is_plain):
            self._passed.append(replace(trial, stable=True))
        return trial

    def _same_values(self, one: Stimulus, other: Stimulus) -> bool:
        read = (name for name, given in self.setup.inputs.items() if given.role != "out")
        return all(one.arrays[name] is other.arrays[name] for name in read)

    def _minds_guards(self, stimulus: Stimulus, expected: Any) -> bool:
        """Whether the kernel raises because of where guard bands put its tensors, and so not by chance."""
        if self._plain or not self.framework.has_buffers:
            return False
        return not self.call(_plain(stimulus), expected).raised and self.call(stimulus, expected).raised


def _plain(stimulus: Stimulus) -> Stimulus:
    earlier = tuple(map(_plain, stimulus.earlier))
    return replace(stimulus, memory=replace(stimulus.memory, plain=True), earlier=earlier)
