"""Running totals over the tiles of one output."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.reads import read
from pybounds.graph import tiles
from pybounds.graph.tiles import Tile
from pybounds.judge.interval import Elements
from pybounds.judge.verdict import Status

KEPT_FAILURES = 8


@dataclass(frozen=True)
class Element:
    """One element of an output."""

    index: tuple[int, ...]
    actual: float
    exact: float
    low: float
    high: float
    ratio: float
    status: str


@dataclass
class Tally:
    counts: Counter[Status] = field(default_factory=Counter)
    worst: list[Element] = field(default_factory=list)
    """The failures with the greatest ratios, worst first; with none, the one closest to its bound."""
    failing_tiles: list[Tile] = field(default_factory=list)
    failing_box: Tile | None = None
    allowance_sum: float = 0.0
    exact_sum: float = 0.0
    first_unchecked: tuple[int, ...] | None = None

    @property
    def worst_ratio(self) -> float:
        return self.worst[0].ratio if self.worst else -math.inf

    def add(self, tile: Tile, places: Array, elements: Elements, xp: Any) -> float:
        """Counts `elements`, which lie at the flat `places` of `tile`. Returns their worst ratio."""
        status = elements.status
        present = Status(int(status.max()))
        for code in map(Status, range(present + 1)):
            self.counts[code] += int(xp.count_nonzero(status == code.value))
        if present >= Status.MISMATCH:
            self._add_failures(tile, places, elements, xp)
            return self.worst_ratio
        if present > Status.ZERO and self.first_unchecked is None:
            self.first_unchecked = _index(tile, int(places[xp.argmax(status)]))
        return self._consider(tile, places, elements, [int(xp.argmax(elements.ratio))])

    def _consider(self, tile: Tile, places: Array, elements: Elements, chosen: list[int]) -> float:
        """Keeps the `chosen` elements if they are among the worst. Returns the ratio of the last."""
        columns = places, elements.status, elements.actual, elements.exact, elements.low, elements.high
        for at in chosen:
            place, code, actual, exact, low, high, ratio = read(
                *(each[at] for each in (*columns, elements.ratio))
            )
            status = Status(int(code)).name.lower()
            self.worst.append(Element(_index(tile, int(place)), actual, exact, low, high, ratio, status))
        self.worst.sort(key=lambda element: -element.ratio)
        failing = [element for element in self.worst[:KEPT_FAILURES] if element.ratio > 1]
        self.worst = failing or self.worst[:1]
        return ratio

    def _add_failures(self, tile: Tile, places: Array, elements: Elements, xp: Any) -> None:
        self.failing_tiles.append(tile)
        failing = xp.nonzero(elements.status >= Status.MISMATCH.value)[0]
        order = xp.argsort(-elements.ratio[failing], stable=True)[:KEPT_FAILURES]
        self._consider(tile, places, elements, failing[order].tolist())
        rest, box = places[failing], []
        for part in reversed(tile):
            along, rest = rest % (part.stop - part.start), rest // (part.stop - part.start)
            box.append(slice(part.start + int(along.min()), part.start + int(along.max()) + 1))
        both = zip(reversed(box), self.failing_box or reversed(box), strict=True)
        self.failing_box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in both)


def _index(tile: Tile, place: int) -> tuple[int, ...]:
    offsets = np.unravel_index(place, tiles.extent(tile))
    return tuple(part.start + int(offset) for part, offset in zip(tile, offsets, strict=True))
