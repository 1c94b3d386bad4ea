"""Stale or altered proofs are refused: at every use without Lean, and in depth by `pybounds verify`."""

import json

import pytest

from pybounds.authoring import export
from pybounds.authoring.lean import Project
from pybounds.errors import Refusal
from pybounds.proofs import catalogue
from pybounds.proofs.freshness import digest
from pybounds.proofs.store import load
from tests.lean import built_project


def replace(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def loosen(root):
    replace(root / "proofs/EM-FLT.json", '["var", "eta"]', '["num", "1"]')


TAMPERINGS = {
    "lean/PyBounds/Rules.lean has changed": lambda root: replace(
        root / "lean/PyBounds/Rules.lean", "One", "A"
    ),
    "lean/PyBounds/Rules.lean is missing": lambda root: (root / "lean/PyBounds/Rules.lean").unlink(),
    "lean/PyBounds/New.lean is new": lambda root: (root / "lean/PyBounds/New.lean").touch(),
    "lean-toolchain has changed": lambda root: replace(root / "lean-toolchain", "v4", "v5"),
    "lakefile.lean has changed": lambda root: replace(root / "lakefile.lean", "true", "false"),
    "proofs/EM-FLT.json was altered": loosen,
    "proofs/formats.json was altered": lambda root: replace(root / "proofs/formats.json", "2^-24", "2^-20"),
    "proofs/EM-FLT.json is missing": lambda root: (root / "proofs/EM-FLT.json").unlink(),
    "proofs/manifest.json is missing": lambda root: (root / "proofs/manifest.json").unlink(),
    "proofs/manifest.json is damaged": lambda root: (root / "proofs/manifest.json").write_text("[]"),
}


@pytest.mark.parametrize("message", TAMPERINGS)
def test_a_change_after_the_export_is_refused_by_name(checkout, message):
    load(checkout.root)
    TAMPERINGS[message](checkout.root)
    with pytest.raises(Refusal, match=message):
        load(checkout.root)


def test_verify_sees_through_refreshed_digests(checkout):
    loosen(checkout.root)
    manifest = json.loads((checkout.root / "proofs/manifest.json").read_bytes())
    edited = digest(checkout.root / "proofs/EM-FLT.json")
    replace(checkout.root / "proofs/manifest.json", manifest["artifacts"]["EM-FLT.json"], edited)
    load(checkout.root)
    replace(checkout.root / catalogue.PATH, "One rounding", "Anything")
    before = checkout.artifacts()

    result = checkout.run("verify")
    assert result.exit_code == 3
    assert "docs/theorems.md, proofs/EM-FLT.json, proofs/manifest.json" in result.output
    assert checkout.artifacts() == before


def test_verify_rechecks_a_proof_that_skipped_the_kernel(checkout, monkeypatch):
    (checkout.root / "lean/PyBounds/Skipped.lean").write_text(
        "import Lean.AddDecl\nimport Lean.Meta.Basic\nset_option debug.skipKernelTC true in\n"
        "run_meta Lean.addDecl "
        "(.thmDecl ⟨⟨`skipped, [], .const ``False []⟩, .const ``True.intro [], [`skipped]⟩)",
        "utf-8",
    )
    replace(checkout.root / "lean/PyBounds.lean", "import", "import PyBounds.Skipped\nimport")
    result = checkout.run("export")
    assert result.exit_code == 0, result.output

    def replay_that_module_alone(project, replay=Project.replay):
        # The sound ones would take most of the time.
        for module in (project.root / ".lake/build/lib/lean").rglob("*.olean"):
            if module.stem != "Skipped":
                module.unlink()
        replay(project)

    monkeypatch.setattr(Project, "replay", replay_that_module_alone)
    result = checkout.run("verify")
    assert result.exit_code == 3
    assert "the kernel rejects" in result.output
    assert "PyBounds.Skipped" in result.output


def test_a_clean_build_owes_nothing_to_the_old_one(checkout):
    built = checkout.root / ".lake/build/lib/lean/PyBounds/Export/Attributes.olean"
    built.write_bytes(b"damaged")
    Project(checkout.root).build("PyBounds.Export.Attributes", clean=True)
    assert built.read_bytes().startswith(b"olean")


def test_the_committed_artifacts_and_list_of_theorems_are_what_lean_exports():
    project = built_project()
    assert export.differences(project.root, export.generate(project, incremental=True)) == []
