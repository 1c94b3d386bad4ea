"""A receipt vouches for just the code that ran."""

import json
import os
import py_compile
import sys
from pathlib import Path

import pytest

from pybounds.registry import receipts
from pybounds.registry.declaration import digest

READ = "--receipts", "receipts"
WRITE = *READ, "--write-receipts"
TWICE = "def twice(x): return x * 2 * 1\n"

# How a kernel reaches a file: its imports, its body, and the file. A `* 1` marks what is edited.
LOADS = {
    "constant": ("from h import TWO", "return x * TWO", "h.py", "TWO = 2 * 1"),
    "import_in_function": ("", "from h import twice; return twice(x)", "h.py", TWICE),
    "namespace_package": ("import ns.ops", "return ns.ops.twice(x)", "ns/ops.py", TWICE),
    "run_path": ("import runpy", "return runpy.run_path('h.py')['twice'](x)", "h.py", TWICE),
    "data_file": ("TWO = eval(open('tile.cfg').read())", "return x * TWO", "tile.cfg", "2 * 1"),
    "compiled_source": (
        "import subprocess; subprocess.run(['true', 'k.cu'])",
        "return x + x",
        "k.cu",
        "2 * 1",
    ),
}


def in_ci(project, *words):
    return project.run("check", *(words or ["k.py"]), *READ, has_device=False)


@pytest.mark.parametrize("form", LOADS)
def test_a_receipt_goes_stale_when_a_loaded_file_changes(project, form):
    imports, body, path, text = LOADS[form]
    project.kernel("k.py", body, imports)
    project.write(path, text)
    assert project.run("check", "k.py", *WRITE).exit_code == 0
    project.write("unrelated.py", "")
    assert in_ci(project).exit_code == 0
    project.edit(path, "* 1", "* 3")
    done = in_ci(project)
    assert done.exit_code == 4 and f"source.{path} changed" in done.said


def test_a_file_saved_during_the_run_counts_as_it_was_loaded(project):
    project.kernel("k.py", "return x * 2 * 1")
    save = "p = Path('k.py'); p.write_text(p.read_text().replace('* 1', '* 3')); return x + x"
    project.kernel("editor.py", save, "from pathlib import Path")
    assert project.run("check", "editor.py", "k.py", *WRITE).exit_code == 0
    assert in_ci(project).exit_code == 4


def test_cached_bytecode_cannot_stand_in_for_an_edited_source(project):
    project.kernel("k.py", "return x * 2 * 1")
    py_compile.compile("k.py")
    before = os.stat("k.py")
    project.edit("k.py", "* 1", "* 3")
    os.utime("k.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run("check", "k.py", *WRITE).exit_code == 1


def test_a_package_installed_in_the_project_counts_by_version(project):
    project.write("vendor/fastlib.py", TWICE)
    project.write("vendor/fastlib-1.0.dist-info/METADATA", "Name: fastlib\nVersion: 1.0\n")
    project.write("vendor/fastlib-1.0.dist-info/RECORD", "fastlib.py,,\n")
    imports = "import os, sys; sys.path.append(os.path.abspath('vendor')); import fastlib"
    project.kernel("k.py", "return fastlib.twice(x)", imports)
    project.run("check", "k.py", *WRITE)
    project.edit("vendor/fastlib.py", "\n", " # built again\n")
    assert in_ci(project).exit_code == 0
    project.edit("vendor/fastlib-1.0.dist-info/METADATA", "1.0", "1.1")
    assert "libraries.fastlib: 1.0 -> 1.1" in in_ci(project).said


@pytest.mark.parametrize("here", ["no_device", "no_framework", "passes"])
def test_a_fresh_failing_receipt_fails_whatever_the_flags(project, here, monkeypatch):
    imports = "import os\nif os.environ.get('HERE') == 'no_framework': raise ModuleNotFoundError(name='cupy')"
    project.kernel("k.py", "return x * (2 if 'HERE' in os.environ else 3)", imports)
    assert project.run("check", "k.py", *WRITE).exit_code == 1
    monkeypatch.setenv("HERE", here)
    monkeypatch.setitem(sys.modules, "cupy", None)
    for _ in range(2):
        done = project.run("check", "k.py", *WRITE, "--allow-not-run", has_device=here == "passes")
        assert done.exit_code == 1 and "says mismatch" in done.said


def test_a_kernel_cannot_borrow_the_receipt_of_its_namesake(project):
    project.kernel("a.py", "return x * 3", name="gemm")
    project.kernel("b.py", imports="open('a.py').read()", name="gemm")
    assert project.run("check", "b.py", *WRITE).exit_code == 0
    assert in_ci(project, "a.py").exit_code == 4
    assert "2 kernels are named gemm" in in_ci(project, "a.py", "b.py").said


def test_a_verdict_is_shown_when_its_receipt_cannot_be_written(project):
    project.kernel("k.py")
    project.write("receipts", "A file, so no folder can be made here.")
    done = project.run("check", "k.py", *WRITE)
    assert done.exit_code == 2 and "1 pass" in done.said and "cannot be written" in done.said


def test_a_receipt_of_the_first_release_is_read_and_says_why_it_is_stale(project):
    project.kernel("k.py")
    project.run("check", "k.py", *WRITE)
    (path,) = Path("receipts").iterdir()
    old = {
        key: value for key, value in json.loads(path.read_text()).items() if key not in ("files", "digest")
    }
    path.write_text(json.dumps(old | {"digest": digest(old)}))
    done = in_ci(project)
    assert done.exit_code == 4 and "did not record every file" in done.said


def test_a_failure_on_another_device_is_not_answered_by_a_run_here(project, monkeypatch):
    # As with `device="cuda" if torch.cuda.is_available() else "cpu"`, the declaration follows the machine.
    imports = "import os; GPU = 'GPU' in os.environ"
    project.kernel("k.py", "return x * (2 + GPU)", imports, "repeats=2 + GPU")
    with monkeypatch.context() as there:
        there.setenv("GPU", "1")
        there.setattr(receipts, "_device_name", lambda framework: "H100")
        project.run("check", "k.py", *WRITE)
    done = project.run("check", "k.py", *READ)
    assert done.exit_code == 1 and "from H100 says mismatch" in done.said


def test_a_kernel_that_is_registered_only_beside_its_device_still_needs_a_fresh_receipt(project, monkeypatch):
    project.kernel("gpu.py", "return x * 2 * 1")
    project.kernel("k.py", imports="import os\nif 'GPU' in os.environ: import gpu")
    with monkeypatch.context() as there:
        there.setenv("GPU", "1")
        project.run("check", "k.py", *WRITE)
    assert project.run("check", "k.py", *READ).exit_code == 0
    project.edit("gpu.py", "* 1", "* 3")
    done = project.run("check", "k.py", *READ)
    assert done.exit_code == 4 and "gpu: it is not registered here" in done.said


@pytest.mark.parametrize("registered", [True, False])
def test_allow_not_run_does_not_excuse_a_failure_that_an_edit_made_stale(project, monkeypatch, registered):
    project.write("h.py", "SCALE = 3")
    project.kernel("gpu.py", "return x * SCALE", "from h import SCALE")
    project.kernel("k.py", imports="import os\nif 'GPU' in os.environ: import gpu")
    monkeypatch.setenv("GPU", "1")
    assert project.run("check", "k.py", *WRITE).exit_code == 1
    if not registered:
        monkeypatch.delenv("GPU")
    project.edit("h.py", "3", "3  # Still wrong.")
    done = in_ci(project, "k.py", "--allow-not-run")
    assert done.exit_code == 4 and "which says mismatch, is stale" in done.said
    (failed,) = Path("receipts").glob("gpu-*")
    assert failed.name in done.said.replace("- ", "-")
    if not registered:
        words = "-p", "pybounds.pytest_plugin", "--pybounds", "--pybounds-allow-not-run", "-k", "gpu"
        project.write("pyproject.toml", '[tool.pybounds]\nkernels = ["k.py"]\nreceipts = "receipts"')
        assert "1 failed" in project.spawn(*words, module="pytest").stdout
    failed.unlink()
    assert in_ci(project, "k.py", "--allow-not-run").exit_code == 0
