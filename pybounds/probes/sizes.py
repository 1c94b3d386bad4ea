"""The sizes at which a kernel is probed: those asked for, the edges of its tiles, and a ladder."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.probes.inputs import is_size

Binding = dict[str, int]

# The size that a `Between` gets every probe at, by how many there are. Primes leave a tail after any tile.
_TYPICAL = {1: 1031, 2: 131, 3: 67}
_SEEDED_PAIRS = 6


@dataclass(frozen=True)
class Between:
    """Every size from `least` to `most`, in steps of `step`, is legal. Probes pick the telling ones."""

    least: int
    most: int
    step: int = 1

    def __post_init__(self) -> None:
        if (
            not all(map(is_size, (self.least, self.most, self.step)))
            or not self.step
            or self.least > self.most
        ):
            raise UsageError(f"Between takes integers with 0 <= least <= most, and step >= 1, not {self}.")

    @property
    def sizes(self) -> range:
        return range(self.least, self.most + 1, self.step)


def work(sizes: Binding) -> int:
    return math.prod(sizes.values())


def at_least(legal: Sequence[int], size: int) -> int:
    """The first of the ascending sizes `legal` that is `size` or more, or else the last."""
    return legal[min(bisect_left(legal, size), len(legal) - 1)]


def split_ranges(given: Any, names: Sequence[str]) -> tuple[Any, dict[str, Between]]:
    """`sizes=` with a typical size for each `Between`, and those by name."""
    given = dict.fromkeys(names, given) if isinstance(given, Between) else given
    if not isinstance(given, Mapping):
        return given, {}
    ranges = {name: each for name, each in given.items() if isinstance(each, Between)}
    typical = _TYPICAL.get(len(ranges), 17)
    return {**given, **{name: at_least(each.sizes, typical) for name, each in ranges.items()}}, ranges


def by_name(keyword: str, given: Any, names: Sequence[str], *, least: int) -> dict[str, tuple[int, ...]]:
    """`sizes=`, `tiles=` or `vector=` as sizes for each name. One number stands for every name."""
    if given is None:
        return {}
    if not names:
        raise UsageError(f'{keyword}= needs named dimensions in the inputs, such as ("M", "K").')
    if is_size(given):
        given = dict.fromkeys(names, given)
    if not isinstance(given, Mapping):
        raise UsageError(f'{keyword}= maps names to sizes, such as {{"K": 64}}, not {given!r}.')
    found = {}
    for name, listed in given.items():
        if name not in names:
            raise UsageError(f"{keyword}= names {name!r}, but the inputs' dimensions are {', '.join(names)}.")
        sizes = tuple(listed) if isinstance(listed, Iterable) else (listed,)
        if not sizes or not all(is_size(size) and size >= least for size in sizes):
            raise UsageError(f"{keyword}[{name!r}] must be integers of {least} or more, not {listed!r}.")
        found[name] = tuple(map(int, sizes))
    return found


def requested(
    names: Sequence[str], sizes: Mapping[str, Sequence[int]], blocks: Mapping[str, Sequence[int]]
) -> list[Binding]:
    """Every combination of the sizes asked for. A name with only a tile gets two tiles and a tail."""
    if unbound := [name for name in names if name not in sizes and name not in blocks]:
        raise UsageError(f"The dimension {unbound[0]!r} has no size. Pass sizes={{{unbound[0]!r}: [...]}}.")
    choices = [sizes.get(name) or [2 * max(blocks[name]) + 1] for name in names]
    return [dict(zip(names, chosen, strict=True)) for chosen in itertools.product(*choices)]


def listed(bindings: Sequence[Any], names: Sequence[str]) -> list[Binding]:
    """`sizes=` as a list, for dimensions that depend on each other."""
    if not bindings or not all(
        isinstance(each, Mapping) and each.keys() == set(names) and all(map(is_size, each.values()))
        for each in bindings
    ):
        raise UsageError(
            f'sizes= maps names to sizes, such as {{"K": 64}}, or is a list of such maps, each with one '
            f"size for every dimension ({', '.join(names) or 'the inputs name none'}), not {bindings!r}."
        )
    return [{name: int(each[name]) for name in names} for each in bindings]


def edges(
    base: Binding, tiles: Mapping[str, Sequence[int]], vectors: Mapping[str, Sequence[int]]
) -> Iterator[Binding]:
    """Each tiled dimension alone at each edge, zero included; then all of them at an edge together."""
    sweeps = {}
    for name in dict.fromkeys([*tiles, *vectors]):
        around = [
            block + step for block in [*tiles.get(name, ()), *vectors.get(name, ())] for step in (-1, 0, 1)
        ]
        twice = [2 * tile + step for tile in tiles.get(name, ()) for step in (0, 1)]
        sweeps[name] = sorted({1, *around, *twice} - {0})
        yield from (base | {name: size} for size in [*sweeps[name], 0])
    for index in range(max(map(len, sweeps.values()), default=0)):
        yield base | {name: sweep[min(index, len(sweep) - 1)] for name, sweep in sweeps.items()}


def rungs(legal: Sequence[int], rng: np.random.Generator) -> list[int]:
    """Both ends, each power of two and its neighbours, and one seeded size between each two powers."""
    found = {0, len(legal) - 1}
    for k in range(legal[-1].bit_length()):
        at, above, stop = (bisect_left(legal, size) for size in (2**k, 2**k + 1, 2 ** (k + 1)))
        found |= {at - 1, at, above}
        if above + 2 < stop:
            found.add(int(rng.integers(above + 1, stop - 1)))
    return [legal[index] for index in sorted(found) if 0 <= index < len(legal)]


def ladder(base: Binding, legal: Mapping[str, Sequence[int]], seed: int, most_work: int) -> Iterator[Binding]:
    """Each dimension of `legal` alone on its rungs; then each two together, while the product of all the
    sizes stays within `most_work`."""
    rng = np.random.default_rng(seed)
    steps = {name: rungs(sizes, rng) for name, sizes in legal.items()}
    for name, sizes in steps.items():
        yield from (base | {name: size} for size in sizes)
    for pair in itertools.combinations(steps, 2):
        first, second = (steps[name] for name in pair)
        tops = (max(first[-1], second[-1]) - 1).bit_length()
        chosen = [(at_least(first, 2**k + 1), at_least(second, 2**k + 1)) for k in range(3, tops)]
        chosen += itertools.product((at_least(first, 1), first[-1]), (at_least(second, 1), second[-1]))
        chosen += [(int(rng.choice(first)), int(rng.choice(second))) for _ in range(_SEEDED_PAIRS)]
        for both in chosen:
            if work(binding := base | dict(zip(pair, both, strict=True))) <= most_work:
                yield binding
