"""The linear recurrence, against rounded rationals in random bracketings, and the running logsumexp."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.graph import tiles
from tests.enclosures import enclose, judged, rationals, rounded, share_used


def sequential(a, b, initial=0):
    states, h = np.empty_like(b), initial
    for t in range(len(b)):
        states[t] = h = a[t] * h + b[t]
    return states


def bracketed(a, b, rng, round_):
    """The decay and the state of a run of steps, split at random."""
    if len(b) == 1:
        return a[0], b[0]
    cut = rng.integers(1, len(b))
    (first_decay, first), (decay, second) = (
        bracketed(a[part], b[part], rng, round_) for part in np.s_[:cut, cut:]
    )
    return round_(decay * first_decay), round_(round_(decay * first) + second)


@pytest.mark.parametrize("scale", [1, 2.0**-14])
def test_any_bracketing_of_rounded_steps_with_errors_is_inside(scale):
    rng = np.random.default_rng(0)
    a, b = (
        rng.uniform(0.5, 1.2, (10, 6)).astype(np.float16),
        (rng.random((10, 6)) * scale).astype(np.float16),
    )
    a[rng.random(a.shape) < 0.15], b[rng.random(a.shape) < 0.3] = 0, 0
    error = np.spacing(b).astype(np.float64) * (b > 0)
    held = rationals(a), rationals(b) + rationals(error)

    def round_(x):
        return rounded(x, "float16", math.ceil)

    states = np.array([bracketed(held[0][: t + 1], held[1][: t + 1], rng, round_)[1] for t in range(10)])
    spec = pb.recurrence(a, pb.tensor(b, error=error), 0)
    assert share_used(states, spec, acc="float16", rounding="up") > 0.5


def test_the_reference_s_own_error_is_covered():
    a, b = np.random.default_rng(1).normal(size=(2, 40, 3))
    exact = sequential(rationals(a), rationals(b), Fraction(0))
    assert 0 < share_used(exact, pb.recurrence(a, b, 0)) < 1


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_tiles_carry_the_state_along_any_axis(axis, monkeypatch):
    rng = np.random.default_rng(2)
    a, b = rng.uniform(-1, 1, (2, 37, 5, 3)).astype(np.float32)
    a[20, 1], b[:9, 2], b[30, 3, 0], b[5, 4, 1] = 0, 0, np.nan, np.inf
    initial = rng.normal(size=(5, 3)).astype(np.float32)
    with np.errstate(all="ignore"):
        out = np.moveaxis(sequential(a, b, initial), 0, axis)
    spec = pb.recurrence(np.moveaxis(a, 0, axis), np.moveaxis(b, 0, axis), axis, initial=initial)
    whole = enclose(spec)
    monkeypatch.setattr(tiles, "ELEMENTS", 64)
    pb.assert_close(out, spec, min_certified=0.9)
    np.testing.assert_allclose(enclose(spec), whole, rtol=1e-6, atol=1e-12)
    assert judged(np.nan_to_num(out), spec).verdict == "invalid"


def test_a_zero_decay_starts_the_count_of_roundings_afresh():
    a, b = np.full(1000, 0.75, np.float32), np.ones(1000, np.float32)
    a[990] = 0
    _, budget = enclose(pb.recurrence(a, b))
    np.testing.assert_allclose(budget[991:], budget[1:10], rtol=1e-3)
    assert budget[989] > 50 * budget[999]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torch_s_logcumsumexp_passes_and_a_global_shift_does_not(dtype):
    x = torch.linspace(-800, 800, 200, dtype=dtype).reshape(2, 100) + 0.3
    x[0, :3], x[1, 50], x[1, 90] = -torch.inf, -torch.inf, torch.nan
    pb.assert_close(x.logcumsumexp(1), pb.logcumsumexp(x, 1), min_certified=0.95)
    top = x[0].max()
    assert not judged((x[0] - top).exp().cumsum(0).log() + top, pb.logcumsumexp(x[0]))
