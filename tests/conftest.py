import pytest


@pytest.fixture(autouse=True)
def failures_folder(tmp_path_factory, monkeypatch):
    """Keeps the case files of failing probes out of the checkout."""
    monkeypatch.setenv("PYBOUNDS_FAILURES", str(tmp_path_factory.getbasetemp() / "failures"))
