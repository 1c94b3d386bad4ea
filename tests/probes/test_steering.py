"""Probes reach steps through the steps before them, and the report says what they saw."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks.blocks.faults import tf32
from pybounds.graph.description import describe
from pybounds.probes.nodes import evaluated
from pybounds.probes.plan import Planner
from pybounds.probes.probe import run
from pybounds.probes.setup import set_up
from pybounds.probes.solver import Solver
from pybounds.probes.wiring import Wiring

SHAPES = [(4, 16), (16, 16), (16, 16), (16,)]


def heads(x):
    return x.reshape(4, 2, 8).transpose(1, 0, 2)


DELIVERED = {
    "a product and a bias": lambda x, a, b, c: x @ a + c,
    "two layers": lambda x, a, b, c: pb.tanh(x @ a / 8) @ b,
    "a gate": lambda x, a, b, c: pb.silu(x @ a) * (x @ b),
    "a residual": lambda x, a, b, c: x + pb.gelu(x @ a) @ b,
    "a norm": lambda x, a, b, c: pb.rms_norm(x, c, eps=1e-6) @ a,
    "joined halves": lambda x, a, b, c: pb.concatenate([-(y := x @ a)[:, 8:], y[:, :8]], 1),
    "a soft cap": lambda x, a, b, c: 30 * pb.tanh(x / 30),
    "attention": lambda x, a, b, c: pb.attention(heads(x @ a), heads(x @ a), heads(x @ b), causal=True),
}


@pytest.mark.parametrize("name", DELIVERED)
def test_the_solver_delivers_values_through(name):
    rng, spec = np.random.default_rng(0), DELIVERED[name]
    leaves = {describe(np.zeros(shape)): str(at) for at, shape in enumerate(SHAPES)}
    wiring, wanted = Wiring([root := spec(*leaves)], leaves), rng.choice([-0.5, 0.5], root.shape)
    off = {each: np.zeros(()) for each in leaves.values() if each not in wiring.feeds.live([root])}
    solver = Solver(wiring, rng, lambda _, values: values, off)
    solver.deliver([(root, wanted)])
    solver.finish()
    chosen = solver.inputs(lambda each: np.ones(SHAPES[int(each)]))
    arrays = [describe(np.broadcast_to(chosen[str(at)], shape)) for at, shape in enumerate(SHAPES)]
    np.testing.assert_allclose(evaluated(spec(*arrays)), wanted, atol=0.1 if name == "attention" else 1e-3)


def sharply(kernel, spec, inputs, **options):
    setup = set_up(spec, inputs, framework="torch", **options)
    return run(kernel, setup, name="", save=False, explain=False, plan=lambda x: Planner(x, {}).sharp())


def test_padding_lanes_that_join_a_loss_behind_a_soft_cap_are_caught():
    def loss(x, target):
        return F.cross_entropy(30 * torch.tanh(x / 30), target)

    def padded(x, target):
        return loss(F.pad(x, (0, 63), value=-torch.inf), target)

    problem = pb.from_torch(loss), [(4, 65), pb.Input((4,), "int64")]
    assert sharply(padded, *problem).verdict == "mismatch"


def test_tf32_is_caught_behind_fixed_weights_and_a_logsumexp():
    torch.manual_seed(0)
    first, second = (torch.nn.Linear(128, 128).requires_grad_(False) for _ in range(2))

    def layers(x, cut=lambda x: x):
        return second(F.linear(cut(x), cut(first.weight), first.bias).sigmoid()).logsumexp(1)

    problem = pb.from_torch(lambda x: layers(x)), [(8, 128)]
    sharply(layers, *problem).assert_pass()
    assert sharply(lambda x: layers(x, tf32), *problem).verdict == "mismatch"


def test_ordinary_weights_of_a_fused_spec_are_scaled_by_fan_in():
    def weights(spec):
        return Planner(set_up(spec, [(4, 1024), (1024, 8)], profile="cpu"), {}).ordinary().arrays["w"]

    assert weights(lambda x, w: pb.tanh(x @ w)).std() == pytest.approx(1 / 32, rel=0.1)
    assert weights(lambda x, w: x @ w).std() == pytest.approx(1, rel=0.1)


def test_the_report_gives_each_step_and_the_terms_that_reach_no_output():
    def block(x, w):
        return F.scaled_dot_product_attention(
            (x @ w)[None, None], x[None, None], x[None, None], is_causal=True
        )

    report = sharply(block, pb.from_torch(block), [(4, 8), (8, 8)]).assert_pass()
    product, attention = report.details["steps"]
    assert (product["step"], attention["step"]) == ("step 1 (matmul)", "step 2 (attention)")
    assert 0 < product["resolution"] < 0.01 and product["terms_seen"] == pytest.approx(0.75, abs=0.1)
    # The first query has one key, whatever it holds.
    assert "of the terms of step 1 (matmul), in its results [0" in " ".join(report.notes)


def test_the_report_names_a_step_that_no_probe_could_see():
    def kernel(x, w):
        return x + 1e-30 * torch.tanh(x @ w)

    inputs = [pb.Input((4, 8), range=(1, 2)), (8, 8)]
    report = sharply(kernel, lambda x, w: x + 1e-30 * pb.tanh(x @ w), inputs)
    assert "No probe could see a fault in step 1 (matmul), step 2 (tanh)." in report.notes


def test_a_single_op_gets_no_aimed_probe():
    for spec, inputs in [(pb.matmul, [(4, 8), (8, 4)]), (pb.vjp(pb.attention), [(1, 1, 4, 8)] * 4)]:
        assert not Planner(set_up(spec, inputs, profile="cpu"), {}).effort.aimed


def test_a_small_shape_meets_a_narrow_range_of_arguments():
    def exp(x):
        return torch.where((x > -88.72) & (x < -88.03), 1.0, x.exp())

    assert sharply(exp, pb.exp, [(2,)]).verdict == "mismatch"


@pytest.mark.parametrize("fault", ["small rises", "float16 maximum"])
def test_an_online_softmax_with_a_faulty_running_maximum_is_caught(fault):
    def attention(q, k, v):
        top, total, out = torch.full((8, 1), -torch.inf), 0, 0
        for keys, values in zip(k.split(8), v.split(8), strict=True):
            scores = q @ keys.T / 4
            new = torch.maximum(top, scores.amax(1, keepdim=True))
            new = new.half().float() if fault == "float16 maximum" else new
            decay, weights, top = (top - new).exp(), (scores - new).exp(), new
            decay = torch.where(decay > 0.99, 1, decay) if fault == "small rises" else decay
            total, out = total * decay + weights.sum(1, keepdim=True), out * decay + weights @ values
        return out / total

    name = "creeping" if fault == "small rises" else "huge-scores"
    assert sharply(attention, pb.attention, [(8, 16), (24, 16), (24, 16)], only=[name]).verdict in (
        "mismatch",
        "invalid",
    )
