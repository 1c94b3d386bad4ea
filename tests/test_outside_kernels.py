"""The quick parts of the benchmarks on liger-kernel, and by mutation."""

import pytest
import torch

from benchmarks import liger
from benchmarks.mutation.score import COUNTS, killed, score


@pytest.mark.parametrize("name", ["rms_norm"])
def test_a_liger_kernel_passes_forward_and_backward(name):
    assert list(liger.check(name).assert_pass().outputs) == ["forward", "backward"]


def test_ligers_group_norm_fails_and_the_fault_is_its_own():
    assert liger.check("group_norm", shrink=False).verdict in ("mismatch", "invalid")
    kernel, reference, (x,) = liger.build("group_norm")
    x += 2000
    with liger.liger_on_the_cpu(), torch.no_grad():
        outputs = kernel(x), reference(x)
        exact = reference.double()(x.double())
    ligers, torchs = ((out - exact).abs().max() for out in outputs)
    assert not ligers < 50 * torchs


def test_ligers_cross_entropy_fails_on_strided_logits_and_the_fault_is_its_own():
    kernel, _, (_, targets) = liger.build("cross_entropy")
    with liger.liger_on_the_cpu():
        logits = torch.randn(liger.WIDTH, 4).T.requires_grad_()
        (gradient,) = torch.autograd.grad(kernel(logits, targets), logits)
    assert torch.equal(gradient, logits)
    checked = liger.check("cross_entropy", only=["transposed inputs"], shrink=False)
    assert checked.verdict == "mismatch" and "backward" in checked.name


def test_the_mutants_that_count_are_killed():
    original, *rows = score("liger relu_squared", most=16, samples=12, seed=0, cache=None)
    counted = [row for row in rows if row["search"] in COUNTS]
    assert original["probe"] is None and 4 <= len(counted) < len(rows)
    assert [row["label"] for row in counted if not killed(row)] == []
