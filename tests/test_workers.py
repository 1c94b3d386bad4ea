"""Worker processes: whatever a task does, the others run, and the parent learns how it ended."""

import ctypes
import os
import select
import subprocess
import sys
import time
from functools import partial

import pytest

from pybounds.running.worker_process import note
from pybounds.running.workers import Stopped, Workers


def noted(action, *arguments):
    note("the probe")
    return action(*arguments)


def segfault():
    ctypes.string_at(0)


def test_each_way_of_not_returning_is_told_apart_and_the_rest_still_run():
    actions = [(segfault,), (os._exit, 0), (time.sleep, 60), (sys.exit, 0), (abs, -3)]
    with Workers(2, timeout=1) as workers:
        results = dict(workers.run(partial(noted, *action) for action in actions))
    endings = [
        "was killed by SIGSEGV",
        "ended the process with exit status 0",
        "did not finish within 1 s",
        "raised SystemExit: 0",
    ]
    assert results == dict(enumerate([*(Stopped(how, "the probe") for how in endings), 3]))


def test_a_worker_is_reused_until_a_result_spoils_it():
    with Workers() as workers:
        first, second = workers.call(os.getpid), workers.call(os.getpid, spoils=lambda _: True)
        assert os.getpid() != first == second != workers.call(os.getpid)
    assert Workers(0).call(os.getpid) == os.getpid()


@pytest.mark.parametrize(
    ("inside", "status"), [("os._exit(0)", 1), ("ctypes.CDLL(None).exit(0)", 1), ("pass", 0)]
)
def test_exiting_with_zero_outside_a_worker_is_a_failure(inside, status):
    script = (
        "import ctypes, os\nfrom pybounds.running.worker_process import exits_loudly\n"
        f"with exits_loudly(): {inside}"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == status


@pytest.mark.skipif(
    not os.path.exists(f"/proc/self/task/{os.getpid()}/children"), reason="no list of children"
)
def test_what_a_hung_task_started_is_stopped_with_it(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    with Workers(timeout=1) as workers:
        stopped = workers.call(partial(noted, os.system, f"exec sleep 60 > {fifo}"))
    assert "did not finish" in stopped.how and select.select([reader], [], [], 20)[0]
    assert os.read(reader, 1) == b""
    os.close(reader)
