"""Recurrences as references loop over them, and kernels that take them by chunks."""

import torch
import torch.nn.functional as F


def selective_scan_reference(u, delta, A, B, C, D, z):
    dtype, u, delta = u.dtype, u.float(), F.softplus(delta.float())
    decay = torch.exp(torch.einsum("bdl,dn->bdln", delta, A))
    driven = torch.einsum("bdl,bnl,bdl->bdln", delta, B.float(), u)
    state, ys = A.new_zeros(len(u), *A.shape), []
    for i in range(u.shape[2]):
        state = decay[:, :, i] * state + driven[:, :, i]
        ys.append(torch.einsum("bdn,bn->bd", state, C[:, :, i].float()))
    y = torch.stack(ys, dim=2) + u * D[:, None]
    return (y * F.silu(z.float())).to(dtype)


def selective_scan(u, delta, A, B, C, D, z, fault=None, chunk=16):
    """A parallel scan within each chunk, and a state that is carried between them."""
    delta = F.softplus(delta.float())
    gates = (delta[..., None] * A[:, None]).exp()
    terms = (delta * u.float())[..., None] * B.float().mT[:, None]
    state, states = 0, []
    for a, b in zip(gates.split(chunk, 2), terms.split(chunk, 2), strict=True):
        for shift in (2**level for level in range(chunk.bit_length() - 1) if 2**level < a.shape[2]):
            b = b + a * F.pad(b, (0, 0, shift, -shift))
            a = a * F.pad(a, (0, 0, shift, -shift), value=1)
        states.append(b + a * state)
        state = states[-1][:, :, -2 if fault == "a stale state is carried" else -1, None]
        state = state.bfloat16() if fault == "the state is carried in bfloat16" else state
    y = (torch.cat(states, 2) * C.float().mT[:, None]).sum(-1) + u.float() * D[:, None]
    return (y * F.silu(z.float())).to(u.dtype)


def gated_linear_attention_reference(q, k, v, gk):
    dtype, (q, k, v, gk) = q.dtype, (x.transpose(1, 2).float() for x in (q, k, v, gk))
    out, state = torch.zeros_like(v), q.new_zeros(*q.shape[:2], q.shape[-1], v.shape[-1])
    for i in range(q.shape[2]):
        state = state * gk[:, :, i].exp()[..., None] + k[:, :, i][..., None] * v[:, :, i][..., None, :]
        out[:, :, i] = ((q[:, :, i] * q.shape[-1] ** -0.5)[..., None] * state).sum(-2)
    return out.transpose(1, 2).to(dtype), state


def gated_linear_attention(q, k, v, gk, fault=None, chunk=8):
    """Attention within each chunk, with the gates summed as logarithms, and a state between them."""
    dtype, (q, k, v, gk) = q.dtype, (x.transpose(1, 2).float() for x in (q, k, v, gk))
    outs, state = [], q.new_zeros(*q.shape[:2], q.shape[-1], v.shape[-1])
    for qc, kc, vc, gc in zip(*(x.split(chunk, 2) for x in (q * q.shape[-1] ** -0.5, k, v, gk)), strict=True):
        g = gc.cumsum(2)
        scores = (
            qc[:, :, :, None] * kc[:, :, None] * (g[:, :, :, None] - g[:, :, None]).clamp(max=0).exp()
        ).sum(-1)
        outs.append((qc * g.exp()) @ state + scores.tril(-1 if fault == "no diagonal" else 0) @ vc)
        decay = g[:, :, -2 if fault == "the last gate of a chunk is lost" else -1]
        state = state * decay.exp()[..., None] + (kc * (g[:, :, -1:] - g).exp()).mT @ vc
    return torch.cat(outs, 2).transpose(1, 2).to(dtype), state


def scan_inputs(dtype, length=48, width=8, states=4):
    (u, delta, z), (B, C) = (
        torch.randn(3, 1, width, length).to(dtype),
        torch.randn(2, 1, states, length).to(dtype),
    )
    return u, delta - 2, -torch.rand(width, states), B, C, torch.randn(width), z


def attention_inputs(dtype, length=32):
    q, k, v, gates = torch.randn(4, 1, length, 2, 8)
    return q.to(dtype), k.to(dtype), v.to(dtype), (F.logsigmoid(gates) / 4).to(dtype)
