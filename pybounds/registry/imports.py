"""Whether a Python file can reach pybounds through its imports, found without running anything."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from pybounds.registry.installed import is_installed
from pybounds.registry.project import FRAMEWORKS, import_root

_DYNAMIC = {"import_module", "__import__", "exec", "run_path", "run_module", "spec_from_file_location"}
_UNRELATED = {*sys.stdlib_module_names, *FRAMEWORKS, "numpy", "ml_dtypes"}


@dataclass(frozen=True)
class _Imports:
    files: frozenset[Path] = frozenset()
    packages: frozenset[tuple[Path, str]] = frozenset()
    """The installed ones, each by its folder and name."""
    reaches: bool = False
    """It imports pybounds itself, or something that cannot be told without running it."""


class ImportGraph:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[Path, _Imports] = {}
        self._packages: dict[Path, bool] = {}

    def may_reach_pybounds(self, path: Path) -> bool:
        found = [self._imports(file) for file in {path.resolve(), *self.imported_by(path)}]
        packages = {package for each in found for package in each.packages}
        return any(each.reaches for each in found) or any(self._package_reaches(*each) for each in packages)

    def imported_by(self, path: Path) -> set[Path]:
        """The project's files that `path` imports, directly or not."""
        found: set[Path] = set()
        pending = [path.resolve()]
        while pending:
            new = self._imports(pending.pop()).files - found
            found |= new
            pending += new
        return found

    def _imports(self, path: Path) -> _Imports:
        if path not in self._read:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._read[path] = self._parsed(path, ast.parse(path.read_bytes()))
            except (OSError, SyntaxError, ValueError, RecursionError):
                self._read[path] = _Imports(reaches=True)  # Importing it will say what is wrong.
        return self._read[path]

    def _parsed(self, path: Path, tree: ast.Module) -> _Imports:
        nodes = list(ast.walk(tree))
        called = {_last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
        decorators = {
            part.id
            for node in nodes
            for decorator in getattr(node, "decorator_list", ())
            for part in ast.walk(decorator)
            if isinstance(part, ast.Name)
        }
        moves_path = any(
            isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path" for node in nodes
        )
        files, packages, reaches = set(), set(), bool(called & _DYNAMIC)
        for level, parts, bound in _statements(nodes):
            top = parts[0] if parts and not level else None
            if top == "pybounds":
                reaches = True
                continue
            if top in _UNRELATED:
                continue
            homes = self._homes(top, path) if top else list(path.parents[level - 1 : level])
            # A module that is not found may be on a path that the file adds, or be missing by mistake.
            reaches |= not homes and (moves_path or bound in decorators or bound == "*")
            for home in homes:
                if top and is_installed(_located(home, top)):
                    packages.add((home, top))
                else:
                    files |= set(_on_the_way(home, parts, relative=bool(level)))
        return _Imports(frozenset(files), frozenset(packages), reaches)

    def _homes(self, top: str, importer: Path) -> list[Path]:
        """Each folder in which the name may be found."""
        folders = [import_root(importer), importer.parent, self._root, *map(Path, sys.path)]
        if found := [folder for folder in dict.fromkeys(folders) if PathFinder.find_spec(top, [str(folder)])]:
            return found
        try:
            spec = find_spec(top)  # An editable install has a finder of its own.
        except (ImportError, ValueError):
            spec = None
        places = spec and (spec.submodule_search_locations or [spec.origin or ""])
        return [Path(place).parent for place in places or () if place] or self._anywhere(top)

    def _anywhere(self, top: str) -> list[Path]:
        """Another file of the same run may put any of the project's folders on the path."""
        patterns = (f"{'*/' * depth}{top}{end}" for depth in (1, 2, 3) for end in (".py", "/__init__.py"))
        found = (file for pattern in patterns for file in self._root.glob(pattern))
        return [file.parents[file.stem != top] for file in found]

    def _package_reaches(self, home: Path, top: str) -> bool:
        place = _located(home, top)
        if place not in self._packages:
            sources = place.rglob("*.py") if place.is_dir() else [place] * place.is_file()
            self._packages[place] = self._requires_pybounds(top) or any(
                b"pybounds" in source.read_bytes() for source in sources
            )
        return self._packages[place]

    @cached_property
    def _distributions(self) -> dict[str, list[str]]:
        return dict(metadata.packages_distributions())

    def _requires_pybounds(self, top: str) -> bool:
        seen: set[str] = set()
        pending = list(self._distributions.get(top, ()))
        while pending:
            if (name := pending.pop().lower()) in seen:
                continue
            seen.add(name)
            for distribution in metadata.distributions(name=name):
                needs = (need for need in distribution.requires or () if "extra" not in need)
                pending += (re.split(r"[^\w.-]", need)[0] for need in needs)
        return "pybounds" in seen


def _statements(nodes: Sequence[ast.AST]) -> Iterator[tuple[int, list[str], str]]:
    """Each import's number of leading dots, its dotted name, and the name that it binds."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield 0, alias.name.split("."), alias.asname or alias.name.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            start = node.module.split(".") if node.module else []
            yield from (
                (node.level, [*start, alias.name], alias.asname or alias.name) for alias in node.names
            )


def _on_the_way(home: Path, parts: Sequence[str], *, relative: bool) -> Iterator[Path]:
    """The files that importing a dotted name runs."""
    for length in range(0 if relative else 1, len(parts) + 1):
        place = home.joinpath(*parts[:length])
        candidates = [place / "__init__.py", *[Path(f"{place}.py")] * bool(length)]
        yield from (file.resolve() for file in candidates if file.is_file())


def _located(home: Path, top: str) -> Path:
    return (home / top if (home / top).is_dir() else home / f"{top}.py").resolve()


def _last_name(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")
