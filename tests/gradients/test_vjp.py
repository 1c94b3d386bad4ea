"""`vjp`: each formula against float64 autograd, and the bounds against torch's own backward kernels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.graph.registry import PRIMITIVES
from pybounds.graph.serialise import from_graph, to_graph
from tests.autograd import assert_matches_autograd, autograd
from tests.ops.test_functions import POSITIVE, SPECS, TORCH


def normal(*shapes):
    rng = np.random.default_rng(1)
    return [np.asarray(rng.normal(size=shape)) for shape in shapes]


@pytest.mark.parametrize("name", SPECS)
def test_function_formulas(name):
    (x,) = normal(200)
    assert_matches_autograd(SPECS[name], TORCH[name], 3 * (abs(x) if name in POSITIVE else x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", SPECS)
@pytest.mark.stock
def test_torchs_function_backward_is_within_the_bound(name, dtype):
    x, grad = (torch.from_numpy(x).to(dtype) for x in normal(2051, 2051))
    x = 3 * (x.abs() if name in POSITIVE else x)
    declared = {"intermediates": dtype} if name == "rsqrt" else {}
    spec = pb.vjp(lambda x: pb.cast(SPECS[name](x), dtype))
    pb.assert_close(autograd(TORCH[name], x, grad), spec(x, grad), **declared)


@pytest.mark.parametrize(("name", "declared"), [("softplus", {}), ("erf", {"intermediates": "bfloat16"})])
def test_a_backward_kernel_can_be_probed(name, declared):
    def backward(x, grad):
        return autograd(TORCH[name], x, grad)

    spec, shapes = pb.vjp(SPECS[name]), [(200,), (200,)]
    pb.probe(backward, spec, shapes, dtype="bfloat16", framework="torch", **declared).assert_pass()


SHARED = {
    "arithmetic": (lambda x, y: (x * y - y) / (2 + x * x) + -x, [(3, 1, 5), (4, 1)]),
    "scalar": (lambda x, y: x * y + y, [(3, 4), ()]),
    "powers": (lambda x: x**3 + abs(x) ** 1.5 + 2**x, [(9,)]),
    "reshape": (lambda x, y: x.reshape(4, 6).T * y, [(2, 12), (6, 4)]),
    "slices": (lambda x: x[1:6:2, None, 2] * x[0, :3], [(7, 5)]),
    "sums": (lambda x: x.sum((0, 2)) * x.mean(), [(3, 4, 5)]),
    "matrices": (lambda a, b: a @ b, [(3, 4), (4, 5)]),
    "shared matrix": (lambda a, b: a @ b, [(2, 3, 3, 4), (4, 5)]),
    "broadcast batches": (lambda a, b: a @ b, [(2, 1, 3, 4), (3, 4, 5)]),
    "vector first": (lambda a, b: a @ b, [(4,), (2, 4, 5)]),
    "vector last": (lambda a, b: a @ b, [(2, 3, 4), (4,)]),
    "two vectors": (lambda a, b: a @ b, [(4,), (4,)]),
    "unused input": (lambda x, y: 2 * x, [(3,), (2,)]),
}
SPELT = {
    "bias": (pb.matmul, lambda a, b, c: a @ b + c, [(2, 3, 4), (4, 5), (5,)]),
    "reversed": (lambda x: x[::-2, 1:], lambda x: x.flip(0)[::2, 1:], [(6, 3)]),
    "transpose": (lambda x: x.transpose(1, 2, 0), lambda x: x.permute(1, 2, 0), [(2, 3, 4)]),
    "concatenate": (
        lambda x, y: pb.concatenate([x, y, x], 1),
        lambda x, y: torch.cat([x, y, x], 1),
        [(2, 3), (2, 1)],
    ),
    "where": (
        lambda x, y: pb.where(x > 0, x * y, y),
        lambda x, y: torch.where(x > 0, x * y, y),
        [(4, 5), (5,)],
    ),
}
TIED = {
    "relu": (lambda x, y: pb.relu(x) * y, lambda x, y: x.relu() * y),
    "abs": (lambda x, y: abs(x) * y, lambda x, y: x.abs() * y),
    "clamp": (lambda x, y: pb.clamp(x, -1, 1) * y, lambda x, y: x.clamp(-1, 1) * y),
    "maximum": (pb.maximum, torch.maximum),
    "minimum": (pb.minimum, torch.minimum),
    "max and min": (lambda x, y: x.max(1) * y.min(1), lambda x, y: x.amax(1) * y.amin(1)),
}


@pytest.mark.parametrize("name", SHARED)
def test_operator_formulas(name):
    function, shapes = SHARED[name]
    assert_matches_autograd(function, function, *normal(*shapes))


@pytest.mark.parametrize("name", SPELT)
def test_structural_formulas(name):
    spec, function, shapes = SPELT[name]
    assert_matches_autograd(spec, function, *normal(*shapes))


@pytest.mark.parametrize("name", TIED)
def test_ties_are_shared_as_in_torch(name):
    assert_matches_autograd(*TIED[name], *map(np.rint, normal((8, 6), (8, 6))))


def test_a_value_that_is_used_thrice_gathers_its_gradient_in_its_own_format():
    def spec(x, a, b, c):
        x = pb.cast(x, "bfloat16")
        return pb.stack([pb.cast(x * y, "bfloat16") for y in (a, b, c)])

    arrays = [torch.from_numpy(x).bfloat16() for x in normal(500, 500, 500, 500, (3, 500))]
    found = autograd(lambda x, *ys: torch.stack([x * y for y in ys]), *arrays)
    pb.assert_close(found, pb.vjp(spec)(*arrays))
    fused = pb.vjp(lambda x, *ys: pb.stack([x * y for y in ys]))
    assert pb.compare(found, fused(*arrays)).verdict == "mismatch"


def test_using_carries_over_to_the_gradient():
    a, b, grad = (torch.from_numpy(x).float() for x in normal((8, 8), (8, 8), (8, 8)))
    cut = (grad.half().float() @ b.half().float().T, a.half().float().T @ grad.half().float())
    assert pb.compare(cut, pb.vjp(pb.matmul)(a, b, grad)).verdict == "mismatch"
    pb.assert_close(cut, pb.vjp(lambda a, b: (a @ b).using(operands="float16"))(a, b, grad))


def test_integers_have_no_gradient_and_wrt_picks_inputs():
    x, y, grad = normal(3, 3, 3)
    assert [found is None for found in pb.vjp(lambda x, n: x * n)(x, np.arange(3), grad)] == [False, True]
    pb.assert_close(grad * x, pb.vjp(lambda x, y: x * y, wrt=1)(x, y, grad))


def test_a_kernel_may_leave_out_the_gradient_of_an_index():
    spec = pb.vjp(lambda mask, x: pb.where(mask, x, 0))
    mask, x = np.array([True, False]), np.ones(2, np.float32)
    for out in (x * mask, (x * mask,), (None, x * mask)):
        assert pb.compare(out, spec(mask, x, x))
    assert pb.compare(x * 2, spec(mask, x, x)).verdict == "mismatch"
    assert pb.compare((x * mask, None), spec(mask, x, x)).verdict == "structural_mismatch"

    def kernel(mask, _, grad, out):
        out[:] = np.where(mask, grad, 0)

    inputs = [pb.Input((8,), "bool"), (8,), (8,), pb.Input((8,), role="out")]
    pb.probe(kernel, spec, inputs, dtype="float32").assert_pass()


def test_an_array_that_is_passed_twice_has_two_gradients():
    x, grad = map(pb.tensor, normal(3, 3))
    pb.assert_close((2 * grad.array, grad.array.copy()), pb.vjp(lambda a, b: 2 * a + b)(x, x, grad))


def test_several_results_take_several_gradients():
    def spec(x):
        return {"twice": 2 * x, "square": x * x}

    x, first, second = normal(5, 5, 5)
    expected = 2 * first + 2 * x * second
    pb.assert_close(expected, pb.vjp(spec, outputs=2)(x, first, second))
    pb.assert_close(expected, pb.vjp(spec)(x, {"square": second, "twice": first}))
    with pytest.raises(pb.UsageError, match="outputs=2"):
        pb.vjp(spec)(x, first)


def test_a_gradient_has_a_gradient():
    x, grad, again = normal(20, 20, 20)
    second = pb.vjp(pb.vjp(pb.sin), wrt=0)
    pb.assert_close(-np.sin(x) * grad * again, second(x, grad, again))


def test_every_op_without_a_gradient_is_named_at_once(monkeypatch):
    for name in ("exp", "sin"):
        monkeypatch.setitem(PRIMITIVES, name, replace(PRIMITIVES[name], gradient=None))
    with pytest.raises(pb.Refusal, match="exp, sin"):
        pb.vjp(lambda x: pb.exp(pb.sin(x)))(*normal(3, 3))


def test_bad_calls_are_explained():
    x, grad = normal(3, 4)
    for call, message in [
        (lambda: pb.vjp(pb.exp)(x, grad), r"shape \(4,\)"),
        (lambda: pb.vjp(pb.exp)(x), "upstream gradient"),
        (lambda: pb.vjp(pb.exp, wrt=3)(x, x), "wrt"),
        (lambda: pb.vjp(pb.exp(x)), "takes a spec"),
    ]:
        with pytest.raises(pb.UsageError, match=message):
            call()


def test_a_report_names_what_a_gradient_takes_on_trust():
    x, grad = np.float32([0.5, 2.0]), np.float32([1.0, 3.0])
    (expected,) = pb.vjp(pb.exp)(x, grad)
    for description in (expected, from_graph(*to_graph(expected))):
        named = " ".join(pb.assert_close(np.exp(x) * grad, description).assumptions)
        assert "tested and not proved" in named and "float64 functions" in named
    assert "not proved" not in " ".join(pb.assert_close(np.exp(x), pb.exp(x)).assumptions)


def test_the_backward_of_a_lookup_is_probed_with_indices_in_range():
    def kernel(table, indices, grad):
        assert indices.min() >= 0
        total = np.zeros_like(table)
        np.add.at(total, indices, grad)
        return total

    inputs = [(3,), pb.Input((5,), "int64"), (5,)]
    pb.probe(kernel, pb.vjp(lambda table, indices: table[indices]), inputs, dtype="float32").assert_pass()
