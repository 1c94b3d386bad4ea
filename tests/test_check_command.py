"""`pybounds check`, `lint` and `diff`, receipts and the pytest plugin, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.files import safetensor
from pybounds.registry import installed, receipts
from pybounds.registry.loading import Loaded
from pybounds.registry.sources import Loads
from pybounds.running import frameworks
from tests.recordings import h100_case

ROOT = Path(__file__).parents[1]

KERNELS = {
    "good": ("", "a @ b"),
    "drops_a_term": ("", "a[:, :-1] @ b[:-1]"),
    "raises": ("", "print('noise') or 1 / 0"),
    "miscited": ("theorems=['PyBounds.sum_any_order']", "a @ b"),
    "vague": (
        "spec=lambda a, b: pb.matmul(a, b) + pb.tensor(np.ones(1, 'f'), error=1e30), theorems=BOTH",
        "a @ b + 1",
    ),
    "on_gpu": ("framework='torch', device='cuda'", "a @ b"),
}
HEAD = """import numpy as np, pybounds as pb
BOTH = ["PyBounds.dot_any_order", "PyBounds.add_error"]
COMMON = dict(spec=pb.matmul, theorems=BOTH[:1], inputs=[(6, 64), (64, 6)], guarantee=pb.Claim.reference())
"""
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "pyproject.toml").write_text('[tool.pybounds]\nkernels = ["my_kernels.py"]\n')

    def write(*names, edit=("", "")):
        entries = (
            f"@pb.kernel(**COMMON | dict({KERNELS[n][0]}))\ndef {n}(a, b): return {KERNELS[n][1]}\n"
            for n in names
        )
        (tmp_path / "my_kernels.py").write_text((HEAD + "".join(entries)).replace(*edit))
        sys.modules.pop("my_kernels", None)

    yield write
    sys.modules.pop("my_kernels", None)


def verdicts(result):
    data = json.loads(result.stdout, parse_constant=pytest.fail)
    assert data["schema"] == 1
    assert all({"name", "verdict", "worst_ratio", "theorems"} <= entry.keys() for entry in data["results"])
    return {entry["name"]: entry["verdict"] for entry in data["results"]}


@no_gpu
@pytest.mark.parametrize(
    ("names", "status"),
    [
        (["good"], 0),
        (["good", "drops_a_term", "miscited"], 1),
        (["raises", "on_gpu"], 1),
        ([], 2),
        (["miscited", "vague"], 3),
        (["vague"], 4),
        (["on_gpu", "good"], 4),
    ],
)
def test_the_exit_status_is_the_lowest_that_applies(names, status, project, command):
    project(*names)
    result = command("check", "--json")
    expected = dict(
        zip(KERNELS, ["pass", "mismatch", "error", "refused", "unchecked", "not_run"], strict=True)
    )
    assert (result.exit_code, verdicts(result)) == (status, {name: expected[name] for name in names})


def test_a_dropped_term_gets_a_message_that_helps(project, command):
    project("drops_a_term")
    result = command("check")
    assert result.exit_code == 1 and "of its 64 terms lost" in " ".join(result.stdout.split())
    (case,) = Path(os.environ["PYBOUNDS_FAILURES"]).glob("drops_a_term.*")
    assert command("check", case, "--kernel", "drops_a_term").exit_code == 1
    project("drops_a_term", edit=("a[:, :-1] @ b[:-1]", "a @ b"))
    assert command("check", case, "--kernel", "drops_a_term").exit_code == 0
    assert command("check", case).exit_code == 1
    assert command("check", case, "--kernel", "nobody").exit_code == 2


@no_gpu
def test_filters_and_shards(project, command):
    project("raises", "miscited", "on_gpu")
    assert verdicts(command("check", "--json", "-k", "mis", "-k", "on_*")).keys() == {"miscited", "on_gpu"}
    shards = [list(verdicts(command("check", "--json", "--shard", f"{i}/2"))) for i in (1, 2)]
    assert shards == [["raises", "on_gpu"], ["miscited"]]
    assert command("check", "-k", "gpu", "--allow-not-run").exit_code == 0
    for words in (
        ["--shard", "0/2"],
        ["--shard", "half"],
        ["-k", "nothing"],
        ["absent.py"],
        ["--acc", "half"],
    ):
        assert command("check", *words).exit_code == 2


def test_a_file_that_cannot_be_imported_does_not_stop_the_rest(project, command):
    project("good")
    Path("broken.py").write_text("import pybounds\nundefined_name\n")
    result = command("check", "broken.py", "my_kernels.py", "--json")
    assert result.exit_code == 2 and verdicts(result) == {"good": "pass"}
    assert "broken.py, line 2: NameError" in result.stderr and "Traceback" not in result.stderr


X = np.ones((2, 3), np.float32)
CASE = {"op": "sum", "params": '{"axis": 1}', "arithmetic": '{"profile": "cpu"}'}


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, 0),
        ({"version": "1", "note": "<b>"}, 0),
        ({"params": '{"axis": 0}'}, 1),
        ({"version": "2"}, 2),
        ({"params": "{"}, 2),
        ({"params": '{"axes": 1}'}, 2),
        ({"params": '{"axis": "rows"}'}, 2),
        ({"arithmetic": "{}"}, 2),
        ({"arithmetic": '{"profile": "cpu", "acc": 3}'}, 2),
        ({"spec": '{"nodes": [{"op": "sum"}]}'}, 2),
        ({"op": "fft"}, 3),
        ({"arithmetic": '{"profile": "tpu"}'}, 3),
    ],
)
def test_case_files(changes, status, command, tmp_path):
    safetensor.write(tmp_path / "deep" / "case.safetensors", {"x": X, "out": X.sum(1)}, CASE | changes)
    result = command("check", tmp_path)
    assert result.exit_code == status and "Traceback" not in result.output


def test_a_truncated_case_file(command, tmp_path):
    path = tmp_path / "cut.safetensors"
    path.write_bytes(h100_case("matmul.cublas-f32.normal-32").read_bytes()[:-5])
    result = command("check", path)
    assert result.exit_code == 2 and "cut.safetensors is not a readable" in result.stderr


def test_flags_override_a_case_files_arithmetic(command):
    case = h100_case("matmul.cublas-f16.normal-32")
    assert [command("check", case, *flags).exit_code for flags in ([], ["--profile", "tpu"])] == [0, 3]


@pytest.fixture
def write_receipts_on_a_gpu(command, monkeypatch):
    """Runs `check` as on a machine where the device exists, with the CPU standing in for it."""

    def run(folder="receipts"):
        with monkeypatch.context() as patched:
            patched.setattr(frameworks.Framework, "_torch_device", lambda self, name: torch.device("cpu"))
            return command("check", "--receipts", folder, "--write-receipts")

    return run


@no_gpu
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("a @ b", "a.mm(b)"), "source.my_kernels.py changed"),
        (
            ("device='cuda'", "device='cuda', operands='tf32'"),
            "declaration.arithmetic.operands: unset -> tf32",
        ),
    ],
)
def test_a_stale_receipt_names_what_changed(edit, words, project, command, write_receipts_on_a_gpu):
    project("on_gpu")
    assert command("check", "--receipts", "receipts").exit_code == 4
    assert write_receipts_on_a_gpu().exit_code == 0
    assert command("check", "--receipts", "receipts").exit_code == 0
    project("on_gpu", edit=edit)
    result = command("check", "--receipts", "receipts")
    assert result.exit_code == 4 and words in " ".join(result.stdout.split())


@no_gpu
def test_a_receipt_depends_on_imports_theorems_and_libraries(
    project, command, write_receipts_on_a_gpu, monkeypatch
):
    Path("tile_sizes.py").write_text("TILE = 4\n")
    project("on_gpu", edit=("import numpy", "import tile_sizes, numpy"))
    write_receipts_on_a_gpu()

    def complaint():
        result = command("check", "--receipts", "receipts")
        return " ".join(result.stdout.split()) if result.exit_code == 4 else ""

    with monkeypatch.context() as patched:
        patched.setattr(receipts, "_theorem_digest", lambda proofs, name: "0" * 64)
        assert "theorems.PyBounds.dot_any_order changed" in complaint()
    with monkeypatch.context() as patched:
        patched.setattr(installed.metadata, "version", lambda name: "99")
        assert "libraries.torch" in complaint()
    assert not complaint()
    Path("tile_sizes.py").write_text("TILE = 8\n")
    assert "source.tile_sizes.py changed" in complaint()


@no_gpu
def test_a_failing_or_edited_receipt_is_no_pass(project, command, write_receipts_on_a_gpu):
    project("on_gpu", edit=("a @ b", "a @ b * 2"))
    assert write_receipts_on_a_gpu().exit_code == 1
    assert "says mismatch" in " ".join(command("check", "--receipts", "receipts").stdout.split())
    (path,) = Path("receipts").iterdir()
    path.write_text(path.read_text().replace("mismatch", "pass"))
    result = command("check", "--receipts", "receipts")
    assert result.exit_code == 4 and "edited" in result.stdout


def test_parallel_writes_leave_one_whole_receipt(project, command, tmp_path):
    project("good")
    command("lint")
    (entry,) = pb.kernels()
    report, loaded = pb.check(entry), Loaded(tmp_path, Loads([tmp_path]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: receipts.write_receipt(tmp_path / "r", entry, report, loaded), range(8)))
    (path,) = (tmp_path / "r").iterdir()
    assert receipts.read_receipt(path)["verdict"] == "pass"


def test_diff_shows_a_loosened_declaration_and_how_the_error_moved(project, command):
    project("good")
    Path("old.json").write_text(command("check", "--json").stdout)
    assert command("diff", "old.json", "old.json").exit_code == 0
    project(
        "good",
        edit=("dict())\ndef good(a, b): return a", "dict(operands='float16'))\ndef good(a, b): return a"),
    )
    command("check", "--receipts", "new", "--write-receipts")
    result = command("diff", "old.json", "new")
    assert result.exit_code == 1 and "LOOSENED           operands: unset -> float16" in result.stdout
    assert "normalised error" in result.stdout
    assert command("diff", "new", "old.json").exit_code == 0
    assert command("diff", "new", "pyproject.toml").exit_code == 2


def test_lint_fails_on_an_unaudited_kernel(project, command):
    project("good")
    assert command("lint").exit_code == 0
    project("good", edit=(", guarantee=pb.Claim.reference()", ""))
    result = command("lint")
    assert result.exit_code == 1 and "good: unaudited" in result.stdout


def test_a_misspelt_setting(project, command):
    Path("pyproject.toml").write_text('[tool.pybounds]\nkernel = ["my_kernels.py"]\n')
    result = command("check")
    assert result.exit_code == 2 and "no setting 'kernel'" in result.stderr


def run_pytest(*words):
    plugins = ["-p", "pybounds.pytest_plugin", "-p", "xdist"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
    subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, "--junitxml=junit.xml", *words], env=environment
    )
    cases = ElementTree.parse("junit.xml").iter("testcase")
    return {case.get("name"): [part.tag for part in case if part.tag != "properties"] for case in cases}


def test_the_pytest_plugin(project):
    project("good", "drops_a_term", "vague")
    assert run_pytest("-n", "2") == {"good": [], "drops_a_term": ["failure"], "vague": ["failure"]}
    assert run_pytest("--pybounds", "--pybounds-allow-unchecked", "-k", "vague") == {"vague": ["skipped"]}


def test_the_example_library_outside_the_checkout(tmp_path, monkeypatch, command):
    shutil.copytree(ROOT / "examples" / "library", tmp_path / "library")
    monkeypatch.chdir(tmp_path / "library")
    assert command("lint").exit_code == 0
    result = command("check", "-v", "--errors", "--write-receipts")
    assert result.exit_code == 0 and len(list(Path("receipts").iterdir())) == 3
    for words in (
        "3 pass",
        "derived",
        "floating_point_reorder; the default",
        "against matmul_reference",
        "trend",
    ):
        assert words in result.stdout


def test_this_repositorys_own_kernels_pass(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = command("check", "--json")
    assert result.exit_code == 0 and {"numpy_sum", "torch_matmul[bfloat16]"} <= verdicts(result).keys()
