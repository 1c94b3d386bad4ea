"""Serving kernels, against references that were not written for pybounds."""

import math

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.graph.description import walk
from tests.pytorch import serving


def paged_inputs(dtype):
    tables, lengths = torch.randperm(12).view(3, 4).int(), torch.tensor([1, 16, 29], dtype=torch.int32)
    query, caches = torch.randn(3, 4, 16).to(dtype), torch.randn(2, 12, 8, 2, 16).to(dtype)
    return query, *caches, tables, lengths, 2.0 ** -torch.arange(2.0, 6.0)


def varlen_inputs(dtype):
    q, (k, v) = torch.randn(30, 4, 16).to(dtype), torch.randn(2, 30, 2, 16).to(dtype)
    return q, k, v, torch.tensor([0, 1, 1, 12, 30], dtype=torch.int32), (2 + torch.randn(4)).to(dtype)


def int4_inputs(dtype):
    packed, zeros = torch.randint(-(2**31), 2**31, (8, 6)).int(), torch.randint(16, (2, 6)).int()
    return torch.randn(5, 64).to(dtype), packed, (0.1 + torch.rand(2, 6)).to(dtype), zeros


CASES = {
    "paged decode": (
        serving.paged_decode_reference,
        serving.paged_decode,
        paged_inputs,
        ["a full last page is lost", "the wrong shared head"],
    ),
    "variable-length prefill": (
        serving.varlen_prefill_reference,
        serving.varlen_prefill,
        varlen_inputs,
        ["one key past the causal edge", "a sink left in base e"],
    ),
    "int4 product": (
        serving.int4_reference,
        serving.int4_product,
        int4_inputs,
        ["a signed top nibble", "a scale that changes one term early"],
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_and_its_reference_pass_and_planted_faults_do_not(name, dtype):
    torch.manual_seed(0)
    reference, kernel, draw, faults = CASES[name]
    inputs = draw(dtype)
    expected = pb.from_torch(reference)(*inputs)
    pb.compare(kernel(*inputs), expected).assert_pass()
    pb.compare(reference(*inputs), expected).assert_pass()
    for fault in faults:
        assert pb.compare(kernel(*inputs, fault=fault), expected).verdict == "mismatch", fault


HIDDEN = torch.ones(6, 6, dtype=torch.bool).triu(1)
SINKS = torch.tensor([0.5, -1.0, 2.0, 1.0])


def grouped(q, k, v):
    scores = torch.einsum("qhgd,khd->hgqk", q.unflatten(1, (2, 2)), k) * 0.3
    return torch.einsum("hgqk,khd->qhgd", scores.masked_fill(HIDDEN, -1e9).softmax(-1), v).flatten(1, 2)


def keys_first(q, k, v):
    scores = torch.einsum("khd,qhd->khq", k, q[:, ::2]) / 3
    return torch.einsum("khd,khq->qhd", v, scores.softmax(0))


def shared(*tensors):
    return (x.repeat_interleave(4 // x.shape[1], 1).transpose(0, 1) for x in tensors)


def capped_with_alibi(q, k, v):
    q, k, v = shared(q, k, v)
    alibi = (torch.arange(6) - torch.arange(6)[:, None]) * SINKS[:, None, None]
    return (torch.tanh(q @ k.mT / 4 / 3) * 3 + alibi + HIDDEN * -1e4).softmax(-1) @ v


def sinks_by_hand(q, k, v):
    q, k, v = shared(q, k, v)
    scores, sinks = (q @ k.mT * 0.25).masked_fill(HIDDEN, -math.inf), SINKS.view(4, 1, 1)
    top = torch.maximum(sinks, scores.max(-1, keepdim=True).values)
    weights = torch.exp(scores - top)
    return (weights / (weights.sum(-1, keepdim=True) + torch.exp(sinks - top))) @ v


def sinks_joined_and_shifted(q, k, v):
    q, k, v = shared(q, k, v)
    logits = torch.cat([q @ k.mT * 0.25, SINKS.view(4, 1, 1).expand(4, 6, 1)], -1)
    return F.softmax(logits - logits.max(-1, keepdim=True).values, -1)[..., :-1] @ v


def normalised_last(q, k, v):
    q, k, v = shared(q, k, v)
    scores = q @ k.mT * torch.tensor(16.0).rsqrt()
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights @ v / weights.sum(-1, keepdim=True)


def by_its_lse(q, k, v):
    q, k, v = shared(q, k, v)
    scores = torch.where(~HIDDEN, q @ k.mT * 0.25, -math.inf)
    return torch.exp(scores - scores.logsumexp(-1).unsqueeze(-1)) @ v


def lse(q, k, v):
    q, k, v = shared(q, k, v)
    return torch.einsum("hqd,hkd->hqk", q, k).mul(0.25).masked_fill(HIDDEN, -math.inf).logsumexp(-1)


def empty_rows_cleared(q, k, v):
    q, k, v = shared(q, k, v)
    hidden = torch.ones(6, 6, dtype=torch.bool).triu()
    weights = (q @ k.mT * 0.25).masked_fill(hidden, -math.inf).softmax(-1)
    return weights.masked_fill(hidden.all(-1, keepdim=True), 0) @ v


def assert_fused(expected, out):
    """The fused formula is there, and is the same function: the bound would widen to cover any other."""
    assert any(part.op.startswith("attention") for part in walk(expected))
    assert pb.compare(out, expected).assert_pass().resolution < 2e-3


@pytest.mark.parametrize(
    "reference",
    [
        *(grouped, keys_first, capped_with_alibi, sinks_by_hand, sinks_joined_and_shifted),
        *(normalised_last, by_its_lse, lse, empty_rows_cleared),
    ],
)
def test_attention_is_recognised_in_its_usual_spellings(reference):
    torch.manual_seed(0)
    inputs = torch.randn(6, 4, 16), *torch.randn(2, 6, 2, 16)
    assert_fused(pb.from_torch(reference)(*inputs), reference(*inputs))


def by_shares(a, lse_a, b, lse_b):
    top = torch.maximum(lse_a, lse_b)
    p, s = torch.exp(lse_a - top), torch.exp(lse_b - top)
    return a * (p / (p + s)).T.unsqueeze(2) + b * (s / (p + s)).T.unsqueeze(2)


def divided_last(a, lse_a, b, lse_b):
    top = torch.maximum(lse_a, lse_b)
    p, s = (torch.exp(each - top).T[..., None] for each in (lse_a, lse_b))
    return (p * a + s * b) / (p + s)


def by_logaddexp(a, lse_a, b, lse_b):
    both = torch.logaddexp(lse_a, lse_b)
    return a * (lse_a - both).exp().T[..., None] + b * (lse_b - both).exp().T[..., None]


def by_sigmoid(a, lse_a, b, lse_b):
    return a - torch.sigmoid(lse_b.T[..., None] - lse_a.T[..., None]) * (a - b)


def by_softmax(a, lse_a, b, lse_b):
    return (torch.stack([a, b]) * torch.stack([lse_a.T, lse_b.T]).softmax(0).unsqueeze(-1)).sum(0)


MERGES = [by_shares, divided_last, by_logaddexp, by_sigmoid, by_softmax]


@pytest.mark.parametrize("reference", MERGES)
def test_any_way_to_merge_partial_results_passes_against_any_other(reference):
    torch.manual_seed(0)
    (a, b), (lse_a, lse_b) = torch.randn(2, 8, 3, 16), 60 + torch.randn(2, 3, 8)
    expected = pb.from_torch(reference)(a, lse_a, b, lse_b)
    for kernel in MERGES:
        assert_fused(expected, kernel(a, lse_a, b, lse_b))
    in_base_two = by_shares(a, lse_a * math.log(2), b, lse_b * math.log(2))
    assert pb.compare(in_base_two, expected).verdict == "mismatch"
