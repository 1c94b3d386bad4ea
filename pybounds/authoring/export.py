"""Turns what the Lean exporter prints into the files of `proofs/`."""

import hashlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from pybounds.authoring.lean import LIBRARY, Project
from pybounds.errors import Refusal, UsageError
from pybounds.files.atomic import write_atomically
from pybounds.proofs import catalogue
from pybounds.proofs.freshness import advice, source_digests
from pybounds.proofs.store import VERSION

MANIFEST = "proofs/manifest.json"
EXPORTER = "PyBounds.Export.Main"
ROOT_MODULES = (LIBRARY, EXPORTER)
_CERTIFIED = ".lake/certified.json"
_TABLES = ("formats", "formulas", "models", "definitions")
_DRIVER = """
open PyBounds
set_option maxHeartbeats 0
set_option maxRecDepth 10000
set_option pp.maxSteps 1000000
set_option pp.deepTerms true
"""


def generate(project: Project, *, clean: bool = False, incremental: bool = False) -> dict[str, str]:
    """Builds and checks the proofs, and gives the text of each generated file by its relative path.

    If `incremental`, the kernel does not check again the quotations of a module that has not changed.
    """
    project.link()
    sources, roots = source_digests(project.root), project.modules
    project.build(*roots, EXPORTER, clean=clean)
    record, stamps = project.root / _CERTIFIED, project.stamps()
    unchanged = _unchanged(record, stamps) if incremental else []
    imports = "".join(f"import {module}\n" for module in (*roots, EXPORTER))
    call = f"run_meta (Export.printProofs {_line(roots)} {_line(unchanged)}).run' {{}}"
    printed = project.run(f"{imports}{_DRIVER}{call}")
    exported = json.loads(printed.rstrip().rpartition("\n")[2])
    if source_digests(project.root) != sources:
        raise Refusal("the Lean sources changed during the export: run it again")
    if problems := _problems(exported, sources, project):
        raise Refusal("\n\n".join(["the proofs cannot be exported.", *problems]))
    write_atomically(record, _line(stamps).encode())

    tables: dict[str, dict[str, Any]] = {name: {} for name in _TABLES}
    for entry in exported["entries"]:
        tables.setdefault(entry["file"], {})[entry["name"]] = entry["value"]
    artifacts = {
        f"{name}.json": _dump({"version": VERSION, name if name in _TABLES else "theorems": table})
        for name, table in tables.items()
    }
    manifest = {
        "version": VERSION,
        "toolchain": project.toolchain,
        "sources": sources,
        "artifacts": {name: hashlib.sha256(text.encode()).hexdigest() for name, text in artifacts.items()},
    }
    files = {f"proofs/{name}": text for name, text in artifacts.items()} | {MANIFEST: _dump(manifest)}
    if project.is_library:
        error_models = {name: table for name, table in tables.items() if name not in _TABLES}
        files[catalogue.PATH] = catalogue.page(error_models, tables["models"])
    return files


def verify(project: Project, *, clean: bool = False) -> None:
    """Refuses unless the kernel accepts every proof afresh, and the generated files are what they give."""
    files = generate(project, clean=clean)
    if stale := differences(project.root, files):
        listed = ", ".join(stale)
        raise Refusal(f"These files are not what the Lean sources export: {listed}. {advice(project.root)}")
    project.replay()


def differences(root: Path, files: dict[str, str]) -> list[str]:
    """The generated files that are missing or differ under `root`, and the artifacts that should be gone."""
    stale = {
        name
        for name, text in files.items()
        if not (root / name).is_file() or (root / name).read_bytes() != text.encode()
    }
    present = {path.relative_to(root).as_posix() for path in (root / "proofs").glob("*.json")}
    return sorted(stale | (present - files.keys()))


def write(root: Path, files: dict[str, str]) -> list[str]:
    """Replaces the files that differ, and names them.

    Nothing is touched until all are written aside. The manifest moves last, and until then a reader
    refuses the new artifacts, so an interrupted export never passes for a whole one.
    """
    changed = differences(root, files)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=root) as staging:
            staged = {name: Path(staging, str(index)) for index, name in enumerate(changed) if name in files}
            for name, path in staged.items():
                path.write_bytes(files[name].encode())
            for name in sorted(changed, key=lambda name: name == MANIFEST):
                if name in staged:
                    (root / name).parent.mkdir(exist_ok=True)
                    os.replace(staged[name], root / name)
                else:
                    (root / name).unlink()
    except OSError as error:
        raise UsageError(f"cannot write the proofs under {root}: {error}") from error
    return changed


def _unchanged(record: Path, stamps: dict[str, str]) -> list[str]:
    """The modules that are as they were at the last export. None is, if the exporter has changed."""
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (OSError, ValueError, TypeError):
        return []
    same = [module for module, stamp in stamps.items() if earlier.get(module) == stamp]
    return same if EXPORTER in same else []


def _problems(exported: dict[str, Any], sources: dict[str, str], project: Project) -> list[str]:
    # What Lean generates has no line, and its problems also show in the declaration that it came from.
    found = [problem for problem in exported["problems"] if problem["line"]] or exported["problems"]
    problems = [
        f"{catalogue.source_of(problem['module'])}:{problem['line'] or 1}: "
        f"{problem['name']}: {problem['message']}"
        for problem in sorted(found, key=lambda problem: (problem["module"], problem["line"] or 1))
    ]
    imported = {catalogue.source_of(module) for module in exported["modules"]}
    problems += [
        f"{source}: nothing imports this file. Import it in lean/{project.modules[0]}.lean, or delete it"
        for source in sorted(sources)
        if source.startswith("lean/") and source not in imported
    ]
    problems += [
        f'{entry["name"]}: "{entry["file"]}" is not an error model\'s id, such as "EM-DOT"'
        for entry in exported["entries"]
        if "kind" in entry["value"] and not re.fullmatch(r"EM-[A-Z0-9]+", entry["file"])
    ]
    problems += [
        f"{entry['name']}: the namespace PyBounds is the library's. Give this theorem one of your own"
        for entry in exported["entries"]
        if "kind" in entry["value"] and not project.is_library and entry["name"].startswith("PyBounds.")
    ]
    return problems


def _dump(value: Any) -> str:
    return _layout(value, "") + "\n"


def _layout(value: Any, indent: str) -> str:
    """JSON with sorted keys and a line for each formula or listed record, so that diffs read well."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_line(key)}: {_layout(value[key], inner)}" for key in sorted(value)]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return "[\n" + ",\n".join(inner + _line(item) for item in value) + f"\n{indent}]"
    return _line(value)


def _line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
