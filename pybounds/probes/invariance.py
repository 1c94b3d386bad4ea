"""Batch invariance: a row's bits do not depend on the batch's size, on its index, or on the other rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.arrays.nested import named_leaves
from pybounds.errors import UsageError
from pybounds.judge.verdict import Verdict
from pybounds.probes.plan import Planner
from pybounds.probes.schedule import smallest
from pybounds.probes.session import Session
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Binding, rungs
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, differing

_CALLS_PER_SIZE = 4


def batches(setup: Setup) -> Iterator[Stimulus]:
    """Each is judged as any probe is, and then goes to `compare_rows`."""
    for name in setup.invariant:
        for others in _settings(setup, name):
            ordinary = Planner(setup, others | {name: _legal(setup, name, others)[-1]}).ordinary()
            ordinary = replace(ordinary, suggests="batch variance", certifies=False, invariant=name)
            yield replace(ordinary, name=f"invariance in {name}")
            yield replace(
                _cancelling(setup, ordinary, name), name=f"invariance in {name} of sums that cancel"
            )


def compare_rows(session: Session, whole: Trial) -> Trial:
    """Fails a batch that has passed if its rows have other bits in other company."""
    name, sizes = whole.stimulus.invariant, whole.stimulus.sizes
    if not name:
        return whole
    legal = [*(size for size in _legal(session.setup, name, sizes) if size < sizes[name]), sizes[name]]
    message = next(filter(None, _Batch(session, name, legal, whole).differences()), None)
    return whole.failing(Verdict.MISMATCH, f"not invariant in {name}: {message}") if message else whole


def _legal(setup: Setup, name: str, others: Binding) -> list[int]:
    legal = [size for size in setup.legal(name) if size]
    legal = [size for size in legal if setup.allows(others | {name: size})] if setup.listed else legal
    # To declare invariance is to allow some other size, and a row alone is the least that can be.
    return legal if len(legal) > 1 else sorted({1, *legal})


def _settings(setup: Setup, name: str) -> list[Binding]:
    """The sizes of the other dimensions: those asked for, since a split may be chosen by them too."""
    found = [sizes | {name: 0} for sizes in setup.bindings if all(sizes.values())] or [smallest(setup)]
    return [sizes for index, sizes in enumerate(found) if sizes not in found[:index]]


def _cancelling(setup: Setup, ordinary: Stimulus, name: str) -> Stimulus:
    """Data whose dot products are all rounding error, so that another order shows even in a 16-bit output.

    The second half of a row is minus its first half, and the other inputs repeat theirs.
    """
    arrays = dict(ordinary.arrays)
    free = {
        key: given
        for key, given in setup.inputs.items()
        if given.is_free and is_float(given.dtype) and not given.range
    }
    rows = next(
        (key for key, given in free.items() if name in given.shape[:-1] and given.shape[-1] != name), None
    )
    if rows is None:
        return ordinary
    length = arrays[rows].shape[-1]
    half = length // 2
    for key, given in free.items():
        arrays[key] = arrays[key].copy()
        for axis in (
            at for at, size in enumerate(arrays[key].shape) if size == length and given.shape[at] != name
        ):
            along = np.moveaxis(arrays[key], axis, 0)
            along[half : 2 * half] = -along[:half] if key == rows else along[:half]
            along[2 * half :] = 0
    return replace(ordinary, arrays=arrays)


class _Batch:
    def __init__(self, session: Session, name: str, legal: Sequence[int], whole: Trial) -> None:
        self.session, self.setup, self.name, self.legal, self.whole = (
            session,
            session.setup,
            name,
            legal,
            whole,
        )
        self.size, self.rng = legal[-1], np.random.default_rng(session.setup.seed)
        self.axes = self._output_axes()
        self.outputs = self._by_output(whole.call.out, whole.expected)

    def _output_axes(self) -> dict[str, int]:
        """For each output that has a row for each of the batch, the axis of those."""
        longer = self.setup.placeholders(self.whole.stimulus.sizes | {self.name: self.size - 1 or 2})
        before, after = named_leaves(self.whole.expected), named_leaves(self.setup.expected(longer)[0])
        axes = {}
        for key in before:
            shapes = enumerate(zip(before[key].shape, after[key].shape, strict=False))
            moved = [axis for axis, (one, other) in shapes if one != other]
            if len(moved) == 1 and before[key].shape[moved[0]] == self.size:
                axes[key] = moved[0]
        if not axes:
            raise UsageError(f"invariant={self.name!r} needs an output with one axis of that size.")
        return axes

    def _by_output(self, out: object, expected: object) -> dict[str, Array]:
        """Those outputs, under the spec's names, with the batch first."""
        found, wanted = named_leaves(out), named_leaves(expected)
        found = found if wanted.keys() <= found.keys() else dict(zip(wanted, found.values(), strict=False))
        return {key: np.moveaxis(to_numpy(found[key]), axis, 0) for key, axis in self.axes.items()}

    def differences(self) -> Iterator[str | None]:
        rows = np.arange(self.size)
        if found := self._differs(rows):
            yield f"the same call twice gives different bits ({found})"
        if found := self._differs(np.roll(rows, 1)) or self._differs(self.rng.permutation(rows)):
            yield f"a row's bits change with its index in the batch ({found})"
        for scale in (2.0**4, 0.0):
            kept = self.rng.permutation(rows)[: (self.size + 1) // 2]
            if found := self._differs(rows, kept, scale):
                yield f"a row's bits change with the values of the other rows ({found})"
        sizes = self.legal if len(self.legal) <= 32 else rungs(self.legal, self.rng)
        same = self.size
        for size in reversed(sizes[:-1]):
            if found := self._at_size(size):
                yield self._edge(size, same, found)
            same = size

    def _at_size(self, size: int) -> str | None:
        shuffled = self.rng.permutation(self.size)
        starts = range(0, self.size - size + 1, size)[:_CALLS_PER_SIZE]
        return next(filter(None, (self._differs(shuffled[start : start + size]) for start in starts)), None)

    def _edge(self, differs: int, same: int, found: str) -> str:
        low, high = self.legal.index(differs), self.legal.index(same)
        while high - low > 1:
            if there := self._at_size(self.legal[middle := (low + high) // 2]):
                low, found = middle, there
            else:
                high = middle
        sizes = f"{self.name} = {self.legal[low]} and {self.name} = {self.legal[high]}"
        return f"a row's bits change with the size of the batch, between {sizes} ({found})"

    def _differs(self, rows: Array, kept: Array | None = None, scale: float = 1.0) -> str | None:
        """Calls the kernel on those rows. With `kept`, the others are scaled, and are not compared."""
        stimulus = self.whole.stimulus
        arrays = {key: self._taken(key, rows, kept, scale) for key in self.setup.inputs}
        stimulus = replace(stimulus, sizes=stimulus.sizes | {self.name: len(rows)}, arrays=arrays)
        if not self.session.admits(stimulus):
            return None
        made = self.session.call(stimulus, self.whole.expected)
        if made.finding:
            return f"at {self.name} = {len(rows)}, {made.finding.message}"
        compared = slice(None) if kept is None else kept
        for key, array in self._by_output(made.out, self.whole.expected).items():
            before = self.outputs[key][rows]
            if array.shape != before.shape:
                return f"{key} has the wrong shape at {self.name} = {len(rows)}"
            before, after = before[compared], array[compared]
            if (changed := differing(before, after)).any():
                return f"{key} has {float(before[changed][0])!r} against {float(after[changed][0])!r}"
        return None

    def _taken(self, key: str, rows: Array, kept: Array | None, scale: float) -> Array:
        given, array = self.setup.inputs[key], self.whole.stimulus.arrays[key]
        for axis in (at for at, size in enumerate(given.shape) if size == self.name):
            array = array.take(rows, axis)
            if kept is not None and given.is_free and is_float(given.dtype):
                along, others = np.moveaxis(array, axis, 0), np.setdiff1d(rows, kept)
                along[others] = np.clip(
                    along[others].astype(np.float64) * scale, *(given.range or (-256, 256))
                )
        return array
