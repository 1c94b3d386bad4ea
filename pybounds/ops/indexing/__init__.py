"""Slices, and indexing by arrays."""

import sys
from collections.abc import Mapping
from typing import TypedDict

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.probing import Site
from pybounds.graph.registry import register
from pybounds.ops.indexing.enclosure import enclose_slice, enclose_take
from pybounds.ops.indexing.gradient import slice_gradient, take_gradient
from pybounds.ops.indexing.spec import sliced_shape, taken_shape
from pybounds.rules.moves import view_primitive


class _Slice(TypedDict):
    starts: tuple[int, ...]
    steps: tuple[int, ...]


def _indexed(node: Description) -> dict[int, int]:
    return dict(enumerate(node.inputs[0].shape[: len(node.inputs) - 1], 1))


def _valid_indices(site: Site) -> Mapping[int, Array]:
    return {at: site.rng.integers(0, size, site.shape(at)) for at, size in _indexed(site.node).items()}


register(
    view_primitive(
        "slice", params=_Slice, shape=sliced_shape, enclose=enclose_slice, gradient=slice_gradient
    ),
    view_primitive(
        "take",
        operands=range(2, sys.maxsize),
        shape=taken_shape,
        enclose=enclose_take,
        gradient=take_gradient,
        domain=_valid_indices,
        flow=Flow(Role.MOVES, FIRST, indexes=_indexed),
    ),
)
