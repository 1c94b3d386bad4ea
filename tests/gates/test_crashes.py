"""A kernel that takes its process down, under `pybounds check` and under pytest."""

import json
import os
import signal
from pathlib import Path

from pybounds.judge.cases import read_case

IMPORTS = "import ctypes, os, sys, time"
ENDINGS = {
    "segfaults": ("ctypes.string_at(0)", "was killed by SIGSEGV"),
    "exits": ("ctypes.CDLL(None)._exit(0)", "ended the process with exit status 0"),
    "hangs": ("time.sleep(600)", "did not finish within 4 s"),
}


def test_each_is_an_error_with_its_probe_and_case_and_the_rest_run(project):
    for name, (body, _) in ENDINGS.items():
        project.kernel(f"{name}.py", body, IMPORTS)
    project.write("leaves_on_import.py", "import os, pybounds\nos._exit(0)")
    # As a CUDA context is after an illegal address, the process is useless after this one.
    project.kernel("poisons.py", "sys.poisoned = True; raise RuntimeError('illegal address')", IMPORTS)
    sound = "assert not hasattr(sys, 'poisoned'); ctypes.CDLL(None).printf(b'noise'); return x + x"
    project.kernel("sound.py", sound, IMPORTS)
    done = project.spawn("check", ".", "--json", "--timeout", "4", "--receipts", "r", "--write-receipts")
    results = project.results(done)
    assert done.returncode == 1 and results.pop("sound")["verdict"] == "pass" and "noise" in done.stderr
    assert [result["verdict"] for result in results.values()] == ["error"] * 5
    assert "exit status 0" in results["leaves_on_import.py"]["message"]
    for name, (_, how) in ENDINGS.items():
        assert results[name]["message"] == f"the kernel {how} on the probe normal"
        case = read_case(Path(results[name]["case_file"]))
        assert case.inputs["x"].shape == (4, 8) and how in case.judge().message
        assert json.loads(Path(results[name]["details"]["receipt"]).read_text())["verdict"] == "error"


def test_two_jobs_keep_the_order_and_the_pictures(project):
    project.kernel("a.py", "time.sleep(0.2); return x * 3", IMPORTS)
    project.kernel("b.py")
    done = project.spawn("check", "a.py", "b.py", "--jobs", "2", "--json", "--html", "page.html")
    assert [(name, r["verdict"]) for name, r in project.results(done).items()] == [
        ("a", "mismatch"),
        ("b", "pass"),
    ]
    assert Path("page.html").read_text("utf-8").count("<figcaption>Error over allowance") == 2


def test_ctrl_c_shows_the_verdicts_so_far(project):
    project.kernel("a.py", "return x * 3")
    project.kernel("b.py", "print('ready', flush=True); time.sleep(600)", IMPORTS)
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with project.start("check", "a.py", "b.py", start_new_session=True, preexec_fn=default) as process:
        assert process.stderr.readline() == "ready\n"
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "mismatch" in out and "Interrupted" in err and "Traceback" not in err


def test_pytest_runs_what_check_does_and_survives_an_exit(project):
    project.kernel("d/exits.py", ENDINGS["exits"][0], IMPORTS)
    project.kernel("build/generated.py", "return x * 3", "import pytest; pytestmark = pytest.mark.skip")
    project.kernel("lib.py", name="wrapped")
    project.write("d/wraps.py", "import functools, lib\nfast = functools.partial(lib.wrapped)")
    project.write("d/skips.py", "import pybounds, pytest\npytest.importorskip('no_such_framework')")
    project.write("lost.py", "def gemm(a, b): ...")
    project.write("pyproject.toml", '[tool.pybounds]\nkernels = ["d/*.py", "build/generated.py", "lost.py"]')
    words = "-p", "pybounds.pytest_plugin", "--pybounds", "-rA", "--tb=short"
    done = project.spawn(*words, module="pytest")
    outcomes = {
        line.split()[1]: line.split()[0]
        for line in done.stdout.splitlines()
        if line[:7] in ("PASSED ", "FAILED ")
    }
    assert done.returncode == 1 and "lost.py registers no kernel" in done.stdout
    assert {name.rpartition("::")[2]: outcome for name, outcome in outcomes.items()} == {
        "wrapped": "PASSED",
        **dict.fromkeys(["exits", "generated", "skips.py", "pybounds"], "FAILED"),
    }


def test_a_test_that_probes_an_exiting_kernel_itself_is_red(project):
    call = "pb.probe(lambda x: os._exit(0), pb.relu, [(4,)])"
    project.write("test_it.py", f"import os, pybounds as pb\ndef test_it(): {call}")
    done = project.spawn("-p", "pybounds.pytest_plugin", module="pytest")
    assert done.returncode == 1 and "ended the process" in done.stdout
