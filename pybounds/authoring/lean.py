"""Runs Lean on a checkout, on the installed library, or on a project of a user's own theorems."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pybounds.errors import Refusal, UsageError
from pybounds.proofs.freshness import digest, require_fresh_sources, source_files
from pybounds.proofs.store import default_root, load

LIBRARY = "PyBounds"
LINK = ".lake/pybounds"
"""Where a user's `lakefile.lean` finds the library."""


@dataclass(frozen=True)
class Project:
    """A Lake project whose sources are under `lean/`."""

    root: Path

    @classmethod
    def find(cls, root: Path | None = None) -> Self:
        """The project at `root`, or else the one around the current folder or around this package."""
        here = Path.cwd()
        candidates = [root.resolve()] if root else [here, *here.parents, Path(__file__).resolve().parents[2]]
        for candidate in map(cls, candidates):
            if (candidate.root / "lakefile.lean").is_file() and candidate.modules:
                return candidate
        raise UsageError(
            f"{root or here} is not a checkout of pybounds or a project of your own theorems: it needs "
            "lakefile.lean, and a module such as lean/MyKernels.lean. Name one with --root."
        )

    @classmethod
    def library(cls) -> Self:
        """The library that this package uses. That of a wheel is built in a cache, where Lake may write."""
        shipped = default_root()
        if shipped.name != "_shipped":
            return cls(shipped)
        version = hashlib.sha256(json.dumps(load().manifest["sources"]).encode()).hexdigest()[:16]
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pybounds", version)
        try:
            root.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root.parent) as staging:
                for name in () if root.exists() else source_files(shipped):
                    (target := Path(staging, "copy", name)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(shipped / name, target)
                if not root.exists():
                    os.replace(Path(staging, "copy"), root)
        except OSError as error:
            if not root.exists():
                raise UsageError(f"cannot copy the Lean library to {root}: {error}") from error
        require_fresh_sources(root, load().manifest["sources"])
        return cls(root)

    @property
    def modules(self) -> list[str]:
        """The modules that import all the others: those straight under `lean/`."""
        names = sorted(path.stem for path in (self.root / "lean").glob("*.lean"))
        return [name for name in names if re.fullmatch(r"[A-Za-z]\w*", name)]

    @property
    def is_library(self) -> bool:
        return LIBRARY in self.modules

    def link(self) -> None:
        """Points a user's project at the library, and pins it to the same Lean."""
        if self.is_library:
            return
        library, link, pin = self.library(), self.root / LINK, self.root / "lean-toolchain"
        if LINK not in (self.root / "lakefile.lean").read_text("utf-8"):
            raise UsageError(f'{self.root / "lakefile.lean"} needs the line: require pybounds from "{LINK}"')
        try:
            link.parent.mkdir(exist_ok=True)
            if link.resolve() != library.root.resolve():
                link.unlink(missing_ok=True)
                link.symlink_to(library.root, target_is_directory=True)
            if not pin.exists():
                pin.write_text(f"{library.toolchain}\n", "utf-8")
        except OSError as error:
            raise UsageError(f"cannot link {link} to the library: {error}") from error
        if self.toolchain != library.toolchain:
            raise UsageError(f"{pin} names {self.toolchain}, and this pybounds needs {library.toolchain}.")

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
        installed = (root / ".toolchain" / "bin" / "lake" for root in (self.root, default_root()))
        return os.environ.get("PYBOUNDS_LAKE") or next(
            (str(each) for each in installed if each.is_file()), "lake"
        )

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

    def replay(self) -> None:
        """Replays every built declaration through Lean's kernel, which no option or tactic can then skip."""
        # The checker takes whatever it finds, so what is left of deleted files has to go.
        for module in self._built.rglob("*.olean"):
            if not (self.root / "lean" / module.relative_to(self._built).with_suffix(".lean")).exists():
                module.unlink()
        self.require("the kernel rejects the built proofs", "env", "leanchecker", *self.modules)

    def run(self, source: str, **environment: str) -> str:
        """What the Lean program `source` prints. Its imports must be built."""
        return self.require("Lean failed", "env", "lean", "--stdin", stdin=source, **environment)
