"""A refusal says what to do next."""

import numpy as np
import pytest

import pybounds as pb
from pybounds.graph.registry import find_primitive
from pybounds.proofs.store import load

X, HUGE = np.ones((4, 4), np.float32), np.full(4, 2**60)


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda: pb.vjp(lambda a, b: pb.scaled_matmul(a, b, 2.0, 2.0))(X, X, X), "wrt="),
        (lambda: pb.compare(HUGE, pb.tensor(HUGE) + 0), "range="),
        (lambda: find_primitive("from_a_later_release"), "Upgrade"),
    ],
)
def test_a_call(attempt, advice):
    with pytest.raises(pb.Refusal, match=advice):
        attempt()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("matmul --error 1e-12", "Raise --error"),
        ("constant_error u=1/8 eta=1 --error 1e-3", "Raise --error"),
        ("softmax x=1x128 --acc bfloat16", "--depth"),
    ],
)
def test_a_forecast(command, words, advice):
    result = command("bound", *words.split())
    assert result.exit_code == 3 and advice in result.output


@pytest.mark.parametrize(
    ("folder", "advice"), [("mine", "export` in .*mine"), ("_shipped", "install pybounds")]
)
def test_missing_proofs_say_whose_they_are(tmp_path, folder, advice):
    (tmp_path / folder).mkdir()
    with pytest.raises(pb.Refusal, match=advice):
        load(tmp_path / folder)
