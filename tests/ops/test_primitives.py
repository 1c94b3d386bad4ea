"""What must hold of every primitive, on the samples in table.py."""

import json

import mpmath
import numpy as np
import pytest

import pybounds as pb
from pybounds.differences.degree import degree
from pybounds.graph import step as step_module
from pybounds.graph.description import describe, walk
from pybounds.graph.registry import PRIMITIVES
from pybounds.graph.serialise import from_graph, to_graph
from pybounds.judge.cases import Case, read_case, write_case
from tests.enclosures import enclose
from tests.ops import frozen
from tests.ops.table import ROWS, each

every_row = pytest.mark.parametrize("name", ROWS)


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(160):
        yield


def exactly(row, arrays):
    real = each(mpmath.mpf)
    return np.asarray(row.exact(*(real(x.astype(float)) if x.dtype.kind == "f" else x for x in arrays)))


def excess(exact, value, budget):
    return max(each(lambda x, v, b: abs(mpmath.mpf(x * 1) - v) - b)(exact, value, budget).ravel())


def test_every_primitive_has_a_row_that_uses_it():
    assert set(ROWS) == set(PRIMITIVES)
    for name, row in ROWS.items():
        assert name in {node.op for node in walk(row.spec(*row.draw()))}


@every_row
def test_graph_and_budgets_are_those_last_accepted(name):
    accepted, found = json.loads(frozen.FILE.read_text())[name], frozen.measured(name)
    assert found == {
        key: x if "graph" in key else pytest.approx(x, rel=1e-6, abs=0) for key, x in accepted.items()
    }


@every_row
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exact_result_is_enclosed_narrowly(name, dtype):
    row = ROWS[name]
    arrays = row.draw(1, dtype)
    value, budget = enclose(row.spec(*arrays), **row.declared)
    assert excess(exactly(row, arrays), value, budget) <= 0
    assert np.median(budget) <= 2**-7 * abs(value).max()


@every_row
def test_errors_in_the_inputs_are_carried(name):
    row, rng, error = ROWS[name], np.random.default_rng(2), 2.0**-10
    arrays = row.draw(2)
    blurred = [pb.tensor(x, error=error) if x.dtype.kind == "f" else x for x in arrays]
    value, budget = enclose(row.spec(*blurred), **row.declared)
    for _ in range(2):
        moved = [x + error * rng.choice([-1.0, 1.0], x.shape) if x.dtype.kind == "f" else x for x in arrays]
        assert excess(exactly(row, moved), value, budget) <= 0


@every_row
def test_operands_wider_than_the_accumulator_may_be_converted(name):
    row = ROWS[name]
    arrays = row.draw(3, np.float64)
    result = row.spec(*arrays)
    if not any(node.inputs and node.primitive.theorem for node in walk(result)):
        result = result * 1
    value, budget = enclose(result, **row.declared | {"acc": "float32"})
    narrowed = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]
    assert excess(exactly(row, narrowed), value, budget) <= 0


@every_row
def test_tiling_changes_little(name, monkeypatch):
    row = ROWS[name]
    result = row.spec(*row.draw(4))
    value, budget = enclose(result, **row.declared)
    # Every op may be asked for less of its leading axes, unless it works along them.
    whole = step_module.grown
    monkeypatch.setattr(
        step_module,
        "grown",
        lambda size, shape, device: (
            (1, *whole(size, shape, device)[1:])[: len(size)] if len(size) > 1 else size
        ),
    )
    cut_value, cut_budget = enclose(result, **row.declared)
    assert (abs(cut_value - value) <= 2**-40 * abs(value).max()).all()
    np.testing.assert_allclose(cut_budget, budget, rtol=0.5, atol=1e-30)


@every_row
def test_a_case_file_gives_the_same_enclosure(name, tmp_path):
    row = ROWS[name]
    result = row.spec(*row.draw(5))
    before = enclose(result, **row.declared)
    write_case(tmp_path / "case.safetensors", Case({}, result, before[0], pb.Arithmetic(profile="ieee")))
    np.testing.assert_array_equal(
        enclose(read_case(tmp_path / "case.safetensors").expected, **row.declared), before
    )


@every_row
@pytest.mark.parametrize("damage", ["shape", "operands", "parameter"])
def test_a_damaged_step_is_refused_on_loading(name, damage):
    row = ROWS[name]
    graph, arrays = to_graph(row.spec(*row.draw()))
    graph = json.loads(json.dumps(graph))
    entry = next(entry for entry in graph["nodes"] if entry["op"] == name)
    if damage == "shape":
        entry["shape"] = [*entry["shape"], 3]
    elif damage == "operands":
        entry["inputs"] = []
    else:
        entry["params"][next(iter(entry["params"]), "unheard_of")] = [["text"]]
    with pytest.raises(pb.UsageError):
        from_graph(graph, arrays)


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if not row.no_gradient])
def test_the_gradient_holds_the_exact_derivative(name):
    row, rng, real = ROWS[name], np.random.default_rng(6), each(mpmath.mpf)
    arrays = row.draw(6, np.float64)
    grad = rng.standard_normal(row.spec(*arrays).shape)
    for index, gradient in enumerate(pb.vjp(row.spec)(*arrays, grad)):
        if gradient is None:
            continue
        direction = real(rng.standard_normal(gradient.shape))

        def objective(t, index=index, direction=direction):
            moved = [real(x) if x.dtype.kind == "f" else x for x in arrays]
            moved[index] = moved[index] + t * direction
            return np.sum(row.exact(*moved) * real(grad))

        h = mpmath.mpf(2) ** -60
        slope = (objective(h) - objective(-h)) / (2 * h)
        value, budget = enclose(gradient, **row.declared)
        assert (
            abs(np.sum(real(value) * direction) - slope) <= np.sum(abs(direction) * real(budget)) + 2.0**-90
        )


@every_row
def test_the_degree_is_stated_and_true(name):
    row = ROWS[name]
    first, *rest = row.draw(7, np.float64)
    leaf = describe(first)
    assert degree([row.spec(leaf, *rest)], leaf) == row.degree
    if row.degree < np.inf:
        samples = np.array(
            [exactly(row, [np.round(first * 8) * k + 1, *rest]) for k in range(row.degree + 2)]
        )
        assert abs(np.diff(samples, row.degree + 1, axis=0)).max() < 2.0**-100


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if len(row.inputs) > 1])
def test_the_degree_in_each_later_argument_is_true(name):
    row = ROWS[name]
    arrays = row.draw(7, np.float64)
    for at, x in list(enumerate(arrays))[1:]:
        before, leaf, after = arrays[:at], describe(x), arrays[at + 1 :]
        if x.dtype.kind == "f" and (found := degree([row.spec(*before, leaf, *after)], leaf)) < np.inf:
            samples = [exactly(row, [*before, np.round(x * 8) * k + 1, *after]) for k in range(found + 2)]
            assert abs(np.diff(samples, found + 1, axis=0)).max() < 2.0**-100
