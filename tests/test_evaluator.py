"""The evaluator does each piece of work once, and takes a chain of any length."""

import sys
from collections import Counter

import numpy as np
import pytest

import pybounds as pb
from pybounds.graph import tiles
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.ops.attention import upstream
from tests.enclosures import enclose


@pytest.fixture
def enclosed(monkeypatch):
    """How many tiles of each op have been enclosed."""
    counts, finished = Counter(), Evaluator.finished

    def counting(self, step, tile, found):
        counts[step.node.op] += 1
        return finished(self, step, tile, found)

    monkeypatch.setattr(Evaluator, "finished", counting)
    return counts


def test_equal_subexpressions_are_enclosed_once(enclosed):
    x = pb.tensor(np.ones(4, np.float32))
    enclose(pb.exp(x * 2) + pb.exp(x * 2) + pb.exp(x * 3) + pb.exp(x * 2).using(acc="float16"))
    assert (enclosed["multiply"], enclosed["exp"]) == (2, 3)


def test_attention_s_backward_scans_the_keys_once(monkeypatch):
    scans, original = [], upstream.scan_keys
    monkeypatch.setattr(
        upstream, "scan_keys", lambda step, *tile: scans.append(step) or original(step, *tile)
    )
    arrays = np.random.default_rng(0).standard_normal((4, 1, 2, 16, 8), np.float32)
    expected = pb.vjp(pb.attention)(*arrays)
    out = tuple(enclose(gradient)[0].astype(np.float32) for gradient in expected)
    scans.clear()
    assert pb.compare(out, expected)
    assert len([step for step in scans if step.kernel.underflow and type(step.evaluator) is Evaluator]) == 1


@pytest.mark.parametrize("link", [lambda x: x * 0.5 + 1, lambda x: x[::-1]], ids=["arithmetic", "views"])
def test_a_long_chain_needs_no_deeper_stack(link, enclosed, monkeypatch):
    monkeypatch.setattr(sys, "setrecursionlimit", None)
    exact, chain = np.arange(4.0), pb.tensor(np.arange(4.0))
    for _ in range(1200):
        exact, chain = link(exact), link(chain)
    np.testing.assert_array_equal(enclose(chain)[0], exact)
    assert max(enclosed.values()) == 1200


@pytest.mark.parametrize(("shared", "kept"), [(False, False), (True, True)])
def test_a_tile_is_kept_only_if_it_will_be_read_again(shared, kept, monkeypatch):
    inner = pb.exp(np.ones((300, 300), np.float32))
    evaluation = Evaluation(inner * (inner if shared else 3.0), pb.Arithmetic(profile="ieee"))
    step, enclosed, apply = evaluation.sources[id(inner)], [], Evaluator._apply
    monkeypatch.setattr(Evaluator, "_apply", lambda *call: enclosed.append(call[1]) or apply(*call))
    with evaluation.running():
        regions = list(evaluation.tiles())
        for tile in regions:
            evaluation.enclose(tile)
    assert enclosed.count(step) == len(regions) > 1
    assert ((step, "tile", tiles.key(regions[0])) in evaluation.evaluator.cache) == kept
