"""`infer` finds the strictest declaration that a kernel meets, and none for a kernel that is wrong."""

import json

import ml_dtypes
import numpy as np
import pytest

import pybounds as pb
from benchmarks.faults.products import cut

F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16
SHAPES = [(12, 256), (256, 4)]


def infer(*arguments, **options):
    return pb.infer(*arguments, repeat_seconds=0, **options)


def flushed(x):
    return np.where(abs(x) < np.finfo(F32).tiny, F32(0), x)


def in_blocks(dtype, size):
    def kernel(a, b):
        total = np.zeros((len(a), b.shape[1]), dtype)
        for at in range(0, len(b), size):
            total = (total + a[:, at : at + size].astype(F32) @ b[at : at + size].astype(F32)).astype(dtype)
        return total.astype(a.dtype)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "dtype", "expected"),
    [
        (np.matmul, "float32", {}),
        (lambda a, b: cut(a) @ cut(b), "float32", {"operands": "tf32"}),
        (lambda a, b: cut(a, "bfloat16") @ cut(b, "bfloat16"), "float32", {"operands": "bfloat16"}),
        (lambda a, b: cut(flushed(a)) @ cut(flushed(b)), "float32", {"operands": "tf32", "ftz": True}),
        (
            lambda a, b: cut(a.astype(F32) @ b.astype(F32), "bfloat16").astype(BF16),
            "bfloat16",
            {"rounding": "any"},
        ),
        (lambda a, b: (a.astype(F32) @ b.astype(F32)).astype(a.dtype), "float64", {"acc": "float32"}),
        (in_blocks(F16, 1), "float16", {"acc": "float16"}),
    ],
    ids=[
        "default",
        "tf32",
        "autocast",
        "tf32 and ftz",
        "truncating store",
        "float32 inside",
        "float16 accumulator",
    ],
)
def test_it_recovers_a_products_arithmetic(kernel, dtype, expected):
    found = infer(kernel, pb.matmul, SHAPES, dtype=dtype)
    assert found and found.report and found.arithmetic == pb.Arithmetic(**expected), str(found)
    assert eval(f"dict(\n{found}\n)") == expected
    assert len(found.needs) == len(expected) and all(need.probe in str(found) for need in found.needs)


def test_it_counts_the_roundings_of_partial_sums():
    found = infer(in_blocks(BF16, 32), pb.matmul, SHAPES, dtype="bfloat16")
    assert found.keywords == {"partials": "bfloat16", "partial_roundings": 8}


def test_it_finds_the_depth_that_gives_a_narrow_accumulator_a_bound():
    found = infer(in_blocks(F16, 32), pb.matmul, [(8, 4096), (4096, 2)], dtype="float16")
    assert found.keywords == {"acc": "float16", "depth": 128}


def test_it_goes_step_by_step():
    def kernel(a, b, q):
        return cut(a) @ cut(b), np.stack([np.convolve(row, q[0, 0, ::-1], "valid") for row in a])[:, None]

    def spec(a, b, q):
        return a @ b, pb.conv1d(a[:, None], q)

    found = infer(kernel, spec, [(4, 16), (16, 4), (1, 1, 3)], specials="skip")
    assert found.keywords == {"steps": {"matmul": {"operands": "tf32"}}}


def test_a_declaration_is_found_afresh_and_the_profile_is_kept():
    found = infer(lambda x: np.exp2(x * F32(np.log2(np.e))), pb.exp, [(512,)], profile="cpu", acc="float16")
    assert found.keywords == {"profile": "cpu", "math": "fast"}


@pytest.mark.parametrize(
    "kernel",
    [
        lambda a, b: a[:, :-1] @ b[:-1],
        lambda a, b: a @ b * F32(1.001),
        lambda a, b: cut(a) @ cut(np.roll(b, 1, 1)),
        lambda a, b: np.linalg.inv(b),
    ],
)
def test_it_finds_none_for_a_wrong_kernel(kernel):
    found = infer(kernel, pb.matmul, SHAPES)
    assert not found and found.arithmetic is None and not found.report and "No declaration" in str(found)


KERNELS = """
import numpy as np, pybounds as pb
product = dict(spec=pb.matmul, theorems=["PyBounds.dot_any_order"], inputs=[(8, 32), (32, 8)])

@pb.kernel(**product)
def flushing(a, b):
    return np.where(abs(a) < 2.0**-126, 0, a) @ b

@pb.kernel(**product)
def short(a, b):
    return a[:, 1:] @ b[1:]
"""


def test_the_command(tmp_path, command):
    (path := tmp_path / "inferred_kernels.py").write_text(KERNELS)
    result = command("infer", path, "-k", "flushing")
    assert result.exit_code == 0 and "\nftz=True\n" in result.stdout
    result = command("infer", path, "--json", "--jobs", "0")
    assert result.exit_code == 1
    assert [each["arithmetic"] for each in json.loads(result.stdout)["results"]] == [{"ftz": True}, None]
    assert command("infer", path, "-k", "absent", "--jobs", "0").exit_code == 2
