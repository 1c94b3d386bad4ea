"""Races: the same call again and again, compared by bits, which needs no reference."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import is_array, to_numpy
from pybounds.arrays.nested import leaves, named_leaves
from pybounds.errors import Refusal, UsageError
from pybounds.judge.verdict import Verdict
from pybounds.probes.caller import Budget, Caller
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import BEFORE_CALL, Call, Finding, Trial, assess, collect, failed, launch, outputs
from pybounds.running.launch import raised

# These many calls miss a race of 1 in 500 less than once in a hundred runs.
_ENOUGH_CALLS = 2500
_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_RUN = 0.2, 1.0, 0.25
_CALLS_TO_SEEM_CONSTANT = 12


class _Loop:
    """One probe's buffers, called on with as little else as can be."""

    def __init__(self, caller: Caller, stimulus: Stimulus, expected: Any) -> None:
        self.caller, self.stimulus, self.expected = caller, stimulus, expected
        self.launch = launch(caller.setup, caller.framework, caller.prepared(stimulus))
        inputs = caller.setup.inputs
        self._written = {name: self.launch.values[name] for name in inputs if inputs[name].role != "in"}
        self._returned: Any = None
        self._error: Finding | None = None
        self._calls = 0

    def step(self, *, guarded: bool = False) -> tuple[bytes, ...]:
        """Calls the kernel, and gives the bits of its outputs; none if it raised."""
        caller = self.caller
        if self._calls < 16 or self._calls % 256 == 0:
            BEFORE_CALL.get()(caller.setup, self.stimulus)
        self._calls, self._error = self._calls + 1, None
        self.launch.refill(self._written)
        try:
            self._returned = (self.launch if guarded else self.launch.again)(caller.kernel)
        except (Exception, SystemExit) as error:
            self._error = Finding(Verdict.ERROR, raised(error))
            return ()
        try:
            out = named_leaves(outputs(caller.setup, self.launch, self._returned, self.expected)).values()
            return tuple((to_numpy(x) if is_array(x) else np.asarray(x)).tobytes() for x in out)
        except UsageError:
            return ()

    def latest(self) -> Call:
        if self._error:
            return Call(finding=self._error)
        return collect(self.caller.setup, self.launch, self._returned, self.expected)

    def judged(self, made: Call) -> Trial:
        return assess(self.caller.setup, self.stimulus, self.expected, made, explain=False)


def _budget(caller: Caller) -> Budget:
    asked = caller.setup.repeat_seconds
    return Budget(asked or min(max(_LEAST_SECONDS, _SHARE_OF_RUN * caller.clock.used), _MOST_SECONDS))


def hunt_races(caller: Caller, passed: Trial, details: dict[str, Any]) -> Trial:
    """Goes on from a trial that passed. Two inputs take turns, so that a value left over from one shows."""
    setup, stimulus = caller.setup, passed.stimulus
    loops = [_Loop(caller, stimulus.plain, passed.expected)]
    for other in stimulus.earlier:
        loops.append(_Loop(caller, replace(other, name=stimulus.name), setup.expected(other.arrays)[0]))
    usual: dict[_Loop, tuple[tuple[bytes, ...], Call]] = {}
    widest = dict.fromkeys(loops, -1.0)
    budget, calls = _budget(caller), 0
    with caller.framework.calling():
        for calls, loop in enumerate(itertools.cycle(loops), 1):
            found = loop.step()
            if loop not in usual:
                usual[loop] = found, loop.latest()
            if not found or found != usual[loop][0]:
                made = loop.latest()
                # Atomics differ on every call, so only a difference that sets a record is worth a verdict.
                if (distance := _distance(made, usual[loop][1])) > 2 * widest[loop]:
                    suspects = [made, usual[loop][1]][: 2 if widest[loop] < 0 else 1]
                    passed, widest[loop] = replace(passed, stable=False), min(distance, 1e300)
                    if trial := _first_failure(loop, suspects):
                        return with_rate(caller, trial, calls) or trial
            if (calls >= _ENOUGH_CALLS and setup.repeat_seconds is None) or budget.spent:
                break
    details["repeated_calls"] = calls
    stray = next(filter(None, (loop.launch.stray_write() for loop in loops)), None)
    return passed.failing(Verdict.MISMATCH, f"intermittent: in {calls:,} calls, {stray}") if stray else passed


def _first_failure(loop: _Loop, suspects: list[Call]) -> Trial | None:
    try:
        return next((trial for trial in map(loop.judged, suspects) if failed(trial.report)), None)
    except Refusal:
        return None


def _distance(one: Call, other: Call) -> float:
    if one.finding or other.finding:
        return math.inf
    try:
        pairs = zip(leaves(one.out), leaves(other.out), strict=True)
        wide = [[np.nan_to_num(to_numpy(x).astype(np.float64), nan=1e300) for x in pair] for pair in pairs]
        return max(float(abs(a - b).max(initial=0)) for a, b in wide)
    except ValueError:  # They differ in number, shape or kind.
        return math.inf


def with_rate(caller: Caller, failure: Trial, calls: int = 1) -> Trial | None:
    """Runs a failing input again, and says how often it fails; None if it always does.

    `calls` is how many it took to see the failure.
    """
    loop = _Loop(caller, failure.stimulus, failure.expected)
    verdicts: dict[tuple[bytes, ...], bool] = {}
    budget, failures, more = Budget(3 * _budget(caller).seconds), 1, 0
    while more < 2 * _ENOUGH_CALLS and (more < 2 or not budget.spent):
        found = loop.step(guarded=True)
        if (wrong := verdicts.get(found)) is None:
            wrong = failed(loop.judged(loop.latest()).report)
            verdicts |= {found: wrong} if len(verdicts) < 4 else {}
        failures, more = failures + wrong, more + 1
        if failures >= (_CALLS_TO_SEEM_CONSTANT if failures == calls + more else 50):
            break
    if failures == calls + more:
        return None
    # One that fails only when it first meets a shape is more likely to be tuning itself on the real buffers.
    like = "a race, or autotuning that does not reset its output" if failures == calls == 1 else "a race"
    calls += more
    rate = f" (about 1 in {float(f'{calls / failures:.2g}'):,g})" * (failures > 1)
    detail = f": {failure.report.message}" if failure.report.message else ""
    message = f"intermittent: {failures:,} of {calls:,} calls on the same inputs failed{rate}, as in {like}"
    trial = failure.failing(failure.report.verdict, message + detail)
    trial.report.hints, trial.report.details = [], trial.report.details | {"intermittent": [failures, calls]}
    return trial
