"""Reduces a failure to the smallest sizes and the simplest inputs that still fail."""

import itertools
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.judge.verdict import Verdict
from pybounds.probes.caller import Budget, Caller
from pybounds.probes.reproduce import reproduction
from pybounds.probes.schedule import stimuli
from pybounds.probes.session import Session
from pybounds.probes.sizes import Binding, work
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, failed
from pybounds.running.reserve import Unavailable

_LEAST_SECONDS = 2.0

_SIMPLER: dict[str, Callable[[Array], Array]] = {
    "all 0": np.zeros_like,
    "all 1": np.ones_like,
    "1 where finite": lambda x: np.where(np.isfinite(x), 1, x),
    "whole numbers": np.round,
}


def shrunk(session: Session, failure: Trial, kernel_name: str) -> dict[str, Any]:
    """For a report's details. Empty for a failure that does not come again when its probe is run alone."""
    stimulus = failure.stimulus
    # What depends on chance or on earlier calls gives no steady answer to search by.
    if failure.report.message.startswith(("intermittent", "stale state")) or stimulus.timed:
        return {}
    shrinker = _Shrinker(session, failure)
    if not shrinker.still_fails(stimulus):
        return {}
    for name in stimulus.sizes:
        shrinker.lower(name)
    edges, regenerated = shrinker.edges(), shrinker.best
    simpler = shrinker.simplify()
    found = {
        "sizes": regenerated.sizes,
        "edge": "; ".join(edges),
        "inputs": ", ".join(f"{name} is {how}" for name, how in simpler.items()),
        "reproduce": reproduction(
            kernel_name, session.setup, shrinker.best, by_value=not failure.call.finding
        ),
    }
    return {"shrunk": found}


class _Shrinker:
    def __init__(self, session: Session, failure: Trial) -> None:
        self.setup, self.admits, self.best = session.setup, session.admits, failure.stimulus
        self.caller = Caller(session.kernel, session.setup, session.framework, explain=False)
        self.kind = _kind(failure)
        self.budget = Budget(max(_LEAST_SECONDS, session.clock.used))
        # Just past the edge few elements are wrong, and designed data may happen to hide them.
        self._names = {self.best.name, "normal"} if self.best.is_plain else {self.best.name}
        self._passes: set[tuple[int, ...]] = set()

    def still_fails(self, stimulus: Stimulus) -> bool | None:
        """None if that cannot be told, or if it fails in some other way."""
        try:
            trial = self.caller.attempt(stimulus) if self.admits(stimulus) else None
        except (Refusal, UsageError, Unavailable):
            return None
        if trial and not failed(trial.report):
            return False
        return True if trial and _kind(trial) == self.kind else None

    def _fails_at(self, sizes: Binding) -> bool:
        """Makes the probes of the same names at other sizes, and keeps one that fails."""
        if self.budget.spent or not self.setup.allows(sizes) or tuple(sizes.values()) in self._passes:
            return False
        there = replace(self.setup, bindings=[sizes], listed=[], tiles={}, vectors={}, ranges={})
        verdicts = []
        with suppress(Refusal, UsageError):
            for stimulus in itertools.islice(
                (each for each in stimuli(there) if each.name in self._names), len(self._names)
            ):
                verdicts.append(self.still_fails(stimulus))
                if verdicts[-1]:
                    self.best = stimulus
                    return True
        if verdicts and None not in verdicts:
            self._passes.add(tuple(sizes.values()))
        return False

    def lower(self, name: str) -> None:
        """Climbs from the least size, since a fault need not last at all larger ones, and then bisects."""
        if self.setup.listed:
            for sizes in sorted(self.setup.listed, key=work):
                if work(sizes) < work(self.best.sizes) and self._fails_at(sizes):
                    return
            return
        legal = self.setup.legal(name)
        low, high = bisect_left(legal, 1) - 1, bisect_left(legal, self.best.sizes[name])
        climb = [bisect_left(legal, size) for size in (1, *(2**k + 1 for k in range(legal[-1].bit_length())))]
        for index in [index for index in climb if index < high]:
            if index > low and self._fails_at(self.best.sizes | {name: legal[index]}):
                high = index
                break
            low = max(low, index)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self._fails_at(self.best.sizes | {name: legal[middle]}) else (middle, high)
            )

    def edges(self) -> list[str]:
        """The dimensions whose next smaller size was seen to pass, with the others as they now are."""
        found, best = [], self.best
        self.budget = Budget(self.budget.seconds / 4)
        for name, size in best.sizes.items():
            legal = self.setup.legal(name)
            if (index := bisect_left(legal, size) - 1) >= 0 and legal[index]:
                below = best.sizes | {name: legal[index]}
                if not self._fails_at(below) and tuple(below.values()) in self._passes:
                    found.append(f"fails from {name} = {size}, passes at {legal[index]}")
                self.best = best
        return found

    def simplify(self) -> dict[str, str]:
        found = {}
        self.budget = Budget(self.budget.seconds)
        for name, given in self.setup.inputs.items():
            if not (given.is_free and is_float(given.dtype)) or self.best.aliases:
                continue
            array = self.best.arrays[name]
            least, greatest = given.range or (-np.inf, np.inf)
            for how, simpler in _SIMPLER.items():
                with np.errstate(all="ignore"):
                    values = np.asarray(simpler(array.astype(np.float64)))
                if self.budget.spent or (values < least).any() or (values > greatest).any():
                    continue
                tried = replace(self.best, arrays=self.best.arrays | {name: values.astype(array.dtype)})
                if self.still_fails(tried):
                    self.best, found[name] = tried, how
                    break
        return found


def _kind(trial: Trial) -> Verdict:
    """A wrong value and a wrong NaN are one kind of failure. An exception is another."""
    return Verdict.MISMATCH if trial.report.verdict == Verdict.INVALID else trial.report.verdict
