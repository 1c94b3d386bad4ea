"""Which steps of a spec get aimed probes, and how many. Each runs the whole graph, so they are rationed."""

from collections.abc import Sequence

from pybounds.graph.description import Description
from pybounds.probes.wiring import Wiring
from pybounds.rules.draws import Rng

_DEEP = 4
"""From so many products on, dense data in every input shows nothing that aimed probes do not."""
_WORK = 3 * 2**27
"""What the aimed probes of one run may evaluate, in elements, unless each step then has too few."""
_STEP_OVERHEAD = 2**15
_LEAST, _MOST = 1, 8
"""Calls for a step. A product counts twice."""
_SINGLED_OUT = 3
_VALUES, _MOST_DRAWS = 128, 16


class Effort:
    """`forward` is the graph that `wiring` is the gradient of, or else the same."""

    def __init__(self, wiring: Wiring, forward: Wiring) -> None:
        self.steps = _probed(wiring)
        """The steps that have probes of their own, and depend on an input."""
        self.computed = [node for node in self.steps if not wiring.routes.of(node).is_alternative]
        fused = any(_is_buried(forward, node) for node in _probed(forward))
        self.is_deep = fused and sum(bool(node.traits.flow.summed) for node in _probed(forward)) >= _DEEP
        fed = [node for node in self.computed if fused and any(map(wiring.feeds.of, node.inputs))]
        self.aimed = [node for node in fed if self.is_deep or _is_buried(wiring, node)]
        work = sum(node.size + _STEP_OVERHEAD for node in wiring.feeds.nodes)
        self._each = min(_MOST, max(_LEAST, _WORK // (work * max(1, sum(map(_shares, self.aimed))))))

    def quota(self, node: Description) -> int:
        return self._each * _shares(node)

    def sparse_calls(self, *, core: bool) -> int:
        return 1 if core else 2

    def singled_out(self, names: Sequence[str], rng: Rng) -> list[str]:
        """The inputs that each get special values in turn: of a deep graph, the first and some others."""
        if not self.is_deep or len(names) <= _SINGLED_OUT:
            return list(names)
        return [
            names[at] for at in (0, *sorted(1 + rng.choice(len(names) - 1, _SINGLED_OUT - 1, replace=False)))
        ]


def calls_for(elements: int) -> int:
    """How often ordinary data is drawn, so that a small shape meets many values too."""
    return min(_MOST_DRAWS, _VALUES // elements) if elements else 1


def _shares(node: Description) -> int:
    return 2 if node.traits.flow.summed or node.traits.flow.partners else 1


def _probed(wiring: Wiring) -> list[Description]:
    return [
        node
        for node in wiring.feeds.nodes
        if node.inputs and node.primitive.probes and node.size and wiring.feeds.names(node)
    ]


def _is_buried(wiring: Wiring, node: Description) -> bool:
    """Whether other steps stand between the inputs and this one, or between it and the output."""
    feeds = [wiring.feeds.of(operand) for operand in node.inputs]
    return any(feeds) and (
        any(feed and not feed.direct for feed in feeds) or not wiring.routes.of(node).is_plain
    )
