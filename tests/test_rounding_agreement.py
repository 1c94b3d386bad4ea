"""Lean's rounding, Python's and ml_dtypes' agree at every place where a rounding could go either way."""

import numpy as np
import pytest

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to, store
from pybounds.arrays.dtypes import SUB_BYTE, numpy_dtype
from tests.lean import run_lean

NARROW = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e3m2", "e2m3", "e2m1", "float16", "bfloat16"]
DIRECTIONS = {"nearest": "nearestEven", "toward_zero": "towardZero", "up": "up", "down": "down"}

LEAN = """
/-- The exact value of a normal float64, or of zero. -/
def ofBits (bits : UInt64) : Rat :=
  let exponent := ((bits >>> 52) &&& 0x7ff).toNat
  let size : Int := (bits &&& 0xfffffffffffff).toNat + 2 ^ 52
  let signed := if bits >>> 63 = 0 then size else -size
  if exponent = 0 then 0 else mkRat (signed <<< (exponent - 1075)) (1 <<< (1075 - exponent))

/-- Reads pairs of a number and its claimed rounding, and prints the positions of the wrong claims. -/
def disagreements (f : Format) (d : Direction) (path : System.FilePath) : IO Unit := do
  let bytes ← IO.FS.readBinFile path
  let read (i : Nat) := ofBits (bytes.extract (8 * i) (8 * i + 8)).toUInt64LE!
  let mut wrong := #[]
  for i in [0:bytes.size / 16] do
    if f.round d (read (2 * i)) ≠ read (2 * i + 1) then wrong := wrong.push i
  IO.println s!"{wrong.toList.take 5} of {bytes.size / 16}"
"""


def values_and_midpoints(name):
    """Every finite value and every midpoint, with the two at which overflow begins."""
    dtype = numpy_dtype(name)
    with np.errstate(invalid="ignore"):
        values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    beyond = 2 * values[-1] - values[-2]
    ends = np.concatenate([[-beyond], values, [beyond]])
    return np.concatenate([values, (ends[:-1] + ends[1:]) / 2])


def with_neighbours(points):
    points = points[points != 0]
    around_zero = [0.0, 2.0**-1022, -(2.0**-1022)]
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), around_zero])


@pytest.mark.parametrize("name", NARROW)
def test_python_agrees_with_ml_dtypes_on_every_value_and_midpoint(name):
    format, points = get_format(name), values_and_midpoints(name)
    with np.errstate(over="ignore"):
        cast = points.astype(numpy_dtype(name)).astype(np.float64)
    rounded = round_to(points, format)
    overflows = abs(rounded) > format.max_finite
    saturated = (abs(cast) == format.max_finite) & overflows & (name in SUB_BYTE)
    assert np.array_equal(overflows, ~np.isfinite(cast) | saturated)
    assert np.array_equal(rounded[~overflows], cast[~overflows])
    assert np.array_equal(store(points, format).astype(np.float64), cast, equal_nan=True)


def test_python_agrees_with_lean_on_them_and_just_either_side(tmp_path):
    commands, expected = [], []

    def ask(name, direction, points, claims, wrong=()):
        path = tmp_path / str(len(commands))
        np.stack([points, claims], axis=1).astype("<f8").tofile(path)
        commands.append(f'#eval disagreements .{name} .{DIRECTIONS[direction]} r#"{path}"#')
        expected.append(f"{list(wrong)} of {len(points)}")

    for name in NARROW:
        points = with_neighbours(values_and_midpoints(name))
        # Lean proves that its rounding to nearest is odd (`Format.round_neg`), which halves its work here.
        assert np.array_equal(round_to(-points, get_format(name)), -round_to(points, get_format(name)))
        for direction in DIRECTIONS:
            # A directed rounding has no ties, so a sample will do for it in 16 bits.
            sample = points[points >= 0] if direction == "nearest" else points[::101]
            chosen = points if len(points) < 2000 else sample
            ask(name, direction, chosen, round_to(chosen, get_format(name), direction))
    for name in ["tf32", "float32"]:
        format, random = get_format(name), np.random.default_rng(0)
        halves = random.integers(-(2 ** (format.precision + 1)), 2 ** (format.precision + 1), 500)
        points = with_neighbours(np.ldexp(halves.astype(np.float64), random.integers(-170, 100, 500)))
        for direction in DIRECTIONS:
            ask(name, direction, points, round_to(points, format, direction))
    # The comparison does notice a tie that goes to the odd neighbour.
    ask("float16", "nearest", [2049.0, 2049.0], [2048.0, 2050.0], wrong=[1])

    assert run_lean(LEAN + "\n".join(commands), ["PyBounds.Float.Round"]) == expected
