"""Block formats, and rounding to codes. The rules are in Bounds/Quantise.lean."""

from typing import TypedDict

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
        probes=quantize_probes,
        converts=True,
        ends_in_store=True,
        jumps=True,
    ),
)
