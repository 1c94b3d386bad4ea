"""`diff` fails on any weakening, and on nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest

import pybounds as pb
from pybounds.registry.declaration import declaration
from pybounds.registry.weakening import loosened

BASE = {"spec": pb.exp, "inputs": [("M", 8)], "sizes": {"M": [4, 9]}}


def one(**keywords):
    return {"inputs": [pb.Input(keywords.pop("shape", ("M", 8)), **keywords)]}


def budgeted(error):
    return {"spec": lambda x: x + pb.tensor(np.ones(1, "f"), error=error)}


# The stronger registration and the weaker one, which is strictly so.
WEAKER = {
    "dtype": ({}, {"dtype": "float16"}),
    "out_dtype": ({}, {"out_dtype": "bfloat16"}),
    "input_dtype": ({}, one(dtype="float16")),
    "shape": ({}, one(shape=("M", 2))),
    "sizes": ({}, {"sizes": {"M": 4}}),
    "tiles": ({"tiles": {"M": [4, 8]}}, {"tiles": {"M": 4}}),
    "between": ({"sizes": {"M": pb.Between(1, 64)}}, {"sizes": {"M": pb.Between(1, 32)}}),
    "step": ({"sizes": {"M": pb.Between(8, 64, 8)}}, {"sizes": {"M": pb.Between(16, 64, 16)}}),
    "no_between": ({"sizes": {"M": pb.Between(1, 64)}}, {}),
    "listed": ({"sizes": [{"M": 4}, {"M": 9}]}, {"sizes": [{"M": 4}]}),
    "invariant": ({"invariant": "M"}, {}),
    "poison_unused": ({"poison_unused": True}, {}),
    "repeats": ({}, {"repeat_seconds": 0}),
    "range": ({}, one(range=(0, 1))),
    "value": ({}, one(value=1)),
    "layout": ({}, {"layout": "contiguous"}),
    "scratch": ({}, one(role="scratch")),
    "skip": ({}, {"skip": ["normal"]}),
    "only": ({}, {"only": ["normal"]}),
    "specials": ({}, {"specials": "report"}),
    "no_specials": ({"specials": "report"}, {"specials": "skip"}),
    "max_resolution": ({"max_resolution": 1e-3}, {"max_resolution": 1e-2}),
    "no_max_resolution": ({"max_resolution": 1e-3}, {}),
    "min_certified": ({}, {"min_certified": 0.1}),
    "device": ({"framework": "torch", "device": "cuda"}, {"framework": "torch"}),
    "guards": ({}, {"guards": [pb.guards.Aligned(16)]}),
    "budget": (budgeted(1e-9), budgeted(1.0)),
    "arithmetic": ({}, {"ftz": True}),
    "claim": ({"guarantee": pb.Claim.deterministic_cpu()}, {"guarantee": pb.Claim.reference()}),
}


def declared(changes):
    pb.kernel(**BASE | changes)(np.exp)
    return json.loads(json.dumps(declaration(pb.kernels()[-1])))


@pytest.mark.parametrize("kind", WEAKER)
def test_a_weakening_is_found_and_its_reverse_is_not_one(kind, registry):
    strong, weak = map(declared, WEAKER[kind])
    assert loosened(strong, weak) and not loosened(weak, strong)


@pytest.mark.parametrize("changes", [{"spec": pb.tanh}, {"spec": pb.tanh, **one(shape=("M", 16))}])
def test_another_spec_is_a_weakening(changes, registry):
    assert loosened(declared({}), declared(changes)) == ["spec: it computes something else"]


def test_options_that_check_no_less_are_none(registry):
    assert not loosened(declared({}), declared({"keep_going": True, "seed": 3, "repeats": 9}))


def test_a_declaration_of_the_first_release_is_compared_by_the_defaults(registry):
    stored = json.loads((Path(__file__).parents[1] / "data/stored/1/report.json").read_text())
    first = stored["results"][0]["details"]["declaration"].keys()
    old = {key: value for key, value in declared({}).items() if key in first}
    assert not loosened(old, declared({})) and loosened(old, declared({"specials": "skip"}))


def test_namesakes_fail_the_diff(project):
    for file in ("a.py", "b.py"):
        project.kernel(file, name="gemm")
    project.write("run.json", project.run("check", "a.py", "b.py", "--json").stdout)
    done = project.run("diff", "run.json", "run.json")
    assert done.exit_code == 1 and "2 kernels have it" in done.said
