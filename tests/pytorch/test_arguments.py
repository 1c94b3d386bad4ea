"""No argument of an ATen operator can be ignored."""

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks import opinfo
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.operators.table import lowers
from pybounds.pytorch.schemas import REQUIRED, defaults, find_operator
from pybounds.pytorch.tracing.definitions import DEFINITIONS
from tests.pytorch.verdicts import is_mismatch

SHOW_IN_THE_RESULT = {
    *("x", "size", "stride", "physical_layout", "dtype", "out_dtype", "half_to_float", "out_int32"),
    *("dim", "keepdim", "end", "output_size", "momentum", "path"),
}


def test_every_argument_is_taken_implied_or_left_at_a_default():
    signatures = [(find_operator(name), entry.signature) for name, entry in OPERATORS.items() if entry.topic]
    assert all(signature.implied <= SHOW_IN_THE_RESULT for _, signature in signatures)
    for target, signature in [*signatures, *((target, each[1]) for target, each in DEFINITIONS.items())]:
        # An argument with no default would be refused in every call, unless it can be None.
        for name in signature.checked(target) if target else ():
            kind = str(target._schema.arguments[list(defaults(target)).index(name)].type)
            assert defaults(target)[name] is not REQUIRED or "Optional" in kind, (target, name)


@pytest.mark.parametrize(
    ("build", "message"),
    [(lambda call, x, *rest: x, "must name each"), (lambda call, x, training: x, "never uses it")],
)
def test_a_lowering_that_could_ignore_an_argument_cannot_be_registered(build, message):
    with pytest.raises(TypeError, match=message):
        lowers("", "native_batch_norm")(build)


def test_an_argument_that_a_lowering_does_not_take_must_keep_its_default(monkeypatch):
    monkeypatch.setitem(OPERATORS, "gelu", OPERATORS["gelu"])
    lowers("", "gelu")(lambda call, x: pb.gelu(x))
    x = torch.linspace(-1, 3, 8)
    assert pb.compare(F.gelu(x), pb.from_torch(F.gelu)(x))
    with pytest.raises(pb.Refusal, match="approximate='tanh'"):
        pb.from_torch(F.gelu)(x, approximate="tanh")


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("norm", [torch._native_batch_norm_legit, torch.native_batch_norm])
def test_batch_norm_honours_training_and_momentum(norm, training):
    def reference(x, weight, mean, variance, training=training):
        mean, variance = mean.clone(), variance.clone()
        return norm(x, weight, None, mean, variance, training, 0.3, 1e-5)[0], mean, variance

    torch.manual_seed(0)
    inputs = torch.randn(8, 3, 4), *(torch.rand(3, 3) + 0.5)
    expected = pb.from_torch(reference)(*inputs)
    assert pb.compare(reference(*inputs), expected)
    assert all(map(is_mismatch, reference(*inputs, training=not training), expected))


QUICK = """
    addbmm as_strided_scatter baddbmm cdist cosh diagonal_copy fmax index_select linalg.vector_norm logaddexp
    masked_scatter native_batch_norm nn.functional.avg_pool2d nn.functional.bilinear
    nn.functional.cross_entropy nn.functional.embedding
    nn.functional.embedding_bag nn.functional.instance_norm
    nn.functional.interpolate.bicubic nn.functional.interpolate.bilinear nn.functional.pad.circular
    nn.functional.softplus repeat sinh std_mean view_copy
"""


@pytest.mark.parametrize("name", QUICK.split())
def test_pytorchs_own_samples_pass(name):
    result = opinfo.sweep(opinfo.operators(torch.float32)[name], samples=3)
    assert result.outcome == "pass", result.reason
