"""An error that a blunt bound excuses gets no pass if it is atypical, and no correct kernel loses its own."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks.estimate import EPILOGUES, outputs
from benchmarks.faults.flash import Flash
from benchmarks.matrix_unit import Block
from pybounds.arrays import convert
from pybounds.diagnose import estimate
from pybounds.judge.cases import Case, read_case, write_case
from tests.recordings import h100_cases

K = 8192
RNG = np.random.default_rng(0)
F32, BF16 = np.float32, ml_dtypes.bfloat16
A, B = RNG.standard_normal((16, K), F32), RNG.standard_normal((K, 24), F32)


def is_atypical(report):
    return report.verdict == "unchecked" and "atypical_error" in report.unchecked


def keeps_its_verdict(out, spec, **options):
    report = pb.compare(out, spec, **options).assert_no_mismatch()
    assert not is_atypical(report), str(report)


@pytest.fixture
def unscreened(monkeypatch):
    """Sends even a negligible error to the shadows."""
    monkeypatch.setattr(estimate, "_FINE_ROUNDINGS", 2)
    monkeypatch.setattr(estimate, "_COARSE_ROUNDINGS", 0)


@pytest.mark.parametrize("name", ["gelu", "softmax", "layer_norm", "max", "relu, cumsum"])
def test_a_long_layer_that_is_slightly_off_does_not_pass(name):
    generator = torch.Generator().manual_seed(0)
    x, w, b = (torch.rand(shape, generator=generator) for shape in [(8, K), (64, K), (64,)])
    w, b = (2 * w - 1) / K**0.5, b / K**0.5
    spec = pb.from_torch(lambda x, w, b: EPILOGUES[name](F.linear(x, w, b)))(x, w, b)
    for kind, out in outputs(EPILOGUES[name], x, w, b).items():
        assert kind == "TF32, rounded" or bool(pb.compare(out, spec)) == (kind == "correct"), kind


@pytest.mark.parametrize("on_device", [False, True])
def test_it_says_by_how_much_and_can_be_switched_off(on_device, monkeypatch):
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"} if on_device else set())
    a, b = torch.tensor(A), torch.tensor(B)
    out, spec = a.half().float() @ b.half().float(), pb.matmul(a, b) * 1
    report = pb.compare(out, spec)
    assert is_atypical(report) and report.to_dict()["details"]["atypical_error"]["factor"] > 10
    assert all(word in str(report) for word in ("times", "probe", "estimate=False"))
    assert "operands='tf32'" in report.hints[0]
    assert (
        pb.compare(out, spec, estimate=False) and pb.compare(out, spec, operands="tf32").verdict != "mismatch"
    )
    with pytest.raises(AssertionError, match="atypical_error"):
        pb.assert_close(out, spec)


@pytest.mark.parametrize("part", [np.s_[3:4, 5:6], np.s_[7:8, 0:24], np.s_[0:16, 20:24]])
def test_any_part_of_the_output_counts(part):
    out = A @ B
    out[part] += 0.3
    report = pb.compare(out, pb.matmul(A, B))
    assert is_atypical(report)
    assert report.details["atypical_error"]["region"] == tuple((each.start, each.stop) for each in part)


def test_an_atypical_error_gets_a_hint_too():
    assert "1 + 0.001 times" in pb.compare(A @ B * F32(1.001), pb.matmul(A, B)).hints[0]
    assert "last of its 8192 terms" in pb.compare(A[:, :-1] @ B[:-1], pb.matmul(A, B)).hints[0]


def test_a_small_row_is_held_to_its_own_size():
    a = A * np.where(np.arange(16) == 2, 1e-6, 1)[:, None].astype(F32)
    out = a @ B
    out[2] *= 1.003
    assert is_atypical(pb.compare(out, pb.matmul(a, B)))


def test_a_backward_pass_with_a_kink(unscreened):
    x, w, grad = (RNG.standard_normal(shape, F32) for shape in [(4096, 16), (16, 24), (4096, 24)])
    spec = pb.vjp(lambda x, w: pb.relu(x @ w), wrt=1)(x, w, grad)
    keeps_its_verdict(dw := x.T @ (grad * (x @ w > 0)), spec)
    assert not pb.compare(dw * F32(1.002), spec)


def test_a_bfloat16_mlp():
    def mlp(x, gate, up, down):
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)

    torch.manual_seed(0)
    arrays = [torch.randn(4, 512).bfloat16(), *((torch.randn(512, 512) / 23).bfloat16() for _ in range(3))]
    out, spec = mlp(*arrays), pb.from_torch(mlp)(*arrays)
    assert pb.compare(out, spec) and not pb.compare((out.float() * 1.05).bfloat16(), spec)


@pytest.mark.parametrize(("dtype", "keys", "factor"), [(F32, 4096, 1.005), (BF16, 1024, 1.05)])
def test_long_attention(dtype, keys, factor, unscreened):
    q, k, v = (RNG.standard_normal((1, 1, n, 32)).astype(dtype) for n in (8, keys, keys))
    out = Flash(block=64)(q, k, v)
    assert pb.compare(out, pb.attention(q, k, v))
    assert not pb.compare((out.astype(F32) * F32(factor)).astype(dtype), pb.attention(q, k, v))


DATA = {
    "normal": lambda shape: RNG.standard_normal(shape),
    "positive": lambda shape: RNG.random(shape),
    "all equal": lambda shape: np.broadcast_to(RNG.uniform(0.1, 1, (shape[0], 1)), shape),
    "nearly equal": lambda shape: 0.7 + 1e-5 * RNG.standard_normal(shape),
    "sorted": lambda shape: np.sort(RNG.standard_normal(shape)),
    "alternating": lambda shape: np.resize([1.1, -0.9], shape) * (1 + RNG.random(shape) / 8),
    "two values": lambda shape: RNG.choice([0.3, -0.7], shape),
    "swamped": lambda shape: np.where(np.arange(shape[1]) == 0, 1, RNG.random(shape) * 3e-4),
    "skewed": lambda shape: np.exp(3 * RNG.standard_normal(shape)),
    "one equal row": lambda shape: np.where(
        np.arange(shape[0])[:, None] == 5, 0.37, RNG.standard_normal(shape)
    ),
}
ORDERS = {
    "in order": lambda x: x.cumsum(-1)[..., -1],
    "last first": lambda x: x[..., ::-1].cumsum(-1)[..., -1],
    "two lanes": lambda x: x[..., ::2].cumsum(-1)[..., -1] + x[..., 1::2].cumsum(-1)[..., -1],
}


@pytest.mark.parametrize("data", DATA)
def test_no_order_of_a_sum_is_atypical(data, unscreened):
    a, b = (DATA[data]((rows, K)).astype(F32) for rows in (12, 14))
    for add in ORDERS.values():
        keeps_its_verdict(np.tanh(add(a[:, None] * b) / F32(K)), pb.tanh(pb.matmul(a, b.T) / K))
        keeps_its_verdict(add(a) / F32(K), pb.mean(a, 1))
    add = ORDERS["in order"]
    keeps_its_verdict(a.cumsum(1), pb.cumsum(a, 1))
    weights = np.exp(a - a.max(1, keepdims=True))
    keeps_its_verdict(weights / add(weights)[:, None], pb.softmax(a))
    centred = a - add(a)[:, None] / F32(K)
    keeps_its_verdict(
        centred / np.sqrt(add(centred**2)[:, None] / F32(K) + F32(1e-5)), pb.layer_norm(a, eps=1e-5)
    )


@pytest.mark.parametrize("data", ["positive", "all equal", "two values"])
def test_equal_values_that_all_round_one_way_are_typical(data, unscreened):
    x = DATA[data]((16, 2048)).astype(F32)
    keeps_its_verdict(x.astype(BF16).astype(F32).sum(1), pb.cast(x, "bfloat16").sum(1))
    narrow = x.astype(BF16).astype(F32)
    keeps_its_verdict(narrow @ narrow.T, pb.matmul(x, x.T), operands="bfloat16")


@pytest.mark.parametrize("operands", ["bfloat16", "e4m3fn"])
@pytest.mark.parametrize("data", ["normal", "positive", "swamped"])
def test_a_matrix_unit_that_truncates_is_typical(operands, data, unscreened):
    dtype = BF16 if operands == "bfloat16" else ml_dtypes.float8_e4m3fn
    a, b = ((DATA[data]((rows, 2048)) * 16).astype(dtype) for rows in (6, 5))
    out = Block.of("nvidia-sm90", operands, "float32").matmul(a, b.T).astype(F32)
    keeps_its_verdict(out, pb.matmul(a, b.T), profile="nvidia-sm90")


def test_no_recording_is_atypical():
    for path in h100_cases("*[!3][!2]"):  # Sums of 32 terms have a sharp bound.
        assert not is_atypical(read_case(path).judge()), path.name


def test_a_pass_says_what_it_resolves_and_that_can_be_required():
    out, spec = A @ B, pb.matmul(A, B)
    report = pb.compare(out, spec, max_resolution=0.1)
    assert report and f"{100 * report.resolution:.2g}%" in str(report).splitlines()[0]
    blunt = pb.compare(out, spec, max_resolution=1e-3)
    assert blunt.verdict == "unchecked" and "max_resolution" in str(blunt) and "probe" in str(blunt)
    assert pb.compare(-out, spec, max_resolution=1e-3).verdict == "mismatch"
    for options in ({"max_resolution": 0}, {"max_resolution": "1%"}, {"estimate": "no"}):
        with pytest.raises(pb.UsageError, match=next(iter(options))):
            pb.compare(out, spec, **options)


def test_probe_passes_attentions_gradient_over_one_key():
    queries, keys, flash = (1, 1, 5, 16), (1, 1, 1, 16), Flash()
    options = {
        "dtype": "bfloat16",
        "specials": "skip",
        "layout": "contiguous",
        "repeat_seconds": 0,
        "save": False,
    }
    assert pb.probe(flash.backward, pb.vjp(pb.attention), [queries, keys, keys, queries], **options)


def test_zero_by_cancellation_is_measured_against_its_terms():
    x = A[:, :64]
    cancelled = pb.exp(x) * 3 - pb.exp(x) * 2 - pb.exp(x)
    assert pb.compare(np.exp(x) * 3 - np.exp(x) * 2 - np.exp(x), cancelled)
    assert pb.compare(np.exp(x) / 1000, cancelled).verdict == "mismatch"
    assert pb.compare(0 * x, pb.tensor(0 * x, error=1) + 0).verdict == "unchecked"
    assert pb.compare(0 * x, pb.tensor(x, error=10) - pb.tensor(x)).verdict == "unchecked"


def test_check_and_compare_layers_can_leave_the_verdict_to_the_bound(command, tmp_path):
    a, b = torch.tensor(A), torch.tensor(B)
    path = tmp_path / "case.safetensors"
    write_case(path, Case({}, pb.matmul(a, b), a @ b * 1.001, pb.Arithmetic(profile="cpu")))
    withheld = command("check", path)
    assert withheld.exit_code == 4 and "--no-estimate" in withheld.output
    assert command("check", path, "--no-estimate").exit_code == 0

    reference, model = (torch.nn.Sequential(torch.nn.Linear(K, 24, bias=False)) for _ in range(2))
    model[0].forward = lambda x: F.linear(x, model[0].weight) * 1.001
    assert is_atypical(pb.compare_layers(model, a, reference=reference))
    assert pb.compare_layers(model, a, reference=reference, estimate=False)
