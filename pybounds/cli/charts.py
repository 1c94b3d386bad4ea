"""The charts of the HTML report, as inline SVG. Only numbers and escaped text go into them."""

import base64
import math
import struct
import zlib
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from pybounds.arrays.convert import Array, Values
from pybounds.judge.picture import EDGES, Picture

LIGHT, DARK, OUTSIDE, UNCHECKED = (214, 230, 246), (72, 128, 188), (205, 20, 40), (205, 200, 185)
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 420, 300, 52, 10, 44
_RIGHT, _FLOOR = _WIDTH - 14, _HEIGHT - _BOTTOM
_MOST_RINGS = 24


def colour(rgb: Iterable[int]) -> str:
    return "#" + bytes(rgb).hex()


def _chart(title: str, body: str, across: str, down: str) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{body}'
        f'<rect x="{_LEFT}" y="{_TOP}" width="{_RIGHT - _LEFT}" height="{_FLOOR - _TOP}" class="frame"/>'
        f"{_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, across)}"
        f'<g transform="rotate(-90)">{_text(-(_TOP + _FLOOR) / 2, 11, down)}</g></svg>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _FLOOR - share * (_FLOOR - _TOP)


def _png(pixels: Array) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    content = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(content).decode()


def shade(ratio: Values) -> Array:
    """The colour, along a last axis, of each ratio up to 1."""
    depth = 1 + np.log10(np.clip(ratio, 1e-4, 1))[..., None] / 4
    return (np.array(LIGHT) + depth * (np.array(DARK) - LIGHT)).astype(np.uint8)


def heat_map(picture: Picture) -> str:
    pixels = shade(picture.ratio)
    pixels[picture.unchecked] = UNCHECKED
    pixels[picture.ratio > 1] = OUTSIDE
    height, width = picture.ratio.shape
    body = (
        f'<image x="{_LEFT}" y="{_TOP}" width="{_RIGHT - _LEFT}" height="{_FLOOR - _TOP}" '
        f'preserveAspectRatio="none" href="{_png(pixels)}"/>'
    )
    outside = picture.ratio > 1
    around = np.lib.stride_tricks.sliding_window_view(np.pad(outside, 2), (5, 5)).sum(axis=(2, 3))
    # A lone cell is hard to see, so it gets a ring.
    if len(lone := np.argwhere(outside & (around <= 2))) <= _MOST_RINGS and max(height, width) > 64:
        for row, column in lone:
            x, y = _x((column + 0.5) / width), _y(1 - (row + 0.5) / height)
            body += f'<circle cx="{x:.1f}" cy="{y:.1f}" r="6"/>'
    for share in (0, 0.25, 0.5, 0.75, 1):
        if picture.columns * share % 1 == 0 or picture.columns > 40:
            body += _text(_x(share), _FLOOR + 16, f"{picture.columns * share:.0f}")
        if picture.rows * share % 1 == 0 or picture.rows > 40:
            body += _text(_LEFT - 5, _y(1 - share) + 4, f"{picture.rows * share:.0f}", "end")
    return _chart("Error over allowance, for each element", body, "last axis", "other axes")


def histogram(picture: Picture) -> str:
    counts, bins = picture.counts, len(picture.counts)
    top = math.floor(math.log10(max(1, counts.max()))) + 1
    body = ""
    for place in np.flatnonzero(counts).tolist():
        # The axis starts half a decade below 1, so that one element makes a bar.
        y = _y((math.log10(counts[place]) + 0.5) / (top + 0.5))
        fill = colour(OUTSIDE if place and EDGES[place - 1] >= 1 else DARK)
        body += (
            f'<rect x="{_x(place / bins):.1f}" y="{y:.1f}" width="{_x(1 / bins) - _LEFT - 1:.1f}" '
            f'height="{_FLOOR - y:.1f}" fill="{fill}"><title>{counts[place]:,}</title></rect>'
        )
    for place in range(0, len(EDGES), 8):
        body += _text(_x((place + 1) / bins), _FLOOR + 16, f"{EDGES[place]:g}".replace("e-0", "e-"))
    for power in range(0, top + 1, 1 + top // 6):
        body += _text(
            _LEFT - 5,
            _y((power + 0.5) / (top + 0.5)) + 4,
            f"{10**power:g}" if power < 4 else f"1e{power}",
            "end",
        )
    limit = _x((int(np.searchsorted(EDGES, 1)) + 1) / bins)
    body += f'<line x1="{limit:.1f}" x2="{limit:.1f}" y1="{_TOP}" y2="{_FLOOR}" class="limit"/>'
    return _chart("Histogram of error over allowance", body, "error over allowance", "elements")


def trend(points: Sequence[tuple[str, float]], across: str, down: str) -> str:
    """Labelled values, evenly spaced, on a logarithmic axis. Zeros lie on its floor."""
    logs = [math.log10(value) for _, value in points if 0 < value < math.inf] or [0]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    body, path = "", []
    for place, (label, value) in enumerate(points):
        x = _x((place + 0.5) / len(points))
        y = _y((math.log10(min(max(value, 10.0**low), 10.0**high)) - low) / (high - low))
        path.append(f"{x:.1f},{y:.1f}")
        body += f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" class="point">'
        body += f"<title>{escape(label)}: {value:.3g}</title></circle>"
        if place % math.ceil(len(points) * (len(label) + 2) / 56) == 0:
            body += _text(x, _FLOOR + 16, label)
    for power in range(low, high + 1, 1 + (high - low) // 6):
        body += _text(_LEFT - 5, _y((power - low) / (high - low)) + 4, f"1e{power}", "end")
    return _chart("The trend with size", f'<polyline points="{" ".join(path)}"/>{body}', across, down)
