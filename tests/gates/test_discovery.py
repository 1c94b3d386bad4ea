"""No kernel is passed over without a word."""

import sys

import pytest

REGISTRATIONS = {
    "partial": "import functools, pybounds as pb\ngemm = functools.partial(pb.kernel, {arguments})\n@gemm()",
    "shared_decorator": "from common import register\n@register",
    "reexported_module": "from common import pb\n@pb.kernel({arguments})",
    "renamed_import": "from pybounds import kernel as checked\n@checked({arguments})",
    "two_steps_away": "from again import *\n@register",
    "dynamic_import": "import importlib\n@importlib.import_module('com' + 'mon').register",
    "added_path": "import sys; sys.path.insert(0, 'far/away')\nfrom distant import register\n@register",
    "wrapped": "from common import register\n@(lambda f: None)\n@register",
}


@pytest.mark.parametrize("form", REGISTRATIONS)
def test_a_folder_gives_its_kernels_however_they_are_registered(project, form):
    arguments = f"{project.arguments}, inputs=[(4, 8)]"
    project.kernel("d/good.py")
    for path in ("d/common.py", "far/away/distant.py"):
        project.write(path, f"import pybounds as pb\nregister = pb.kernel({arguments})\n")
    project.write("d/again.py", "from common import register")
    project.write(
        "d/bad.py", REGISTRATIONS[form].format(arguments=arguments) + "\ndef bad(x): return x * 3\n"
    )
    project.write("d/script.py", "import numpy, no_such_plotter\nraise SystemExit('never to be run')")
    done = project.run("check", "d", "--json")
    assert {name: r["verdict"] for name, r in project.results(done).items()} == {
        "bad": "mismatch",
        "good": "pass",
    }
    assert "Skipped, as no import leads to pybounds: d/script.py" in done.stderr


def test_a_decorator_from_a_missing_module_is_no_reason_to_skip(project):
    project.kernel("d/good.py")
    project.write("d/bad.py", "from comon import register\n@register\ndef bad(x): return x * 3")
    done = project.run("check", "d")
    assert done.exit_code == 2 and "comon" in done.said


def test_a_named_file_with_no_kernel_is_an_error_unless_it_is_a_helper(project):
    project.kernel("good.py", imports="import helper")
    project.write("helper.py", "")
    project.write("lost.py", "def gemm(a, b): ...")
    done = project.run("check", "good.py", "helper.py")
    assert done.exit_code == 0 and "No kernel is registered in helper.py" in done.said
    done = project.run("check", "good.py", "lost.py")
    assert done.exit_code == 2 and "lost.py registers no kernel" in done.said


def test_a_filter_that_matches_nothing_is_an_error(project):
    project.kernel("good.py")
    done = project.run("check", "good.py", "-k", "good", "-k", "typo")
    assert done.exit_code == 2 and "'typo' matches nothing" in done.said


@pytest.mark.parametrize(
    ("imports", "status"),
    [("import cupy", 0), ("from torch.nn.funtional import linear", 2), ("import scipyy", 2)],
)
def test_only_an_absent_framework_is_not_run(project, imports, status, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    project.kernel("k.py", imports=imports)
    assert project.run("check", "k.py", "--allow-not-run").exit_code == status


def test_control_characters_stay_text(project):
    project.kernel("k.py", r"raise ValueError('\x1b[2J')", extra=r"name='a\x00b\x08c\nd'")
    output = project.run("check", "k.py").output
    assert r"a\x00b\x08c\nd" in output and not set("\x00\x08\x1b") & set(output)


def test_one_folder_s_helper_cannot_stand_in_for_another_s(project):
    for folder, factor in [("a", 2), ("b", 3)]:
        project.kernel(f"{folder}/k.py", "return x * FACTOR", "from impl import FACTOR", name=folder)
        project.write(f"{folder}/impl.py", f"FACTOR = {factor}")
    done = project.run("check", "a", "b")
    assert done.exit_code == 2 and "both imported as impl" in done.said
    assert [project.run("check", folder).exit_code for folder in "ab"] == [0, 1]


def test_an_installed_package_can_lead_to_pybounds(project, monkeypatch):
    register = f"import pybounds as pb\nregister = pb.kernel({project.arguments}, inputs=[(4, 8)])"
    project.write("env/site-packages/house_rules/__init__.py", register)
    monkeypatch.syspath_prepend(project.root / "env/site-packages")
    project.write("d/bad.py", "from house_rules import register\n@register\ndef bad(x): return x * 3")
    assert project.run("check", "d").exit_code == 1
