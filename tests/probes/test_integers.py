"""The values that integer inputs get."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.probes.integers import edges
from pybounds.probes.plan import Planner
from pybounds.probes.setup import set_up

WEIGHT = torch.linspace(0.5, 1, 12)


def given(reference, inputs, name="arg1", **options):
    """Every value that one input gets."""
    setup = set_up(
        pb.from_torch(lambda *x: reference(*x)), inputs, profile="cpu", framework="torch", **options
    )
    return np.concatenate([each.arrays[name].ravel() for each in Planner(setup, {}).everything()])


@pytest.mark.parametrize(
    ("reference", "least", "greatest"),
    [
        (lambda x, at: x[at], 0, 5),
        (lambda x, at: x[at + 2], -2, 3),
        (lambda x, at: x.T[at * 2 + 1], 0, 5),
        (lambda x, at: x[at // 4], 0, 23),
        (lambda x, at: x.T[at][:, :1] + x[at][:, :1], 0, 5),
        (lambda x, at: x.gather(1, at[:, None]), 0, 11),
        (lambda x, at: x * F.one_hot(at, 12), 0, 11),
    ],
)
def test_an_index_gets_both_ends_of_what_is_legal_and_no_more(reference, least, greatest):
    values = given(reference, [(6, 12), pb.Input((6,), "int64")])
    assert (values.min(), values.max()) == (least, greatest)


def test_weighted_cross_entropy_gets_only_classes_and_the_ignored_index():
    values = given(lambda x, at: F.cross_entropy(x, at, weight=WEIGHT), [(6, 12), pb.Input((6,), "int64")])
    assert set(range(12)) <= set(values) <= {-100, *range(12)}


def test_a_gradient_gets_the_indices_of_its_forward_spec():
    setup = set_up(pb.vjp(lambda x, at: x[at]), [(6, 2), pb.Input((9,), "int32"), (9, 2)], profile="cpu")
    assert {int(at) for each in Planner(setup, {}).everything() for at in each.arrays["arg1"]} == set(
        range(6)
    )


def test_packed_words_use_all_their_bits():
    def kernel(x, words, last=28):
        codes = (words[:, None] >> torch.arange(0, 32, 4, dtype=torch.int32).clamp(max=last)[:, None]) & 15
        return x @ (codes.flatten(0, 1) - 8).to(x.dtype)

    spec, inputs = pb.from_torch(lambda x, words: kernel(x, words)), [(2, 16), pb.Input((2, 4), "int32")]
    options = {"dtype": "float16", "framework": "torch", "save": False, "only": ["normal"], "shrink": False}
    pb.probe(kernel, spec, inputs, **options).assert_pass()
    assert pb.probe(lambda x, words: kernel(x, words, 24), spec, inputs, **options).verdict == "mismatch"


@pytest.mark.parametrize(
    ("reference", "dtype", "bits"),
    [
        (lambda x, n: x * n, "float32", 31),
        (lambda x, n: x * n, "float16", 15),
        (lambda x, n: x * (torch.arange(32) < n), "float32", 8),
    ],
)
def test_an_integer_with_no_range_uses_as_many_bits_as_the_spec_has_a_result_for(reference, dtype, bits):
    values = given(reference, [(32,), pb.Input((32,), "int32")], dtype=dtype)
    assert int(values.max()).bit_length() == bits


def test_integers_stay_too_small_for_the_spec_to_wrap():
    setup = set_up(lambda x, n: x * (n * n), [(32,), pb.Input((32,), "int32")], profile="cpu")
    assert max(int(each.arrays["n"].max()) for each in Planner(setup, {}).everything()).bit_length() == 15


def test_a_range_gets_its_ends_and_the_edges_of_pages():
    inputs = [(2, 512), pb.Input((2,), "int32", range=(1, 512))]
    values = set(given(lambda x, n: x * (torch.arange(512) < n[:, None]), inputs))
    assert {1, 2, 15, 16, 17, 127, 128, 129, 255, 256, 257, 384, 511, 512} <= values <= set(range(1, 513))


@pytest.mark.parametrize(("low", "high"), [(0, 0), (-1, 1), (3, 5), (-300, -7), (-100, 1000), (0, 2**31 - 1)])
def test_edges_lie_in_the_range_and_start_with_its_ends(low, high):
    found = edges(low, high)
    assert found[0] == high and found.min() == low and len(set(found)) == len(found) < 200
