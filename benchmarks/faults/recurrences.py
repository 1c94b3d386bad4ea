"""A selective scan, gated linear attention and a running logsumexp. The size is the length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.norms import through

Function = Callable[..., Any]
CHUNK = 16


def stored(kernel: Function, **options: Any) -> Callable[[Config], Function]:
    """`kernel`, on float32 copies of its inputs."""
    return lambda config: (
        lambda *inputs: config.store(kernel(*(x.astype(np.float32) for x in inputs), **options))
    )


def one_by_one(a: Any, b: Any, state: str = "float32", late: bool = False) -> Any:
    states, h = np.empty_like(b), np.zeros_like(b[0])
    for t in range(len(b)):
        states[t] = h = through(a[max(t - late, 0)] * h + b[t], state)
    return states


def parallel(a: Any, b: Any) -> Any:
    a, b, span = a.copy(), b.copy(), 1
    while span < len(b):
        a[span:], b[span:] = a[span:] * a[:-span], a[span:] * b[:-span] + b[span:]
        span *= 2
    return b


def in_chunks(a: Any, b: Any, scan: Function = one_by_one, decays: Function = np.cumprod) -> Any:
    states, h = np.empty_like(b), np.zeros_like(b[0])
    for start in range(0, len(b), CHUNK):
        part = slice(start, start + CHUNK)
        states[part] = scan(a[part], b[part]) + decays(a[part], axis=0) * h
        h = states[part][-1]
    return states


def selective(scan: Function, **options: Any) -> Function:
    def kernel(x: Any, delta: Any, rates: Any, b: Any, c: Any) -> Any:
        states = scan(np.exp(delta[..., None] * rates), (delta * x)[..., None] * b[:, None], **options)
        return (states * c[:, None]).sum(-1)

    return kernel


def selective_spec(x: Any, delta: Any, rates: Any, b: Any, c: Any) -> Any:
    states = pb.recurrence(pb.exp(delta[..., None] * rates), (delta * x)[..., None] * b[:, None], 0)
    return (states * c[:, None]).sum(-1)


def chunked_gla(q: Any, k: Any, v: Any, g: Any, diagonal: int = 0, decay_state: bool = True) -> Any:
    """Within a chunk, attention with decayed queries and keys. Between chunks, a state."""
    out, state = np.empty_like(v), np.zeros((k.shape[1], v.shape[1]), v.dtype)
    for start in range(0, len(v), CHUNK):
        part = slice(start, start + CHUNK)
        logs = np.cumsum(g[part], axis=0)
        queries = q[part] * np.exp(logs)
        scores = np.tril(queries @ (k[part] * np.exp(-logs)).T, diagonal)
        out[part] = queries @ state + scores @ v[part]
        state = (
            state * np.exp(logs[-1] * decay_state)[:, None] + (k[part] * np.exp(logs[-1] - logs)).T @ v[part]
        )
    return out


def gla_spec(q: Any, k: Any, v: Any, g: Any) -> Any:
    states = pb.recurrence(pb.exp(g)[..., None], k[..., None] * v[:, None], 0)
    return (q[..., None] * states).sum(1)


def shifted_once(x: Any) -> Any:
    top = x.max(-1, keepdims=True)
    return np.log(np.cumsum(np.exp(x - top), -1)) + top


def _skipping_own(a: Any, axis: int) -> Any:
    return np.concatenate([np.ones_like(a[:1]), np.cumprod(a[:-1], axis)])


def _moderate(*shape: int) -> pb.Input:
    return pb.Input(shape, range=(-8, 8))


_SIZES: dict[str, Any] = {"sizes": (72, 1040), "quick_size": 72}
_running = partial(np.logaddexp.accumulate, axis=-1)

SUBJECTS = [
    Subject(
        "recurrence",
        partial(pb.recurrence, axis=0),
        lambda config: [pb.Input((config.size, 8), range=(-1, 1)), (config.size, 8)],
        correct=[
            Variant("one by one", stored(one_by_one)),
            Variant("parallel", stored(parallel)),
            Variant("parallel in chunks", stored(in_chunks, scan=parallel)),
        ],
        faults=[
            Variant("state in bfloat16", stored(one_by_one, state="bfloat16")),
            Variant("decay of the step before", stored(one_by_one, late=True)),
            Variant("carry skips one decay", stored(in_chunks, decays=_skipping_own)),
        ],
        **_SIZES,
    ),
    Subject(
        "selective scan",
        selective_spec,
        lambda config: [
            _moderate(config.size, 4),
            pb.Input((config.size, 4), range=(0, 1)),
            pb.Input((4, 4), range=(-4, 0)),
            *[_moderate(config.size, 4)] * 2,
        ],
        correct=[
            Variant("one by one", stored(selective(one_by_one))),
            Variant("chunked", stored(selective(in_chunks))),
        ],
        faults=[
            Variant("state in bfloat16", stored(selective(one_by_one, state="bfloat16"))),
            Variant("carry skips one decay", stored(selective(in_chunks, decays=_skipping_own))),
        ],
        **_SIZES,
    ),
    Subject(
        "gated linear attention",
        gla_spec,
        lambda config: [*[_moderate(config.size, 4)] * 3, pb.Input((config.size, 4), range=(-2, 0))],
        correct=[Variant("chunked", stored(chunked_gla))],
        faults=[
            Variant("mask drops the diagonal", stored(chunked_gla, diagonal=-1)),
            Variant("state not decayed between chunks", stored(chunked_gla, decay_state=False)),
        ],
        options={"regroup": True},
        **_SIZES,
    ),
    Subject(
        "logcumsumexp",
        pb.logcumsumexp,
        lambda config: [(4, config.size)],
        correct=[Variant("one by one", stored(_running))],
        faults=[
            Variant("shifted by the row's maximum", stored(shifted_once)),
            Variant(
                "no carry into the last terms",
                stored(lambda x: np.hstack([_running(x[:, :-8]), _running(x[:, -8:])])),
            ),
        ],
        **_SIZES,
    ),
]
