"""Which files a run is to load or judge, and which it passes over. Nothing is imported."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pybounds.judge.cases import SUFFIX
from pybounds.probes.folder import MANIFEST, is_probe_folder
from pybounds.registry.imports import ImportGraph
from pybounds.registry.project import Project, import_root


@dataclass
class Listing:
    graph: ImportGraph
    python: list[Path] = field(default_factory=list)
    cases: list[Path] = field(default_factory=list)
    """Case files, and folders of probes."""
    named: list[Path] = field(default_factory=list)
    """The Python files that were asked for by name, and so are expected to hold a kernel."""
    skipped: dict[Path, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _entered: set[Path] = field(default_factory=set)

    def notices(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.skipped.values()):
            paths = (str(path) for path, why in self.skipped.items() if why == reason)
            yield f"Skipped, as {reason}: {', '.join(paths)}"

    def account_for(self, empty: Sequence[Path]) -> Iterator[str]:
        """Notices of the files that gave no kernel. A named one is a problem, unless it is a helper."""
        others = [path for path in self.python if path not in empty]
        helpers = {file for path in others for file in self.graph.imported_by(path)} if empty else set()
        lost = [
            path
            for path in empty
            if path in self.named
            and path.resolve() not in helpers
            and path.name not in ("__init__.py", "conftest.py")
        ]
        self.problems += (f"{path} registers no kernel." for path in lost)
        if rest := [str(path) for path in empty if path not in lost]:
            yield f"No kernel is registered in {', '.join(rest)}"

    def _clashes(self) -> Iterator[str]:
        """Python keeps one module of a name, so a kernel would be checked with another folder's helper."""
        places: dict[str, dict[Path, bool]] = {}
        for path in map(Path.resolve, self.python):
            root, imported = import_root(path), self.graph.imported_by(path)
            for file in (file for file in (path, *imported) if import_root(file) == root):
                top = root / file.relative_to(root).parts[0]
                known = places.setdefault(top.stem, {})
                known[top] = known.get(top, False) or file in imported
        for name, known in places.items():
            if len(known) > 1 and any(known.values()):
                yield (
                    f"{' and '.join(map(str, known))} are both imported as {name}, so one would stand in for "
                    "the other. Rename one, or check their folders in separate runs."
                )

    def _add(self, path: Path) -> None:
        if not path.exists():
            self.problems.append(f"{path} does not exist.")
        elif path.is_dir() and not is_probe_folder(path):
            self._add_folder(path)
        elif path.suffix == ".py" and path.is_file():
            self.python += [path] * (path.resolve() not in self._entered)
            self._entered.add(path.resolve())
        elif (case := path.parent if path.name == MANIFEST else path) not in self.cases:
            self.cases.append(case)

    def _add_folder(self, folder: Path) -> None:
        if folder.resolve() in self._entered:
            return
        self._entered.add(folder.resolve())
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            self.problems.append(f"{folder} cannot be read: {error.strerror}.")
            return
        for entry in entries:
            if entry.name.startswith(".") or _is_environment(entry):
                if entry.suffix == ".py" or (entry.is_dir() and next(entry.rglob("*.py"), None)):
                    self.skipped[entry] = "hidden or installed"
            elif entry.suffix == ".py" and entry.is_file() and not self.graph.may_reach_pybounds(entry):
                self.skipped[entry] = "no import leads to pybounds"
            elif entry.is_dir() or entry.suffix in (SUFFIX, ".py"):
                self._add(entry)


def list_files(paths: Sequence[Path], project: Project) -> Listing:
    """What is at or under `paths`; with none, what the project names."""
    listing = Listing(ImportGraph(project.root))
    for path in paths or project.kernels:
        listing._add(path)
    listing.named = [path for path in paths or project.kernels if paths or path not in project.matched]
    listing.skipped = {path: why for path, why in listing.skipped.items() if path not in listing.python}
    if len({import_root(path.resolve()) for path in listing.python}) > 1:
        listing.problems += listing._clashes()
    return listing


def _is_environment(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name in ("site-packages", "dist-packages") or any((folder / m).exists() for m in marks)
