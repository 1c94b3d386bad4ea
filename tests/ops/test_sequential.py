"""`order="sequential"`: the replay against Lean's NF folds, and against exact rational kernels."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pybounds as pb
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from tests.enclosures import enclose, rationals, rounded, share_used
from tests.lean import run_lean


def lean_tensor(name, array):
    """A Lean function from `Index` to the elements of a 4-D array, each with no error."""
    _, channels, rows, columns = array.shape
    place = f"((i.outer * {channels} + i.channel) * {rows} + i.row) * {columns} + i.column"
    # Lean reads a string far faster than a list of numerals.
    entries = " ".join(str(Fraction(float(x)) * 2**60) for x in array.ravel())
    table = f'def {name}s : List Rat := ("{entries}".splitOn " ").map (mkRat ·.toInt! (2 ^ 60))'
    return f"{table}\ndef {name} (i : Index) : Budgeted Rat := .exact {name}s[{place}]!"


@pytest.mark.parametrize(("dtype", "padding"), [("float16", 0), ("float32", 1)])
def test_the_replay_follows_leans_folds_of_a_convolution_and_its_gradients(dtype, padding):
    random = np.random.default_rng(0)
    options = {"stride": (2, 1), "padding": (padding, 0), "dilation": (1, 2), "groups": 2}
    shapes = (2, 4, 5, 5), (4, 2, 3, 2), (1, 4, 1, 1), (2, 4, 2 + padding, 3)
    x, weight, bias, grad = arrays = [random.normal(size=shape).astype(dtype) for shape in shapes]
    described = {
        "conv2d{} c x w (fun n => b ⟨0, n, 0, 0⟩)": pb.conv2d(x, weight, bias.ravel(), **options),
        "conv2dGradInput{} c g w": pb.conv2d_grad_input(grad, weight, input_shape=x.shape, **options),
        "conv2dGradWeight{} c g x": pb.conv2d_grad_weight(grad, x, weight_shape=weight.shape, **options),
        "conv2dGradBias{} c g": pb.conv2d_grad_bias(grad),
    }
    source = [*map(lean_tensor, "xwbg", arrays), f"def nf : NF Rat := Format.{dtype}.nf"]
    source.append(f"def c : Conv2d := ⟨2, 2, 2, 2, ⟨5, 3, 2, {padding}, {padding}, 1⟩, ⟨5, 2, 1, 0, 0, 2⟩⟩")
    positions = ["c.outputShape.all", "c.inputShape.all", "c.weightShape.all", "(List.range 4)"]
    for call, every in zip(described, positions, strict=True):
        values = f"{every}.map fun i => (nf.{call.format('Point')} i).value"
        source += [f"#eval IO.println ({each})" for each in (values, f"nf.{call.format('BoundTensor')}")]
    lines = run_lean("\n".join(source), ["PyBounds.Bounds.Convolution.Fold"])
    printed = [np.array([float(Fraction(x)) for x in line.strip("[]").split(",")]) for line in lines]

    for description, kernel, proved in zip(described.values(), printed[::2], printed[1::2], strict=True):
        declared = {"acc": dtype, "order": "sequential"}
        pb.assert_close(kernel.reshape(description.shape).astype(dtype), description, **declared)
        budget, any_order = (enclose(description, **each)[1].ravel() for each in (declared, {"acc": dtype}))
        # NF knows the kernel's partial sums, and the replay only their neighbourhood. NF also charges
        # for adding padding, and for rounding the first term of a plain sum.
        ratio = budget[proved > 0] / proved[proved > 0]
        assert ratio.max() < 1.5
        assert np.median(ratio) == pytest.approx(1, abs=0.25 if padding else 0.02)
        assert padding or np.all(budget >= np.minimum(proved, any_order))


def fold(terms, step):
    total = rationals(np.zeros(terms.shape[:-1]))
    for at in range(terms.shape[-1]):
        total = step(total + step(terms[..., at]))
    return total


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    acc=st.sampled_from(["bfloat16", "float16", "float32", "float64"]),
    length=st.integers(1, 40),
    directed=st.booleans(),
    ftz=st.booleans(),
    scale=st.sampled_from([0, 0.45, 0.5]),
    error=st.sampled_from([0, 0, 2**-9]),
    products=st.booleans(),
)
def test_no_kernel_that_adds_in_order_leaves_the_budget(
    seed, acc, length, directed, ftz, scale, error, products
):
    random, format = np.random.default_rng(seed), get_format(acc)
    exponent = int(format.min_exponent * scale * (1 if products else 2))
    a, b = (
        round_to(np.ldexp(random.normal(size=shape), exponent + random.integers(-3, 3, shape)), format)
        * (random.random(shape) < 0.9)
        for shape in [(3, length), (length,)]
    )
    given_a = pb.tensor(a, error=error * abs(a))
    held = rationals(a) * (1 + Fraction(error))
    description, terms = (
        (pb.matmul(given_a, b), held * rationals(b)) if products else (pb.sum(given_a, 1), held)
    )
    declared = {"acc": acc, "ftz": ftz, "rounding": "any" if directed else "nearest", "order": "sequential"}
    for width in (format, get_format("float64")):
        to_integer = math.floor if directed else round
        computed = fold(terms, lambda x: rounded(x, width, to_integer, flush=ftz))  # noqa: B023
        assert share_used(computed, description, **declared) <= 1


def test_a_kernel_that_always_rounds_one_way_uses_all_of_the_budget():
    x = np.array([1, *[2**-24] * 3000], np.float32)
    assert share_used(Fraction(1), pb.sum(x), order="sequential") > 0.999
    terms = np.array([1, *[2**-24 * (1 + 2**-20)] * 3000], np.float32)
    assert share_used(Fraction(1 + 3000 * 2**-23), pb.matmul(terms, x * 0 + 1), order="sequential") > 0.999


def test_the_declared_order_catches_what_any_order_admits():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(np.float32) for shape in [(8, 4096), (4096, 8)])
    out = np.cumsum(a[:, None, :] * b.T, axis=-1)[..., -1]
    report = pb.compare(out, pb.matmul(a, b), order="sequential")
    assert report and "PyBounds.fold_in_order" in report.theorems
    out[3, 5] += 0.05
    assert pb.compare(out, pb.matmul(a, b), estimate=False)
    assert pb.compare(out, pb.matmul(a, b), order="sequential").verdict == "mismatch"


def test_a_long_sum_is_replayed_across_stretches():
    x = np.random.default_rng(0).normal(size=600_000).astype(np.float32)
    pb.assert_close(np.cumsum(x)[-1] + np.float32(0), pb.sum(x), order="sequential")
    exact = np.cumsum(x, dtype=np.float64)
    half_ulps = np.spacing(abs(exact).astype(np.float32)).sum(dtype=np.float64) / 2
    assert enclose(pb.sum(x), order="sequential")[1] == pytest.approx(half_ulps, rel=0.05)


def test_exact_sums_and_special_values_are_kept():
    x = np.array([[1, 2, 3], [1, np.inf, 1], [np.nan, 1, 1]], np.float32)
    value, budget = enclose(pb.matmul(x, np.ones(3, np.float32)), order="sequential")
    np.testing.assert_array_equal(value, [6, np.inf, np.nan])
    assert not budget.any()


def test_partial_sums_contradict_the_order():
    with pytest.raises(pb.Refusal, match="one running sum"):
        enclose(pb.sum(np.ones(3, np.float32)), order="sequential", partials="float16")
