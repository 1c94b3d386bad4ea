"""What is worked out once about a spec's graph, for all of its probes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pybounds.arithmetic.formats import get_format
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.probes.factors import Factor
from pybounds.probes.feeds import Feeds, cast_format, constant, data_operands
from pybounds.probes.routes import Routes

T = TypeVar("T")

_SINGLE = 24
_HOMOGENEOUS = (Role.MOVES, Role.ROUNDS, Role.ADDS, Role.CONTRACTS)


class Wiring:
    """`free` names the leaves that a probe may choose. `wide` says that tiny values will not underflow."""

    def __init__(
        self, roots: Sequence[Description], free: Mapping[Description, str], *, wide: bool = False
    ) -> None:
        self.feeds = Feeds(roots, free)
        self.routes = Routes(self.feeds)
        self.linear_norms = self._linear_norms() if wide else set()
        """The `id` of each norm whose rows can be made tiny, since nothing fixed is added to them."""
        self.quiet_routes = Routes(self.feeds, self.linear_norms) if self.linear_norms else self.routes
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

    def _linear_norms(self) -> set[int]:
        scalable: set[int] = set()
        for node in self.feeds.nodes:
            flow = node.traits.flow
            if any(get_format(name).precision < _SINGLE for name in filter(None, [cast_format(node)])):
                return set()
            added = [] if flow.addend is None else list(node.inputs[flow.addend :][:1])
            if not node.inputs:
                own = bool(self.feeds.names(node)) or constant(node) == 0
            elif flow.role is Role.MULTIPLIES:
                own = any(id(node.inputs[at]) in scalable for at in data_operands(node))
            elif flow.summed:
                own = self.feeds.weight(node) is not None or any(id(x) in scalable for x in node.inputs[:2])
            else:
                own = flow.role in _HOMOGENEOUS or bool(flow.role is Role.NORMALISES and node.params["eps"])
                added += [node.inputs[at] for at in data_operands(node)]
            if own and all(id(x) in scalable for x in added):
                scalable.add(id(node))
        return {
            id(x) for x in self.feeds.nodes if id(x) in scalable and x.traits.flow.role is Role.NORMALISES
        }

    def _weights(self) -> dict[str, int]:
        """In a backward pass activations look like weights in some products, but not in all."""
        lengths: dict[str, int] = {}
        activations = set()
        for node in self.feeds.nodes:
            for at in (0, 1) if node.traits.flow.summed else ():
                if (feed := self.feeds.of(node.inputs[at])) and feed.direct:
                    if at == self.feeds.weight(node):
                        lengths.setdefault(feed.name, Factor(node, at).length)
                    elif self.feeds.weight(node) is not None:
                        activations.add(feed.name)
        return {name: length for name, length in lengths.items() if name not in activations}
