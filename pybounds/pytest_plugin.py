"""Collects registered kernels as pytest tests."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pybounds.errors import UsageError
from pybounds.judge.verdict import Verdict
from pybounds.registry import jobs
from pybounds.registry.entries import REGISTERED, Registration
from pybounds.registry.project import belongs_to, find_project, registers_kernels

_COLLECTED = pytest.StashKey[set[Registration]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pybounds")
    for flag, text in {
        "--pybounds": "Also collect the files named under [tool.pybounds].",
        "--pybounds-allow-unchecked": "Skip a kernel whose verdict is unchecked, where it would fail.",
        "--pybounds-allow-not-run": "Skip a kernel whose device or framework is absent, where it would fail.",
        "--pybounds-write-receipts": "Write a receipt for each kernel that runs.",
    }.items():
        group.addoption(flag, action="store_true", help=text)
    group.addoption("--pybounds-receipts", type=Path, metavar="FOLDER", help="The folder of receipts.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pybounds: a kernel registered with pybounds.kernel")
    config.stash[_COLLECTED] = set()
    if config.getoption("--pybounds"):
        paths = [str(path) for path in find_project(config.invocation_params.dir).kernels]
        config.args += [path for path in paths if path not in config.args]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    """A file that the project names is collected when pytest comes across it, whatever it is called."""
    if file_path.suffix != ".py" or parent.session.isinitpath(file_path):
        return None
    if any(file_path.match(pattern) for pattern in parent.config.getini("python_files")):
        return None
    named = find_project(parent.config.invocation_params.dir).kernels
    inside = any(file_path.resolve().is_relative_to(path) for path in named)
    return (
        pytest.Module.from_parent(parent, path=file_path) if inside and registers_kernels(file_path) else None
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Module) and report.passed:
        collected, path = collector.config.stash[_COLLECTED], collector.path.resolve()
        for entry in REGISTERED:
            if entry not in collected and belongs_to(entry, path, vars(collector.obj)):
                collected.add(entry)
                report.result.append(KernelItem.from_parent(collector, name=entry.name, entry=entry))
    return report


class KernelItem(pytest.Item):
    def __init__(self, *, entry: Registration, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.entry = entry
        self.add_marker("pybounds")

    def runtest(self) -> None:
        option = self.config.getoption
        receipts = option("--pybounds-receipts") or find_project(self.config.invocation_params.dir).receipts
        if option("--pybounds-write-receipts") and receipts is None:
            pytest.fail("--pybounds-write-receipts needs --pybounds-receipts FOLDER.", pytrace=False)
        options = jobs.Options(receipts=receipts, write_receipts=option("--pybounds-write-receipts"))
        try:
            report = jobs.kernel_job(self.entry, options).run()
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self.user_properties += [
            ("verdict", report.verdict.value),
            ("worst_ratio", report.worst_ratio),
            ("theorems", " ".join(report.theorems)),
        ]
        if report or jobs.excused(report, allow_not_run=False):
            return
        allowed = {
            Verdict.UNCHECKED: "--pybounds-allow-unchecked",
            Verdict.NOT_RUN: "--pybounds-allow-not-run",
        }
        if report.verdict in allowed and option(allowed[report.verdict]):
            pytest.skip(repr(report))
        pytest.fail(str(report), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"kernel {self.name}"
