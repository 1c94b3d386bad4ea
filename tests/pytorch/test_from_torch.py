import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pybounds as pb
from pybounds.graph.description import walk
from pybounds.pytorch import spec as tracing


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def test_every_operator_without_a_theorem_is_named_at_once_with_a_way_forward():
    def reference(x):
        return (
            x.digamma() + torch.lgamma(x).erfinv() + F.dropout(x) + torch.linalg.inv(x) + torch.rand_like(x)
        )

    with pytest.raises(pb.Refusal, match=r"lgamma\n +erfinv"):
        pb.compare_layers(lambda x: x.lgamma().erfinv(), draw(3, 4))
    with pytest.raises(pb.Refusal) as refusal:
        pb.from_torch(reference)(draw(4, 4))
    for text in (
        "digamma",
        "lgamma",
        "erfinv",
        "dropout: it is random. Pass its mask",
        "rand_like: it is random",
    ):
        assert text in str(refusal.value)
    assert str(refusal.value).endswith("pass its result as an input.")


def test_softmax_norms_and_attention_stay_whole():
    def reference(x):
        x = F.layer_norm(F.rms_norm(x, [4]), [4])
        return F.cross_entropy(F.scaled_dot_product_attention(x, x, x).softmax(0)[0], torch.arange(3))

    ops = {node.op for node in walk(pb.from_torch(reference)(draw(2, 3, 4)))}
    assert {"rms_norm", "layer_norm", "attention", "softmax"} <= ops
    assert not ops & {"exp", "rsqrt", "matmul"}


def test_explicit_casts_leave_out_the_roundings_of_other_results():
    def reference(x, y):
        return (x.float() * 1.1).to(x.dtype) * y + y

    x, y = draw(2, 200, dtype=torch.bfloat16)
    fused = ((x.float() * 1.1).bfloat16().float() * y.float() + y.float()).bfloat16()
    every, explicit = (pb.from_torch(reference, casts=casts)(x, y) for casts in ("all", "explicit"))
    assert pb.compare(reference(x, y), every) and pb.compare(fused, every) and pb.compare(fused, explicit)
    assert pb.compare(reference(x, y), explicit).verdict == "mismatch"


def test_autocast_is_traced_and_a_float64_reference_asks_no_float64_of_the_kernel():
    def mixed(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(a, b)

    a, b = draw(2, 5, 8)
    pb.assert_close(mixed(a, b), pb.from_torch(mixed)(a, b))
    pb.assert_close(a @ b.T, pb.from_torch(lambda a, b: a.double() @ b.double().T)(a, b))


def test_indices_masks_keywords_and_several_outputs():
    def reference(table, ids, mask, *, shift):
        found = table[(ids // 2 + shift) % 5].masked_fill(~mask[:, None], 0)
        return {"rows": found * 3, "mean": found.sum(0) / mask.sum()}

    spec, table, mask = pb.from_torch(reference), draw(5, 4), torch.tensor([True, False, True])
    for ids in (torch.tensor([9, 2, 4]), torch.tensor([0, 1, 7])):
        report = pb.assert_close(
            reference(table, ids, mask, shift=1), spec(table.numpy(), ids, mask, shift=1)
        )
        assert list(report.outputs) == ["rows", "mean"]
    assert (
        pb.compare(reference(table, ids, mask, shift=1), spec(table, ids, mask, shift=2)).verdict
        == "mismatch"
    )


def test_a_reference_that_returns_nothing_describes_the_inputs_that_it_changes():
    def reference(x, residual):
        residual += x
        x.mul_(residual)

    x, residual = draw(2, 6)
    expected = pb.from_torch(reference)(pb.tensor(x), pb.tensor(residual))
    reference(x, residual)
    pb.assert_close((x, residual), expected)


def test_a_module_is_traced_once_and_its_current_state_is_used(monkeypatch):
    traces = []
    monkeypatch.setattr(tracing, "trace", lambda *args, trace=tracing.trace: traces.append(1) or trace(*args))
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).eval(), draw(3, 4)
    spec = pb.from_torch(module)
    for _ in range(2):
        module[0].weight.data *= 2
        pb.assert_close(module(x), spec(x))
    assert len(traces) == 1
    module[0].weight.data = draw(4, 4)
    pb.assert_close(module(x), spec(x))
    module.train()
    with pytest.raises(pb.Refusal, match="eval mode"):
        spec(x)


def test_a_spec_serves_probe():
    spec, shapes = pb.from_torch(lambda x, w: F.relu(F.linear(x, w))), [(5, 40), (6, 40)]
    pb.probe(lambda x, w: np.maximum(x @ w.T, 0), spec, shapes, dtype="float32").assert_pass()
    report = pb.probe(
        lambda x, w: np.maximum(x[:, :32] @ w.T[:32], 0), spec, shapes, dtype="float32", save=False
    )
    assert report.verdict == "mismatch"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pb.from_torch(3), "function or a module"),
        (lambda: pb.from_torch(torch.exp, casts="none"), "explicit"),
        (lambda: pb.from_torch(torch.exp, parameters=True), "Module"),
        (lambda: pb.from_torch(nn.Linear(2, 3), parameters=True)(draw(2)), r"shapes \[\(3, 2\), \(3,\)\]"),
    ],
)
def test_misuse_gets_a_clear_error(call, message):
    with pytest.raises(pb.UsageError, match=message):
        call()


@pytest.mark.parametrize(
    ("reference", "dtype", "whole"),
    [
        (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), torch.float32, True),
        (lambda x: x / torch.sqrt((x * x).mean(1, keepdim=True) + 1e-6), torch.float32, True),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 1e-6), torch.float32, False),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), torch.bfloat16, False),
    ],
)
def test_an_rms_norm_that_is_spelt_out_stays_whole_unless_it_rounds_inside(reference, dtype, whole):
    x = torch.randn(4, 4, generator=torch.Generator().manual_seed(0)).to(dtype)
    expected = pb.from_torch(reference)(x)
    assert any(part.op == "rms_norm" for part in walk(expected)) == whole
    assert pb.compare(reference(x), expected)


def spelt_out_attention(q, k, v):
    hidden = torch.ones(24, 24, dtype=torch.bool).triu(1)
    return (q.float() @ k.float().mT / 4).masked_fill(hidden, -torch.inf).softmax(-1).to(v.dtype) @ v


def spelt_out_layer_norm(x):
    return (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)


def test_a_fused_kernel_passes_against_attention_that_is_spelt_out():
    *inputs, grad = torch.randn(4, 1, 2, 24, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    spec, leaves = pb.from_torch(spelt_out_attention), [x.clone().requires_grad_() for x in inputs]
    for kernel in (spelt_out_attention, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)):
        out = kernel(*leaves)
        pb.compare(out.detach(), spec(*inputs)).assert_pass()
        pb.compare(torch.autograd.grad(out, leaves, grad), pb.vjp(spec)(*inputs, grad)).assert_pass()
    assert pb.compare(F.scaled_dot_product_attention(*inputs), spec(*inputs)).verdict == "mismatch"


def test_a_running_mean_passes_against_a_layer_norm_that_is_spelt_out():
    x = torch.randint(1000, 1100, (4, 64), generator=torch.Generator().manual_seed(0)).float()
    expected = pb.from_torch(spelt_out_layer_norm)(x)
    assert pb.compare(F.layer_norm(x, (64,)), expected) and pb.compare(spelt_out_layer_norm(x), expected)
    assert pb.compare(F.layer_norm(x, (64,)) * 1.1, expected).verdict == "mismatch"
