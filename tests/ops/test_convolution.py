"""Convolutions against real kernels: cuDNN's recordings, and torch and JAX on the CPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.judge.cases import read_case
from tests.autograd import autograd
from tests.recordings import h100_cases


def drawn(seed, *, rank=2, transposed=False, dtype=torch.float32):
    """A convolution with every option drawn at random: its name, its arrays and its options."""
    random = np.random.default_rng(seed)

    def each(low, high):
        return tuple(random.integers(low, high + 1, rank).tolist())

    groups, inner, outer = (int(random.choice(sizes)) for sizes in ([1, 1, 2, 3], [1, 3, 16], [1, 2, 16]))
    kernel = each(1, 4)
    options = {"stride": each(1, 3), "padding": each(0, 3), "dilation": each(1, 3), "groups": groups}
    if transposed:
        limits = np.maximum(options["stride"], options["dilation"])
        options["output_padding"] = tuple(random.integers(0, limits).tolist())
    batch = [(), (1,), (3,)][random.integers(3)]
    weight = (groups * inner, outer) if transposed else (groups * outer, inner)
    shapes = [(*batch, groups * inner, *each(10, 13)), (*weight, *kernel), (groups * outer,)]
    arrays = [torch.from_numpy(random.normal(size=shape)).to(dtype) for shape in shapes[: 2 + seed % 2]]
    if arrays[0].ndim == 4 and random.integers(2):
        arrays[0] = arrays[0].contiguous(memory_format=torch.channels_last)
    return f"conv{'_transpose' * transposed}{rank}d", arrays, options


def both(name, options):
    return (lambda *x, module=module: getattr(module, name)(*x, **options) for module in (pb, F))


KINDS = [{}, {"rank": 1}, {"transposed": True}, {"rank": 1, "transposed": True}]


@pytest.mark.parametrize("path", h100_cases("conv2d*"), ids=lambda path: path.stem)
def test_cudnn_passes(path):
    read_case(path).judge().assert_pass()


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_torch_passes_forward_and_backward(kind, dtype):
    for seed in range(8 if kind else 24):
        name, arrays, options = drawn(seed, dtype=dtype, **kind)
        spec, kernel = both(name, options)
        out = kernel(*arrays)
        pb.assert_close(out, spec(*arrays))
        grad = torch.randn(out.shape, generator=torch.manual_seed(seed)).to(dtype)
        pb.assert_close(autograd(kernel, *arrays, grad), pb.vjp(spec)(*arrays, grad))
