"""Rotary embeddings against the forms that models use, and against mpmath."""

from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pybounds as pb
from tests.autograd import assert_matches_autograd
from tests.enclosures import enclose

each_pairing = pytest.mark.parametrize("pairing", ["half", "interleaved"])


def rotate(x, cos, sin, pairing, count):
    """Tables with an entry for each of `count` elements, or for each pair."""
    front = x[..., :count]
    if pairing == "half":
        turned = torch.cat([-front[..., count // 2 :], front[..., : count // 2]], -1)
    else:
        turned = torch.stack([-front[..., 1::2], front[..., ::2]], -1).flatten(-2)
    if cos.shape[-1] < count:
        cos, sin = (
            torch.cat([t, t], -1) if pairing == "half" else t.repeat_interleave(2, -1) for t in (cos, sin)
        )
    return torch.cat([front * cos + turned * sin, x[..., count:]], -1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_s_eager_form_passes_the_probes(dtype):
    kernel, spec = partial(rotate, pairing="half", count=16), partial(pb.rope, pairing="half")
    shapes = [(2, 3, 5, 16), (5, 16), (5, 16)]
    pb.probe(kernel, spec, shapes, dtype=dtype, framework="torch", intermediates=dtype).assert_pass()


def test_complex_multiplication_passes_the_probes():
    def kernel(x, cos, sin):
        return ((x[..., ::2] + 1j * x[..., 1::2]) * (cos + 1j * sin)).copy().view(np.float32)

    spec, table = partial(pb.rope, pairing="interleaved"), pb.Input((5, 1, 4), range=(-1, 1))
    pb.probe(kernel, spec, [(5, 2, 8), table, table], dtype="float32").assert_pass()


@each_pairing
@pytest.mark.parametrize(("count", "entries"), [(12, 6), (12, 12), (4, 2), (4, 4)])
def test_every_layout_and_its_gradients_match_autograd(pairing, count, entries):
    rng = np.random.default_rng(1)
    arrays = rng.normal(size=(2, 3, 12)), rng.normal(size=(3, entries)), rng.normal(size=(3, entries))
    spec = partial(pb.rope, pairing=pairing, rotary_dim=count)
    reference = partial(rotate, pairing=pairing, count=count)
    pb.assert_close(reference(*map(torch.from_numpy, arrays)), spec(*arrays))
    assert_matches_autograd(spec, reference, *arrays)


def test_angles_may_be_computed_in_the_kernel(monkeypatch):
    monkeypatch.setattr(pb.arrays.convert, "JUDGED_IN_PLACE", {"cpu"})
    x = torch.randn(64, 40, generator=torch.Generator().manual_seed(0))
    positions, pairs = torch.arange(64.0)[:, None] * 97, torch.arange(16.0)

    def angles(positions, pairs):
        return positions * 10000.0 ** (-pairs / 16)

    def kernel(angles):
        return rotate(x, angles.float().cos(), angles.float().sin(), "half", 32)

    exact = angles(pb.tensor(positions), pb.tensor(pairs))
    described = pb.rope(x, pb.cos(exact), pb.sin(exact), pairing="half")
    pb.assert_close(kernel(angles(positions, pairs)), described)
    assert pb.compare(kernel(angles(positions, pairs).half()), described).verdict == "mismatch"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e150, 1e150), min_size=4, max_size=4))
def test_float64_budgets_hold_the_exact_values(numbers):
    a, b, cos, sin = numbers
    value, budget = enclose(pb.rope(np.array([a, b]), np.array([cos]), np.array([sin]), pairing="half"))
    with mpmath.workprec(4400):
        exact = mpmath.mpc(a, b) * mpmath.mpc(cos, sin)
        assert all(abs(np.array([exact.real, exact.imag]) - value) <= budget)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ((3, 4), {"pairing": "odd"}, "'half' or 'interleaved'"),
        ((3, 5), {"pairing": "half"}, "cannot rotate 5 of 8"),
        ((3, 4), {"pairing": "half", "rotary_dim": 6}, "cannot rotate 6 of 8"),
        ((2, 3, 4), {"pairing": "half"}, "do not broadcast"),
        ((), {"pairing": "half"}, "needs an axis"),
    ],
)
def test_bad_arguments_are_named(table, options, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.rope(np.ones((3, 8)), np.ones(table), np.ones(table), **options)
