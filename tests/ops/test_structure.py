import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pybounds as pb
from pybounds.arrays import convert
from pybounds.graph import tiles
from pybounds.graph.serialise import from_graph, to_graph
from pybounds.ops.indexing import enclosure as indexing
from pybounds.ops.structure import enclosure as structure
from pybounds.rules import moves
from tests.enclosures import enclose

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, max_side=5)


def assert_moves_alike(move, shape, *, fetched=structure.MOST_FETCHED, tile=(2, 3, 2, 1, 2, 2)):
    """`move(library, x)` puts each value, and its budget, where NumPy does: in every tile of the result."""
    x = np.arange(1.0, 1 + np.prod(shape, dtype=int)).reshape(shape)
    expected = np.asarray(move(np, x))
    with pytest.MonkeyPatch.context() as patch:
        for module in (structure, indexing, moves):
            patch.setattr(module, "MOST_FETCHED", fetched)
        for error in (0, 1):
            moved = move(pb, pb.tensor(x, error=x if error else 0))
            assert moved.shape == expected.shape
            for part in [..., *list(tiles.grid(moved.shape, (tile * 3)[: moved.ndim]))[-3:]]:
                value, budget = enclose(moved[part])
                assert np.array_equal(value, expected[part])
                assert np.array_equal(budget, error * expected[part])


@quick
@given(st.data(), shapes, st.sampled_from([4, 1000]))
def test_basic_indexing_follows_numpy(data, shape, fetched):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_moves_alike(lambda _, x: x[key], shape, fetched=fetched)


@quick
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 5]), max_size=5), st.sampled_from([4, 1000]))
def test_reshaping_follows_numpy(data, factors, fetched):
    def grouped():
        order = data.draw(st.permutations(factors))
        cuts = sorted(data.draw(st.lists(st.integers(0, len(order)), max_size=3)))
        return tuple(int(np.prod(group)) for group in np.split(order, cuts))

    old, new = grouped(), grouped()
    assert_moves_alike(lambda _, x: x.reshape(new), old, fetched=fetched)


ROWS, COLUMNS, MASK = np.array([[2], [-1]]), np.array([0, 3, 3]), np.arange(20).reshape(4, 5) % 3 == 0


@pytest.mark.parametrize("fetched", [4, 1000])
@pytest.mark.parametrize(
    "move",
    [
        lambda _, x: x[ROWS],
        lambda _, x: x[:, ROWS, COLUMNS],
        lambda _, x: x[ROWS, :, COLUMNS],
        lambda _, x: x[1, ::-2, COLUMNS],
        lambda _, x: x[None, ..., [4, 0]],
        lambda _, x: x[:, ROWS, ..., COLUMNS],
        lambda _, x: x[1:, MASK],
        lambda _, x: x[ROWS[0], np.int64(1), np.array(2)],
        lambda _, x: x[[]],
        lambda _, x: x.transpose(1, 2, 0).mT.reshape(-1, 6).T,
        lambda lib, x: lib.take_along_axis(x, MASK[None].astype(int), 0),
        lambda lib, x: lib.broadcast_to(x[:, :1], (2, 3, 7, 5)),
        lambda lib, x: lib.concatenate([x[..., 2:], x[..., :0], x], -1),
        lambda lib, x: lib.stack(list(x), 2),
    ],
)
def test_other_moves_follow_numpy(move, fetched):
    assert_moves_alike(move, (3, 4, 5), fetched=fetched)


def test_moves_run_on_tensors_and_survive_a_case_file(monkeypatch):
    x, at = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)), torch.tensor([3, 1, 1])
    out = torch.cat([x.flip(0), x * x])[at].T.reshape(2, 6)[:, ::2]
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    x = pb.tensor(x)
    description = pb.concatenate([x[::-1], x * x])[at].T.reshape(2, 6)[:, ::2]
    pb.assert_close(out, description, min_certified=1)
    pb.assert_close(out.numpy(), from_graph(*to_graph(description)), min_certified=1)


def test_an_index_that_is_too_close_to_call_gives_no_verdict():
    x, near_zero = np.float32([5, 7]), pb.tensor(np.float32([1e-9]), error=1e-8)
    assert pb.compare(x[:1], pb.tensor(x)[pb.where(near_zero > 0, 1, 0)]).verdict == "unchecked"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x[3], "out of range"),
        (lambda x: enclose(x[[0, 3]]), "Index 3 is out of range"),
        (lambda x: x[0, 0, 0], "Too many"),
        (lambda x: x[0.5], "cannot be indexed"),
        (lambda x: x[::0], "malformed"),
        (lambda x: x[np.ones(2)], "integer type"),
        (lambda x: x[x > 0], "pybounds.where"),
        (lambda x: x[np.ones(2, bool)], "does not fit"),
        (lambda x: x.reshape(5, -1), "cannot be reshaped"),
        (lambda x: x.reshape(1.5), "integers"),
        (lambda x: x.transpose(0, 0), "each of the 2 axes"),
        (lambda x: pb.broadcast_to(x, (4,)), "cannot be broadcast"),
        (lambda x: pb.concatenate([x, x.T]), "differ"),
        (lambda x: pb.stack([]), "at least one"),
    ],
)
def test_misuse_gets_a_clear_error(build, message):
    with pytest.raises(pb.UsageError, match=message):
        build(pb.tensor(np.ones((3, 4))))
