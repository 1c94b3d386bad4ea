"""Checking a gradient rule's formula against PyTorch's float64 autograd."""

import numpy as np
import torch

import pybounds as pb


def autograd(function, *arrays):
    """The gradients of `function`, as a backward kernel gives them. The upstream gradient is last."""
    *inputs, grad = (x if torch.is_tensor(x) else torch.from_numpy(np.array(x)) for x in arrays)
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    wanted = [x for x in inputs if x.requires_grad]
    found = iter(torch.autograd.grad(function(*inputs), wanted, grad, materialize_grads=True))
    return tuple(next(found) if x.requires_grad else None for x in inputs)


def assert_matches_autograd(spec, function, *arrays, **declared):
    """`vjp(spec)` holds autograd's float64 gradients of `function`, for a random upstream gradient."""
    grad = np.random.default_rng(0).normal(size=spec(*map(pb.tensor, arrays)).shape)
    report = pb.compare(autograd(function, *arrays, grad), pb.vjp(spec)(*arrays, grad), **declared)
    report.assert_pass()
    return report
