"""Convolutions against real kernels: cuDNN's recordings, and torch and JAX on the CPU."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.arithmetic.profiles import PROFILES
from pybounds.arrays import convert
from pybounds.judge.cases import read_case
from pybounds.ops.convolution import enclosure
from tests.convolutions import KINDS, drawn, with_gradients
from tests.enclosures import enclose
from tests.recordings import h100_case, h100_cases


def normal(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


@pytest.mark.parametrize("path", h100_cases("conv2d*"), ids=lambda path: path.stem)
def test_cudnn_passes(path):
    read_case(path).judge().assert_pass()


def test_cudnn_without_its_declaration_gets_it_as_a_hint():
    case = read_case(h100_case("conv2d.cudnn-bf16.same"))
    report = pb.compare(case.out, case.expected, profile="nvidia-sm90")
    assert report.verdict == "mismatch"
    assert "partials='bfloat16'" in report.hints[0]
    assert not any("Winograd" in each for each in report.hints)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.stock
def test_torch_passes_forward_and_backward(name):
    for seed in range(18 if name == "conv2d" else 6):
        dtype = torch.float64 if seed % 3 == 2 else torch.float32
        for out, description in with_gradients(*drawn(name, seed, dtype)):
            pb.assert_close(out, description)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.stock
def test_torch_passes_in_16_bits_with_the_documented_declarations(dtype):
    for seed in range(8):
        name = KINDS[seed // 6 * 2]
        spec, kernel, arrays = drawn(name, seed, getattr(torch, dtype))
        taps, batch = math.prod(arrays[1].shape[2:]), math.prod(arrays[0].shape[:-3])
        counts = [0, taps, batch, batch] if name == "conv2d" else [taps, 0, batch, batch]
        for (out, description), count in zip(with_gradients(spec, kernel, arrays), counts, strict=False):
            declared = {"partials": dtype, "partial_roundings": count} if count else {}
            pb.assert_close(out, description, **declared)


def test_a_sum_stored_after_each_tap_gets_its_count_as_a_hint():
    grad, weight = normal((1, 8, 6, 6), (8, 4, 3, 3), dtype=torch.bfloat16)
    out = torch.zeros(1, 4, 8, 8, dtype=torch.bfloat16)
    for row, column in np.ndindex(3, 3):
        part = torch.einsum("nohw,oc->nchw", grad.float(), weight[..., row, column].float())
        out[..., row : row + 6, column : column + 6] += part.bfloat16()
    report = pb.compare(out, pb.conv2d_grad_input(grad, weight, input_shape=out.shape))
    assert report.verdict == "mismatch"
    assert "partials='bfloat16', partial_roundings=9" in report.hints[0]


def test_a_sum_stored_after_each_image_gets_its_count_as_a_hint():
    (grad,) = normal((5, 16, 2, 2), dtype=torch.float16)
    report = pb.compare(sum(image.sum((1, 2)) for image in grad), pb.conv2d_grad_bias(grad))
    assert "partials='float16', partial_roundings=5" in report.hints[0]


@pytest.mark.parametrize("padding", ["SAME", "VALID", ((0, 3), (2, 1))])
def test_jax_passes_with_channels_as_the_last_axis(padding):
    from jax import lax

    x, weight = (each.numpy() for each in normal((2, 9, 8, 6), (2, 3, 3, 4)))
    layout = ("NHWC", "HWIO", "NHWC")
    out = lax.conv_general_dilated(x, weight, (2, 3), padding, None, (2, 1), layout, feature_group_count=2)
    x, weight = pb.tensor(x).transpose(0, 3, 1, 2), pb.tensor(weight).transpose(3, 2, 0, 1)
    expected = pb.conv2d(x, weight, stride=(2, 3), padding=padding, dilation=(2, 1), groups=2)
    pb.assert_close(out, expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("on_device", [False, True])
def test_any_tiles_and_stretches_give_the_same_sums(monkeypatch, on_device):
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"} if on_device else set())
    monkeypatch.setattr(enclosure, "_STRETCH_ELEMENTS", 2000)
    # Tiles that straddle groups, as those of a GPU may.
    monkeypatch.setattr(
        "pybounds.graph.step.grown", lambda _, shape, device: tuple(n * 3 // 5 + 1 for n in shape)
    )
    for name, seed in [("conv2d", 3), ("conv2d", 7), ("conv_transpose2d", 5), ("conv1d", 4)]:
        for out, description in with_gradients(*drawn(name, seed + on_device)):
            pb.assert_close(out, description, order="sequential" if name == "conv1d" else "any")


@pytest.mark.parametrize("profile", [name for name in PROFILES if not PROFILES[name].unmodelled_products])
def test_every_profile_passes_a_right_output_and_fails_a_wrong_one(profile):
    x, weight, bias = normal((1, 4, 5, 5), (3, 4, 3, 3), (3,), dtype=torch.float16)
    out = F.conv2d(x.float(), weight.float(), bias.float()).half()
    pb.assert_close(out, pb.conv2d(x, weight, bias), profile=profile)
    assert pb.compare(out, pb.conv2d(x, weight.flip(3), bias), profile=profile).verdict == "mismatch"


def test_padding_and_unread_inputs_are_exactly_zero():
    grad, weight = normal((4, 64, 16, 16), (64, 32, 1, 1))
    value, budget = enclose(pb.conv2d_grad_input(grad, weight, input_shape=(4, 32, 32, 32), stride=2))
    assert np.all(budget[..., ::2, ::2] > 0)
    assert not value[..., 1::2].any()
    assert not budget[..., 1::2].any()


def test_a_nan_is_due_in_the_windows_that_hold_it_and_no_others():
    x, weight = normal((1, 2, 8, 8), (2, 1, 3, 3))
    x[0, 1, 4, 4] = math.nan
    expected, out = pb.conv2d(x, weight, padding=1, groups=2), F.conv2d(x, weight, padding=1, groups=2)
    pb.assert_close(out, expected)
    assert pb.compare(out.nan_to_num(), expected).verdict == "invalid"
    out[0, 0, 4, 4] = math.nan
    assert pb.compare(out, expected).verdict == "invalid"


def test_a_kernel_may_skip_the_padding_or_multiply_an_infinite_weight_by_it():
    x, weight = torch.ones(1, 8), torch.tensor([[[math.inf, 1.0]]])
    for first in (1.0, math.nan):
        pb.assert_close(torch.tensor([[first, *[math.inf] * 7]]), pb.conv1d(x, weight, padding=[(1, 0)]))


def test_the_inputs_errors_are_carried():
    x, weight = normal((1, 2, 6, 6), (3, 2, 3, 3))
    out = F.conv2d(x + 1e-3, weight.abs(), padding=1)
    pb.assert_close(out, pb.conv2d(pb.tensor(x, error=1.01e-3), weight.abs(), padding=1))
    assert (
        pb.compare(out, pb.conv2d(pb.tensor(x, error=0.9e-3), weight.abs(), padding=1)).verdict == "mismatch"
    )


def test_probes_pass_torch_and_see_tf32_under_a_kernel_of_many_taps():
    def cut(x):
        return (x.view(torch.int32) & -(2**13)).view(torch.float32)

    options = {"dtype": "float32", "framework": "torch", "save": False}
    shapes = [(1, 1, 40, 40), (2, 1, 31, 31)]
    pb.probe(F.conv2d, pb.conv2d, shapes, **options).assert_pass()
    report = pb.probe(lambda x, weight: F.conv2d(cut(x), weight), pb.conv2d, shapes, **options)
    assert report.verdict == "mismatch"
    assert any("operands='tf32'" in hint for hint in report.hints)


def test_probes_stay_exact_with_more_taps_than_the_accumulator_can_count():
    def kernel(grad, x):
        return torch.nn.grad.conv1d_weight(x.float(), (2, 2, 3), grad.float()).half()

    spec, shapes = partial(pb.conv1d_grad_weight, weight_shape=(2, 2, 3)), [(2, 2, 300), (2, 2, 302)]
    options = {"dtype": "float16", "acc": "float16", "framework": "torch", "save": False}
    pb.probe(kernel, spec, shapes, **options).assert_pass()


@pytest.mark.parametrize("order", ["any", "sequential"])
def test_a_fused_relu_passes_and_a_fault_in_any_step_does_not(order):
    x, weight, bias = normal((1, 4, 6, 6), (3, 4, 3, 3), (3,))
    expected = pb.relu(pb.conv2d(x, weight, bias))

    def verdict(weight=weight, bias=bias, slope=0.0):
        out = F.leaky_relu(F.conv2d(x.double(), weight.double(), bias.double()), slope).float()
        return pb.compare(out, expected, order=order).verdict

    assert verdict() == "pass"
    assert {verdict(weight=weight.mT), verdict(bias=bias * 1.001), verdict(slope=1e-6)} == {"mismatch"}


def test_an_empty_batch_has_a_gradient_of_zeros():
    grad, x = normal((0, 3, 4, 4), (0, 2, 6, 6))
    pb.assert_close(torch.zeros(3, 2, 3, 3), pb.conv2d_grad_weight(grad, x, weight_shape=(3, 2, 3, 3)))
    pb.assert_close(torch.zeros(3), pb.conv2d_grad_bias(grad))


@pytest.mark.parametrize("order", ["winograd", "FFT"])
def test_a_transform_is_refused_with_the_reason(order):
    x, weight = normal((1, 1, 4, 4), (1, 1, 3, 3))
    with pytest.raises(pb.Refusal, match="mix neighbouring inputs"):
        pb.compare(F.conv2d(x, weight), pb.conv2d(x, weight), order=order)


def by_fft(x, weight):
    spectra = torch.fft.rfft2(x), torch.fft.rfft2(weight, x.shape[-2:]).conj()
    return torch.fft.irfft2(torch.einsum("nchw,ochw->nohw", *spectra), x.shape[-2:])[..., :-2, :-2]


def by_winograd(x, weight):
    """F(2×2, 3×3)."""
    inward = torch.tensor([[1.0, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    spread = torch.tensor([[2.0, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
    outward = torch.tensor([[1.0, 1, 1, 0], [0, 1, -1, -1]])
    blocks = inward @ x.unfold(2, 4, 2).unfold(3, 4, 2) @ inward.T
    mixed = torch.einsum("nchwij,ocij->nohwij", blocks, spread @ weight @ spread.T)
    return (outward @ mixed @ outward.T).transpose(3, 4).flatten(4).flatten(2, 3)


@pytest.mark.parametrize("kernel", [by_fft, by_winograd])
def test_a_mismatch_that_looks_like_a_transform_says_so(kernel):
    x, weight = normal((1, 2, 10, 10), (3, 2, 3, 3))
    x[..., 4:] *= 1e-4
    weight[..., 0] *= 1e-4
    report = pb.compare(kernel(x, weight), pb.conv2d(x, weight))
    assert report.verdict == "mismatch"
    assert "Winograd or FFT" in report.hints[-1]
    assert "reversed along axis 2" in pb.compare(F.conv2d(x, weight.flip(2)), pb.conv2d(x, weight)).hints[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: pb.conv2d(x, w, groups=2), "has 4 channels, but the weight"),
        (lambda x, w: pb.conv2d(x, w, groups=4), "does not divide"),
        (lambda x, w: pb.conv2d(x, w, stride=0), "stride takes whole numbers of at least 1"),
        (lambda x, w: pb.conv2d(x, w, dilation=1.5), "dilation takes whole numbers"),
        (lambda x, w: pb.conv2d(x, w, padding=-1), "padding takes whole numbers of at least 0"),
        (lambda x, w: pb.conv2d(x, w, padding=(1, 1, 1, 1)), "has 4 entries"),
        (lambda x, w: pb.conv2d(x, w, padding="full"), "'same', 'valid'"),
        (lambda x, w: pb.conv2d(x, w, dilation=3), "The kernel spans 7"),
        (lambda x, w: pb.conv2d(x, w, x[0, 0, 0]), r"the bias must have the shape \(6,\)"),
        (lambda x, w: pb.conv1d(x, w), "channels, length"),
        (lambda x, w: pb.conv2d_grad_input(x, w, input_shape=x.shape), "this convolution gives"),
        (lambda x, w: pb.conv2d_grad_weight(x, x, weight_shape=3), "The weight's shape"),
        (lambda x, w: pb.conv2d_grad_bias(x[0, 0]), "grad is"),
        (lambda x, w: pb.conv_transpose2d(x, w), "takes 6"),
        (lambda x, w: pb.conv_transpose2d(x, w[:4], output_padding=1), "less than the stride"),
        (lambda x, w: pb.conv_transpose2d(x, w[:4], padding=4), "leaves no output"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(pb.UsageError, match=message):
        call(np.zeros((1, 4, 5, 5), np.float32), np.zeros((6, 4, 3, 3), np.float32))
