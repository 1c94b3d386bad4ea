"""Values for the integer inputs that describe a ragged batch: lengths, cumulative offsets and page tables."""

import math
import zlib
from collections.abc import Iterable, Mapping

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.probes.inputs import Input

_MOST_VARIANTS = 24


def draw_indices(
    name: str, given: Input, sizes: Mapping[str, int], blocks: Iterable[int], seed: int, variant: int
) -> Array:
    """Variant 0 is random, 1 has the longest lengths, 2 the shortest, and the rest go through the edges."""
    shape, (least, most) = given.bound_shape(sizes), _limits(name, given, sizes)
    count, rng = math.prod(shape), np.random.default_rng([seed, variant, zlib.crc32(name.encode())])
    if most > np.iinfo(given.dtype).max:
        raise UsageError(f"{name} is {given.dtype}, which cannot hold {most}.")
    if given.index_kind == "pages":
        values = _pages(name, count, most, rng)
    elif given.index_kind == "offsets":
        values = _offsets(name, count - 1, least, most, _edges(least, most, blocks), rng, variant)
    elif least > most:
        raise UsageError(f"{name} cannot hold lengths from {least} to {most}.")
    elif variant < 3:
        values = (
            np.full(count, [0, most, least][variant]) if variant else rng.integers(least, most + 1, count)
        )
    else:
        values = rng.permutation(
            np.resize(np.roll(_edges(least, most, blocks), (3 - variant) * count), count)
        )
    return values.astype(given.dtype).reshape(shape)


def variants(inputs: Mapping[str, Input], sizes: Mapping[str, int], blocks: Iterable[int]) -> range:
    """Those beyond the typical one that it takes to meet every edge."""
    needed = 0
    for name, given in inputs.items():
        if given.index_kind == "pages":
            needed = max(needed, 3)
        elif given.index_kind:
            at_once = math.prod(given.bound_shape(sizes)) if given.index_kind == "lengths" else 1
            edges = _edges(*_limits(name, given, sizes), blocks)
            needed = max(needed, 3 + math.ceil(len(edges) / max(at_once, 1)))
    return range(1, min(needed, _MOST_VARIANTS))


def _limits(name: str, given: Input, sizes: Mapping[str, int]) -> tuple[int, int]:
    def value(end: int | str) -> int:
        factors = [factor.strip() for factor in str(end).split("*")]
        if unknown := [factor for factor in factors if not factor.isdecimal() and factor not in sizes]:
            raise UsageError(f"The {given.index_kind} of {name} name {unknown[0]!r}, which is no dimension.")
        return math.prod(int(factor) if factor.isdecimal() else sizes[factor] for factor in factors)

    least, most = given.lengths or given.offsets or (0, given.pages)
    return value(least), value(most)


def _edges(least: int, most: int, blocks: Iterable[int]) -> list[int]:
    """Both ends, then whole blocks, then one more and one less than each."""
    whole = sorted({*blocks, *(2**k for k in range(most.bit_length()))} - {0}, reverse=True)
    last = [most // block * block for block in whole]
    near = [block + step for step in (1, -1) for block in whole]
    return [n for n in dict.fromkeys([most, least, *whole, *last, most - 1, *near]) if least <= n <= most]


def _pages(name: str, count: int, pages: int, rng: np.random.Generator) -> Array:
    if count > pages:
        raise UsageError(f"{name} has {count} entries, so they cannot be distinct among {pages} pages.")
    # The last page and the first are always among them.
    ends = list(dict.fromkeys([pages - 1, 0]))[:count]
    between = 1 + rng.choice(max(pages - 2, 0), count - len(ends), replace=False)
    return rng.permutation(np.concatenate([ends, between]))


def _offsets(
    name: str, count: int, least: int, total: int, edges: list[int], rng: np.random.Generator, variant: int
) -> Array:
    spare = total - least * count
    if count < 1 or spare < 0:
        raise UsageError(f"{name} cannot cut {total} into {count} lengths of {least} or more.")
    if variant == 0:
        extra = np.diff([0, *np.sort(rng.integers(0, spare + 1, count - 1)), spare])
    else:
        # All that the edges leave goes to the first sequence or to the last, by turns.
        extra = np.zeros(count, np.int64)
        for index, edge in zip(
            range(count - 1) if variant > 2 else (), np.roll(edges, 3 - variant), strict=False
        ):
            extra[index] = (edge - least) * (edge - least <= spare - extra.sum())
        extra[-1] = spare - extra.sum()
        extra = extra[::-1] if variant % 2 else extra
    return np.concatenate([[0], np.cumsum(least + extra)])
