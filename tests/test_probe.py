"""What `probe` tries, how it treats a kernel, and the case files that it leaves."""

import gc
import pickle

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.graph.evaluator import Evaluator
from pybounds.judge.cases import read_case
from pybounds.probes.replay import as_stimulus
from pybounds.registry.checking import check_entry

SHAPES = [(6, 40), (40, 5)]
NAMED = [("M", "K"), ("K", "N")]


def calls_of(spec, inputs, kernel=np.matmul, **options):
    seen = []

    def spy(*arrays):
        seen.append(arrays)
        return kernel(*arrays)

    return pb.probe(spy, spec, inputs, **options), seen


def test_the_same_seed_gives_the_same_inputs():
    runs = [calls_of(pb.matmul, SHAPES, seed=seed)[1] for seed in (1, 1, 2)]
    bits = [b"".join(x.tobytes() for arrays in run for x in arrays) for run in runs]
    assert bits[0] == bits[1] != bits[2]


@pytest.mark.parametrize(
    ("dtype", "arithmetic"),
    [
        ("float32", {}),
        ("float64", {}),
        ("bfloat16", {"partials": "bfloat16"}),
        ("float16", {"acc": "float16", "profile": "nvidia-sm80"}),
        ("float32", {"operands": "tf32", "profile": "nvidia-sm90"}),
        ("e4m3fn", {"profile": "nvidia-sm90", "out_dtype": "float32"}),
        ("e5m2", {"profile": "nvidia-sm89", "out_dtype": "float16"}),
    ],
)
def test_exact_probes_have_a_bound_of_zero_and_reach_every_term(dtype, arithmetic):
    from pybounds.graph.evaluator import Evaluation
    from pybounds.probes.schedule import stimuli
    from pybounds.probes.setup import set_up

    setup = set_up(pb.matmul, [(4, 2101), (2101, 3), (3,)], dtype=dtype, **{"profile": "ieee"} | arithmetic)
    reached, names = np.zeros((4, 2101), bool), set()
    for stimulus in stimuli(setup):
        if stimulus.name.startswith(("exact", "full-width")):
            evaluation = Evaluation(setup.expected(stimulus.arrays)[0], setup.arithmetic)
            with evaluation.running():
                assert not np.any(evaluation.enclose().budget), stimulus.name
            names.add(stimulus.name)
            if stimulus.name.startswith("exact-terms"):
                reached |= (stimulus.arrays["a"] != 0) & (stimulus.arrays["b"] != 0).all(axis=1)
    assert reached.all() and {"full-width", "exact-store"} <= names


def test_sizes_at_the_edges_of_tiles_and_vectors():
    report, seen = calls_of(pb.matmul, NAMED, sizes={"M": 3, "N": 2}, tiles={"K": 16}, vector={"K": 4})
    assert report
    assert {a.shape[1] for a, _ in seen} >= {0, 1, 3, 4, 5, 15, 16, 17, 32, 33}


def test_a_tail_shows_only_at_an_edge():
    def whole_tiles(a, b):
        return a[:, : len(b) // 16 * 16] @ b[: len(b) // 16 * 16]

    sizes = {"M": 3, "N": 2, "K": 32}
    assert pb.probe(whole_tiles, pb.matmul, NAMED, sizes=sizes)
    report = pb.probe(whole_tiles, pb.matmul, NAMED, sizes=sizes, tiles={"K": 16})
    assert report.verdict == "mismatch" and "K=1," in str(report)


def test_an_empty_output_has_only_its_shape_checked():
    assert pb.probe(np.matmul, pb.matmul, NAMED, sizes={"M": [0, 3], "N": 2, "K": 4})
    assert pb.probe(np.matmul, pb.matmul, [(0, 4), (4, 2)]).verdict == "unchecked"
    assert pb.probe(lambda a, b: a, pb.matmul, [(0, 4), (4, 2)]).verdict == "structural_mismatch"


def test_a_declared_range_and_layout_limit_the_inputs():
    inputs = [pb.Input((6, 40), range=(0.5, 3), layout="column_major"), pb.Input((40, 5), range=(-1, 1))]
    report, seen = calls_of(pb.matmul, inputs, layout="contiguous")
    assert report
    for a, b in seen:
        assert a.flags.f_contiguous and b.flags.c_contiguous
        assert a.min() >= 0.5 and a.max() <= 3 and abs(b).max() <= 1


def test_a_fixed_value_is_always_passed():
    b = np.random.default_rng(0).standard_normal((40, 5), np.float32)
    report, seen = calls_of(pb.matmul, [(6, 40), pb.Input(b.shape, value=b)])
    assert report and all(np.array_equal(given, b) for _, given in seen)


def test_special_values_are_tried():
    _, seen = calls_of(pb.matmul, SHAPES)
    values = np.concatenate([a.ravel() for a, _ in seen])
    tiny = np.finfo(np.float32).tiny
    assert np.isnan(values).any() and np.isposinf(values).any() and np.isneginf(values).any()
    assert (np.signbit(values) & (values == 0)).any() and ((abs(values) < tiny) & (values != 0)).any()


def out_buffer(a, b, out):
    out[...] = a @ b


def last_row_unwritten(a, b, out):
    out[:-1] = (a @ b)[:-1]


def ignores_strides(a, b):
    return np.lib.stride_tricks.as_strided(a, strides=(a.shape[1] * 4, 4)) @ b


def clobbers(a, b):
    out = a @ b
    a[0, 0] = 7
    return out


def raises(a, b):
    raise RuntimeError("no such tile")


BUFFERED = [*SHAPES, pb.Input((6, 5), role="out")]


@pytest.mark.parametrize(
    ("kernel", "fixed", "inputs", "verdict", "words"),
    [
        (last_row_unwritten, out_buffer, BUFFERED, "invalid", "5 of 30"),
        (ignores_strides, np.matmul, SHAPES, "mismatch", "stride"),
        (clobbers, np.matmul, SHAPES, "mismatch", "changed its input a"),
        (raises, np.matmul, SHAPES, "error", "RuntimeError: no such tile"),
        (lambda a, b: (a @ b).astype(float), np.matmul, SHAPES, "structural_mismatch", "out_dtype"),
        (lambda a, b: None, np.matmul, SHAPES, "structural_mismatch", "None"),
    ],
)
def test_a_fault_is_saved_and_replays(kernel, fixed, inputs, verdict, words, command, tmp_path):
    report = pb.probe(kernel, pb.matmul, inputs, save=tmp_path)
    assert report.verdict == verdict and words in " ".join(str(report).split())
    assert read_case(report.case_file).judge().verdict == verdict
    assert command("check", report.case_file).exit_code == 1

    for name, function, expected in [("faulty", kernel, verdict), ("fixed", fixed, "pass")]:
        pb.kernel(spec=pb.matmul, inputs=inputs, theorems=["PyBounds.dot_any_order"], name=name)(function)
        entry = pb.kernels()[-1]
        saved = as_stimulus(read_case(report.case_file), entry.setup, name)
        assert check_entry(entry, only=saved, save=False).verdict == expected


def test_an_inout_buffer_and_a_second_output():
    def kernel(x, residual):
        residual += x
        return residual.sum(1)

    def spec(x, residual):
        return pb.sum(x + residual, 1), x + residual

    report = pb.probe(kernel, spec, [(4, 9), pb.Input((4, 9), role="inout")])
    assert report and [part.verdict for part in report.outputs] == ["pass", "pass"]


def test_a_write_beside_the_output_is_caught():
    def kernel(a, b, out):
        out_buffer(a, b, out)
        if out.strides[1] == 8:
            np.lib.stride_tricks.as_strided(out, (2,), (4,))[1] = 0

    assert "wrote outside" in pb.probe(kernel, pb.matmul, BUFFERED).message


def test_nondeterminism_is_reported_and_is_no_fault():
    rng = np.random.default_rng(0)

    def atomics(a, b):
        order = rng.permutation(len(b))
        return a[:, order] @ b[order]

    report = pb.probe(atomics, pb.matmul, SHAPES)
    assert report and report.details["deterministic"] is False and "nondeterministic" in str(report)
    assert pb.probe(np.matmul, pb.matmul, SHAPES).details["deterministic"]


def test_a_narrow_accumulator_is_probed_where_dense_inputs_are_refused():
    def kernel(x, stop=None):
        return np.cumsum(x[:, :stop], axis=1, dtype=np.float16)[:, -1]

    options = {"spec": lambda x: pb.sum(x, 1), "inputs": [(4, 4096)], "dtype": "float16", "acc": "float16"}
    report = pb.probe(kernel, **options)
    assert report and "normal" in report.details["refused_probes"]
    assert pb.probe(lambda x: kernel(x, -1), **options).verdict == "mismatch"


def test_no_bound_at_all_is_a_refusal():
    with pytest.raises(pb.Refusal):
        pb.probe(np.matmul, pb.matmul, SHAPES, profile="no-such-gpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch(dtype):
    assert pb.probe(torch.matmul, pb.matmul, [(2, 6, 40), (40, 5)], dtype=dtype, framework="torch")


def test_jax():
    import jax.numpy as jnp

    assert pb.probe(jnp.matmul, pb.matmul, SHAPES, framework="jax")
    assert pb.probe(jnp.matmul, pb.matmul, SHAPES, framework="jax", ftz=False).verdict == "mismatch"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_an_absent_device_is_not_a_pass():
    report = pb.probe(torch.matmul, pb.matmul, SHAPES, framework="torch", device="cuda")
    assert report.verdict == "not_run"
    with pytest.raises(AssertionError):
        report.assert_no_mismatch()


def test_probes_reach_an_operand_through_views_and_sums():
    def spec(x, weight, shift):
        return pb.matmul(x + shift, weight.T)

    def half(x, weight, shift):
        return (x + shift) @ (weight.view(np.int32) & ~0x1FFF).view(np.float32).T

    inputs = [(8, 4096), (6, 4096), (4096,)]
    assert pb.probe(lambda x, weight, shift: (x + shift) @ weight.T, spec, inputs)
    assert "TF32" in str(pb.probe(half, spec, inputs, layout="contiguous"))


def test_the_negative_control():
    assert "caught" in pb.negative_control(np.matmul, pb.matmul, SHAPES).assert_pass().message
    assert pb.negative_control(np.matmul, pb.matmul, SHAPES, relative=1e-12).verdict == "unchecked"
    assert pb.negative_control(clobbers, pb.matmul, SHAPES).verdict == "mismatch"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": NAMED}, "has no size"),
        ({"inputs": NAMED, "sizes": {"Q": 1}}, "names 'Q'"),
        ({"inputs": SHAPES, "tiles": {"K": 8}}, "named dimensions"),
        ({"inputs": [(6, 40)]}, "cannot take 1"),
        ({"inputs": [(6, 40), (41, 5)]}, "inner dimensions"),
        ({"inputs": [np.ones((2, 2)), (2, 2)]}, "value=array"),
        ({"inputs": SHAPES, "dtype": "tf32"}, "operands"),
        ({"inputs": SHAPES, "framework": "tensorflow"}, "framework"),
        ({"inputs": SHAPES, "spec": lambda a, b: a.numpy()}, "spec raised"),
        ({"inputs": SHAPES, "spec": lambda a, b: 1}, "returns a description"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.probe(np.matmul, **{"spec": pb.matmul} | arguments)


def test_an_integer_product_is_probed_past_what_float32_holds():
    def verdict(inner):
        def kernel(a, b):
            return (a.astype(inner) @ b.astype(inner)).astype(np.int32)

        return pb.probe(kernel, pb.matmul, [(4, 3000), (3000, 4)], dtype="int8", out_dtype="int32").verdict

    assert (verdict(np.int32), verdict(np.float32)) == ("pass", "mismatch")


@pytest.mark.parametrize("skipped", [slice(0, 1), slice(1856, 1888), slice(4999, 5000)])
def test_the_peak_of_a_single_long_row_visits_its_ends_and_every_stretch(skipped):
    def kernel(x):
        return np.delete(x, skipped).max()

    assert pb.probe(kernel, pb.max, [pb.Input(5000, range=(-9, 9))]).details["probe"].startswith("peak")


def test_an_output_of_no_real_type_is_the_kernels_fault():
    assert pb.probe(lambda a, b: a @ b + 0j, pb.matmul, SHAPES).verdict == "structural_mismatch"


@pytest.mark.parametrize(
    ("dtype", "range"), [("float16", (0.3, 0.30001)), ("int8", (0.2, 0.8)), ("float32", (np.inf, np.inf))]
)
def test_a_range_must_hold_a_value(dtype, range):
    with pytest.raises(pb.UsageError, match="No finite"):
        pb.probe(np.sum, pb.sum, [pb.Input(4, dtype, range=range)])


def test_a_report_can_leave_a_worker_process():
    report = pb.probe(lambda a, b: a[:, 1:] @ b[1:], pb.matmul, SHAPES)
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()


def test_a_scale_that_passes_through_bfloat16_shows_beside_an_fp8_unit():
    def verdict(through):
        def kernel(a, b, scale_a, scale_b):
            return (a.float() @ b.float() * scale_a.to(through).float() * scale_b).bfloat16()

        inputs = [pb.Input(shape, "e4m3fn") for shape in [(6, 300), (300, 5)]] + [(6, 1), (1, 5)]
        options = {"out_dtype": "bfloat16", "profile": "nvidia-sm90", "framework": "torch"}
        return pb.probe(kernel, pb.scaled_matmul, inputs, **options).verdict

    assert (verdict(torch.float32), verdict(torch.bfloat16)) == ("pass", "mismatch")


def test_a_result_that_is_rounded_away_is_not_called_a_k_tail():
    def halves(a, b):
        parts = [a[:, k : k + 2048] @ b[k : k + 2048] for k in (0, 2048)]
        return sum(part.astype(np.float16).astype(np.float32) for part in parts)

    hints = " ".join(pb.probe(halves, pb.matmul, [(48, 4096), (4096, 48)]).hints)
    assert "partial sums" in hints and "K tail" not in hints


@pytest.mark.parametrize(("interval", "verdict"), [(128, "pass"), (4096, "mismatch")])
def test_a_promotion_that_never_happens_is_caught(interval, verdict):
    def kernel(a, b):
        blocks = a.astype(np.float32).reshape(8, -1, 16).swapaxes(0, 1) @ b.astype(np.float32).reshape(
            -1, 16, 2
        )
        chunks = blocks.reshape(-1, interval // 16, 8, 2)
        running = np.zeros_like(chunks[:, 0], np.float16)
        for block in chunks.swapaxes(0, 1):
            running = (running + block).astype(np.float16)
        return running.sum(axis=0, dtype=np.float32)

    options = {"dtype": "float16", "out_dtype": "float32", "acc": "float16", "promote_every": 128}
    assert pb.probe(kernel, pb.matmul, [(8, 4096), (4096, 2)], **options).verdict == verdict


def test_a_sum_that_is_deeper_than_declared_is_caught():
    def halving(x):
        while x.shape[1] > 1:
            x = x[:, ::2] + x[:, 1::2]
        return x[:, 0]

    options = {"spec": lambda x: pb.sum(x, 1), "inputs": [(8, 32)], "depth": 5}
    assert pb.probe(halving, **options)
    assert pb.probe(lambda x: np.cumsum(x, axis=1)[:, -1], **options).verdict == "mismatch"


def test_large_probes_do_not_pile_up(monkeypatch, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    monkeypatch.setattr("pybounds.probes.caller._WORTH_COLLECTING", 0)
    alive = []

    def kernel(x):
        alive.append(sum(type(each) is Evaluator for each in gc.get_objects()))
        return -x

    names = ["uniform", "wide-range", "cancelling", "monotone", "skewed"]
    pb.probe(kernel, lambda x: -pb.tensor(x), [(16, 16)], only=names, save=False).assert_pass()
    assert len(alive) >= len(names)
    assert alive[-1] <= alive[1]
