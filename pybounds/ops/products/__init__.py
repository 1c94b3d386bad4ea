"""Matrix products, plain and scaled."""

from typing import TypedDict

from pybounds.graph.primitive import Primitive, bilinear
from pybounds.graph.registry import register
from pybounds.ops.products.gradient import matmul_gradient
from pybounds.ops.products.plain import enclose_matmul, matmul_corner, matmul_tile, product_shape
from pybounds.ops.products.probes import product_probes, scaled_probes
from pybounds.ops.products.scaled import enclose_scaled, scaled_shape, scaled_tile
from pybounds.rules.contraction import DOT


class _Scales(TypedDict):
    covers: tuple[int, int, int, int]
    """The rows and the columns of `a` that share a scale, then those of `b`."""
    block: int | None


register(
    Primitive(
        "matmul",
        operands=range(2, 4),
        shape=lambda product: product_shape("matmul", *(x.shape for x in product.inputs)),
        enclose=enclose_matmul,
        theorem=DOT,
        error_model="EM-DOT",
        tile=matmul_tile,
        uses_context=True,
        gradient=matmul_gradient,
        probes=product_probes,
        corner=matmul_corner,
        adds=True,
        product=True,
        monotone=True,
        degree=bilinear,
    ),
    Primitive(
        "scaled_matmul",
        operands=range(4, 6),
        params=_Scales,
        shape=scaled_shape,
        enclose=enclose_scaled,
        theorem="PyBounds.scaled_dot_any_order",
        error_model="EM-DOT",
        tile=scaled_tile,
        probes=scaled_probes,
        adds=True,
        product=True,
        degree=lambda degrees: max([sum(degrees[:4]), *degrees[4:]]),
    ),
)
