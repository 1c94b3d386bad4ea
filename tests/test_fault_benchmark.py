"""The quick part of the fault benchmark: every fault is caught, and every correct kernel passes."""

import pytest

from benchmarks.faults.harness import quick_cells, subjects


@pytest.mark.parametrize("cell", [cell for subject in subjects() for cell in quick_cells(subject)], ids=str)
def test_probe_tells_faulty_kernels_from_correct_ones(cell):
    report = cell.probe()
    assert cell.as_expected(report), str(report)
