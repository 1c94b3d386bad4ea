"""The way from each step of a spec to an output, and the size at which each node is best seen."""

import itertools
import math
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.probes.feeds import DISTORTION, Feeds, constant, data_operands
from pybounds.probes.nodes import sources

_PLAIN_ARGUMENT = 0.5
"""Every usual activation has a slope well clear of zero at arguments of this size."""
_OUTPUT_SIZE = 4.0
"""Larger than what a residual connection adds to it."""
BELOW_EPSILON = 2.0**-4
"""A norm's results are this small where the squares add little to its epsilon."""
_LEAST_SIZE = 2.0**-40
_SIDE_OPERAND, _ALTERNATIVE = 32, 2**20
_MOST_TURNS, _MOST_PARTS = 8, 6
_LINEAR = (Role.MOVES, Role.ROUNDS, Role.ADDS, Role.MULTIPLIES)


@dataclass(frozen=True)
class Route:
    """The steps that pass a result on, each with the position at which it reads it."""

    steps: list[tuple[Description, int]]
    start: Description
    """The node whose size matters: the result, or the part of it that goes this way."""
    part: Array | None = None
    """Which elements of the result that is, if not all."""

    @property
    def is_plain(self) -> bool:
        """Whether the result arrives as it is, at any size."""
        return all(node.traits.flow.role in _LINEAR for node, _ in self.steps)

    @property
    def is_alternative(self) -> bool:
        """Whether the result belongs to a second formula for some value, which only widens the bound."""
        return any(node.traits.flow.role is Role.ROUNDS and at for node, at in self.steps)

    @property
    def has_kink(self) -> bool:
        """Whether results of one sign may be lost on the way."""
        return any(_is_clamp(node) for node, _ in self.steps)

    def turns(self) -> list[dict[int, int]]:
        """A product with fewer results than operands passes a different part of them on in each turn.

        Each turn holds the number of that part, by the product's `id`.
        """
        products = [(node, node.inputs[at]) for node, at in self.steps if node.traits.flow.summed and at < 2]
        parts = [range(math.ceil(operand.size / max(1, node.size))) for node, operand in products]
        numbers = itertools.islice(itertools.product(*parts), _MOST_TURNS)
        return [{id(node): part for (node, _), part in zip(products, each, strict=True)} for each in numbers]


class Routes:
    """The norms whose `id` is in `linear` pass results on from below their epsilon, where they are linear."""

    def __init__(self, feeds: Feeds, linear: Container[int] = ()) -> None:
        self.feeds, self._linear = feeds, linear
        self._next: dict[int, tuple[Description, int]] = {}
        self._sizes = {id(root): _OUTPUT_SIZE for root in feeds.roots}
        distortions = dict.fromkeys(self._sizes, 0)
        for node in reversed(feeds.nodes):
            if id(node) not in distortions:
                ways = [
                    (distortions[id(user)] + _distortion(user, at), user, at)
                    for user, at in feeds.users(node)
                ]
                distortions[id(node)], user, at = min(ways, key=lambda way: way[0])
                self._next[id(node)] = user, at
                self._sizes[id(node)] = min(self._operand_size(user, at), math.inf if node.inputs else 1.0)

    def of(self, node: Description) -> Route:
        steps, last = [], node
        while id(last) in self._next:
            steps.append(self._next[id(last)])
            last = steps[-1][0]
        return Route(steps, node)

    def of_parts(self, node: Description) -> list[Route]:
        """A route for each part, if the result is read only in parts, as a joint q, k and v is."""
        steps: list[tuple[Description, int]] = []
        last = node
        while len(users := self.feeds.users(last)) == 1 and users[0][0].size == node.size:
            if users[0][0].traits.flow.role not in (Role.MOVES, Role.ROUNDS, Role.ADDS):
                break
            steps, last = [*steps, users[0]], users[0][0]
        cuts = [
            user for user, _ in users if user.traits.view and len(user.inputs) == 1 and user.size < node.size
        ]
        if not 1 < len(cuts) == len(users) <= _MOST_PARTS:
            return [self.of(node)]
        found = []
        for cut in cuts:
            origin = np.arange(node.size)
            for step in (step for step, _ in [*steps, (cut, 0)] if step.traits.view):
                origin = origin[sources(step).ravel()]
            part = np.isin(np.arange(node.size), origin).reshape(node.shape)
            found.append(Route([*steps, (cut, 0), *self.of(cut).steps], cut, part))
        return found

    def size(self, node: Description) -> float:
        """The root mean square at which the steps after `node` are most sensitive to it."""
        return self._sizes[id(node)]

    @cached_property
    def poles(self) -> list[Description]:
        """The nodes that no probe should make zero: divisors, and arguments of roots and logarithms."""
        return [x for node in self.feeds.nodes for at, x in enumerate(node.inputs) if is_pole(node, at)]

    def _takes_any_size(self, node: Description) -> bool:
        roles = (step.traits.flow.role for step, _ in self.of(node).steps)
        return next((role for role in roles if role not in _LINEAR), None) in (
            None,
            Role.CONTRACTS,
            Role.NORMALISES,
        )

    def _operand_size(self, user: Description, at: int) -> float:
        flow, size = user.traits.flow, self.size(user)
        if at == 0 and id(user) in self._linear and self._takes_any_size(user):
            below = min(size, BELOW_EPSILON) * math.sqrt(user.params["eps"])
            return below if below > _LEAST_SIZE else 1.0
        if at == flow.addend:
            return size
        if flow.role is Role.FUNCTION:
            return 1.0 if flow.positive else min(size, _PLAIN_ARGUMENT)
        if flow.role is Role.MULTIPLIES and 0 < (factor := abs(constant(user.inputs[1 - at]))) < math.inf:
            return float((size / factor ** flow.signs[1 - at]) ** flow.signs[at])
        if flow.role is Role.MULTIPLIES or _is_clamp(user):
            return min(size, 1.0)
        return size if flow.role in (*_LINEAR, Role.CHOOSES) else flow.size(user, at)


def is_pole(node: Description, at: int) -> bool:
    flow = node.traits.flow
    return flow.positive or (flow.role is Role.MULTIPLIES and flow.signs[at] < 0)


def _is_clamp(node: Description) -> bool:
    return node.traits.flow.role is Role.CHOOSES and any(math.isfinite(constant(x)) for x in node.inputs)


def _distortion(user: Description, at: int) -> int:
    flow = user.traits.flow
    if flow.role is Role.ROUNDS and at:
        return _ALTERNATIVE
    if at == flow.addend:
        return DISTORTION[Role.ADDS]
    return DISTORTION[flow.role] + _SIDE_OPERAND * (at not in data_operands(user))
