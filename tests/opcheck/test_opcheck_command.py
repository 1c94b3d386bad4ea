import json
import subprocess
import sys

import pytest

REFERENCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        if type(x) is not torch.Tensor:  # It is being traced.
            with open(__file__ + ".traces", "a") as log:
                log.write("x")
        return x * self.weight

def get_inputs():
    return [torch.randn(2, 8)]

def get_init_inputs():
    return [8]
"""


def candidate(body, top=""):
    return f"""
import os, torch
{top}
class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        print("noise")
        return {body}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reference.py").write_text(REFERENCE)
    (tmp_path / "right.py").write_text(candidate("(self.weight * x).detach()"))
    return tmp_path


def test_a_folder_of_candidates_is_graded_in_a_worker_with_one_trace(folder):
    sources = {
        "a_no_weight.py": candidate("x.clone()", "torch.set_default_dtype(torch.float64)").replace(
            "ones(width)", "ones(width).float()"
        ),
        "b_syntax.py": "def (",
        "c_empty.py": "",
        "d_exits.py": "import sys; sys.exit(0)",
        "z_crashes.py": candidate("os._exit(0)"),
        "_helper.py": "",
    }
    for name, source in sources.items():
        (folder / name).write_text(source)
    words = [sys.executable, "-m", "pybounds", "opcheck", "reference.py", ".", "--json", "--jobs", "1"]
    done = subprocess.run(words, capture_output=True, text=True)
    results = {result["name"]: result for result in json.loads(done.stdout)["results"]}
    assert {name: result["verdict"] for name, result in results.items()} == {
        "a_no_weight.py": "mismatch",
        "b_syntax.py": "error",
        "c_empty.py": "error",
        "d_exits.py": "error",
        "right.py": "pass",
        "z_crashes.py": "error",
    }
    assert (
        "ModelNew" in results["c_empty.py"]["message"] and "SyntaxError" in results["b_syntax.py"]["message"]
    )
    # The first candidate changes the default dtype, and so needs a trace of its own.
    assert done.returncode == 1 and (folder / "reference.py.traces").read_text() == "xx"


def test_gradients_are_checked_on_request(folder, command):
    words = "opcheck", "reference.py", "right.py", "--jobs", 0
    result = command(*words)
    assert result.exit_code == 0, result.output
    result = command(*words, "--backward")
    assert result.exit_code == 1 and "grad_fn" in result.output


def test_torchs_flags_may_be_frozen_as_its_test_utilities_leave_them(folder, command, monkeypatch):
    import torch

    monkeypatch.setitem(torch.backends.ContextProp.__set__.__globals__, "flags_frozen", lambda: True)
    with pytest.raises(RuntimeError, match="not allowed"):
        torch.backends.cudnn.allow_tf32 = True
    assert command("opcheck", "reference.py", "right.py", "--jobs", 0).exit_code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["right.py", "right.py"], "does not define Model or get_inputs"),
        (["reference.py", "missing.py"], "does not exist"),
        (["missing.py", "right.py"], "not a file"),
        (["reference.py", "right.py", "--device", "abacus"], "abacus"),
    ],
)
def test_a_bad_reference_or_path_is_a_usage_error(folder, command, words, message):
    result = command("opcheck", *words, "--jobs", 0, "--json")
    assert result.exit_code == 2 and message in json.loads(result.stdout)["problems"][0]


def test_a_reference_and_a_candidate_may_set_torchs_newer_precision_switches(folder, command):
    import torch

    from pybounds.running.torch_precision import precision_restored

    (folder / "reference.py").write_text(f"{REFERENCE}\ntorch.backends.cudnn.conv.fp32_precision = 'ieee'")
    switch = "torch.backends.cuda.matmul.fp32_precision"
    (folder / "a.py").write_text(candidate("self.weight * x", f"{switch} = 'tf32'"))
    (folder / "b.py").write_text(candidate("self.weight * x", f"assert {switch} != 'tf32'"))
    with precision_restored(torch):
        result = command("opcheck", "reference.py", "a.py", "b.py", "--jobs", 0)
    assert result.exit_code == 0, result.output


def test_without_torch_it_says_so(folder, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = command("opcheck", "reference.py", "right.py")
    assert result.exit_code == 2 and "needs PyTorch" in result.output


def test_ctrl_c_has_the_exit_status_of_check(folder, command):
    (folder / "stopped.py").write_text("raise KeyboardInterrupt")
    result = command("opcheck", "reference.py", "stopped.py", "--jobs", 0)
    assert result.exit_code == 130 and "Interrupted after 0 of 1" in result.output
