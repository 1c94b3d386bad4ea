"""Backward passes through choices, scatters, recurrences and volumes, against PyTorch's autograd."""

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from tests.enclosures import judged

INDEX = torch.randint(0, 6, (5, 12), generator=torch.Generator().manual_seed(1))


def loop(a, b, h):
    return torch.stack([h := a_t * h + b_t for a_t, b_t in zip(a, b, strict=True)])


def routed(x, table):
    weights, chosen = x.softmax(-1).topk(2)
    return (table[chosen] * weights[..., None]).sum(1)


def routed_spec(x, table):
    weights, chosen = pb.topk(pb.softmax(x), 2)
    return (table[chosen] * weights[..., None]).sum(1)


def scatter(reduce, include_self):
    return (
        lambda x, src: x.scatter_reduce(1, INDEX, src, reduce, include_self=include_self),
        lambda x, src: pb.scatter_reduce(x, 1, INDEX, src, reduce, include_self=include_self),
        [(5, 7), (5, 12)],
    )


CASES = {
    "sort": (lambda x: x.sort(0).values, lambda x: pb.sort(x, 0).values, [(9, 5)]),
    "cummax": (lambda x: x.cummax(1).values, lambda x: pb.cummax(x).values, [(5, 9)]),
    "router": (routed, routed_spec, [(7, 5), (5, 3)]),
    **{
        f"{reduce} {own}": scatter(reduce, own)
        for reduce in ["sum", "mean", "prod", "amax"]
        for own in (True, False)
    },
    "recurrence": (loop, lambda a, b, h: pb.recurrence(a, b, 0, initial=h), [(20, 1), (20, 6), (6,)]),
    "logcumsumexp": (lambda x: x.logcumsumexp(1), pb.logcumsumexp, [(4, 20)]),
    "power": (lambda x, y: x.abs() ** y, lambda x, y: abs(x) ** y, [(5, 9), (9,)]),
    "tan": (torch.tan, pb.tan, [(64,)]),
    "erfc": (torch.erfc, pb.erfc, [(64,)]),
    "copysign": (torch.copysign, pb.copysign, [(64,), (64,)]),
    "remainder": (torch.remainder, pb.remainder, [(64,), (64,)]),
    "conv3d": (
        lambda *xs: F.conv3d(*xs, stride=(1, 2, 1), padding=1, dilation=(2, 1, 1), groups=2),
        lambda *xs: pb.conv3d(*xs, stride=(1, 2, 1), padding=1, dilation=(2, 1, 1), groups=2),
        [(2, 4, 5, 6, 4), (6, 2, 2, 3, 3), (6,)],
    ),
    "conv_transpose3d": (
        lambda *xs: F.conv_transpose3d(*xs, stride=2, padding=(0, 1, 1), output_padding=(1, 0, 1)),
        lambda *xs: pb.conv_transpose3d(*xs, stride=2, padding=(0, 1, 1), output_padding=(1, 0, 1)),
        [(2, 3, 3, 4, 2), (3, 2, 2, 3, 3), (2,)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_autograd_passes_and_a_gradient_one_percent_off_does_not(name):
    kernel, spec, shapes = CASES[name]
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]
    out = kernel(*inputs)
    pb.assert_close(out.clone(), spec(*map(pb.tensor, inputs)))
    grad = torch.randn(out.shape, generator=generator)
    found = [x.clone() for x in torch.autograd.grad(out, inputs, grad, materialize_grads=True)]
    expected = pb.vjp(spec)(*inputs, grad)
    pb.assert_close(found, expected)
    assert judged([x * 1.01 for x in found], expected).verdict == "mismatch"
