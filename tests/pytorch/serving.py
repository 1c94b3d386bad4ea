"""References as a serving library's tests write them, and kernels that take other steps. A kernel's
`fault` plants one."""

import itertools
import math

import torch
import torch.nn.functional as F

LOG2E = math.log2(math.e)


def paged_decode_reference(query, key_cache, value_cache, block_tables, seq_lens, slopes):
    out = torch.empty_like(query)
    heads, (_, block_size, kv_heads, dim) = query.shape[1], key_cache.shape
    tables = block_tables.cpu().tolist()
    for i in range(len(query)):
        length = int(seq_lens[i])
        keys = torch.stack([key_cache[tables[i][j // block_size], j % block_size] for j in range(length)])
        values = torch.stack([value_cache[tables[i][j // block_size], j % block_size] for j in range(length)])
        keys = torch.repeat_interleave(keys, heads // kv_heads, dim=1)
        values = torch.repeat_interleave(values, heads // kv_heads, dim=1)
        alibi = slopes.view(-1, 1, 1) * (torch.arange(length).int() - length + 1).float().view(1, 1, -1)
        scores = dim**-0.5 * torch.einsum("qhd,khd->hqk", query[i].unsqueeze(0), keys).float()
        weights = torch.softmax(scores + alibi.float(), dim=-1).to(values.dtype)
        out[i].copy_(torch.einsum("hqk,khd->qhd", weights, values).view(heads, dim))
    return out


def varlen_prefill_reference(q, k, v, offsets, sinks):
    outs = []
    for start, stop in itertools.pairwise(offsets.tolist()):
        keys, values = (x[start:stop].repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q[start:stop], keys).float() / math.sqrt(q.shape[-1])
        scores.masked_fill_(torch.ones(stop - start, stop - start).triu(1).bool(), float("-inf"))
        logits = torch.cat([scores, sinks.float().view(-1, 1, 1).expand(-1, stop - start, 1)], dim=-1)
        weights = torch.softmax(logits, dim=-1)[..., :-1].to(v.dtype)
        outs.append(torch.einsum("hqk,khd->qhd", weights, values))
    return torch.cat(outs)


def flash(q, k, v, bias, sink=None, block=8):
    """One head, by blocks of keys and in base two. The weights are rounded before they are normalised."""
    scores = (q.float() @ k.float().T) * (q.shape[-1] ** -0.5 * LOG2E) + bias * LOG2E
    top = torch.full((len(q), 1), -math.inf if sink is None else float(sink) * LOG2E)
    total, out = torch.full((len(q), 1), float(sink is not None)), torch.zeros(len(q), v.shape[-1])
    for part, values in zip(scores.split(block, -1), v.split(block), strict=True):
        higher = torch.maximum(top, part.amax(-1, keepdim=True))
        weights, shrink = (part - higher).exp2(), (top - higher).exp2()
        total = total * shrink + weights.sum(-1, keepdim=True)
        out, top = out * shrink + weights.to(v.dtype).float() @ values.float(), higher
    return (out / total).to(q.dtype)


def paged_decode(query, key_cache, value_cache, block_tables, seq_lens, slopes, fault=None):
    out, group, size = torch.empty_like(query), query.shape[1] // key_cache.shape[2], key_cache.shape[1]
    for i, h in itertools.product(*map(range, query.shape[:2])):
        length = int(seq_lens[i])
        if fault == "a full last page is lost" and length % size == 0 and length > size:
            length -= size
        shared = h % key_cache.shape[2] if fault == "the wrong shared head" else h // group
        k, v = (x[block_tables[i].long(), :, shared].flatten(0, 1)[:length] for x in (key_cache, value_cache))
        out[i, h] = flash(query[i, h, None], k, v, slopes[h] * (torch.arange(length) - length + 1))
    return out


def varlen_prefill(q, k, v, offsets, sinks, fault=None):
    out, group = torch.empty_like(q), q.shape[1] // k.shape[1]
    for (start, stop), h in itertools.product(itertools.pairwise(offsets.tolist()), range(q.shape[1])):
        if start < stop:
            edge = 2 if fault == "one key past the causal edge" else 1
            causal = torch.full((stop - start, stop - start), -math.inf).triu(edge)
            sink = sinks[h].float() / (LOG2E if fault == "a sink left in base e" else 1)
            rows = slice(start, stop)
            out[rows, h] = flash(q[rows, h], k[rows, h // group], v[rows, h // group], causal, sink)
    return out


def int4_reference(x, packed, scales, zeros):
    """Eight codes to a word, along K, with a scale and a zero point for each group."""
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    codes = torch.bitwise_right_shift(packed[:, None, :], shifts[None, :, None]).flatten(0, 1) & 0xF
    group = len(codes) // len(scales)
    weight = (codes - zeros.repeat_interleave(group, 0)).to(x.dtype) * scales.repeat_interleave(group, 0)
    return x @ weight


def int4_product(x, packed, scales, zeros, fault=None):
    total, group = torch.zeros(len(x), packed.shape[1]), 8 * len(packed) // len(scales)
    for word, nibble in itertools.product(range(len(packed)), range(8)):
        k = 8 * word + nibble
        code = packed[word] >> 4 * nibble
        code = code if fault == "a signed top nibble" and nibble == 7 else code & 15
        at = min((k + (fault == "a scale that changes one term early")) // group, len(scales) - 1)
        total += x[:, k, None].float() * ((code - zeros[k // group]).to(x.dtype) * scales[at]).float()
    return total.to(x.dtype)


def per_token_int8_reference(x):
    scale = x.float().abs().amax(dim=-1, keepdim=True).clamp(min=1e-10) / 127
    return torch.round(x.float() / scale).clamp(-128, 127).to(torch.int8), scale


def per_token_int8(x, fault=None):
    peak = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).float().clamp(min=1e-10)
    scaled = x.float() * (127 / peak)
    scaled = scaled.bfloat16().float() if fault == "a rounding through bfloat16" else scaled
    return (scaled if fault == "truncation" else scaled.round()).to(torch.int8), peak * (1 / 127)


def mxfp8_reference(x):
    blocks = x.float().reshape(len(x), -1, 32)
    exponent = torch.floor(torch.log2(blocks.abs().amax(-1, keepdim=True))) - 8
    codes = (blocks / torch.exp2(exponent)).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.reshape(x.shape), (exponent + 127).to(torch.uint8).squeeze(-1)


def mxfp8(x, fault=None):
    """It takes the exponent from the bits of the greatest element."""
    blocks = x.float().reshape(len(x), -1, 32)
    peak = blocks[..., : 31 if fault == "the last element is not in the maximum" else 32].abs().amax(-1)
    biased = (peak.view(torch.int32) >> 23) - 8
    scaled = blocks * ((254 - biased) << 23).view(torch.float32)[..., None]
    scaled = scaled.bfloat16().float() if fault == "a rounding through bfloat16" else scaled
    return scaled.clamp(-448, 448).to(torch.float8_e4m3fn).reshape(x.shape), biased.to(torch.uint8)


def _expert(x, up, down):
    gate, value = (x @ up.T).chunk(2, -1)
    return (F.silu(gate) * value) @ down.T


def moe_by_masks_reference(x, router, up, down):
    weights, ids = torch.topk(torch.softmax(x @ router.T, dim=-1, dtype=torch.float32), 2)
    weights = weights / weights.sum(-1, keepdim=True)
    copies, ids = x.view(len(x), 1, -1).repeat(1, 2, 1).reshape(2 * len(x), -1), ids.view(-1)
    out = torch.zeros_like(copies)
    for expert in range(len(up)):
        mask = ids == expert
        if mask.sum():
            out[mask] = _expert(copies[mask], up[expert], down[expert])
    return (out.view(len(x), 2, -1) * weights[..., None].to(x.dtype)).sum(1)


def moe_by_indices_reference(x, router, up, down):
    weights, ids = torch.topk(F.softmax(F.linear(x, router), dim=1, dtype=torch.float), 2, dim=-1)
    weights /= weights.sum(dim=-1, keepdim=True)
    out, routed = torch.zeros_like(x), F.one_hot(ids, num_classes=len(up)).permute(2, 1, 0)
    for expert in range(len(up)):
        slot, token = torch.where(routed[expert])
        shares = _expert(x[None, token].reshape(-1, x.shape[1]), up[expert], down[expert])
        out.index_add_(0, token, (shares * weights[token, slot, None]).to(x.dtype))
    return out


def moe(x, router, up, down, fault=None):
    """Token by token, in float32. It prefers the later expert in a tie."""
    probabilities = (x.float() @ router.float().T).softmax(-1)
    weights, ids = probabilities.flip(-1).sort(dim=-1, descending=True, stable=True)
    weights, ids = weights[:, :2], len(up) - 1 - ids[:, :2]
    weights = (
        weights if fault == "weights that are not normalised" else weights / weights.sum(-1, keepdim=True)
    )
    out = torch.zeros(x.shape)
    for token, slot in itertools.product(range(len(x)), range(2)):
        expert = ids[token, slot]
        if fault != "an expert's capacity drops tokens" or (ids[:token] == expert).sum() < 12:
            out[token] += weights[token, slot] * _expert(
                x[token].float(), up[expert].float(), down[expert].float()
            )
    return out.to(x.dtype)


def adamw_reference(p, grad, mean, square, step):
    step += 1
    p.mul_(1 - 1e-2 * 0.1)
    mean.lerp_(grad, 1 - 0.9)
    square.mul_(0.95).addcmul_(grad, grad, value=1 - 0.95)
    root = (square.sqrt() / math.sqrt(1 - 0.95 ** step.item())).add_(1e-3)
    return p.addcdiv_(mean, root, value=-1e-2 / (1 - 0.9 ** step.item())), mean, square


def adamw(p, grad, mean, square, step, fault=None):
    count = int(step) + (fault != "a stale count of steps")
    mean, square = 0.9 * mean + 0.1 * grad, 0.95 * square + 0.05 * grad * grad
    unbiased = square / (1 - 0.95**count)
    root = (unbiased + 1e-3).sqrt() if fault == "epsilon under the root" else unbiased.sqrt() + 1e-3
    return p - 1e-2 * (mean / (1 - 0.9**count) / root + 0.1 * p), mean, square
