"""Runs tasks in worker processes, so that one that crashes, exits or hangs does not stop the others.

A task is a picklable function of no arguments, such as a `partial` of a module's function. A worker
runs many in turn, so what one caches serves the next.
"""

import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self, TypeVar

from pybounds.running.worker_process import Slate, exits_loudly, serve

T = TypeVar("T")

TIMEOUT = 600.0
"""Seconds that a task may go without calling `note`."""
START_UP = 60.0
"""More seconds for the stretch before a task's first note, in which it imports its libraries."""

_POLL = 0.5
_FAREWELL = 2.0


@dataclass(frozen=True)
class Stopped:
    """In place of the result of a task that did not return."""

    how: str
    """A phrase such as `was killed by SIGSEGV`."""
    note: Any
    """The last thing that the task noted, or None."""


class Workers:
    """Up to `jobs` processes, started when needed. With `jobs=0`, tasks run in this one, with no timeout."""

    def __init__(self, jobs: int = 1, timeout: float = TIMEOUT) -> None:
        self.jobs, self.timeout = jobs, timeout
        self._idle: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for worker in idle:
            worker.pipe.close()
        for worker in idle:
            worker.stop(_FAREWELL)

    def call(self, task: Callable[[], T], *, spoils: Callable[[T], bool] = lambda _: False) -> T | Stopped:
        ((_, result),) = self.run([task], spoils=spoils)
        return result

    def run(
        self,
        tasks: Iterable[Callable[[], T]],
        *,
        spoils: Callable[[T], bool] = lambda _: False,
    ) -> Iterator[tuple[int, T | Stopped]]:
        """Each task's index and result, as it finishes. The caller may run other tasks between results.

        A worker is replaced after a result that `spoils` it, as a CUDA error does its context.
        """
        waiting = deque(enumerate(tasks))
        while waiting and not self.jobs:
            index, task = waiting.popleft()
            with exits_loudly():
                result: Any = task()
            yield index, result
        busy: dict[_Worker, int] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self.jobs:
                    index, task = waiting.popleft()
                    worker = self._free()
                    busy[worker] = index
                    worker.begin(task)
                wait([worker.pipe for worker in busy], _POLL)
                for worker, index in list(busy.items()):
                    if not worker.finished():
                        continue
                    del busy[worker]
                    if isinstance(worker.result, Stopped) or spoils(worker.result):
                        worker.stop()
                    else:
                        self._idle.append(worker)
                    yield index, worker.result
        finally:
            for worker in busy:
                worker.stop()

    def _free(self) -> "_Worker":
        while self._idle:
            if (worker := self._idle.pop()).process.is_alive():
                return worker
            worker.stop()
        return _Worker(self.timeout, shared=self.jobs > 1)


class _Worker:
    def __init__(self, timeout: float, *, shared: bool) -> None:
        # Not a fork: neither CUDA nor OpenMP survives one.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.slate: Slate = context.RawValue(Slate)
        self.process = context.Process(
            target=serve, args=(theirs, self.slate, shared), name="pybounds worker"
        )
        self.process.start()
        theirs.close()
        self.timeout, self.deadline, self.changes = timeout, 0.0, -1
        self.result: Any = None

    def begin(self, task: Callable[[], Any]) -> None:
        self.slate.write(None)
        self.slate.restart(START_UP)
        self.pipe.send(task)

    def finished(self) -> bool:
        """If the task is over, sets `result`."""
        alive = self.process.is_alive()
        try:
            if self.pipe.poll():
                returned, content = self.pipe.recv()
                self.result = content if returned else Stopped(content, self.slate.read())
                return True
        except (EOFError, OSError):
            self.process.join(_FAREWELL)
            alive = False
        if self.changes != (changes := self.slate.changes):
            self.changes, self.deadline = changes, time.monotonic() + self.timeout + self.slate.more_seconds
        if alive and time.monotonic() < self.deadline:
            return False
        how = f"did not finish within {self.timeout:g} s" if alive else _ending(self.process.exitcode)
        self.result = Stopped(how, self.slate.read())
        return True

    def stop(self, patience: float = 0.0) -> None:
        self.pipe.close()
        self.process.join(patience)
        # A compiler that hangs would otherwise live on, and hold the run's output open.
        for pid in list(_descendants(self.process.pid)) if self.process.is_alive() else ():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()


def _descendants(pid: int | None) -> Iterator[int]:
    """Where Linux lists them."""
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield from (child, *_descendants(child))


def _ending(status: int | None) -> str:
    if status is None:
        return "closed the worker's pipe"
    if status >= 0:
        return f"ended the process with exit status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    return f"was killed by {name}" + ", perhaps for want of memory" * (name == "SIGKILL")
