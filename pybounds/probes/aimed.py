"""Probes aimed at one step of a larger graph. The steps before it deliver its operands, those after it pass
its result on, and every other branch is switched off, so that the bound at the output is nearly its own."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.graph.probing import Probe, Site
from pybounds.probes import steering
from pybounds.probes.factors import Factor
from pybounds.probes.nodes import applied, rescaling, typical
from pybounds.probes.solver import Solver
from pybounds.probes.wiring import Wiring
from pybounds.rules.draws import Rng, full_precision, signs

LARGEST = 2.0**13
"""The largest value that is delivered through other steps, which might overflow on more."""
_LIVE_TERMS, _LIVE_BEHIND_SCORES = 512, 128
"""With so few terms in a sum, the loss of one is far above its bound, even if its operands carry errors."""
_CANCELLING_TERMS = 8
_DEEP_CANCELLATION = 2**12
_INEXACT = (Role.FUNCTION, Role.NORMALISES, Role.MIXES)
_CUT = "operands cut to fewer bits, as TF32 cuts them to 10, or narrow partial sums"


@dataclass(frozen=True)
class Aim:
    """One call. The turns of one probe pass different elements of the step's result on."""

    probe: Probe
    seed: int
    turn: int
    sign: int
    quiet: bool = False
    """Whether the norms on the way pass the result on from below their epsilon."""

    @property
    def name(self) -> str:
        return self.probe.name + f" turn {self.turn + 1}" * (self.turn > 0) + " negated" * (self.sign < 0)


def aims(wiring: Wiring, site: Site, own: Iterable[Probe], quota: int) -> Iterator[Aim]:
    """About `quota` calls for a step, whose op asks for the probes `own`."""
    node, rng, route = site.node, site.rng, wiring.routes.of(site.node)
    flips = (1, -1) if route.has_kink and node.traits.flow.role is Role.CONTRACTS else (1,)
    turns = list(itertools.product(range(len(route.turns())), flips))
    used = 0
    if node.traits.flow.summed and node.inputs[0].size:
        for probe in _product_probes(wiring, site, max(1, quota // len(turns) - 1)):
            seed, used = int(rng.integers(2**32)), used + len(turns)
            yield from (Aim(probe, seed, turn, sign, quiet=True) for turn, sign in turns)
        own = (probe for probe in own if not probe.name.startswith("sparse-b"))
    usable = (probe for probe in own if probe.certifies and probe.values.keys() & site.formats.keys())
    if node.traits.flow.role is Role.CONTRACTS and not all(_arrives_exactly(wiring, x) for x in node.inputs):
        usable = (probe for probe in usable if not _cancels_deeply(node, probe))
    seed = int(rng.integers(2**32))
    for probe, (turn, sign) in zip(itertools.islice(usable, max(0, quota - used)), itertools.cycle(turns)):
        yield Aim(probe, seed, turn, sign)


def _arrives_exactly(wiring: Wiring, node: Description) -> bool:
    return not any(step.traits.flow.role in _INEXACT for step in wiring.feeds.way(node))


def _cancels_deeply(node: Description, probe: Probe) -> bool:
    """Then the least error in an operand swamps the result."""
    flow = node.traits.flow
    operands = [probe.values.get(at, float(at != flow.addend)) for at in range(len(node.inputs))]
    operands = [np.broadcast_to(values, x.shape) for values, x in zip(operands, node.inputs, strict=True)]
    return typical(applied(node, [*map(abs, operands)])) > _DEEP_CANCELLATION * typical(
        applied(node, operands)
    )


def _product_probes(wiring: Wiring, site: Site, most_rounds: int) -> Iterator[Probe]:
    """These stay sharp when their operands arrive with errors, as exact dense ones do not."""
    node, rng, weight = site.node, site.rng, wiring.feeds.weight(site.node)
    if not (settable := [at for at in (1, 0) if at in site.formats]):
        return
    thinned = Factor(node, settable[0] if weight is None else weight)
    other = 1 - thinned.at
    values = full_precision(rng, thinned.count)
    sparse = {thinned.at: thinned.one_each(thinned.spread(rng), values)}
    yield Probe("single-terms", _CUT, sparse | {other: full_precision(rng, site.shape(other))})

    route = wiring.routes.of(node)
    scored = any(
        step.traits.flow.weights or (step.traits.flow.partners and at < 2) for step, at in route.steps
    )
    rounds = min(most_rounds, math.ceil(thinned.length / (_LIVE_BEHIND_SCORES if scored else _LIVE_TERMS)))
    seed = rng.integers(2**32)
    for turn in range(rounds):
        values = {at: signs(rng, site.shape(at)) for at in (0, 1)}
        values[thinned.at] *= thinned.share(np.random.default_rng(seed), turn, rounds)
        name = f"unit-terms-{turn + 1}" if rounds > 1 else "unit-terms"
        yield Probe(name, "a term that is lost, repeated or misplaced, as in a K tail", values, core=not turn)

    fixed = node.inputs[other]
    if node.traits.flow.matrix and not wiring.feeds.names(fixed) and not route.is_plain and fixed.ndim == 2:
        yield from _cancelling(wiring, site, thinned)


def _cancelling(wiring: Wiring, site: Site, free: Factor) -> Iterator[Probe]:
    """Against fixed weights: large terms that cancel in a few sums, and saturate a function in the others.

    What is left in those few sums is mostly the error of the terms, so it shows behind dense layers too.
    """
    fixed, rng, format = Factor(site.node, 1 - free.at), site.rng, site.formats[free.at]
    live = min(_CANCELLING_TERMS, free.length)
    if format is None or live < 2:
        return
    weights = fixed.vectors(Solver(wiring, rng, lambda _, x: x, {}).value(site.node.inputs[fixed.at]))
    for share in (3, 2):
        terms = rng.random((free.count, free.length)).argpartition(live - 1)[:, :live]
        sums = rng.integers(fixed.count, size=(free.count, live - 1))
        null = np.linalg.svd(np.nan_to_num(weights[sums[:, :, None], terms[:, None, :]]))[2][:, -1]
        vectors = np.zeros((free.count, free.length))
        gain = rescaling(weights, 2.0 ** (format.precision // share))
        np.put_along_axis(vectors, terms, null * gain, axis=1)
        yield Probe(
            f"cancelling-terms-{4 - share}", _CUT, {free.at: free.from_vectors(vectors)}, rest="normal"
        )


def solve(
    wiring: Wiring,
    node: Description,
    aim: Aim,
    rng: Rng,
    fit: Callable[[str, Array], Array],
    given: Mapping[str, Array],
) -> Solver:
    """Inputs for one call. `given` are those that must keep their values, such as indices."""
    feeds, route = wiring.feeds, wiring.routes.of(node)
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
        _deliver_linear(solver, node, targets, aim.sign)
    else:
        solver.deliver((node.inputs[at], values) for at, values in targets.items())
    for step, at in route.steps:
        wanted = steering.partners(solver, step, at).items()
        solver.deliver((step.inputs[index], values) for index, values in wanted)
    solver.finish()
    return solver


def _tame(values: Array) -> Array:
    return np.nan_to_num(values).clip(-LARGEST, LARGEST)


def _deliver_linear(solver: Solver, node: Description, targets: Mapping[int, Array], sign: int) -> None:
    """One factor, and the bias, are scaled to give the result the size at which it is best passed on."""
    flow, factors = node.traits.flow, [at for at in (1, 0) if at in targets and at < 2]
    if not factors:
        return
    weight = solver.feeds.weight(node)
    scaled = weight if weight in factors else factors[0]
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
    size = solver.routes.size(node)
    wanted = [(node.inputs[scaled], operands[scaled] * sign * rescaling(applied(node, operands), size))]
    if flow.addend is not None and flow.addend in targets:
        bias = targets[flow.addend]
        wanted.append((node.inputs[flow.addend], bias * sign * rescaling(bias, size / 2)))
    solver.deliver(wanted)


def sparse_everywhere(
    wiring: Wiring, rng: Rng, fit: Callable[[str, Array], Array], given: Mapping[str, Array]
) -> Solver:
    """Every step is live, and each sum over a weight has one term, at full precision."""
    solver = Solver(wiring, rng, fit, given)
    solver.default = steering.sparse
    solver.finish()
    return solver
