"""The verdict rule, and what a report says."""

import json
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arrays import convert

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((12, 64), np.float32), RNG.standard_normal((64, 10), np.float32)
F32 = np.finfo(np.float32)


def f32(*values):
    return np.array(values, np.float32)


def verdict(out, exact, error=0.0, **options):
    return pb.compare(out, pb.tensor(np.array(exact, np.float64), error=error), **options).verdict


def test_a_pass_is_true_and_names_its_theorem_first():
    report = pb.assert_close(A @ B, pb.matmul(A, B))
    assert report and report.verdict == "pass" and 0 < report.worst_ratio <= 1
    assert report.theorems[0] == "PyBounds.dot_any_order"
    assert report.outputs == (report,)


def test_a_failure_shows_the_worst_element():
    out = A @ B
    out[3, 4] += 1
    out[5, 6] += 0.1
    report = pb.compare(out, pb.matmul(A, B))
    assert not report and report.verdict == "mismatch" and report.outside == 2
    assert report.worst.index == (3, 4) and report.failing_region == ((3, 6), (4, 7))
    exact = float(sum(Fraction(float(a)) * Fraction(float(b)) for a, b in zip(A[3], B[:, 4], strict=True)))
    assert report.worst.low <= exact <= report.worst.high < report.worst.actual
    with pytest.raises(AssertionError) as raised:
        report.assert_no_mismatch()
    for expected in ("[3, 4]", "2 of 120", repr(report.worst.actual), "allowed", "dot_any_order"):
        assert expected in str(raised.value)
    assert max(map(len, str(report).splitlines())) <= 80


@pytest.mark.parametrize("out", [None, (A @ B)[0], (A @ B)[None], [1.0], (A @ B, A @ B)])
def test_an_output_is_never_broadcast(out):
    assert pb.compare(out, pb.matmul(A, B)).verdict == "structural_mismatch"


def test_an_empty_output_is_nothing_to_compare():
    assert pb.compare(A[:0] @ B, pb.matmul(A[:0], B)).verdict == "structural_mismatch"


@pytest.mark.parametrize(
    ("out", "exact", "expected", "stage"),
    [
        (math.nan, 1.0, "invalid", "forward"),
        (math.inf, 1.0, "invalid", "forward"),
        (1.0, math.nan, "invalid", "input"),
        (-math.inf, math.inf, "invalid", "input"),
        (F32.max, 1e39, "invalid", "store"),
        (math.inf, 1e39, "pass", None),
        (math.nan, math.nan, "pass", None),
        (-math.inf, -math.inf, "pass", None),
    ],
)
def test_special_values(out, exact, expected, stage):
    report = pb.compare(f32(out), pb.tensor(np.array([exact])))
    assert (report.verdict, report.stage) == (expected, stage)
    json.dumps(report.to_dict(), allow_nan=False)


def test_invalid_takes_precedence_over_mismatch():
    assert verdict(f32(5, math.nan), [1, 1]) == "invalid"


def test_the_store_is_one_rounding_from_float64():
    # Through float32 this would tie, and go to 1.
    exact = 1 + 2**-8 + 2**-40
    assert verdict(np.array([1 + 2**-7], ml_dtypes.bfloat16), [exact]) == "pass"
    assert verdict(np.array([1], ml_dtypes.bfloat16), [exact]) == "mismatch"
    assert verdict(np.array([1], ml_dtypes.bfloat16), [exact], profile="webgpu") == "pass"


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize("profile", ["ieee", "webgpu"])
def test_the_quick_test_agrees_with_the_interval(dtype, profile):
    rng = np.random.default_rng(1)
    exact = np.ldexp(1 + rng.standard_normal(20000) / 64, rng.integers(-18, 18, 20000))
    error = abs(exact) * 2.0 ** rng.integers(-14, 1, exact.shape)
    with np.errstate(all="ignore"):
        out = (exact + error * rng.uniform(-2, 2, exact.shape)).astype(dtype)
    report = pb.compare(out, pb.tensor(exact, error=error), profile=profile)
    records = report.records()
    counts = np.bincount(records.status, minlength=len(pb.Status))
    assert report.certified == counts[pb.Status.CERTIFIED] > 0
    assert report.outside == counts[pb.Status.MISMATCH] > 0
    assert np.array_equal(records.ratio > 1, records.status >= pb.Status.MISMATCH)


def test_e4m3_may_saturate_or_give_nan():
    for out, expected in [(448, "unchecked"), (math.nan, "unchecked"), (416, "mismatch")]:
        assert verdict(np.array([out], ml_dtypes.float8_e4m3fn), [1000.0]) == expected


def test_a_wide_interval_excuses_without_certifying():
    report = pb.compare(f32(1.2, 1, 1), pb.tensor(f32(1, 1, 1), error=f32(0.5, 0.5, 0)))
    assert report.verdict == "unchecked" and not report and report.unchecked == {"below_resolution": 2}
    report.assert_no_mismatch()
    with pytest.raises(AssertionError, match="unchecked"):
        report.assert_pass()
    assert verdict(f32(1.2, 1, 1), [1, 1, 1], f32(0.5, 0.5, 0), min_certified=0.3) == "pass"
    assert verdict(f32(1.2, 1, 1), [1, 1, 1], f32(0.5, 0, 0), min_certified=1) == "unchecked"


def test_exact_zeros_must_match_and_earn_no_credit():
    assert verdict(f32(0, 0, 0, 0), [0, 0, 0, 1e-3], f32(0, 0, 0, 1)) == "unchecked"
    assert verdict(f32(0, -0.0), [0, 0]) == "pass"
    assert verdict(f32(0, 1e-45), [0, 0]) == "mismatch"


def test_an_element_that_needs_underflow_is_ambiguous():
    a, b = np.full((1, 1), 2.0**-127, np.float32), np.full((1, 1), 2.0**20, np.float32)
    report = pb.compare(np.zeros((1, 1), np.float32), pb.matmul(a, b), ftz=True)
    assert report.verdict == "unchecked" and report.unchecked == {"ambiguous_at_floor": 1}
    assert pb.compare(np.zeros((1, 1), np.float32), pb.matmul(a, b), ftz=False).verdict == "mismatch"


def test_an_overflow_on_the_way_is_excused():
    x = f32(3e38, 3e38, -3e38)
    report = pb.compare(np.float32(math.inf), pb.sum(x, 0))
    assert report.verdict == "unchecked" and report.unchecked == {"may_overflow": 1}


def test_several_outputs():
    wrong = A.sum(1) + 1
    report = pb.compare({"sum": wrong, "product": A @ B}, {"product": pb.matmul(A, B), "sum": pb.sum(A, 1)})
    assert report.verdict == "mismatch" and report.outputs["product"] and not report.outputs["sum"]
    assert [part.verdict for part in pb.compare((A @ B, wrong), (pb.matmul(A, B), pb.sum(A, 1))).outputs] == [
        "pass",
        "mismatch",
    ]
    assert pb.compare((A @ B,), (pb.matmul(A, B), pb.sum(A, 1))).verdict == "structural_mismatch"


@pytest.mark.parametrize("on_device", [False, True])
def test_views_and_gradients_in_torch(on_device, monkeypatch):
    if on_device:
        monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    a, b = torch.tensor(A).bfloat16().requires_grad_(), torch.tensor(B.T.copy()).bfloat16().T
    out = a[::2] @ b
    assert pb.compare(out, pb.matmul(a[::2], b))
    assert pb.compare(out * 1.1, pb.matmul(a[::2], b)).verdict == "mismatch"
    with pytest.raises(pb.UsageError, match="shares memory"):
        pb.compare(a[:, 0], pb.sum(a, 1))


def test_jax():
    import jax.numpy as jnp

    a, b = jnp.asarray(A), jnp.asarray(B)
    assert pb.compare(a @ b + 1, 1 + pb.matmul(a, b))


def test_a_snapshot_survives_work_in_place():
    x = A.copy()
    expected = pb.tensor(x) * 2
    x *= 2
    assert pb.compare(x, expected)
    with pytest.raises(pb.UsageError, match="shares memory"):
        pb.compare(x, pb.maximum(x, x))


def test_the_callers_flushing_is_suspended_and_restored():
    x = np.full((2, 4), 2.0**-140, np.float32)
    out = x.sum(1)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        assert pb.compare(out, pb.sum(x, 1))
        assert pb.compare(np.zeros(2, np.float32), pb.sum(x, 1)).verdict == "mismatch"
        assert not x.sum(1).view(np.int32).any()
    finally:
        torch.set_flush_denormal(False)


def test_a_description_is_not_an_array():
    for convert_to in (bool, np.asarray):
        with pytest.raises(TypeError):
            convert_to(pb.matmul(A, B))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rtol": 1e-3}, "comes from a theorem"),
        ({"operand": "tf32"}, "Did you mean operands"),
        ({"acc": "float24"}, "float24"),
        ({"depth": 0}, "positive integer"),
        ({"min_certified": 2}, "share"),
        ({"partial_roundings": 2}, "partials"),
    ],
)
def test_bad_declarations(options, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.compare(A @ B, pb.matmul(A, B), **options)


def test_swapped_or_plain_arguments_are_explained():
    with pytest.raises(pb.UsageError, match="comes first"):
        pb.compare(pb.matmul(A, B), A @ B)
    with pytest.raises(pb.UsageError, match="Expected a description"):
        pb.compare(A @ B, A @ B)


def test_using_overrides_one_step():
    def cut(x):
        return (x.view(np.int32) & ~0x1FFF).view(np.float32)

    out = cut(A) @ cut(B)
    assert pb.compare(out, pb.matmul(A, B)).verdict == "mismatch"
    assert pb.compare(out, pb.matmul(A, B).using(operands="tf32"))
    assert pb.compare(out, pb.matmul(A, B), arithmetic=pb.Arithmetic(operands="tf32"))


def test_the_widest_step_is_named():
    c = RNG.standard_normal((12, 10), np.float32)
    report = pb.compare((A @ B + c) * 3, (pb.matmul(A, B) + c) * 3)
    assert report.widest_step.startswith("matmul")
    report = pb.compare((A @ B + c) * 3, pb.cast(pb.matmul(A, B) + c, "bfloat16") * 3)
    assert report.widest_step.startswith("cast")


def test_a_lost_tail_is_diagnosed():
    report = pb.compare(A[:, :59] @ B[:59], pb.matmul(A, B))
    assert "last 5 of its 64 terms" in report.hints[0]


def test_a_pass_says_what_it_could_not_see():
    a, b = RNG.standard_normal((16, 4096), np.float32), RNG.standard_normal((4096, 16), np.float32)
    report = pb.compare(a @ b, pb.matmul(a, b))
    assert report and not report.warnings
    assert all(word in report.notes[0] for word in ("TF32", "lost term", "probe"))
    assert not pb.compare(A @ B, pb.matmul(A, B)).notes


def test_measured_errors():
    exact = np.arange(1.0, 201.0)
    out = exact.astype(np.float32)
    out[:100] = np.nextafter(out[:100], np.float32(0))
    out[-1] = math.nan
    figures = pb.compare(out, pb.tensor(exact)).errors()
    assert figures["ulp"]["max"] == 1 and figures["ulp"]["mean"] == 100 / 199
    assert figures["absolute"]["max"] == 2.0**-17 and figures["nan_differences"] == 1
    assert figures["bias"]["direction"] in ("down", "toward zero")
    zeros = pb.compare(f32(-0.0, 0), pb.tensor(f32(0, 0)))
    assert zeros and zeros.errors()["signed_zero_differences"] == 1
    assert zeros.errors(against=f32(-0.0, 0))["signed_zero_differences"] == 0
