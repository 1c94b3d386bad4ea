"""The indices and the values at the first ranks of each row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import Array, to_numpy
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.choices.ranking import Ranking, RankParams
from pybounds.rules.draws import small_integers
from pybounds.rules.intervals import Ends, between, ends_of
from pybounds.rules.operands import as_read


def _shape(choice: Description) -> Shape:
    x, count = choice.inputs[0].shape, choice.params["count"]
    if not x or not 0 <= (count or 0) <= x[-1]:
        raise UsageError(f"{choice.op}: cannot take {count} elements from each row of the shape {x}.")
    shape = x if count is None else (*x[:-1], count)
    if any(other.shape != shape for other in choice.inputs[1:]):
        raise UsageError(f"{choice.op}: its indices and answers must have the shape {shape}.")
    return shape


def _tile(choice: Description) -> Shape:
    return (*tiles.tile_shape(choice.inputs[0].shape, entire=[-1])[:-1], choice.shape[-1])


def _rows(step: Step, tile: Tile) -> Ends:
    rows = (*tile[:-1], slice(0, step.node.inputs[0].shape[-1]))
    return ends_of(step, as_read(step, 0, step.input(0, rows)))


def _enclose_indices(step: Step, tile: Tile) -> Enclosure:
    ranking = Ranking.of(_rows(step, tile), cast(RankParams, step.params))
    order, sure = ranking.order, ranking.sure
    if len(step.node.inputs) > 1:
        step.rule("PyBounds.topk_admissible")
        order, sure = ranking.judged(to_numpy(step.array(step.raw(1, tile))))
    elif not step.params["ordered"]:
        step.assume("What follows a topk that is not sorted does not depend on the order of its choices.")
    rivals = 0 if sure.all() else step.array(~sure)
    budget = step.rule("PyBounds.argsort_error").bound(rivals=rivals, span=ranking.low.shape[-1])
    return Enclosure(step.array(order), budget)


def _enclose_values(step: Step, tile: Tile) -> Enclosure:
    """Where the kernel's index is known, its value is that element's."""
    x, indices = _rows(step, tile), step.input(1, tile)
    chosen = to_numpy(indices.value).astype(np.int64)
    value, low, high = (np.take_along_axis(part, chosen, axis=-1) for part in (x.value, x.low, x.high))
    if indices.exact and len(step.node.inputs) == 2:
        return between(step, value, low, high)
    ranking = Ranking.of(x, cast(RankParams, step.params))
    unsure, (bottom, top) = to_numpy(step.array(indices.budget)) > 0, ranking.ends
    parts = value, np.where(unsure, bottom, low), np.where(unsure, top, high)
    if len(step.node.inputs) > 2:
        ranks = ranking.ranks_of(to_numpy(step.array(step.raw(2, tile))))
        return between(step, *(np.take_along_axis(part, ranks, axis=-1) for part in parts))
    return between(step, *parts)


def _with_answer(choice: Description, answer: Description) -> Description:
    return replace(choice, inputs=(*choice.inputs, answer))


def _with_listed_values(choice: Description, answer: Description) -> Description:
    """Values alone show the order of an unsorted topk only if its indices do not."""
    known_order = choice.params["ordered"] or len(choice.inputs[1].inputs) > 1
    return choice if known_order else _with_answer(choice, answer)


def _gradient(back: Backward) -> Gradients:
    x, indices = back.inputs[:2]
    total = call("scatter_add", call("broadcast_to", 0.0, x.shape), -1, indices, back.grad)
    return total.using(acc=back.eager_dtype), *[None] * (len(back.inputs) - 1)


def _probes(site: Site) -> Iterator[Probe]:
    shape, rng, format = site.shape(0), site.rng, site.formats.get(0)
    length = shape[-1]
    ranks = rng.permuted(np.broadcast_to(np.arange(length, dtype=np.float64), shape), axis=-1)
    # Steps of a power of two, which a softmax on the way keeps apart and finite.
    spread = (ranks - length // 2) * 2.0 ** (4 - length.bit_length())
    yield Probe("distinct", "a wrong index, or an element that is never looked at", {0: spread}, core=True)
    first = spread * 0 + (-1 if site.node.params["descending"] else 1) * np.arange(length) / length
    yield Probe("best-last", "a tail that is never looked at", {0: first[..., ::-1]}, core=True)
    yield Probe("best-first", "a later block that overwrites the best so far", {0: first})
    for name, side in (("negative", -1), ("positive", 1)):
        yield Probe(
            f"all-{name}", "a search that starts from zero, or padding that wins", {0: spread + 32 * side}
        )
    yield Probe(
        "ties", "an index chosen twice, or a value from another index", {0: small_integers(rng, shape)}
    )
    if format:
        close: Array = 1 + ranks * ulp(np.float64(1), format)
        yield Probe("close", "a comparison in a narrower format", {0: close})


register(
    Primitive(
        "argsort",
        operands=range(1, 3),
        params=RankParams,
        shape=_shape,
        tile=_tile,
        enclose=_enclose_indices,
        theorem="PyBounds.argsort_error",
        error_model="EM-RED",
        answered=_with_answer,
        jumps=True,
        probes=_probes,
    ),
    Primitive(
        "sort",
        operands=range(2, 4),
        params=RankParams,
        shape=_shape,
        tile=_tile,
        enclose=_enclose_values,
        theorem="PyBounds.sort_error",
        error_model="EM-RED",
        picks=slice(1),
        answered=_with_listed_values,
        gradient=_gradient,
    ),
)
