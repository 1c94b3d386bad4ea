"""For each role that an op can have: operands that give a wanted result, and ones that pass a result on."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from pybounds.arrays.convert import Array, Values
from pybounds.graph.description import Description
from pybounds.graph.flow import Role, Targets
from pybounds.probes.factors import Factor
from pybounds.probes.feeds import data_operands
from pybounds.probes.nodes import Inverse, applied, rescaling, typical, whole_root, without_bias
from pybounds.probes.routes import BELOW_EPSILON, is_pole
from pybounds.rules.draws import Rng, full_precision, signs

if TYPE_CHECKING:
    from pybounds.probes.solver import Solver

_LARGEST_OFFSET = 2.0**10
"""A larger addend is a mask, which is not to be undone."""
_MOST_SOLVED = 1024


def operands(solver: "Solver", node: Description, result: Array) -> Targets:
    """Targets for the operands of `node`, with which it gives about `result`."""
    flow, feed = node.traits.flow, solver.feeds.of(node)
    assert feed is not None
    at = feed.carrier
    if flow.addend is not None and (
        flow.matrix or not flow.summed
    ):  # A convolution's bias is laid out otherwise.
        result = _less(result, sum(_offset(solver, bias) for bias in node.inputs[flow.addend :][:1]))
    if flow.invert:
        return flow.invert(node, result, solver.rng)
    if flow.role is Role.ADDS:
        others = (
            flow.signs[index] * _offset(solver, x) for index, x in enumerate(node.inputs) if index != at
        )
        return {at: flow.signs[at] * _less(result, sum(others))}
    if flow.role is Role.MULTIPLIES:
        return _scaled(solver, node, at, result)
    if flow.role in (Role.FUNCTION, Role.CHOOSES) and sum(x.constant is None for x in node.inputs) == 1:
        return {at: solver.wiring.once(node, "inverse", lambda: Inverse(node, at))(result)}
    if flow.role is Role.NORMALISES:
        if id(node) in solver.wiring.linear_norms and 0 < typical(result) <= 2 * BELOW_EPSILON:
            return {
                0: result * rescaling(np.ones(1), math.sqrt(node.params["eps"])),
                flow.gains[0]: np.ones(()),
            }
        return {0: result, flow.gains[0]: np.asarray(1 / rescaling(result, 1.0))}
    if flow.summed:
        return _factors(solver, node, result)
    return {index: result for index in data_operands(node) if node.inputs[index].shape == node.shape}


def best_size(solver: "Solver", node: Description) -> float:
    """For a factor, whose size is free since the other factor can make up for it."""
    step = _last_computed(solver, node)
    linear = step is not None and id(step) in solver.wiring.linear_norms
    views = itertools.takewhile(lambda x: x is not step, solver.feeds.way(node))
    # What it is a view of may also be added to a stream that is to stay small.
    sizes = (solver.routes.size(x) for x in [node, *(view.inputs[0] for view in views)])
    return min(*sizes, BELOW_EPSILON if linear else 1.0)


def visible_size(solver: "Solver", node: Description) -> float:
    """For a result: the size that later steps want, unless what is added to it would then hide it."""
    size = solver.routes.size(node)
    for step, at in solver.routes.of(node).steps:
        if (role := step.traits.flow.role) not in (Role.MOVES, Role.ROUNDS, Role.ADDS):
            break
        for addend in (x for index, x in enumerate(step.inputs) if role is Role.ADDS and index != at):
            size = max(size, typical(_offset(solver, addend)))
    return size


def _last_computed(solver: "Solver", node: Description) -> Description | None:
    return next(
        (x for x in solver.feeds.way(node) if x.traits.flow.role not in (Role.MOVES, Role.ROUNDS)), None
    )


def _less(values: Array, offset: Values) -> Array:
    # Subtracting a zero would lose the sign of a negative zero, and copy a weight for nothing.
    return values - offset if np.any(offset) else values


def _offset(solver: "Solver", addend: Description) -> Array:
    """What an addend adds, if that is fixed."""
    if solver.is_off(addend) or solver.open_names(addend):
        return np.zeros(())
    values = solver.value(addend)
    return np.where(abs(values) <= _LARGEST_OFFSET, values, 0.0)


def _scaled(solver: "Solver", node: Description, at: int, result: Array) -> Targets:
    carrier, scale, power = node.inputs[at], node.inputs[1 - at], node.traits.flow.signs[1 - at]
    if scale is carrier:
        return {at: whole_root(result)}
    if solver.open_names(scale) & solver.open_names(carrier):
        solver.deliver([(carrier, result)])
        return {1 - at: np.ones(())}
    solver.deliver([(scale, np.ones(()))])
    values = solver.value(scale)
    # Where the scale is nearly zero, undoing it would swamp the rest.
    size = typical(values) or 1.0
    values = np.where(np.isfinite(values) & (abs(values) > size / 4), values, size)
    return {at: result / values if power > 0 else result * values}


def _factors(solver: "Solver", product: Description, result: Array) -> Targets:
    feeds = solver.feeds
    if (at := feeds.weight(product)) is not None and solver.open_names(product.inputs[at]):
        return _by_weight(solver, Factor(product, at), result)
    for at in (0, 1):
        if _holds_weights(solver, product.inputs[at]):
            factor = Factor(product, at)
            return _by_selection(factor, factor.one_each(_diagonal(factor)), result)
    if all(_is_linear(solver, x) for x in product.inputs[:2]):
        factor = Factor(product, 0)
        return _by_selection(factor, factor.one_each(_diagonal(factor)), result)
    fixed = [at for at in (0, 1) if not solver.open_names(product.inputs[at])]
    if not fixed or not feeds.of(product.inputs[1 - fixed[0]]):
        return {}
    # Only the size can be chosen. One term in each sum at least keeps the error small.
    factor, operands = Factor(product, 1 - fixed[0]), without_bias(product)
    operands[fixed[0]] = solver.value(product.inputs[fixed[0]])
    operands[factor.at] = factor.one_each(factor.spread(solver.rng), full_precision(solver.rng, factor.count))
    return {factor.at: operands[factor.at] * rescaling(applied(product, operands), typical(result))}


def _by_weight(solver: "Solver", weight: Factor, result: Array) -> Targets:
    """With one term in each row of the other factor, the weight holds the result. Else it selects."""
    product, at = weight.product, weight.at
    other, operand = Factor(product, 1 - at), product.inputs[1 - at]
    if solver.open_names(operand) and solver.feeds.of(operand):
        shared = any(len(solver.feeds.users(x)) > 1 for x in [operand, *solver.feeds.way(operand)[:1]])
        size, short = best_size(solver, operand), weight.is_matrix and other.count <= other.length
        if not (short and (shared or weight.count > weight.length)):
            found, scale = (
                _by_selection(weight, weight.one_each(weight.selecting(solver.rng)), result),
                rescaling(result, size),
            )
            return {at: found[at] / scale, 1 - at: found[1 - at] * scale}
        solver.deliver([(operand, other.one_each(other.spread(solver.rng), rescaling(np.ones(1), size)))])
    values = solver.value(operand)
    if not weight.is_matrix:
        return {at: weight.one_each(weight.selecting(solver.rng), rescaling(values, typical(result)))}
    return {at: _solved(solver.rng, weight, np.nan_to_num(other.vectors(values)), weight.results(result))}


def _solved(rng: Rng, weight: Factor, rows: Array, result: Array) -> Array:
    """A weight that takes `rows` to about `result`: to the sizes of its columns, at the least."""
    large = abs(rows) > abs(rows).max(axis=1, keepdims=True) / 8
    if large.sum(axis=1).max() == 1 and min(rows.shape) <= _MOST_SOLVED:
        terms, first = np.unique(large.argmax(axis=1), return_index=True)
        square, vectors = rows[np.ix_(first, terms)], np.zeros((weight.count, weight.length))
        vectors[:, terms] = (np.linalg.pinv(square, 2.0**-8) @ result[first]).T
        return weight.from_vectors(vectors)
    sizes = np.sqrt(np.mean(result**2, axis=0))
    if large.mean() < 1 / 4:
        dense = signs(rng, (weight.count, weight.length))
        return weight.from_vectors(dense * sizes[:, None] * rescaling(rows[:16] @ dense[:16].T, 1.0))
    # Columns that should be equal select the same term, as a query's and its own key's do.
    _, kinds = np.unique(np.cos(np.arange(len(result))) @ result, return_inverse=True)
    return weight.one_each(kinds % weight.length, sizes * rescaling(rows, 1.0))


def _by_selection(factor: Factor, selection: Array, result: Array) -> Targets:
    product, other = factor.product, factor.product.inputs[1 - factor.at]
    operands = without_bias(product)
    operands[factor.at], operands[1 - factor.at] = (
        selection,
        np.arange(1.0, 1 + other.size).reshape(other.shape),
    )
    # Counted from one, so that padding and elements that nothing selects stand out.
    origin = np.rint(applied(product, operands)).astype(np.intp).clip(0, other.size)
    values = np.resize(result, 1 + other.size)
    values[origin] = result
    return {factor.at: selection, 1 - factor.at: values[1:].reshape(other.shape)}


def _holds_weights(solver: "Solver", node: Description) -> bool:
    return (step := _last_computed(solver, node)) is not None and step.traits.flow.weights


def _is_linear(solver: "Solver", node: Description) -> bool:
    """Whether `node` can be given any values, through a weight of its own."""
    step = _last_computed(solver, node)
    while (
        step is not None
        and step.traits.flow.role in (Role.ADDS, Role.MULTIPLIES)
        and (feed := solver.feeds.of(step))
    ):
        if not all(
            solver.feeds.is_direct(x) or not solver.feeds.names(x)
            for x in step.inputs
            if x is not step.inputs[feed.carrier]
        ):
            return False
        step = _last_computed(solver, step.inputs[feed.carrier])
    return step is not None and solver.feeds.weight(step) is not None


def _diagonal(factor: Factor) -> Array:
    """A causal mask leaves each query its own key."""
    return np.arange(factor.count) % factor.length


def partners(solver: "Solver", node: Description, at: int) -> Targets:
    """Targets for the other operands of `node`, with which it passes on the one at `at`."""
    flow = node.traits.flow
    if flow.partners:
        return {index: values for index, values in flow.partners(node, at, solver.rng).items() if index != at}
    if flow.role is Role.MULTIPLIES and node.inputs[0] is not node.inputs[1]:
        return {1 - at: np.ones(())}
    if flow.summed and at < 2 and solver.feeds.weight(node) != 1 - at:
        factor = Factor(node, 1 - at)
        if _holds_weights(solver, node.inputs[1 - at]):
            return {1 - at: factor.one_each(_diagonal(factor))}
    return {}


def activations(solver: "Solver", node: Description) -> Array:
    return full_precision(solver.rng, node.shape) * solver.routes.size(node) / 2


def neutral(solver: "Solver", node: Description, at: int) -> Array:
    """An operand that changes as little as it can: a selection for a weight, and one for a scale."""
    flow = node.traits.flow
    if solver.wiring.is_weight(node, at):
        factor, rng = Factor(node, at), np.random.default_rng([solver.seed, solver.feeds.order[id(node)]])
        size = rescaling(solver.value(node.inputs[1 - at]), visible_size(solver, node))
        return factor.one_each(factor.selecting(rng, solver.turn.get(id(node), 0)), size)
    feed = solver.feeds.of(node)
    if (
        at in flow.gains
        or is_pole(node, at)
        or (flow.role is Role.MULTIPLIES and feed and at != feed.carrier)
    ):
        return np.ones(())
    return activations(solver, node.inputs[at])


def sparse(solver: "Solver", node: Description, at: int) -> Array:
    """As `neutral`, but using every bit and any tap of a window. Small results keep errors from growing."""
    if solver.wiring.is_weight(node, at):
        factor, size = Factor(node, at), min(solver.routes.size(node), 1.0) / 4
        sizes = full_precision(solver.rng, factor.count) * rescaling(solver.value(node.inputs[1 - at]), size)
        return factor.one_each(factor.spread(solver.rng), sizes)
    values = neutral(solver, node, at)
    return values if values.shape else abs(full_precision(solver.rng, node.inputs[at].shape)) * 0.75
