"""The sizes at which a kernel is probed: those asked for, and those at the edges of its tiles."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pybounds.errors import UsageError
from pybounds.probes.inputs import is_size

Binding = dict[str, int]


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
    for place in range(max(map(len, sweeps.values()), default=0)):
        yield base | {name: sweep[min(place, len(sweep) - 1)] for name, sweep in sweeps.items()}
