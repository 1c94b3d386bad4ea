import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pybounds as pb
from pybounds.opchecking import pose

QUICK = {"shrink": False, "repeat_seconds": 0}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def verdict(*arguments, **options):
    return pb.opcheck(*arguments, raise_exception=False, **QUICK, **options).verdict


def scaled(x, weight, factor=2.0):
    return x * weight * factor


def with_backward(backward):
    """x * weight, with these gradients."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Product.apply


def pair(**options):
    return torch.randn(3, 8, **options), torch.randn(8, **options)


def test_a_pass_is_returned_and_a_failure_raises():
    args = pair()
    before = copy.deepcopy(args)
    assert pb.opcheck(lambda x, w, factor: factor * (w * x), scaled, args, {"factor": 3.0}).verdict == "pass"
    with pytest.raises(AssertionError, match="mismatch"):
        pb.opcheck(lambda x, w, factor: (w * x).half().float() * factor, scaled, (*args, 3.0))
    assert all(map(torch.equal, args, before))


def test_the_example_is_itself_a_probe():
    x = torch.full((4,), 1234.5)
    with torch.inference_mode():
        assert verdict(lambda x: torch.where(x == 1234.5, 0, -x), torch.neg, (x,)) == "mismatch"


def test_integers_and_plain_values_are_kept_and_an_input_overrides():
    table, rows, seen = torch.randn(5, 4), torch.tensor([4, 0, 2]), []

    def kernel(table, rows, mode):
        seen.append((rows.tolist(), mode, float(table.min())))
        return table[rows].log()

    positive = pb.Input((5, 4), range=(0.5, 8))
    pb.opcheck(kernel, lambda table, rows, mode: table.log()[rows], (positive, rows, "fast"))
    assert all(entry[:2] == ([4, 0, 2], "fast") and entry[2] >= 0.5 for entry in seen)
    assert len({entry[2] for entry in seen}) > 3
    any_rows = pb.Input((3,), "int64", range=(0, 4))
    assert verdict(lambda x, _: x[rows], lambda x, rows: x[rows], (table, any_rows)) == "mismatch"


def test_outputs_and_their_types_come_from_the_reference():
    def reference(parts):
        return {"sum": (parts["x"] + parts["y"]).half(), "same": parts["x"], "nothing": None}

    args = [{"x": torch.randn(6), "y": torch.randn(6)}]
    assert verdict(reference, reference, args) == "pass"
    wide = {"sum": torch.zeros(6), "same": torch.zeros(6)}
    assert verdict(lambda parts: wide, reference, args) == "structural_mismatch"
    assert verdict(lambda parts: parts["x"], reference, args) == "structural_mismatch"


def test_in_place_updates_come_from_the_reference():
    def reference(x, residual):
        residual.add_(x)
        return residual * 2

    def forgets(x, residual):
        return (residual + x) * 2

    def fills(x, out):
        out.copy_(-x)

    args = torch.randn(2, 5), torch.randn(2, 5)
    assert verdict(reference, reference, args, backward=True) == "pass"
    assert verdict(forgets, reference, args) == "mismatch"
    assert verdict(reference, forgets, args) == "mismatch"
    assert verdict(reference, forgets, (args[0], pb.Input((2, 5), role="scratch"))) == "pass"
    assert verdict(lambda x, out: torch.neg(x, out=out), fills, args) == "pass"
    assert verdict(lambda x, out: -x, fills, args) == "mismatch"


def test_an_optimisers_step_has_no_backward_pass():
    @torch.no_grad()
    def step(parameter, grad):
        parameter.sub_(grad, alpha=0.125)

    args = nn.Parameter(torch.randn(6)), torch.randn(6)
    assert [check.direction for check in pose(step, step, args)] == ["forward"]
    assert verdict(step, step, args) == "pass"


def test_a_layout_that_raises_is_declined_and_one_that_is_misread_fails():
    def column_major_only(x):
        assert x.T.is_contiguous()
        return -x

    x = torch.randn(4, 6)
    assert verdict(column_major_only, torch.neg, (x.T,)) == "pass"
    assert verdict(column_major_only, torch.neg, (x,)) == "error"
    assert verdict(lambda x: -x.as_strided(x.shape, (6, 1)), torch.neg, (x,)) == "mismatch"


def test_an_overrun_is_seen_under_compiler_disable():
    @torch.compiler.disable
    def kernel(x):
        y = torch.empty(4)
        if y.storage_offset():  # It lies between guard bands, so the overrun harms nothing.
            y.as_strided((5,), (1,)).zero_()
        return y.copy_(-x)

    assert verdict(kernel, torch.neg, (torch.randn(4),)) == "mismatch"


def test_special_values_are_reported_and_fail_only_on_request():
    def kernel(x):
        return torch.where(x > 0, x, 0)

    assert verdict(kernel, F.relu, (torch.randn(16),)) == "pass"
    assert verdict(kernel, F.relu, (torch.randn(16),), specials="require") == "invalid"


WRONG_GRADIENTS = {
    "first row only": lambda grad, x, w: (grad * w, (grad * x)[0]),
    "missing": lambda grad, x, w: (grad * w, None),
    "dense strides": lambda grad, x, w: (grad.as_strided((3, 8), (8, 1)) * w, (grad * x).sum(0)),
}


@pytest.mark.parametrize("fault", WRONG_GRADIENTS)
def test_the_backward_pass_is_checked_if_anything_requires_a_gradient(fault):
    kernel = with_backward(WRONG_GRADIENTS[fault])
    report = pb.opcheck(kernel, torch.mul, pair(requires_grad=True), raise_exception=False, **QUICK)
    assert report.verdict in ("mismatch", "invalid") and "backward" in report.name


def test_a_failure_says_how_to_run_its_probe_alone():
    kernel, args = with_backward(WRONG_GRADIENTS["dense strides"]), pair(requires_grad=True)
    report = pb.opcheck(kernel, torch.mul, args, raise_exception=False, repeat_seconds=0)
    name = report.details["probe"]
    assert f"pb.opcheck(..., only={name!r})" in str(report)
    assert verdict(kernel, torch.mul, args, only=name) == report.verdict


def test_which_gradients_are_checked():
    def gradients(args, **options):
        *_, last = pose(scaled, scaled, args, **options)
        return list(last.options["out_dtype"]) if last.direction == "backward" else []

    x, weight = pair()
    learnt = weight.clone().requires_grad_()
    assert gradients((x, weight)) == gradients((x, learnt), backward=False) == []
    assert gradients((x, learnt)) == gradients((x, learnt), backward=True) == ["grad_weight"]
    assert (
        gradients((x, weight), backward=True)
        == gradients((pb.Input((3, 8)), learnt))
        == ["grad_x", "grad_weight"]
    )
    assert gradients((x, learnt), backward=["x"]) == ["grad_x"]


def test_a_backward_pass_may_overwrite_its_upstream_gradient_and_the_report_says_so():
    def in_place(grad, x, weight):
        total = (grad * x).sum(0)
        return grad.contiguous().mul_(weight), total

    report = pb.opcheck(with_backward(in_place), torch.mul, pair(requires_grad=True))
    assert list(report.outputs) == ["forward", "backward"]
    assert any("overwrites the upstream gradient" in note for note in report.notes)


def test_a_kernel_outside_autograd_is_an_error_with_a_way_forward():
    report = pb.opcheck(
        lambda x: -x.detach(), torch.neg, (torch.randn(4, requires_grad=True),), raise_exception=False
    )
    assert report.verdict == "error" and "backward=False" in report.message


class Affine(nn.Module):
    def __init__(self, body=lambda x, self: x * self.weight + self.bias * self.gain):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(8)), nn.Parameter(torch.zeros(8))
        self.register_buffer("gain", torch.rand(()) + 1)
        self.body = body

    def forward(self, x):
        return self.body(x, self)


def test_parameters_are_probed_and_restored_whatever_happens():
    def interrupted(x, self):
        self.gain += 1
        raise KeyboardInterrupt

    x = torch.randn(3, 8)
    assert verdict(Affine(), Affine(), (x,)) == "pass"
    assert verdict(Affine(lambda x, self: x * self.weight), Affine(), (x,)) == "mismatch"
    assert (
        verdict(Affine(lambda x, self: x * self.weight.detach() + self.bias * self.gain), Affine(), (x,))
        == "mismatch"
    )
    kernel = Affine(interrupted)
    kernel.weight.grad = grad = torch.ones(8)
    before, address = copy.deepcopy(kernel.state_dict()), kernel.weight.data_ptr()
    with pytest.raises(KeyboardInterrupt):
        pb.opcheck(kernel, Affine(), (x,))
    assert all(torch.equal(before[name], value) for name, value in kernel.state_dict().items())
    assert kernel.weight.data_ptr() == address and kernel.weight.grad is grad and kernel.weight.requires_grad


def test_parameters_pair_by_name_or_by_equal_values():
    reference, x = nn.Linear(4, 3), torch.randn(2, 4)
    assert verdict(nn.Sequential(copy.deepcopy(reference)), reference, (x,), backward=False) == "pass"
    with pytest.raises(pb.UsageError, match=r"Only the reference has: weight, bias.*0\.weight"):
        pose(nn.Sequential(nn.Linear(4, 3)), reference, (x,))
    with pytest.raises(pb.UsageError, match=r"float32\[2, 4\] in the kernel"):
        pose(nn.Linear(4, 2), reference, (x,))
    assert verdict(lambda x: F.linear(x, reference.weight, reference.bias), reference, (x,)) == "pass"


def test_dynamic_finds_which_dimensions_go_together():
    def reference(x, w, gate):
        return (x @ w).chunk(2, -1)[0] * gate

    args = torch.randn(4, 4), torch.randn(4, 4), torch.randn(4, 2)
    (check,) = pose(reference, reference, args, dynamic=True)
    (rows, inner), (depth, width), (same_rows, half) = (x.shape for x in check.inputs.values())
    assert (rows, inner) == (same_rows, depth) and len({rows, inner, width, half}) == 4


def test_dynamic_ties_keys_to_values_and_keeps_given_indices_legal():
    attention, loss = F.scaled_dot_product_attention, F.cross_entropy
    (check,) = pose(attention, attention, [torch.randn(1, 1, 2, 2) for _ in "qkv"], dynamic=True)
    assert check.inputs["arg1"].shape[2] == check.inputs["arg2"].shape[2] != 2
    (check,) = pose(loss, loss, (torch.randn(2, 10), torch.tensor([9, 0])), dynamic=True)
    assert sorted(sizes["d0"] for sizes in check.options["sizes"]) == [10, 11, 129]


def test_dynamic_meets_a_tail_forward_and_backward():
    def whole_blocks(grad, x, weight):
        return grad * weight, (grad * x)[: len(x) // 2 * 2].sum(0)

    args = torch.randn(4, 1, requires_grad=True), torch.randn(1, requires_grad=True)
    assert verdict(with_backward(whole_blocks), torch.mul, args) == "pass"
    assert verdict(with_backward(whole_blocks), torch.mul, args, dynamic=True) == "mismatch"
    assert verdict(torch.mul, torch.mul, args, dynamic=True) == "pass"


def test_named_dimensions_reach_the_upstream_gradient():
    checks = pose(
        lambda x: x.sum(0), lambda x: x.sum(0), [pb.Input(("M", "N"))], backward=True, sizes={"M": 3, "N": 3}
    )
    assert checks[1].inputs["grad_output"].shape == ("N",)


def test_a_reference_with_no_theorem_is_refused():
    with pytest.raises(pb.Refusal, match="lgamma"):
        pb.opcheck(torch.lgamma, torch.lgamma, (torch.rand(4),))
    assert verdict(torch.lgamma, torch.lgamma, (torch.rand(4),)) == "refused"


@pytest.mark.parametrize(
    ("reference", "args", "options", "words"),
    [
        (torch.neg, torch.ones(2), {}, r"such as \(x,\)"),
        (torch.neg, (np.ones(2),), {}, "NumPy array"),
        (torch.neg, (1.0,), {}, "no tensor"),
        (torch.matmul, (torch.ones(2), torch.ones(3)), {}, "reference raised RuntimeError"),
        (lambda x: None, (torch.ones(2),), {}, "must return"),
        (torch.neg, (torch.ones(2),), {"backward": ["y"]}, "backward is"),
        (torch.neg, (torch.ones(2),), {"dynamic": True, "tiles": 4}, "takes no tiles"),
        (torch.ones(2), (torch.ones(2),), {}, "function or module"),
    ],
)
def test_bad_input_is_named(reference, args, options, words):
    with pytest.raises(pb.UsageError, match=words):
        pb.opcheck(torch.neg, reference, args, **options)
