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

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("architecture", "name"), [("sm90", "nvidia-sm90"), ("sm86", "nvidia-sm80"), ("gfx942", "amd-cdna3")]
)
def test_a_device_picks_its_profile(architecture, name):
    assert profile_of(Device("cuda", architecture)) is PROFILES[name]


@pytest.mark.parametrize("device", [Device("cuda", "sm61"), Device("mps", "")])
def test_an_unknown_device_is_refused_with_advice(device):
    with pytest.raises(pb.Refusal, match="profile="):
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
