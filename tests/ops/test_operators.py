import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arrays import convert
from tests.enclosures import enclose, rationals, rounded, share_used

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]
SPECIALS = np.array([0, 1.5, -2, np.inf, -np.inf, np.nan], np.float32)
ROUNDINGS = {"nearest": round, "toward_zero": math.trunc}


def spread(seed, low, high, dtype=np.float32, size=150):
    """Values of either sign, with exponents from `low` to `high`."""
    rng = np.random.default_rng(seed)
    return (rng.choice([-1, 1], size) * 2 ** rng.uniform(low, high, size)).astype(dtype)


def erring(x, relative):
    """A description of `x` with an error, and the two ends of what the kernel may hold."""
    error = abs(x).astype(np.float64) * relative
    return pb.tensor(x, error=error), [rationals(x) + sign * rationals(error) for sign in (-1, 1)]


@pytest.mark.parametrize("op", ARITHMETIC)
@pytest.mark.parametrize("relative", [0, 0.25])
@pytest.mark.parametrize(
    ("acc", "exponents", "rounding"),
    [
        ("float32", (-80, 40), "nearest"),
        ("float16", (-14, 4), "toward_zero"),
        ("float64", (-540, 9), "toward_zero"),
    ],
)
def test_each_operator_encloses_the_rounded_result_sharply(op, relative, acc, exponents, rounding):
    (x, xs), (y, ys) = (erring(spread(seed, *exponents, acc), relative) for seed in (1, 2))
    used = [
        share_used(rounded(op(a, b), acc, ROUNDINGS[rounding]), op(x, y), acc=acc, rounding=rounding)
        for a, b in (itertools.product(xs, ys) if relative else [(xs[0], ys[0])])
    ]
    assert max(used) > 0.2


@pytest.mark.parametrize("op", [*ARITHMETIC, pb.maximum])
def test_flushed_operands_and_results_are_inside(op):
    x, y = spread(3, -140, -110), spread(4, -140, 30)
    a, b = (rounded(rationals(v), "float32", flush=True) for v in (y, x))
    live = b != 0
    exact = (np.maximum if op is pb.maximum else op)(a[live], b[live])
    assert share_used(rounded(exact, "float32", flush=True), op(pb.tensor(y[live]), x[live]), ftz=True) > 0
    exact = rounded(b * a, "float32", flush=True)
    assert share_used(exact, pb.tensor(x) * y, ftz=True) > 0.5


def test_a_reciprocal_in_place_of_a_division_is_inside():
    x, y = spread(5, -20, 127), spread(6, 100, 127.9)
    computed = rounded(rationals(x) * rounded(1 / rationals(y), "float32"), "float32")
    assert share_used(computed, pb.tensor(x) / y) > 0.3


def test_an_approximate_division_needs_fast_math():
    x, y = spread(5, -9, 9), spread(6, -9, 9)
    off = np.nextafter(np.nextafter(x / y, np.float32(np.inf)), np.float32(np.inf))
    assert pb.compare(off, pb.tensor(x) / y, profile="nvidia-sm90").verdict == "mismatch"
    pb.assert_close(off, pb.tensor(x) / y, profile="nvidia-sm90", math="fast")


def test_fused_and_unfused_kernels_both_pass():
    a, b, c = (spread(seed, -1, 1) for seed in range(3))
    fused = rounded(rationals(a) * rationals(b) + rationals(c), "float32").astype(np.float32)
    assert (fused != a * b + c).any()
    for out in (fused, a * b + c):
        pb.assert_close(out, pb.tensor(a) * b + c)
    assert pb.compare((a * b).astype(np.float16) + c, pb.tensor(a) * b + c).verdict == "mismatch"


def test_results_that_the_format_holds_cost_nothing():
    whole = np.arange(-20, 20, dtype=np.float32)
    x, dense = pb.tensor(whole), pb.tensor(spread(7, -9, 9, size=40))
    free = [(x * whole + 3 - x) / 8, dense + 0, dense * 1, dense * 0.25, dense - dense, (dense / 3) * 0]
    for description in [*free, pb.cast(x, "bfloat16"), 0 * x / (dense * dense)]:
        assert not enclose(description)[1].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_result_that_only_float64_rounding_makes_representable_is_not_free(dtype):
    assert enclose(pb.tensor(np.array([2.0**100], dtype)) + 1)[1] > 0
    third = pb.tensor(np.array([1 / 3]))
    assert enclose(third * 3, acc=dtype)[1] > 0


@pytest.mark.parametrize("op", [*ARITHMETIC, *COMPARISONS, "maximum", "minimum"])
def test_nan_and_infinity_are_due_as_in_ieee_754(op):
    ours, theirs = (getattr(pb, op), getattr(np, op)) if isinstance(op, str) else (op, op)
    with np.errstate(all="ignore"):
        out = theirs(SPECIALS[:, None], SPECIALS).astype(np.float32)
    description = ours(pb.tensor(SPECIALS[:, None]), SPECIALS)
    pb.assert_close(out, description, min_certified=1)
    if not np.isfinite(out).all():
        assert pb.compare(np.nan_to_num(out), description).verdict == "invalid"


def test_nothing_is_guessed_near_a_zero_divisor_or_beside_an_infinity():
    near_zero = pb.tensor(np.float32([1e-3]), error=2e-3)
    cancelled = pb.tensor(np.float32([1])) - 1
    for description in (1 / near_zero, near_zero * math.inf, 1 / cancelled, 1 / near_zero + math.inf):
        for held in (-1e9, np.inf, np.nan):
            assert pb.compare(np.float32([held]), description).verdict == "unchecked"


def test_an_intermediate_that_may_overflow_leaves_the_element_unchecked():
    x = pb.tensor(np.float32([1e30]))
    for description, finite in [
        (x * x / x, 1e30),
        (pb.cast(x, "float16") * 2, 2e30),
        (1e-40 / (x * 1e-70), 1),
    ]:
        for held in (np.inf, finite):
            assert pb.compare(np.float32([held]), description).verdict == "unchecked"


def test_a_score_added_to_the_least_finite_number_does_not_overflow():
    masked = pb.tensor(np.float32([-3.7]), error=1e-3) + float(np.finfo(np.float32).min)
    share_used(rationals([np.finfo(np.float32).min]) - rationals([3.7009]), masked)
    assert enclose(pb.cast(masked, "float32"))[1] < 20


@pytest.mark.parametrize("format", ["bfloat16", "float16", "e4m3fn"])
@pytest.mark.parametrize("relative", [0, 2**-12])
@pytest.mark.parametrize(("rounding", "ftz"), [("nearest", False), ("nearest", True), ("toward_zero", False)])
def test_a_cast_may_round_or_keep_more_precision(format, relative, rounding, ftz):
    x, ends = erring(spread(8, -26, 8), relative)
    declared, description = {"rounding": rounding, "ftz": ftz}, pb.cast(x, format)
    for held in ends:
        share_used(held, description, **declared)
        assert (
            share_used(rounded(held, format, ROUNDINGS[rounding], flush=ftz), description, **declared) > 0.8
        )


def test_a_cast_from_float64_may_round_twice_and_ends_the_float64_default():
    x = np.array([1 + 2.0**-8 + 2.0**-30])
    pb.assert_close(torch.from_numpy(x).bfloat16().float(), pb.cast(x, "bfloat16"))
    y = spread(9, 0, 1, np.float64)
    pb.assert_close(y.astype(np.float32) ** 2, pb.cast(y, "float32") ** 2)


@pytest.mark.parametrize("finish", [lambda x: x, lambda x: pb.relu(x)[::-1][::-1]])
def test_a_last_cast_to_the_output_format_is_the_store(finish):
    x = abs(spread(9, 0, 4))
    truncated = rounded(rationals(x), "bfloat16", math.trunc).astype(np.float32).astype(ml_dtypes.bfloat16)
    description = finish(pb.cast(x, "bfloat16"))
    assert pb.compare(truncated, description).outside == (truncated != x.astype(ml_dtypes.bfloat16)).sum()
    for out in (x.astype(ml_dtypes.bfloat16), x.astype(ml_dtypes.bfloat16).astype(np.float32), x.copy()):
        pb.assert_close(out, description)


def test_a_cast_to_eight_bits_may_saturate():
    assert pb.compare(np.float32([448]), pb.cast(np.float32([1e4]), "e4m3fn")).verdict == "unchecked"


def test_selections_enclose_every_outcome():
    (x, xs), (y, ys) = (erring(spread(seed, 0, 1), 0.2) for seed in (10, 11))
    selections = [
        lambda lib, x, y: lib.maximum(x, y),
        lambda lib, x, y: lib.minimum(-x, abs(y)),
        lambda lib, x, y: lib.where((x > y) & ~(x >= 1.5) | (y <= -1.5), x, y),
        lambda lib, x, y: lib.where(x != y, 1, y),
    ]
    for select in selections:
        used = [share_used(select(np, a, b), select(pb, x, y)) for a, b in itertools.product(xs, ys)]
        assert max(used) > 0.9 or select is selections[-1]


def test_a_choice_that_is_settled_drops_the_other_side():
    x = pb.tensor(np.float32([-1, -0.01, 9]), error=0.1)
    assert enclose(pb.relu(x))[1] == pytest.approx([0, 0.09, 0.1])
    assert enclose(pb.clamp(x, -0.5, 6))[1] == pytest.approx([0, 0.1, 0])
    value, budget = enclose(pb.where(x > 0, 5, math.nan))
    assert np.isnan(value[0]) and list(budget) == [0, math.inf, 0]


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.7])
def test_powers_pass_and_a_wrong_exponent_does_not(exponent):
    x = abs(spread(12, -3, 3))
    pb.assert_close(x**exponent, pb.tensor(x) ** exponent)
    assert pb.compare(x ** (exponent + 1e-3), pb.tensor(x) ** exponent).verdict == "mismatch"


def test_operators_work_from_either_side_of_any_framework(monkeypatch):
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    x, y = (torch.from_numpy(spread(seed, -2, 2)) for seed in (13, 14))

    def formula(lib, x):
        return lib.where(x < y, 2 - y * x, lib.maximum(y / x, -abs(x))) + 0.1

    pb.assert_close(formula(torch, x), formula(pb, pb.tensor(x)), ftz=True)
    pb.assert_close(x.bfloat16() / 4, pb.cast(x, ml_dtypes.bfloat16) / 4)
    pb.assert_close(2**x, 2 ** pb.tensor(x))
    pb.assert_close(x.numpy() - y.numpy(), x.numpy() - pb.tensor(y))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: x + np.ones(4), pb.UsageError, "do not broadcast"),
        (lambda x: x & x, pb.UsageError, "conditions"),
        (lambda x: pb.clamp(x), pb.UsageError, "min"),
        (lambda x: pb.cast(x, "e8m0"), pb.Refusal, "quantize"),
    ],
)
def test_misuse_gets_a_clear_error(build, error, message):
    with pytest.raises(error, match=message):
        build(pb.tensor(np.ones(3)))
