"""The table of operators, against PyTorch itself."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.pytorch.__main__ import operator_table
from tests.autograd import autograd

AT = torch.tensor([3, 1, 1, 0])


def changed_in_place(x, y):
    z = torch.empty_like(x)
    z[:2], z[2:] = x[:2], y[2:]
    z[:, 1] = y[:, 2]
    z[1:3] *= 2
    z[z > 1] = 0.3
    z[AT[:2]] = y[:2]
    return z.relu_()


def frozen(x, y):
    with torch.no_grad():
        scale = (x * y).abs() + 1
    return x / scale + y * x.detach()


def single_roundings(x, y):
    """Operators whose 16-bit kernels need no declaration."""
    causal = torch.ones(4, 4, dtype=torch.bool).triu(1)
    return [
        (x + 0.1) * y / 3.3 - torch.add(x, y[0], alpha=0.3) + 1.7 / y,
        x**3 + y**-2 + x.abs() ** 1.3 + 1.7**y,
        *(getattr(torch, name)(x) for name in ("exp2", "expm1", "sin", "tanh", "erf", "sigmoid", "sign")),
        *(getattr(torch, name)(x.abs()) for name in ("log1p", "sqrt", "rsqrt")),
        *(getattr(F, name)(x) for name in ("gelu", "softplus", "leaky_relu", "selu", "relu6", "hardswish")),
        x.clamp(-0.3, 0.7) + torch.minimum(x, y) + torch.where((x > 0.1) ^ ~(y < 0), x, 0.3),
        (x @ y.T).masked_fill(causal, -math.inf).softmax(-1),
        (x @ y.T + causal.to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1),
        changed_in_place(x, y),
        frozen(x, y),
        x.sum() + y.amin(0) + x.max(0).values + x.mean((0, 1), keepdim=True) + x.cumsum(1),
        torch.cat([x, y.flip(1)], 1).chunk(3, 1)[1].roll(1, 0).repeat(2, 1).unfold(1, 2, 1).diagonal(),
        F.pad(x, (1, -2, 0, 1), value=0.1),
        x[AT] * F.embedding(AT, y, padding_idx=3) + x.index_select(0, AT) + x.gather(1, AT[:, None]),
        x.scatter(1, AT[:, None], y[:, :1]).scatter(1, AT[:, None] + 1, 0.1),
        F.linear(x.view(2, 2, 8).transpose(0, 1), y, y[:, 0]),
        torch.addmm(x[:, :4], x, y.T, beta=0.5, alpha=2) + torch.einsum("ik,jk->ij", x, y),
        F.max_pool2d(x[None], 3, 1, 1) + F.avg_pool2d(y[None], 3, 1, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(x[None], 3) + F.adaptive_max_pool2d(y[None], 3),
        F.interpolate(x[None, None], scale_factor=2),
        torch.where((x > 1).any(1), (x > 0).sum(1) * y[:, 0], torch.arange(0.5, 2.5, 0.5, dtype=x.dtype)),
        F.rms_norm(x, [4, 8], y),
    ]


def inner_roundings(x, y):
    """Operators whose 16-bit kernels round inner values or partial sums."""
    images, weights = x.view(1, 2, 4, 4), y[0].detach().abs()
    return [
        x.abs().log2() + y.abs().log10(),
        x.prod(0) + y.cumprod(0),
        sum(torch.var_mean(x, 1))
        + y.std(-1, correction=0)
        + x.norm(dim=1)
        + y.norm(math.inf)
        + x.logsumexp(1),
        F.cross_entropy(x, AT, weights, ignore_index=3, label_smoothing=0.1),
        F.cross_entropy(x, y.softmax(1), reduction="none"),
        F.nll_loss(x.log_softmax(1), AT) + F.mse_loss(x, y) + torch.nan_to_num(x / y),
        F.layer_norm(x, [8], y[0], y[1]),
        F.group_norm(x.view(2, 4, 4), 2, y[0, :4], y[1, :4]),
        F.batch_norm(x.view(4, 2, 4), None, None, y[0, :2], y[1, :2], training=True),
        F.conv1d(x[None], y.view(2, 4, 4), stride=2, padding=1),
        F.conv_transpose2d(images, y.view(2, 4, 2, 2), stride=2),
    ]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(single_roundings, torch.float32), (single_roundings, torch.bfloat16), (inner_roundings, torch.float32)],
)
def test_each_operator_holds_pytorch_forward_and_backward(function, dtype):
    torch.manual_seed(0)
    x, y = torch.randn(2, 4, 8).to(dtype)
    spec, outs = pb.from_torch(function), function(x, y)
    pb.assert_close(outs, spec(x, y))
    leaves = pb.tensor(x), pb.tensor(y)
    for place, (out, description) in enumerate(zip(outs, spec(*leaves), strict=True)):
        grad = torch.randn_like(out)
        found = autograd(lambda *inputs: function(*inputs)[place], x, y, grad)  # noqa: B023
        report = pb.compare(found, pb.vjp(lambda *_: description)(*leaves, grad), min_certified=0.2)  # noqa: B023
        assert report, f"result {place}: {report}"


def test_the_docs_list_the_operators_that_the_code_covers():
    page = Path(__file__).parents[2] / "docs" / "pytorch.md"
    assert operator_table() in page.read_text(encoding="utf-8"), "Run python -m pybounds.pytorch"
