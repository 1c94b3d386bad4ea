"""`topk`, `sort`, `argmax` and `cummax`: any valid answer passes, and no other."""

import itertools

import numpy as np
import pytest
import torch

import pybounds as pb
from tests.enclosures import enclose, judged

RNG = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def rows_with_ties_and_specials():
    x = RNG.integers(-3, 4, (40, 9)).astype(np.float32)
    x[RNG.random(x.shape) < 0.15] = np.nan
    x[RNG.random(x.shape) < 0.1] = np.inf
    x[RNG.random(x.shape) < 0.1] = -np.inf
    return torch.from_numpy(x)


@pytest.mark.parametrize(
    ("kernel", "spec"),
    [
        (lambda x: x.topk(3), lambda x: pb.topk(x, 3)),
        (lambda x: x.topk(4, 0, largest=False), lambda x: pb.topk(x, 4, 0, largest=False)),
        (lambda x: x.topk(5, sorted=False), lambda x: pb.topk(x, 5, sorted=False)),
        (lambda x: x.topk(5, sorted=False).values, lambda x: pb.topk(x, 5, sorted=False).values),
        (lambda x: x.sort(), pb.sort),
        (lambda x: x.sort().values, lambda x: pb.sort(x).values),
        (
            lambda x: x.argsort(dim=0, descending=True, stable=True),
            lambda x: pb.argsort(x, 0, descending=True, stable=True),
        ),
        (lambda x: x.argmax(), pb.argmax),
        (lambda x: x.argmin(1, keepdim=True).int(), lambda x: pb.argmin(x, 1, keepdims=True)),
        (lambda x: x.cummax(1), pb.cummax),
        (lambda x: x.cummin(0), lambda x: pb.cummin(x, 0)),
    ],
)
def test_torch_passes_with_every_element_certified(kernel, spec):
    x = rows_with_ties_and_specials()
    pb.assert_close(kernel(x), spec(x), min_certified=1)


@pytest.mark.parametrize("ordered", [True, False])
def test_just_the_valid_answers_pass(ordered):
    x = np.array([3, 5, 3, 1, 5], np.float32)
    for answer in map(np.array, itertools.product(range(-1, 5), repeat=3)):
        values = x[answer].tolist() if ordered else sorted(x[answer].tolist(), reverse=True)
        valid = values == [5, 5, 3] and len(set(answer)) == 3 and answer.min() >= 0
        assert bool(judged(answer, pb.topk(x, 3, sorted=ordered).indices)) == valid, answer


def test_a_stable_sort_keeps_the_order_of_equals():
    x, swapped = np.array([2, 1, 2], np.float32), np.array([1, 2, 0])
    pb.assert_close(swapped, pb.argsort(x))
    assert judged(swapped, pb.argsort(x, stable=True)).verdict == "mismatch"


def test_a_close_call_may_go_either_way_but_the_value_must_be_its_index_s():
    x = pb.tensor(np.array([1.0, 1.1, 0.5]), error=np.array([0.2, 0.0, 0.0]))
    for value, index, passes in [(1.15, 0, True), (1.1, 1, True), (1.15, 1, False), (0.5, 2, False)]:
        assert bool(judged((np.array([value]), np.array([index])), pb.topk(x, 1))) == passes


def test_any_values_within_their_errors_sort_inside_the_enclosure():
    for _ in range(20):
        x, error = RNG.normal(size=(6, 7)), RNG.random((6, 7)) * RNG.integers(0, 2, (6, 7)) / 4
        held, described = (
            torch.from_numpy(x + error * RNG.choice([-0.999, 0.999], x.shape)),
            pb.tensor(x, error=error),
        )
        for out, spec in [(held.sort(), pb.sort(described)), (held.cummax(1), pb.cummax(described))]:
            assert not judged(out, spec).outside
            for part, (value, budget) in zip(out, map(enclose, spec), strict=True):
                assert (abs(part.numpy() - value) <= budget).all()


def test_an_index_of_which_nothing_is_known_is_not_certified():
    x = pb.tensor(np.arange(8.0).reshape(2, 4), error=np.inf)
    assert judged(np.array([3, 1]), pb.argmax(x, 1)).verdict == "unchecked"


def test_a_pool_s_index_may_be_that_of_any_greatest_element_of_its_window():
    x = torch.from_numpy(RNG.integers(0, 3, (2, 3, 7, 7)).astype(np.float32))
    spec = pb.max_pool2d_indices(x, 3, 2, 1)

    def first(x):
        return torch.nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)[1]

    last = 48 - first(x.flip(2, 3)).flip(2, 3)
    assert (last != first(x)).any()
    for indices in (first(x), last):
        pb.assert_close(indices, spec, min_certified=1)
    assert judged(first(-x), spec).outside and judged(first(x).roll(1, 3), spec).outside


def test_a_moe_layer_is_one_spec_and_only_a_tied_token_is_unchecked():
    x, router, experts = (
        RNG.normal(size=shape).astype(np.float32) for shape in [(12, 16), (16, 6), (6, 16, 8)]
    )
    x[5] = 0
    x[5, 0], router[0, :3] = 1, 9

    def layer(renormalise=True):
        weights, chosen = torch.from_numpy(x @ router).softmax(-1).topk(2)
        weights = weights / weights.sum(-1, keepdim=True) if renormalise else weights
        return np.einsum("tk,td,tkdf->tf", weights.numpy(), x, experts[chosen.numpy()])

    weights, chosen = pb.topk(pb.softmax(pb.matmul(x, router)), 2)
    outputs = pb.matmul(x[:, None, None], pb.tensor(experts)[chosen])[:, :, 0]
    spec = (outputs * (weights / weights.sum(-1, keepdims=True))[..., None]).sum(1)
    report = pb.assert_close(layer(), spec)
    assert report.certified == 11 * 8 and sum(report.unchecked.values()) == 8
    assert judged(layer(renormalise=False), spec).verdict == "mismatch"


@pytest.mark.parametrize(
    "call", [lambda x: pb.topk(x, 5), lambda x: pb.topk(x, 1.5), lambda x: pb.argmax(x[:0])]
)
def test_a_choice_that_cannot_be_made_is_refused(call):
    with pytest.raises(pb.UsageError):
        call(np.zeros(4, np.float32))
