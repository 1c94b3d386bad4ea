"""Files that users stored keep opening. Never rewrite data/stored: a new version adds a folder."""

import json
from pathlib import Path

import pytest

VERSIONS = sorted((Path(__file__).parent / "data" / "stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_case_file_and_a_folder_of_probes(stored, command):
    result = command("check", stored / "case.safetensors", stored / "probes", "--json")
    case, probes = json.loads(result.stdout)["results"]
    assert (result.exit_code, len(case["outputs"]), probes["certified"]) == (0, 8, 2)


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_receipt_and_a_report(stored, command):
    result = command("diff", stored / "receipts", stored / "report.json", "--json")
    (row,) = json.loads(result.stdout)["kernels"]
    assert (row["name"], row["verdict"], row["changed"]) == ("row_sum", ["pass", "pass"], [])
    assert row["normalised_error"][0] == row["normalised_error"][1] > 0
