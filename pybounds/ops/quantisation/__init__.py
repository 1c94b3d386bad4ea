"""Block formats, and rounding to codes. The rules are in Bounds/Quantise.lean."""

from pybounds.ops.quantisation.dequantize import dequantize as dequantize
from pybounds.ops.quantisation.quantize import quantize as quantize
