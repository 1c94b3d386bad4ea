"""The evaluator does each piece of work once, and takes a chain of any length."""

import sys
from collections import Counter

import numpy as np
import pytest

import pybounds as pb
from pybounds.graph.evaluator import Evaluator
from pybounds.ops.attention import scan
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
    scans, original = [], scan._scan
    monkeypatch.setattr(scan, "_scan", lambda step, *tile: scans.append(step) or original(step, *tile))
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
