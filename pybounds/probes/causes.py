"""Why a probe failed, where the reason is not in its values. Each cause is shown by an experiment."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pybounds.arrays.convert import to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.arrays.nested import leaves
from pybounds.errors import Refusal
from pybounds.judge.verdict import Verdict
from pybounds.probes.caller import Caller
from pybounds.probes.repeats import with_rate
from pybounds.probes.stimulus import Stimulus, shown
from pybounds.probes.trial import Call, Trial, assess, call_on, differing, failed, same_bits
from pybounds.probes.views import with_outputs_filled
from pybounds.running.bands import elements, filler

# Shared by all runs, since a kernel's cache outlives any one of them.
_SHIFTS = itertools.cycle(range(1, 2048))


def with_cause(caller: Caller, failure: Trial) -> Trial:
    """The failed trial, with a message if memory, state or chance explains it."""
    if failure.call.finding and not failure.call.raised:
        return failure
    if failure.report.verdict == Verdict.STRUCTURAL_MISMATCH:
        return failure
    message = (
        None if failure.call.raised else next(filter(None, _Experiments(caller, failure).causes()), None)
    )
    if message is None:
        # A loop over one input would not repeat the earlier calls.
        return (
            None if failure.stimulus.earlier and not failure.stimulus.timed else with_rate(caller, failure)
        ) or failure
    trial = failure.failing(failure.report.verdict, message)
    trial.report.hints = []
    return trial


class _Experiments:
    def __init__(self, caller: Caller, failure: Trial) -> None:
        self.caller, self.failure, self.stimulus = caller, failure, failure.stimulus
        self._verdicts: list[tuple[Call, bool]] = [(failure.call, True)]

    def causes(self) -> Iterator[str | None]:
        has_buffers = self.caller.framework.has_buffers
        if has_buffers and not self.stimulus.earlier:
            yield self._cached_by_address()
        yield self._own_cause()
        # In a view, an ignored stride also leads out of bounds, and is the better thing to name.
        if has_buffers and not self.stimulus.views:
            yield self._out_of_bounds()
            yield self._uninitialised()
        yield self._only_some_indices()
        yield self._stale_input()
        yield self._stale_workspace()

    def _call(self, stimulus: Stimulus) -> Call:
        """At addresses that the kernel is unlikely to have seen."""
        moved = replace(stimulus, memory=replace(stimulus.memory, shift=next(_SHIFTS)))
        return self.caller.call(moved, self.failure.expected)

    def _fails(self, made: Call) -> bool:
        for known, verdict in self._verdicts:
            if not (made.finding or known.finding) and same_bits(known.out, made.out):
                return verdict
        trial = assess(self.caller.setup, self.stimulus, self.failure.expected, made, explain=False)
        self._verdicts = [*self._verdicts[:3], (Call(made.out, made.finding), failed(trial.report))]
        return failed(trial.report)

    def _cured(self, wrong: Stimulus, right: Stimulus) -> bool:
        """Whether one always fails and the other never does, in an order that no period would fit."""
        return all(
            self._fails(self._call(wrong if turn == "w" else right)) == (turn == "w") for turn in "rwwrrrww"
        )

    def _matters(self, change: Stimulus) -> bool:
        """Whether the output follows a change that no correct kernel could notice."""
        if same_bits(self.failure.call.out, (changed := self._call(change)).out):
            return False
        turns = [(self.stimulus, self.failure.call), (change, changed)]
        follows = all(
            same_bits(self._call(turns[turn][0]).out, turns[turn][1].out) for turn in (0, 0, 1, 1, 1, 0)
        )
        return follows or self._cured(self.stimulus, change)

    def _with_memory(self, **changes: object) -> Stimulus:
        return replace(self.stimulus, memory=replace(self.stimulus.memory, **changes))  # type: ignore[arg-type]

    def _cached_by_address(self) -> str | None:
        caller, buffers = self.caller, self.failure.call.launch
        if buffers is None:
            return None
        for _ in range(4):
            buffers.refill(buffers.values)
            again = call_on(caller.kernel, caller.setup, self.stimulus, buffers, self.failure.expected)
            if not same_bits(again.out, self.failure.call.out):
                return None
        if any(self._fails(self._call(self.stimulus)) for _ in range(4)) or self._native():
            return None
        return (
            "stale state: the output is wrong at addresses that an earlier call used, and right at new ones"
        )

    def _own_cause(self) -> str | None:
        stimulus = self.stimulus
        if not stimulus.cause or not self._cured(stimulus, stimulus.plain):
            return None
        alone = {name: replace(stimulus, views={name: at}) for name, at in stimulus.views.items()}
        alone |= {name: replace(stimulus, unused={name: mask}) for name, mask in stimulus.unused.items()}
        names = [name for name in alone if len(alone) == 1 or self._fails(self._call(alone[name]))]
        return stimulus.cause.replace("{names}", " or ".join(names) or " and ".join(alone))

    def _out_of_bounds(self) -> str | None:
        bands = [(name, side) for name in self.caller.setup.inputs for side in ("after", "before")] + [
            ("", "after")
        ]
        if not self._matters(self._with_memory(cleared=frozenset(bands))):
            return None
        # Each is left poisoned alone, since one NaN would hide another.
        clean = self._call(self._with_memory(cleared=frozenset(bands)))
        read = [
            f"{'past the end' if side == 'after' else 'before the start'} of {name}"
            if name
            else "outside its own allocation"
            for name, side in bands
            if not same_bits(
                clean.out,
                (made := self._call(self._with_memory(cleared=frozenset(bands) - {(name, side)}))).out,
            )
            and self._fails(made)
        ]
        where = " and ".join(read[:3]) or "around its arguments"
        return f"the kernel reads out of bounds: its output depends on the memory {where}"

    def _uninitialised(self) -> str | None:
        setup, buffers = self.caller.setup, self.failure.call.launch
        fill = "large" if self.stimulus.memory.allocated == "nan" else "nan"
        outs = [name for name, given in setup.inputs.items() if given.role == "out"]
        own = [f"its own {name}" for name in buffers.allocations.uninitialised] if buffers else []
        for names, change in (
            (outs, with_outputs_filled(setup, self.stimulus, fill)),
            (own, self._with_memory(allocated=fill)),
        ):
            if names and self._matters(change):
                where = " or ".join(names[:3])
                if count := self._unwritten(self._call(change), fill):
                    total = elements(self.failure.report.total)
                    return f"the kernel leaves {where} uninitialised: it never writes {count:,} of {total}"
                return (
                    f"the kernel reads uninitialised memory: its output depends on what {where} held before"
                )
        return self._native()

    def _native(self) -> str | None:
        if self._cured(self._with_memory(native="nan"), self._with_memory(native="zero")):
            return "the kernel reads uninitialised memory: its output depends on what a new allocation holds"
        return None

    def _unwritten(self, changed: Call, fill: str) -> int:
        """How many elements of the outputs changed, if each is just what its memory was filled with."""
        before, after = (leaves(made.out) for made in (self.failure.call, changed))
        count = 0
        for one, other in zip(map(to_numpy, before), map(to_numpy, after), strict=False):
            large = (other if fill == "large" else one)[differing(one, other)]
            if (large != filler("large", large.dtype)).any():
                return 0
            count += large.size
        return count

    def _only_some_indices(self) -> str | None:
        """Whether the same values pass with most other lengths, offsets and pages."""
        setup, stimulus = self.caller.setup, self.stimulus
        names = [name for name, given in setup.inputs.items() if given.index_kind]
        if not names or not stimulus.is_plain:
            return None
        passes = 0
        for step in range(1, 6):
            drawn = replace(setup, seed=setup.seed + step).placeholders(stimulus.sizes)
            other = replace(stimulus, arrays=stimulus.arrays | {name: drawn[name] for name in names})
            with suppress(Refusal):
                expected, _ = setup.expected(other.arrays)
                passes += bool(
                    assess(setup, other, expected, self.caller.call(other, expected), explain=False).report
                )
        if passes < 3 or not self._fails(self._call(stimulus)):
            return None
        values = " and ".join(
            f"{name} is {np.array2string(stimulus.arrays[name].ravel(), threshold=8)}" for name in names
        )
        return f"the output is wrong when {values}, and right at most other such values"

    def _stale_workspace(self) -> str | None:
        """Whether the output follows the values of a larger call before it."""
        largest, setup = self.caller.largest, self.caller.setup
        if largest is None or largest.sizes == self.stimulus.sizes:
            return None
        blank = {
            name: np.full_like(largest.arrays[name], np.clip(0, *(given.range or (0, 0))))
            for name, given in setup.inputs.items()
            if given.is_free and is_float(given.dtype)
        }
        after_values, after_blank = (
            replace(self.stimulus.plain, earlier=(replace(largest, arrays=largest.arrays | changed),))
            for changed in ({}, blank)
        )
        if self._cured(after_values, after_blank):
            return f"stale state: the output depends on a call at another shape, {shown(largest.sizes)}"
        return None

    def _stale_input(self) -> str | None:
        """Whether the output ignores an input, and is right for the one of the first call at these sizes."""
        setup, first, stimulus = self.caller.setup, self.caller.first, self.stimulus
        if first is None or first is stimulus or not stimulus.is_plain:
            return None
        for name, given in setup.inputs.items():
            old = first.arrays[name]
            if (
                given.role != "in"
                or not old.size
                or (old == old.flat[0]).all()
                or same_bits(old, stimulus.arrays[name])
            ):
                continue
            stale = replace(stimulus, arrays=stimulus.arrays | {name: old})
            if not same_bits(self._call(stale).out, self.failure.call.out):
                continue
            try:
                if assess(
                    setup, stale, setup.expected(stale.arrays)[0], self.failure.call, explain=False
                ).report:
                    return f"stale state: the output is the right one for the {name} of an earlier call"
            except Refusal:
                continue
        return None
