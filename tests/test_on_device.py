"""Judging tensors on a CUDA device: a real one if there is one, and otherwise the strict stand-in."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arrays.convert import to_torch
from pybounds.arrays.reads import guessing, usually
from pybounds.judge.compare import judge
from tests import fake_cuda
from tests.enclosures import enclose
from tests.ops import frozen
from tests.ops.table import ROWS


def device():
    return nullcontext() if torch.cuda.is_available() else fake_cuda.emulate()


def results(row, arrays, moved, backward):
    forward = row.spec(*arrays)
    if row.no_gradient or not backward:
        return [forward]
    grad = moved(np.random.default_rng(1).standard_normal(forward.shape).astype(np.float32))
    return [forward, *(x for x in pb.vjp(row.spec)(*arrays, grad) if x is not None)]


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("setting", ["gpu", "special"])
def test_every_op_forward_and_backward_is_enclosed_as_on_the_host(name, setting):
    row = ROWS[name]
    declared = row.declared | frozen.SETTINGS[setting][1]

    def enclosures(moved):
        found = results(row, frozen.arguments(row, setting, moved), moved, backward=setting == "gpu")
        return [enclose(result, **declared) for result in found]

    on_host = enclosures(np.asarray)
    with device():
        on_device = enclosures(lambda array: to_torch(array).cuda())
    for (value, budget), (host_value, host_budget) in zip(on_device, on_host, strict=True):
        # Where the kernel does not round, a scan's budget is float64's own error, which its order sets.
        np.testing.assert_allclose(
            budget, host_budget, rtol=0.5, atol=1e-12 if name == "recurrence" else 1e-300
        )
        known = np.isfinite(budget)
        np.testing.assert_allclose(value[known], host_value[known], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_output_is_judged_where_it_lies(dtype):
    with device():
        a, b = torch.randn(2, 24, 24, generator=torch.Generator().manual_seed(0)).to(dtype).cuda()
        out, expected = (a.float() @ b.float()).relu().to(dtype), pb.relu(pb.matmul(a, b))
        report = pb.assert_close(out, expected)
        assert report.arithmetic["profile"] != "cpu"
        assert pb.compare(out * 1.02, expected).verdict == "mismatch"


def test_a_reference_is_traced_for_the_kernel_s_device():
    def reference(a, b):
        with torch.autocast("cuda", torch.bfloat16):
            return (a @ b).float() + torch.ones(8, device="cuda")

    def kernel(a, b):
        return (a.bfloat16().float() @ b.bfloat16().float()).bfloat16().float() + 1

    with device():
        options = {"framework": "torch", "device": "cuda", "save": False, "only": ["sparse*", "normal"]}
        pb.probe(kernel, pb.from_torch(reference), [(8, 16), (16, 8)], **options).assert_pass()


@pytest.mark.parametrize("odd", [np.nan, -np.inf, 3e38, 1e-42])
def test_a_wrong_guess_that_the_data_is_ordinary_changes_no_report(odd):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 16, 16), np.float32)
    a[3] = odd
    with np.errstate(all="ignore"):
        out = torch.nn.functional.silu(torch.from_numpy(a @ b)).numpy()
    out[5, 5] *= 1.01

    def summary(moved):
        expected = pb.silu(pb.matmul(moved(a), moved(b)))
        report = judge(moved(out), expected, pb.Arithmetic(profile="ieee"), explain=False)
        return report.verdict, report.outside, report.invalid, report.certified, report.unchecked

    with device():
        assert summary(lambda array: to_torch(array).cuda()) == summary(np.asarray)


def test_an_error_that_follows_a_wrong_guess_is_not_raised():
    def compute(x):
        return int(x.sum()) if usually(x.isfinite()) else 0

    with device():
        assert guessing(lambda: compute(torch.ones(3).cuda())) == 3
        assert guessing(lambda: compute(torch.full((3,), np.nan).cuda())) is None
        with pytest.raises(ZeroDivisionError):
            guessing(lambda: 1 / compute(torch.zeros(3).cuda()))
