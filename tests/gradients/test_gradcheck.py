"""`gradcheck`: what it passes, what it catches, and how it abstains."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb

check = partial(pb.gradcheck, samples=4)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def tensor(*shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed)).to(dtype)


def exp_backward(x, grad):
    return grad * np.exp(x)


def square(x):
    return x * x


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("kernel", "spec", "shapes"),
    [
        (F.silu, pb.silu, [(6, 50)]),
        (torch.matmul, pb.matmul, [(5, 7), (7, 3)]),
        (partial(torch.softmax, dim=-1), pb.softmax, [(4, 5)]),
    ],
    ids=["silu", "matmul", "softmax"],
)
def test_torchs_kernels_pass(kernel, spec, shapes, dtype):
    inputs = [tensor(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    report = check(kernel, spec, inputs).assert_pass()
    assert report.details["elements"] == sum(x.numel() for x in inputs)
    assert f"checked {report.details['checked']} of" in report.notes[0]
    json.dumps(report.to_dict(), allow_nan=False)


def test_jax_autograd_passes_and_has_no_strides():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(normal(3, 4))
    assert check(jnp.sin, pb.sin, [x]).assert_pass().details["unreachable_layouts"] == [
        "transposed",
        "sliced",
    ]


def test_a_gradient_that_is_twice_the_right_one_is_caught_however_small():
    def kernel(x):
        return np.float32(1e-4) * np.sin(x)

    def run(factor):
        backward = lambda x, grad: factor * np.float32(1e-4) * grad * np.cos(x)  # noqa: E731
        return check(kernel, lambda x: 1e-4 * pb.sin(x), [normal(40)], backward=backward)

    run(1).assert_pass()
    report = run(2)
    assert report.verdict == "mismatch" and "PyBounds.gradcheck_error" in report.theorems
    ratios = [failure.ratio for failure in report.failures]
    assert len(ratios) == 4 and ratios == sorted(ratios, reverse=True)


def test_the_objective_is_weighted_so_a_softmax_gradient_of_zero_fails():
    report = check(partial(torch.softmax, dim=-1), pb.softmax, [tensor(3, 5)], backward=lambda x, grad: 0 * x)
    assert report.verdict == "mismatch"


def test_one_bad_element_among_many_is_found():
    def backward(x, grad):
        wrong = exp_backward(x, grad)
        wrong[70, 13] *= 1.01
        return wrong

    report = check(np.exp, pb.exp, [normal(100, 50)], backward=backward, samples=2)
    assert [failure.index for failure in report.failures] == [(70, 13)]


def test_a_fault_below_the_differences_resolution_still_fails():
    report = check(
        np.exp, pb.exp, [normal(20)], backward=lambda x, grad: exp_backward(x, grad) * (1 + 2**-18)
    )
    assert report.verdict == "mismatch" and "too coarse" in report.hints[0]


def test_a_quadratic_is_checked_at_exactly_symmetric_points_with_no_gap():
    seen, x = [], normal(1)

    def kernel(x):
        seen.append(float(x[0]))
        return x * x

    for step in (None, 1e-3):
        report = check(kernel, square, [x], backward=lambda x, grad: 2 * x * grad, step=step).assert_pass()
        assert report.theorems[0] == "PyBounds.gradcheck_quadratic"
        assert seen[-2] + seen[-1] == 2 * float(x[0]) != 2 * seen[-1]
    assert check(square, square, [x], backward=lambda x, grad: 2.001 * x * grad).verdict == "mismatch"
    cubic = check(lambda x: x * x * x, lambda x: x**3, [x], backward=lambda x, grad: 3 * x * x * grad)
    assert "PyBounds.gradcheck_quadratic" not in cubic.assert_pass().theorems


def test_the_step_that_was_realised_is_the_one_used():
    # The format has no point near x + 0.0014, so dividing by that step would be off by 40%.
    x = np.full(4, 1.5, np.float16)
    report = check(
        lambda x: x.astype(np.float32) * 3, lambda x: 3 * x, [x], backward=lambda x, g: 3 * g, step=0.0014
    )
    assert report.assert_pass().worst.exact == pytest.approx(report.worst.actual)


def _nan_off_the_point(x):
    return np.where(x == 1, np.exp(x), np.nan)


@pytest.mark.parametrize(
    ("stage", "kernel", "spec", "x", "options"),
    [
        ("input", np.exp, pb.exp, np.float32([np.nan]), {}),
        ("forward", np.log, pb.log, np.float32([-1]), {}),
        ("forward", lambda x: x * np.nan, pb.exp, np.float32([1]), {}),
        ("analytic", np.exp, pb.exp, np.float32([1]), {"backward": lambda x, grad: x * np.nan}),
        ("probe", np.exp, pb.exp, np.float32([1]), {"step": 1e-9}),
        ("probe", _nan_off_the_point, pb.exp, np.float32([1]), {}),
        ("comparator", lambda x: np.where(x == 1, np.exp(x), 1e308 * np.sign(x - 1)), pb.exp, np.ones(1), {}),
        ("calibration", np.negative, lambda x: -x, np.float16([65504]), {"backward": lambda x, grad: -grad}),
    ],
)
def test_invalid_names_its_stage(stage, kernel, spec, x, options):
    report = check(kernel, spec, [x], **{"backward": exp_backward, **options})
    assert (report.verdict, report.stage) == ("invalid", stage)
    assert f"stage: {stage}" in " ".join(str(report).split())


def test_a_wrong_forward_pass_is_a_mismatch_even_with_a_backward_to_match():
    report = check(lambda x: 2 * np.exp(x), pb.exp, [normal(4)], backward=lambda x, g: 2 * exp_backward(x, g))
    assert (report.verdict, report.stage) == ("mismatch", "forward")


@pytest.mark.parametrize(
    ("kernel", "spec", "backward", "x", "step"),
    [
        (lambda x: np.maximum(x, 0), pb.relu, lambda x, grad: grad * (x >= 0), 0, None),
        (np.abs, abs, lambda x, grad: grad * np.sign(x), 1e-3, 0.5),
        (np.reciprocal, pb.reciprocal, lambda x, grad: -grad / (x * x), 0.25, 0.5),
        (lambda x: 1 / (x * x), lambda x: 1 / (x * x), lambda x, grad: -2 * grad / (x * x * x), 0.25, 0.75),
        (np.sqrt, pb.sqrt, lambda x, grad: grad / (2 * np.sqrt(x)), 0, None),
    ],
    ids=["at a kink", "across a kink", "across a pole", "across a double pole", "at an edge"],
)
def test_a_kink_or_a_pole_is_not_judged(kernel, spec, backward, x, step):
    report = check(kernel, spec, [np.full(3, x, np.float32)], backward=backward, step=step)
    assert (report.verdict, report.unchecked, report.details["checked"]) == (
        "unchecked",
        {"non_smooth": 3},
        0,
    )


def test_the_step_shrinks_to_stay_clear_of_a_kink():
    check(
        torch.relu, pb.relu, [tensor(20) * torch.logspace(0, -5, 20)], samples=None, min_certified=1
    ).assert_pass()


def test_a_quotient_that_rounding_swamps_is_numerically_unstable():
    def shifted(x):
        return x + 4096

    report = check(shifted, shifted, [normal(4)], backward=lambda x, grad: grad, step=1e-4)
    assert (report.verdict, report.unchecked) == ("unchecked", {"numerical_instability": 4})


class StrideBlind(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad.as_strided(grad.shape, torch.empty(grad.shape).stride())


def test_an_ignored_stride_in_the_upstream_gradient_is_caught():
    x = tensor(4, 6)
    check(StrideBlind.apply, lambda x: 2 * x, [x], grad_layout="contiguous").assert_pass()
    report = check(StrideBlind.apply, lambda x: 2 * x, [x])
    assert report.stage == "analytic" and "sliced upstream gradient" in report.message


def test_a_layout_that_never_reaches_the_kernel_is_unchecked():
    def kernel(x):
        y = StrideBlind.apply(x)
        if y.requires_grad:
            y.register_hook(torch.Tensor.contiguous)
        return y

    run = partial(check, kernel, lambda x: 2 * x, [tensor(4, 6)])
    assert any("contiguous" in note for note in run().assert_pass().notes)
    report = run(grad_layout="strided")
    assert (report.verdict, report.unchecked) == ("unchecked", {"layout_unreachable": 4})


def test_signed_zeros_are_reported_and_not_judged():
    x = np.float32([-1, -2, 3])
    report = check(lambda x: np.maximum(x, 0), pb.relu, [x], backward=lambda x, g: np.where(x > 0, g, -0.0))
    assert report.assert_pass().details["signed_zeros"] == 2


def test_nondeterminism_is_reported():
    turns = itertools.cycle([np.inf, -np.inf])

    def backward(x, grad):
        return np.nextafter(exp_backward(x, grad), np.float32(next(turns)))

    assert check(np.exp, pb.exp, [normal(5)], backward=exp_backward).details["deterministic"]
    report = check(np.exp, pb.exp, [normal(5)], backward=backward).assert_pass()
    assert not report.details["deterministic"] and "backward pass gave different bits" in report.notes[1]


def test_indices_and_several_outputs():
    def pair(x, scale):
        return x * scale, (x * x).sum(0)

    check(pair, pair, [tensor(3, 4), torch.arange(1, 5)]).assert_pass()


def test_a_gradient_of_the_wrong_shape_is_structural():
    assert (
        check(np.exp, pb.exp, [normal(4)], backward=lambda x, grad: grad[:2]).verdict == "structural_mismatch"
    )


@pytest.mark.parametrize(
    "wrong",
    [{"backward": None}, {"step": 0}, {"samples": 0}, {"grad_layout": "odd"}, {"wrt": 1}, {"atol": 1e-3}],
)
def test_bad_options_are_named(wrong):
    with pytest.raises(pb.UsageError, match=next(iter(wrong))):
        check(np.exp, pb.exp, [normal(4)], **{"backward": exp_backward, **wrong})


def test_a_torch_function_in_place_of_a_spec_points_to_from_torch():
    with pytest.raises(pb.UsageError, match="from_torch"):
        pb.gradcheck(F.silu, F.silu, [torch.ones(2)])
