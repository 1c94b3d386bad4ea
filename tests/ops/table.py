"""One row for each primitive. The tests in test_primitives.py read it, and fail if a row is missing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import mpmath
import numpy as np

import pybounds as pb
from pybounds.graph.description import describe, node
from pybounds.ops.regrouping.polynomials import regrouped
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import detach


@dataclass(frozen=True)
class Row:
    spec: Callable
    """Builds a description that has the primitive in it."""
    exact: Callable
    """The same result, from NumPy arrays of mpmath numbers."""
    inputs: list
    """For each argument, a shape to fill with normal values, or a function of a generator."""
    no_gradient: str = ""
    """Why the gradient is not compared with central differences, if it is not."""
    degree: float = np.inf
    """Of the result, as a polynomial in the first argument."""
    declared: dict = field(default_factory=dict)

    def draw(self, seed=0, dtype=np.float32):
        rng = np.random.default_rng(seed)
        drawn = [each(rng) if callable(each) else rng.standard_normal(each) for each in self.inputs]
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in drawn]


def each(function):
    return np.vectorize(function, otypes=[object])


exp, log, sqrt, tanh, erf = map(each, (mpmath.exp, mpmath.log, mpmath.sqrt, mpmath.tanh, mpmath.erf))
MATRIX = (5, 7)


def positive(rng):
    return rng.uniform(0.1, 4, MATRIX)


def classes(rng):
    return np.array([0, 6, -100, 3, 3])


def softmax(x):
    return exp(x) / exp(x).sum(-1, keepdims=True)


def logsumexp(x):
    return log(exp(x).sum(-1))


def cross_entropy(x, target):
    losses = [logsumexp(x)[i] - 0.875 * x[i, t] - 0.125 * x[i].mean() for i, t in enumerate(target) if t >= 0]
    return np.array(sum(losses) / len(losses))


def scores(q, k):
    """Causal, with two query heads for each key head, and a scale of a half."""
    return np.where(np.tri(q.shape[-2], k.shape[-2]) > 0, q @ k.repeat(2, 0).mT / 2, mpmath.ninf)


def attention(q, k, v, **options):
    return pb.attention(q, k, v, causal=True, scale=0.5, **options)


def attention_gradients(q, k, v, grad):
    p, shares = softmax(scores(q, k)), grad @ v.repeat(2, 0).mT
    ds = p * (shares - (p * shares).sum(-1, keepdims=True)) / 2
    return ds @ k.repeat(2, 0), (ds.mT @ q).sum(0), (p.mT @ grad).sum(0)


def attention_probabilities(q, k, v):
    """Only case files hold this step, and the next."""
    lse = attention(q, k, v, return_lse=True)[1]
    return node(
        "attention_probabilities", [q, k, replace(lse, params={**lse.params, "saved": True})], **lse.params
    )


def attention_correction(q, k, v, grad):
    net = (attention_probabilities(q, k, v) * abs(pb.matmul(grad, describe(v).mT))).sum(-1)
    return node("attention_correction", [q, k, v, grad, net], **attention(q, k, v).params, saved=None)


def normalised(x, centred):
    x = x - x.mean(-1, keepdims=True) * centred
    scale = 1 / sqrt((x * x).mean(-1, keepdims=True) + 0.125)
    return x * scale, scale


def norm_gradient(x, weight, grad, centred):
    (y, scale), h = normalised(x, centred), grad * weight
    return scale * (h - h.mean(-1, keepdims=True) * centred - y * (h * y).mean(-1, keepdims=True))


def taps(out_shape, weight_shape):
    """The index of each output, weight and input that meet, with a stride of 2 and no padding."""
    for n, o, *at in np.ndindex(out_shape):
        for c, *tap in np.ndindex(weight_shape[1:]):
            yield (n, o, *at), (o, c, *tap), (n, c, *(2 * a + t for a, t in zip(at, tap, strict=True)))


def convolutions(rank):
    shapes = out, weight, x = [(2, 3, *[2] * rank), (3, 2, *[3] * rank), (2, 2, *[5] * rank)]

    def row(name, result, first, second, **options):
        def exact(a, b):
            total = np.zeros(shapes[result], object)
            for index in taps(out, weight):
                total[index[result]] += a[index[first]] * b[index[second]]
            return total

        def spec(a, b):
            return getattr(pb, name)(a, b, stride=2, **options)

        reason = "It is a gradient itself." if "grad" in name else ""
        return {name: Row(spec, exact, [shapes[first], shapes[second]], reason, degree=1)}

    return (
        row(f"conv{rank}d", 0, 2, 1)
        | row(f"conv_transpose{rank}d", 2, 0, 1)
        | row(f"conv{rank}d_grad_input", 2, 0, 1, input_shape=x)
        | row(f"conv{rank}d_grad_weight", 1, 0, 2, weight_shape=weight)
    )


def q8_blocks(rng):
    scales = rng.uniform(0.01, 0.1, (3, 1)).astype("<f2").view(np.uint8)
    return np.concatenate([scales, rng.integers(0, 256, (3, 32), np.uint8)], axis=1)


def q8_values(blocks):
    return blocks[:, :2].copy().view("<f2").astype(float) * blocks[:, 2:].view(np.int8)


def rope(x, cos, sin):
    a, b = x[:, :3], x[:, 3:]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=1)


def function(spec, exact, inputs=MATRIX):
    return Row(spec, each(exact), [inputs])


def same(formula, inputs, **options):
    """A formula that NumPy's arrays and descriptions both understand."""
    return Row(lambda *xs: formula(*map(describe, xs)), formula, inputs, **options)


def gradient_of(spec, place=0):
    return lambda *arrays: pb.vjp(spec)(*arrays)[place]


def gelu_tanh(x):
    return x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))) / 2


def loss_gradient(x, target, grad):
    counted = (target >= 0)[:, None]
    return (softmax(x) - (np.arange(7) == target[:, None])) * counted * grad / int(counted.sum())


def states(a, b, h):
    return np.array([h := a_t * h + b_t for a_t, b_t in zip(a, b, strict=True)])


def targets(rng):
    return rng.integers(0, 5, 9)


def scatter(reduce, combine, **options):
    def exact(x, index, updates):
        result = x.copy()
        for at, row in zip(index, updates, strict=True):
            result[at] = combine(result[at], row)
        return result

    def spec(x, index, updates):
        return pb.scatter(x, [index], updates, reduce)

    return Row(spec, exact, [MATRIX, targets, (9, 7)], **options)


def regrouped_scan(g, x, y):
    total = pb.recurrence(pb.exp(-abs(describe(g))), x, 0) * y - y
    return regrouped(total, pb.Arithmetic(regroup=True))


HEADS = [(2, 5, 4), (1, 6, 4), (1, 6, 3)]
BACKWARD = "It occurs only in a gradient."
SINGLE = {"acc": "float32"}
"""For a bound that is a difference, which in float64 is mostly the slack of its own evaluation."""
STEP = "It is a step function."

ROWS = {
    "add": same(lambda x, y: x + y, [MATRIX, (7,)], degree=1),
    "subtract": same(lambda x, y: x - y, [MATRIX, (5, 1)], degree=1),
    "multiply": same(lambda x, y: x * x * y, [MATRIX, (7,)], degree=2),
    "divide": same(lambda x, y: x / y, [(7,), positive], degree=1),
    "negative": same(lambda x: -x, [MATRIX], degree=1),
    "abs": same(abs, [MATRIX]),
    "maximum": Row(pb.maximum, np.maximum, [MATRIX, (7,)]),
    "minimum": Row(pb.minimum, np.minimum, [MATRIX, (7,)]),
    "comparison": same(lambda x, y: x < y, [MATRIX, (7,)], no_gradient=STEP),
    "where": Row(
        lambda x, y: pb.where(describe(y) > 0, x, y),
        lambda x, y: np.where(y > 0, x, y),
        [MATRIX, (7,)],
        degree=1,
    ),
    "either": Row(
        lambda x, y: either(describe(x) * y * 3, describe(x) * 3 * y),
        lambda x, y: 3 * x * y,
        [MATRIX, (7,)],
        degree=1,
    ),
    "cast": Row(lambda x: pb.cast(x, "bfloat16"), lambda x: x, [MATRIX], degree=1),
    "reshape": same(lambda x: x.reshape(7, 5), [MATRIX], degree=1),
    "transpose": same(lambda x: x.transpose(2, 0, 1), [(2, 3, 4)], degree=1),
    "broadcast_to": Row(
        lambda x: pb.broadcast_to(x, (3, 5, 7)), lambda x: np.broadcast_to(x, (3, 5, 7)), [(5, 1)], degree=1
    ),
    "concatenate": Row(
        lambda *xs: pb.concatenate(xs, 1), lambda *xs: np.concatenate(xs, 1), [MATRIX, (5, 2)], degree=1
    ),
    "detach": Row(lambda x: detach(describe(x)), lambda x: x, [MATRIX], "It stops the gradient.", degree=1),
    "slice": same(lambda x: x[1:4, ::-2], [MATRIX], degree=1),
    "take": same(lambda x, at: x[at], [MATRIX, lambda rng: rng.integers(-5, 5, (2, 4))], degree=1),
    "matmul": Row(pb.matmul, lambda a, b, bias: a @ b + bias, [(2, 5, 9), (9, 4), (4,)], degree=1),
    "scaled_matmul": Row(
        pb.scaled_matmul,
        lambda a, b, s, t: (a * s) @ (b * t),
        [MATRIX, (7, 4), (5, 1), (1, 4)],
        "Its operands are codes.",
        degree=1,
    ),
    "sum": same(lambda x: x.sum((0, 2)), [(3, 4, 5)], degree=1),
    "mean": same(lambda x: x.mean(-1), [MATRIX], degree=1),
    "max": same(lambda x: x.max(0), [MATRIX]),
    "min": same(lambda x: x.min(1, keepdims=True), [MATRIX]),
    "cumsum": Row(pb.cumsum, lambda x: x.cumsum(-1), [MATRIX], degree=1),
    "cumprod": Row(pb.cumprod, lambda x: x.cumprod(-1), [MATRIX]),
    "prod": Row(lambda x: pb.prod(x, 1), lambda x: x.prod(1), [MATRIX]),
    **convolutions(1),
    **convolutions(2),
    **convolutions(3),
    "recurrence": Row(
        lambda a, b, h: pb.recurrence(a, b, 0, initial=h), states, [MATRIX, MATRIX, (7,)], declared=SINGLE
    ),
    "logcumsumexp": Row(pb.logcumsumexp, lambda x: x + log(exp(x).cumsum(-1) / exp(x)), [MATRIX]),
    **dict.fromkeys(
        ["regrouped", "regroup_factor", "log_decay"],
        Row(
            regrouped_scan,
            lambda g, x, y: states(exp(-abs(g)), x, 0) * y - y,
            [MATRIX, MATRIX, (7,)],
            "Only the judge builds it.",
            declared=SINGLE,
        ),
    ),
    "sort": Row(lambda x: pb.topk(x, 3).values, lambda x: np.sort(x)[:, :-4:-1], [MATRIX]),
    "argsort": Row(lambda x: pb.argsort(x, 0), lambda x: np.argsort(x, 0), [MATRIX], STEP),
    "label": Row(
        lambda x: pb.max_pool2d_indices(x, (5, 1)),
        lambda x: (7 * x.argmax(0) + np.arange(7))[None],
        [MATRIX],
        STEP,
    ),
    "scatter_add": scatter("sum", np.add, degree=1),
    "scatter_multiply": scatter("prod", np.multiply),
    "scatter_pick": scatter("max", np.maximum),
    "round": Row(lambda x: pb.round(describe(x) * 16), each(lambda x: mpmath.nint(16 * x)), [MATRIX]),
    "power": same(lambda x, y: x**y, [positive, (7,)]),
    "erfc": Row(pb.erfc, each(mpmath.erfc), [MATRIX], declared={"profile": "nvidia-sm80"}),
    "unpack": Row(
        lambda words: pb.unpack(words, "uint4", 0),
        lambda words: np.stack([words & 15, words >> 4], 1).reshape(10, 7).astype(float),
        [lambda rng: rng.integers(0, 256, MATRIX, np.uint8)],
        "It takes bytes.",
    ),
    "exp": function(pb.exp, mpmath.exp),
    "floor": Row(lambda x: pb.floor(describe(x) * 64), each(lambda x: mpmath.floor(64 * x)), [MATRIX]),
    "exp2": function(pb.exp2, lambda x: 2**x),
    "expm1": function(pb.expm1, mpmath.expm1),
    "log": function(pb.log, mpmath.log, positive),
    "log1p": function(pb.log1p, mpmath.log1p, positive),
    "sqrt": function(pb.sqrt, mpmath.sqrt, positive),
    "rsqrt": function(pb.rsqrt, lambda x: 1 / mpmath.sqrt(x), positive),
    "reciprocal": function(pb.reciprocal, lambda x: 1 / x, positive),
    "sin": function(pb.sin, mpmath.sin),
    "cos": function(pb.cos, mpmath.cos),
    "erf": function(pb.erf, mpmath.erf),
    "tanh": function(pb.tanh, mpmath.tanh),
    "sigmoid": function(pb.sigmoid, mpmath.sigmoid),
    "silu": function(pb.silu, lambda x: x * mpmath.sigmoid(x)),
    "gelu": function(pb.gelu, lambda x: x * mpmath.ncdf(x)),
    "gelu_tanh": function(lambda x: pb.gelu(x, "tanh"), gelu_tanh),
    "softplus": function(pb.softplus, lambda x: mpmath.log1p(mpmath.exp(x))),
    "softmax": Row(pb.softmax, softmax, [MATRIX]),
    "log_softmax": Row(pb.log_softmax, lambda x: log(softmax(x)), [MATRIX]),
    "logsumexp": Row(pb.logsumexp, logsumexp, [MATRIX]),
    "cross_entropy": Row(
        lambda x, target: pb.cross_entropy(x, target, label_smoothing=0.125), cross_entropy, [MATRIX, classes]
    ),
    **dict.fromkeys(
        ["labels", "factor"],
        Row(gradient_of(pb.cross_entropy), loss_gradient, [MATRIX, classes, ()], BACKWARD),
    ),
    "unless_overflow": Row(
        gradient_of(pb.softmax),
        lambda x, grad: softmax(x) * (grad - (softmax(x) * grad).sum(-1, keepdims=True)),
        [MATRIX, MATRIX],
        BACKWARD,
    ),
    "rms_norm": Row(
        lambda x, w: pb.rms_norm(x, w, eps=0.125), lambda x, w: normalised(x, 0)[0] * w, [MATRIX, (7,)]
    ),
    "layer_norm": Row(
        lambda x, w, b: pb.layer_norm(x, w, b, eps=0.125),
        lambda x, w, b: normalised(x, 1)[0] * w + b,
        [MATRIX, (7,), (7,)],
    ),
    "rms_norm_gradient": Row(
        gradient_of(lambda x, w: pb.rms_norm(x, w, eps=0.125)),
        lambda *arrays: norm_gradient(*arrays, 0),
        [MATRIX, (7,), MATRIX],
        BACKWARD,
    ),
    "layer_norm_gradient": Row(
        gradient_of(lambda x, w: pb.layer_norm(x, w, eps=0.125)),
        lambda *arrays: norm_gradient(*arrays, 1),
        [MATRIX, (7,), MATRIX],
        BACKWARD,
    ),
    "attention": Row(attention, lambda q, k, v: softmax(scores(q, k)) @ v.repeat(2, 0), HEADS),
    "attention_lse": Row(
        lambda *qkv: attention(*qkv, return_lse=True)[1], lambda q, k, v: logsumexp(scores(q, k)), HEADS
    ),
    "attention_gradient": Row(
        lambda *arrays: pb.concatenate([x.reshape(-1) for x in pb.vjp(attention)(*arrays)]),
        lambda *arrays: np.concatenate([x.ravel() for x in attention_gradients(*arrays)]),
        [*HEADS, (2, 5, 3)],
        BACKWARD,
    ),
    "attention_correction": Row(
        attention_correction,
        lambda q, k, v, grad: (softmax(scores(q, k)) @ v.repeat(2, 0) * grad).sum(-1),
        [*HEADS, (2, 5, 3)],
        BACKWARD,
    ),
    "attention_probabilities": Row(
        attention_probabilities, lambda q, k, v: softmax(scores(q, k)), HEADS, BACKWARD
    ),
    "rope": Row(lambda *arrays: pb.rope(*arrays, pairing="half"), rope, [(5, 6), (5, 3), (5, 3)], degree=1),
    "dequantize": Row(
        lambda blocks: pb.dequantize(blocks, "Q8_0"), q8_values, [q8_blocks], "It takes bytes."
    ),
    "quantize": Row(
        lambda x: pb.quantize(describe(x) * 16, "int8"), each(lambda x: mpmath.nint(16 * x)), [MATRIX], STEP
    ),
}
