"""A hint is a hypothesis that was tested, and a printed report is short."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks.diagnosis import diagnose
from benchmarks.faults.harness import quick_cells, subjects

RNG = np.random.default_rng(0)
F32, BF16 = np.float32, ml_dtypes.bfloat16
A, B = RNG.standard_normal((12, 72), F32), RNG.standard_normal((72, 10), F32)


def probe(kernel, spec, inputs, **options):
    return pb.probe(kernel, spec, inputs, save=False, shrink=False, repeat_seconds=0, **options)


def probe_torch(kernel, reference, inputs, **options):
    return probe(kernel, pb.from_torch(reference), inputs, framework="torch", **options)


def offered(report):
    return re.findall(r"\b(\w+)=", " ".join(hint for hint in report.hints if hint.startswith("With ")))


def tf32(x):
    return (np.ascontiguousarray(x).view(np.int32) & ~0x1FFF).view(F32)


def changed(x, where, value):
    x = x.copy()
    x[where] = value
    return x


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (A[:, :64] @ B[:64], "last 8 of its 72 terms lost"),
        (changed(A, np.s_[:, 17], 0) @ B, "index 17 .* lost"),
        (A @ B + A[:, 5:6] @ B[5:6], "index 5 .* twice"),
        (A @ B * F32(1.01), "1.01 times"),
        (-A @ B, "-1 times"),
        (A @ B + 3, "same amount, 3"),
        (np.roll(A @ B, 1, 1), "shifted by one .* axis 1"),
        (A @ np.roll(B, 1, 0), "shifted by one"),
        (changed(A @ B, np.s_[:, 8:], 0), "never written"),
        (changed(A @ B, np.s_[4:8, 4:8], (A[:, :40] @ B[:40])[4:8, 4:8]), "wrong elements .* last 32"),
        (changed(A @ B, np.s_[8:], 7), "last 4 of 12 along axis 0"),
        (tf32(A) @ tf32(B), "operands='tf32'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compare_says_what_it_saw(out, words):
    assert re.search(words, pb.compare(out, pb.matmul(A, B)).hints[0])


def test_a_lost_tail_is_found_in_a_large_product():
    a, b = RNG.standard_normal((1100, 40), F32), RNG.standard_normal((40, 1100), F32)
    assert "last 8 of its 40 terms" in pb.compare(a[:, :32] @ b[:32], pb.matmul(a, b)).hints[0]


def test_compare_offers_no_declaration_that_merely_admits_the_error():
    one_element = changed(A @ B, (3, 4), (A @ B)[3, 4] + 2e-3)
    assert pb.compare(one_element, pb.matmul(A, B), operands="tf32").verdict != "mismatch"
    assert not offered(pb.compare(one_element, pb.matmul(A, B)))


def test_a_declaration_must_explain_every_output():
    report = pb.compare((tf32(A) @ tf32(B), A.sum(1) * F32(1.0001)), (pb.matmul(A, B), pb.sum(A, 1)))
    assert report.verdict == "mismatch" and not offered(report)


SAMPLED = {
    "matmul": "tail dropped|one element short|NaN hidden",
    "softmax": "no shift|masked block",
    "log_softmax": "one key dropped",
    "rms_norm": "one term twice|first row",
    "attention": "one key lost|scale off",
    "conv2d": "dilation|flipped",
    "gelu": "tanh form|1.702",
    "rope, half": "pairing|position",
}
CELLS = [
    cell
    for subject in subjects()
    for cell in (quick_cells(subject) if subject.name in SAMPLED else ())
    if cell.faulty and re.search(SAMPLED[subject.name], cell.variant.name)
]


@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_the_first_hint_names_the_cause(cell):
    found = diagnose(cell)
    assert found.right and not found.hides, found.first


def test_a_clamp_at_epsilon_is_no_matter_of_flushing_or_of_a_narrow_range():
    def kernel(x, y):
        return (y * (y.clamp(min=1e-10).log() - x)).sum() / len(x)

    inputs = [pb.Input((2, 9), range=(-20, 0)), pb.Input((2, 9), range=(0, 1))]
    report = probe_torch(kernel, lambda x, y: F.kl_div(x, y, reduction="batchmean"), inputs)
    assert report.verdict == "mismatch" and not offered(report) and "ftz" not in str(report)


def test_a_nan_at_infinity_is_not_put_down_to_a_narrow_accumulator():
    def kernel(x):
        return np.where(x == np.inf, F32(np.nan), np.maximum(x, 0) * 2)

    report = probe(kernel, lambda x: pb.relu(x) * 2, [(64,)])
    assert report.verdict == "invalid" and not offered(report) and "infinity in x" in report.hints[0]


def test_a_regrouped_formula_is_not_put_down_to_a_narrow_format():
    report = probe(lambda a, b, c: a @ (b @ c), lambda a, b, c: (a @ b) @ c, [(4, 4)] * 3)
    assert set(offered(report)) <= {"regroup"}


def test_intermediates_comes_first_where_there_is_no_product():
    def batch_norm(x):
        mean, variance = x.float().mean(0).bfloat16().float(), x.float().var(0, correction=0)
        return ((x - mean) * (variance + 1e-5).rsqrt()).bfloat16()

    x = torch.rand(512, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    spec = pb.from_torch(lambda x: F.batch_norm(x, None, None, training=True))(x)
    assert offered(pb.compare(batch_norm(x), spec)) == ["intermediates"]


def test_split_k_in_the_output_buffer_is_offered_a_count_under_which_it_passes():
    def in_place(a, b):
        out = np.zeros((len(a), b.shape[1]), BF16)
        for k in np.array_split(np.arange(len(b)), 8):
            out = (out.astype(F32) + a[:, k].astype(F32) @ b[k].astype(F32)).astype(BF16)
        return out

    options = {"dtype": "bfloat16", "partials": "bfloat16", "profile": "nvidia-sm90"}
    report = probe(in_place, pb.matmul, [(12, 128), (128, 4)], **options)
    count = int(re.search(r"partial_roundings=(\d+)", report.hints[0])[1])
    assert count <= 8 and probe(
        in_place, pb.matmul, [(12, 128), (128, 4)], partial_roundings=count, **options
    )


def test_no_declaration_is_offered_that_mends_only_the_first_of_two_faults():
    def kernel(a, b):
        return np.nan_to_num(tf32(a) @ tf32(b), nan=1, posinf=np.inf, neginf=-np.inf)

    assert not offered(probe(kernel, pb.matmul, [(8, 64), (64, 8)]))


def test_a_failure_is_short_and_names_its_output():
    def backward(x, w, bias, grad):
        return grad @ w.T, x.T @ grad, grad.sum(0) * F32(1.01)

    report = probe(backward, pb.vjp(pb.matmul), [(16, 8), (8, 8), (8,), (16, 8)])
    printed = str(report)
    assert len(printed.splitlines()) <= 12 and max(map(len, printed.splitlines())) <= 80
    assert "out.2, number 3 of 3" in printed and "1.01 times" in printed and "had to be exactly" in printed
    assert not re.search(r"\de\+\d\d", printed)
    supporting = set(report.theorems) - set(report.citable)
    assert supporting and "assumes" not in printed and not any(f"{name}," in printed for name in supporting)
    assert all(name in report.describe(verbose=True) for name in [*supporting, "assumes"])
    assert report.to_dict()["assumptions"] and report.to_dict()["details"]["causes"] == ["factor"]


def test_a_torch_kernel_that_was_given_numpy_arrays_is_told_so():
    assert 'framework="torch"' in probe(torch.relu, pb.relu, [(4,)]).hints[0]
    assert not probe(lambda x: 1 / 0, pb.relu, [(4,)]).hints


def test_a_softmax_of_all_zeros_is_not_taken_for_a_lost_term():
    x = RNG.standard_normal((4, 100), F32) - 40_000
    report = pb.compare(np.zeros_like(x), pb.softmax(x), math="fast")
    assert report.verdict == "mismatch" and "term" not in report.details["causes"], report.hints
