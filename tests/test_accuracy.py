"""The accuracy tables, and their conversion from ulps."""

import json
import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest

import pybounds as pb
from pybounds.arithmetic.accuracy import accuracy
from pybounds.arithmetic.declared import declare
from pybounds.arithmetic.erf import erf
from pybounds.arithmetic.libraries import FUNCTIONS, LIBRARIES, REFERENCE
from pybounds.arithmetic.profiles import PROFILES
from pybounds.graph.evaluator import Evaluation
from tests.enclosures import enclose

ONE = np.ones(1, np.float32)


def machine(**declared):
    return Evaluation(pb.exp(ONE), pb.Arithmetic(**declared)).steps[0].kernel


def test_ulps_become_a_relative_error_with_one_more_rounding():
    found = accuracy(machine(profile="nvidia-sm90"), "exp")
    assert found.relative == pytest.approx(2.5 * 2.0**-23, rel=1e-6)
    assert found.absolute == pytest.approx(2.5 * 2.0**-149, rel=1e-6, abs=0)
    assert found.slope == 0


def test_fast_math_grows_with_the_argument_and_flushes():
    found = accuracy(machine(profile="nvidia-sm90", math="fast"), "exp")
    assert found.slope == pytest.approx(1.173 * 2.0**-23, rel=1e-6)
    assert found.absolute >= 2.0**-126


def test_a_narrow_accumulator_or_inner_value_adds_its_rounding():
    assert 2.0**-8 < accuracy(machine(profile="cpu", acc="bfloat16"), "log").relative < 1.01 * 2.0**-8
    narrow = machine(profile="cpu", intermediates="float16")
    assert (
        accuracy(narrow, "sqrt").relative
        < 2.0**-22
        < 2.0**-11
        < accuracy(narrow, "sqrt", inner=True).relative
    )


def test_fast_sine_has_no_bound_beyond_its_domain():
    x = np.array([1, 100, 1000], np.float32)
    _, budget = enclose(pb.sin(x), profile="nvidia-sm90", math="fast")
    assert budget[0] < 2.0**-19 and 2.0**-15 < budget[1] < 2.0**-14 and budget[2] == math.inf
    assert np.isfinite(enclose(pb.sin(x), profile="nvidia-sm90")[1]).all()


def test_a_function_that_the_vendor_lacks_is_refused():
    with pytest.raises(pb.Refusal, match="webgpu promises nothing of erf"):
        pb.compare(ONE.copy(), pb.gelu(ONE), profile="webgpu")


@pytest.mark.parametrize("name", sorted(set(PROFILES) - {"webgpu", "metal"}))
@pytest.mark.parametrize("acc", ["float32", "float64"])
def test_every_other_profile_covers_every_function(name, acc):
    declared = machine(profile=name, acc=acc)
    assert all(accuracy(declared, f).relative < 2e-4 for f in FUNCTIONS if f != "erfc")


def test_a_table_has_one_row_for_each_routine_and_domain():
    for table in (*LIBRARIES.values(), REFERENCE):
        assert len({(row.function, row.format, row.math, row.limit) for row in table}) == len(table)


def test_a_profile_brings_its_own_rows_which_survive_a_case_file():
    row = pb.FunctionAccuracy("exp", "our data sheet", relative=1e-3, limit=10)
    profile = replace(PROFILES["cpu"], name="ours", accuracies=(row,))
    x = np.array([1, 2, 20], np.float32)
    out = np.exp(x) * np.float32(1.0005)
    assert pb.compare(out, pb.exp(x)).verdict == "mismatch"
    report = pb.assert_close(out, pb.exp(x), profile=profile)
    assert report.certified == 2 and any("our data sheet" in text for text in report.assumptions)
    pb.assert_close(1 / (1 + np.exp(-x)), pb.sigmoid(x), profile=profile)
    assert declare(None, json.loads(json.dumps(report.arithmetic, allow_nan=False))).profile == profile


@pytest.mark.parametrize(
    "wrong", [{"function": "gamma"}, {"source": ""}, {"ulps": -1}, {"limit": math.nan}, {"math": "quick"}]
)
def test_a_malformed_row_is_named(wrong):
    with pytest.raises(pb.UsageError, match=next(iter(wrong))):
        pb.FunctionAccuracy(**{"function": "exp", "source": "a test", **wrong})


ARGUMENTS = {"exp": 700, "exp2": 1000, "expm1": 40, "sin": 1e6, "cos": 1e6, "tanh": 20}


@pytest.mark.parametrize("name", [*ARGUMENTS, "log", "log2", "log1p", "sqrt"])
def test_numpys_float64_functions_keep_the_references_promise(name):
    rng = np.random.default_rng(0)
    x = np.exp2(rng.uniform(-12, 0, 200))
    x = x * rng.choice([-1, 1], 200) * ARGUMENTS[name] if name in ARGUMENTS else np.concatenate([x, 1 / x])
    own = {"exp2": lambda t: mpmath.power(2, t), "log2": lambda t: mpmath.log(t, 2)}
    exact = own.get(name) or getattr(mpmath, name)
    (promised,) = (row.ulps for row in REFERENCE if row.function == name)
    with mpmath.workprec(100):
        for t, y in zip(x, getattr(np, name)(x), strict=True):
            assert abs(exact(t) - y) <= promised * math.ulp(y), t


def test_the_reference_erf_keeps_its_promise():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-7, 7, 600), np.exp2(rng.uniform(-14, 0, 900)), [0, 1e-300, 2**-11]])
    (promised,) = (row.ulps for row in REFERENCE if row.function == "erf")
    with mpmath.workprec(100):
        assert all(abs(mpmath.erf(t) - y) <= promised * math.ulp(y) for t, y in zip(x, erf(x), strict=True))
    np.testing.assert_array_equal(erf(np.array([np.inf, -np.inf, np.nan])), [1, -1, np.nan])
