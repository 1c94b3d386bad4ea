"""Attention: what it means, the kernels that it admits, and its special cases."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import pybounds as pb
from benchmarks.faults.flash import Flash
from pybounds.arrays import convert
from pybounds.judge.cases import read_case
from pybounds.ops.attention import forward, scan
from tests.enclosures import enclose
from tests.recordings import h100_cases

DTYPES = ["float32", "float16", "bfloat16"]


def inputs(queries=9, keys=13, dtype=np.float32, heads=(4, 2), width=8, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(heads[0], queries, width), (heads[1], keys, width), (heads[1], keys, width - 1)]
    return [rng.normal(size=(2, *shape)).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("path", h100_cases("attention.*"), ids=lambda path: path.stem)
def test_recorded_kernels_pass(path):
    report = read_case(path).judge()
    report.assert_pass()
    assert "PyBounds.attention_online" in report.theorems


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.stock
def test_torch_passes_probe(dtype):
    kernel, spec = partial(sdpa, is_causal=True, enable_gqa=True), partial(pb.attention, causal=True)
    shapes = [(1, 4, 40, 16), (1, 2, 40, 16), (1, 2, 40, 16)]
    pb.probe(kernel, spec, shapes, dtype=dtype, framework="torch").assert_pass()


def test_torch_passes_probe_with_an_additive_mask():
    def spec(q, k, v, mask):
        return pb.attention(q, k, v, mask=mask)

    shapes = [(1, 2, 9, 16), (1, 2, 40, 16), (1, 2, 40, 16), (9, 40)]
    pb.probe(sdpa, spec, shapes, dtype="bfloat16", framework="torch").assert_pass()


def test_scores_stored_in_16_bits_need_intermediates_and_the_hint_says_so():
    q, k, v = (torch.from_numpy(x).bfloat16() for x in inputs(32, 32, heads=(2, 2)))
    out, expected = (q @ k.mT).softmax(-1) @ v, pb.attention(q, k, v, scale=1)
    report = pb.compare(out, expected)
    assert report.verdict == "mismatch"
    assert any("intermediates='bfloat16'" in hint for hint in report.hints)
    pb.compare(out, expected, intermediates="bfloat16").assert_no_mismatch()


@pytest.mark.parametrize(("queries", "keys"), [(9, 13), (13, 9), (1, 13), (5, 1)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"causal": True, "bottom_right": True, "scale": -0.3},
        {"window": 4, "softcap": 2.0},
        {"window": 4, "bottom_right": True},
    ],
    ids=str,
)
def test_options_mean_what_a_kernel_does(options, queries, keys):
    arrays = inputs(queries, keys, ml_dtypes.bfloat16)
    params = dict(options)
    params["align"] = "bottom_right" if params.pop("bottom_right", False) else "top_left"
    out = Flash(block=4, splits=min(2, keys), **options).with_lse(*arrays)
    pb.assert_close(out, pb.attention(*arrays, return_lse=True, **params))


@pytest.mark.parametrize("shape", [(13,), (9, 1), (9, 13), (2, 1, 1, 13), (2, 4, 9, 13)], ids=str)
def test_masks_broadcast(shape):
    arrays, rng = inputs(), np.random.default_rng(1)
    shown = rng.random(shape) < 0.7
    for mask in (shown, np.where(shown, rng.normal(size=shape), -np.inf).astype(np.float32)):
        pb.assert_close(Flash(causal=True)(*arrays, mask), pb.attention(*arrays, causal=True, mask=mask))


def test_a_huge_finite_mask_costs_the_other_keys_nothing():
    arrays, mask = inputs(), np.triu(np.full((9, 13), np.finfo(np.float32).min), 1)
    _, masked = enclose(pb.attention(*arrays, mask=mask))
    _, causal = enclose(pb.attention(*arrays, causal=True))
    assert masked.max() < 10 * causal.max() < 1e-2


def test_other_ranks_and_a_shared_batch():
    q, k, v = inputs()
    out = Flash()(q, k[[0, 0]], v[[0, 0]])
    pb.assert_close(out, pb.attention(q, k[:1], v[:1]))
    pb.assert_close(out[0], pb.attention(q[0], k[0], v[0]))
    pb.assert_close(out[0, 0], pb.attention(q[0, 0], k[0, 0], v[0, 0]))


def test_a_row_with_no_key_gives_what_is_declared():
    arrays, mask = inputs(), np.arange(9)[:, None] != 3
    zero = Flash()(*arrays, mask)
    outs = {"zero": zero, "nan": np.where(mask, zero, np.nan), "mean": np.where(mask, zero, 0.25)}
    for declared in ("zero", "nan", "any"):
        expected = pb.attention(*arrays, mask=mask, masked_row=declared)
        passed = {name for name, out in outs.items() if pb.compare(out.astype(np.float32), expected)}
        assert passed == (set(outs) if declared == "any" else {declared})


def test_no_keys_at_all():
    out, lse = pb.attention(*inputs(keys=0), return_lse=True)
    assert not np.any(enclose(out))
    assert np.all(enclose(lse)[0] == -np.inf)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_is_due_where_it_is_seen_and_may_spread_only_along_its_column(special):
    q, k, v = inputs(9, 9)
    clean = Flash(causal=True)(q, k, v)
    v[..., 5, 0] = special
    expected, skipping = pb.attention(q, k, v, causal=True), clean.copy()
    skipping[..., 5:, 0] = special
    pb.assert_close(skipping, expected)
    pb.assert_close(Flash(causal=True)(q, k, v), expected)
    assert pb.compare(clean, expected).verdict == "invalid"
    skipping[..., 0, 1] = np.nan
    assert pb.compare(skipping, expected).verdict == "invalid"


def test_only_cpu_admits_the_cubic_exponential():
    class Cubic(Flash):
        def exp(self, x):
            return np.exp(x) * np.where(x < 0, np.float32(1 + 1e-4), np.float32(1 - 1e-4))

    q, k, v = (np.array(x, np.float32) for x in ([[[[1]]]], [[[[0], [-0.1]]]], [[[[1], [-0.5]]]]))
    out, expected = Cubic()(q, k, v), pb.attention(q, k, v)
    pb.assert_close(out, expected, profile="cpu")
    assert pb.compare(out, expected, profile="ieee").verdict == "mismatch"


@pytest.mark.parametrize("profile", ["nvidia-sm100", "amd-cdna3", "webgpu"])
def test_other_profiles_have_a_bound(profile):
    arrays = inputs()
    pb.assert_close(Flash(softcap=20)(*arrays), pb.attention(*arrays, softcap=20), profile=profile)


def test_partials_admit_splits_stored_in_16_bits():
    class Stored(Flash):
        def merge(self, outs, lses):
            return super().merge(outs.astype(np.float16).astype(np.float32), lses)

    arrays = inputs()
    out, expected = Stored(splits=3)(*arrays), pb.attention(*arrays)
    assert pb.compare(out, expected).verdict == "mismatch"
    pb.assert_close(out, expected, partials="float16")


def test_errors_in_the_inputs_are_carried():
    arrays, rng = inputs(), np.random.default_rng(2)
    mask = rng.normal(size=(9, 13)).astype(np.float32)
    for place in range(4):
        moved, described = [*arrays, mask], [*arrays, mask]
        moved[place] = moved[place] + np.float32(0.004) * rng.choice(np.float32([-1, 1]), moved[place].shape)
        out = Flash()(*moved)
        assert not pb.compare(out, pb.attention(*arrays, mask=mask))
        described[place] = pb.tensor(described[place], error=0.0041)
        pb.assert_close(out, pb.attention(*described[:3], mask=described[3]))


def test_tiles_and_devices_agree(monkeypatch):
    arrays = inputs(21, 30, heads=(6, 2))
    arrays[2][0, 1, 7, 2], arrays[1][1, 0, 20, 0] = np.inf, np.nan
    mask = np.random.default_rng(3).random((21, 30)) < 0.8

    def enclosures(*given):
        return enclose(pb.attention(*given[:3], mask=given[3], window=17, align="bottom_right", softcap=9))

    whole = enclosures(*arrays, mask)
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    on_device = enclosures(*map(torch.from_numpy, [*arrays, mask]))
    monkeypatch.setattr(scan, "KEYS", 7)
    monkeypatch.setattr(forward, "TILE_ELEMENTS", 21 * 8 * 4)
    for value, budget in (on_device, enclosures(*arrays, mask)):
        np.testing.assert_allclose(value, whole[0], atol=1e-13)
        np.testing.assert_allclose(budget, whole[1], rtol=0.5)


def test_memory_does_not_grow_with_the_scores():
    q, k, v = (x[:1] for x in inputs(1024, 16384, heads=(1, 1), width=4))
    tracemalloc.start()
    enclose(pb.attention(q, k, v))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 * 16384  # One byte a score.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": np.zeros((2, 3, 9, 8))}, "heads of k must divide"),
        ({"q": np.zeros((3, 4, 9, 8))}, "batch"),
        ({"q": np.zeros((2, 4, 9, 5))}, "same last dimension"),
        ({"q": np.zeros((9, 8))}, "three arrays"),
        ({"v": np.zeros((2, 2, 12, 8))}, "only in their last"),
        ({"mask": np.ones((9, 12), bool)}, "does not broadcast"),
        ({"mask": np.ones((9, 13), int)}, "ambiguous"),
        ({"window": 0}, "window"),
        ({"causal": "yes"}, "True or False"),
        ({"scale": float("nan")}, "finite number"),
        ({"softcap": -1}, "positive"),
        ({"align": "left"}, "'top_left', 'bottom_right'"),
        ({"masked_row": 0}, "'zero'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.attention(**dict(zip("qkv", inputs(), strict=True)) | change)
