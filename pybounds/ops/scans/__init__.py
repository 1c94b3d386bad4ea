"""Running sums and products, and `prod`."""

from functools import partial

from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.primitive import Primitive, linear
from pybounds.graph.registry import register
from pybounds.ops.scans.enclosure import enclose_cumprod, enclose_cumsum, enclose_prod, scan_tile
from pybounds.ops.scans.gradient import cumprod_gradient, cumsum_gradient, prod_gradient
from pybounds.ops.scans.probes import cumsum_probes, factor_probes
from pybounds.ops.scans.spec import scanned_shape

_scan = partial(Primitive, operands=1, shape=scanned_shape, tile=scan_tile)
_product = partial(_scan, theorem="PyBounds.prod_error", error_model="EM-ELEM", probes=factor_probes)

register(
    _scan(
        "cumsum",
        enclose=enclose_cumsum,
        theorem="PyBounds.sum_any_order",
        error_model="EM-RED",
        gradient=cumsum_gradient,
        probes=cumsum_probes,
        flow=Flow(Role.CONTRACTS, FIRST),
        degree=linear,
    ),
    _product("cumprod", enclose=enclose_cumprod, gradient=cumprod_gradient),
    _product(
        "prod", shape=partial(scanned_shape, last_only=True), enclose=enclose_prod, gradient=prod_gradient
    ),
)
