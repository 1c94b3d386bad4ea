"""Case files and settings that a person has written or edited."""

import json

import numpy as np
import pytest

import pybounds as pb
from pybounds.files import safetensor
from pybounds.graph.serialise import to_graph
from pybounds.proofs.store import load

A = np.random.default_rng(0).standard_normal((4, 8), np.float32)
PRODUCT = {"a": A, "b": A.T, "out": A @ A.T}


@pytest.fixture
def check(command, tmp_path):
    def run(tensors, *flags, **metadata):
        safetensor.write(tmp_path / "c.safetensors", tensors, {"arithmetic": '{"profile": "cpu"}'} | metadata)
        return command("check", tmp_path / "c.safetensors", *flags)

    return run


def test_an_output_that_the_op_does_not_give_is_not_passed_over(check):
    result = check(PRODUCT | {"out.lse": A}, op="matmul")
    assert result.exit_code == 2
    assert "out.lse" in result.output


def test_a_note_in_plain_words_decides_nothing(check):
    assert check(PRODUCT, op="matmul", finding="nothing odd").exit_code == 0


def test_a_case_has_measured_errors(check):
    assert "p99" in check(PRODUCT, "--errors", op="matmul").output


def test_a_graph_that_does_not_fit_its_tensors_is_bad_input(check):
    graph, arrays = to_graph(pb.matmul(A, A.T))
    longer = {"input0": np.tile(A, 2), "input1": np.tile(A, 2).T, "out": A @ A.T}
    assert "of shape (4, 8), not (4, 16)" in check(longer, spec=json.dumps(graph)).output
    graph["nodes"][-1]["inputs"] = [0, 0]
    assert check(arrays | {"out": A @ A.T}, spec=json.dumps(graph)).exit_code == 2


@pytest.mark.parametrize("settings", ["tool = 3", "[tool]\npybounds = 3"])
def test_malformed_settings_are_a_problem_in_the_json(command, tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(settings)
    result = command("check", "--json")
    assert result.exit_code == 2
    assert json.loads(result.stdout)["problems"]


def test_compare_gives_json_for_a_missing_file(command):
    result = command("compare", "sum", "--profile", "cpu", "x=no.npy", "out=no.npy", "--json")
    assert (result.exit_code, json.loads(result.stdout)["problems"]) == (2, ["no.npy does not exist."])


@pytest.mark.parametrize("axes", ["0,1", "(0, -1)", "[0,1]"])
def test_a_parameter_may_be_a_list(command, tmp_path, axes):
    np.savez(tmp_path / "t.npz", x=abs(A), out=abs(A).sum())
    files = (f"{name}={tmp_path}/t.npz#{name}" for name in ("x", "out"))
    assert command("compare", "sum", "--profile", "cpu", "--param", f"axis={axes}", *files).exit_code == 0


def test_a_source_that_cannot_be_read_is_a_refusal(tmp_path):
    (tmp_path / "lean").mkdir()
    (tmp_path / "lean" / "Gone.lean").symlink_to(tmp_path / "nowhere")
    with pytest.raises(pb.Refusal, match=r"Gone\.lean"):
        load(tmp_path)


@pytest.mark.parametrize("option", [{"theorems": None}, {"sources": 3}, {"approval": True}])
def test_a_registration_checks_the_types_of_its_options(option):
    with pytest.raises(pb.UsageError, match=next(iter(option))):
        pb.kernel(spec=pb.sum, inputs=[(4,)], **option)
