"""FlashAttention, forward and backward, in NumPy. It shares no code with the op that judges it.

Each step is a method, so that a variant or a fault overrides one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
F32 = np.float32


def rounded(x: Array, dtype: Any) -> Array:
    return x.astype(dtype).astype(F32)


@dataclass(frozen=True)
class Flash:
    causal: bool = False
    window: int | None = None
    softcap: float | None = None
    scale: float | None = None
    bottom_right: bool = False
    block: int = 16
    splits: int = 1

    def __call__(self, q: Array, k: Array, v: Array, mask: Array = None) -> Array:
        return self.with_lse(q, k, v, mask)[0]

    def with_lse(self, q: Array, k: Array, v: Array, mask: Array = None) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            scores, values = self.scores(q, k, mask), self.operand(self.shared(v, q.shape[1]))
            shares = np.array_split(self.order(k.shape[2]), self.splits)
            parts = [self.online(scores, values, keys, q.dtype) for keys in shares]
            out, lse = parts[0] if self.splits == 1 else self.merge(*map(np.stack, zip(*parts, strict=True)))
            return self.store(out, q.dtype), lse[..., 0]

    def operand(self, x: Array) -> Array:
        return x.astype(F32)

    def shared(self, x: Array, heads: int) -> Array:
        return np.repeat(x, heads // x.shape[1], axis=1)

    def order(self, keys: int) -> Array:
        return np.arange(keys)

    def seen(self, behind: Array) -> Array:
        """`behind` is how far a key lies before the query."""
        if self.window:
            return (behind >= 0) & (behind < self.window)
        return (behind >= 0) | (not self.causal)

    def factor(self, q: Array) -> Array:
        return F32(q.shape[-1] ** -0.5 if self.scale is None else self.scale)

    def logits(self, q: Array, k: Array) -> Array:
        found = self.operand(q) @ self.operand(self.shared(k, q.shape[1])).swapaxes(-1, -2) * self.factor(q)
        return F32(self.softcap) * np.tanh(found / F32(self.softcap)) if self.softcap else found

    def scores(self, q: Array, k: Array, mask: Array) -> Array:
        found, queries, keys = self.logits(q, k), q.shape[2], k.shape[2]
        seen = self.seen(np.arange(queries)[:, None] + self.bottom_right * (keys - queries) - np.arange(keys))
        if mask is not None and mask.dtype == bool:
            seen = seen & mask
        elif mask is not None:
            found = found + mask.astype(F32)
        return np.where(seen, found, F32(-np.inf))

    def online(self, scores: Array, values: Array, keys: Array, dtype: Any) -> tuple[Array, Array]:
        top = np.full((*scores.shape[:-1], 1), -np.inf, F32)
        total, weighted = np.zeros_like(top), np.zeros((*scores.shape[:-1], values.shape[-1]), F32)
        for start in range(0, len(keys), self.block):
            block = keys[start : start + self.block]
            before, top = top, self.raised(top, scores[..., block].max(-1, keepdims=True))
            shift = self.shift(top)
            weights, factor = self.exp(scores[..., block] - shift), np.exp(before - shift)
            total = self.add_total(total, factor, weights, dtype)
            weighted = self.add_weighted(weighted, factor, rounded(weights, dtype) @ values[..., block, :])
        return self.divide(weighted, total), self.shift(top) + np.log(total)

    def raised(self, top: Array, greatest: Array) -> Array:
        return np.maximum(top, greatest)

    def shift(self, top: Array) -> Array:
        return np.where(top == -np.inf, F32(0), top)

    def exp(self, x: Array) -> Array:
        return np.exp(x)

    def add_total(self, total: Array, factor: Array, weights: Array, dtype: Any) -> Array:
        return total * factor + weights.sum(-1, keepdims=True)

    def add_weighted(self, weighted: Array, factor: Array, block: Array) -> Array:
        return weighted * factor + block

    def divide(self, weighted: Array, total: Array) -> Array:
        return weighted * np.where(total == 0, F32(0), 1 / total)

    def merge(self, outs: Array, lses: Array) -> tuple[Array, Array]:
        top = self.shift(lses.max(0))
        lse = top + np.log(np.exp(lses - top).sum(0))
        return (outs * np.exp(lses - self.shift(lse))).sum(0), lse

    def store(self, out: Array, dtype: Any) -> Array:
        return out.astype(dtype)

    def backward(self, q: Array, k: Array, v: Array, grad: Array) -> tuple[Array, Array, Array]:
        out, lse = self.with_lse(q, k, v)
        dtype, heads = q.dtype, q.shape[1]
        with np.errstate(all="ignore"):
            p, grad = np.exp(self.scores(q, k, None) - self.shift(lse[..., None])), self.upstream(grad)
            ds = p * (
                grad @ self.operand(self.shared(v, heads)).swapaxes(-1, -2) - self.correction(out, grad)
            )
            ds = rounded(ds * self.cap_slope(q, k), dtype)
            dq = ds @ self.operand(self.shared(k, heads)) * self.factor(q)
            dk = rounded(ds.swapaxes(-1, -2) @ self.operand(q) * self.factor(q), dtype)
            dv = rounded(rounded(p, dtype).swapaxes(-1, -2) @ grad, dtype)
            dk, dv = (x.reshape(len(x), k.shape[1], -1, *x.shape[2:]) for x in (dk, dv))
            return dq.astype(dtype), self.over_group(dk).astype(dtype), dv.sum(2).astype(dtype)

    def upstream(self, grad: Array) -> Array:
        return grad.astype(F32)

    def correction(self, out: Array, grad: Array) -> Array:
        return (out.astype(F32) * grad).sum(-1, keepdims=True)

    def cap_slope(self, q: Array, k: Array) -> Array:
        return 1 - (self.logits(q, k) / F32(self.softcap)) ** 2 if self.softcap else F32(1)

    def over_group(self, dk: Array) -> Array:
        return dk.sum(2)
