"""Probes aimed at one step of a larger graph. The steps before it deliver its operands, those after it pass
its result on, and every other branch is switched off, so that the bound at the output is nearly its own."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.graph.probing import Probe, Site
from pybounds.probes import steering
from pybounds.probes.factors import Factor
from pybounds.probes.nodes import applied, rescaling, typical
from pybounds.probes.products import arrives_exactly, product_probes
from pybounds.probes.routes import Route
from pybounds.probes.solver import Solver
from pybounds.probes.wiring import Wiring
from pybounds.rules.draws import Rng

LARGEST = 2.0**13
"""The largest value that is delivered through other steps, which might overflow on more."""
_DEEP_CANCELLATION = 2**12


@dataclass(frozen=True)
class Aim:
    """One call. The turns of one probe pass different elements of the step's result on."""

    node: Description
    probe: Probe
    route: Route
    seed: int
    turn: int
    sign: int
    quiet: bool = False
    """Whether the norms on the way pass the result on from below their epsilon."""
    part: int = 0
    """Counted from 1, if the result goes several ways."""

    @property
    def name(self) -> str:
        turn = f" turn {self.turn + 1}" * (self.turn > 0) + " negated" * (self.sign < 0)
        return self.probe.name + f" part {self.part}" * (self.part > 0) + turn


def aims(wiring: Wiring, site: Site, own: Iterable[Probe], quota: int) -> Iterator[Aim]:
    """About `quota` calls for a step, whose op asks for the probes `own`."""
    node, rng, flow = site.node, site.rng, site.node.traits.flow
    routes = wiring.routes.of_parts(node) if flow.summed else [wiring.routes.of(node)]
    ways: list[Aim] = []
    for number, route in enumerate(routes, len(routes) > 1):
        flips = (1, -1) if route.has_kink and flow.role is Role.CONTRACTS else (1,)
        seed, turns = int(rng.integers(2**32)), itertools.product(range(len(route.turns())), flips)
        calls = [Aim(node, Probe("", ""), route, seed, turn, sign, part=number) for turn, sign in turns]
        ways += calls
        for probe in product_probes(wiring, site, route, max(1, quota // len(calls) - 1)):
            yield from (replace(call, probe=probe, quiet=True) for call in calls)
            quota -= len(calls) * (route is routes[-1])
    usable = (probe for probe in own if probe.certifies and probe.values.keys() & site.formats.keys())
    if flow.role is Role.CONTRACTS and not all(arrives_exactly(wiring, x) for x in node.inputs):
        usable = (probe for probe in usable if not _cancels_deeply(node, probe))
    for probe, call in zip(itertools.islice(usable, max(0, quota)), itertools.cycle(ways)):
        yield replace(call, probe=probe)


def _cancels_deeply(node: Description, probe: Probe) -> bool:
    """Then the least error in an operand swamps the result."""
    flow = node.traits.flow
    operands = [probe.values.get(at, float(at != flow.addend)) for at in range(len(node.inputs))]
    operands = [np.broadcast_to(values, x.shape) for values, x in zip(operands, node.inputs, strict=True)]
    return typical(applied(node, [*map(abs, operands)])) > _DEEP_CANCELLATION * typical(
        applied(node, operands)
    )


def solve(
    wiring: Wiring,
    aim: Aim,
    rng: Rng,
    fit: Callable[[str, Array], Array],
    given: Mapping[str, Array],
) -> Solver:
    """Inputs for one call. `given` are those that must keep their values, such as indices."""
    feeds, node, route = wiring.feeds, aim.node, aim.route
    targets = {at: np.asarray(x) for at, x in aim.probe.values.items() if feeds.of(node.inputs[at])}
    targets = {at: x if feeds.is_direct(node.inputs[at]) else _tame(x) for at, x in targets.items()}
    own = {feed.name for at in targets if (feed := feeds.of(node.inputs[at])) and feed.direct}
    live = feeds.live([node, *(node.inputs[at] for at in targets), *wiring.routes.poles], route.steps)
    off = {name: fit(name, np.zeros(())) for name in feeds.leaves if name not in live}
    kept = {name: values for name, values in given.items() if name not in own}
    solver = Solver(
        wiring, rng, fit, off | kept, seed=aim.seed, turn=route.turns()[aim.turn], quiet=aim.quiet
    )

    if node.traits.flow.role is Role.CONTRACTS and aim.probe.rest == "exact":
        _deliver_linear(solver, aim, targets)
    else:
        solver.deliver((node.inputs[at], values) for at, values in targets.items())
    for step, at in route.steps:
        wanted = steering.partners(solver, step, at).items()
        solver.deliver((step.inputs[index], values) for index, values in wanted)
    solver.finish()
    return solver


def _tame(values: Array) -> Array:
    return np.nan_to_num(values).clip(-LARGEST, LARGEST)


def _deliver_linear(solver: Solver, aim: Aim, targets: Mapping[int, Array]) -> None:
    """One factor, and the bias, are scaled to give the result the size at which it is best passed on."""
    node, sign = aim.node, aim.sign
    flow, factors = node.traits.flow, [at for at in (1, 0) if at in targets and at < 2]
    if not factors:
        return
    weight = solver.feeds.weight(node)
    scaled = weight if weight in factors else factors[0]
    if flow.summed and weight is None and solver.feeds.is_direct(node.inputs[scaled]) and len(factors) > 1:
        # In a backward pass the other factor depends on this one, so this cannot wait for its size.
        lengths = np.linalg.norm(Factor(node, scaled).vectors(targets[scaled]), axis=1)
        solver.deliver([(node.inputs[scaled], targets[scaled] * sign * rescaling(lengths, 1.0))])
    for at in factors:
        if at != scaled:
            size = steering.best_size(solver, node.inputs[at])
            solver.deliver([(node.inputs[at], targets[at] * rescaling(targets[at], size))])
    solver.deliver((node.inputs[at], targets.get(at, np.ones(()))) for at in flow.gains)
    operands = [
        targets[at] if at == scaled else np.zeros(()) if at == flow.addend else solver.value(operand)
        for at, operand in enumerate(node.inputs)
    ]
    operands[scaled] = np.broadcast_to(operands[scaled], node.inputs[scaled].shape)
    size, part = steering.visible_size(solver, aim.route.start), aim.route.part
    values = operands[scaled] * sign * rescaling(applied(node, operands), size)
    # The rest of the weight is left to give this part's partners.
    solver.deliver(
        [(node.inputs[scaled], values)], None if part is None else Factor(node, scaled).behind(part)
    )
    if flow.addend is not None and flow.addend in targets:
        bias = targets[flow.addend]
        solver.deliver([(node.inputs[flow.addend], bias * sign * rescaling(bias, size / 2))])


def sparse_everywhere(
    wiring: Wiring, rng: Rng, fit: Callable[[str, Array], Array], given: Mapping[str, Array]
) -> Solver:
    """Every step is live, and each sum over a weight has one term, at full precision."""
    solver = Solver(wiring, rng, fit, given)
    solver.default = steering.sparse
    solver.finish()
    return solver
