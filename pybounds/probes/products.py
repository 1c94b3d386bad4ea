"""Probes for a product inside a graph. They stay sharp when its operands arrive with errors, which exact
dense ones do not."""

import math
from collections.abc import Iterator

import numpy as np

from pybounds.graph.description import Description
from pybounds.graph.flow import Role
from pybounds.graph.probing import Probe, Site
from pybounds.probes.factors import Factor
from pybounds.probes.nodes import rescaling
from pybounds.probes.routes import Route
from pybounds.probes.solver import Solver
from pybounds.probes.wiring import Wiring
from pybounds.rules.draws import full_precision, signs

COVERING = "unit-terms"
"""The probes whose names start so share a product's terms out between them."""
_LIVE_TERMS = 512
"""With so few terms in a sum, the loss of one is far above its bound, even if its operands carry errors."""
_SCORE_TERMS = 8
"""A score adds up the errors of many results, so each of those gets this many times fewer terms."""
_FEW_TERMS = 8
_INEXACT = (Role.FUNCTION, Role.NORMALISES, Role.MIXES)
_CUT = "operands cut to fewer bits, as TF32 cuts them to 10, or narrow partial sums"


def arrives_exactly(wiring: Wiring, node: Description) -> bool:
    return not any(step.traits.flow.role in _INEXACT for step in wiring.feeds.way(node))


def product_probes(wiring: Wiring, site: Site, route: Route, most_rounds: int) -> Iterator[Probe]:
    node, rng, weight = site.node, site.rng, wiring.feeds.weight(site.node)
    settable = [at for at in (1, 0) if at in site.formats]
    if not (node.traits.flow.summed and node.inputs[0].size and settable):
        return
    thinned = Factor(node, settable[0] if weight is None else weight)
    other = Factor(node, 1 - thinned.at)

    def single_terms() -> dict[int, np.ndarray]:
        sparse = thinned.one_each(thinned.spread(rng), full_precision(rng, thinned.count))
        return {thinned.at: sparse, other.at: full_precision(rng, other.shape)}

    yield Probe("single-terms", _CUT, single_terms())
    passed = [*wiring.feeds.way(node.inputs[other.at]), *(step for step, _ in route.steps)]
    centred = any(x.traits.flow.role is Role.NORMALISES and x.traits.flow.addend for x in passed)
    if centred and other.length > 4 * _FEW_TERMS:
        # The error of a row's mean grows with the row's mass.
        values = single_terms()
        values[other.at] *= other.share(rng, 0, min(64, other.length // _FEW_TERMS))
        yield Probe("few-terms", _CUT, values)

    scored = any(x.traits.flow.weights or (x.traits.flow.partners and at < 2) for x, at in route.steps)
    live = _LIVE_TERMS // (_SCORE_TERMS * (1 + centred) if scored else 1)
    rounds = min(most_rounds, math.ceil(thinned.length / live))
    seed = rng.integers(2**32)
    for turn in range(rounds):
        values = {at: signs(rng, site.shape(at)) for at in (0, 1)}
        values[thinned.at] *= thinned.share(np.random.default_rng(seed), turn, rounds)
        name = f"{COVERING}-{turn + 1}" if rounds > 1 else COVERING
        yield Probe(name, "a term that is lost, repeated or misplaced, as in a K tail", values, core=not turn)

    if other.is_matrix and not wiring.feeds.names(node.inputs[other.at]) and not route.is_plain:
        yield from _cancelling(wiring, site, thinned)


def _cancelling(wiring: Wiring, site: Site, free: Factor) -> Iterator[Probe]:
    """Against fixed weights: large terms that cancel in a few sums, and saturate a function in the others.

    What is left in those few sums is mostly the error of the terms, so it shows behind dense layers too.
    """
    fixed, rng, format = Factor(site.node, 1 - free.at), site.rng, site.formats[free.at]
    live = min(_FEW_TERMS, free.length)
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
