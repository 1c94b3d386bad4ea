"""Products and sums recorded on an H100: none raises a false alarm, and a weaker declaration is hinted."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import pybounds as pb
from pybounds.judge.cases import read_case
from tests.recordings import h100_case, h100_cases


@pytest.mark.parametrize("path", h100_cases("matmul.*") + h100_cases("sum.*"), ids=lambda path: path.stem)
def test_no_recording_raises_a_false_alarm(path):
    _, kernel, inputs = path.stem.split(".")
    kind, _, length = inputs.rpartition("-")
    report = read_case(path).judge()
    report.assert_no_mismatch()
    wide = "e4m3" not in kernel and "acc16" not in kernel
    if (kind or inputs) in ("normal", "positive", "integers") and (length == "32" or wide):
        report.assert_pass()


@pytest.mark.parametrize(
    ("name", "change", "hint"),
    [
        ("matmul.cublas-tf32.normal-32", {"operands": None}, "operands='tf32'"),
        ("matmul.triton-tf32.normal-32", {"operands": None}, "operands='tf32'"),
        # Two blocks in a float16 accumulator look just like two float16 partial sums, which is likelier.
        ("matmul.cublas-f16-acc16.normal-32", {"acc": None}, "partials='float16'"),
        ("matmul.cublas-bf16-splitk.normal-777", {"partials": None}, "partials='bfloat16'"),
        ("matmul.cublas-e4m3.swamped-32", {"profile": "nvidia-sm100"}, "profile='nvidia-sm90'"),
        ("sum.triton-atomic.subnormal", {"ftz": None}, "ftz=True"),
    ],
)
def test_a_declaration_that_is_too_strong_fails_with_the_right_hint(name, change, hint):
    case = read_case(h100_case(name))
    report = replace(case, arithmetic=replace(case.arithmetic, **change)).judge()
    assert report.verdict == "mismatch"
    assert hint in report.hints[0], report.hints


def test_a_last_resort_is_hinted_only_when_nothing_else_explains():
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float32)
    out = a.astype(ml_dtypes.bfloat16).astype(np.float32) @ b.astype(ml_dtypes.bfloat16).astype(np.float32)
    (hint,) = pb.compare(out, pb.matmul(a, b)).hints
    assert "operands='bfloat16'" in hint
    assert "-1 times" in pb.compare(-a @ b, pb.matmul(a, b)).hints[0]
