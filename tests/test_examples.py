"""Real kernels: Triton in its interpreter, and WGSL on whatever device wgpu finds."""

from functools import partial

import pytest
import torch

from examples import triton_attention, triton_linear, triton_rms_norm, triton_softmax, wgsl_kernels

QUICK = {"shrink": False, "repeat_seconds": 0, "specials": "skip"}
TRITON = [
    (triton_rms_norm, torch.float32),
    (triton_linear, torch.float16),
    (triton_softmax, torch.float16),
    (triton_attention, torch.float32),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("example", "dtype"), TRITON, ids=lambda each: getattr(each, "__name__", str(each)))
def test_a_triton_kernel_passes_and_its_twin_fails(example, dtype):
    example.check(example.RIGHT, dtype, **QUICK).assert_pass()
    assert example.check(example.FAULTY, dtype, **QUICK).verdict in ("mismatch", "invalid")


@pytest.mark.parametrize("kernel", wgsl_kernels.CHECKS)
def test_a_shader_passes_and_its_twin_fails(kernel):
    check = wgsl_kernels.CHECKS[kernel]
    check(kernel, **QUICK).assert_pass()
    assert check(partial(kernel, faulty=True), **QUICK).verdict in ("mismatch", "invalid")
