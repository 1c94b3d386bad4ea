"""The variables that Python gives the rules for sums are what Lean's definitions say."""

from fractions import Fraction

import numpy as np

import pybounds as pb
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.rules.summation import Summation
from pybounds.rules.sums import quanta
from pybounds.rules.sums.budget import Measured
from pybounds.rules.sums.operand import read_factor, read_term
from pybounds.rules.sums.totals import measure
from tests.enclosures import rationals
from tests.lean import rational, run_lean

IMPORTS = ["PyBounds.Bounds.Accumulate.Exact"]
DECLARATIONS = [
    ("float32", {"profile": "ieee"}),
    ("bfloat16", {"profile": "cpu", "partials": "bfloat16", "partial_roundings": 2}),
    ("float32", {"profile": "webgpu", "depth": 7}),
    ("float16", {"profile": "nvidia-sm70", "acc": "float16", "depth": 3, "promote_every": 20}),
    ("e4m3fn", {"profile": "nvidia-sm90", "promote_every": 128, "partials": "float16"}),
    ("float32", {"profile": "nvidia-sm80", "operands": "tf32", "depth": 5, "rounding": "any"}),
]
COUNTS = [(0, 0, 1), (1, 9, 0), (2, 2, 1), (30, 300, 1), (200, 200, 0)]


def step_of(declared):
    return Evaluation(pb.matmul(*np.ones((2, 1), np.float32)), pb.Arithmetic(**declared)).steps[0]


def in_lean(s):
    def rounder(r):
        return f"⟨.{r.format.name}, {str(r.directed).lower()}, {str(r.flush).lower()}⟩"

    def option(x, text):
        return "none" if x is None else f"some {text(x)}"

    fields = [
        rounder(s.acc),
        option(s.unit, lambda unit: f"⟨{unit.block_size}, {unit.kept_bits}, {unit.result_bits}⟩"),
        option(s.partials, rounder),
        str(s.passes),
        option(s.depth, str),
        option(s.wide, lambda wide: f"⟨{s.interval}, {rounder(wide)}⟩"),
    ]
    return f"(⟨{', '.join(fields)}⟩ : Summation)"


def rows(lines):
    return [[Fraction(word) for word in line.strip("[]").split(", ")] for line in lines]


def test_constants_and_counts():
    source = """def variables' (s : Summation) (n length first : Nat) : List Rat :=
      [s.acc.u, s.acc.η, s.cut, s.unitFloor, s.partialU, s.partialη, s.wideU, s.wideη, n, sumSteps first n,
        s.roundings first n, s.cuts first n, s.passes, s.widenings length n, s.width, s.leastQuantum]\n"""
    expected = []
    for dtype, declared in DECLARATIONS:
        s = Summation.of(step_of(declared).kernel, dtype, dtype)
        for terms, length, first in COUNTS:
            source += f"#eval IO.println (variables' {in_lean(s)} {terms} {length} {first})\n"
            variables = s.variables(terms, length, first=first)
            as_array = s.variables(np.array([float(terms)]), length, first=first)
            assert all(as_array[name] == value for name, value in variables.items())
            expected.append([*variables.values(), s.width, s.least_quantum])
    assert rows(run_lean(source, IMPORTS)) == expected


def test_magnitudes_and_counts_of_terms():
    rng, step = np.random.default_rng(0), step_of({"profile": "nvidia-sm90"})
    a, b, bias = (
        (rng.standard_normal(shape) * 2.0 ** rng.integers(-28, 2, shape))
        .astype(np.float16)
        .astype(np.float64)
        for shape in [(3, 12), (12, 2), (2,)]
    )
    a[0], bias[0] = 0, 0
    s = Summation.of(step.kernel, "float16", "float16")
    factors = (read_factor(step, Enclosure(x), s, "float16") for x in (a, b))
    totals = measure(step, *factors, s).with_bias(read_term(step, Enclosure(bias), s), np)

    source = "def least : Rat := Format.float16.minNormal\n"
    for i, j in np.ndindex(3, 2):
        left, right = (f"(#[{', '.join(map(rational, x))}][·]!)" for x in (a[i], b[:, j]))
        terms = f"(List.range 12) {left} {right} {rational(bias[j])}"
        source += (
            f"#eval IO.println [dotMagnitude least least {terms}, (dotCount (K := Rat) {terms} : Nat)]\n"
        )
    magnitudes, counts = np.array(rows(run_lean(source, IMPORTS))).T.reshape(2, 3, 2)
    upper = rationals(Measured(step, s, totals).magnitude)
    assert (magnitudes <= upper).all() and (upper <= magnitudes * (1 + Fraction(1, 10**12))).all()
    assert (totals.terms == counts).all()

    for i, j in np.ndindex(3, 2):
        terms = [term for term in (*rationals(a[i] * b[:, j]), Fraction(bias[j])) if term]
        assert all(term % Fraction(totals.quantum[i, j]) == 0 for term in terms)
        assert not terms or any(term % Fraction(2 * totals.quantum[i, j]) for term in terms)


def test_the_lowest_bit_of_any_float64():
    x = np.array([1, -3, 0.75, 12, 5e-324, 3 * 2.0**-1070, 2.0**-1070, 1 + 2**-52, 1.5 * 2.0**1023, 0])
    expected = [1, 1, 0.25, 4, 5e-324, 2.0**-1070, 2.0**-1070, 2**-52, 2.0**1022, np.inf]
    assert quanta.lowest_bit(x, np).tolist() == expected
