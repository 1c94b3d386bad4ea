"""Python's value of every exported formula is never below Lean's exact one, and is close to it."""

import json
import math
import operator
import random
import statistics
import sys
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from pybounds.authoring.export import ROOT_MODULES
from pybounds.proofs.evaluate import Rule
from pybounds.proofs.store import load
from tests.lean import run_lean

RELATIONS = {"le": operator.le, "lt": operator.lt, "eq": operator.eq}
ORDINARY, AWKWARD, EXTREME = 3, 4, 1
LONG = 55


def draw_points(name, rule):
    """Ordinary values; then zeros, ties and both signs; then the ends of float64's range."""
    rng = random.Random(name)

    def ordinary():
        return math.ldexp(rng.uniform(1, 2), rng.randint(-24, -2))

    def awkward():
        return rng.choice([0.0, 0.0, 0.5, 1.0, 1.0, 0.1, -ordinary(), ordinary(), 1 / ordinary()])

    def extreme():
        return math.ldexp(rng.uniform(1, 2), rng.choice([-1074, -1030, -600, -30, 0, 600, 1022]))

    plan = [(ordinary, 1, 6)] * ORDINARY + [(awkward, 0, 3)] * AWKWARD
    # In the longest formulas, the exact value at such a point has millions of bits.
    plan += [(extreme, 0, 2)] * EXTREME * (len(rule.types) <= LONG)
    return [
        {key: rng.randint(least, most) if kind == "count" else real() for key, kind in rule.types.items()}
        for real, least, most in plan
    ]


def exact_results(cases, file):
    """For each rule and point in turn, the bound and the two sides of each condition."""
    ratios = [
        [name, [[x.as_integer_ratio() for x in p.values()] for p in points]] for name, points in cases.items()
    ]
    file.write_text(json.dumps(ratios))
    driver = (Path(__file__).parent / "evaluate.lean").read_text("utf-8")
    command = f"set_option maxHeartbeats 0\nrun_meta (evaluateRules {json.dumps(str(file))}).run' {{}}"
    return map(json.loads, run_lean(f"{driver}\n{command}", ROOT_MODULES))


def evaluations(method, points, *, every_route):
    """The results for `points`, as one array and then by each other route through the evaluator."""
    columns = {key: np.array([point[key] for point in points], dtype=np.float64) for key in points[0]}
    yield np.broadcast_to(method(**columns), len(points)).tolist()
    if not every_route:
        return
    yield [method(**point) for point in points]
    halves = [
        {key: np.array([x], float) if i % 2 else x for i, (key, x) in enumerate(p.items())} for p in points
    ]
    yield [np.asarray(method(**point)).item() for point in halves]
    for moved in (np.array, partial(torch.tensor, dtype=torch.float64)):
        singly = ({key: moved([float(x)]) for key, x in point.items()} for point in points)
        yield [np.asarray(method(**point)).item() for point in singly]


@pytest.fixture
def long_integers():
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    yield
    sys.set_int_max_str_digits(limit)


@pytest.mark.usefixtures("long_integers")
@torch.inference_mode()
def test_every_rule_is_evaluated_soundly_and_closely(tmp_path):
    proofs = load()
    rules = {
        name: proofs.rule(name) for name, theorem in proofs.theorems.items() if theorem["kind"] == "rule"
    }
    cases = {name: draw_points(name, rule) for name, rule in rules.items()}
    results = exact_results(cases, tmp_path / "points.json")
    seen = set()

    def is_new(formula):
        """Many rules share a condition. Each copy is compared with Lean, and the first by every route."""
        known = len(seen)
        seen.add(json.dumps(formula))
        return len(seen) > known

    for name, points in cases.items():
        theorem = rules[name].theorem
        bounds, sides = zip(*(next(results) for _ in points), strict=True)
        # The bound and each condition are taken alone, since random points seldom meet all the conditions.
        if theorem["bound"]:
            alone = Rule(name, {**theorem, "conditions": []}, proofs.formulas)
            check_bound(alone, points, list(map(Fraction, bounds)), is_new(theorem["bound"]))
        for index, condition in enumerate(theorem["conditions"]):
            alone = Rule(name, {**theorem, "conditions": [condition]}, proofs.formulas)
            exact = [RELATIONS[condition[0]](*map(Fraction, s[index])) for s in sides]
            check_condition(alone, points, exact, is_new(condition))
    assert next(results, None) is None


def check_bound(rule, points, exact, every_route):
    for values in evaluations(rule.bound, points, every_route=every_route):
        for point, value, truth in zip(points, values, exact, strict=True):
            assert value >= truth, (rule.name, point)
        pairs = zip(values[:ORDINARY], exact, strict=False)
        slack = [
            math.inf if value == math.inf else (Fraction(value) - truth) / (abs(truth) or 1)
            for value, truth in pairs
        ]
        assert statistics.median(slack) < 1e-9, rule.name


def check_condition(rule, points, exact, every_route):
    for values in evaluations(rule.holds, points, every_route=every_route):
        for point, value, truth in zip(points, values, exact, strict=True):
            assert truth or not value, (rule.name, point)
        assert values[:ORDINARY] == exact[:ORDINARY], rule.name
