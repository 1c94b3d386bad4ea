"""The statements can be read without the proofs."""

import re

import pytest

import pybounds as pb
from pybounds.proofs.store import load
from pybounds.registry.citations import check_citations
from tests.lean import ROOT

LIBRARY = ROOT / "lean" / "PyBounds"


def test_the_models_folder_holds_definitions_only():
    proving = re.compile(r"^(@\[.*\] )?(private )?(theorem|example)\b", re.MULTILINE)
    assert [
        path.name for path in (LIBRARY / "Model").rglob("*.lean") if proving.search(path.read_text("utf-8"))
    ] == []


def test_no_exported_rule_is_stated_through_a_macro_or_a_notation():
    proofs = load()
    for name in (name for name, theorem in proofs.theorems.items() if theorem["kind"] == "rule"):
        entry = proofs.definitions[name]
        text = (ROOT / "lean" / f"{entry['module'].replace('.', '/')}.lean").read_text("utf-8")
        stated = "\n".join(text.split("\n")[entry["lines"][0] - 1 : entry["lines"][1]])
        shorthands = re.findall(r'local (?:macro|notation) "(\w+)', text)
        assert not [word for word in shorthands if re.search(rf"\b{word}\b", stated)], name


@pytest.mark.parametrize(
    "theorem",
    [
        *(f"{op}_any_blocking" for op in ("softmax", "log_softmax", "logsumexp", "cross_entropy")),
        *(f"{op}_from_inputs" for op in ("rms_norm", "layer_norm")),
    ],
)
def test_a_cited_theorem_names_its_hypotheses(theorem):
    assert "∧" not in load().theorem(f"PyBounds.{theorem}")["statement"]


@pytest.mark.parametrize(
    ("theorem", "model"),
    [
        ("rms_norm", "RmsNorm"),
        ("layer_norm", "LayerNorm"),
        ("rms_norm_gradient", "RmsNormBackward"),
        ("layer_norm_gradient", "LayerNormBackward"),
        ("attention", "Attention"),
        ("attention_lse", "AttentionLse"),
        ("attention_gradient", "AttentionGradient"),
        ("attention_value_gradient", "AttentionValueGradient"),
    ],
)
def test_an_op_has_one_model_with_a_witness(theorem, model):
    proofs = load()
    assert proofs.theorem(f"PyBounds.{theorem}_from_inputs")["models"] == [f"PyBounds.{model}"]
    assert proofs.models[f"PyBounds.{model}"]["witnesses"]


def test_attentions_statement_is_short_and_whole_kernels_meet_its_model():
    proofs = load()
    theorem = proofs.theorem("PyBounds.attention_from_inputs")
    assert len(theorem["statement"].splitlines()) < 25
    meanings = {each["name"]: each["meaning"] for each in theorem["variables"]}
    assert meanings["value_sum"].endswith("≤ value_sum")
    kernels = {f"PyBounds.attention_{name}" for name in ("flash", "softmax_first", "ring")}
    assert kernels <= set(proofs.models["PyBounds.Attention"]["witnesses"])


@pytest.mark.usefixtures("registry")
@pytest.mark.parametrize(
    ("spec", "shapes", "released", "from_inputs"),
    [
        (lambda x: pb.rms_norm(x, eps=1e-5), [(2, 8)], "rms_norm", "rms_norm_from_inputs"),
        (lambda x: pb.layer_norm(x, eps=1e-5), [(2, 8)], "layer_norm", "layer_norm_from_inputs"),
        (
            pb.vjp(lambda x: pb.rms_norm(x, eps=1e-5)),
            [(2, 8)] * 2,
            "rms_norm_gradient",
            "rms_norm_gradient_from_inputs",
        ),
        (
            pb.vjp(lambda x: pb.layer_norm(x, eps=1e-5)),
            [(2, 8)] * 2,
            "layer_norm_gradient",
            "layer_norm_gradient_from_inputs",
        ),
        (pb.attention, [(1, 1, 4, 8)] * 3, "attention_online", "attention_from_inputs"),
    ],
)
def test_an_op_is_cited_by_either_of_its_theorems(spec, shapes, released, from_inputs):
    for name in (released, from_inputs):
        pb.kernel(spec=spec, theorems=[f"PyBounds.{name}"], inputs=shapes, name=name)(lambda *x: x[0])
        check_citations(pb.kernels()[-1])
