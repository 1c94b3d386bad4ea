"""A tiny Lean project, with the real exporter and one rule, on which the gates can be seen to close."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from pybounds.cli import main
from tests.lean import ROOT, built_project

BORROWED = (
    "Export/*",
    "Foundation/Field.*",
    "Foundation/Growth.*",
    "Float/Format.*",
    "Model/Rounder.*",
    "Model/Variables.*",
    "Lemmas/Rounder.*",
)

RULE = """\
import PyBounds.Foundation.Growth
import PyBounds.Lemmas.Rounder
import PyBounds.Model.Variables
namespace PyBounds
variable {K : Type} [OField K] {r : Rounder} {x y u eta magnitude : K}

/-- One rounding. -/
@[rule "EM-FLT", assumes "The adder works."] theorem one_rounding (kernel : r.Rounds x y) (hu : r.u ≤ u)
    (heta : r.η ≤ eta) (hx : |x| ≤ magnitude) : |y - x| ≤ u * magnitude + eta :=
  kernel.error_le hu heta hx
"""


@dataclass
class Checkout:
    root: Path

    @property
    def rules(self):
        return self.root / "lean/PyBounds/Rules.lean"

    def add(self, source):
        self.rules.write_text(f"{RULE}\n{source}", encoding="utf-8")

    def run(self, *arguments):
        return CliRunner().invoke(main, [*arguments, "--root", str(self.root)])

    def artifacts(self):
        return {path.name: path.read_bytes() for path in (self.root / "proofs").iterdir()}

    def copy(self, folder):
        return Checkout(shutil.copytree(self.root, folder / "checkout"))


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The project after an export. It borrows this checkout's build of the exporter."""
    root = tmp_path_factory.mktemp("exported")
    program = built_project().program
    files = [ROOT / name for name in ("lakefile.lean", "lake-manifest.json", "lean-toolchain")]
    for folder in ("lean", ".lake/build/lib/lean", ".lake/build/ir"):
        files += [file for pattern in BORROWED for file in (ROOT / folder / "PyBounds").glob(pattern)]
    for file in files:
        target = root / file.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    (root / "lean/PyBounds.lean").write_text("import PyBounds.Rules\n")
    checkout = Checkout(root)
    checkout.add("")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYBOUNDS_LAKE", program)
        patch.setenv("LAKE_ARTIFACT_CACHE", "false")
        result = checkout.run("export")
        assert result.exit_code == 0, result.output
        yield checkout


@pytest.fixture
def checkout(exported, tmp_path):
    """A copy to break."""
    return exported.copy(tmp_path)
