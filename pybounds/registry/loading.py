"""Imports a run's Python files, once in each process, and says what kernels they gave."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.registry.entries import REGISTERED, Registration
from pybounds.registry.project import belongs_to, import_file
from pybounds.registry.sources import Loads
from pybounds.running.frameworks import Absent
from pybounds.running.worker_process import note
from pybounds.running.workers import START_UP


@dataclass(frozen=True)
class Library:
    """The files that every process of a run imports, in this order."""

    files: tuple[Path, ...]
    root: Path
    receipts: Path | None = None
    """With receipts, what the files load is recorded."""
    run: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass(frozen=True)
class Address:
    """Names a registration in any process that has loaded the same files."""

    name: str
    file: Path
    guarantee: str
    ordinal: int
    """Among those that are alike in the rest."""


@dataclass(frozen=True)
class Importing:
    """What a worker notes before it imports a file."""

    path: Path


@dataclass
class Contents:
    """What a library holds, as plain data."""

    kernels: list[Address] = field(default_factory=list)
    unloaded: list[Report] = field(default_factory=list)
    """Files that need an absent framework or a refused proof, or that end the process."""
    empty: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass
class Loaded:
    root: Path
    loads: Loads | None
    entries: dict[Address, Registration] = field(default_factory=dict)
    contents: Contents = field(default_factory=Contents)
    imported: dict[Path, set[Path]] = field(default_factory=dict)
    """The Python files that each file was the first to import."""

    def watching(self) -> AbstractContextManager[None]:
        return self.loads.watching() if self.loads else nullcontext()

    def _load(self, path: Path) -> Iterator[Registration]:
        registered, seen = set(REGISTERED), set(self.loads.files if self.loads else ())
        note(Importing(path), more_seconds=START_UP)
        try:
            with self.watching():
                namespace = import_file(path)
        except (Absent, Refusal) as reason:
            verdict = Verdict.NOT_RUN if isinstance(reason, Absent) else Verdict.REFUSED
            self.contents.unloaded.append(Report(verdict=verdict, name=str(path), message=str(reason)))
            return
        except UsageError as error:
            self.contents.problems.append(str(error))
            return
        found = [e for e in REGISTERED if e not in registered or belongs_to(e, path.resolve(), namespace)]
        self.contents.empty += [path] * (not found)
        if self.loads:
            self.imported[path.resolve()] = {f for f in self.loads.files.keys() - seen if f.suffix == ".py"}
            for source in {source for entry in found for source in (entry.file, *entry.sources)}:
                self.loads.add(source)
        yield from found


@lru_cache(maxsize=1)
def load(library: Library) -> Loaded:
    folders = [library.root, *(path.resolve().parent for path in library.files)]
    loads = Loads(list(dict.fromkeys(folders)), [library.receipts]) if library.receipts else None
    loaded = Loaded(library.root, loads)
    entries = dict.fromkeys(entry for path in library.files for entry in loaded._load(path))
    # A file that was imported under two names has left only its last registrations.
    current = set(REGISTERED)
    loaded.entries = addressed([*(e for e in entries if e in current or not _superseded(e))])
    loaded.contents.kernels = list(loaded.entries)
    note(None, more_seconds=START_UP)
    return loaded


def _superseded(entry: Registration) -> bool:
    return any((other.name, other.file) == (entry.name, entry.file) for other in REGISTERED)


def contents(library: Library) -> Contents:
    return load(library).contents


def addressed(entries: Sequence[Registration]) -> dict[Address, Registration]:
    seen: Counter[tuple[str, Path, str]] = Counter()
    found = {}
    for entry in entries:
        key = entry.name, entry.importers[0], repr(entry.guarantee)
        found[Address(*key, seen[key])] = entry
        seen[key] += 1
    return found
