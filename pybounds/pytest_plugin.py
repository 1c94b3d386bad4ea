"""Collects registered kernels as pytest tests, and checks them in a worker, as `pybounds check` does."""

import time
import warnings
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from pybounds.errors import UsageError, printable
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.registry import jobs
from pybounds.registry.discovery import Listing, list_files
from pybounds.registry.entries import REGISTERED, Registration
from pybounds.registry.loading import Address, Contents, Library, Loaded, addressed
from pybounds.registry.project import Project, belongs_to, find_project
from pybounds.registry.receipts import ambiguous, unanswered
from pybounds.registry.runner import Outcome, discover, run_jobs
from pybounds.registry.sources import Loads
from pybounds.running.worker_process import exits_loudly
from pybounds.running.workers import TIMEOUT, Workers

_ALLOWED = {Verdict.UNCHECKED: "--pybounds-allow-unchecked", Verdict.NOT_RUN: "--pybounds-allow-not-run"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pybounds")
    for flag, text in {
        "--pybounds": "Also collect the files named under [tool.pybounds].",
        "--pybounds-allow-unchecked": "Skip a kernel whose verdict is unchecked, where it would fail.",
        "--pybounds-allow-not-run": "Skip a kernel whose device or framework is absent, where it would fail.",
        "--pybounds-write-receipts": "Write a receipt for each kernel that runs.",
        "--pybounds-in-process": "Run kernels in pytest's own process, as --pdb does too.",
    }.items():
        group.addoption(flag, action="store_true", help=text)
    group.addoption("--pybounds-receipts", type=Path, metavar="FOLDER", help="The folder of receipts.")
    group.addoption(
        "--pybounds-timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="The most for one call."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pybounds: a kernel registered with pybounds.kernel")
    config.pluginmanager.register(kernels := Kernels(config), "pybounds-kernels")
    if config.getoption("--pybounds"):
        if problems := kernels.listing.problems or ["There is none."] * (not kernels.project.kernels):
            raise pytest.UsageError(f"--pybounds takes `kernels` under [tool.pybounds]. {problems[0]}")
        config.args += [str(path) for path in kernels.listing.python if str(path) not in config.args]


class Kernels:
    """The kernels of one session."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.began = config, time.time()
        self.entries: dict[Registration, Path] = {}
        """Each with the module under which it was collected."""
        self.workers = Workers(1, config.getoption("--pybounds-timeout"))
        self._empty: list[Path] = []
        self._met: set[Path] = set()

    @cached_property
    def project(self) -> Project:
        try:
            named = (Path(str(word).partition("::")[0]) for word in self.config.args)
            starts = [self.config.invocation_params.dir, self.config.rootpath, *filter(Path.exists, named)]
            projects = [find_project(start) for start in starts]
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        return next((each for each in projects if each.kernels or each.receipts), projects[0])

    @cached_property
    def listing(self) -> Listing:
        return list_files((), self.project)

    @cached_property
    def configured(self) -> dict[Path, Path]:
        return {path.resolve(): path for path in self.listing.python}

    @cached_property
    def options(self) -> jobs.Options:
        given = self.config.getoption("--pybounds-receipts")
        receipts = self.config.invocation_params.dir / given if given else self.project.receipts
        return jobs.Options(
            receipts=receipts, write_receipts=self.config.getoption("--pybounds-write-receipts")
        )

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
        """A file that the project names is collected when pytest comes across it, whatever it is called."""
        if file_path.suffix != ".py" or parent.session.isinitpath(file_path):
            return None
        if any(file_path.match(pattern) for pattern in parent.config.getini("python_files")):
            return None
        named = file_path.resolve() in self.configured
        return pytest.Module.from_parent(parent, path=file_path) if named else None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        with self._guarded():
            report = yield
        if isinstance(collector, pytest.Module):
            self._met.add(collector.path.resolve())
            items = [] if report.failed else list(self._items(collector, skipped=report.skipped))
            if items:
                return pytest.CollectReport(report.nodeid, "passed", None, [*report.result, *items])
        return report

    def _items(self, module: pytest.Module, *, skipped: bool) -> Iterator[pytest.Item]:
        """Every kernel that has been registered by now, however the module's import led to it."""
        path = module.path.resolve()
        new = [] if skipped else [entry for entry in REGISTERED if entry not in self.entries]
        self.entries |= dict.fromkeys(new, path)
        yield from (
            KernelItem.from_parent(module, name=printable(e.name), kernels=self, entry=e) for e in new
        )
        if path not in self.configured:
            return
        reports = []
        if skipped:
            reports.append(Report(verdict=Verdict.NOT_RUN, name=path.name, message="pytest skipped the file"))
        elif not new and not any(belongs_to(entry, path, vars(module.obj)) for entry in REGISTERED):
            self._empty.append(self.configured[path])
        if self.options.receipts:
            names = [entry.name for entry in REGISTERED]
            reports += unanswered(self.options.receipts, self.project.root, [path], names)
        for report in reports:
            yield KernelItem.from_parent(module, name=printable(report.name), kernels=self, entry=report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        # Pytest passes over a file in a folder such as build/, even one that it was given.
        for path in self._unmet() if self.config.getoption("--pybounds") else ():
            items += session.genitems(pytest.Module.from_parent(session, path=path))
        if not (self.entries or self._empty):
            return
        for notice in [*self.listing.notices(), *self.listing.account_for(self._empty)]:
            warnings.warn(pytest.PytestWarning(printable(notice)), stacklevel=1)
        names = [entry.name for entry in self.entries] if self.options.receipts else []
        if problems := " ".join(self.listing.problems + ambiguous(names)):
            items.append(KernelItem.from_parent(session, name="pybounds", kernels=self, entry=problems))

    def _unmet(self) -> list[Path]:
        return [path for path in self.configured if path not in self._met]

    def pytest_report_collectionfinish(self) -> list[str]:
        whole = self.config.args_source != pytest.Config.ArgsSource.ARGS
        unmet = len(self._unmet()) if whole else 0
        return [f"pybounds: {unmet} files of [tool.pybounds] were not collected. Pass --pybounds."] * bool(
            unmet
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """A test may call a kernel itself, through `probe` or `opcheck`."""
        with self._guarded():
            return (yield)

    def _guarded(self) -> AbstractContextManager[None]:
        def say(text: str) -> None:
            if capture := self.config.pluginmanager.getplugin("capturemanager"):
                capture.suspend_global_capture()
            print(text, flush=True)

        return exits_loudly(say)

    def pytest_unconfigure(self) -> None:
        self.workers.close()

    def check(self, entry: Registration) -> Outcome:
        if self.options.write_receipts and self.options.receipts is None:
            return "--pybounds-write-receipts needs --pybounds-receipts FOLDER."
        if not (self.config.getoption("--pybounds-in-process") or self.config.getoption("usepdb", False)):
            library, found = self._discovered
            if (address := self._addresses[entry]) in found.kernels:
                job = jobs.KernelCheck(library, address, self.options).job()
                return dict(run_jobs([job], self.workers))[0]
            text = f"{entry.name} is registered only under pytest, so it runs in pytest's own process."
            warnings.warn(pytest.PytestWarning(printable(text)), stacklevel=1)
        job = jobs.Job(entry.name, partial(jobs.check_loaded, self._loaded, entry, self.options))
        return dict(run_jobs([job], Workers(0)))[0]

    @cached_property
    def _addresses(self) -> dict[Registration, Address]:
        return {entry: address for address, entry in addressed(list(self.entries)).items()}

    @cached_property
    def _discovered(self) -> tuple[Library, Contents]:
        plugins = (getattr(plugin, "__file__", "") for plugin in self.config.pluginmanager.get_plugins())
        conftests = sorted(
            (Path(f) for f in plugins if Path(f).name == "conftest.py"), key=lambda f: f.parts[:-1]
        )
        files = tuple(dict.fromkeys([*conftests, *self.entries.values()]))
        return discover(Library(files, self.project.root, self.options.receipts), self.workers)

    @cached_property
    def _loaded(self) -> Loaded:
        loads = Loads([self.project.root], [self.options.receipts]) if self.options.receipts else None
        if loads:
            loads.add_imported(self.began)
        return Loaded(self.project.root, loads)


class KernelItem(pytest.Item):
    """A kernel to check, or an outcome that is known already."""

    def __init__(self, *, kernels: Kernels, entry: Registration | Outcome, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.kernels, self.entry = kernels, entry
        self.add_marker("pybounds")

    def iter_markers_with_node(self, name: str | None = None) -> Iterator[tuple[Any, pytest.Mark]]:
        """A file that the project names cannot mark its kernels as skipped, for `check` would run them."""
        named = self.path.resolve() in self.kernels.configured
        for node, mark in super().iter_markers_with_node(name):
            if not (named and node is not self and mark.name in ("skip", "skipif", "xfail")):
                yield node, mark

    def runtest(self) -> None:
        try:
            report = self.kernels.check(self.entry) if isinstance(self.entry, Registration) else self.entry
        except (UsageError, pytest.skip.Exception, pytest.xfail.Exception) as error:
            report = f"{type(error).__name__}: {error}"
        if isinstance(report, str):
            pytest.fail(printable(report, lines=True), pytrace=False)
        self.user_properties += [
            ("verdict", report.verdict.value),
            ("worst_ratio", report.worst_ratio),
            ("theorems", " ".join(report.theorems)),
        ]
        unwritten = report.details.get("receipt_error", "")
        if not unwritten and (report or jobs.excused(report, allow_not_run=False)):
            return
        allowed = report.verdict == Verdict.UNCHECKED or jobs.excused(report, allow_not_run=True)
        if not unwritten and allowed and self.config.getoption(_ALLOWED[report.verdict]):
            pytest.skip(printable(repr(report)))
        pytest.fail(printable(f"{report}\n{unwritten}".strip(), lines=True), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"kernel {self.name}"
