"""Scatters against torch, and against the same updates in other orders."""

import numpy as np
import pytest
import torch

import pybounds as pb
from tests.enclosures import enclose, judged


def operands(seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, src = torch.randn(5, 7, generator=generator), torch.randn(6, 30, generator=generator)
    return x, torch.randint(0, 6, (4, 30), generator=generator), src


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "amin"])
def test_torch_passes_in_either_order_and_a_lost_update_does_not(reduce, include_self):
    x, index, src = operands()
    src[0, :2], src[1, 0] = torch.tensor([torch.nan, torch.inf]), -torch.inf
    spec = pb.scatter_reduce(x, 1, index, src, reduce, include_self=include_self)

    def kernel(index, src):
        return x.scatter_reduce(1, index, src, reduce, include_self=include_self)

    pb.assert_close(kernel(index, src), spec, min_certified=0.85)
    pb.assert_close(kernel(index.flip(1), src.flip(1)), spec)
    assert judged(kernel(index[:, :20], src), spec).outside


def test_any_one_write_may_stay_and_a_lone_write_must():
    x, index, updates = np.zeros(4, np.float32), np.array([1, 3, 1]), np.array([5, 6, 7], np.float32)
    spec = pb.scatter(x, [index], updates, "set")
    for out, passes in [
        ([0, 5, 0, 6], True),
        ([0, 7, 0, 6], True),
        ([0, 0, 0, 6], False),
        ([0, 7, 0, 7], False),
    ]:
        assert bool(judged(np.array(out, np.float32), spec)) == passes


def test_small_integers_add_up_exactly():
    index, src = np.arange(3000) % 3, np.ones((2, 3000), np.float32)
    value, budget = enclose(pb.index_add(np.zeros((2, 4), np.float32), 1, index, src))
    assert value.tolist() == [[1000, 1000, 1000, 0]] * 2 and not budget.any()


def test_an_index_too_close_to_call_leaves_just_its_own_row_unknown():
    weights, chosen = pb.topk(np.array([[3, 1, 2], [2, 2, 1]], np.float32), 1)
    value, budget = enclose(pb.scatter_add(np.zeros((2, 3), np.float32), 1, chosen, weights))
    assert value[0].tolist() == [3, 0, 0] and not budget[0].any() and np.isinf(budget[1]).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pb.scatter(x, [np.array([0.5])], 1),
        lambda x: pb.scatter(x, [np.array([0, 1])], np.ones(3)),
        lambda x: pb.scatter(x, [np.array([0])], 1, "median"),
        lambda x: enclose(pb.scatter(x, [np.array([4])], 1)),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(pb.UsageError):
        call(np.zeros(4, np.float32))
