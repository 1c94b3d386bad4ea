"""What the ops hand to each rule is what the theorem's own hypotheses ask for: sound, and close.

To cover a new rule, add its reading under readings/. Its op's row in tests/ops/table.py is its case.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pybounds as pb
import tests.meanings.readings  # noqa: F401
from pybounds.proofs.store import load
from tests.meanings.cases import CASES, SETTINGS, watching
from tests.meanings.comparing import READINGS, faults, reading_of

RUNS = [(name, setting) for name in CASES for setting in CASES[name].settings]
REACHED = {}
"""The rules that each run so far in this process has compared."""


def compared(uses):
    return {use.rule for use in uses if (reading := reading_of(use)) and reading.binders}


@pytest.mark.parametrize(("name", "setting"), RUNS)
def test_each_variable_has_its_meaning(name, setting):
    with watching(name, setting) as uses:
        found = [fault for use in uses for fault in faults(use, sharp=SETTINGS[setting].sharp)]
    REACHED[name, setting] = compared(uses)
    assert not found, "\n".join(list(dict.fromkeys(found))[:10])


def test_some_case_reaches_each_rule_that_has_a_reading():
    unreached = {rule for rule, readings in READINGS.items() if any(each.binders for each in readings)}
    unreached.difference_update(*REACHED.values())
    for run in RUNS:
        if unreached and run not in REACHED:
            with watching(*run) as uses:
                unreached -= compared(uses)
    assert unreached == set()


def test_each_rule_that_python_names_has_a_reading_or_an_excuse():
    source = "".join(path.read_text("utf-8") for path in Path(pb.__file__).parent.rglob("*.py"))
    theorems = load().theorems
    named = set(re.findall(r'"(PyBounds\.\w+)"', source)) & set(theorems)
    assert {name for name in named if theorems[name].get("variables")} - set(READINGS) == set()


def test_each_listed_rule_and_variable_exists():
    for rule in READINGS:
        assert load().theorem(rule)["kind"] == "rule"
    variables = {each["name"] for rule in READINGS for each in load().theorem(rule)["variables"]}
    listed = {name for each in READINGS.values() for one in each for name in (*one.loose, *one.unchecked)}
    assert listed - variables == {"*"}


@pytest.fixture
def use():
    with watching("multiply", "float64") as uses:
        yield next(use for use in uses if use.rule == "PyBounds.multiply_error")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda x: np.nextafter(x, 0), "`|x| ≤ x_magnitude` needs"),
        (lambda x: x * 1.000001, "x_magnitude is loose"),
    ],
    ids=["a step too small", "too large"],
)
def test_a_wrong_variable_is_seen(use, change, complaint):
    assert not list(faults(use))
    wrong = replace(use, given=use.given | {"x_magnitude": change(use.given["x_magnitude"])})
    assert any(complaint in fault for fault in faults(wrong))


def test_a_rule_with_no_reading_is_seen(use, monkeypatch):
    monkeypatch.setitem(READINGS, use.rule, [])
    assert "there is no reading" in next(faults(use))


def test_a_variable_with_no_comparison_is_seen(use, monkeypatch):
    reading = replace(READINGS[use.rule][0], binders=lambda at: at.both(x=0, y=1), within=())
    monkeypatch.setitem(READINGS, use.rule, [reading])
    assert any("the reading lacks r, for `r.u ≤ u`" in fault for fault in faults(use))
