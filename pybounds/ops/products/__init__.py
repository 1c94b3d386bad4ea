"""Matrix products, plain and scaled."""

from typing import TypedDict

from pybounds.graph.description import Description
from pybounds.graph.flow import Flow, Role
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


def _summed_axes(node: Description, operand: int) -> tuple[int, ...]:
    return (max(0, node.inputs[operand].ndim - 1 - operand),)


def _multiply_adds(product: Description) -> int:
    return product.size * product.inputs[0].shape[-1]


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
        flow=Flow(Role.CONTRACTS, slice(2), addend=2, summed=_summed_axes, matrix=True),
        corner=matmul_corner,
        adds=True,
        product=True,
        multiply_adds=_multiply_adds,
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
        flow=Flow(Role.CONTRACTS, slice(2), addend=4, gains=(2, 3), summed=_summed_axes),
        adds=True,
        product=True,
        multiply_adds=_multiply_adds,
        degree=lambda degrees: max([sum(degrees[:4]), *degrees[4:]]),
    ),
)
