"""Convolutions and their gradients, in NumPy. The size is the number of channels that a sum runs over."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from benchmarks.faults.products import f32, pairwise_sum, rounded, running

GROUPS, OTHERS, BATCH, IMAGE, KERNEL = 2, 4, 2, (9, 8), (3, 3)


@dataclass(frozen=True)
class Walk:
    """The index arithmetic of a kernel. Each fault of geometry changes one field."""

    stride: tuple[int, int] = (2, 1)
    padding: tuple[int, int] = (1, 2)
    dilation: tuple[int, int] = (1, 2)
    flipped: bool = False
    outside: str = "zero"
    """What a read beyond the image gives: `zero`, the nearest `edge`, or the `flat` array's next element."""
    partners: tuple[int, ...] = (0, 1)
    """For each group of outputs, the group of inputs."""

    def reads(self, tap):
        """For each output place, the flat place in the image that `tap` reads, and whether it reads one."""
        rows, columns = (
            np.arange(out) * stride + (size - 1 - at if self.flipped else at) * dilation - pad
            for out, stride, size, at, dilation, pad in zip(
                OUT, self.stride, KERNEL, tap, self.dilation, self.padding, strict=True
            )
        )
        if self.outside == "edge":
            rows, columns = rows.clip(0, IMAGE[0] - 1), columns.clip(0, IMAGE[1] - 1)
        flat = rows[:, None] * IMAGE[1] + columns
        inside = (flat >= 0) & (flat < IMAGE[0] * IMAGE[1])
        if self.outside != "flat":
            inside &= (columns >= 0) & (columns < IMAGE[1])
        return np.where(inside, flat, 0).ravel(), inside.ravel()


RIGHT, OUT = Walk(), (5, 8)
OPTIONS = {"stride": RIGHT.stride, "padding": RIGHT.padding, "dilation": RIGHT.dilation, "groups": GROUPS}
TAPS = list(itertools.product(*map(range, KERNEL)))


def by_group(images):
    return images.reshape(BATCH, GROUPS, images.shape[1] // GROUPS, -1)


def at_tap(weight, tap):
    return weight[:, :, *tap].reshape(GROUPS, -1, weight.shape[1])


def window(walk, x, tap):
    places, inside = walk.reads(tap)
    return np.where(inside, by_group(x)[:, walk.partners][..., places], 0)


# Each pass gives the parts of its sums, which a kernel then adds up.
def forward_parts(walk, x, weight, bias):
    parts = [(at_tap(weight, tap) @ window(walk, x, tap)).reshape(BATCH, -1, *OUT) for tap in TAPS]
    return [*parts, np.broadcast_to(bias[:, None, None], parts[0].shape)]


def input_parts(walk, grad, weight):
    parts = []
    for tap in TAPS:
        places, inside = walk.reads(tap)
        columns = (at_tap(weight, tap).mT @ by_group(grad))[:, walk.partners]
        part = np.zeros((*columns.shape[:3], IMAGE[0] * IMAGE[1]), columns.dtype)
        np.add.at(part, (..., places[inside]), columns[..., inside])
        parts.append(part.reshape(BATCH, -1, *IMAGE))
    return parts


def weight_parts(walk, grad, x):
    by_tap = np.stack([by_group(grad) @ window(walk, x, tap).mT for tap in TAPS], axis=-1)
    return list(by_tap.reshape(BATCH, grad.shape[1], -1, *KERNEL))


def kernel(parts, walk=RIGHT, read=lambda c, arrays: arrays, add=running, finish=Config.store):
    def build(c: Config):
        # A fault keeps its position from call to call.
        state = c.rng.integers(2**32)

        def run(*arrays):
            fixed = replace(c, rng=np.random.default_rng(state))
            with np.errstate(all="ignore"):
                return finish(fixed, add(parts(walk, *read(fixed, [f32(x) for x in arrays]))))

        return run

    return build


def first_loses(axis):
    """One index along an axis of the first operand is skipped."""

    def read(c, arrays):
        arrays[0][(slice(None),) * axis + (c.rng.integers(arrays[0].shape[axis]),)] = 0
        return arrays

    return read


def one_weight_lost(c, arrays):
    arrays[1].flat[c.rng.integers(arrays[1].size)] = 0
    return arrays


def cut_to_tf32(c, arrays):
    return [*(rounded(x, "tf32") for x in arrays[:2]), *arrays[2:]]


def narrow(dtype):
    return partial(running, after=lambda total: rounded(total, dtype))


def tf32_excuse(c: Config):
    return None if c.dtype == "float32" else "equivalent: TF32 holds 16-bit operands"


def subject(name, spec, parts, inputs, *more):
    with_ = partial(kernel, parts)
    geometry = {
        "padding off by one": {"padding": (1, 1)},
        "padding of the other axis": {"padding": RIGHT.padding[::-1]},
        "edge repeated in the padding": {"outside": "edge"},
        "row ends not checked": {"outside": "flat"},
        "dilation ignored": {"dilation": (1, 1)},
        "stride ignored": {"stride": (1, 1)},
        "kernel flipped": {"flipped": True},
        "every group reads the first": {"partners": (0, 0)},
        "groups swapped": {"partners": (1, 0)},
    }
    correct = [
        Variant("part by part", with_()),
        Variant("in reverse", with_(add=lambda each: running(each[::-1]))),
        Variant("pairwise", with_(add=pairwise_sum)),
        Variant("in float64", with_(read=lambda c, arrays: [x.astype(np.float64) for x in arrays])),
        Variant("TF32, declared", with_(read=cut_to_tf32), options={"operands": "tf32"}),
    ]
    faults = [
        *(Variant(label, with_(replace(RIGHT, **change))) for label, change in geometry.items()),
        Variant("a channel lost", with_(read=first_loses(1))),
        Variant("a column lost", with_(read=first_loses(3))),
        Variant("silent TF32", with_(read=cut_to_tf32), tf32_excuse),
        Variant("a float16 accumulator", with_(add=narrow("float16"))),
        Variant("a bfloat16 accumulator", with_(add=narrow("bfloat16"))),
        Variant("a scale off by 2^-9", with_(finish=lambda c, y: c.store(y * np.float32(1 + 2**-9)))),
        *more,
    ]
    return Subject(name, spec, inputs, correct, faults, sizes=(1, 3, 32, 260), quick_size=3)


def _forward_inputs(c: Config):
    return [(BATCH, GROUPS * c.size, *IMAGE), (GROUPS * OTHERS, c.size, *KERNEL), (GROUPS * OTHERS,)]


def _bias_twice(parts):
    return running([*parts, parts[-1]])


SUBJECTS = [
    subject(
        "conv2d",
        partial(pb.conv2d, **OPTIONS),
        forward_parts,
        _forward_inputs,
        Variant("one weight lost", kernel(forward_parts, read=one_weight_lost)),
        Variant("the bias added twice", kernel(forward_parts, add=_bias_twice)),
    ),
    subject(
        "conv2d_grad_input",
        partial(pb.conv2d_grad_input, input_shape=(BATCH, GROUPS * OTHERS, *IMAGE), **OPTIONS),
        input_parts,
        lambda c: [(BATCH, GROUPS * c.size, *OUT), (GROUPS * c.size, OTHERS, *KERNEL)],
        Variant("one weight lost", kernel(input_parts, read=one_weight_lost)),
    ),
    subject(
        "conv2d_grad_weight",
        lambda grad, x: pb.conv2d_grad_weight(
            grad, x, weight_shape=(GROUPS * OTHERS, x.shape[1] // GROUPS, *KERNEL), **OPTIONS
        ),
        weight_parts,
        lambda c: [(BATCH, GROUPS * OTHERS, *OUT), (BATCH, GROUPS * c.size, *IMAGE)],
        Variant("an image lost", kernel(weight_parts, read=first_loses(0))),
    ),
]
