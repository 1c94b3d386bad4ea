"""The counts that only unusual cases reach. `benchmarks/allowances/` shows which counts a test sees."""

from functools import partial

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.graph.passes import rewritten
from pybounds.proofs.store import load
from tests.enclosures import enclose


def first_budget(logits, **declared):
    return enclose(pb.softmax(np.float32(logits)), **declared)[1][0]


@pytest.mark.parametrize(
    ("logits", "declared", "accepted"),
    [
        pytest.param(np.zeros(64), {"depth": 6}, 2.0919588e-07, id="a declared depth"),
        pytest.param(np.zeros(20000), {}, 5.699323e-07, id="more keys than blocks"),
        pytest.param([0, -1, -4095.5], {}, 4.061953e-06, id="a key that has not quite vanished"),
    ],
)
def test_a_softmax_s_budget_is_that_last_accepted(logits, declared, accepted):
    assert first_budget(logits, **declared) == pytest.approx(accepted, rel=1e-6, abs=0)


THIRDS = np.full(300, 1 / 3, np.float32)
HALF = np.float16(THIRDS)
REGROUPED = {"regroup": True, "intermediates": "bfloat16", "partials": "float16"}


@pytest.mark.parametrize(
    ("spec", "declared", "accepted"),
    [
        pytest.param(pb.sum(THIRDS), {"depth": 9}, 5.3644198e-05, id="a declared depth"),
        pytest.param(pb.sum(THIRDS), {"promote_every": 32}, 0.00025033982, id="promotions"),
        pytest.param(pb.matmul(*[THIRDS * 1e-25] * 2), {}, 4.1969639e-43, id="products that underflow"),
        pytest.param(pb.matmul(HALF, HALF), {"profile": "nvidia-sm90"}, 0.0017873142, id="a matrix unit"),
        pytest.param(pb.sum(THIRDS) * THIRDS[0], REGROUPED, 0.54166651, id="a regrouped sum"),
        pytest.param(pb.recurrence(THIRDS, THIRDS) * THIRDS, REGROUPED, 2.1008022, id="a chunked recurrence"),
        pytest.param(
            pb.recurrence(pb.exp(-THIRDS), THIRDS), {"regroup": True}, 0.69537081, id="summed logarithms"
        ),
    ],
)
def test_a_sum_s_budget_is_that_last_accepted(spec, declared, accepted):
    budget = enclose(rewritten(spec, pb.Arithmetic(**declared)), **declared)[1]
    assert budget.sum() == pytest.approx(accepted, rel=1e-6, abs=0)


def test_a_depth_has_room_for_just_so_many_terms():
    assert np.isfinite(enclose(pb.sum(THIRDS[:8]), depth=3)[1])
    with pytest.raises(pb.UsageError, match="no sum of 9 terms has a depth of only 3"):
        enclose(pb.sum(THIRDS[:9]), depth=3)


def test_a_count_is_a_whole_number_for_numbers_arrays_and_tensors():
    terms, wanted = [0, 1, 2, 5, 40], [0, 0, 1, 4, 11]
    count = partial(load().count, "promotionsOfSum", length=40, interval=4)
    assert [count(terms=each) for each in terms] == wanted
    assert count(terms=np.float64(terms)).tolist() == wanted
    assert count(terms=torch.tensor(terms, dtype=torch.float64)).tolist() == wanted
    with pytest.raises(pb.Refusal, match="is not a count"):
        load().count("unitCut", precision=3)


def test_merges_beside_one_heavy_key_cost_what_was_last_accepted():
    keys = np.float32([0] + [-20] * 63).reshape(1, 1, 64, 1)
    ones = np.ones_like(keys)
    budget = enclose(pb.attention(ones[:, :, :1], keys, ones))[1]
    assert budget.item() == pytest.approx(7.651434e-05, rel=1e-6, abs=0)
