"""The values that quantised blocks stand for."""

from typing import Any

from pybounds.arithmetic.outward import Outward
from pybounds.arithmetic.rounding import representable
from pybounds.arrays.convert import Array, Values
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.quantisation.blocks import BlockFormat, Bytes, Fields
from pybounds.ops.quantisation.layouts import BLOCK_FORMATS, block_format_name
from pybounds.rules.expansion import expansion_units, largest_inner, narrow_format
from pybounds.rules.specials import choose, of_polynomial, unknown, within_range


@function
def dequantize(blocks: Any, format: Any) -> Description:
    """The values of the bytes `blocks`, whose last axis holds whole blocks of `format`, as in a GGUF file."""
    return node("dequantize", [blocks], format=block_format_name(format))


def dequantized_shape(step: Description) -> Shape:
    (blocks,), name = step.inputs, step.params["format"]
    layout = BLOCK_FORMATS[block_format_name(name)]
    if blocks.dtype not in ("uint8", "int8"):
        raise UsageError(f"dequantize takes bytes, as uint8, not {blocks.dtype or 'computed values'}.")
    if not blocks.ndim or blocks.shape[-1] % layout.size:
        raise UsageError(
            f"dequantize: the last axis of shape {blocks.shape} does not hold whole {name} blocks, "
            f"which have {layout.size} bytes."
        )
    length = blocks.shape[-1] // layout.size * layout.elements
    return (*blocks.shape[:-1], length)


def blocks_tile(node: Description) -> Shape:
    # The default tile's length is a power of two, or the whole axis, so it holds whole blocks.
    return tiles.tile_shape(node.shape)


def _fields(step: Step, tile: Tile, layout: BlockFormat) -> Fields:
    start, stop = (end // layout.elements * layout.size for end in (tile[-1].start, tile[-1].stop))
    data = step.xp.astype(step.input(0, (*tile[:-1], slice(start, stop))).value, step.xp.int64) & 255
    fields = layout.unpack(Bytes(data.reshape(-1, layout.size), step.xp, step.array))
    return Fields(**{name: step.array(field) for name, field in vars(fields).items()})


def _exact_products(step: Step, fields: Fields, layout: BlockFormat) -> Array:
    """Zero where the products are exact in any order, and otherwise infinite."""
    rounder, stored = step.rounder(narrow_format(step.kernel)), step.format(layout.scale_format)
    if stored.precision > 1:
        scale = {"width": 2**stored.precision, "least": stored.min_subnormal * layout.unit}
    else:
        scale = {"width": 1, "least": fields.scale}
    capacity = 2 ** min(rounder.format.precision, step.arithmetic.acc.precision)
    eta = max(rounder.eta, step.rounder().eta)
    return step.rule("PyBounds.dequantize").bound(**scale, limit=layout.limit, capacity=capacity, eta=eta)


def _last_rounding(step: Step, value: Array) -> Values:
    """What the subtraction of an offset adds, unless that rounding is the store."""
    rounder = step.rounder(narrow_format(step.kernel))
    if step.params.get("stored") == rounder.format.name:
        return 0.0
    inexact = step.xp.astype(~representable(value, rounder.format, step.xp), step.xp.float64)
    rule = step.rule("PyBounds.cast_error")
    return rule.bound(u=rounder.u, eta=rounder.eta, inexact=inexact, magnitude=abs(value), x_error=0)


def _variables(step: Step, fields: Fields) -> dict[str, Any]:
    """Those that the rules for any arrangement share."""
    sizes = {"scale": fields.scale, "offset": fields.offset, "a": fields.group, "b": fields.code}
    peaks = {f"{name}_peak": abs(field) for name, field in (sizes | {"c": fields.minimum}).items()}
    return peaks | expansion_units(step.kernel)


def enclose_dequantize(step: Step, tile: Tile) -> Enclosure:
    xp, layout = step.xp, BLOCK_FORMATS[step.params["format"]]
    fields = _fields(step, tile, layout)
    # Float64 holds all of this exactly: two float16 scales and their codes span under 53 bits.
    scaled, shift = fields.scale * fields.group * fields.code, fields.offset * fields.minimum
    value, variables = scaled - shift, _variables(step, fields)
    exact = _exact_products(step, fields, layout) == 0
    # A matrix product's kernel may sum the codes first, and scale afterwards.
    if layout.scale_format != "e8m0" and step.context.multiplied:
        exact = False
    budget = _last_rounding(step, value) if layout.offset else 0.0
    if not xp.all(xp.asarray(exact)):
        magnitude = Outward.rounded(abs(scaled) + abs(shift)).upper
        rearranged = step.rule("PyBounds.dequantize_rounded").bound(magnitude=magnitude, **variables)
        budget = choose(step, exact, budget, rearranged)

    found = of_polynomial(step, Enclosure(value, budget), Enclosure(fields.scale), Enclosure(fields.offset))
    # The MX specification reads an 8-bit scale of all ones as NaN, and GGML as a number.
    found = unknown(step, found, layout.scale_format != "float16" and xp.isnan(fields.scale))
    held = step.rule("PyBounds.dequantize_range").bound(**variables)
    found = within_range(step, found, held, largest_inner(step))
    return found.map(lambda array: array.reshape(tiles.extent(tile)), xp)
