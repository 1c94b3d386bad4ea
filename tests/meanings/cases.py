"""The small descriptions, and the declarations, under which the rules are watched."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import ml_dtypes
import numpy as np

import pybounds as pb
from pybounds.arithmetic import machine, outward
from pybounds.graph.description import describe
from pybounds.graph.evaluator import Evaluation
from pybounds.ops.regrouping.polynomials import regrouped
from pybounds.ops.selection.spec import either
from tests.meanings.recording import Use, recorded
from tests.ops.table import MATRIX, ROWS


@dataclass(frozen=True)
class Setting:
    dtype: type
    declared: dict
    blurred: bool = False
    """The inputs carry errors."""
    signed: bool = True
    coarse: bool = False
    """Each step outward is made so long that no other slack can hide one in the wrong direction."""

    @property
    def sharp(self):
        """Whether the variables must be close. With mixed signs, errors that move one way may cancel."""
        return not (self.coarse or (self.blurred and self.signed))


# Float64 inputs make the checker's own arithmetic round, so that a missing outward step shows.
_WIDE = {"profile": "ieee", "acc": "float64", "rounding": "any"}
SETTINGS = {
    "float64": Setting(np.float64, _WIDE),
    "blurred": Setting(np.float64, _WIDE, blurred=True),
    "blurred and positive": Setting(np.float64, _WIDE, blurred=True, signed=False),
    "coarse": Setting(np.float64, _WIDE, blurred=True, coarse=True),
    "gpu": Setting(
        ml_dtypes.bfloat16, {"profile": "nvidia-sm90", "math": "fast", "intermediates": "bfloat16"}
    ),
    "flushing": Setting(np.float16, {"profile": "ieee", "ftz": True, "partials": "float16"}),
}
_USUAL = tuple(SETTINGS)
_FAST = {"profile": "nvidia-sm90", "math": "fast"}
SETTINGS |= {
    "fast and blurred": Setting(np.float32, _FAST, blurred=True),
    "fast and coarse": Setting(np.float32, _FAST, blurred=True, coarse=True),
    "half and coarse": Setting(np.float16, _FAST, coarse=True),
}


@dataclass(frozen=True)
class Case:
    spec: Callable
    inputs: list
    """For each argument, a shape to fill with normal values, or a function of a generator."""
    declared: dict = field(default_factory=dict)
    settings: tuple[str, ...] = _USUAL
    converts_tables: bool = False
    """Also watch the accuracy tables being converted, which is otherwise done once in a process."""
    thresholds: dict = field(default_factory=dict)
    """Other values for them, so that a small case takes the shortcut of a large one."""

    def evaluation(self, setting: Setting) -> Evaluation:
        rng = np.random.default_rng(0)

        def argument(each):
            x = np.asarray(each(rng) if callable(each) else rng.standard_normal(each))
            if x.dtype.kind != "f":
                return x
            x = x if setting.signed else np.where(np.isfinite(x), abs(x), x)
            error = rng.random(x.shape) * 2.0**-12 * np.where(np.isfinite(x), abs(x), 0)
            x = x.astype(setting.dtype)
            return pb.tensor(x, error=error) if setting.blurred else x

        declared = pb.Arithmetic(**setting.declared | self.declared)
        evaluation = Evaluation(self.spec(*map(argument, self.inputs)), declared)
        evaluation.allow_roughness()
        return evaluation


def _convolutions(rank):
    """Grouped, strided and padded, which the table's rows are not."""
    x, weight, out = (1, 2, *[1] * (rank - 1), 4), (2, 1, *[1] * (rank - 1), 3), (1, 2, *[1] * (rank - 1), 2)
    options = {"stride": 2, "padding": (*[0] * (rank - 1), 1), "groups": 2}

    def case(name, inputs, **more):
        def spec(*arrays):
            return getattr(pb, name)(*arrays, **options, **more)

        return {name: Case(spec, inputs, settings=("gpu", "blurred and positive"))}

    return (
        case(f"conv{rank}d", [x, weight, (2,)])
        | case(f"conv_transpose{rank}d", [out, weight])
        | case(f"conv{rank}d_grad_input", [out, weight], input_shape=x)
        | case(f"conv{rank}d_grad_weight", [out, x], weight_shape=weight)
    )


def _full(value, *shape):
    return lambda _: np.full(shape, value)


def _sparse(*shape):
    return lambda rng: rng.standard_normal(shape) * (rng.random(shape) < 0.6)


def _tiny(*shape):
    """Some are subnormal in float16."""
    return lambda rng: rng.standard_normal(shape) * 2.0 ** rng.integers(-20, 0, shape)


def _whole(*shape):
    return lambda rng: rng.integers(-9, 9, shape) / 4


def _masked(*shape):
    return lambda rng: np.where(np.tri(*shape, 1) > 0, 3 * rng.standard_normal(shape), -np.inf)


def _huge(*shape):
    """Sums of their products come near the end of float64's range."""
    return lambda rng: rng.standard_normal(shape) * 2.0**510


def _far(rng):
    """Some keys are past the cutoff, in float64 too."""
    return rng.standard_normal((3, 5)) - [0, 0, 30, 900, 1000]


def _near_ties(rng):
    return 1 + rng.integers(0, 8, (3, 5)) * 2.0**-13


def _q4_blocks(rng):
    scales = rng.uniform(0.01, 0.1, (1, 2)).astype("<f2").view(np.uint8)
    return np.concatenate([scales, rng.integers(0, 256, (1, 16), np.uint8)], axis=1)


def _smaller(name, inputs):
    """Three rows are enough where all the inputs have the table's usual shapes."""
    usual = all(each in (MATRIX, MATRIX[1:]) for each in inputs) and name not in ("reshape", "label")
    return [(3, MATRIX[1]) if each == MATRIX else each for each in inputs] if usual else inputs


def _gradients(spec):
    return lambda *arrays: pb.concatenate([x.reshape(-1) for x in pb.vjp(spec)(*arrays)])


_HEAD = [(3, 2), (4, 2), (4, 2)]
_GROUP = [(2, 2, 2), (1, 3, 2), (1, 3, 2)]
_FLOAT64 = ("float64", "blurred", "blurred and positive", "coarse")
_BY_NORMS = {"rules.sums.rough._LARGE_ON_HOST": 0, "rules.sums.rough._LEAST_SIDE": 0}
_SEQUENTIAL = {"order": "sequential"}

CASES = {name: Case(row.spec, _smaller(name, row.inputs)) for name, row in ROWS.items()} | {
    **_convolutions(1),
    **_convolutions(2),
    **_convolutions(3),
    "sigmoid": Case(pb.sigmoid, [(12,)], converts_tables=True),
    "gelu, of many": Case(
        pb.gelu,
        [(12,)],
        {"profile": "cpu", "rounding": "nearest"},
        ("float64",),
        thresholds={"ops.functions.activations._LARGE": 0, "ops.functions.activations._LOOSER": 2},
    ),
    "matmul, by norms": Case(
        pb.matmul,
        [lambda rng: rng.uniform(1, 2, (2, 5)), lambda rng: rng.uniform(-2, -1, (5, 3))],
        settings=("float64", "blurred"),
        thresholds=_BY_NORMS,
    ),
    "exp, far from zero": Case(pb.exp, [lambda rng: rng.uniform(300, 600, 12)], settings=("blurred",)),
    "exp, with a slope": Case(pb.exp, [(12,)], settings=("fast and blurred", "fast and coarse")),
    "cast, beside a power of two": Case(
        lambda x: pb.cast(x, "bfloat16"), [_full(1.0, 2)], settings=("fast and coarse",)
    ),
    "where, in doubt": Case(lambda x, y: pb.where(describe(y) > y, x, y), [(12,), (12,)], settings=_FLOAT64),
    "either, far apart": Case(
        lambda x, y: either(describe(x), describe(y)), [(12,), (12,)], settings=_FLOAT64
    ),
    "cross_entropy, of three": Case(
        pb.cross_entropy, [(3, 2), lambda _: np.zeros(3, int)], settings=_FLOAT64[:3]
    ),
    "log_softmax, with only far errors": Case(
        pb.log_softmax,
        [lambda rng: rng.uniform(-2000, -900, (16, 2)) * [0, 1]],
        settings=("blurred", "coarse"),
    ),
    "matmul, by norms that are attained": Case(
        pb.matmul, [_full(1.1, 2, 5), _full(1.1, 5, 2)], settings=("coarse",), thresholds=_BY_NORMS
    ),
    "scaled_matmul, of subnormals": Case(
        lambda *xs: pb.scaled_matmul(*xs, block=2),
        [
            lambda _: np.array([[1e-6, 1e-6], [3, 3]]),
            (2, 2),
            _full(0.3, 2, 1),
            _full(0.3, 1, 2),
            _full(0.0, 2),
        ],
        settings=("half and coarse",),
    ),
    "dequantize, rearranged": Case(
        lambda blocks: pb.dequantize(blocks, "Q4_1"), [_q4_blocks], {"intermediates": "bfloat16"}, ("coarse",)
    ),
    **{
        f"{name}, near overflow": Case(
            ROWS[name].spec,
            [lambda rng: rng.standard_normal((2, 4)) * 2.0**64, *[(4,)] * more],
            settings=("fast and blurred",),
        )
        for name, more in [("rms_norm", 1), ("layer_norm", 2)]
    },
    "rms_norm, of short products": Case(
        ROWS["rms_norm"].spec, [(2, 7), (7,)], settings=("fast and blurred",)
    ),
    "layer_norm, of one sign": Case(
        ROWS["layer_norm"].spec, [lambda rng: rng.random((2, 5)), (5,), (5,)], settings=("coarse",)
    ),
    "attention, with each key measured": Case(pb.attention, [(6, 3), (1, 3), (1, 1)], settings=("float64",)),
    "gelu, near overflow": Case(
        pb.gelu, [lambda rng: rng.uniform(1e4, 3e4, 4)], {"intermediates": "float16"}, ("blurred",)
    ),
    "erfc": Case(pb.erfc, [(12,)], {"profile": "nvidia-sm80"}),
    "negative": Case(lambda x: -describe(x), [_tiny(12)]),
    "add, of a constant": Case(lambda x: describe(x) + 0.1, [(4,)]),
    "add, of wider operands": Case(
        lambda x, y: describe(x) + y, [(4,), (4,)], {"acc": "float32"}, ("blurred",)
    ),
    "divide, exactly": Case(lambda x: describe(x) / 4, [(4,)]),
    "matmul": Case(pb.matmul, [_sparse(3, 6), _sparse(6, 3), _sparse(3)]),
    "matmul, of subnormals": Case(
        pb.matmul, [_tiny(2, 6), (6, 2)], {"profile": "nvidia-sm80"}, ("flushing",)
    ),
    "matmul, with promotion": Case(pb.matmul, [(2, 9), (9, 2)], {"depth": 2, "promote_every": 4}),
    "matmul, exactly": Case(pb.matmul, [_whole(2, 4), _whole(4, 2)]),
    "matmul, near overflow": Case(pb.matmul, [_huge(3, 4), _huge(4, 3)], settings=_FLOAT64),
    "matmul, in order": Case(pb.matmul, [_sparse(2, 5), (5, 2)], _SEQUENTIAL, _FLOAT64),
    "scaled_matmul": Case(lambda *xs: pb.scaled_matmul(*xs, block=2), [(3, 4), (4, 3), (3, 2), (2, 3), (3,)]),
    "sum": Case(lambda x: describe(x).sum(-1), [_sparse(5, 7)]),
    "sum, exactly": Case(lambda x: describe(x).sum(-1), [_whole(3, 5)]),
    "sum, in order": Case(lambda x: describe(x).sum(-1), [_sparse(3, 5)], _SEQUENTIAL, (*_FLOAT64, "gpu")),
    "mean, exactly": Case(lambda x: describe(x).mean(-1), [_whole(3, 4)]),
    "max": Case(lambda x: describe(x).max(-1), [_near_ties]),
    "argsort": Case(lambda x: pb.argsort(x, -1), [_near_ties]),
    "recurrence, from zero": Case(lambda a, b: pb.recurrence(a, b, 0), [(3, 2), (3, 2)], settings=_FLOAT64),
    "logcumsumexp": Case(pb.logcumsumexp, [(2, 4)]),
    "regrouped": Case(
        lambda a, b, c: regrouped(pb.matmul(a, b) * c, pb.Arithmetic(regroup=True)), [(2, 3), (3, 2), (2,)]
    ),
    "dequantize, with an offset": Case(lambda blocks: pb.dequantize(blocks, "Q4_1"), [_q4_blocks]),
    "softmax, masked": Case(pb.softmax, [_masked(4, 5)]),
    "softmax, in a narrow format": Case(pb.softmax, [(2, 9)], {"intermediates": "e2m3"}, ("blurred",)),
    "log_softmax, far down": Case(pb.log_softmax, [_far], settings=("float64", "blurred", "gpu")),
    "attention": Case(lambda *qkv: pb.attention(*qkv, causal=True), _HEAD),
    "attention, of all keys": Case(pb.attention, [(1, 2), (10, 2), (10, 2)], settings=("float64",)),
    "attention, with a cap and a bias": Case(
        lambda q, k, v, mask: pb.attention(q, k, v, mask=mask, softcap=2.0), [*_HEAD, _masked(3, 4)]
    ),
    "attention_lse": Case(lambda *qkv: pb.attention(*qkv, causal=True, return_lse=True)[1], _HEAD),
    "attention_correction": Case(ROWS["attention_correction"].spec, [*_HEAD, (3, 2)], settings=("gpu",)),
    "attention_probabilities": Case(ROWS["attention_probabilities"].spec, _HEAD, settings=("gpu",)),
    "attention_gradient": Case(
        _gradients(lambda *qkv: pb.attention(*qkv, causal=True)),
        [*_GROUP, (2, 2, 2)],
        settings=("blurred", "gpu"),
    ),
    "attention_gradient, of the log-sum-exp with a cap and a bias": Case(
        _gradients(lambda q, k, v, mask: pb.attention(q, k, v, mask=mask, softcap=2.0, return_lse=True)[1]),
        [*_GROUP, _masked(2, 3), (2, 2)],
        settings=("blurred",),
    ),
}
"""Each name starts with the op whose steps are watched. These replace or add to the table's rows."""


def _long_steps(step=2.0**-8):
    def beside(x, toward):
        return np.nextafter(x + np.where(np.isfinite(x), np.copysign(x * step, toward), 0), toward)

    return patch.multiple(outward, _ABOVE_ONE=1 + step, _BELOW_ONE=1 - step, _next=beside)


@contextmanager
def watching(name: str, setting: str) -> Iterator[list[Use]]:
    """Each use of a rule in a case. Its step can be read for as long as this lasts."""
    if CASES[name].converts_tables:
        machine._recorded.cache_clear()
    evaluation = CASES[name].evaluation(SETTINGS[setting])
    with evaluation.running():
        with ExitStack() as patches:
            for constant, value in CASES[name].thresholds.items():
                patches.enter_context(patch(f"pybounds.{constant}", value))
            if SETTINGS[setting].coarse:
                patches.enter_context(_long_steps())
            uses = recorded(evaluation, name.partition(",")[0])
        yield uses
