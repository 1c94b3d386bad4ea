"""Profiles: how a device picks one, a user's own, and the examples that need a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pybounds as pb
from benchmarks.matrix_unit import Block
from pybounds.arithmetic.profiles import PROFILES, profile_of
from pybounds.arrays.convert import Device
from tests import fake_cuda

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("architecture", "name"), [("sm90", "nvidia-sm90"), ("sm86", "nvidia-sm80"), ("gfx942", "amd-cdna3")]
)
def test_a_device_picks_its_profile(architecture, name):
    assert profile_of(Device("cuda", architecture)) is PROFILES[name]


@pytest.mark.parametrize("device", [Device("cuda", "sm61"), Device("tpu")])
def test_an_unknown_device_is_refused_with_advice(device):
    with pytest.raises(pb.Refusal, match=r"calibrate.*profile="):
        profile_of(device)


def test_a_user_can_describe_a_matrix_unit():
    unit = pb.MatrixUnit(("float16",), block_size=8, kept_bits=15, result_bits=16)
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 16, 16)).astype(np.float16)
    out = Block(unit, "float16").matmul(a, b).astype(np.float32)
    assert pb.compare(out, pb.matmul(a, b), profile="nvidia-sm90").verdict == "mismatch"
    report = pb.compare(out, pb.matmul(a, b), profile=pb.Profile("my-npu", "its manual", units=(unit,)))
    assert report.verdict == "pass" and "its manual" in json.dumps(report.to_dict())


@pytest.mark.parametrize(
    "build",
    [
        lambda: pb.Profile("my-npu", ""),
        lambda: pb.Profile("my-npu", "its manual", units=(8,)),
        lambda: pb.MatrixUnit(("int8",), 8, 24),
        lambda: pb.MatrixUnit(("float16",), 0, 24),
        lambda: pb.MatrixUnit(("float16",), 8, 10**12),
    ],
)
def test_a_malformed_profile_is_an_error(build):
    with pytest.raises(pb.UsageError):
        build()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels would run")
def test_the_gpu_examples_are_registered_and_not_run_without_a_gpu():
    command = [sys.executable, "-m", "pybounds", "check", "--json", "examples/gpu_kernels.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert {result["verdict"] for result in json.loads(done.stdout)["results"]} == {"not_run"}
    assert done.returncode == 4


@pytest.mark.parametrize(
    "device",
    [
        *(Device("nvidia", f"sm{number}") for number in (75, 87, 103, 110, 120, 121)),
        *(Device("amd", f"gfx{number}") for number in (908, 950, 1100, 1151, 1201)),
        Device("mps"),
        Device("xpu"),
    ],
    ids=str,
)
def test_common_devices_have_a_profile_that_tells_right_from_wrong(device):
    a, b = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    verdicts = [
        pb.compare(out, pb.matmul(a, b), profile=profile_of(device)).verdict for out in (a @ b, b @ a)
    ]
    assert verdicts == ["pass", "mismatch"]


def test_a_report_says_when_a_unit_is_only_assumed():
    a = np.ones((4, 4), np.float16)
    report = pb.compare(a @ a, pb.matmul(a, a), profile="nvidia-sm103")
    assert "pybounds calibrate" in " ".join(report.assumptions)


def test_a_unit_that_no_theorem_covers_is_refused():
    a = np.ones((4, 4), np.float16)
    with pytest.raises(pb.Refusal, match="inexact even on small integers"):
        pb.compare(a @ a, pb.matmul(a, a), profile="amd-rdna3")


def test_an_arm_host_picks_its_own_profile(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert profile_of(Device("cpu")).name == "arm-cpu"


class OnlyDLPack:
    def __init__(self, array, device=None):
        self._array, self._device = array, device

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device or self._array.__dlpack_device__()


@pytest.mark.parametrize("x", [np.arange(-6, 6, dtype="f").reshape(3, 4).T, torch.arange(-6.0, 6).bfloat16()])
def test_any_dlpack_array_is_accepted(x):
    assert pb.compare(OnlyDLPack(x.clip(0)), pb.relu(OnlyDLPack(x)))
    assert pb.compare(OnlyDLPack(abs(x)), pb.relu(OnlyDLPack(x))).verdict == "mismatch"


def test_a_kernel_may_return_one():
    assert pb.probe(lambda x: OnlyDLPack(np.maximum(x, 0)), pb.relu, [(3, 4)], repeat_seconds=0)


def test_one_on_a_device_with_no_float64_is_judged_on_the_host_under_its_own_profile():
    x = np.arange(-6, 6, dtype="f")
    report = pb.compare(OnlyDLPack(x.clip(0), device=(8, 0)), pb.relu(x))
    assert report and report.arithmetic["profile"] == "metal"


@pytest.mark.parametrize(
    ("gpu", "name"), [(((7, 5), None), "nvidia-sm75"), (((9, 5), "gfx950:xnack-"), "amd-cdna4")]
)
def test_a_host_copy_of_an_output_takes_the_profile_of_its_inputs_gpu(gpu, name):
    with fake_cuda.emulate(*gpu):
        x = torch.randn(4).cuda()
        assert [pb.compare(out, pb.relu(x)).arithmetic["profile"] for out in (x.relu(), x.relu().cpu())] == [
            name
        ] * 2
