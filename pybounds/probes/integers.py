"""Values for integer inputs: only legal ones, but every bit of them and both ends of their range."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.probes.inputs import Input
from pybounds.probes.legality import Build, Legality, farthest
from pybounds.probes.values import limits
from pybounds.rules.draws import Rng, signs

Range = tuple[int, int]

_SMALL, _BYTE = (-2, 2), (-128, 255)
_WIDTHS = (52, 31, 23, 15, 11)
_PACKED_FIELD = 2**16
_MOST_CALLS, _REDRAWS = 24, 4


class Integers:
    """`inputs` are the free ones of the kernel, of every type."""

    def __init__(
        self, build: Build, inputs: Mapping[str, Input], shapes: Mapping[str, tuple[int, ...]], rng: Rng
    ) -> None:
        self.inputs = {name: given for name, given in inputs.items() if not is_float(given.dtype)}
        self._rng, self._legality = rng, Legality(build, {name: shapes[name] for name in self.inputs})
        formats = [get_format(given.dtype) for given in inputs.values() if is_float(given.dtype)]
        self._greatest_float = min((format.max_finite for format in formats), default=math.inf)
        self._ranges = {name: _whole(limits(given.dtype, given.range)) for name, given in self.inputs.items()}
        legal = self._legal_ranges()
        self.indices = [name for name in legal if legal[name][1] < self._ranges[name][1]]
        """The inputs that are too large for something that they index, at the top of their range."""
        self._restricted = {name: ends for name, ends in legal.items() if ends != self._ranges[name]}
        self._ranges |= legal

    def draw(self, name: str, *, small: bool = False) -> Array:
        """`small` values keep sums exact."""
        low, high = self._ranges[name]
        if not (self._is_bounded(name) or name in self._packed):
            return self._between(name, _within((low, high), _SMALL if small else _BYTE))
        drawn = self._between(name, (low, high))
        if self.inputs[name].range is None or high - low <= _BYTE[1]:
            return drawn
        # Every probe meets some edges, since the sharp ones may be the only ones to show a fault there.
        return np.where(
            self._rng.random(drawn.shape) < 0.5, self._rng.choice(edges(low, high), drawn.shape), drawn
        )

    def made_legal(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Fresh values for the inputs that index anything, unless those among `values` are legal."""
        chosen = {name: values[name] for name in self._restricted}
        for _ in range(_REDRAWS):
            if not chosen or self._legality.holds({**{name: values[name] for name in self.inputs}, **chosen}):
                return chosen
            chosen = {name: self.draw(name) for name in self._restricted}
        return self._legality.filled({name: low for name, (low, _) in self._restricted.items()})

    def probes(self, name: str) -> Iterator[tuple[str, str, Array]]:
        """A name, what a failure suggests, and the values."""
        shape, given, (low, high) = self._legality.shapes[name], self.inputs[name], self._ranges[name]
        if not (count := math.prod(shape)) or given.dtype == "bool":
            return
        if self._is_bounded(name):
            least, greatest = limits(given.dtype, given.range)
            marks = [x for x in self._legality.part({}).sentinels if least <= x <= greatest]
            found = np.concatenate([edges(low, high) if given.range else [high, low], marks])
            for call in range(min(_MOST_CALLS, math.ceil(len(found) / count))):
                values, part = self.draw(name).reshape(-1), found[call * count : (call + 1) * count]
                values[self._rng.permutation(count)[: len(part)]] = part
                suggests = "a length or an index at an end of its range, or at the edge of a page or a block"
                yield f"range-edges {call + 1}", suggests, values.reshape(shape)
        elif name not in self._packed and (widest := self._widest(name)):
            yield "all-bits", "high bits of an integer that are ignored", self._between(name, widest)

    def _between(self, name: str, ends: Range) -> Array:
        return np.asarray(self._rng.integers(ends[0], ends[1] + 1, self._legality.shapes[name]), np.float64)

    def _is_bounded(self, name: str) -> bool:
        return self.inputs[name].range is not None or name in self.indices

    def _legal_ranges(self) -> dict[str, Range]:
        """Searches for the ends, so that no way of computing an index needs a rule of its own."""

        def legal(numbers: Mapping[str, int]) -> bool:
            return self._legality.holds(self._legality.filled(numbers))

        def near(number: int) -> dict[str, int]:
            return {name: min(max(number, low), high) for name, (low, high) in self._ranges.items()}

        starts = (start for start in [0, *(2**power for power in range(20))] if legal(near(start)))
        if not self.inputs or (start := next(starts, None)) is None:
            return {}
        # Indices that are added to one another first rise together, so that each gets a share.
        lows, highs = near(start), near(farthest(lambda x: legal(near(x)), start, 2 ** _WIDTHS[0]))
        for name, own in self._ranges.items():
            for ends, limit in zip((lows, highs), own, strict=True):
                ends[name] = farthest(lambda x: legal({**ends, name: x}), ends[name], limit)  # noqa: B023
        return {name: (lows[name], highs[name]) for name in self.inputs}

    @cached_property
    def _packed(self) -> set[str]:
        """Inputs that are only ever read a few bits at a time, so that every probe can fill them."""
        wide = (
            name
            for name, ends in self._ranges.items()
            if not self._is_bounded(name) and ends[1] > _PACKED_FIELD
        )
        return {name for name in wide if self._can_fill(name, self._ranges[name], _PACKED_FIELD)}

    def _widest(self, name: str) -> Range | None:
        tried = dict.fromkeys(_within(self._ranges[name], (-(2**bits), 2**bits - 1)) for bits in _WIDTHS)
        wide = (ends for ends in tried if ends[1] > _BYTE[1])
        return next((ends for ends in wide if self._can_fill(name, ends, self._greatest_float)), None)

    def _can_fill(self, name: str, ends: Range, greatest: float) -> bool:
        """Whether on such values no integer wraps, and floating-point work gets nothing above `greatest`.

        One large value must also be unlike another. Else this is a length, and a kernel may loop up to it.
        """
        others = {
            x: self._between(x, self._ranges[x] if self._is_bounded(x) else _within(self._ranges[x], ends))
            for x in self.inputs
        }
        sign = signs(self._rng, self._legality.shapes[name]) if ends[0] < -ends[1] / 2 else 1
        large = (sign * self._between(name, (ends[1] // 2, ends[1])) for _ in range(2))
        try:
            parts = [self._legality.part(others | {name: values}) for values in large]
            changed = [
                x for x, y in zip(*(part.handed() for part in parts), strict=True) if not np.array_equal(x, y)
            ]
            fits = parts[0].stays_within(*limits(self.inputs[name].dtype, None))
        except (UsageError, Refusal):
            return False
        return fits and bool(changed) and all(np.all(abs(values) <= greatest) for values in changed)


def edges(low: int, high: int) -> Array:
    """Both ends, and then multiples of each power of two, with their neighbours. The coarsest come first."""
    found = [high, low, high - 1, low + 1]
    for power in (2**bits for bits in range(max(-low, high).bit_length(), 1, -1)):
        first_odd, last_odd = -(-low // power) | 1, (high // power - 1) | 1
        found += [count * power + step for count in (first_odd, last_odd) for step in (0, 1, -1)]
    return np.array([value for value in dict.fromkeys([*found, 0]) if low <= value <= high], float)


def _whole(ends: tuple[float, float]) -> Range:
    return int(ends[0]), int(ends[1])


def _within(own: Range, wanted: Range) -> Range:
    low = min(max(own[0], wanted[0]), own[1])
    return low, max(low, min(own[1], wanted[1]))
