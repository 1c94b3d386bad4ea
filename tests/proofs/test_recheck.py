"""The checker in Lean agrees with Python, whose interval must contain Lean's for every element."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import pybounds as pb
from pybounds.authoring import recheck
from pybounds.cli.recheck import recheck as command
from pybounds.judge.cases import Case, read_case, write_case
from pybounds.judge.compare import judge
from pybounds.judge.verdict import Status
from tests.lean import built_project
from tests.recordings import KEPT, h100_case

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
DECLARATIONS = [
    {"profile": "ieee"},
    {"profile": "cpu", "acc": "float16"},
    {"profile": "ieee", "acc": "float64"},
    {"profile": "ieee", "order": "sequential"},
    {"profile": "webgpu", "order": "sequential", "operands": "float16"},
    {"profile": "webgpu", "depth": 9},
    {"profile": "nvidia-sm90", "operands": "tf32", "partials": "bfloat16", "partial_roundings": 2},
    {"profile": "nvidia-sm89", "promote_every": 4, "ftz": True},
]
GEOMETRY = {"stride": (2, 1), "padding": ((1, 0), (2, 1)), "dilation": (1, 2), "groups": 2}
SPECS = [
    (pb.matmul, [(2, 1, 2, 9), (3, 9, 2), (2,)], {}),
    (pb.matmul, [(9,), (2, 9, 3)], {}),
    (pb.matmul, [(2, 3, 9), (9,), (2, 1)], {}),
    (pb.sum, [(3, 2, 4, 2)], {"axis": (0, 2)}),
    (pb.sum, [(3, 11)], {"axis": -1, "keepdims": True}),
    (pb.conv2d, [(2, 4, 5, 4), (6, 2, 2, 3), (6,)], GEOMETRY),
    (pb.conv2d_grad_input, [(2, 6, 3, 3), (6, 2, 2, 3)], GEOMETRY | {"input_shape": (2, 4, 5, 4)}),
    (pb.conv2d_grad_weight, [(2, 6, 3, 3), (2, 4, 5, 4)], GEOMETRY | {"weight_shape": (6, 2, 2, 3)}),
    (pb.conv1d, [(4, 9), (2, 4, 3)], {"padding": "same"}),
    (pb.conv_transpose1d, [(2, 2, 4), (2, 3, 3), (3,)], {"dilation": 3, "output_padding": 2}),
]


@pytest.fixture(autouse=True)
def _lean():
    built_project()


def judged(cases, terms):
    selections = [recheck.select(case, pb.Arithmetic(), terms=terms) for case in cases]
    return zip(selections, recheck.find(selections), strict=True)


def records_of(case):
    return judge(case.out, case.expected, case.arithmetic, explain=False, estimate=False).records()


def assert_contained(selection, findings, label):
    records, compared = selection.first.records(), 0
    for found in findings:
        low, high, status = (getattr(records, name).flat[found.offset] for name in ("low", "high", "status"))
        assert found.status == "mismatch" or status < Status.MISMATCH, (label, found)
        if status != Status.MAY_OVERFLOW and math.isfinite(low) and math.isfinite(high):
            assert found.status not in ("not_modelled", "vacuous", "may_overflow"), (label, found)
            assert Fraction(low) <= found.low and found.high <= Fraction(high), (label, found, low, high)
            compared += 1
    return compared


def spoilt(case):
    """With one element far outside its interval."""
    records, out = records_of(case), np.array(case.out)
    at = np.argmin(np.where(records.status < Status.MAY_OVERFLOW, records.high - records.low, np.inf))
    out.flat[at] = 2 * abs(records.high.flat[at]) + 1
    return replace(case, out=out), at


def test_of_each_recording_lean_blames_just_the_element_that_is_spoilt():
    paths = [path for op in ("matmul", "sum", "conv*") for path in sorted(KEPT.glob(f"{op}.*"))]
    cases, offsets = zip(*(spoilt(read_case(path)) for path in paths), strict=True)
    for path, at, (selection, findings) in zip(paths, offsets, judged(cases, 100), strict=True):
        assert_contained(selection, findings, path.stem)
        assert [found.offset for found in findings if found.status == "mismatch"] == [at], path.stem
        assert recheck.report(selection, findings).verdict == selection.first.verdict, path.stem


def seeded_cases(rng):
    def draw(shape, dtype, kind):
        tiny = float(ml_dtypes.finfo(dtype).tiny)
        values = {
            "normal": rng.standard_normal(shape),
            "integers": rng.integers(-3, 4, shape),
            "sparse": rng.standard_normal(shape) * (rng.random(shape) < 0.3),
            "tiny": rng.standard_normal(shape) * rng.choice([tiny, math.sqrt(tiny), 1], shape),
        }
        return values[kind].astype(dtype)

    for declared in DECLARATIONS:
        for op, shapes, options in SPECS:
            dtype = [np.float64, np.float32, np.float32, np.float16, BF16, E4M3][rng.integers(6)]
            kind = rng.choice(["normal", "integers", "sparse", "tiny"])
            spec = op(*(draw(shape, dtype, kind) for shape in shapes), **options)
            exact = records_of(Case({}, spec, np.zeros(spec.shape), pb.Arithmetic(**declared))).exact
            # Errors of every size, so that some elements lie on either side of their interval's ends.
            out = exact * (1 + rng.standard_normal(spec.shape) * 2.0 ** -rng.integers(2, 60, spec.shape))
            yield Case(
                {}, spec, out.astype(dtype if rng.integers(2) else np.float32), pb.Arithmetic(**declared)
            )


def test_pythons_interval_contains_leans_under_every_declaration():
    cases = list(seeded_cases(np.random.default_rng(0)))
    found = list(judged(cases, 100))
    compared = sum(
        assert_contained(*each, (case.expected.op, case.arithmetic))
        for case, each in zip(cases, found, strict=True)
    )
    statuses = [finding.status for _, findings in found for finding in findings]
    assert compared > 0.9 * len(statuses)
    assert min(map(statuses.count, ("certified", "mismatch"))) > 200


def test_the_command(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-100, 100, (2, 40, 40), np.int8)
    x, nan = np.full((2, 4), 3e38, np.float32), np.array([[np.nan, 1], [2, 3]], np.float32)
    exact = a.astype(np.int32) @ b.astype(np.int32)
    cases = {
        "pass": (pb.matmul(a, b), exact),
        "mismatch": (pb.matmul(a, b), exact + np.eye(40, dtype=np.int32)),
        "invalid": (pb.sum(nan[1:], -1), np.array([np.inf], np.float32)),
        "unchecked-overflow": (
            pb.sum(x * [1, 1, -1, -1], -1).using(acc="float32"),
            np.full(2, np.nan, np.float32),
        ),
        "unchecked-hidden-nan": (pb.sum(nan, -1), np.array([1, 5], np.float32)),
        "refused-op": (pb.relu(nan), nan.copy()),
        "refused-graph": (pb.sum(pb.relu(nan), -1), nan.sum(-1)),
        "refused-vacuous": (pb.sum(rng.random(600), -1).using(acc="bfloat16"), np.array(300.0)),
        "structural_mismatch": (pb.matmul(a, b), exact[1:]),
    }
    for name, (spec, out) in cases.items():
        write_case(tmp_path / f"{name}.safetensors", Case({}, spec, out, pb.Arithmetic(profile="ieee")))
    result = CliRunner().invoke(command, [str(tmp_path), "missing", "--json", "--terms", "400"])
    printed = json.loads(result.stdout)
    reports = {report["name"].rpartition("/")[2].partition(".")[0]: report for report in printed["results"]}
    assert {name: report["verdict"] for name, report in reports.items()} == {
        name: name.partition("-")[0] for name in cases
    }
    assert (result.exit_code, printed["problems"]) == (1, ["missing does not exist."])
    assert reports["pass"]["details"]["recheck"] == {"judged": 10, "elements": 1600, "python": "pass"}
    assert reports["mismatch"]["outside"] == 40

    recorded = str(h100_case("matmul.cublas-tf32.normal-32"))
    result = CliRunner().invoke(command, [recorded, "--terms", "320"])
    assert (result.exit_code, "Lean judged 10 of" in result.output) == (0, True), result.output
    assert CliRunner().invoke(command, []).exit_code == 2
