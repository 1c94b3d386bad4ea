"""What the exporter writes, and what it refuses to."""

import json
import os
import re
from pathlib import Path

import pytest

from pybounds.authoring import export
from pybounds.errors import UsageError
from pybounds.proofs.store import load

HERE = Path(__file__).parent


def test_a_rule_is_exported_with_its_formula_meanings_and_assumptions(exported):
    proofs = load(exported.root)
    theorem = proofs.theorem("PyBounds.one_rounding")
    assert theorem["bound"] == ["add", ["mul", ["var", "u"], ["var", "magnitude"]], ["var", "eta"]]
    meanings = {variable["name"]: variable["meaning"] for variable in theorem["variables"]}
    assert meanings == {"u": "r.u ≤ u", "eta": "r.η ≤ eta", "magnitude": "|x| ≤ magnitude"}
    assert (theorem["error_model"], theorem["doc"]) == ("EM-FLT", "One rounding.")
    assert theorem["models"] == ["PyBounds.Rounder.Rounds"]
    assert proofs.models["PyBounds.Rounder.Rounds"]["witnesses"] == ["PyBounds.Rounder.Rounds.refl"]
    assert proofs.formats["e4m3fn"]["max_finite"] == "7*2^6"
    assert "| The adder works. | `one_rounding` |" in (exported.root / "docs/theorems.md").read_text("utf-8")


def test_exporting_elsewhere_gives_the_same_bytes_and_clears_out_old_artifacts(exported, checkout):
    (checkout.root / "proofs/manifest.json").unlink()
    (checkout.root / "proofs/EM-FLT.json").rename(checkout.root / "proofs/EM-OLD.json")
    assert checkout.run("export").exit_code == 0
    assert checkout.artifacts() == exported.artifacts()


def test_honest_rules_of_every_form_are_accepted(checkout):
    checkout.add((HERE / "sound.lean").read_text("utf-8"))
    result = checkout.run("export")
    assert result.exit_code == 0, result.output
    proofs = load(checkout.root)

    operators = proofs.theorem("PyBounds.every_operator")
    assert [condition[0] for condition in operators["conditions"]] == ["lt", "eq"]
    written = json.dumps([operators["bound"], proofs.formulas])
    every = "var num add sub mul div max min pow growth neg abs monus floordiv if_le call"
    assert set(re.findall(r'\["(\w+)", ', written)) == set(every.split())

    fits = [["le", ["var", "worst"], ["var", "limit"]]]
    elementwise = proofs.theorem("PyBounds.elementwise")
    assert (elementwise["conditions"], len(elementwise["definitions"])) == (fits, 1)
    assert [variable["name"] for variable in elementwise["variables"]] == ["u", "eta", "worst", "limit"]

    only_conditions = proofs.rule("PyBounds.only_conditions")
    assert only_conditions.theorem["bound"] is None
    assert only_conditions.holds(magnitude=1, limit=2)
    assert not only_conditions.holds(magnitude=3, limit=2)
    assert proofs.theorem("PyBounds.any_shape")["kind"] == "fact"


def test_each_unsound_declaration_is_refused_with_its_reason_and_nothing_is_written(exported, checkout):
    source = (HERE / "unsound.lean").read_text("utf-8")
    checkout.add(source + '\n@[fact "../outside"] theorem misfiled : 1 = 1 := rfl\n')
    (checkout.root / "lean/PyBounds/Forgotten.lean").write_text("theorem lost : 1 = 2 := sorry\n")
    result = checkout.run("export")
    assert result.exit_code == 3, result.output

    found = re.findall(r"^lean/PyBounds/Rules.lean:(\d+): PyBounds\.(\S+): (.*)", result.output, re.MULTILINE)
    messages = {name: message for _, name, message in found if "._" not in name}
    expected = re.findall(r"^-- refused: (.*)\n.*?(?:theorem|axiom|def) (\w+)", source, re.MULTILINE)
    assert messages.keys() == {name for _, name in expected}, result.output
    assert [(name, messages[name]) for words, name in expected if words not in messages[name]] == []
    line, name, _ = found[0]
    assert name in checkout.rules.read_text("utf-8").splitlines()[int(line) - 1]
    assert "lean/PyBounds/Forgotten.lean: nothing imports this file" in result.output
    assert '"../outside" is not an error model' in result.output
    assert checkout.artifacts() == exported.artifacts()


def test_a_proof_that_does_not_build_is_refused_with_the_message_of_lean(exported, checkout):
    checkout.add("theorem unfinished : 1 = 2 := sorry")
    result = checkout.run("export")
    assert result.exit_code == 3
    assert re.search(r"do not build.*Rules.lean:\d+.*sorry", result.output, re.DOTALL)
    assert checkout.artifacts() == exported.artifacts()


def test_a_failure_while_writing_leaves_the_old_export_whole(exported, checkout, monkeypatch):
    def full_after_one(path, content, written=[]):  # noqa: B006
        if written:
            raise OSError("no space left")
        written.append(path.write_text(content.decode()))

    monkeypatch.setattr(Path, "write_bytes", full_after_one)
    with pytest.raises(UsageError, match="no space left"):
        export.write(checkout.root, {"proofs/EM-FLT.json": "{}", export.MANIFEST: "{}"})
    assert checkout.artifacts() == exported.artifacts()
    assert sorted(os.listdir(checkout.root)) == sorted(os.listdir(exported.root))


def test_the_wrong_lean_or_none_or_no_checkout_is_bad_usage(checkout, monkeypatch):
    lake = checkout.root / "lake"
    monkeypatch.setenv("PYBOUNDS_LAKE", str(lake))
    result = checkout.run("export")
    assert (result.exit_code, "needs Lean" in result.output) == (2, True)

    lake.write_text("#!/bin/sh\necho 'Lake version 5.0.0 (Lean version 4.9.0)'\n")
    lake.chmod(0o755)
    result = checkout.run("export")
    assert (result.exit_code, "are pinned to Lean" in result.output) == (2, True)

    (checkout.root / "lakefile.lean").unlink()
    result = checkout.run("export")
    assert (result.exit_code, "not a checkout" in result.output) == (2, True)
