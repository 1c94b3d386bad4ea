"""The counts that only unusual rows reach. `benchmarks/allowances.py` shows that each test sees its count."""

import numpy as np
import pytest

import pybounds as pb
from tests.enclosures import enclose


def first_budget(logits, **declared):
    return enclose(pb.softmax(np.float32(logits)), **declared)[1][0]


@pytest.mark.parametrize(
    ("logits", "declared", "accepted"),
    [
        pytest.param(np.zeros(64), {"depth": 6}, 2.0919588e-07, id="a declared depth"),
        pytest.param(np.zeros(20000), {}, 5.699323e-07, id="more keys than blocks"),
        pytest.param([0, -1, -4095], {}, 4.061953e-06, id="a key that has not quite vanished"),
    ],
)
def test_a_softmax_s_budget_is_that_last_accepted(logits, declared, accepted):
    assert first_budget(logits, **declared) == pytest.approx(accepted, rel=1e-6, abs=0)


@pytest.mark.parametrize(("keys", "bounded"), [(32000, True), (33000, False)])
def test_a_total_above_half_of_the_range_may_overflow(keys, bounded):
    assert np.isfinite(first_budget(np.zeros(keys), intermediates="float16")) == bounded


def test_merges_beside_one_heavy_key_cost_what_was_last_accepted():
    keys = np.float32([0] + [-20] * 63).reshape(1, 1, 64, 1)
    ones = np.ones_like(keys)
    budget = enclose(pb.attention(ones[:, :, :1], keys, ones))[1]
    assert budget.item() == pytest.approx(7.7294255e-05, rel=1e-6, abs=0)
