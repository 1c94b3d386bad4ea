"""The quick part of the benchmark of whole blocks."""

import itertools

import pytest

from benchmarks.blocks.faults import Problem, probes_of_products
from benchmarks.blocks.models import BLOCKS
from pybounds.probes.plan import Planner
from pybounds.probes.probe import run
from pybounds.probes.setup import set_up

BY_NAME = {block.name: block for block in BLOCKS}


def sharp_probes(setup):
    return Planner(setup, {}).sharp()


@pytest.mark.parametrize("name", ["decoder", "residual", "vision"])
def test_a_block_passes_and_each_fault_is_caught_in_each_of_its_products(name):
    problem = Problem(BY_NAME[name], width=32, tokens=8)
    faults = list(problem.faults(seed=0))
    report, caught = problem.survey(0, faults, plan=probes_of_products)
    report.assert_pass()
    assert len(faults) >= 8 and [str(fault) for fault in faults if fault not in caught] == []


@pytest.mark.parametrize("name", ["decoder-bfloat16", "decoder-backward", "decoder-stack"])
def test_a_few_probes_certify_what_dense_data_cannot(name):
    problem = Problem(BY_NAME[name], width=32, tokens=8)
    setup = set_up(*problem.arguments(), dtype=problem.block.dtype, framework="torch")
    kernel = problem.kernel_with(None)
    run(kernel, setup, name=name, plan=lambda setup: itertools.islice(sharp_probes(setup), 2)).assert_pass()
