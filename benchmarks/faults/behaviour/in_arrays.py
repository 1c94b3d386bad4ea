"""Kernels in NumPy and torch. Those that overrun do it for real, through `as_strided`."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import as_strided

import pybounds as pb
from benchmarks.faults.behaviour.twins import Twins, collect

TWINS: list[Twins] = []
in_numpy, in_torch = collect(TWINS, "NumPy"), collect(TWINS, "torch")
PRODUCT = [(8, 64), (64, 16)]
DENSE = {"layout": "contiguous"}


def row_sums(x):
    return pb.sum(x, -1)


@in_numpy(
    "Out of bounds", pb.relu, [(300,), pb.Input((300,), role="out")], "wrote outside .* past its end", **DENSE
)
def whole_block_stored(faulty, rng):
    block = 2 ** int(rng.integers(3, 12))

    def kernel(x, out):
        padded = np.pad(x, (0, -len(x) % block * faulty))
        as_strided(out, padded.shape)[:] = np.maximum(padded, 0)

    return kernel


@in_torch("Out of bounds", row_sums, [(6, 50)], "reads out of bounds.* before the start of x", **DENSE)
def halo_read_and_weighted_by_zero(faulty, rng):
    halo = int(rng.integers(1, 9)) * faulty

    def kernel(x):
        before = x.as_strided((halo,), (1,), x.storage_offset() - halo)
        return x.sum(-1) + (0 * before).sum()

    return kernel


@in_torch("Uninitialised memory", pb.matmul, PRODUCT, "reads uninitialised memory.* its own torch.empty")
def zero_times_a_fresh_output(faulty, rng):
    return lambda a, b: a @ b + 0 * (torch.empty if faulty else torch.zeros)(len(a), b.shape[1])


@in_numpy("Uninitialised memory", pb.relu, [(6, 50)], "its own numpy.empty.* never writes")
def zeros_never_written(faulty, rng):
    def kernel(x):
        out = (np.empty if faulty else np.zeros)(x.shape, x.dtype)
        np.copyto(out, x, where=~(x <= 0))
        return out

    return kernel


def decode(q, k, v, length):
    return F.scaled_dot_product_attention(
        q, k, v, (torch.arange(k.shape[2]) < length[:, None])[:, None, None]
    )


DECODE = {"q": (2, 1, 1, 8), "k": (2, 1, 96, 8), "v": (2, 1, 96, 8), "length": pb.Input((2,), lengths=96)}


@in_torch("Unused slots", pb.from_torch(decode), DECODE, "unused elements of v,", poison_unused=True)
def stale_cache_entry_times_a_zero_weight(faulty, rng):
    def kernel(q, k, v, length):
        live = (torch.arange(k.shape[2]) < length[:, None])[:, None, :, None]
        return decode(q, k.where(live, 0), v if faulty else v.where(live, 0), length)

    return kernel


@in_numpy(
    "Unused slots", lambda x: pb.sum(x[:, :50], -1), [(6, 64)], "unused elements of x,", specials="report"
)
def row_padding_times_a_zero_mask(faulty, rng):
    return lambda x: (x * (np.arange(64) < 50) if faulty else x[:, :50]).sum(-1)


def capped_loss(x, target):
    return F.cross_entropy(30 * torch.tanh(x / 30), target)


@in_torch("Unused slots", pb.from_torch(capped_loss), [(4, 65), pb.Input((4,), "int64")], "")
def padding_lanes_after_a_soft_cap(faulty, rng):
    return lambda x, target: capped_loss(F.pad(x, (0, 63 * faulty), value=-torch.inf), target)


@in_torch("Layout", pb.matmul, [(4, 8, 16), (4, 16, 8)], "has stride 0 along axis 0")
def shortcut_for_stride_0(faulty, rng):
    which = int(rng.integers(2))

    def kernel(a, b):
        shared = faulty and (a, b)[which].stride(0) == 0
        return (a[0] @ b[0]).expand(len(a), -1, -1) if shared else a @ b

    return kernel


@in_numpy("Layout", pb.matmul, [(16, 16), (16, 16)], "one array is passed as both a and b")
def symmetric_shortcut_for_one_array(faulty, rng):
    return lambda a, b: a @ (a.T if faulty and a.ctypes.data == b.ctypes.data else b)


@in_torch("Layout", row_sums, [(6, 50)], "offsets into x pass 2")
def row_offsets_in_32_bits(faulty, rng):
    def kernel(x):
        starts = (torch.arange(len(x)) * x.stride(0)).to(torch.int32 if faulty else torch.int64)
        rows = [x.as_strided(x.shape[1:], x.stride()[1:], x.storage_offset() + int(at)) for at in starts]
        return torch.stack(rows).sum(-1)

    return kernel


@in_torch("State", pb.matmul, PRODUCT, "^stale state")
def weight_cached_by_its_address(faulty, rng):
    packed = {}

    def kernel(a, b):
        key = (b.data_ptr(), b._version, b.shape, b.stride())
        if not faulty or key not in packed:
            packed[key] = b.clone()
        return a @ packed[key]

    return kernel


@in_numpy("State", pb.matmul, PRODUCT, "^stale state.* the b of an earlier call")
def weight_cached_by_its_shape(faulty, rng):
    packed = {}
    return lambda a, b: a @ (packed.setdefault(b.shape, b.copy()) if faulty else b)


@in_numpy("State", row_sums, [(4, "N")], "^stale state.* at another shape", sizes={"N": [24, 100]})
def workspace_not_cleared_when_the_shape_shrinks(faulty, rng):
    workspace, longest = np.zeros((4, 128), np.float32), [0]

    def kernel(x):
        length = x.shape[1]
        if not faulty or length > longest[0]:
            workspace[:], longest[0] = 0, length
        workspace[:, :length] = x
        return workspace.sum(-1)

    return kernel


@in_numpy("Sizes", pb.softmax, [(4, "S")], r"from S = (65|129|257), passes", sizes={"S": [24, 500]}, tiles=8)
def wrong_in_a_band_above_a_power_of_two(faulty, rng):
    power = 2 ** int(rng.integers(6, 9))
    band = range(power + 1, power + int(rng.integers(2, power // 2)))

    def kernel(x):
        e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return e / e[:, : power if faulty and x.shape[1] in band else None].sum(-1, keepdims=True)

    return kernel


@in_numpy("Sizes", pb.matmul, [(8, 64), (64, "N")], "from N = 2, passes at 1", sizes={"N": pb.Between(1, 64)})
def branch_for_small_N(faulty, rng):
    small = range(2, int(rng.integers(3, 9)))
    return lambda a, b: a[:, :-1] @ b[:-1] if faulty and b.shape[1] in small else a @ b


@in_numpy("Sizes", pb.matmul, [("M", 16), (16, "N")], "M = 65, .* N = 33, passes", sizes=pb.Between(1, 100))
def wrong_only_when_two_sizes_are_large(faulty, rng):
    def kernel(a, b):
        out = a @ b
        out[64:, 32:] *= not faulty
        return out

    return kernel


@in_torch("Sizes", pb.from_torch(decode), DECODE, "wrong when length is")
def last_page_exactly_full(faulty, rng):
    page = int(rng.choice([16, 32, 48]))
    return lambda q, k, v, n: decode(q, k, v, n - page * (faulty & (n % page == 0) & (n > page)))


@in_numpy(
    "Batch variance",
    pb.matmul,
    [("M", 64), (64, 4)],
    r"not invariant in M: .* size of the batch, between M = (63|127|255) and",
    sizes={"M": pb.Between(1, 300)},
    invariant="M",
    dtype="bfloat16",
)
def fewer_lanes_for_a_large_batch(faulty, rng):
    rows = 2 ** int(rng.integers(6, 9))

    def kernel(a, b):
        lanes = 2 if faulty and len(a) >= rows else 8
        terms = a.astype(np.float32)[:, :, None] * b.astype(np.float32)
        parts = np.cumsum(terms.reshape(len(a), lanes, -1, b.shape[1]), 2)[:, :, -1]
        return np.cumsum(parts, 1)[:, -1].astype(a.dtype)

    return kernel


@in_numpy("Races", pb.matmul, PRODUCT, "^intermittent")
def a_lost_update_in_one_call_of_500(faulty, rng):
    def kernel(a, b):
        out = a @ b
        if faulty and rng.random() < 1 / 500:
            out[-1] = a[-1, :32] @ b[:32]
        return out

    return kernel


def packed_product(x, words, scale, shifts=(0, 4, 8, 12, 16, 20, 24, 28)):
    codes = (words[:, None] >> torch.tensor(shifts, dtype=torch.int32)[:, None]) & 15
    return x @ ((codes.flatten(0, 1) - 8).to(scale.dtype) * scale)


@in_torch("Integers", pb.from_torch(packed_product), [(4, 64), pb.Input((8, 8), "int32"), (1, 8)], "")
def high_half_of_each_word_ignored(faulty, rng):
    return (
        (lambda *arrays: packed_product(*arrays, (0, 4, 8, 12, 12, 12, 12, 12))) if faulty else packed_product
    )


@in_numpy("Narrow ranges", pb.exp, [(8,)], "")
def exp_wrong_in_a_narrow_range(faulty, rng):
    def kernel(x):
        right = np.exp(x.astype(np.float64)).astype(np.float32)
        return np.where(faulty & (x > -88.72) & (x < -88.03), np.float32(1e-30), right)

    return kernel
