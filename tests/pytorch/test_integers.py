"""References that look at values."""

import dataclasses

import pytest
import torch

import pybounds as pb
from pybounds.pytorch import spec as tracing
from tests.pytorch.verdicts import is_mismatch

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


def by_expert(x, n):
    out = torch.zeros_like(x)
    for expert in range(9):
        (rows,) = torch.where(n == expert)
        if len(rows):
            out[rows] = x[rows] * expert
    return out


def masked(x, n):
    out = x.clone()
    if (mask := n > 2).any():
        out[mask] = x[mask].exp()
    return out


READERS = {
    "int": lambda x, n: torch.stack([x[i, : int(n[i])].sum() for i in range(4)]),
    "item": lambda x, n: x * n.max().item(),
    "a slice": lambda x, n: x[0, : n[0]] * 2,
    "tolist": lambda x, n: x.view(-1)[: n.sum()].split(n.tolist())[1] * 2,
    "numpy": lambda x, n: x * int(n.numpy()[0]),
    "a list of elements": lambda x, n: x[:, 0] * torch.tensor([n[0], n[1], 2, 3]),
    "a size": lambda x, n: x[:, torch.arange(n.max())] * 2,
    "repeats": lambda x, n: x.repeat_interleave(n, 0) * 2,
    "unique": lambda x, n: x[:, torch.unique(n // 2)] * len(torch.bincount(n)),
    "nonzero": lambda x, n: x[(n > 2).nonzero()[:, 0]] * 2,
    "where": by_expert,
    "a mask": masked,
}


@pytest.mark.parametrize("name", READERS)
def test_a_trace_serves_only_the_values_that_it_read(name):
    reference, n = READERS[name], torch.zeros(4, dtype=torch.int64)
    spec, before = pb.from_torch(reference), None
    for values in ([3, 8, 1, 2], [5, 1, 4, 3], [3, 8, 1, 2]):
        n.copy_(torch.tensor(values))
        assert pb.compare(reference(X, n), spec(X, n))
        assert before is None or before.shape != spec(X, n).shape or is_mismatch(before, spec(X, n))
        before = reference(X, n)


def test_it_is_traced_again_only_when_a_value_that_it_read_changes(monkeypatch):
    traces = []
    monkeypatch.setattr(tracing, "trace", lambda *args, trace=tracing.trace: traces.append(1) or trace(*args))
    spec = pb.from_torch(lambda x, n: x[n[1:], : int(n[0])] * 2)
    for values, count in (([3, 0], 1), ([3, 2], 1), ([4, 2], 2)):
        spec(X * count, torch.tensor(values))
        assert len(traces) == count


def test_captured_tensors_and_objects_are_read_afresh():
    @dataclasses.dataclass(repr=False)
    class Metadata:
        length: int

    lengths, metadata = torch.tensor([2, 5]), Metadata(3)
    captured = pb.from_torch(lambda x: x[:, : lengths.tolist()[1]] * 2)
    passed = pb.from_torch(lambda x, metadata: x[:, : metadata.length] * 2)
    for length in (3, 6):
        lengths[1] = metadata.length = length
        assert captured(X).shape == passed(X, metadata).shape == (4, length)


def test_exact_floats_may_be_read_and_rounded_ones_may_not():
    def reference(x, scale, step):
        return x[x > 0] * scale.item() * 0.5 ** (step + 1).item()

    for scale in (0.3, 7.0):
        inputs = X, torch.tensor(scale), torch.tensor(3.0)
        assert pb.compare(reference(*inputs), pb.from_torch(reference)(*inputs))
    for refused in (lambda x: x * x.exp().sum().item(), lambda x: x[x.exp() > 1]):
        with pytest.raises(pb.Refusal, match=r"(?s)torch\.where.*test_integers\.py"):
            pb.from_torch(refused)(X)
    with pytest.raises(pb.Refusal, match="out of PyTorch"):
        pb.from_torch(lambda x: torch.from_numpy(x.numpy() ** 2))(X)


def test_a_branch_that_is_too_close_to_call_blames_neither_side():
    spec = pb.from_torch(lambda x: x * 2 if x.sum() > 0 else x * 3)
    clear, close = torch.tensor([1.0, 2.0, 0.1]), torch.tensor([1e8, 1.1, -1e8])
    assert [pb.compare(clear * k, spec(clear)).verdict for k in (2, 3)] == ["pass", "mismatch"]
    assert [pb.compare(close * k, spec(close)).verdict for k in (2, 3)] == ["unchecked", "unchecked"]


def test_probes_vary_the_lengths():
    def reference(x, lengths):
        return torch.stack([row[:length].sum() for row, length in zip(x, lengths.tolist(), strict=True)])

    def judged(kernel):
        inputs = [("B", "S"), pb.Input(("B",), lengths="S")]
        options = {
            "sizes": {"B": 2, "S": 8},
            "repeats": 1,
            "specials": "skip",
            "repeat_seconds": 0,
            "save": False,
            "shrink": False,
        }
        return pb.probe(kernel, pb.from_torch(reference), inputs, framework="torch", **options)

    assert judged(lambda x, n: torch.where(torch.arange(x.shape[1]) < n[:, None], x, 0).sum(1))
    full_rows_lost = judged(lambda x, n: reference(x, n % x.shape[1]))
    assert full_rows_lost.verdict == "mismatch"
