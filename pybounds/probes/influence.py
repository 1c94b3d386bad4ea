"""How far the output moves, in units of its allowance, when one element of a step's result moves by one.

It is an estimate from derivatives, for the report alone.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.probes.feeds import data_operands
from pybounds.probes.nodes import applied, typical
from pybounds.probes.solver import Solver
from pybounds.rules.draws import signs

_NUDGE = 2.0**-20
_ELEMENTWISE = (Role.MULTIPLIES, Role.CHOOSES, Role.FUNCTION)


def influences(
    solver: Solver, steps: Sequence[Description], allowances: Iterable[Array]
) -> Mapping[int, Array]:
    """For those of `steps` that have any, by their `id`. There is an allowance for each output."""
    feeds, after = solver.feeds, {id(step) for step in steps}
    for node in feeds.nodes:
        after |= {id(node)} if any(id(x) in after for x in node.inputs) else set()
    outputs = zip(feeds.roots, allowances, strict=True)
    found = {
        id(root): np.broadcast_to(1 / each, root.shape) for root, each in outputs if np.any(each < np.inf)
    }
    for node in reversed(feeds.nodes):
        for at, operand in enumerate(node.inputs if id(node) in found else ()):
            if (
                id(operand) in after
                and (own := np.nan_to_num(_through(solver, node, at, found[id(node)]), posinf=0)).any()
            ):
                found[id(operand)] = np.maximum(own, found.get(id(operand), 0.0))
    return found


def _through(solver: Solver, node: Description, at: int, seen: Array) -> Array:
    flow, operand = node.traits.flow, node.inputs[at]
    if flow.role in (Role.MOVES, Role.ROUNDS, Role.ADDS) and at not in data_operands(node):
        return np.zeros(())
    if flow.role is Role.MOVES:
        found, start = (
            np.zeros(sum(node.inputs[each].size for each in data_operands(node))),
            sum(x.size for x in node.inputs[:at]),
        )
        np.maximum.at(found, solver.sources(node).ravel(), seen.ravel())
        return found[start : start + operand.size].reshape(operand.shape)
    if flow.role in (Role.ROUNDS, Role.ADDS):
        return _greatest(seen, operand.shape)
    if (
        flow.role in (Role.MULTIPLIES, Role.CONTRACTS)
        and at < 2
        and any(solver.is_off(x) for x in node.inputs[:2] if x is not operand)
    ):
        return np.zeros(())
    operands = [solver.value(x) for x in node.inputs]
    if flow.influence:
        scale = seen.max()
        return flow.influence(node, at, operands, seen / scale) * scale
    if flow.matrix and at < 2 and min(x.ndim for x in operands[:2]) > 1:
        # A sum of fourth powers stands in for the greatest term.
        squares, other = (seen / seen.max()) ** 2, np.square(operands[1 - at]).swapaxes(-1, -2)
        fourth = (squares * squares) @ (other * other) if at == 0 else (other * other) @ (squares * squares)
        return _greatest(fourth, operand.shape) ** 0.25 * seen.max()
    result, nudge = solver.value(node), _NUDGE * (typical(operands[at]) or 1.0)
    slopes: list[Array] = []
    for _ in range(1 if flow.role in _ELEMENTWISE else 2):
        moved = operands[at] + nudge * signs(np.random.default_rng(len(slopes)), operand.shape)
        slopes.append(
            abs(applied(node, [*operands[:at], moved, *operands[at + 1 :]]) - result) / nudge * seen
        )
    if flow.role in _ELEMENTWISE or (operand.shape == node.shape and not flow.summed):
        return _greatest(np.max(slopes, 0), operand.shape)
    # Which element moves which is not known, so all get the mean.
    return np.full(operand.shape, np.sqrt(np.nansum(np.square(slopes)) / (len(slopes) * operand.size)))


def _greatest(values: Array, shape: tuple[int, ...]) -> Array:
    """Over the axes along which an operand of `shape` is broadcast."""
    values = values.max(tuple(range(values.ndim - len(shape))))
    return values.max(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
