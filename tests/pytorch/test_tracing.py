"""What a reference may do while it is traced, and what it must leave as it was."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pybounds as pb
from pybounds.arrays.target import kernel_device
from tests.pytorch.verdicts import is_mismatch

X, Y = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0))


def through_views(x, y):
    z = x.clone()
    row, column = z[1], z[:, 2]
    row += y[0]
    z.view(-1)[::3] = 1
    column.mul_(3)
    z.diagonal().add_(y[:, 0])
    z.unsqueeze_(0).transpose_(1, 2)
    return z, row, column, torch.add(z, z, out=torch.empty(0))


def filled_out_of_order(x, y):
    out = torch.full((4, 3, 8), 7.0)
    out[:, 2], out[:, :2] = x, y[:, None]
    out[:, 1] += x
    out[2:, 0, 4:] = 0
    return out.transpose(0, 1)


def data_replaced(x, y):
    z = x.clone()
    before, z.data = z.data, z.data - y
    return before, z


def own_gradient(x, y):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.silu(x) * x, x, y)


def optimiser(x, y):
    parameter = nn.Parameter(x.clone())
    parameter.grad = y
    torch.optim.AdamW([parameter], lr=0.1).step()
    return parameter.data


def autocast(x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return (
            torch.einsum("ik,jk->ij", x, y),
            torch.linalg.multi_dot([x, y.T, x]),
            F.mse_loss(x @ y.T, y @ x.T),
        )


@pytest.mark.parametrize(
    "reference",
    [
        *(through_views, filled_out_of_order, data_replaced, own_gradient, optimiser, autocast),
        torch.vmap(torch.dot),
        torch.inference_mode()(lambda x, y: (x * y).t().add_(1)),
        lambda x, y: torch._foreach_add([x, y], [y, x], alpha=2),
    ],
)
def test_pytorch_passes_against_its_own_trace(reference):
    pb.compare(reference(X, Y), pb.from_torch(reference)(X, Y)).assert_pass()


def test_tracing_changes_no_state_and_leaves_no_traced_tensor_behind():
    @functools.cache
    def mask():
        return torch.ones(8, 8).tril() * 0.3

    class Stateful(nn.BatchNorm1d):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last @ mask()

    module = Stateful(8)
    expected = [pb.from_torch(module)(X) for _ in range(2)]
    assert not hasattr(module, "last") and not module.running_mean.any() and not module.num_batches_tracked
    assert all(pb.compare(module(X).detach(), each) for each in expected)


def test_a_custom_function_keeps_its_gradient():
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: x * 2)

    assert pb.compare(Y * 2, pb.vjp(pb.from_torch(Double.apply))(X, Y))


@pytest.mark.parametrize(
    ("reference", "advice"),
    [
        (lambda x: x @ x, r"test_tracing\.py.*\nIt was given float32\[4, 8\] on cpu"),
        (lambda x: x.data_ptr(), "PyTorch's own operators"),
        (lambda x: F.dropout2d(x[None]), "Pass its mask"),
        (lambda x: torch.fft.rfft(x).abs(), "real and the imaginary"),
        (lambda x: x.exp().view(torch.int32), "before they are packed"),
        (lambda x: x.unique(), "pass it as an input"),
    ],
)
def test_a_failed_trace_prints_nothing_and_gives_a_way_forward(reference, advice, capfd, caplog):
    with pytest.raises(pb.Refusal, match=advice):
        pb.from_torch(reference)(X)
    assert capfd.readouterr() == ("", "") and not caplog.records


@pytest.mark.parametrize("casts", ["all", "explicit"])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_an_output_of_eight_bits_is_a_quantiser(dtype, casts):
    def quantise(x, through=torch.float32):
        scale = x.float().abs().amax(-1, keepdim=True) / 448
        codes = torch.empty(x.shape, dtype=dtype)
        codes[:] = (x.float() / scale).to(through).clamp(-448, 448)
        return codes.view(-1)

    x = torch.randn(8, 128, generator=torch.Generator().manual_seed(0)).half()
    expected = pb.from_torch(quantise, casts=casts)(x)
    assert pb.compare(quantise(x), expected)
    assert is_mismatch(quantise(x, torch.bfloat16), expected)


def test_a_reference_is_traced_for_the_device_that_the_caller_names():
    spec = pb.from_torch(lambda x: x + torch.full((8,), 2.0 if x.is_meta else 1.0, device=x.device))
    with kernel_device("meta"):
        assert pb.compare(X + 2, spec(X.numpy()))
    assert pb.compare(X + 1, spec(X.numpy()))


def test_a_torch_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(pb.Refusal, match=r"2\.6 or later, not 2\.5\.1"):
        pb.from_torch(torch.exp)


def test_an_output_of_eight_bits_passes_its_gradient_on():
    backward = pb.vjp(pb.from_torch(lambda x: (x * 3).to(torch.float8_e4m3fn)))
    assert pb.compare(Y * 3, backward(X, Y)) and is_mismatch(Y * 0, backward(X, Y))
