"""Finds the kernel input that feeds each node of a spec, and what must be live for it to get there."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description, walk
from pybounds.graph.flow import Role

DISTORTION = {
    Role.MOVES: 0,
    Role.ROUNDS: 0,
    Role.ADDS: 1,
    Role.MULTIPLIES: 2,
    Role.CHOOSES: 4,
    Role.FUNCTION: 8,
    Role.NORMALISES: 8,
    Role.CONTRACTS: 8,
    Role.MIXES: 16,
}
"""How much a step of each kind distorts what passes through it. Probes take the way of least distortion."""


@dataclass(frozen=True)
class Feed:
    """The way from the input `name` to a node."""

    name: str
    carrier: int = 0
    """The node's operand that lies on the way."""
    distortion: int = 0
    direct: bool = True
    """Whether only views, casts, and sums and scalings by other inputs lie between, so any value arrives."""
    casts: tuple[str, ...] = ()
    squared: bool = False
    """The node is the square of that, so a probe's values can be met only roughly."""


class Feeds:
    """`free` names the leaves that a probe may choose."""

    def __init__(self, roots: Sequence[Description], free: Mapping[Description, str]) -> None:
        self.roots, self.nodes = roots, walk(*roots)
        self.order = {id(node): index for index, node in enumerate(self.nodes)}
        self.leaves = {name: leaf for leaf, name in free.items() if id(leaf) in self.order}
        self._users: dict[int, list[tuple[Description, int]]] = {key: [] for key in self.order}
        self._names = {id(leaf): frozenset([name]) for name, leaf in self.leaves.items()}
        self._feeds: dict[int, Feed | None] = {id(leaf): Feed(name) for name, leaf in self.leaves.items()}
        for node in self.nodes:
            for at, operand in enumerate(node.inputs):
                self._users[id(operand)].append((node, at))
            if id(node) not in self._names:
                self._names[id(node)] = frozenset().union(*map(self.names, node.inputs))
                self._feeds[id(node)] = self._best_feed(node)

    def of(self, node: Description) -> Feed | None:
        return self._feeds[id(node)]

    def is_direct(self, node: Description) -> bool:
        return bool((feed := self.of(node)) and feed.direct)

    def names(self, node: Description) -> frozenset[str]:
        """The free inputs that `node` depends on."""
        return self._names[id(node)]

    def users(self, node: Description) -> list[tuple[Description, int]]:
        """The steps that read `node`, each with its position among their operands."""
        return self._users[id(node)]

    def way(self, node: Description) -> list[Description]:
        """The steps between `node` and the input that feeds it, `node` first."""
        steps = []
        while node.inputs and (feed := self.of(node)):
            steps.append(node)
            node = node.inputs[feed.carrier]
        return steps

    def weight(self, node: Description) -> int | None:
        """The factor of a product that can be set without touching the other, if the other can vary."""
        if node.traits.flow.summed is None or not all(map(self.names, node.inputs[:2])):
            return None
        feeds = {at: feed for at in (1, 0) if (feed := self.of(node.inputs[at])) and feed.direct}
        return next(
            (at for at, feed in feeds.items() if feed.name not in self.names(node.inputs[1 - at])), None
        )

    def live(
        self, needed: Iterable[Description], through: Sequence[tuple[Description, int]] = ()
    ) -> set[str]:
        """The inputs without which a `needed` node would be zero. The others can switch their branches off.

        Each step in `through` gets the operand at that position from what is needed.
        """
        pending, seen = list(needed), {id(node) for node, _ in through}
        for node, at in through:
            others = [operand for index, operand in self._factors(node).items() if index != at]
            pending += [] if node.traits.flow.role is Role.ADDS else others
        while pending:
            if id(node := pending.pop()) not in seen:
                seen.add(id(node))
                pending += self._factors(node).values()
        return {name for name, leaf in self.leaves.items() if id(leaf) in seen}

    def _factors(self, node: Description) -> dict[int, Description]:
        flow, feed = node.traits.flow, self.of(node)
        if flow.role is Role.ADDS and feed:
            return {feed.carrier: node.inputs[feed.carrier]}
        if flow.role is Role.ROUNDS:
            return {0: node.inputs[0]}
        return {at: operand for at, operand in enumerate(node.inputs) if at != flow.addend}

    def _best_feed(self, node: Description) -> Feed | None:
        found = filter(None, (self._feed_by(node, at) for at in data_operands(node)))
        return min(found, key=lambda feed: (not feed.direct, feed.distortion), default=None)

    def _feed_by(self, node: Description, at: int) -> Feed | None:
        flow, operand = node.traits.flow, node.inputs[at]
        if (feed := self.of(operand)) is None:
            return None
        if operand.shape != node.shape and not (flow.role is Role.MOVES or flow.invert or flow.summed):
            return None
        others = [other for index, other in enumerate(node.inputs) if index != at]
        squared = flow.role is Role.MULTIPLIES and others[0] is operand
        if flow.role in (Role.ADDS, Role.MULTIPLIES):
            direct = not feed.squared and all(x.constant is not None or self.is_direct(x) for x in others)
        else:
            direct = flow.role in (Role.MOVES, Role.ROUNDS) and not others
        if not (direct and feed.direct) and not is_float(self.leaves[feed.name].dtype or ""):
            return None
        return replace(
            feed,
            carrier=at,
            distortion=feed.distortion + DISTORTION[flow.role] + self._behind(node, at),
            direct=direct and feed.direct,
            casts=(*feed.casts, *filter(None, [cast_format(node)])),
            squared=feed.squared or squared,
        )

    def _behind(self, node: Description, at: int) -> int:
        """A product is no nearer to the inputs than its farther factor."""
        if node.traits.flow.summed is None:
            return 0
        other = self.of(node.inputs[1 - at])
        return other.distortion if other else 0


def data_operands(node: Description) -> range:
    return range(len(node.inputs))[node.traits.flow.data or slice(0)]


def cast_format(node: Description) -> str | None:
    return node.params["format"] if node.traits.casts else None


def constant(node: Description) -> float:
    """The number that `node` is, or NaN."""
    return math.nan if node.constant is None else float(node.constant)
