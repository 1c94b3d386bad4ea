"""Elementwise functions: against mpmath, recorded GPU outputs and real CPU kernels."""

import math
from functools import partial

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import pybounds as pb
from pybounds.judge.cases import read_case
from pybounds.judge.compare import judge
from tests.enclosures import enclose
from tests.recordings import h100_cases

INF, NAN = math.inf, math.nan


def _sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


EXACT = {
    **{
        name: getattr(mpmath, name)
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "erf", "tanh")
    },
    "exp2": lambda x: 2**x,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "gelu_tanh": lambda x: x * _sigmoid(mpmath.sqrt(8 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)),
}
SPECS = {name: getattr(pb, name, partial(pb.gelu, approximate="tanh")) for name in EXACT}
TORCH = {
    name: getattr(torch, name, None) or getattr(F, name, partial(F.gelu, approximate="tanh"))
    for name in EXACT
}
# With AVX-512, PyTorch's gelu gives NaN at +inf. That is its own fault, and no test here is about it.
TORCH["gelu"] = lambda x: torch.where(x == INF, x, F.gelu(x))
POSITIVE = ("log", "log1p", "sqrt", "rsqrt")
HALVES = ("float16", "bfloat16")


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("name", EXACT)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), error=st.sampled_from([0, 2.0**-40, 2.0**-8, 0.25]))
def test_the_exact_result_is_enclosed_wherever_the_argument_lies(name, seed, error):
    rng = np.random.default_rng(seed)
    x = np.concatenate([rng.uniform(-9, 9, 12), rng.normal(size=12) * 2.0 ** rng.integers(-30, 8, 12)])
    x = abs(x) if name in POSITIVE else x
    value, budget = enclose(SPECS[name](pb.tensor(x, error=error * abs(x))))
    assert np.isfinite(budget).all()
    with mpmath.workprec(120):
        for centre, held, allowed in zip(map(mpmath.mpf, x), value, budget, strict=True):
            for share in (-1, 0.3, 1):
                assert abs(EXACT[name](centre + share * error * abs(centre)) - held) <= allowed


@pytest.mark.parametrize("name", EXACT)
def test_a_bound_is_a_few_dozen_roundings_and_follows_the_slope(name):
    x = f32(0.75, 1.5, 2.5)
    value, own = enclose(SPECS[name](x), profile="nvidia-sm90")
    assert (own <= 40 * 2.0**-24 * abs(value)).all()
    x, error = x[:1], 2.0**-10
    slope = abs(float(mpmath.diff(EXACT[name], float(x[0]))))
    assert enclose(SPECS[name](pb.tensor(x, error=error)))[1] <= max(2 * slope, 1.01) * error


@pytest.mark.parametrize("path", h100_cases("*.torch-f32.mixed"), ids=lambda path: path.stem)
def test_recorded_gpu_outputs_pass(path):
    read_case(path).judge().assert_pass()


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.stock
def test_torch_and_numpy_pass_their_probes(name, dtype):
    declared = {"intermediates": dtype} if name == "rsqrt" and dtype in HALVES else {}
    run = partial(pb.probe, spec=SPECS[name], inputs=[(2051,)], dtype=dtype, save=False)
    run(TORCH[name], framework="torch", min_certified=1, **declared).assert_pass()
    if hasattr(np, name):
        run(getattr(np, name)).assert_pass()


def test_the_hint_names_what_torchs_short_rsqrt_needs():
    report = pb.probe(torch.rsqrt, pb.rsqrt, [(15,)], dtype="bfloat16", framework="torch", save=False)
    assert report.verdict == "mismatch"
    assert any("intermediates='bfloat16'" in hint for hint in report.hints)


def test_an_activation_computed_step_by_step_in_half_precision_needs_intermediates():
    def kernel(x):
        return x * (1 / (1 + np.exp(-x)))

    run = partial(pb.probe, kernel, pb.silu, [(2048,)], dtype="float16", save=False)
    assert run().verdict == "mismatch"
    run(intermediates="float16").assert_pass()


@pytest.mark.parametrize(
    ("name", "x", "due"),
    [
        ("exp", [-INF, INF, NAN], [0, INF, NAN]),
        ("log", [0, -1, INF, 1], [-INF, NAN, INF, 0]),
        ("log1p", [-1, -2, 0], [-INF, NAN, 0]),
        ("sqrt", [0, -1, INF], [0, NAN, INF]),
        ("rsqrt", [0, -0.0, INF, -1], [INF, -INF, 0, NAN]),
        ("reciprocal", [0, -0.0, INF], [INF, -INF, 0]),
        ("sin", [INF, 0], [NAN, 0]),
        ("tanh", [INF, -INF, 0], [1, -1, 0]),
        ("sigmoid", [INF, -INF, NAN], [1, 0, NAN]),
        ("silu", [0, INF], [0, INF]),
        ("gelu", [0, INF, NAN], [0, INF, NAN]),
        ("softplus", [-INF, INF], [0, INF]),
    ],
)
def test_special_values_are_due_exactly(name, x, due):
    value, budget = enclose(SPECS[name](f32(*x)), profile="cpu")
    np.testing.assert_array_equal(value, due)
    assert not budget.any()


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh", "softplus"])
def test_a_huge_argument_is_certified(name):
    x = torch.tensor([1e3, 1e7, 1e30])
    pb.assert_close(TORCH[name](x), SPECS[name](x), min_certified=1)


@pytest.mark.parametrize("name", EXACT)
def test_a_scalar_argument(name):
    pb.assert_close(TORCH[name](torch.tensor(0.5)), SPECS[name](0.5))


def test_silu_of_minus_infinity_is_its_limit_or_nan_and_no_other_number():
    spec = pb.silu(f32(-INF, 1, 1))
    verdicts = [pb.compare(f32(y, 0.7310586, 0.7310586), spec).verdict for y in (0, NAN, -1)]
    assert verdicts == ["pass", "pass", "mismatch"]


def test_an_argument_that_may_leave_the_domain_is_unknown_and_one_that_must_is_nan():
    value, budget = enclose(pb.log(pb.tensor(f32(0.25, -0.25, -2, 2), error=0.5)))
    assert np.isinf(budget[:2]).all() and np.isfinite(budget[3])
    assert math.isnan(value[2]) and budget[2] == 0


def test_the_sign_of_a_computed_zero_is_not_trusted():
    assert np.isinf(enclose(pb.reciprocal(pb.tensor(f32(1)) - 1))[1]).all()


def test_flushing_is_admitted_only_when_declared():
    x, flushed = f32(1e-40, 1), f32(-INF, 0)
    assert pb.compare(flushed, pb.log(x)).verdict == "invalid"
    pb.compare(flushed, pb.log(x), ftz=True).assert_no_mismatch()
    pb.compare(flushed, pb.log(x), profile="nvidia-sm90", math="fast").assert_no_mismatch()


def test_a_result_beyond_the_accumulator_may_overflow_but_not_saturate():
    spec = pb.exp(f32(100))
    assert pb.compare(np.array([INF]), spec).unchecked == {"may_overflow": 1}
    assert pb.compare(f32(3.4e38), spec).verdict == "invalid"


def test_functions_compose_with_a_product():
    a, b = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)) / 3
    pb.assert_close(F.gelu(a @ b), pb.gelu(pb.matmul(a, b)))
    assert pb.compare(F.gelu(a @ b, approximate="tanh"), pb.gelu(pb.matmul(a, b))).verdict == "mismatch"


def test_softplus_takes_torchs_parameters():
    x = torch.linspace(-20, 20, 401)
    pb.assert_close(F.softplus(x, 3, 2), pb.softplus(x, 3, 2))
    assert pb.compare(F.softplus(x, 3, 2), pb.softplus(x, 3)).verdict == "mismatch"


@pytest.mark.parametrize(
    "build",
    [partial(pb.gelu, approximate="fast"), partial(pb.softplus, beta=0), partial(pb.softplus, threshold=NAN)],
)
def test_bad_parameters_are_named(build):
    with pytest.raises(pb.UsageError, match=next(iter(build.keywords))):
        build(f32(1))


@pytest.mark.parametrize(("profile", "quicker"), [("cpu", True), ("nvidia-sm90", False)])
def test_a_large_gelu_takes_a_quicker_rule_only_where_no_verdict_turns_on_it(profile, quicker):
    x = np.tile(np.concatenate([np.linspace(-9, 9, 2001), [0, -1e30, 1e30]]).astype(np.float32), 140)
    value, sharp = enclose(pb.gelu(x), profile=profile)
    out = value.astype(np.float32)
    report = pb.assert_close(out, pb.gelu(x), profile=profile)
    assert ("PyBounds.gelu_of_exact_argument" in report.theorems) == quicker

    out[0] = value[0] + 1.02 * sharp[0]
    assert judge(out, pb.gelu(x), pb.Arithmetic(profile=profile), explain=False).outside == 1
