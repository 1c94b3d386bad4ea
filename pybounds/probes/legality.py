"""What a spec makes of given integers. It is built for each, since it may work them out as it is built."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description, walk
from pybounds.probes.feeds import constant
from pybounds.probes.nodes import evaluated, fixed_value

Build = Callable[[Mapping[str, Array]], Sequence[Description]]
"""The results of the forward spec, on these values of its integer inputs."""


class IntegerPart:
    """The nodes of a graph that depend on no floating-point input."""

    def __init__(self, roots: Sequence[Description]) -> None:
        self.roots, self.nodes = roots, walk(*roots)
        self._whole: set[int] = set()
        for node in self.nodes:
            if all(id(x) in self._whole for x in node.inputs) and (
                node.inputs or not is_float(node.dtype or "")
            ):
                self._whole.add(id(node))

    @cached_property
    def sentinels(self) -> list[float]:
        """Numbers that integers are tested for, such as the one that marks an ignored row."""
        tests = (node for node in self.nodes if id(node) in self._whole and node.traits.flow.compares)
        return sorted(
            {number for node in tests for number in map(constant, node.inputs) if number.is_integer()}
        )

    def lookups(self) -> list[tuple[Array, int]]:
        """The indices of each lookup, but those that stand for none, and the length of what they index."""
        found = []
        for node in self.nodes:
            flow = node.traits.flow
            for at, length in flow.indexes(node).items():
                if id(node.inputs[at]) in self._whole:
                    values, ignored = evaluated(node.inputs[at]), flow.ignored(node)
                    excused = self.sentinels if flow.compares else [] if ignored is None else [ignored]
                    found.append((values[~np.isin(values, excused)], length))
        return found

    def worked_out(self) -> list[Array]:
        """The integer arrays that the graph holds, among them any that were computed as it was built."""
        return [fixed_value(x) for x in self.nodes if id(x) in self._whole and x.array is not None]

    def handed(self) -> list[Array]:
        """What integer work hands to floating-point work, or gives as a result."""
        read = (x for node in self.nodes if id(node) not in self._whole for x in node.inputs)
        wanted = {id(x): x for x in (*read, *self.roots) if id(x) in self._whole and x.constant is None}
        return [evaluated(x) for x in wanted.values()]

    def stays_within(self, least: float, greatest: float) -> bool:
        """Whether no step leaves this range, outside which a kernel's integers wrap around."""
        computed = (evaluated(node) for node in self.nodes if id(node) in self._whole and node.inputs)
        return all(np.all((least <= values) & (values <= greatest)) for values in computed)


class Legality:
    def __init__(self, build: Build, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.build, self.shapes = build, shapes

    def filled(self, numbers: Mapping[str, int]) -> dict[str, Array]:
        return {name: np.full(self.shapes[name], float(number)) for name, number in numbers.items()}

    def part(self, values: Mapping[str, Array]) -> IntegerPart:
        return IntegerPart(self.build(values))

    def holds(self, values: Mapping[str, Array]) -> bool:
        """Whether every index lies inside what it indexes. Few kernels count a negative one from the end."""
        if (found := self._examined(values)) is None:
            return False
        lookups, choices = found
        inside = all(
            np.all(indices < length) and (np.all(indices >= 0) or number in self._stated)
            for number, (indices, length) in enumerate(lookups)
        )
        return inside and all(
            number < len(choices) and choices[number].sum() == count
            for number, count in self._one_hot.items()
        )

    def _examined(self, values: Mapping[str, Array]) -> tuple[list[tuple[Array, int]], list[Array]] | None:
        try:
            part = self.part(values)
            return part.lookups(), part.worked_out()
        except (UsageError, Refusal):
            return None

    @cached_property
    def _at_zero_and_one(self) -> list[tuple[list[tuple[Array, int]], list[Array]]]:
        return [self._examined(self.filled(dict.fromkeys(self.shapes, each))) or ([], []) for each in (0, 1)]

    @cached_property
    def _stated(self) -> set[int]:
        """The lookups whose negative indices the spec itself states."""
        pairs = enumerate(zip(*(lookups for lookups, _ in self._at_zero_and_one), strict=False))
        return {number for number, ((x, _), (y, _)) in pairs if np.any(x < 0) and np.array_equal(x, y)}

    @cached_property
    def _one_hot(self) -> dict[int, int]:
        """The arrays in which indices move ones about, with how many. An index that is not legal has none."""
        pairs = enumerate(zip(*(arrays for _, arrays in self._at_zero_and_one), strict=False))
        moved = ((number, x, y) for number, (x, y) in pairs if x.shape == y.shape and not np.any(x * y))
        counts = {math.prod(shape) for shape in self.shapes.values()} - {0}
        return {
            number: x.sum()
            for number, x, y in moved
            if x.sum() in counts and x.sum() == y.sum() == np.count_nonzero(x)
        }


def farthest(legal: Callable[[int], bool], start: int, limit: int) -> int:
    """How far toward `limit` the legal values run from `start`."""
    if start == limit or legal(limit):
        return limit
    direction, step, found, beyond = int(math.copysign(1, limit - start)), 1, 0, abs(limit - start)
    while beyond - found > 1:
        tried = min(found + step, (found + beyond) // 2)
        found, beyond = (tried, beyond) if legal(start + direction * tried) else (found, tried)
        step *= 4
    return start + direction * found
