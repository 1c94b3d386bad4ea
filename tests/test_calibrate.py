"""`calibrate`, against a bit-exact model of each profile's unit, and against other ways to add."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pybounds as pb
from benchmarks.matrix_unit import Block
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES
from pybounds.arithmetic.rounding import round_to
from pybounds.calibration.calibrate import calibrate

FLOAT32 = get_format("float32")
UNITS = {
    (unit.block_size, unit.kept_bits, unit.result_bits, format): name
    for name, profile in reversed(PROFILES.items())
    for unit in profile.units
    for format in unit.operands
    if unit.block_size > 2
}


def model(block, out=np.float32):
    return lambda a, b: block.matmul(a, b).astype(out)


def loop(add, flush_inputs=None):
    """A plain loop over K, with its own rounding of each sum."""

    def multiply(a, b):
        a, b = (x.astype("f8") for x in (a, b))
        if flush_inputs:
            a, b = (np.where(abs(x) < get_format(flush_inputs).min_normal, 0, x) for x in (a, b))
        total = np.zeros((len(a), b.shape[1]))
        for k in np.flatnonzero(a.any(0)):
            total = add(total + np.outer(a[:, k], b[k]))
        return total.astype(np.float32)

    return multiply


def flushed(x):
    return np.where(abs(x) < FLOAT32.min_normal, 0, x)


def to_odd(x):
    low = round_to(x, FLOAT32, "toward_zero").astype(np.float32)
    return flushed((low.view(np.uint32) | (low != x)).view(np.float32).astype("f8"))


@pytest.mark.parametrize("key", UNITS, ids=str)
def test_each_profile_s_unit_is_identified(key):
    *shape, format = key
    found = calibrate(model(Block.of(UNITS[key], format)), dtypes=format)
    seen = found.measured[format]
    assert [seen.block_size, seen.kept_bits, seen.result_bits] == shape
    assert (seen.alignment, seen.rounding, seen.flushes_inputs) == ("toward zero", "toward zero", False)
    stating = {
        name
        for name, profile in PROFILES.items()
        if any(
            unit == pb.MatrixUnit(unit.operands, *shape) and format in unit.operands for unit in profile.units
        )
    }
    assert set(found.fits) == stating


def test_formats_together_tell_hopper_from_blackwell_even_through_16_bit_outputs():
    def hopper(a, b):
        return model(Block.of("nvidia-sm90", pb.tensor(a).dtype), np.float16)(a, b)

    assert calibrate(hopper, dtypes=["float16", "e4m3fn"]).fits == ["nvidia-sm90"]


@pytest.mark.parametrize(
    ("kernel", "format", "rounding", "profile"),
    [
        (np.matmul, "float32", "nearest", "ieee"),
        (loop(lambda x: round_to(x, FLOAT32)), "float16", "nearest", "ieee"),
        (loop(lambda x: flushed(round_to(x, FLOAT32)), "bfloat16"), "bfloat16", "nearest", "cpu"),
        (loop(lambda x: flushed(round_to(x, FLOAT32)), "float32"), "float32", "nearest", "xla-cpu"),
        (loop(to_odd, "bfloat16"), "bfloat16", "to odd", "arm-cpu"),
        (loop(lambda x: round_to(x, FLOAT32, "toward_zero")), "float32", "toward zero", "metal"),
        (loop(lambda x: x), "float16", None, "ieee"),
    ],
)
def test_plain_additions_have_no_block(kernel, format, rounding, profile):
    found = calibrate(kernel, dtypes=format)
    seen = found.measured[format]
    assert (seen.block_size, seen.rounding, found.profile.name) == (None, rounding, profile)


def test_a_unit_that_floors_its_terms_and_rounds_to_nearest_fits_rdna4():
    def floored(values, exponents):
        grid = np.where(values == 0, -999, exponents).max(-1, keepdims=True).clip(-200) - 24
        return np.ldexp(np.floor(np.ldexp(values, -grid)), grid).sum(-1, keepdims=True)

    def rdna4(a, b):
        a, b = a.astype("f8")[:, None], b.T.astype("f8")[None]
        products, exponents = a * b, np.frexp(a)[1].clip(-13) + np.frexp(b)[1].clip(-13) - 2
        total = np.zeros((*products.shape[:2], 1))
        for k in range(0, products.shape[-1], 4):
            values = np.concatenate([total, products[..., k : k + 4]], -1)
            places = np.concatenate([np.frexp(total)[1] - 3, exponents[..., k : k + 4]], -1)
            total = round_to(floored(values, places), FLOAT32)
        return total[..., 0].astype(np.float32)

    found = calibrate(rdna4, dtypes="float16")
    seen = found.measured["float16"]
    assert (seen.alignment, seen.rounding, found.fits) == ("down", "nearest", ["amd-rdna4"])


def test_a_kernel_s_own_choices_are_offered_as_declarations():
    tf32 = calibrate(model(Block.of("nvidia-sm80", "tf32")), dtypes="float32")
    assert "operands='tf32'" in str(tf32) and tf32.profile.name == "nvidia-sm80"
    half = calibrate(model(Block.of("nvidia-sm80", "float16", "float16")), dtypes="float16")
    assert "acc='float16'" in str(half) and "nvidia-sm80" in half.fits


def test_a_unit_that_is_inexact_on_integers_fits_no_profile():
    found = calibrate(loop(lambda x: round_to(x - 2.0**-20 * (x < 0), FLOAT32)), dtypes="float16")
    assert not found and "No profile fits" in str(found)


def test_the_command_prints_a_new_profile_and_writes_recordings_that_pass_under_it(command, tmp_path):
    (tmp_path / "npu.py").write_text(
        "import pybounds as pb\nfrom benchmarks.matrix_unit import Block\n"
        "def matmul(a, b):\n    assert a.dtype == 'float16', 'only float16'\n"
        "    return Block(pb.MatrixUnit('float16', 12, 19, 18), 'float16').matmul(a, b).astype('f')\n"
    )
    words = "calibrate", "--kernel", f"{tmp_path / 'npu.py'}:matmul"
    done = command(*words, "--like", "nvidia-sm90", "-o", tmp_path / "cases")
    assert (
        done.exit_code == 0
        and "bfloat16 is skipped" in done.stdout
        and "outside its bounds" in " ".join(done.stdout.split())
    )
    profile = eval(done.stdout[done.stdout.index("pb.Profile(") :])
    assert profile.units[0] == pb.MatrixUnit("float16", 12, 19, 18) and "measured" in profile.source
    results = json.loads(command("check", tmp_path / "cases", "--json").stdout)["results"]
    assert len(results) == len(list(Path(tmp_path / "cases").iterdir())) > 5
    assert {result["verdict"] for result in results} <= {"pass", "unchecked"}
    assert command(*words, "--dtype", "bfloat16").exit_code == 2


def test_torch_on_this_cpu_fits_the_cpu_profile():
    assert calibrate(dtypes=["float32", "float16"]).profile.name in ("cpu", "arm-cpu")


def test_what_is_no_product_is_an_error():
    with pytest.raises(pb.UsageError, match="no matrix product"):
        calibrate(lambda a, b: 2 * a @ b, dtypes="float32")


def test_a_wgsl_shader_fits_webgpu():
    # In a process of its own, since importing Triton after lavapipe has run crashes.
    kernel = f"{Path(__file__).parents[1] / 'examples' / 'wgsl_kernels.py'}:matmul"
    words = "calibrate", "--kernel", kernel, "--framework", "torch", "--dtype", "float32", "--like", "webgpu"
    done = subprocess.run(
        [sys.executable, "-m", "pybounds", *words, "--json"], stdout=subprocess.PIPE, check=True
    )
    found = json.loads(done.stdout)
    assert (found["profile"]["name"], found["measured"][0]["block_size"]) == ("webgpu", None)
