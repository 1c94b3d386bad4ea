"""Serving kernels, against references that were not written for pybounds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

import pybounds as pb
from tests.pytorch import scans, serving
from tests.pytorch.verdicts import is_mismatch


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


def moe_inputs(dtype):
    """Two experts have the same router, so some tokens tie for second place."""
    router, up, down = torch.randn(6, 8) / 2, torch.randn(6, 8, 8) / 3, torch.randn(6, 8, 4) / 2
    router[5] = router[4]
    return [x.to(dtype) for x in (torch.randn(48, 8), router, up, down)]


def adamw_inputs(_):
    return *torch.randn(3, 200), torch.rand(200), torch.tensor(6.0)


@dataclass
class Case:
    reference: Callable
    kernel: Callable
    inputs: Callable
    faults: tuple
    declared: dict = field(default_factory=dict)


MOE = serving.moe, moe_inputs, ("weights that are not normalised", "an expert's capacity drops tokens")
CASES = {
    "paged decode": Case(
        serving.paged_decode_reference,
        serving.paged_decode,
        paged_inputs,
        ("a full last page is lost", "the wrong shared head"),
    ),
    "variable-length prefill": Case(
        serving.varlen_prefill_reference,
        serving.varlen_prefill,
        varlen_inputs,
        ("one key past the causal edge", "a sink left in base e"),
    ),
    "int4 product": Case(
        serving.int4_reference,
        serving.int4_product,
        int4_inputs,
        ("a signed top nibble", "a scale that changes one term early"),
    ),
    "per-token int8": Case(
        serving.per_token_int8_reference,
        serving.per_token_int8,
        lambda dtype: [torch.randn(8, 128).to(dtype)],
        ("a rounding through bfloat16", "truncation"),
    ),
    "MXFP8": Case(
        serving.mxfp8_reference,
        serving.mxfp8,
        lambda dtype: [torch.randn(64, 128).to(dtype)],
        ("a rounding through bfloat16", "the last element is not in the maximum"),
    ),
    "MoE by masks": Case(serving.moe_by_masks_reference, *MOE),
    "MoE by indices": Case(serving.moe_by_indices_reference, *MOE),
    "selective scan": Case(
        scans.selective_scan_reference,
        scans.selective_scan,
        scans.scan_inputs,
        ("a stale state is carried", "the state is carried in bfloat16"),
    ),
    "gated linear attention": Case(
        scans.gated_linear_attention_reference,
        scans.gated_linear_attention,
        scans.attention_inputs,
        ("no diagonal", "the last gate of a chunk is lost"),
        {"regroup": True},
    ),
    "AdamW": Case(
        serving.adamw_reference,
        serving.adamw,
        adamw_inputs,
        ("a stale count of steps", "epsilon under the root"),
        {"regroup": True},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_and_its_reference_pass_and_planted_faults_do_not(name):
    case = CASES[name]
    for dtype in (torch.float32, torch.float16):
        torch.manual_seed(0)
        inputs = case.inputs(dtype)
        expected = pb.from_torch(case.reference)(*inputs)
        for kernel in (case.kernel, case.reference):
            pb.compare(kernel(*(x.clone() for x in inputs)), expected, **case.declared).assert_pass()
    for fault in case.faults:
        assert is_mismatch(case.kernel(*inputs, fault=fault), expected, **case.declared), fault


@pytest.mark.parametrize("name", ["MoE by masks", "MoE by indices"])
def test_just_the_tokens_whose_route_is_too_close_to_call_are_unchecked(name):
    torch.manual_seed(0)
    x, router, *experts = moe_inputs(torch.float32)
    ranked = (x @ router.T).sort(descending=True).indices
    report = pb.compare(
        serving.moe(x, router, *experts), pb.from_torch(CASES[name].reference)(x, router, *experts)
    )
    clear = int((ranked[:, :2] < 4).all(1).sum())
    assert 24 < clear < 48 and 0.95 * 8 * clear < report.certified <= 8 * clear
    assert any("too close to call" in text for text in report.assumptions)
