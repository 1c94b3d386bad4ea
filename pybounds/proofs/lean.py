"""Runs Lean on a checkout. Only people who work on the proofs need this."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pybounds.errors import Refusal, UsageError
from pybounds.proofs.freshness import digest


@dataclass(frozen=True)
class Project:
    """A checkout of the Lean sources."""

    root: Path

    @classmethod
    def find(cls, root: Path | None = None) -> Self:
        """The project at `root`, or else the one around the current folder or around this package."""
        here = Path.cwd()
        candidates = [root.resolve()] if root else [here, *here.parents, Path(__file__).resolve().parents[2]]
        for candidate in candidates:
            if all((candidate / name).is_file() for name in ("lakefile.lean", "lean/PyBounds.lean")):
                return cls(candidate)
        raise UsageError(
            f"{root or here} is not a checkout of pybounds, with lakefile.lean and lean/PyBounds.lean. "
            "Run this command in a checkout, or name one with --root."
        )

    @property
    def toolchain(self) -> str:
        """The Lean release that the project pins, such as `leanprover/lean4:v4.33.0`."""
        try:
            return (self.root / "lean-toolchain").read_text(encoding="utf-8").strip()
        except OSError as error:
            raise UsageError(f"cannot read the pinned Lean version: {error}") from error

    @property
    def program(self) -> str:
        """`PYBOUNDS_LAKE`, or else the `lake` that the set-up script installed, or else the one on PATH."""
        installed = self.root / ".toolchain" / "bin" / "lake"
        return os.environ.get("PYBOUNDS_LAKE") or (str(installed) if installed.is_file() else "lake")

    @property
    def _built(self) -> Path:
        return self.root / ".lake" / "build" / "lib" / "lean"

    def stamps(self) -> dict[str, str]:
        """For each built module, a digest that changes when it, or anything that it imports, is rebuilt."""
        traces = self._built.rglob("*.trace")
        return {
            ".".join(trace.relative_to(self._built).with_suffix("").parts): digest(trace) for trace in traces
        }

    def lake(self, *arguments: str, stdin: str = "", **environment: str) -> subprocess.CompletedProcess[str]:
        """Runs `lake` here. The result's `stdout` holds its errors too."""
        try:
            return subprocess.run(
                [self.program, *arguments],
                cwd=self.root,
                env=os.environ | environment,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise UsageError(
                f"this command needs Lean ({self.toolchain}), and `lake` did not start: {error}. "
                "Install Lean with elan, or run ci/run.sh, which installs it from conda-forge."
            ) from error

    def require(self, failure: str, *arguments: str, stdin: str = "", **environment: str) -> str:
        """The output of `lake`, or a refusal that opens with `failure`."""
        result = self.lake(*arguments, stdin=stdin, **environment)
        if result.returncode:
            lines = [line for line in result.stdout.splitlines() if not line.startswith("trace: .>")]
            raise Refusal("\n".join([f"{failure}:", *lines]))
        return result.stdout

    def build(self, *modules: str, clean: bool = False) -> None:
        """Brings `modules` up to date with the pinned Lean; if `clean`, from nothing but the sources."""
        pinned = self.toolchain.rpartition(":v")[2]
        found = self.require("lake does not run", "--version").strip()
        if f"(Lean version {pinned})" not in found:
            raise UsageError(f"the proofs are pinned to Lean {pinned}, but `lake --version` says: {found}")
        if clean:
            self.require("the earlier build cannot be removed", "clean")
        settings = {"LAKE_ARTIFACT_CACHE": "false"} if clean else {}
        self.require("the proofs do not build", "build", "--quiet", *modules, **settings)

    def recheck(self) -> None:
        """Replays every built declaration through Lean's kernel, which no option or tactic can then skip."""
        # The checker takes whatever it finds, so what is left of deleted files has to go.
        for module in self._built.rglob("*.olean"):
            if not (self.root / "lean" / module.relative_to(self._built).with_suffix(".lean")).exists():
                module.unlink()
        self.require("the kernel rejects the built proofs", "env", "leanchecker", "PyBounds")

    def run(self, source: str) -> str:
        """What the Lean program `source` prints. Its imports must be built."""
        return self.require("Lean failed", "env", "lean", "--stdin", stdin=source)
