"""Values for integer inputs: only legal ones, but every bit of them and both ends of their range."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description
from pybounds.probes.feeds import constant
from pybounds.probes.flow import Role
from pybounds.probes.inputs import Input
from pybounds.probes.solver import Solver
from pybounds.probes.traits import flow_of
from pybounds.probes.values import Rng, limits
from pybounds.probes.wiring import Wiring

Range = tuple[int, int]

_SMALL, _BYTE = (-2, 2), (-128, 255)
_LONGEST_AXIS = 2**40
_PACKED_FIELD = 2**16
_MOST_CALLS, _REDRAWS = 24, 4


class Integers:
    """`inputs` are the free ones. `wiring` is of the forward graph: a gradient has its indices built in."""

    def __init__(
        self, wiring: Wiring, inputs: Mapping[str, Input], shapes: Mapping[str, tuple[int, ...]], rng: Rng
    ):
        self.wiring, self.feeds, self.shapes, self.rng = wiring, wiring.feeds, shapes, rng
        self.inputs = {name: given for name, given in inputs.items() if not is_float(given.dtype)}
        self.ranges = {name: _whole(limits(given.dtype, given.range)) for name, given in self.inputs.items()}
        self._lookups = [
            (node, node.inputs[at], length)
            for node in (self.feeds.nodes if self.inputs else ())
            for at, length in flow_of(node).indexes(node).items()
            if (names := self.feeds.names(node.inputs[at])) and names <= self.inputs.keys()
        ]
        self.indices = {name for _, operand, _ in self._lookups for name in self.feeds.names(operand)}
        self._narrow_to_legal()

    def draw(self, name: str, *, small: bool = False) -> Array:
        """`small` values keep sums exact."""
        low, high = self.ranges[name]
        if self._is_bounded(name):
            drawn = self._between(name, low, high)
            if name in self.indices or high - low <= _BYTE[1] or small:
                return drawn
            return np.where(
                self.rng.random(drawn.shape) < 0.5, self.rng.choice(edges(low, high), drawn.shape), drawn
            )
        if name in self._packed:
            return self._between(name, low, high)
        return self._between(name, *_within((low, high), _SMALL if small else _BYTE))

    def made_legal(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """The indices among `values`, or fresh ones if those lie outside what they index."""
        chosen = {name: values[name] for name in self.indices}
        for _ in range(_REDRAWS):
            if self._is_legal(chosen):
                return chosen
            chosen = {name: self.draw(name) for name in sorted(self.indices)}
        return {name: np.full(self.shapes[name], float(self.ranges[name][0])) for name in self.indices}

    def probes(self, name: str) -> Iterator[tuple[str, str, Array]]:
        """A name, what a failure suggests, and the values."""
        shape, (low, high) = self.shapes[name], self.ranges[name]
        if not (count := math.prod(shape)) or self.inputs[name].dtype == "bool":
            return
        if self._is_bounded(name):
            found = edges(low, high) if self.inputs[name].range else np.array([high, low], float)
            found = np.concatenate([found, self._sentinels(name)])
            for call in range(min(_MOST_CALLS, math.ceil(len(found) / count))):
                values = self.draw(name).reshape(-1)
                part = found[call * count : (call + 1) * count]
                values[self.rng.permutation(count)[: len(part)]] = part
                suggests = "a length or an index at the end of its range, or at the edge of a page or a block"
                yield f"range-edges {call + 1}", suggests, values.reshape(shape)
        elif name not in self._packed and not self._is_only_compared(name) and (wide := self._widest(name)):
            yield "all-bits", "high bits of an integer that are ignored", self._between(name, *wide)

    def _between(self, name: str, low: int, high: int) -> Array:
        return np.asarray(self.rng.integers(low, high + 1, self.shapes[name]), np.float64)

    def _is_bounded(self, name: str) -> bool:
        return self.inputs[name].range is not None or (
            name in self.indices and self.ranges[name][1] < self._cap(name)
        )

    def _cap(self, name: str) -> int:
        return min(_LONGEST_AXIS, int(limits(self.inputs[name].dtype, None)[1]))

    def _readers(self, name: str) -> Iterator[Description]:
        """The steps that read an input or a view of it."""
        pending = [self.feeds.leaves[name]] if name in self.feeds.leaves else []
        while pending:
            for user, at in self.feeds.users(pending.pop()):
                if flow_of(user).role is Role.MOVES and at not in flow_of(user).indexes(user):
                    pending.append(user)
                else:
                    yield user

    def _is_only_compared(self, name: str) -> bool:
        """Such an input is a length or a position, and a kernel may well loop up to it."""
        return all(flow_of(user).compares for user in self._readers(name))

    def _sentinels(self, name: str) -> list[float]:
        """Numbers that the spec tests an index for, such as the one that marks an ignored row."""
        low, high = limits(self.inputs[name].dtype, self.inputs[name].range)
        found = {constant(x) for user in self._readers(name) if flow_of(user).compares for x in user.inputs}
        return sorted(each for each in found if low <= each <= high and each.is_integer())

    def _solver(self, values: Mapping[str, Array]) -> Solver:
        return Solver(self.wiring, self.rng, lambda _, chosen: chosen, values)

    def _is_legal(self, values: Mapping[str, Array]) -> bool:
        solver = self._solver(values)
        for node, operand, length in self._lookups:
            try:
                found = solver.value(operand)
            except (UsageError, Refusal):
                return False
            flow = flow_of(node)
            marks = [x for name in self.feeds.names(operand) for x in self._sentinels(name) if flow.compares]
            if not np.all(
                ((found >= 0) & (found < length)) | (found == flow.ignored(node)) | np.isin(found, marks)
            ):
                return False
        return True

    def _narrow_to_legal(self) -> None:
        """Searches for the ends of each index's range, so no way of computing an index needs a rule."""

        def legal(ends: Mapping[str, int]) -> bool:
            return self._is_legal(
                {name: np.full(self.shapes[name], float(end)) for name, end in ends.items()}
            )

        def all_at(value: int) -> dict[str, int]:
            return {
                name: min(max(value, self.ranges[name][0]), self.ranges[name][1]) for name in self.indices
            }

        starts = (start for start in [0, *(2**power for power in range(31))] if legal(all_at(start)))
        if not self.indices or (start := next(starts, None)) is None:
            self.indices = set()
            return
        # Indices that are added to one another first rise together, so that each gets a share.
        lows, highs = all_at(start), all_at(_farthest(lambda x: legal(all_at(x)), start, _LONGEST_AXIS))
        for name in sorted(self.indices):
            low, high = self.ranges[name]
            low = low if self.inputs[name].range else max(low, 0)
            for ends, limit in ((lows, low), (highs, min(high, _LONGEST_AXIS))):
                ends[name] = _farthest(lambda x: legal({**ends, name: x}), ends[name], limit)  # noqa: B023
        self.ranges |= {name: (lows[name], highs[name]) for name in self.indices}

    @cached_property
    def _packed(self) -> set[str]:
        """Inputs that are only ever read a few bits at a time, so that every probe can fill them."""
        wide = (
            name
            for name in self.inputs
            if not self._is_bounded(name) and self.ranges[name][1] > _PACKED_FIELD
        )
        wide = (name for name in wide if not self._is_only_compared(name))
        return {name for name in wide if self._has_result(name, self.ranges[name], _PACKED_FIELD)}

    def _widest(self, name: str) -> Range | None:
        """The widest range, of whole bytes or half bytes, for which the spec has a result."""
        leaves = [leaf.dtype for leaf in self.feeds.nodes if not leaf.inputs and leaf.dtype]
        greatest = min(
            (get_format(dtype).max_finite for dtype in leaves if is_float(dtype)), default=math.inf
        )
        own = self.ranges[name]
        tried = [own, *(_within(own, (-(2**bits), 2**bits - 1)) for bits in (31, 23, 15, 11))]
        return next(
            (r for r in dict.fromkeys(tried) if r[1] > _BYTE[1] and self._has_result(name, r, greatest)), None
        )

    def _has_result(self, name: str, tried: Range, greatest: float) -> bool:
        """Whether integer arithmetic on them wraps nowhere, and hands floats nothing above `greatest`."""
        values = {other: self._between(other, *_within(self.ranges[other], tried)) for other in self.inputs}
        solver, (least, most) = self._solver(values), limits(self.inputs[name].dtype, None)
        whole = {id(node) for node in self.feeds.nodes if not node.inputs and not is_float(node.dtype or "")}
        for node in self.feeds.nodes:
            if node.inputs and all(id(x) in whole for x in node.inputs):
                whole.add(id(node))
        for node in self.feeds.nodes:
            if id(node) in whole and name in self.feeds.names(node):
                try:
                    found = solver.value(node)
                except (UsageError, Refusal):
                    return False
                users = self.feeds.users(node)
                handed = not users or any(id(user) not in whole for user, _ in users)
                if not np.all(
                    (least <= found) & (found <= most) & (abs(found) <= (greatest if handed else math.inf))
                ):
                    return False
        return True


def edges(low: int, high: int) -> Array:
    """Both ends, and then multiples of each power of two, with their neighbours. The coarsest come first."""
    found = [high, low, high - 1, low + 1]
    for power in (2**bits for bits in range(max(-low, high).bit_length(), 1, -1)):
        # The first and the last odd multiple.
        first, last = -(-low // power) | 1, (high // power - 1) | 1
        found += [count * power + step for count in (first, last) for step in (0, 1, -1)]
    return np.array([value for value in dict.fromkeys([*found, 0]) if low <= value <= high], float)


def _whole(ends: tuple[float, float]) -> Range:
    return int(ends[0]), int(ends[1])


def _within(own: Range, wanted: Range) -> Range:
    low = min(max(own[0], wanted[0]), own[1])
    return low, max(low, min(own[1], wanted[1]))


def _farthest(legal: Callable[[int], bool], start: int, limit: int) -> int:
    """How far toward `limit` the legal values run from `start`."""
    direction, step, beyond = 1 if limit >= start else -1, 1, abs(limit - start) + 1
    reached = 0
    while beyond - reached > 1:
        tried = min(reached + step, (reached + beyond) // 2)
        reached, beyond = (tried, beyond) if legal(start + direction * tried) else (reached, tried)
        step *= 4
    return start + direction * reached
