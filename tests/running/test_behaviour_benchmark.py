"""Each fault that values alone do not show is caught and named, and its correct twin passes."""

import importlib.util
import os
import shutil

import pytest

from benchmarks.faults.behaviour.twins import all_twins, caught

HAS_INTERPRETER = importlib.util.find_spec("triton") and os.environ["TRITON_INTERPRET"] == "1"
LANGUAGES = ["arrays", *["c"] * bool(shutil.which("cc")), *["triton"] * bool(HAS_INTERPRETER)]
OF_VALUES = [
    "uniform",
    "cancelling",
    "all-*",
    "monotone",
    "skewed",
    "subnormal",
    "near-overflow",
    "nan",
    "infinity",
]


@pytest.mark.parametrize(
    "twins",
    all_twins(LANGUAGES),
    ids=str,
)
def test_the_fault_is_caught_and_named_and_its_twin_passes(twins):
    quick = {"repeat_seconds": 10 if twins.kind == "Races" else 0, "skip": OF_VALUES}
    report = twins.probe(True, 0, **quick)
    assert caught(report) and twins.names_the_cause(report), str(report)
    twins.probe(False, 0, repeat_seconds=0, only=["normal", report.details["probe"]]).assert_pass()
