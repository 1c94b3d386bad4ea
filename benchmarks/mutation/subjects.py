"""The kernels that are mutated: the examples', and liger-kernel's."""

from unittest import mock

from benchmarks import liger

# isort: split
import torch

import pybounds as pb
from examples import triton_attention, triton_linear, triton_rms_norm, triton_softmax
from pybounds.opchecking import pose

# The search draws no NaN, infinity or subnormal, so the probes get none either.
OPTIONS = {"specials": "skip", "save": False, "shrink": False, "repeat_seconds": 0}


def _example(module, dtype):
    def checks():
        torch.manual_seed(0)
        with mock.patch.object(
            pb, "opcheck", lambda *args, raise_exception, **options: pose(*args, **options)
        ):
            return module.check(module.RIGHT, dtype, **OPTIONS)

    return checks


def _liger(name, dtype=torch.float32):
    return lambda: pose(*liger.build(name, dtype), backward=True, math="fast", **OPTIONS)


# liger's group_norm and cross_entropy fail unmutated, so every mutant of theirs would seem killed.
SUBJECTS = {
    "example rms_norm": _example(triton_rms_norm, torch.float32),
    "example linear": _example(triton_linear, torch.float16),
    "example softmax": _example(triton_softmax, torch.float16),
    "example attention": _example(triton_attention, torch.float32),
    "liger rms_norm": _liger("rms_norm"),
    "liger layer_norm": _liger("layer_norm"),
    "liger softmax": _liger("softmax"),
    "liger relu_squared": _liger("relu_squared", torch.float16),
    "liger swiglu": _liger("swiglu"),
    "liger geglu": _liger("geglu"),
    "liger rope": _liger("rope"),
    "liger embedding": _liger("embedding"),
}
