"""Block formats, and rounding to codes. The rules are in Bounds/Quantise.lean."""

from typing import TypedDict

from pybounds.errors import Refusal
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.ops.quantisation import quantisers as quantisers
from pybounds.ops.quantisation.dequantize import blocks_tile, dequantized_shape, enclose_dequantize
from pybounds.ops.quantisation.dequantize import dequantize as dequantize
from pybounds.ops.quantisation.probes import dequantize_probes, ordinary_blocks, quantize_probes
from pybounds.ops.quantisation.quantize import Rounding, enclose_quantize
from pybounds.ops.quantisation.quantize import quantize as quantize
from pybounds.rules.operands import first_shape


class _Blocks(TypedDict):
    format: str


class _Codes(_Blocks):
    rounding: Rounding
    limits: tuple[float, float] | None


def _straight_through(back: Backward) -> Gradients:
    """A conversion to a float format passes its gradient on, as in PyTorch."""
    if back.params["limits"] is not None:
        raise Refusal("No gradient is known for quantize to integers or within limits. Use cast and clamp.")
    return (back.grad,)


register(
    Primitive(
        "dequantize",
        operands=1,
        params=_Blocks,
        shape=dequantized_shape,
        enclose=enclose_dequantize,
        theorem="PyBounds.dequantize",
        error_model="EM-DEQ",
        tile=blocks_tile,
        uses_context=True,
        probes=dequantize_probes,
        domain=ordinary_blocks,
        ends_in_store=True,
    ),
    Primitive(
        "quantize",
        operands=1,
        params=_Codes,
        shape=first_shape,
        enclose=enclose_quantize,
        theorem="PyBounds.quantize",
        error_model="EM-DEQ",
        gradient=_straight_through,
        probes=quantize_probes,
        converts=True,
        ends_in_store=True,
        jumps=True,
    ),
)
