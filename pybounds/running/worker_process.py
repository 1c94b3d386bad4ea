"""The side of a worker on which users' code runs."""

import ctypes
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection
from typing import Any, NoReturn

_JUDGING = 3600.0
_LIBC = ctypes.CDLL(None) if os.name == "posix" else None
_exit = os._exit


class Slate(ctypes.Structure):
    """Memory shared with the parent. A message for each call of a kernel would slow a small check."""

    _fields_ = (
        ("changes", ctypes.c_uint64),
        ("more_seconds", ctypes.c_double),
        ("note", ctypes.c_ubyte * 2**14),
    )

    def write(self, what: Any) -> None:
        content = pickle.dumps(what)
        if len(content) > len(self.note):
            content = pickle.dumps(str(what)[:1000])
        ctypes.memmove(self.note, content, len(content))

    def read(self) -> Any:
        """None if the worker died as it wrote."""
        with suppress(Exception):
            return pickle.loads(bytes(self.note))

    def restart(self, more_seconds: float) -> None:
        self.more_seconds = more_seconds
        self.changes += 1


_SLATE: ContextVar[Slate | None] = ContextVar("slate", default=None)


def note(what: Any, *, more_seconds: float = 0.0) -> None:
    """Says what the task is about to do, for the report if it never returns. Restarts its timeout."""
    if (slate := _SLATE.get()) is not None:
        slate.write(what)
        slate.restart(more_seconds)


def pause_timeout() -> None:
    """Until the next note, the time is the checker's own and not the kernel's."""
    if (slate := _SLATE.get()) is not None:
        slate.restart(_JUDGING)


def serve(pipe: Connection, slate: Slate, shared: bool) -> None:
    """Answers each task with whether it returned, and what. `shared` says that other workers are running."""
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the parent, which then stops us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if shared:
        # Idle threads stop spinning. Their number stays, since one thread would hide a race.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    multiprocessing.set_start_method(None, force=True)
    _SLATE.set(slate)
    with suppress(EOFError, OSError):
        while True:
            task = pipe.recv()
            try:
                result = task()
                flush_output()
                pipe.send((True, result))
            except BaseException as error:
                traceback.print_exc()
                pipe.send((False, f"raised {type(error).__name__}: {error}"))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        _exit(1)


def flush_output() -> None:
    """Python's buffers, and those of C's `printf`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    if _LIBC:
        _LIBC.fflush(None)


@contextmanager
def exits_loudly(say: Callable[[str], object] = lambda text: os.write(2, text.encode())) -> Iterator[None]:
    """For users' code outside a worker: `os._exit(0)`, or `exit(0)` in C, ends the process with 1."""
    own, armed, before = os.getpid(), True, os._exit

    def leave(status: int) -> NoReturn:
        if armed and os.getpid() == own and status % 256 == 0:
            with suppress(Exception):
                say("\npybounds: the code under test ended the process, so this run has failed.\n")
            status = 1
        before(status)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        lambda _: leave(0) if armed and os.getpid() == own else None
    )
    register, remove = (getattr(_LIBC, name, None) for name in ("__cxa_atexit", "__cxa_finalize"))
    leave.__module__, leave.__qualname__ = "os", "_exit"  # So that it can still be pickled.
    os._exit = leave
    if register and remove:
        register(handler, None, handler)
    try:
        yield
    finally:
        armed, os._exit = False, before
        if register and remove:
            remove(handler)
