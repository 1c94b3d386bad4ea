import os

import pytest

# Triton reads this when it is first imported, which torch may do in any test.
os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def failures_folder(tmp_path_factory, monkeypatch):
    """Keeps the case files of failing probes out of the checkout."""
    monkeypatch.setenv("PYBOUNDS_FAILURES", str(tmp_path_factory.getbasetemp() / "failures"))


@pytest.fixture
def registry():
    """An empty registry, for the length of one test."""
    from pybounds.registry.entries import REGISTERED

    before = list(REGISTERED)
    REGISTERED.clear()
    yield
    REGISTERED[:] = before


@pytest.fixture
def command(registry):
    """Runs `pybounds` in this process."""
    from click.testing import CliRunner

    from pybounds.cli import main

    return lambda *words: CliRunner().invoke(main, list(map(str, words)), env={"PYBOUNDS_JOBS": "0"})
