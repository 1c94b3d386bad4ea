"""Reads `proofs/`. Nothing is handed out unless it is fresh."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pybounds.errors import Refusal, UsageError
from pybounds.proofs import freshness
from pybounds.proofs.counts import Count, Counter, counter
from pybounds.proofs.evaluate import Rule

VERSION = 1


@dataclass(frozen=True, eq=False)
class Proofs:
    """One export. The mappings hold the artifacts' JSON, by full Lean name."""

    root: Path
    manifest: Mapping[str, Any]
    formats: Mapping[str, Any]
    formulas: Mapping[str, Any]
    models: Mapping[str, Any]
    theorems: Mapping[str, Any]
    """Each also has `error_model`, the id of the artifact that holds it."""
    definitions: Mapping[str, Any]
    """For each entry, and each definition that one rests on: its `module`, its `lines` and what it `uses`."""
    _rules: dict[str, Rule] = field(default_factory=dict, repr=False)
    _counters: dict[str, Counter] = field(default_factory=dict, repr=False)

    def theorem(self, name: str, error_model: str | None = None) -> Mapping[str, Any]:
        if name in self.theorems:
            return dict(self.theorems[name])
        if error_model and f"{error_model}.json" not in self.manifest["artifacts"]:
            raise Refusal(f"The error model {error_model} has no proof in proofs/, so it gives no bound.")
        close = difflib.get_close_matches(name, self.theorems)
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        within = f" of {error_model}" if error_model else ""
        raise Refusal(f"There is no proved theorem{within} named {name}.{guess}")

    def owner(self, name: str) -> "Proofs":
        """The export that holds the theorem `name`: this one, or that of a project which was adopted."""
        return load(_adopted[name]) if name in _adopted and isinstance(self.theorems, _WithAdopted) else self

    def formula(self, name: str) -> Rule:
        """A `@[formula]` definition, such as a count that a model fixes, ready to evaluate."""
        if name not in self._rules:
            entry = self.formulas[name]
            stated = {"variables": entry["parameters"], "conditions": [], "bound": entry["body"]}
            self._rules[name] = Rule(name, stated, self.formulas)
        return self._rules[name]

    def count(self, name: str, **counts: Count) -> Count:
        """The exact value of one of the library's formulas that is a whole number."""
        if name not in self._counters:
            self._counters[name] = counter(self.formulas[f"PyBounds.{name}"]["body"], self.formulas)
        return self._counters[name](counts)

    def rule(self, name: str) -> Rule:
        """A theorem, ready to evaluate."""
        if (owner := self.owner(name)) is not self:
            return owner.rule(name)
        if name not in self._rules:
            self._rules[name] = Rule(name, self.theorem(name), self.formulas)
        return self._rules[name]


_adopted: dict[str, Path] = {}
"""The project that proves each of the users' own theorems."""


class _WithAdopted(Mapping[str, Any]):
    """The library's theorems, and by name those that were adopted. A stale project refuses only its own."""

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._own = own

    def __getitem__(self, name: str) -> Any:
        if name in self._own or name not in _adopted:
            return self._own[name]
        theorem = load(_adopted[name]).theorem(name)
        whose = f"{name} and its models come from the project {_adopted[name].name}, and not from pybounds."
        return {**theorem, "assumes": [whose, *theorem["assumes"]]}

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


def adopt(root: Path, name: str) -> None:
    """Lets ops use the theorem `name`, which the Lake project at `root` exports. It is read at each use."""
    root = Path(root).resolve()
    if name.startswith("PyBounds."):
        raise UsageError(f"{name} is in the library's namespace. Name a theorem of your own project.")
    _adopted[name] = root


def default_root() -> Path:
    """The copy inside an installed wheel, or else the checkout that holds this package."""
    package = Path(__file__).resolve().parents[1]
    return package / "_shipped" if (package / "_shipped").is_dir() else package.parent


_loaded: dict[Path, tuple[object, Proofs]] = {}
_library: Proofs | None = None


def last_loaded() -> Proofs:
    """The library's proofs, for code inside an evaluation, which has checked that they are fresh."""
    return _library or load()


def load(root: Path | None = None) -> Proofs:
    """The proofs under `root`. Raises `Refusal` if any is missing, stale or altered."""
    global _library
    if root is None:
        _library = None
        return (_library := load(default_root()))
    root = Path(root)
    try:
        fingerprint = freshness.fingerprint(root)
    except OSError as error:
        raise Refusal(f"The proofs cannot be checked against {error.filename}: {error.strerror}.") from None
    if root not in _loaded or _loaded[root][0] != fingerprint:
        _loaded[root] = fingerprint, _read(root)
    return _loaded[root][1]


def _read(root: Path) -> Proofs:
    try:
        manifest = json.loads((root / "proofs" / "manifest.json").read_bytes())
        if manifest["version"] != VERSION:
            raise Refusal(
                f"proofs/ has format version {manifest['version']}; this pybounds reads {VERSION}. "
                f"{freshness.advice(root)}"
            )
        freshness.require_fresh_sources(root, manifest["sources"])
        artifacts = {
            name.removesuffix(".json"): json.loads(freshness.read_artifact(root, name, recorded))
            for name, recorded in manifest["artifacts"].items()
        }
        theorems = {
            name: {**theorem, "error_model": error_model}
            for error_model, artifact in artifacts.items()
            for name, theorem in artifact.get("theorems", {}).items()
        }
        formats, formulas, models = (artifacts[part][part] for part in ("formats", "formulas", "models"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged ({error!r})"
        raise Refusal(f"proofs/manifest.json {problem}. {freshness.advice(root)}") from None
    definitions = artifacts.get("definitions", {}).get("definitions", {})
    known = _WithAdopted(theorems) if root == default_root() else theorems
    return Proofs(root, manifest, formats, formulas, models, known, definitions)
