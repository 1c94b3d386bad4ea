"""The norms' bounds hold mpmath's exact values, and kernels that round every step in a narrow format."""

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pybounds as pb
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from tests.enclosures import enclose

ROWS = 48
seeded = settings(max_examples=12, deadline=None, derandomize=True)


class Machine:
    """Float64 arrays, rounded after each step."""

    def __init__(self, rng, acc, direction, ftz):
        self.rng, self.format, self.direction, self.ftz = rng, get_format(acc), direction, ftz
        self.declared = {"acc": acc, "ftz": ftz, "rounding": "nearest" if direction == "nearest" else "any"}

    def __call__(self, x):
        y = round_to(np.asarray(x, np.float64), self.format, self.direction)
        y = np.where(abs(y) > self.format.max_finite, np.copysign(np.inf, y), y)
        return np.where(abs(y) < self.format.min_normal, 0.0, y) if self.ftz else y

    def split(self, count):
        return self.rng.choice([1, count - 1, count // 2, self.rng.integers(1, count)])

    def sum(self, x):
        if x.shape[-1] == 1:
            return x
        cut = self.split(x.shape[-1])
        return self(self.sum(x[:, :cut]) + self.sum(x[:, cut:]))

    def two_pass(self, x):
        mean = self(self.sum(x) * self(1 / x.shape[-1]))
        return mean, self.sum(self(self(x - mean) ** 2))

    def welford(self, x):
        count = x.shape[-1]
        if count == 1:
            return x, 0 * x
        if self.rng.random() < 0.1:
            mean = self(self.sum(x) / count)
            return mean, self.sum(self(self(x - mean) ** 2))
        cut = self.split(count)
        (left, first), (right, second) = self.welford(x[:, :cut]), self.welford(x[:, cut:])
        gap, inverse = self(right - left), self(1 / count)
        if cut == count - 1:
            mean = self(left + self(gap * inverse))
            return mean, self(first + self(gap * self(right - mean)))
        share = self((count - cut) * inverse)
        mean = self(self(self(cut * inverse) * left) + self(share * right))
        return mean, self(self(first + second) + self(self(self(gap * gap) * cut) * share))

    def scale(self, squares, count, eps):
        return self(1 / self(np.sqrt(self(self(squares * self(1 / count)) + self(eps)))))


def rows(rng, count, format):
    """Rows of every scale: plain, shifted, constant with outliers, and sparse."""
    x = rng.standard_normal((ROWS, count))
    x *= rng.random((ROWS, count)) < rng.choice([1, 1, 0.1], (ROWS, 1))
    x += rng.choice([0, 0, 1, 8, 2.0 ** (format.precision // 2)], (ROWS, 1)) * rng.standard_normal((ROWS, 1))
    reach = rng.integers(format.min_exponent - 4, format.max_exponent // 2, (ROWS, 1))
    return round_to(np.ldexp(x, reach * rng.integers(0, 2, (ROWS, 1))), format)


def assert_within(computed, description, machine):
    value, budget = enclose(description, **machine.declared)
    known = np.isfinite(budget)
    assume(known.any())
    assert np.all(abs(computed - value)[known] <= budget[known])


@st.composite
def machines(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    acc, longest = draw(st.sampled_from([("float32", 40), ("float16", 12), ("bfloat16", 3)]))
    direction = draw(st.sampled_from(["nearest", "up", "down", "toward_zero"]))
    machine = Machine(rng, acc, direction, draw(st.booleans()))
    count = draw(st.integers(1, longest))
    exact = [rows(rng, count, machine.format), *machine(rng.standard_normal((3, ROWS, count)))]
    # The kernel's operands may be anywhere within their declared errors.
    share = draw(st.sampled_from([0, 2.0**-9]))
    held = [round_to(x * (1 + share * rng.uniform(-1, 1, x.shape)), machine.format) for x in exact]
    described = [pb.tensor(x, error=abs(y - x) if share else 0) for x, y in zip(exact, held, strict=True)]
    return machine, [machine(y) for y in held], described, draw(st.sampled_from([0, 2.0**-12, 1e-3]))


@seeded
@given(machines())
@np.errstate(all="ignore")
def test_rms_norm_and_its_gradient_hold_any_order(drawn):
    fl, (x, w, _, g), (dx, dw, _, dg), eps = drawn
    count = x.shape[-1]
    r = fl.scale(fl.sum(fl(x * x)), count, eps)
    for y in (fl(fl(x * r) * w), fl(fl(x * w) * r), fl(x * fl(r * w))):
        assert_within(y, pb.rms_norm(dx, dw, eps=eps), fl)
    h = fl(g * w)
    slope = fl(fl(fl(fl(r * r) * r) * fl.sum(fl(h * x))) / count)
    assert_within(fl(fl(r * h) - fl(slope * x)), pb.vjp(pb.rms_norm)(dx, dw, dg, eps=eps)[0], fl)


@pytest.mark.parametrize("method", ["two_pass", "welford"])
@seeded
@given(machines())
@np.errstate(all="ignore")
def test_layer_norm_and_its_gradient_hold_any_order(method, drawn):
    fl, (x, w, b, g), (dx, dw, db, dg), eps = drawn
    count, options = x.shape[-1], {"eps": eps, "variance": "any" if method == "welford" else method}
    if count == 1 and not eps:
        return
    mean, squares = getattr(fl, method)(x)
    r = fl.scale(squares, count, eps)
    for y in (fl(fl(x - mean) * r), fl(fl(x * r) - fl(mean * r))):
        assert_within(fl(fl(y * w) + b), pb.layer_norm(dx, dw, db, **options), fl)
    h = fl(g * w)
    total = fl.sum(h)
    slope = fl(fl(fl(fl(fl(fl(total * mean) - fl.sum(fl(h * x))) * r) * r) * r) / count)
    shift = fl(fl(-slope * mean) - fl(fl(total * r) / count))
    expanded = fl(fl(fl(r * h) + fl(slope * x)) + shift)
    assert_within(expanded, pb.vjp(pb.layer_norm)(dx, dw, db, dg, **options)[0], fl)


def exact_row(x, w, g, eps, centres):
    """The norm and its gradient, by mpmath."""
    x, w, g = (np.array([mpmath.mpf(each) for each in row]) for row in (x, w, g))
    d, h = x - centres * mpmath.fsum(x) / len(x), g * w
    r = 1 / mpmath.sqrt(mpmath.fsum(d * d) / len(x) + eps)
    return d * r * w, (h - centres * mpmath.fsum(h) / len(x) - d * (r * r * mpmath.fsum(h * d) / len(x))) * r


@pytest.mark.parametrize("op", [pb.rms_norm, pb.layer_norm])
@settings(seeded, max_examples=5)
@given(st.integers(0, 2**32), st.integers(2, 9), st.sampled_from([0, 1e-30, 1e-5]))
def test_float64_budgets_hold_the_exact_values(op, seed, count, eps):
    rng = np.random.default_rng(seed)
    x, (w, g) = rows(rng, count, get_format("float64")), rng.standard_normal((2, ROWS, count))
    found = enclose(op(x, w, eps=eps)), enclose(pb.vjp(op)(x, w, g, eps=eps)[0])
    known = np.flatnonzero(np.isfinite(found[0][1]).all(axis=1))
    assert len(known) > ROWS / 8
    with mpmath.workprec(400):
        for row in known:
            exact = exact_row(x[row], w[row], g[row], eps, op is pb.layer_norm)
            for (value, budget), truth in zip(found, exact, strict=True):
                assert all((abs(truth - value[row]) <= budget[row]) | np.isinf(budget[row]))


def test_a_long_welford_recurrence_stays_inside_where_it_drifts():
    """An outlier comes first, and the running mean then sticks above the constant."""
    x = np.full((1, 4096), 77.7, np.float32)
    x[0, 0] += 1
    mean = squares = np.float32(0)
    for count, new in enumerate(x[0], 1):
        gap = new - mean
        mean += gap / np.float32(count)
        squares += gap * (new - mean)
    y = (x - mean) / np.sqrt(squares / np.float32(4096))
    value, budget = enclose(pb.layer_norm(x, eps=0))
    assert abs(y - value)[0, 0] > 1e-3 * abs(value[0, 0])
    assert np.all(abs(y - value) <= budget)
    assert np.isfinite(budget).all()


def test_a_row_s_coefficients_give_the_same_bound_over_a_long_row(monkeypatch):
    """The evaluator takes a shortcut where a tile is far larger than its coefficients."""
    monkeypatch.setattr("pybounds.proofs.evaluate._Run.compiled_bound", lambda run: None)
    x = np.random.default_rng(0).standard_normal((3, 256)).astype(np.float32)
    described = pb.rms_norm(x, eps=1e-5)
    _, quick = enclose(described)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pybounds.proofs.intervals._FAR_LARGER", 2**30)
        _, plain = enclose(described)
    assert np.all((plain <= quick) & (quick <= plain * (1 + 1e-12)))
    assert np.any(plain != quick)
