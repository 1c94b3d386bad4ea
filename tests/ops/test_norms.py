"""`rms_norm` and `layer_norm` against real kernels, and at their edges."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import pybounds as pb
from benchmarks.faults.norms import textbook
from pybounds.judge.cases import read_case
from tests.autograd import assert_matches_autograd, autograd
from tests.enclosures import enclose
from tests.recordings import h100_cases

EPS, WIDTH = 1e-5, 45
DTYPES = ["float32", "float16", "bfloat16"]
NORMS = {"rms_norm": 1, "layer_norm": 2}
each_norm = pytest.mark.parametrize("name", NORMS)


def spec(name):
    return partial(getattr(pb, name), eps=EPS)


def in_torch(name):
    return lambda x, *affine: getattr(functional, name)(x, x.shape[-1:], *affine, eps=EPS)


def shapes(name):
    return [(4, WIDTH), *[(WIDTH,)] * NORMS[name]]


def draw(name, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes(name)]


@pytest.mark.parametrize("path", h100_cases("*_norm.*"), ids=lambda path: path.stem)
def test_recorded_kernels_pass(path):
    read_case(path).judge().assert_pass()


@each_norm
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.stock
def test_torch_passes_the_probes(name, dtype):
    pb.probe(in_torch(name), spec(name), shapes(name), dtype=dtype, framework="torch").assert_pass()


@pytest.mark.parametrize(("name", "dtype"), [("rms_norm", "bfloat16"), ("layer_norm", "bfloat16")])
def test_torch_s_backward_passes_the_probes(name, dtype):
    # Its 16-bit LayerNorm saves a narrow mean and scale, and adds each row into a narrow buffer.
    narrow = {"intermediates": dtype, "partials": dtype, "partial_roundings": 4}
    declared = narrow if (name, dtype) == ("layer_norm", "bfloat16") else {}
    kernel, inputs = partial(autograd, in_torch(name)), [*shapes(name), (4, WIDTH)]
    pb.probe(kernel, pb.vjp(spec(name)), inputs, dtype=dtype, framework="torch", **declared).assert_pass()


@pytest.mark.parametrize(
    ("dtype", "declared"),
    [("float16", {"intermediates": "float16"}), ("bfloat16", {"acc": "bfloat16"})],
)
def test_numpy_in_the_input_s_own_type_passes_the_probes(dtype, declared):
    def rms_norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + x.dtype.type(EPS)) * weight

    def layer_norm(x, weight, bias):
        return rms_norm(x - x.mean(-1, keepdims=True), weight) + bias

    pb.probe(rms_norm, spec("rms_norm"), shapes("rms_norm"), dtype=dtype, **declared).assert_pass()
    two_pass = partial(spec("layer_norm"), variance="two_pass")
    pb.probe(layer_norm, two_pass, shapes("layer_norm"), dtype=dtype, **declared).assert_pass()


@each_norm
def test_gradients_match_autograd(name):
    arrays = [x.numpy() for x in draw(name, torch.float64)]
    assert_matches_autograd(spec(name), in_torch(name), *arrays)
    assert_matches_autograd(spec(name), in_torch(name), arrays[0].reshape(2, 2, WIDTH))


def test_a_rounding_before_the_weight_is_a_fault_until_declared():
    x, weight = draw("rms_norm", torch.bfloat16)
    out = in_torch("rms_norm")(x) * weight
    report = pb.compare(out, pb.rms_norm(x, weight, eps=EPS))
    assert report.verdict == "mismatch"
    assert any("intermediates='bfloat16'" in hint for hint in report.hints)
    pb.assert_close(out, pb.cast(pb.rms_norm(x, eps=EPS), "bfloat16") * weight)


def test_the_textbook_variance_is_a_fault_at_a_large_mean():
    x = (np.random.default_rng(0).standard_normal((16, 64)) + 3000).astype(np.float32)
    mean, variance = textbook(x)
    described = pb.layer_norm(x, eps=EPS)
    assert pb.compare((x - mean) / np.sqrt(variance + np.float32(EPS)), described).verdict == "mismatch"
    pb.compare(in_torch("layer_norm")(torch.from_numpy(x)), described).assert_no_mismatch()


def test_two_passes_have_the_tighter_bound_and_survive_a_narrow_accumulator():
    x = draw("layer_norm")[0]
    assert np.all(
        enclose(pb.layer_norm(x, eps=0, variance="two_pass"))[1] < enclose(pb.layer_norm(x, eps=0))[1]
    )
    with pytest.raises(pb.Refusal, match="variance='two_pass'"):
        enclose(pb.layer_norm(x.repeat(1, 2), eps=0), acc="bfloat16")


@each_norm
def test_a_row_of_zeros_has_no_allowance(name):
    assert not enclose(spec(name)(np.zeros((2, 9), np.float32)))[1].any()


@each_norm
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_is_due_in_its_own_row_only(name, special):
    x, *affine = draw(name)
    x[1, 3] = special
    out = in_torch(name)(x, *affine)
    pb.assert_close(out, spec(name)(x, *affine))
    assert pb.compare(out.nan_to_num(), spec(name)(x, *affine)).verdict == "invalid"


@each_norm
def test_squares_that_overflow_leave_a_row_unchecked(name):
    x = draw(name)[0] * 1e25
    report = pb.compare(torch.zeros_like(x), spec(name)(x))
    assert (report.verdict, list(report.unchecked)) == ("unchecked", ["may_overflow"])


@each_norm
@pytest.mark.parametrize("backward", [False, True])
def test_an_infinity_is_excused_only_where_an_inner_value_may_overflow(name, backward):
    def verdict(weight):
        x = np.float32([[1, -1]])
        arrays = x, np.full(2, weight, np.float32)
        described = pb.vjp(spec(name))(*arrays, x)[0] if backward else spec(name)(*arrays)
        return pb.compare(x * np.inf, described, intermediates="float16").verdict

    # The weight times the monomials that it is in: no margin is left but that for roundings.
    forward, gradient = {"rms_norm": (1, 3), "layer_norm": (2, 11)}[name]
    limit = 65504 / (gradient if backward else forward)
    assert (verdict(0.98 * limit), verdict(limit)) == ("invalid", "unchecked")


@pytest.mark.parametrize(("variance", "unchecked"), [("any", ["may_overflow"]), ("two_pass", [])])
def test_a_gap_whose_square_times_a_count_overflows_matters_only_to_welford(variance, unchecked):
    x = np.float32([[6e18] + [0] * 15])
    out = in_torch("layer_norm")(torch.from_numpy(x).double()).float()
    assert list(pb.compare(out, pb.layer_norm(x, eps=EPS, variance=variance)).unchecked) == unchecked


@each_norm
def test_a_row_with_no_upstream_gradient_has_no_allowance(name):
    x, weight, *_ = draw(name)
    grad = torch.ones_like(x) * torch.tensor([[1], [0], [1], [1]])
    budget = enclose(pb.vjp(spec(name))(x, weight, grad)[0])[1]
    assert budget.any(axis=1).tolist() == [True, False, True, True]


@each_norm
def test_tensors_are_judged_where_they_are(name, monkeypatch):
    monkeypatch.setattr(pb.arrays.convert, "JUDGED_IN_PLACE", {"cpu"})
    x, *affine = draw(name, torch.bfloat16)
    x[0, :9], x[1, 0], affine[0][2] = 0, torch.inf, torch.nan
    pb.assert_close(
        in_torch(name)(x.float() + x, *(a.float() for a in affine)), spec(name)(pb.tensor(x) + x, *affine)
    )
    arrays = [*draw(name), draw(name)[0].flip(0)]
    pb.assert_close(autograd(in_torch(name), *arrays), pb.vjp(spec(name))(*arrays))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([1.0], {"eps": 0}, "a scalar has none"),
        ([np.ones(4)], {"eps": -1}, "zero or more"),
        ([np.ones(4)], {"eps": None}, "zero or more"),
        ([np.ones(4), np.ones(3)], {"eps": 0}, "do not broadcast"),
        ([np.ones(4), np.ones((2, 4))], {"eps": 0}, "the weight"),
        ([np.ones(4)], {"eps": 0, "variance": "naive"}, "two_pass"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.layer_norm(*arguments, **options)


@pytest.mark.parametrize("width", [512, 1024])
def test_a_variance_that_cancels_is_caught_where_most_sums_of_squares_are_exact(width):
    def kernel(x):
        mean, square = x.float().mean(-1, keepdim=True), x.float().square().mean(-1, keepdim=True)
        return ((x - mean) / ((square - mean * mean).clamp(min=0) + EPS).sqrt()).to(x.dtype)

    report = pb.probe(kernel, spec("layer_norm"), [(1, width)], dtype="bfloat16", framework="torch")
    assert report.verdict == "mismatch"


def test_another_epsilon_is_caught_in_a_norm_that_is_spelt_out():
    def kernel(x, residual):
        return functional.rms_norm(x.float() + residual, (8,), eps=10 * EPS).to(x.dtype)

    def spelt_out(x, residual):
        total = pb.cast(x + residual, "bfloat16")
        return total * pb.rsqrt(pb.mean(total**2, -1, keepdims=True) + EPS)

    assert (
        pb.probe(kernel, spelt_out, [(2, 8)] * 2, dtype="bfloat16", framework="torch").verdict == "mismatch"
    )
