"""Codes of fewer bits than a byte, packed into integers, and the scales that groups of codes share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float, numpy_dtype
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.structure.spec import broadcast_to, move_axis
from pybounds.rules.operands import checked_integers
from pybounds.rules.specials import unknown

_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "e2m1": 4, "int8": 8, "uint8": 8}
_WORDS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")


class _Params(TypedDict):
    format: Literal["int2", "uint2", "int4", "uint4", "e2m1", "int8", "uint8"]
    order: tuple[int, ...]


@function
def unpack(words: Any, format: str, axis: int = -1, *, order: Sequence[int] | None = None) -> Description:
    """The codes of `format` that are packed into the integers `words` along `axis`, the lowest bits first.

    With `order`, a word's code `i` is its field `order[i]`.
    """
    words = describe(words)
    if format not in _BITS or words.dtype not in _WORDS:
        raise UsageError(
            f"unpack takes integers of up to 32 bits, and one of {', '.join(_BITS)}; "
            f"not {words.dtype or 'computed values'} and {format!r}."
        )
    axis, count = tiles.normal_axis(axis, words.ndim), 8 * numpy_dtype(words.dtype).itemsize // _BITS[format]
    fields = tuple(range(count)) if order is None else checked_integers("unpack: the fields of order", order)
    dtype = format if format in ("e2m1", "uint8") else "int8"
    codes = move_axis(node("unpack", [words], dtype=dtype, format=format, order=fields), -1, axis + 1)
    return codes.reshape(*words.shape[:axis], words.shape[axis] * count, *words.shape[axis + 1 :])


def _shape(unpacked: Description) -> Shape:
    words, order = unpacked.inputs[0], unpacked.params["order"]
    bits = 8 * numpy_dtype(words.dtype).itemsize if words.dtype in _WORDS else 0
    if not bits or sorted(order) != list(range(count := bits // _BITS[unpacked.params["format"]])):
        raise UsageError(f"unpack: order must name each field of a {words.dtype} once, not {order}.")
    return (*words.shape, count)


def _enclose(step: Step, tile: Tile) -> Enclosure:
    xp, format, words = step.xp, step.params["format"], step.input(0, tile[:-1])
    codes = np.arange(2 ** _BITS[format], dtype=np.uint8)
    values = codes.view(numpy_dtype(format)) if is_float(format) else codes.astype(np.int64)
    if format.startswith("int"):
        values = (values ^ len(codes) // 2) - len(codes) // 2
    shifts = step.backend.fetch(_BITS[format] * np.array(step.params["order"][tile[-1]]))
    fields = xp.astype(words.value, xp.int64)[..., None] >> shifts & (len(codes) - 1)
    found = Enclosure(step.array(values.astype(np.float64))[fields])
    return found if words.exact else unknown(step, found, (step.array(words.budget) > 0)[..., None])


def _words(site: Site, choices: Any = 256) -> Mapping[int, Array]:
    dtype = numpy_dtype(site.node.inputs[0].dtype)
    return {
        0: site.rng.choice(choices, (*site.shape(0), dtype.itemsize)).astype(np.uint8).view(dtype)[..., 0]
    }


def _probes(site: Site) -> Iterator[Probe]:
    yield Probe(
        "all bits", "codes unpacked in the wrong order, or half of a word ignored", _words(site), core=True
    )
    extreme = _words(site, [0x00, 0xFF, 0x80, 0x7F, 0x0F, 0xF0, 0x88, 0x77])
    yield Probe("extreme codes", "a code with the wrong sign, or a shift that drags the sign in", extreme)


register(
    Primitive(
        "unpack", operands=1, params=_Params, shape=_shape, enclose=_enclose, domain=_words, probes=_probes
    )
)


def _spread(name: str, x: Description, shape: Shape) -> Description:
    """Each element of `x`, repeated over its share of `shape`."""
    sizes = (1,) * (len(shape) - x.ndim) + x.shape
    if len(sizes) != len(shape) or any(
        not size or full % size for size, full in zip(sizes, shape, strict=True)
    ):
        raise UsageError(
            f"dequantize_groups: the shape {x.shape} of {name} does not divide that of the codes, {shape}."
        )
    pairs = [(size, full // size) for size, full in zip(sizes, shape, strict=True)]
    spaced = x.reshape([each for size in sizes for each in (size, 1)])
    return broadcast_to(spaced, [each for pair in pairs for each in pair]).reshape(shape)


@function
def dequantize_groups(codes: Any, scales: Any, zeros: Any = None) -> Description:
    """`(codes - zeros) * scales`, where each scale and zero point covers a group of codes.

    Along each axis, the size of `scales` and of `zeros` divides that of `codes`, which gives the group's.
    """
    values = describe(codes)
    if zeros is not None:
        values = values - _spread("zeros", describe(zeros), values.shape)
    return values * _spread("scales", describe(scales), values.shape)
