"""Chooses a kernel's inputs together, so that nodes deep in its spec take the values that a probe wants.

Targets travel toward the inputs, each step turning a target for its result into targets for its operands.
The first target to arrive at an element wins, so a solution is only ever as near as the graph allows.
Nothing rests on it: the judge evaluates the inputs that come out, whatever they are.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.probes import steering
from pybounds.probes.feeds import data_operands
from pybounds.probes.nodes import applied, fixed_value, sources
from pybounds.probes.wiring import Wiring
from pybounds.rules.draws import Rng

_MOST_GATHERED = 2**16
"""Up to here, looking each element up costs less than setting up an evaluation."""


@dataclass(frozen=True)
class _Target:
    values: Array
    given: Array | None = None
    """Which elements it asks for; None for all."""

    def over(self, other: "_Target | None") -> "_Target":
        if other is None or self.given is None:
            return self
        given = None if other.given is None else self.given | other.given
        values = np.where(self.given, self.values, other.values)
        return _Target(values, None if given is None or given.all() else given)


class Solver:
    """One choice of inputs. `given` are fixed already, and `fit` gives what an input can really hold.

    Selections depend on `seed` and `turn` alone, so that the turns of one seed share the elements out.
    """

    def __init__(
        self,
        wiring: Wiring,
        rng: Rng,
        fit: Callable[[str, Array], Array],
        given: Mapping[str, Array],
        *,
        seed: int = 0,
        turn: Mapping[int, int] | None = None,
        quiet: bool = False,
    ) -> None:
        self.wiring, self.feeds, self.rng, self.seed, self.turn = wiring, wiring.feeds, rng, seed, turn or {}
        self.routes = wiring.quiet_routes if quiet else wiring.routes
        self.default = steering.neutral
        """What an operand gets if nothing asks for it."""
        self._fit = fit
        self._inputs = {name: _Target(np.asarray(values)) for name, values in given.items()}
        self._values: dict[int, Array] = {}
        self._off: set[int] = set()
        zeros = {name for name, values in given.items() if not np.any(values)}
        for node in self.feeds.nodes if zeros else ():
            if self._is_off(node, zeros):
                self._off.add(id(node))

    def inputs(self, rest: Callable[[str], Array]) -> dict[str, Array]:
        """The inputs that were chosen. Elements that nothing asked for come from `rest`."""
        return {
            name: target.values if target.given is None else target.over(_Target(rest(name))).values
            for name, target in self._inputs.items()
        }

    def open_names(self, node: Description) -> set[str]:
        """The inputs that can still change `node`."""
        if id(node) in self._values or id(node) in self._off:
            return set()
        fixed = (name for name, target in self._inputs.items() if target.given is None)
        return set(self.feeds.names(node)).difference(fixed)

    def is_off(self, node: Description) -> bool:
        return id(node) in self._off

    def deliver(self, targets: Iterable[tuple[Description, Array]], only: Array | None = None) -> None:
        """Steers each node toward its values; or `only` some elements of it, which leaves the others open."""
        pending: dict[int, _Target] = {}
        queue: list[int] = []

        def ask(node: Description, target: _Target) -> None:
            if (index := self.feeds.order[id(node)]) not in pending:
                heapq.heappush(queue, -index)
            pending[index] = pending[index].over(target) if index in pending else target

        for node, values in targets:
            ask(node, _Target(np.broadcast_to(values, node.shape), only))
        while queue:
            node, target = self.feeds.nodes[-queue[0]], pending.pop(-heapq.heappop(queue))
            if node.size and self.feeds.of(node) and self.open_names(node):
                for operand, wanted in self._upstream(node, target):
                    ask(operand, wanted)

    def value(self, node: Description) -> Array:
        """What `node` holds. Inputs that it depends on, and that are still open, get their defaults."""
        pending = [node]
        while pending:
            if self._is_known(step := pending[-1]):
                pending.pop()
            elif waiting := [x for x in step.inputs if not self._is_known(x)]:
                pending += waiting
            else:
                self._fill(step)
                self._values[id(step)] = self._applied(step)
        return self._read(node)

    def sources(self, move: Description) -> Array:
        if indices := [self.value(x) for x in move.inputs[len(data_operands(move)) :]]:
            return sources(move, indices)
        return self.wiring.once(move, "sources", lambda: sources(move))

    def finish(self) -> None:
        """Gives every input that is still open its default."""
        for node in self.feeds.nodes:
            if not self.feeds.is_direct(node) and id(node) not in self._values:
                self._fill(node)

    def _is_known(self, node: Description) -> bool:
        """A view of an input is read afresh, since other views of it may be set later."""
        return (
            id(node) in self._values or id(node) in self._off or not node.inputs or self.feeds.is_direct(node)
        )

    def _read(self, node: Description) -> Array:
        if id(node) in self._off:
            return np.broadcast_to(0.0, node.shape)
        if id(node) in self._values:
            return self._values[id(node)]
        if node.inputs:
            found = self._applied(node)
        elif feed := self.feeds.of(node):
            if feed.name not in self._inputs:
                self.deliver([(node, steering.activations(self, node))])
            found = np.broadcast_to(np.asarray(self._inputs[feed.name].values, np.float64), node.shape)
        else:
            found = fixed_value(node)
        if not self.open_names(node):
            self._values[id(node)] = found
        return found

    def _applied(self, node: Description) -> Array:
        operands = [self._read(x) for x in node.inputs]
        if node.traits.view and len(operands) == 1 and node.inputs[0].size <= _MOST_GATHERED:
            return np.broadcast_to(operands[0], node.inputs[0].shape).reshape(-1)[self.sources(node)]
        return applied(node, operands)

    def _fill(self, node: Description) -> None:
        """The weight comes last, since its size depends on the other factor's."""
        weight = self.feeds.weight(node)
        for at in sorted(range(len(node.inputs)), key=lambda at: at == weight):
            if self.feeds.is_direct(operand := node.inputs[at]) and operand.size and self.open_names(operand):
                self.deliver([(operand, self.default(self, node, at))])

    def _is_off(self, node: Description, zeros: set[str]) -> bool:
        """Whether `node` is zero, whatever the open inputs become."""
        flow, off = node.traits.flow, [id(x) in self._off for x in node.inputs]
        if not node.inputs:
            return bool(self.feeds.names(node) & zeros)
        if flow.role in (Role.MULTIPLIES, Role.CONTRACTS):
            biased = flow.addend is not None and not all(off[flow.addend :][:1])
            return any(off[at] for at in data_operands(node)) and not biased
        return flow.role in (Role.MOVES, Role.ROUNDS, Role.ADDS) and all(
            off[at] for at in data_operands(node)
        )

    def _upstream(self, node: Description, target: _Target) -> Iterable[tuple[Description, _Target]]:
        feed, role = self.feeds.of(node), node.traits.flow.role
        assert feed is not None
        if not node.inputs:
            fitted = _Target(self._fit(feed.name, target.values), target.given)
            self._inputs[feed.name] = (
                self._inputs[feed.name].over(fitted) if feed.name in self._inputs else fitted
            )
            return []
        if role is Role.MOVES:
            return self._unmoved(node, target)
        values, given = target.values, target.given
        if given is not None and role not in (Role.ROUNDS, Role.ADDS, Role.MULTIPLIES):
            values, given = np.where(given, values, self.rng.choice(values[given], node.shape)), None
        found = [(node.inputs[at], x) for at, x in steering.operands(self, node, values).items()]
        return [
            (x, _Target(np.broadcast_to(to, x.shape), given if x.shape == node.shape else None))
            for x, to in found
        ]

    def _unmoved(self, node: Description, target: _Target) -> Iterable[tuple[Description, _Target]]:
        data, origin = [node.inputs[at] for at in data_operands(node)], self.sources(node)
        wanted = ... if target.given is None else target.given
        values, given = (np.zeros(sum(x.size for x in data), kind) for kind in (np.float64, bool))
        values[origin[wanted]], given[origin[wanted]] = target.values[wanted], True
        start = 0
        for operand in data:
            own, start = slice(start, start + operand.size), start + operand.size
            if given[own].any():
                mask = None if given[own].all() else given[own].reshape(operand.shape)
                yield operand, _Target(values[own].reshape(operand.shape), mask)
