"""Keeps a mutant's stray reads, stray writes and endless loops from harming the process.

An access outside every buffer of the launch is not made: a read gives `filler`, and a write is counted. So
no check is credited with a lucky crash. One that is far from them all raises, as an illegal address would.
"""

import signal
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

from benchmarks.interpreter import interpreter

# isort: split
import numpy as np

_NEAR = 2**20
_SECONDS = 2.0


class Sandbox:
    def __init__(self):
        self.filler, self.stray_writes = 0, 0
        self._starts = self._ends = np.zeros((0, 1), np.uint64)

    @contextmanager
    def active(self):
        builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
        launch, load, store, atomic = (
            executor.__call__,
            builder.create_masked_load,
            builder.create_masked_store,
            builder.create_atomic_rmw,
        )

        def guarded_launch(own, *args, **kwargs):
            held = [x.untyped_storage() for x in (*args, *kwargs.values()) if hasattr(x, "untyped_storage")]
            self._starts = np.array([[x.data_ptr()] for x in held], np.uint64)
            self._ends = self._starts + np.array([[x.nbytes()] for x in held], np.uint64)
            signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
            try:
                return launch(own, *args, **kwargs)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)

        def guarded_load(own, pointers, mask, *rest, **options):
            inside, stray = self._split(pointers, mask)
            loaded = load(own, pointers, inside, *rest, **options)
            loaded.data[stray] = self.filler
            return loaded

        def guarded_store(own, pointers, value, mask, *rest, **options):
            return store(own, pointers, value, self._writable(pointers, mask), *rest, **options)

        def guarded_atomic(own, op, pointers, value, mask, *rest, **options):
            return atomic(own, op, pointers, value, self._writable(pointers, mask), *rest, **options)

        with ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, _time_out))
            stack.enter_context(mock.patch.object(executor, "__call__", guarded_launch))
            stack.enter_context(mock.patch.object(builder, "create_masked_load", guarded_load))
            stack.enter_context(mock.patch.object(builder, "create_masked_store", guarded_store))
            stack.enter_context(mock.patch.object(builder, "create_atomic_rmw", guarded_atomic))
            yield self

    def _split(self, pointers, mask):
        """The mask of the accesses that may be made, and where the others are."""
        addresses = pointers.data.reshape(-1)
        inside = ((addresses >= self._starts) & (addresses < self._ends)).any(0).reshape(pointers.data.shape)
        asked = mask.data.astype(bool)
        stray = asked & ~inside
        if stray.any():
            astray = pointers.data[stray]
            if not ((astray >= self._starts - _NEAR) & (astray < self._ends + _NEAR)).any(0).all():
                raise MemoryError("an illegal address")
        return interpreter.TensorHandle(asked & inside, mask.dtype), stray

    def _writable(self, pointers, mask):
        inside, stray = self._split(pointers, mask)
        self.stray_writes += int(stray.sum())
        return inside


def _time_out(*_):
    raise TimeoutError("the kernel does not end")


def executed(call):
    """The lines of each `triton.jit` function that `call()` runs, but for Triton's own."""
    lines = {}

    def trace(frame, event, _):
        kernel = frame.f_globals.get(frame.f_code.co_name)
        if not isinstance(kernel, interpreter.InterpretedFunction) or kernel.fn.__module__.startswith(
            "triton."
        ):
            return None
        lines.setdefault(kernel.fn, set()).add(frame.f_lineno)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines
