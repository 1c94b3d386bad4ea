"""Updates that are combined into an array by index, in any order, as atomics combine them."""

import sys
from typing import Any, Literal, TypedDict

from pybounds.graph.flow import Flow
from pybounds.graph.primitive import Primitive, linear
from pybounds.graph.registry import register
from pybounds.ops.scatter.enclosure import enclose_pick, enclose_product, enclose_sum, scatter_tile
from pybounds.ops.scatter.gradient import pick_gradient, product_gradient, sum_gradient
from pybounds.ops.scatter.probes import indexed_sizes, pick_probes, product_probes, sum_probes, valid_indices
from pybounds.ops.scatter.spec import scattered_shape


class _PickParams(TypedDict):
    keep: Literal["max", "min", "any"]


_SHARED: dict[str, Any] = {
    "operands": range(3, sys.maxsize),
    "shape": scattered_shape,
    "tile": scatter_tile,
    "domain": valid_indices,
    "flow": Flow(indexes=indexed_sizes),
}

register(
    Primitive(
        "scatter_add",
        enclose=enclose_sum,
        theorem="PyBounds.sum_any_order",
        error_model="EM-RED",
        degree=linear,
        gradient=sum_gradient,
        probes=sum_probes,
        **_SHARED,
    ),
    Primitive(
        "scatter_multiply",
        enclose=enclose_product,
        theorem="PyBounds.prod_error",
        error_model="EM-ELEM",
        gradient=product_gradient,
        probes=product_probes,
        **_SHARED,
    ),
    Primitive(
        "scatter_pick",
        params=_PickParams,
        enclose=enclose_pick,
        theorem="PyBounds.sort_error",
        error_model="EM-RED",
        picks=slice(2),
        gradient=pick_gradient,
        probes=pick_probes,
        **_SHARED,
    ),
)
