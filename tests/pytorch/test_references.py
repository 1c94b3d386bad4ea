import copy

import pytest
import torch
from torch import nn

import pybounds as pb
from tests.pytorch import models

DTYPES = [torch.float32, torch.bfloat16]

# PyTorch's plain CPU convolution adds each tap, and each image, into the stored gradient.
CONVOLUTION = {
    "steps": {
        "conv2d_grad_input": {"partials": "bfloat16", "partial_roundings": 9},
        "conv2d_grad_weight": {"partials": "bfloat16", "partial_roundings": 2},
    }
}
REFERENCES = {
    "swiglu": (models.SwiGLU, lambda: [torch.randn(2, 6, 16)], {}),
    "residual-norm": (models.ResidualNorm, lambda: [torch.randn(8, 64), torch.randn(8, 64)], {}),
    "classifier": (
        models.Classifier,
        lambda: [torch.randn(2, 6, 32), torch.randint(40, (2, 6))],
        {"intermediates": "bfloat16"},
    ),
    "convolution": (models.convolution_stage, lambda: [torch.randn(2, 3, 8, 8)], CONVOLUTION),
    "decoder": (models.DecoderBlock, lambda: [torch.randn(2, 6, 32)], {}),
}


def set_up(name, dtype):
    """The model, its inputs, and what PyTorch's kernels need declared."""
    torch.manual_seed(0)
    build, draw, declared = REFERENCES[name]
    inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in draw()]
    return build().to(dtype), inputs, declared if dtype == torch.bfloat16 else {}


def gradients(out, arguments, grad):
    found = iter(torch.autograd.grad(out, [x for x in arguments if x.requires_grad], grad))
    return tuple(next(found) if x.requires_grad else None for x in arguments)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["swiglu", "residual-norm", "classifier", "convolution"])
def test_pytorch_passes_forward_and_backward_and_a_fault_does_not(name, dtype):
    model, inputs, declared = set_up(name, dtype)
    spec, arguments, out = (
        pb.from_torch(model, parameters=True),
        [*inputs, *model.parameters()],
        model(*inputs),
    )
    grad = torch.randn_like(out)
    backward, found = pb.vjp(spec)(*arguments, grad), gradients(out, arguments, grad)
    assert pb.compare(out, spec(*arguments), **declared)
    pb.assert_close(found, backward, **declared)
    off = 1.001 if dtype == torch.float32 else 1.25
    assert pb.compare(out * off, spec(*arguments), **declared).verdict == "mismatch"
    assert pb.compare(found[-1] * off, backward[-1], **declared).verdict == "mismatch"


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_decoder_block_passes_layer_by_layer(dtype):
    model, inputs, _ = set_up("decoder", dtype)
    out = model(*inputs)
    grad = torch.randn_like(out)
    spec = pb.from_torch(model)
    forward = pb.compare(out, spec(*inputs)).assert_no_mismatch()
    pb.compare(gradients(out, inputs, grad), pb.vjp(spec)(*inputs, grad)).assert_no_mismatch()
    assert forward if dtype == torch.float32 else "widest step" in str(forward)
    report = pb.compare_layers(model, *inputs, grad=grad).assert_pass()
    assert {"first_norm rms_norm", "scaled_dot_product_attention backward", "add #4"} <= set(report.outputs)


class TanhSilu(nn.Module):
    """A SiLU whose sigmoid is roughly approximated."""

    def forward(self, x):
        return x * (1 + torch.tanh(x * 0.501)) / 2


class DoubledGradient(nn.Linear):
    def forward(self, x):
        return super().forward(2 * x - x.detach())


def test_a_replaced_layer_is_judged_against_the_reference_and_named():
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8), nn.SiLU())
    x, grad, model = torch.randn(5, 8), torch.randn(5, 8), copy.deepcopy(reference)
    model[2].__class__, model[3] = DoubledGradient, TanhSilu()
    report = pb.compare_layers(model, x, reference=reference, grad=grad)
    assert [name for name, part in report.outputs.items() if not part] == ["2 backward", "3", "3 backward"]
    assert list(pb.compare_layers(model, x, reference=reference, layers=["0"]).assert_pass().outputs) == ["0"]
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["head"]}, "submodules"),
        ({"grad": torch.ones(3)}, "shapes of the result"),
        ({"layers": []}, "no layer"),
    ],
)
def test_misuse_of_compare_layers_gets_a_clear_error(options, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.compare_layers(nn.Tanh(), torch.ones(2), **options)
