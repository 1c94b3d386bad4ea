"""Attention's gradients: the formulas against autograd, and the bounds against backward kernels."""

import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import pybounds as pb
from benchmarks.faults.attention import cut
from benchmarks.faults.flash import Flash
from pybounds.arrays import convert
from pybounds.graph.passes import sharpened
from pybounds.judge.compare import judge
from pybounds.ops.attention import forward, scan, terms
from pybounds.probes.plan import Planner
from pybounds.probes.probe import run
from pybounds.probes.setup import set_up
from pybounds.registry.citations import check_citations
from tests.autograd import assert_matches_autograd, autograd
from tests.enclosures import enclose

CAUSAL = pb.vjp(partial(pb.attention, causal=True))


def inputs(length, width, dtype, heads=(4, 2, 2, 4)):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(1, count, length, width)).astype(dtype) for count in heads]


def compare(out, expected):
    """With no search for hints."""
    return judge(out, expected, pb.Arithmetic(profile="cpu"), explain=False)


def test_formulas_with_every_option():
    def spec(q, k, v, mask):
        out, lse = pb.attention(
            q, k, v, mask=mask, window=4, scale=0.7, softcap=2, align="bottom_right", return_lse=True
        )
        return out + lse[..., None]

    def function(q, k, v, mask):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        behind = torch.arange(5)[:, None] + 2 - torch.arange(7)
        scores = 2 * torch.tanh(q @ k.mT * 0.35) + mask
        scores = scores.masked_fill((behind < 0) | (behind >= 4), -torch.inf)
        return scores.softmax(-1) @ v + scores.logsumexp(-1, keepdim=True)

    rng = np.random.default_rng(0)
    shapes = [(2, 4, 5, 3), (1, 2, 7, 3), (1, 2, 7, 6), (4, 1, 7)]
    assert_matches_autograd(spec, function, *(rng.normal(size=shape) for shape in shapes))


def test_rows_with_no_key_have_no_gradient():
    mask = np.random.default_rng(1).random((6, 6)) < 0.7
    mask[2] = False
    spec, function = partial(pb.attention, mask=mask), partial(sdpa, attn_mask=torch.from_numpy(mask))
    assert_matches_autograd(spec, function, *(x[0, 0] for x in inputs(6, 3, float)[:3]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_torch_passes(dtype):
    arrays = [torch.from_numpy(x).to(dtype) for x in inputs(48, 32, float)]
    pb.assert_close(autograd(partial(sdpa, is_causal=True, enable_gqa=True), *arrays), CAUSAL(*arrays))


@pytest.mark.parametrize(
    ("method", "fault", "verdicts"),
    [
        ("nothing", None, ["pass", "pass", "pass"]),
        ("correction", lambda *_: np.float32(0), ["mismatch", "mismatch", "pass"]),
        ("over_group", lambda _, dk: dk[:, :, 0], ["pass", "mismatch", "pass"]),
    ],
    ids=["correct", "no row correction", "no sum over the group"],
)
def test_flash_backward_on_ordinary_inputs(method, fault, verdicts):
    arrays = inputs(64, 64, ml_dtypes.bfloat16)
    kernel = type("Changed", (Flash,), {method: fault})(causal=True)
    report = compare(kernel.backward(*arrays), CAUSAL(*arrays))
    assert [output.verdict for output in report.outputs] == verdicts


def test_the_hint_names_what_torch_needs_over_many_blocks():
    q, k = torch.zeros(1, 1, 4096, 64).bfloat16(), torch.ones(1, 1, 4, 64).bfloat16()
    grad = torch.linspace(1, 2, 64).bfloat16().expand(q.shape).contiguous()
    dv, expected = autograd(sdpa, q, k, k, grad)[2], pb.vjp(pb.attention)(q, k, k, grad)[2]
    steps = {"matmul": {"partials": "bfloat16", "partial_roundings": 16}}
    assert f"steps={steps}" in pb.compare(dv, expected).hints[0]
    pb.assert_close(dv, expected, steps=steps)


@pytest.mark.parametrize(
    ("wrt", "method", "fault", "probe"),
    [
        (0, "operand", lambda _, x: cut(x, 11), "rivals"),
        (1, "upstream", lambda _, grad: grad * (np.arange(8) != 5)[:, None], "sparse-queries"),
        (2, "seen", lambda _, behind: behind >= -1, "key-after-edge"),
    ],
    ids=["silent TF32", "a lost query", "sees the next key"],
)
def test_each_gradient_has_probes_of_its_own(wrt, method, fault, probe):
    kernel = type("Changed", (Flash,), {method: fault})(causal=True)
    setup = set_up(pb.vjp(CAUSAL.spec, wrt=wrt), [(1, 1, 8, 8)] * 4)
    report = run(
        lambda *arrays: kernel.backward(*arrays)[wrt : wrt + 1],
        setup,
        name="",
        save=False,
        explain=False,
        plan=lambda x: (each for each in Planner(x, {}).sharp() if probe in each.name),
    )
    assert report.verdict == "mismatch"


def test_a_soft_cap_has_its_own_slope():
    arrays, kernel = inputs(24, 16, np.float16), Flash(softcap=2.0, scale=0.3)
    expected = pb.vjp(partial(pb.attention, softcap=2, scale=0.3))(*arrays)
    pb.assert_close(kernel.backward(*arrays), expected)
    dq = replace(kernel, softcap=2.2).backward(*arrays)[0]
    assert compare(dq, expected[0]).verdict == "mismatch"


def budgets(gradients, **declared):
    return [enclose(each, **declared)[1] for each in gradients]


@pytest.mark.parametrize("elements", [16, 40], ids=["a group in parts", "whole groups"])
def test_tiles_and_devices_agree(elements, monkeypatch):
    rng = np.random.default_rng(2)
    shapes = [(2, 4, 5, 4), (1, 2, 6, 4), (1, 2, 6, 3), (5, 6), (2, 4, 5, 3)]
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    spec = pb.vjp(lambda q, k, v, mask: pb.attention(q, k, v, mask=mask, window=4, align="bottom_right"))
    whole = [enclose(each) for each in spec(*arrays)]
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    on_device = [enclose(each) for each in spec(*map(torch.from_numpy, arrays))]
    for module in (scan, terms):
        monkeypatch.setattr(module, "KEYS", 4)
    for module in (forward, terms):
        monkeypatch.setattr(module, "TILE_ELEMENTS", elements)
    for found in (on_device, map(enclose, spec(*arrays))):
        for (value, budget), expected in zip(found, whole, strict=True):
            np.testing.assert_allclose(value, expected[0], atol=1e-13)
            np.testing.assert_allclose(budget, expected[1], rtol=0.5, atol=1e-30)


def test_what_is_not_finite_leaves_unchecked_only_what_it_can_reach():
    def unchecked(operand, place):
        arrays = inputs(6, 4, np.float32, (2, 2, 2, 2))
        arrays[operand][(0, 0, *place)] = np.nan
        found = [np.isinf(budget[0]) for budget in budgets(CAUSAL(*arrays))]
        assert not any(each[1].any() for each in found)
        return [int(each.sum()) for each in found]

    assert unchecked(0, (3, 1)) == [4, 24, 24]
    assert unchecked(2, (3, 1)) == [24, 24, 0]
    assert unchecked(3, (3, 1)) == [4, 24, 6]


def test_a_key_that_no_query_sees_and_a_zero_factor_give_exact_zeros():
    q, k, v, grad = inputs(6, 4, np.float16)
    q, grad = q[..., :4, :], grad[..., :4, :]
    k[..., 0], q[..., 1], grad[..., 2] = 0, 0, 0
    dq, dk, dv = (budget == 0 for budget in budgets(CAUSAL(q, k, v, grad)))
    unseen, columns = np.arange(6)[:, None] > 3, np.arange(4)
    assert (dq == (columns == 0)).all()
    assert (dk == unseen | (columns == 1)).all()
    assert (dv == unseen | (columns == 2)).all()


def test_the_scores_gradient_may_overflow_its_format():
    q, k, v, grad = inputs(4, 16, np.float16, (1, 1, 1, 1))
    arrays, flash = (q / 4096, k / 4096, v * 256, grad * 1024), Flash()
    dq = flash.backward(*arrays)[0]
    assert not np.isfinite(dq).all()
    assert compare(dq, pb.vjp(pb.attention)(*arrays)[0]).verdict != "invalid"
    assert compare(dq, pb.vjp(pb.attention)(*arrays[:2], v, grad)[0]).verdict == "invalid"


def test_an_error_that_the_bound_excuses_is_still_atypical():
    q, k, v, grad = inputs(3072, 32, np.float32, (1, 1, 1, 1))
    q, grad = q[..., :8, :], grad[..., :8, :]
    dq, expected = Flash(block=512).backward(q, k, v, grad)[0], pb.vjp(pb.attention)(q, k, v, grad)[0]
    assert pb.compare(dq, expected)
    assert "atypical_error" in compare(dq * np.float32(1.008), expected).details


def test_memory_does_not_grow_with_the_scores():
    q, k, v, grad = inputs(4096, 4, np.float32, (1, 1, 1, 1))
    tracemalloc.start()
    enclose(pb.vjp(pb.attention)(q, k, v, grad)[2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 2  # Two bytes a score.


def test_a_case_file_may_spell_the_gradients_out_in_steps(command):
    assert command("check", Path(__file__).parents[1] / "data" / "attention-steps.safetensors").exit_code == 0


@pytest.mark.usefixtures("registry")
def test_a_registration_may_cite_those_steps():
    def cite(*names):
        theorems = [f"PyBounds.{name}" for name in names]
        pb.kernel(spec=CAUSAL, theorems=theorems, inputs=[(1, 1, 4, 8)] * 4, name=names[-1])(Flash().backward)
        check_citations(pb.kernels()[-1])

    cite("attention_gradient_from_inputs")
    cite("attention_online", "dot_any_order", "subtract_error", "multiply_error", "cast_error", "where_error")
    with pytest.raises(pb.Refusal, match="softmax_any_blocking does not cover"):
        cite("attention_online", "softmax_any_blocking")


@pytest.mark.parametrize("options", [{"causal": True}, {"softcap": 2.0, "return_lse": True}])
def test_the_spelt_out_gradients_are_the_same_ones(options):
    rng = np.random.default_rng(0)
    q, k, v, mask = (rng.standard_normal(s, np.float32) for s in [(4, 6, 3), (2, 6, 3), (2, 6, 3), (6, 6)])
    grad = (q, q[..., 0]) if "return_lse" in options else q
    backward = pb.vjp(lambda q, k, v, mask: pb.attention(q, k, v, mask=mask, **options))
    for whole in backward(q, k, v, mask, grad):
        steps = sharpened(whole)
        assert steps is not whole
        np.testing.assert_allclose(enclose(steps)[0], enclose(whole)[0], rtol=1e-9, atol=1e-12)


def test_a_near_miss_gets_the_sharper_bound():
    q, k, v, grad = np.random.default_rng(0).standard_normal((4, 96, 32)).astype(ml_dtypes.bfloat16)
    expected = pb.vjp(lambda q, k, v: pb.attention(q, k, v).using(profile="ieee"))(q, k, v, grad)[1]
    out = enclose(expected)[0].astype(ml_dtypes.bfloat16)
    quick = pb.assert_close(out, expected)
    sharp = pb.assert_close(out, expected, min_certified=quick.certified_share + 0.01)
    assert "PyBounds.attention_gradient_from_inputs" in set(quick.theorems) - set(sharp.theorems)
    assert pb.compare(out, expected, min_certified=1).theorems == quick.theorems
