"""Random kernels in exact rational arithmetic stay inside their enclosures, over the whole exponent range."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from random import Random

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import pybounds as pb
from benchmarks.matrix_unit import Block
from pybounds.arithmetic import formats
from pybounds.arithmetic.profiles import PROFILES
from pybounds.arithmetic.rounding import store
from tests.enclosures import enclose, rationals, rounded

seeded = settings(
    max_examples=200,
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
get_format = cache(formats.get_format)  # Each call checks that the proofs are fresh.
FORMATS = ["float64", "float32", "float16", "bfloat16", "e4m3fn", "e5m2"]
ROWS = 3


class Overflow(Exception):
    pass


@dataclass
class Kernel:
    """Makes each choice that `declared` leaves open at random."""

    declared: dict
    random: Random

    def round(self, x, format, *, directed=False):
        directed = directed or self.declared.get("rounding") == "any"
        to_integer = self.random.choice([math.floor, math.ceil]) if directed else round
        flush = self.declared.get("ftz", False) and self.random.random() < 0.7
        result = rounded(np.array(x, object), get_format(format), to_integer, flush=flush).item()
        if abs(result) > get_format(format).max_finite:
            raise Overflow
        return result

    def step(self, x):
        return self.round(x, self.declared["acc"])

    def read(self, x, dtype, *, factor=False):
        if self.declared.get("ftz") and abs(x) < get_format(dtype).min_normal and self.random.random() < 0.7:
            return Fraction(0)
        if factor and "operands" in self.declared:
            return self.round(x, self.declared["operands"], directed=True)
        return self.step(x) if factor and self.random.random() < 0.5 else x

    def tree(self, terms, add):
        terms = self.random.sample(terms, len(terms))
        while len(terms) > 1:
            at = self.random.choice([0, self.random.randrange(len(terms) - 1)])
            terms[at : at + 2] = [add(terms[at] + terms[at + 1])]
        return terms[0]

    def add(self, terms):
        terms = [self.step(term) if self.random.random() < 0.5 else term for term in terms]
        size = self.declared.get("promote_every") or self.random.randint(1, len(terms))
        parts = [self.tree(terms[at : at + size], self.step) for at in range(0, len(terms), size)]
        if "partials" in self.declared:
            parts = [self.round(part, self.declared["partials"]) for part in parts]
        if "promote_every" in self.declared and self.declared["acc"] != "float64":
            return self.tree(parts, lambda x: self.round(x, "float32"))
        return self.tree(parts, self.step)


def optional(name, values):
    return st.just({}) | st.sampled_from(values).map(lambda value: {name: value})


declarations = st.tuples(
    st.sampled_from(["float32", "float32", "float64", "float16", "bfloat16"]).map(lambda acc: {"acc": acc}),
    optional("ftz", [True]),
    optional("rounding", ["any"]),
    optional("operands", ["tf32", "bfloat16", "float16"]),
    optional("partials", ["bfloat16", "float16"]),
    optional("promote_every", [1, 3]),
).map(lambda parts: {name: value for part in parts for name, value in part.items()})


@st.composite
def arrays(draw, dtype, shape, *, share=1):
    """Values near one exponent or far apart, with few bits or all, and some zeros."""
    format, rng = get_format(dtype), np.random.default_rng(draw(st.integers(0, 2**32)))
    least, greatest = format.min_exponent - format.precision, format.max_exponent - 1
    centre = draw(
        st.sampled_from([0, least, least // share, greatest // share]) | st.integers(least, greatest)
    )
    spread, bits = draw(st.sampled_from([0, 3, 12, 200])), draw(st.sampled_from([1, 4, 53]))
    exponents = (centre + rng.integers(-spread, spread + 1, shape)).clip(least, greatest)
    significands = np.floor(rng.uniform(1, 2, shape) * 2.0 ** (bits - 1)) / 2.0 ** (bits - 1)
    signs = rng.choice(draw(st.sampled_from([[1], [1, -1], [1, -1, 0, 0]])), shape)
    return store(np.ldexp(signs * significands, exponents), format, "toward_zero")


def assert_inside(description, declared, run):
    """`run(row)` is the kernel's result for one element."""
    values, budgets = enclose(description, **declared)
    for row, (value, budget) in enumerate(zip(values.ravel(), budgets.ravel(), strict=True)):
        try:
            held = run(row)
        except Overflow:
            assert budget == math.inf
            continue
        assert budget == math.inf or abs(held - Fraction(value)) <= Fraction(budget)


@seeded
@given(
    st.data(), declarations, st.sampled_from(FORMATS), st.integers(1, 12), st.randoms(use_true_random=True)
)
def test_dot_products(data, declared, dtype, length, random):
    a, b = (data.draw(arrays(dtype, shape, share=2)) for shape in [(ROWS, length), (length,)])
    bias = data.draw(st.none() | arrays(dtype, (ROWS,)))
    kernel = Kernel(declared, random)

    def run(row):
        factors = ([kernel.read(x, dtype, factor=True) for x in rationals(each)] for each in (a[row], b))
        terms = [x * y for x, y in zip(*factors, strict=True)]
        return kernel.add(terms if bias is None else [*terms, kernel.read(rationals(bias)[row], dtype)])

    assert_inside(pb.matmul(a, b, bias), declared, run)


@seeded
@given(
    st.data(), declarations, st.sampled_from(FORMATS), st.integers(1, 12), st.randoms(use_true_random=True)
)
def test_sums_and_means(data, declared, dtype, length, random):
    x, kernel = data.draw(arrays(dtype, (ROWS, length))), Kernel(declared, random)

    def terms(row):
        return [kernel.read(term, dtype) for term in rationals(x[row])]

    def divide(y):
        return kernel.step(y * random.choice([Fraction(1, length), kernel.step(Fraction(1, length))]))

    def mean(row):
        return divide(kernel.add(terms(row))) if row % 2 else kernel.add([*map(divide, terms(row))])

    assert_inside(pb.sum(x, -1), declared, lambda row: kernel.add(terms(row)))
    assert_inside(pb.mean(x, -1), declared, mean)


UNITS = [
    (name, format) for name, profile in PROFILES.items() for unit in profile.units for format in unit.operands
]


@seeded
@given(st.data(), st.sampled_from(UNITS), st.integers(1, 70), st.booleans(), st.randoms(use_true_random=True))
def test_blocks_mixed_with_plain_additions(data, unit, length, narrow, random):
    profile, operands = unit
    declared = {"profile": profile, "acc": "float16" if narrow and operands == "float16" else "float32"}
    dtype = "float32" if operands == "tf32" else operands
    a, b = (data.draw(arrays(dtype, shape, share=2)) for shape in [(ROWS, length), (length,)])
    bias = data.draw(st.just(np.zeros(ROWS, np.float32)) | arrays(declared["acc"], (ROWS,)))
    block, kernel = Block.of(profile, operands, declared["acc"]), Kernel(declared, random)

    def run(row):
        order, parts = random.sample(range(length), length), [rationals(bias)[row]]
        while order:
            size = random.choice([1, 2, len(order), random.randint(1, len(order))])
            taken, order = order[:size], order[size:]
            carried = parts.pop(random.randrange(len(parts))) if random.random() < 0.7 else 0
            parts.append(Fraction(float(block.dot(a[row, taken], b[taken], float(carried)))))
            if abs(parts[-1]) > get_format(block.acc).max_finite:
                raise Overflow
        return kernel.tree(parts, kernel.step)

    assert_inside(pb.matmul(a, b, bias), declared | ({"operands": "tf32"} if dtype != operands else {}), run)


@settings(seeded, max_examples=60)
@given(
    st.data(),
    st.sampled_from(FORMATS[1:]),
    st.integers(1, 4),
    st.booleans(),
    st.randoms(use_true_random=True),
)
def test_scaled_products(data, dtype, block, ftz, random):
    a, b = (data.draw(arrays(dtype, shape, share=2)) for shape in [(ROWS, 3 * block), (3 * block, 1)])
    p, q = (data.draw(arrays("float32", shape, share=3)) for shape in [(ROWS, 3), (3, 1)])
    declared = {"acc": "float32", "ftz": ftz}
    kernel = Kernel(declared, random)

    def run(row):
        x, y = ([kernel.read(each, dtype) for each in rationals(array)] for array in (a[row], b[:, 0]))
        s, t = ([kernel.read(each, "float32") for each in rationals(array)] for array in (p[row], q[:, 0]))
        if row == 0:
            scaled = ((x[k] * s[k // block], y[k] * t[k // block]) for k in range(3 * block))
            return kernel.add([kernel.step(left) * kernel.step(right) for left, right in scaled])
        sums = [kernel.add([x[k] * y[k] for k in range(g * block, (g + 1) * block)]) for g in range(3)]
        factors = (random.sample(three, 3) for three in zip(sums, s, t, strict=True))
        return kernel.add(
            [kernel.step(kernel.step(first * second) * third) for first, second, third in factors]
        )

    assert_inside(pb.scaled_matmul(a, b, p, q, block=block), declared, run)
