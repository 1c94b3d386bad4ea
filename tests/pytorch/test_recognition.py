"""Fused formulas, as references spell them out."""

import math

import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.arrays.nested import leaves
from pybounds.graph.description import walk
from tests.autograd import autograd
from tests.pytorch.verdicts import is_mismatch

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
    assert is_mismatch(in_base_two, expected)


def backwards_into_a_buffer(a, b):
    out, h = torch.empty_like(b), torch.ones(4)
    for t in reversed(range(len(b))):
        out[t] = h = b[t] + h * a[t].sigmoid()
    return out


def from_the_first_term(a, b):
    states = [b[:1]]
    for t in range(1, len(b)):
        states.append(torch.addcmul(b[t : t + 1], a[t : t + 1], states[-1]))
    return torch.cat(states).T


def with_one_decay(a, b):
    h, outs = 0, []
    for gate, term in zip(a, b, strict=True):
        h = 0.9 * h + term
        outs.append(h @ gate)
    return torch.stack(outs), h


def in_place_and_by_rows(a, b):
    out = torch.zeros(4, len(b))
    for rows in (slice(0, 2), slice(2, 4)):
        h = torch.zeros(2)
        for t in range(len(b)):
            out[rows, t] = h.mul_(a[t, rows]).add_(b[t, rows]).tanh()
    return out


def ungated(a, b):
    state, outs = torch.zeros(4, 4), []
    for key, value in zip(a, b, strict=True):
        state = state + torch.outer(key, value)
        outs.append(key @ state)
    return torch.stack(outs)


def fed_back(a, b):
    h = torch.zeros(4)
    for gate, term in zip(a, b, strict=True):
        h = gate * h + (term - h).tanh()
    return h


@pytest.mark.parametrize(
    "reference",
    [backwards_into_a_buffer, from_the_first_term, with_one_decay, in_place_and_by_rows, ungated, fed_back],
)
def test_a_loop_is_rolled_up_if_it_is_a_linear_recurrence(reference):
    torch.manual_seed(0)
    sizes, spec = [], pb.from_torch(reference)
    for length in (8, 16):
        a, b = torch.rand(length, 4), torch.randn(length, 4)
        pb.compare(reference(a, b), spec(a, b)).assert_pass()
        sizes.append(len(nodes := walk(*leaves(spec(a, b)))))
    assert any(node.op == "recurrence" for node in nodes) == (reference is not fed_back)
    assert reference in (fed_back, from_the_first_term, with_one_decay) or sizes[0] == sizes[1]


def test_a_rolled_loop_has_its_gradient():
    torch.manual_seed(0)
    a, b, grad = torch.randn(3, 12, 4)
    found = autograd(backwards_into_a_buffer, a, b, grad)
    pb.compare(found, pb.vjp(pb.from_torch(backwards_into_a_buffer))(a, b, grad)).assert_pass()
