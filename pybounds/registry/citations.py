"""Whether the theorems that a registration cites are the ones that bound it."""

import contextlib

from pybounds.errors import Refusal
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.registry import PRIMITIVES
from pybounds.graph.serialise import descriptions
from pybounds.probes.plan import Planner
from pybounds.probes.setup import Setup
from pybounds.proofs.store import load
from pybounds.registry.entries import Registration, admitted, portable

_CITED_AS = {
    "PyBounds.rms_norm_from_inputs": "PyBounds.rms_norm",
    "PyBounds.layer_norm_from_inputs": "PyBounds.layer_norm",
    "PyBounds.rms_norm_gradient_from_inputs": "PyBounds.rms_norm_gradient",
    "PyBounds.layer_norm_gradient_from_inputs": "PyBounds.layer_norm_gradient",
    "PyBounds.attention_from_inputs": "PyBounds.attention_online",
    "PyBounds.attention_lse_from_inputs": "PyBounds.attention_online",
    "PyBounds.attention_gradient_from_inputs": "PyBounds.attention_online",
    "PyBounds.attention_value_gradient_from_inputs": "PyBounds.attention_online",
}
"""An op's theorem from its inputs may be cited in place of the name that the op gives."""

_STEPS = {
    "PyBounds.attention_gradient_from_inputs": [
        *("dot_any_order", "sum_any_order", "add_error", "subtract_error", "multiply_error"),
        *("abs_error", "where_error", "tanh_error", "cast_error"),
    ],
    "PyBounds.attention_value_gradient_from_inputs": [
        "dot_any_order",
        "sum_any_order",
        "where_error",
        "cast_error",
    ],
}
"""Beside each of these, a registration may cite the theorems of the steps that it covers."""


def needed(setup: Setup) -> list[str]:
    """The citable theorem of each op in the spec."""
    results = (setup.expected(setup.placeholders(sizes))[0] for sizes in setup.bindings)
    evaluations = (
        Evaluation(root, portable(setup).arithmetic) for found in results for root in descriptions(found)
    )
    return list(dict.fromkeys(name for evaluation in evaluations for name in evaluation.citable))


def dry_run(setup: Setup) -> list[str]:
    """Bounds one element on ordinary dense inputs, with no kernel, and gives the theorems that took.

    Raises `Refusal` where there is no bound, as for a vacuous accumulator.
    """
    setup, theorems = portable(setup), []
    for sizes in setup.bindings:
        for root in descriptions(setup.expected(Planner(setup, sizes).ordinary().arrays)[0]):
            evaluation = Evaluation(root, setup.arithmetic)
            with evaluation.running():
                evaluation.enclose(tuple(slice(size // 2, min(size, size // 2 + 1)) for size in root.shape))
            theorems += evaluation.theorems
    return theorems


def to_cite(entry: Registration) -> list[str]:
    setups = sorted([admitted(entry), *entry.cited_with], key=lambda setup: len(setup.inputs))
    return list(dict.fromkeys(name for setup in setups for name in needed(setup)))


def check_citations(entry: Registration) -> None:
    """Raises `Refusal`, with the right names, unless each op's theorem is cited and no other op's is."""
    proofs, setup = load(), admitted(entry)
    right = to_cite(entry)
    advice = f"Cite theorems={right}. `pybounds lint --fix` writes that."
    if unknown := [name for name in entry.theorems if name not in proofs.theorems]:
        raise Refusal(f"There is no proved theorem named {', '.join(unknown)}. {advice}")

    cited = [_CITED_AS.get(name, name) for name in entry.theorems]
    models = {"EM-FLT", *(proofs.theorems[name]["error_model"] for name in right)}
    citable = {primitive.theorem for primitive in PRIMITIVES.values()}
    stray = [
        name
        for name in cited
        if name not in right and (name in citable or proofs.theorems[name]["error_model"] not in models)
    ]
    if stray:
        with contextlib.suppress(Refusal):
            supporting = [name for each in (setup, *entry.cited_with) for name in dry_run(each)]
            supporting += [f"PyBounds.{step}" for name in set(supporting) for step in _STEPS.get(name, ())]
            stray = [name for name in stray if name not in supporting]
    missing = [name for name in right if name not in cited]
    if wrong := stray or (missing and [name for name in cited if name not in right]):
        raise Refusal(f"{', '.join(wrong)} does not cover this op and arithmetic. {advice}")
    if missing:
        raise Refusal(f"{', '.join(missing)} is not cited. {advice}")
