"""Packed codes, block quantisers, and the products that use them."""

import ml_dtypes
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType, quants

import pybounds as pb
from tests.enclosures import enclose, judged

RNG = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("format", "options", "codes"),
    [
        ("uint4", {}, [0, 1, 2, 3, 12, 13, 14, 15]),
        ("int4", {}, [0, 1, 2, 3, -4, -3, -2, -1]),
        ("uint4", {"order": [0, 4, 1, 5, 2, 6, 3, 7]}, [0, 12, 1, 13, 2, 14, 3, 15]),
        ("e2m1", {}, [0, 0.5, 1, 1.5, -2, -3, -4, -6]),
        ("int8", {}, [0x10, 0x32, 0xDC - 256, 0xFE - 256]),
    ],
)
def test_a_word_unpacks_from_its_lowest_bits(format, options, codes):
    words = np.array([[0xFEDC3210, 0]], np.uint32).view(np.int32)
    value, budget = enclose(pb.unpack(words, format, 0, **options))
    assert value.T.tolist() == [codes, [0] * len(codes)] and not budget.any()


def test_gguf_s_q8_0_quantiser_passes():
    x = normal(4, 96)
    x[0, :32] = 0
    blocks = quants.quantize(x, GGMLQuantizationType.Q8_0).reshape(4, 3, 34)
    out = blocks[..., 2:].view(np.int8).reshape(4, 96), blocks[..., :2].copy().view(np.float16)[..., 0]
    pb.assert_close(out, pb.quantize_blocks(x, "Q8_0"), min_certified=0.99)


def test_gguf_s_mxfp4_quantiser_passes_and_rounding_its_scales_up_does_not():
    x = normal(4, 96)
    out = quants.dequantize(quants.quantize(x, GGMLQuantizationType.MXFP4), GGMLQuantizationType.MXFP4)
    pb.assert_close(out, pb.fake_quantize(x, "MXFP4"), min_certified=0.99)
    assert judged(out, pb.fake_quantize(x, "MXFP4", round_up=True)).verdict == "mismatch"


def test_an_nvfp4_product_takes_packed_codes_and_two_levels_of_scale():
    x, tensor_scale = normal(2, 8, 64), np.float32(0.01)
    blocks = x.reshape(2, 8, 4, 16)
    scales = (abs(blocks).max(-1) / 6 / tensor_scale).astype(ml_dtypes.float8_e4m3fn)
    steps = scales.astype(np.float32)[..., None] * tensor_scale
    codes = (blocks / steps).astype(ml_dtypes.float4_e2m1fn)
    pb.assert_close(
        (codes.reshape(x.shape), scales), pb.quantize_blocks(x, "NVFP4", tensor_scale=tensor_scale)
    )

    nibbles = codes.view(np.uint8).reshape(x.shape)
    a, b = pb.unpack(nibbles[..., 0::2] | nibbles[..., 1::2] << 4, "e2m1")
    spec = pb.scaled_matmul(a, b.T, scales[0], scales[1].T, block=(1, 16, 1)) * tensor_scale * tensor_scale
    left, right = (codes.astype(np.float32) * scales.astype(np.float32)[..., None]).reshape(x.shape)
    pb.assert_close(left @ right.T * tensor_scale * tensor_scale, spec, profile="nvidia-sm100")
    assert judged(left @ right.T * tensor_scale, spec).verdict == "mismatch"


def test_an_mxfp8_product_passes_its_probes():
    def kernel(a, b, scale_a, scale_b):
        a, b = (
            a.float() * scale_a.float().repeat_interleave(32, 1),
            b.float() * scale_b.float().repeat_interleave(32, 0),
        )
        return a @ b

    def spec(*operands):
        return pb.scaled_matmul(*operands, block=(1, 32, 1))

    scales = [pb.Input(shape, "e8m0", range=(2**-20, 2**20)) for shape in [(4, 2), (2, 6)]]
    inputs = [pb.Input((4, 64), "e4m3fn"), pb.Input((64, 6), "e4m3fn"), *scales]
    options = {"out_dtype": torch.float32, "framework": "torch", "repeats": 1, "save": False}
    pb.probe(kernel, spec, inputs, **options).assert_pass()
    assert not pb.probe(lambda a, b, s, t: kernel(a, b, s.float().flip(1), t), spec, inputs, **options)


def test_a_product_that_quantises_its_activations_first_can_say_so():
    x, weights = normal(6, 128), quants.quantize(normal(5, 128), GGMLQuantizationType.Q4_0)
    blocks = quants.quantize(x, GGMLQuantizationType.Q8_0).reshape(6, 4, 34)
    packed = weights.reshape(5, 4, 18)
    codes = np.concatenate([packed[..., 2:] & 15, packed[..., 2:] >> 4], -1).astype(np.int32) - 8
    sums = np.einsum("mbk,nbk->mnb", blocks[..., 2:].view(np.int8).astype(np.int32), codes).astype(np.float32)
    d_x, d_w = (part[..., :2].copy().view(np.float16)[..., 0].astype(np.float32) for part in (blocks, packed))
    out, dequantised = (sums * (d_x[:, None] * d_w)).sum(-1), pb.dequantize(weights, "Q4_0").T
    assert judged(out, x @ dequantised).verdict == "mismatch"
    assert pb.assert_close(out, pb.fake_quantize(x, "Q8_0") @ dequantised).resolution < 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda: pb.unpack(normal(4), "int4"),
        lambda: pb.unpack(np.zeros(4, np.uint8), "int3"),
        lambda: pb.unpack(np.zeros(4, np.uint8), "int4", order=[0, 0]),
        lambda: pb.dequantize_groups(np.zeros(8, np.int8), normal(3)),
        lambda: pb.quantize_blocks(normal(48), "MXFP8"),
        lambda: pb.quantize_blocks(normal(32), "FP3"),
        lambda: pb.quantize_blocks(normal(32), "INT8", round_up=True),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(pb.UsageError):
        call()
