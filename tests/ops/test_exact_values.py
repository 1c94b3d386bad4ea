"""Correct results that a plain reading of each rule would blame, and the faults beside them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from tests.enclosures import enclose

f32 = np.float32


@pytest.mark.parametrize("error", [0, 2.0**-30])
@pytest.mark.parametrize("slope", [3, 0])
def test_a_gradient_flows_through_tensor(slope, error):
    x, grad = np.random.default_rng(0).standard_normal((2, 64), f32)
    expected = pb.vjp(lambda x: pb.tensor(x, error=error) * 2 + pb.tensor(pb.tensor(x) + 0))(x, grad)
    assert pb.compare(slope * grad, expected).verdict == ("pass" if slope else "mismatch")


def test_an_integer_beside_a_float_may_be_converted():
    count, x = np.full(4, 2**24 + 1, np.int32), np.full(4, -(2.0**24), f32)
    pb.compare(count.astype(f32) + x, pb.tensor(count) + x).assert_no_mismatch()
    assert pb.compare(np.zeros(4, bool), pb.tensor(count) > count - 1).verdict == "mismatch"


def test_a_result_of_a_wider_step_may_be_converted():
    x, y = np.full(4, 1 + 2.0**-20, f32), np.ones(4, f32)
    out = (x * y).astype(np.float16) - y.astype(np.float16)
    pb.compare(out, pb.tensor(x) * y - y, steps={"subtract": {"acc": "float16"}}).assert_no_mismatch()


@pytest.mark.parametrize("size", [1e37, 2e38])
def test_softmax_backward_may_overflow_on_the_way(size):
    x, grad = torch.tensor([[3.0, 0.0]], requires_grad=True), torch.tensor([[size, -size]])
    expected = pb.vjp(pb.softmax)(x.detach(), grad)
    pb.compare(torch.autograd.grad(x.softmax(-1), x, grad), expected).assert_no_mismatch()
    assert (pb.compare(grad * np.inf, expected).verdict == "invalid") == (size < 1e38)


def test_an_activation_s_backward_may_multiply_its_factors_first():
    x, grad = torch.tensor([30.0]), torch.tensor([1e38])
    gate = x.sigmoid()
    pb.compare(grad * gate + grad * x * gate * (1 - gate), pb.vjp(pb.silu)(x, grad)).assert_no_mismatch()


@pytest.mark.parametrize("gap", [100, 4000, 5000, 1e9])
def test_a_vanishing_probability_is_not_taken_for_zero(gap):
    x = np.array([[0, -gap]], f32)
    pb.compare(x.copy(), pb.log(pb.softmax(x))).assert_no_mismatch()
    pb.compare(np.ones((1, 2), bool), pb.softmax(x) > 0).assert_no_mismatch()
    pb.assert_close(np.array([[1, 0]], f32), pb.softmax(x))


def test_a_sequential_sum_near_the_float64_limit_has_a_verdict():
    pb.compare(np.array(0.0), pb.sum(np.array([1e308, -1e308])), order="sequential").assert_no_mismatch()


@pytest.mark.parametrize(("profile", "verdict"), [("nvidia-sm90", "pass"), ("ieee", "invalid")])
def test_an_e5m2_store_saturates_where_the_hardware_s_does(profile, verdict):
    x = torch.tensor([1, 2, 3, 1e6, -np.inf])
    out = x.clamp(-57344, 57344).to(torch.float8_e5m2)
    assert pb.compare(out, pb.tensor(x) * 1, profile=profile).verdict == verdict


@pytest.mark.parametrize(("profile", "verdict"), [("cpu", "pass"), ("ieee", "mismatch")])
def test_a_bfloat16_store_flushes_where_the_hardware_s_does(profile, verdict):
    x = torch.tensor([1, 2, 3, 1e-39])
    out = torch.tensor([1, 2, 3, 0]).bfloat16()
    assert pb.compare(out, pb.tensor(x) * 1, profile=profile).verdict == verdict
    assert pb.compare(out.float(), pb.cast(x, "bfloat16") * 1, profile=profile).verdict == verdict


def test_a_verdict_does_not_depend_on_what_else_is_in_the_graph():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(100, 127, shape).astype(np.int8) for shape in [(4, 4096), (4096, 4)])
    product, other = pb.matmul(a, b), pb.exp(rng.standard_normal((4, 4), f32))
    assert not enclose(pb.concatenate([product, other]))[1][:4].any()
    assert not enclose(pb.concatenate([other, product]))[1][4:].any()
    assert enclose(product + 0.0)[1].any()


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_steps_named_gelu_reach_both_forms(form):
    x = torch.linspace(-3, 3, 64)
    out, spec = F.gelu(x, approximate=form), pb.gelu(x, form)
    declared = pb.compare(out, spec, steps={"gelu": {"acc": "float16"}})
    assert declared.resolution > pb.compare(out, spec).resolution
    assert not declared.warnings


def test_a_key_of_steps_that_reaches_no_step_warns():
    x = np.ones(4, f32)
    with pytest.warns(UserWarning, match="'matmul', but the spec has no such step.*exp"):
        pb.assert_close((np.exp(x), x + x), (pb.exp(x), pb.tensor(x) + x), steps={"matmul": {"ftz": True}})
    assert not pb.compare((np.exp(x), x + x), (pb.exp(x), pb.tensor(x) + x), steps={"add": {}}).warnings
