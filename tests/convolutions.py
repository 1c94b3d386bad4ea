"""Convolutions with every option drawn at random."""

import numpy as np
import torch
import torch.nn.functional as F

import pybounds as pb

KINDS = ["conv2d", "conv1d", "conv_transpose2d", "conv_transpose1d"]


def drawn(name, seed, dtype=torch.float32):
    """The spec, torch's kernel for it, and arrays for both."""
    random, rank, transposed = np.random.default_rng(seed), int(name[-2]), "transpose" in name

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
    return lambda *x: getattr(pb, name)(*x, **options), lambda *x: getattr(F, name)(*x, **options), arrays


def with_gradients(spec, kernel, arrays):
    """Pairs of torch's result and its description: the output, then the gradient for each array."""
    leaves = [x.clone().requires_grad_() for x in arrays]
    out = kernel(*leaves)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
    gradients = zip(torch.autograd.grad(out, leaves, grad), pb.vjp(spec)(*arrays, grad), strict=True)
    return [(out, spec(*arrays)), *gradients]
