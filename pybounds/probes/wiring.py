"""What is worked out once about a spec's graph, for all of its probes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pybounds.graph.description import Description
from pybounds.probes.factors import Factor
from pybounds.probes.feeds import Feeds
from pybounds.probes.routes import Routes
from pybounds.probes.traits import flow_of

T = TypeVar("T")


class Wiring:
    """`free` names the leaves that a probe may choose."""

    def __init__(self, roots: Sequence[Description], free: Mapping[Description, str]) -> None:
        self.feeds = Feeds(roots, free)
        self.routes = Routes(self.feeds)
        self.fan_in = self._weights()
        """For each input that is a weight, the length of the sums that it is in."""
        self._kept: dict[tuple[int, str], Any] = {}

    def is_weight(self, node: Description, at: int) -> bool:
        feed = self.feeds.of(node.inputs[at])
        return self.feeds.weight(node) == at and feed is not None and feed.name in self.fan_in

    def once(self, node: Description, what: str, compute: Callable[[], T]) -> T:
        if (key := (id(node), what)) not in self._kept:
            self._kept[key] = compute()
        found: T = self._kept[key]
        return found

    def _weights(self) -> dict[str, int]:
        """In a backward pass activations look like weights in some products, but not in all."""
        lengths: dict[str, int] = {}
        activations = set()
        for node in self.feeds.nodes:
            for at in (0, 1) if flow_of(node).summed else ():
                if (feed := self.feeds.of(node.inputs[at])) and feed.direct:
                    if at == self.feeds.weight(node):
                        lengths.setdefault(feed.name, Factor(node, at).length)
                    else:
                        activations.add(feed.name)
        return {name: length for name, length in lengths.items() if name not in activations}
