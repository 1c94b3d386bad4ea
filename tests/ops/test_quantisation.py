"""Block formats against the `gguf` package, and rounding to codes against torch."""

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType, quants

import pybounds as pb
from pybounds.ops.quantisation.layouts import BLOCK_FORMATS
from tests.enclosures import enclose

each_format = pytest.mark.parametrize("name", [name for name in BLOCK_FORMATS if name != "MXFP4_PAIRS"])


def random_blocks(name, rows=8, count=16):
    """Any bytes at all, so some scales are subnormal, infinite or NaN."""
    return np.random.default_rng(0).integers(0, 256, (rows, count * BLOCK_FORMATS[name].size), np.uint8)


def unpacked(blocks, name):
    with np.errstate(all="ignore"):
        return quants.dequantize(blocks, GGMLQuantizationType[name])


def test_every_format_that_gguf_dequantises_is_known():
    assert {format.name for format in quants._type_traits} - {"BF16"} <= set(BLOCK_FORMATS)


@each_format
def test_probes_make_valid_blocks_that_gguf_passes(name):
    blocks = pb.Input((2, 3 * BLOCK_FORMATS[name].size), "uint8")
    report = pb.probe(
        lambda x: unpacked(np.ascontiguousarray(x), name),
        lambda x: pb.dequantize(x, name),
        [blocks],
        dtype="float32",
        only=["unequal scales", "extreme scales"],
    )
    assert report.assert_pass().certified_share > 0.9


@each_format
def test_gguf_s_bits_pass_and_their_neighbours_do_not(name):
    blocks = random_blocks(name)
    values, described = unpacked(blocks, name), pb.dequantize(blocks, GGMLQuantizationType[name])
    pb.assert_close(values, described, min_certified=0.9)
    judged = np.isfinite(values) & np.isfinite(enclose(described)[1])
    for side in (-np.inf, np.inf):
        moved = np.where(judged, np.nextafter(values, np.float32(side)), values)
        assert pb.compare(moved, described).outside == judged.sum()


@each_format
def test_tensors_are_unpacked_where_they_are(name, monkeypatch):
    monkeypatch.setattr(pb.arrays.convert, "JUDGED_IN_PLACE", {"cpu"})
    blocks = random_blocks(name)
    out = torch.from_numpy(unpacked(blocks, name)).bfloat16()
    pb.assert_close(out, pb.dequantize(torch.from_numpy(blocks), name.lower()))


def test_a_row_longer_than_a_tile_is_cut_between_blocks():
    blocks = random_blocks("Q6_K", rows=1, count=150)[0]
    pb.assert_close(unpacked(blocks, "Q6_K"), pb.dequantize(blocks, "Q6_K"))


def test_mxfp4_may_hold_neighbours_in_one_byte():
    blocks = random_blocks("MXFP4", count=1)
    paired = unpacked(blocks, "MXFP4").reshape(-1, 2, 16).swapaxes(1, 2).reshape(-1, 32)
    pb.assert_close(paired, pb.dequantize(blocks, "MXFP4_PAIRS"))


def test_half_precision_arithmetic_is_a_fault_until_declared():
    blocks = quants.quantize(np.random.default_rng(0).normal(size=(8, 32)), GGMLQuantizationType.Q8_0)
    out = (blocks[:, :2].view(np.float16) * blocks[:, 2:].view(np.int8)).astype(np.float32)
    assert pb.compare(out, pb.dequantize(blocks, "Q8_0")).verdict == "mismatch"
    pb.assert_close(out, pb.dequantize(blocks, "Q8_0"), intermediates="float16")


def test_a_product_may_scale_before_or_after_its_sum():
    def first(a, blocks):
        return a @ unpacked(np.ascontiguousarray(blocks), "Q8_0").T

    def after(a, blocks, shift=0):
        blocks = np.ascontiguousarray(blocks).reshape(6, 3, 34)
        scales = np.roll(blocks[..., :2].view(np.float16)[..., 0], shift, axis=1)
        sums = np.einsum("mbk,nbk->mnb", a.reshape(-1, 3, 32), blocks[..., 2:].view(np.int8).astype(a.dtype))
        return (sums * scales).sum(-1)

    def probe(kernel):
        inputs = [pb.Input((4, 96), range=(-1e9, 1e9)), pb.Input((6, 102), "uint8")]
        return pb.probe(
            kernel, lambda a, w: a @ pb.dequantize(w, "Q8_0").T, inputs, dtype="float32", save=False
        )

    probe(first).assert_pass()
    probe(after).assert_pass()
    assert probe(lambda a, blocks: after(a, blocks, shift=1)).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16])
def test_torch_s_conversions_pass_the_probes(dtype):
    options = {"dtype": "float32", "out_dtype": dtype, "framework": "torch"}
    pb.probe(lambda x: x.to(dtype), lambda x: pb.quantize(x, dtype), [(4, 64)], **options).assert_pass()


def test_quantize_requires_the_rounding_that_cast_permits():
    x = np.random.default_rng(0).normal(size=64).astype(np.float32)
    pb.assert_close(x.copy(), pb.cast(x, "bfloat16"))
    assert pb.compare(x.copy(), pb.quantize(x, "bfloat16")).verdict == "mismatch"


@pytest.mark.parametrize(
    ("rounding", "low", "high"),
    [
        ("nearest", [-3, 0, 1, 2, 7], [-2, 1, 1, 3, 7]),
        ("nearest_even", [-2, 0, 1, 2, 7], None),
        ("nearest_away", [-3, 1, 1, 3, 7], None),
        ("toward_zero", [-2, 0, 1, 2, 7], None),
        ("down", [-3, 0, 1, 2, 7], None),
        ("up", [-2, 1, 2, 3, 7], None),
        ("stochastic", [-3, 0, 1, 2, 7], [-2, 1, 2, 3, 7]),
    ],
)
def test_each_rounding_allows_just_its_codes(rounding, low, high):
    value, budget = enclose(pb.quantize(np.array([-2.5, 0.5, 1.25, 2.5, 99]), "int4", rounding=rounding))
    assert np.ceil(value - budget).tolist() == low
    assert np.floor(value + budget).tolist() == (high or low)


def test_an_interval_across_a_boundary_allows_both_codes():
    described = pb.quantize(pb.tensor(np.float32([20.49, 20.3]), error=0.1), "int8")
    verdicts = [
        pb.compare(np.int8(codes), described).verdict for codes in ([20, 20], [21, 20], [22, 20], [20, 21])
    ]
    assert verdicts == ["pass", "pass", "mismatch", "mismatch"]


def test_gguf_s_quantiser_gives_allowed_codes_and_scales():
    x = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
    blocks = quants.quantize(x, GGMLQuantizationType.Q8_0)
    scale = pb.max(abs(pb.tensor(x)), -1, keepdims=True) / 127
    out = blocks[:, :2].view(np.float16), blocks[:, 2:].view(np.int8)
    pb.assert_close(out, (scale, pb.quantize(x / scale, "int8")))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pb.dequantize(np.zeros(34), "Q8_0"), pb.UsageError, "takes bytes"),
        (lambda: pb.dequantize(np.zeros(32, np.uint8), "Q8_0"), pb.UsageError, "34 bytes"),
        (lambda: pb.dequantize(np.zeros(34, np.uint8), "Q8_K"), pb.Refusal, "no theorem"),
        (lambda: pb.dequantize(np.zeros(34, np.uint8), 8), pb.UsageError, "is a name"),
        (lambda: pb.quantize(np.zeros(2), "int8", rounding="odd"), pb.UsageError, "one of"),
        (lambda: pb.quantize(np.zeros(2), "int8", limits=(0, 200)), pb.UsageError, "not a range of int8"),
        (lambda: pb.quantize(np.zeros(2), "int8", limits=3), pb.UsageError, "two numbers"),
        (lambda: pb.quantize(np.zeros(2), "bool"), pb.UsageError, "cannot be bool"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_quantising_kernel_needs_no_out_dtype():
    def kernel(x):
        return x.round().clamp(-128, 127).to(torch.int8)

    pb.probe(kernel, lambda x: pb.quantize(x, "int8"), [(16,)], framework="torch").assert_pass()
