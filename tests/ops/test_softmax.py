"""Softmax, log-softmax, log-sum-exp and cross-entropy: their meaning, their bounds and real kernels."""

from functools import partial

import ml_dtypes
import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import pybounds as pb
from pybounds.judge.cases import read_case
from pybounds.ops.softmax.rows import Rows
from tests.autograd import assert_matches_autograd, autograd
from tests.enclosures import enclose
from tests.recordings import h100_cases

INF, NAN = np.inf, np.nan
ROW_OPS = ["softmax", "log_softmax", "logsumexp"]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def exact_results(row, target, smoothing):
    with mpmath.workprec(200):
        row = [mpmath.mpf(x) for x in row]
        lse = mpmath.log(mpmath.fsum(mpmath.exp(x - max(row)) for x in row)) + max(row)
        logs = [x - lse for x in row]
        loss = -(1 - mpmath.mpf(smoothing)) * logs[target] - mpmath.mpf(smoothing) * sum(logs) / len(row)
        return [[mpmath.exp(x) for x in logs], logs, [lse], [loss]]


def worst_online(row, target, smoothing, lean):
    """One key at a time in base two, with every rounding and every call as far off as `cpu` allows."""

    def off(x, units=1):
        return x * (1 + lean() * units * mpmath.mpf(2) ** -24)

    def exp(t):
        return off(mpmath.exp(off(off(off(t)))), 5) if t else mpmath.mpf(1)

    with mpmath.workprec(200):
        row = [mpmath.mpf(x) for x in row]
        scaled = [off(x) for x in row]
        shift, total = scaled[0], mpmath.mpf(1)
        for x in scaled[1:]:
            old, shift = shift, max(shift, x)
            total = off((off(total * exp(old - shift)) if old < shift else total) + exp(x - shift))
        lse = off(shift + off(mpmath.log(total), 7))
        logs = [off(x - lse) for x in row]
        average = 0
        for x in logs:
            average = off(average + x)
        loss = off(-off((1 - smoothing) * logs[target]) - off(smoothing * average / len(row)))
        return [[off(exp(x - shift) * off(1 / total)) for x in scaled], logs, [lse], [loss]]


def descriptions(x, target, smoothing):
    loss = pb.cross_entropy(x, np.array(target), label_smoothing=smoothing)
    return [pb.softmax(x), pb.log_softmax(x), pb.logsumexp(x), loss]


def vanished(x):
    """No kernel holds so small a probability."""
    return x if abs(x) > mpmath.exp(-2048) else 0


def assert_enclosed(results, described):
    for held, description in zip(results, described, strict=True):
        values, budgets = map(np.ravel, enclose(description, profile="cpu"))
        assert np.isfinite(budgets).all()
        with mpmath.workprec(200):
            assert all(
                abs(vanished(h) - mpmath.mpf(v)) <= b for h, v, b in zip(held, values, budgets, strict=True)
            )


rows = st.builds(
    lambda seed, length, scale, offset, order: order(offset + scale * normal(length, seed=seed)),
    st.integers(0, 99),
    st.sampled_from([1, 2, 3, 9, 40]),
    st.sampled_from([1e-3, 1, 30, 1000]),
    st.sampled_from([0, 100, -1e4]),
    st.sampled_from([np.asarray, np.sort]),
)
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@quick
@given(rows, st.sampled_from([0, 0.25]), st.sampled_from([[1], [-1], [1, -1, -1]]))
def test_the_worst_roundings_stay_within_the_bound(row, smoothing, leans):
    rng = np.random.default_rng(0)
    results = worst_online(row.tolist(), 0, smoothing, lambda: int(rng.choice(leans)))
    assert_enclosed(results, descriptions(row, 0, smoothing))


@quick
@given(rows, st.sampled_from([0, 0.25]))
def test_the_float64_reference_encloses_the_exact_result(row, smoothing):
    row = row.astype(np.float64) / 3
    assert_enclosed(exact_results(row.tolist(), 0, smoothing), descriptions(row, 0, smoothing))


@quick
@given(rows, st.sampled_from([1e-4, 0.02]), st.integers(0, 9))
def test_errors_in_the_logits_are_carried(row, size, seed):
    # The error of a key far down is huge, as under an additive mask.
    row, error = np.append(row, np.float32(-1e9)), np.append(np.full(len(row), size), 64)
    moved = row + error * np.sign(normal(len(row), seed=seed))
    assert_enclosed(exact_results(moved.tolist(), 0, 0), descriptions(pb.tensor(row, error=error), 0, 0))


@pytest.mark.parametrize("mask", [-INF, -1e4, np.finfo(np.float32).min])
def test_the_bound_is_relative_and_masked_keys_cost_nothing(mask):
    x = np.full((1, 100_000), mask, np.float32)
    x[0, [5, 70, 900]] = 0, -3, -60
    assert enclose(pb.log_softmax(x[:, :9]), profile="cpu")[1][0, 5] < 1e-5
    value, budget = enclose(pb.softmax(x), profile="cpu")
    assert np.count_nonzero(budget) == 3
    assert (budget <= [4e-5] * value).all()
    assert budget[0, 5] < 6e-6


@pytest.mark.parametrize("path", h100_cases("softmax.*"), ids=lambda path: path.stem)
def test_recorded_kernels_pass(path):
    read_case(path).judge().assert_pass()


def torch_op(name, axis=-1):
    return lambda x: getattr(torch, name)(x, axis)


def numpy_op(name):
    """As people write it. ml_dtypes would add bfloat16 terms in bfloat16."""

    def kernel(x):
        with np.errstate(all="ignore"):
            shifted = x - (shift := x.max(-1, keepdims=True))
            total = np.exp(shifted).sum(-1, keepdims=True, dtype=np.float32).astype(x.dtype)
            results = np.exp(shifted) / total, shifted - np.log(total), (shift + np.log(total))[:, 0]
        return results[ROW_OPS.index(name)]

    return kernel


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", [*ROW_OPS, "cross_entropy"])
@pytest.mark.stock
def test_torch_and_numpy_pass_their_probes(name, dtype):
    inner = {} if dtype == "float32" else {"intermediates": dtype}
    probe = partial(pb.probe, spec=getattr(pb, name), dtype=dtype)
    if name == "cross_entropy":
        inputs = [(3, 70), pb.Input((3,), "int64")]
        probe(F.cross_entropy, inputs=inputs, framework="torch", **inner).assert_pass()
        return
    needed = {} if name == "softmax" else inner
    probe(torch_op(name), inputs=[(3, 70)], framework="torch", **needed).assert_pass()
    probe(numpy_op(name), inputs=[(3, 70)], **inner).assert_pass()


def test_a_rounded_total_is_a_mismatch_whose_hint_names_the_declaration():
    logits, target = torch.tensor([[9.0] + [0] * 7]).bfloat16(), torch.tensor([0])
    report = pb.compare(F.cross_entropy(logits, target), pb.cross_entropy(logits, target))
    assert report.verdict == "mismatch"
    logits = torch.from_numpy(normal(8, 64)).bfloat16()
    report = pb.compare(logits.log_softmax(-1), pb.log_softmax(logits))
    assert report.verdict == "mismatch"
    assert "intermediates='bfloat16'" in report.hints[0]


def test_zeros_for_a_very_long_row_are_a_mismatch():
    x = torch.from_numpy(normal(1, 393_216))
    pb.assert_close(x.softmax(-1), pb.softmax(x))
    assert pb.compare(torch.zeros_like(x), pb.softmax(x)).verdict == "mismatch"


def test_a_long_row_that_keeps_rising_may_be_rescaled_at_every_key():
    rising = np.linspace(0, 1, 100_000, dtype=np.float32)
    assert enclose(pb.logsumexp(rising))[1] > 3 * enclose(pb.logsumexp(rising[::-1]))[1]


def test_a_declared_depth_sharpens_the_bound():
    x = normal(1, 4096)
    assert (enclose(pb.softmax(x), depth=12)[1] < enclose(pb.softmax(x))[1] / 50).all()


def test_a_total_that_may_overflow_its_declared_format_is_unchecked():
    x = np.zeros((1, 70_000), np.float16)
    assert pb.compare(np.zeros_like(x), pb.softmax(x), intermediates="float16").verdict == "unchecked"
    assert pb.compare(np.zeros_like(x), pb.softmax(x)).verdict == "mismatch"


SPECIAL = np.array(
    [[1, NAN, -INF], [INF, 0, -INF], [-INF] * 3, [0, -INF, 1], [0, 1, 2], [3, 2, 1]], np.float32
)


@pytest.mark.parametrize("name", ROW_OPS)
def test_special_rows_give_what_torch_gives_and_cannot_be_hidden(name):
    out, spec = torch_op(name)(torch.from_numpy(SPECIAL)), getattr(pb, name)(SPECIAL)
    pb.compare(out, spec).assert_pass()
    for row in range(3):
        hidden = out.clone()
        hidden[row] = 0
        assert pb.compare(hidden, spec).verdict == "invalid"


@pytest.mark.parametrize("smoothing", [0, 0.5, 1])
@pytest.mark.parametrize("target", [0, 1, -100])
def test_special_rows_have_the_loss_that_torch_gives(smoothing, target):
    logits, target = torch.from_numpy(SPECIAL), torch.full((6,), target)
    for reduction in ("none", "mean"):
        options = {"label_smoothing": smoothing, "reduction": reduction}
        out = F.cross_entropy(logits, target, **options)
        pb.compare(out, pb.cross_entropy(logits, target, **options)).assert_no_mismatch()


def test_a_fully_masked_row_can_be_declared_zero():
    x = SPECIAL[2:]
    out = torch.from_numpy(x).softmax(-1)
    pb.assert_close(out.nan_to_num(0), pb.softmax(x, masked_row="zero"))
    assert pb.compare(out, pb.softmax(x, masked_row="zero")).verdict == "invalid"


@pytest.mark.parametrize("in_place", [False, True], ids=["numpy", "torch"])
def test_any_axis_across_tiles(in_place, monkeypatch):
    monkeypatch.setattr("pybounds.arrays.convert.JUDGED_IN_PLACE", {"cpu"} if in_place else set())
    x = torch.from_numpy(normal(3, 50, 1000))
    x[0, :7], x[1, 0, 0] = -INF, NAN
    target = torch.randint(7, 50, (3, 1000), generator=torch.Generator().manual_seed(0))
    target[1, :9] = -100
    pb.assert_close(x.softmax(1), pb.softmax(x, 1))
    pb.assert_close(x.log_softmax(-2), pb.log_softmax(x, -2))
    pb.assert_close(x.logsumexp(1), pb.logsumexp(x, 1))
    pb.assert_close(x.logsumexp((0, 2), True), pb.logsumexp(x, (0, 2), keepdims=True))
    for reduction in ("none", "sum", "mean"):
        out = F.cross_entropy(x, target, reduction=reduction)
        pb.assert_close(out, pb.cross_entropy(x, target, reduction=reduction))
    pb.assert_close(out, pb.cross_entropy(x.mT, target, axis=-1))


def test_empty_rows_and_batches():
    pb.assert_close(np.full(2, -INF, np.float32), pb.logsumexp(normal(2, 0)))
    none = normal(0, 3), np.zeros(0, int)
    assert enclose(pb.cross_entropy(*none, reduction="sum"))[0] == 0
    assert np.isnan(enclose(pb.cross_entropy(*none))[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pb.softmax(x, 2), "out of range"),
        (lambda x: pb.softmax(x[0, 0]), "at least one dimension"),
        (lambda x: pb.softmax(x, masked_row="one"), "masked_row"),
        (lambda x: pb.logsumexp(x, (0, -2)), "distinct"),
        (lambda x: pb.cross_entropy(x, x), "integer class indices"),
        (lambda x: pb.cross_entropy(x[None], np.zeros((1, 2), int)), "axis=-1"),
        (lambda x: pb.cross_entropy(x, np.zeros(2, int), reduction="max"), "reduction"),
        (lambda x: pb.cross_entropy(x, np.zeros(2, int), label_smoothing=2), "label_smoothing"),
        (lambda x: enclose(pb.cross_entropy(x, np.array([0, 3]))), "target 3 is neither"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pb.UsageError, match=message):
        call(normal(2, 3))


@pytest.mark.parametrize("name", ROW_OPS)
@pytest.mark.parametrize("axis", [0, -1])
def test_gradients_match_autograd(name, axis):
    assert_matches_autograd(
        partial(getattr(pb, name), axis=axis), torch_op(name, axis), normal(4, 5, dtype=float)
    )


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_the_gradient_of_a_loss_matches_autograd(reduction, smoothing):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    arrays = normal(2, 5, 3, dtype=float), np.array([[0, 4, -100], [1, 1, 2]])
    assert_matches_autograd(
        partial(pb.cross_entropy, **options), partial(F.cross_entropy, **options), *arrays
    )


def test_a_rounded_probability_in_a_loss_gradient_must_be_declared():
    logits, target = torch.from_numpy(normal(8, 40)).bfloat16(), torch.arange(8)
    logits[target, target] += 8
    arrays = logits, target, torch.tensor(1.0).bfloat16()
    out, spec = autograd(F.cross_entropy, *arrays), pb.vjp(pb.cross_entropy)(*arrays)
    assert pb.compare(out, spec).verdict == "mismatch"
    pb.assert_close(out, spec, intermediates="bfloat16")


def test_a_softmax_gradient_may_reuse_the_rounded_output():
    x, grad = (normal(4, 64, dtype=ml_dtypes.bfloat16, seed=seed) for seed in range(2))
    saved = numpy_op("softmax")(x.astype(np.float32)).astype(x.dtype)
    weighted = (saved * grad).astype(np.float32)
    out = (weighted - saved.astype(np.float32) * weighted.sum(-1, keepdims=True)).astype(x.dtype)
    pb.assert_close((out,), pb.vjp(pb.softmax)(x, grad))


@pytest.mark.parametrize("scale", [0, 1e-9, 1, 30, 1e3, 1e12])
def test_a_rows_measures_bound_its_exact_quantities_closely(scale, monkeypatch):
    seen, budget = [], Rows.budget
    monkeypatch.setattr(Rows, "budget", lambda rows, *names: seen.append(rows) or budget(rows, *names))
    x = normal(4, 100, dtype=np.float64) * scale
    x[0, ::3] = -INF
    enclose(pb.logsumexp(x))
    for at, row in enumerate(x):
        found = {name: seen[0].kernel[name][at].item() for name in ("total", "log_total", "mean_gap")}
        with mpmath.workprec(200):
            gaps = [mpmath.mpf(row.max()) - logit for logit in row if logit > -INF]
            total = mpmath.fsum(mpmath.exp(-gap) for gap in gaps)
            mean_gap = mpmath.fsum(mpmath.exp(-gap) * gap for gap in gaps) / total
            assert 0 <= total - found["total"] < 1e-11
            assert 0 <= found["log_total"] - mpmath.log(total) < 1e-11
            assert 0 <= found["mean_gap"] - mean_gap < 1e-11


@pytest.mark.parametrize("seed", range(5))
def test_two_live_keys_show_a_log_softmax_whose_weights_are_as_narrow_as_its_output(seed):
    def kernel(x):
        shifted = x.astype(np.float32) - x.max(-1, keepdims=True)
        weights = np.exp(shifted).astype(x.dtype).astype(np.float32)
        return (shifted - np.log(weights.sum(-1, keepdims=True))).astype(x.dtype)

    options = {"dtype": "float16", "only": ["two-live"], "seed": seed, "save": False}
    assert pb.probe(kernel, pb.log_softmax, [(8, 64)], **options).verdict == "mismatch"
