"""Triton's interpreter, for running an outside library's kernels with no GPU. Import this before Triton."""

import importlib
import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from triton.runtime import interpreter


def _tanh(x):
    return tl.tensor(interpreter.TensorHandle(np.tanh(x.handle.data), x.handle.dtype), x.type)


# The interpreter has no libdevice.
LIBDEVICE = {"rsqrt": lambda x: tl.rsqrt(x), "tanh": _tanh}
USERS = [
    "cross_entropy",
    "dyt",
    "fused_add_rms_norm",
    "geglu",
    "group_norm",
    "layer_norm",
    "poly_norm",
    "rms_norm",
]


@contextmanager
def liger_on_the_cpu():
    convert = interpreter._implicit_cvt

    def as_compiled(argument):
        """The compiler makes a float argument a float32 tensor, and the interpreter does not."""
        if not isinstance(argument, float):
            return convert(argument)
        return tl.tensor(interpreter.TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(interpreter, "_implicit_cvt", as_compiled))
        for module in (importlib.import_module(f"liger_kernel.ops.{name}") for name in USERS):
            for name in LIBDEVICE.keys() & vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, LIBDEVICE[name]))
        yield


@contextmanager
def quicker():
    """Most of a small kernel's time goes on patching Triton's language at every call, and on computing
    overflow checks that are asserted only in debug mode."""
    patch, builder = interpreter._patch_lang, interpreter.interpreter_builder
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(builder, "options", replace(builder.options, sanitize_overflow=False))
        )

        @cache
        def patch_for(function):
            stack.callback(patch(function).restore)
            return SimpleNamespace(restore=lambda: None)

        with mock.patch.object(interpreter, "_patch_lang", patch_for):
            yield
