"""Quantisers that give each block of a row its own scale. They are composed from `quantize`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pybounds.arithmetic.formats import get_format
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe
from pybounds.graph.registry import function
from pybounds.ops.quantisation.packing import dequantize_groups
from pybounds.ops.quantisation.quantize import quantize
from pybounds.ops.selection.spec import where


@dataclass(frozen=True)
class _Scheme:
    block: int | None
    """None for a whole row."""
    codes: str
    scales: str | None
    """None if a scale stays in the accumulator's format."""


_SCHEMES = {
    "INT8": _Scheme(None, "int8", None),
    "FP8": _Scheme(None, "e4m3fn", None),
    "Q8_0": _Scheme(32, "int8", "float16"),
    "MXFP8": _Scheme(32, "e4m3fn", "e8m0"),
    "MXFP8_E5M2": _Scheme(32, "e5m2", "e8m0"),
    "MXFP6_E3M2": _Scheme(32, "e3m2", "e8m0"),
    "MXFP6_E2M3": _Scheme(32, "e2m3", "e8m0"),
    "MXFP4": _Scheme(32, "e2m1", "e8m0"),
    "NVFP4": _Scheme(16, "e2m1", "e4m3fn"),
}


class Quantised(NamedTuple):
    codes: Description
    scales: Description


@function
def quantize_blocks(
    x: Any, format: str, *, block: int | None = None, round_up: bool = False, tensor_scale: Any = None
) -> Quantised:
    """The codes of `x`, and a scale for each block of its last axis, from the block's greatest magnitude.

    `block` overrides the format's own size. An MX scale is rounded down, as the specification has it, or with
    `round_up` so that no code saturates. The codes times the scales times `tensor_scale` stand for `x`.
    """
    x, scheme = describe(x), _SCHEMES.get(str(format).upper())
    if scheme is None:
        raise UsageError(f"quantize_blocks: the format is one of {', '.join(_SCHEMES)}, not {format!r}.")
    size = scheme.block or (x.ndim and x.shape[-1]) if block is None else block
    if not (x.ndim and isinstance(size, int) and size > 0) or x.shape[-1] % size:
        raise UsageError(
            f"quantize_blocks: the last axis of shape {x.shape} does not hold whole blocks of {size}."
        )
    if round_up and scheme.scales != "e8m0":
        raise UsageError(f"quantize_blocks: round_up is for the MX formats, not {format}.")
    blocks = x.reshape(*x.shape[:-1], x.shape[-1] // size, size)
    limit = 127 if scheme.codes == "int8" else get_format(scheme.codes).max_finite
    peak = abs(blocks).max(-1, keepdims=True)
    exact = (peak if tensor_scale is None else peak / tensor_scale) / (
        2.0 ** get_format(scheme.codes).max_exponent if scheme.scales == "e8m0" and not round_up else limit
    )
    scales = exact
    if scheme.scales == "e8m0":
        scales = quantize(exact, "e8m0", rounding="up" if round_up else "down", limits=(2.0**-127, 2.0**127))
    elif scheme.scales == "e4m3fn":
        scales = quantize(exact, "e4m3fn", limits=(0, get_format("e4m3fn").max_finite))
    elif scheme.scales:
        scales = quantize(exact, scheme.scales)
    # GGML divides by a scale before it rounds that to float16.
    divisor = exact if scheme.scales == "float16" else scales
    divisor = divisor if tensor_scale is None else divisor * tensor_scale
    codes = quantize(blocks / where(peak == 0, 1, divisor), scheme.codes, limits=(-limit, limit))
    return Quantised(codes.reshape(x.shape), scales.reshape(blocks.shape[:-1]))


@function
def fake_quantize(x: Any, format: str, **options: Any) -> Description:
    """The values that `quantize_blocks` leaves of `x`, for a product that quantises its activations first."""
    values = dequantize_groups(*quantize_blocks(x, format, **options))
    return values if options.get("tensor_scale") is None else values * options["tensor_scale"]
