"""The bit-exact matrix unit, in Lean and in NumPy, beside real GPUs; and how tight its bound is."""

import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from benchmarks import tightness
from benchmarks.matrix_unit import Block
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.dtypes import dtype_name
from pybounds.judge.cases import read_case
from tests.lean import run_lean
from tests.recordings import h100_cases

FOLDER = os.environ.get("PYBOUNDS_TENSOR_CORES")
PUBLISHED = sorted(Path(FOLDER).glob("*.safetensors")) if FOLDER else []
needs_published = pytest.mark.skipif(not PUBLISHED, reason="PYBOUNDS_TENSOR_CORES names no folder of results")

LEAN_READER = """
def numbers (line : String) : List Rat := (line.splitOn " ").map fun word =>
  match (word.splitOn "/").map String.toInt! with
  | [top, bottom] => mkRat top bottom.toNat
  | parts => parts.head!

def run (u : Block) (f : Format) (text : String) : IO Unit := do
  unless decide u.Valid do throw (.userError "the theorem does not cover this block")
  for line in text.splitOn ";" do
    let bias :: rest := numbers line | continue
    let n := rest.length / 2; let size := u.unit.blockSize; let x := rest.toArray
    let blocks := (List.range ((n + size - 1) / size)).map fun i => ((List.range n).drop (i * size)).take size
    IO.println (u.dot f f blocks (x[·]!) (x[n + ·]!) bias)
"""


def in_lean(jobs):
    """Lean's results for each `(block, a, b, bias)`, whose arrays have one sum in each row."""
    commands = []
    for block, a, b, bias in jobs:
        unit, format = block.unit, get_format(block.operands)
        table = np.column_stack([bias, *(round_to(x, format, "toward_zero") for x in (a, b))])
        text = ";".join(" ".join(str(Fraction(x)) for x in row) for row in table)
        lean = f"⟨⟨{unit.block_size}, {unit.kept_bits}, {unit.result_bits}⟩, .{block.acc}, {block.floor}, "
        commands.append(f'#eval run {lean}{str(block.nearest).lower()}⟩ .{block.operands} "{text}"')
    lines = run_lean(LEAN_READER + "\n".join(commands), ["PyBounds.Model.Block"])
    return np.array([float(Fraction(line)) for line in lines])


def recorded(path):
    case = read_case(path)
    declared = case.arithmetic
    operands = declared.operands or dtype_name(case.inputs["a"].dtype)
    arrays = {name: x.astype(np.float64) for name, x in {**case.inputs, "out": case.out}.items()}
    return Block.of(declared.profile, operands, declared.acc or "float32"), arrays


def published(path, rows=None):
    block, arrays = recorded(path)
    a, b, bias, out = (
        arrays[name].reshape(len(arrays["a"]), -1)[:rows] for name in ("a", "b", "bias", "out")
    )
    return (block, a, b, bias[:, 0]), out[:, 0]


@needs_published
def test_numpy_reproduces_every_published_result():
    for path in PUBLISHED:
        (block, *arrays), out = published(path)
        assert (block.dot(*arrays) == out).all(), path.name


@needs_published
def test_lean_reproduces_the_published_results():
    rows = int(os.environ.get("PYBOUNDS_TENSOR_CORE_ROWS", "50"))
    jobs, outs = zip(*(published(path, rows) for path in PUBLISHED), strict=True)
    assert (in_lean(jobs) == np.concatenate(outs)).all()


@needs_published
def test_every_published_result_passes():
    assert {read_case(path).judge().verdict for path in PUBLISHED} == {"pass"}


@pytest.mark.parametrize(
    "kernel", ["cublas-f16-out32", "triton-bf16-out32", "cublas-e4m3-fast", "cublas-f16-acc16"]
)
def test_numpy_reproduces_the_h100_on_subnormals_and_zeros(kernel):
    paths = h100_cases(f"matmul.{kernel}.*-32")
    assert len(paths) == 9
    for path in paths:
        block, arrays = recorded(path)
        assert (block.matmul(arrays["a"], arrays["b"]) == arrays["out"]).all(), path.name


def test_numpy_and_lean_agree_down_to_the_subnormals():
    rng, jobs = np.random.default_rng(0), []
    for profile, operands, acc, exponents in [
        ("nvidia-sm70", "float16", "float32", (-26, 0)),
        ("nvidia-sm80", "bfloat16", "float32", (-80, -60)),
        ("nvidia-sm89", "e4m3fn", "float32", (-11, 4)),
        ("nvidia-sm90", "tf32", "float32", (-138, 0)),
        ("nvidia-sm90", "float16", "float16", (-20, -4)),
        ("nvidia-sm100", "e5m2", "float32", (-18, 4)),
    ]:
        a, b = rng.standard_normal((2, 20, 37)) * 2.0 ** rng.integers(*exponents, (2, 20, 37))
        bias = round_to(a[:, 0] * b[:, 1] * rng.integers(0, 2, 20), get_format(acc))
        jobs.append((Block.of(profile, operands, acc), a, b, bias))
    assert (in_lean(jobs) == np.concatenate([block.dot(*arrays) for block, *arrays in jobs])).all()


@pytest.mark.parametrize("row", list(tightness.rows()), ids="-".join)
def test_a_constructed_input_uses_half_of_the_bound(row):
    assert 0.5 <= tightness.worst_ratio(*row, dense=False) <= 1
