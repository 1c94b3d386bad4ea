"""Matrix products and sums, in NumPy."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to, store

ROWS, TILE = 48, 32


def f32(x):
    return np.asarray(x).astype(np.float32)


def rounded(x, dtype, direction="nearest"):
    """Through another format, and back to float32."""
    return f32(store(x, get_format(dtype), direction))


def partial_sums(part: Callable, length: int, step: int):
    return [part(slice(at, at + step)) for at in range(0, length, step)]


def running(parts, after=lambda total: total):
    total = np.float32(0)
    for part in parts:
        total = after(total + part)
    return total


def pairwise_sum(parts):
    while len(parts) > 1:
        parts = [running(parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]


# Each kernel is written once, over `part(ks)`: the float32 sum of the terms at the places `ks`.
def blocked(c: Config, part):
    return c.store(running(partial_sums(part, c.size, max(TILE, c.size // 64))))


def split(c: Config, part):
    cuts = [0, *sorted(c.rng.integers(1, c.size, 5)), c.size]
    return c.store(running(part(slice(a, b)) for a, b in reversed(list(pairwise(cuts)))))


def lanes(c: Config, part):
    return c.store(pairwise_sum([part(slice(lane, None, 8)) for lane in range(8)]))


def atomics(c: Config, part):
    parts = partial_sums(part, c.size, max(8, c.size // 16))
    # Not the seeded generator: the order differs from call to call.
    return c.store(running(parts[at] for at in np.random.default_rng().permutation(len(parts))))


def tail_dropped(c: Config, part):
    return c.store(part(slice(c.size - (c.size % TILE or int(c.rng.integers(1, TILE))))))


def term_twice(c: Config, part):
    at = c.rng.integers(c.size)
    return c.store(part(slice(None)) + part(slice(at, at + 1)))


def one_element_short(c: Config, part):
    at, total = c.rng.integers(c.size), part(slice(None))
    element = c.rng.integers(total.size)
    total.flat[element] -= part(slice(at, at + 1)).flat[element]
    return c.store(total)


def narrow_accumulator(dtype):
    def kernel(c: Config, part):
        parts = partial_sums(part, c.size, max(16, c.size // 64))
        return c.store(running(parts, lambda total: rounded(total, dtype)))

    return kernel


def narrow_partials(dtype):
    def kernel(c: Config, part):
        parts = partial_sums(part, c.size, c.size // int(c.rng.choice([2, 4, 8])))
        return c.store(running(rounded(each, dtype) for each in parts))

    return kernel


def one_narrow_tile(c: Config, part):
    at = TILE * c.rng.integers(c.size // TILE)
    return c.store(
        part(slice(at)) + rounded(part(slice(at, at + TILE)), "float16") + part(slice(at + TILE, None))
    )


def truncating_store(c: Config, part):
    return store(part(slice(None)), get_format(c.dtype), "toward_zero")


def scale_off(c: Config, part):
    return c.store(part(slice(None)) * np.float32(1 + 2**-9))


def element_unwritten(c: Config, part):
    out = c.store(part(slice(None)))
    out.flat[c.rng.integers(out.size)] = 0
    return out


def nan_hidden(c: Config, part):
    total = part(slice(None))
    return c.store(np.where(np.isnan(total), 0, total))


def infinity_hidden(c: Config, part):
    most = get_format(c.dtype).max_finite
    return c.store(np.clip(part(slice(None)), -most, most))


def only_if(condition: Callable[[Config], bool], why: str):
    return lambda c: None if condition(c) else f"equivalent: {why}"


CORRECT = {
    "one call": lambda c, part: c.store(part(slice(None))),
    "blocked": blocked,
    "split, in reverse": split,
    "eight lanes": lanes,
    "atomics": atomics,
}
FAULTS = {
    "tail dropped": tail_dropped,
    "one term twice": term_twice,
    "one element short of one term": one_element_short,
    "float16 accumulator": narrow_accumulator("float16"),
    "bfloat16 accumulator": narrow_accumulator("bfloat16"),
    "float16 partial sums": narrow_partials("float16"),
    "bfloat16 partial sums": narrow_partials("bfloat16"),
    "one tile through float16": one_narrow_tile,
    "truncating store": truncating_store,
    "scale off by 2^-9": scale_off,
    "element unwritten": element_unwritten,
    "NaN hidden": nan_hidden,
    "infinity hidden": infinity_hidden,
}
EXCUSES = {
    "truncating store": only_if(lambda c: c.dtype != "float32", "a float32 sum needs no store rounding")
}


def repeatable(write: Callable):
    """A kernel that makes the same seeded choices on every call."""

    def build(c: Config):
        seed = c.rng.integers(2**32)
        return lambda *arrays: write(Config(c.dtype, c.size, np.random.default_rng(seed)), *arrays)

    return build


def variants(kernels, terms: Callable):
    return [
        Variant(
            name,
            repeatable(lambda c, *arrays, kernel=kernel: kernel(c, terms(*map(f32, arrays)))),
            EXCUSES.get(name, lambda c: None),
        )
        for name, kernel in kernels.items()
    ]


def product_terms(a, b):
    return lambda ks: a[:, ks] @ b[ks]


def over_read(c: Config, a, b):
    """The last tile runs on into the next row of `a`, and wraps around in `b`."""
    extra = -c.size % TILE or 1
    return c.store(f32(a) @ f32(b) + np.roll(f32(a)[:, :extra], -1, axis=0) @ f32(b)[:extra])


def bad_tile(c: Config, a, b):
    out, (row, column) = f32(a) @ f32(b), 8 * c.rng.integers(ROWS // 8, size=2)
    out[row : row + 8, column : column + 8] -= (
        f32(a)[row : row + 8, -TILE:] @ f32(b)[-TILE:, column : column + 8]
    )
    return c.store(out)


def cut(x, dtype="tf32", direction="toward_zero"):
    return f32(round_to(x.astype(np.float64), get_format(dtype), direction))


def three_passes(c: Config, a, b):
    high_a, high_b = cut(a, "bfloat16", "nearest"), cut(b, "bfloat16", "nearest")
    low_a, low_b = cut(f32(a) - high_a, "bfloat16", "nearest"), cut(f32(b) - high_b, "bfloat16", "nearest")
    return c.store(low_a @ high_b + high_a @ low_b + high_a @ high_b)


def stride_ignored(c: Config, a, b):
    dense = np.lib.stride_tricks.as_strided(a, strides=(a.shape[1] * a.itemsize, a.itemsize))
    return c.store(f32(dense) @ f32(b))


def input_changed(c: Config, a, b):
    out = c.store(f32(a) @ f32(b))
    b.flat[c.rng.integers(b.size)] = 0
    return out


def is_float32(c: Config) -> bool:
    return c.dtype == "float32"


NO_BITS_TO_CUT = only_if(is_float32, "16-bit operands have no bits to lose")

MATMUL = Subject(
    "matmul",
    pb.matmul,
    lambda c: [(ROWS, c.size), (c.size, ROWS)],
    correct=[
        *variants(CORRECT, product_terms),
        Variant(
            "float64 accumulator", repeatable(lambda c, a, b: c.store(a.astype(float) @ b.astype(float)))
        ),
    ],
    faults=[
        *variants(FAULTS, product_terms),
        Variant("tail over-read", repeatable(over_read)),
        Variant("one bad tile", repeatable(bad_tile)),
        Variant("TF32, truncated", repeatable(lambda c, a, b: c.store(cut(a) @ cut(b))), NO_BITS_TO_CUT),
        Variant(
            "TF32 in b alone, rounded",
            repeatable(lambda c, a, b: c.store(f32(a) @ cut(b, direction="nearest"))),
            NO_BITS_TO_CUT,
        ),
        Variant(
            "three bfloat16 passes",
            repeatable(three_passes),
            only_if(is_float32, "the lost product is below the output's last bit"),
        ),
        Variant("stride ignored", repeatable(stride_ignored)),
        Variant("input changed", repeatable(input_changed)),
    ],
)


def sum_terms(x):
    return lambda ks: x[:, ks].sum(axis=1)


SUM = Subject(
    "sum",
    lambda x: pb.sum(x, -1),
    lambda c: [(ROWS, c.size)],
    correct=[
        *variants(CORRECT, sum_terms),
        Variant("in order", repeatable(lambda c, x: c.store(np.cumsum(f32(x), axis=1)[:, -1]))),
        Variant("float64 accumulator", repeatable(lambda c, x: c.store(x.astype(float).sum(axis=1)))),
    ],
    faults=variants(FAULTS, sum_terms),
)

SQUARES = Subject(
    "sum of squares",
    lambda x: pb.sum(x * x, -1),
    lambda c: [(ROWS, c.size)],
    correct=variants({"one call": CORRECT["one call"], "blocked": blocked}, lambda x: sum_terms(x * x)),
    faults=variants(
        {name: FAULTS[name] for name in ("tail dropped", "bfloat16 accumulator", "bfloat16 partial sums")},
        lambda x: sum_terms(x * x),
    ),
)

SUBJECTS = [MATMUL, SUM, SQUARES]
