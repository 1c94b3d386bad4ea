"""Compares two runs, kernel by kernel."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pybounds.errors import UsageError
from pybounds.judge.verdict import Verdict
from pybounds.registry.declaration import changes
from pybounds.registry.receipts import PROBES_LOST, read_receipt
from pybounds.registry.weakening import loosened

Result = Mapping[str, Any]


def read_run(path: Path) -> list[Result]:
    """Each kernel's name, verdict, declaration and errors, from a folder of receipts or a JSON report."""
    if path.is_dir():
        receipts = map(read_receipt, sorted(path.glob("*.json")))
        return [
            r.get("probes", {}) | r | {key: r["key"][key] for key in ("declaration", "device")}
            for r in receipts
        ]
    try:
        # From bytes, so that what PowerShell's `>` writes, which is UTF-16, is read too.
        report = json.loads(path.read_bytes())
        if report["schema"] != 1:
            raise ValueError(f"schema {report['schema']}")
        return [result["details"] | result | {"name": str(result["name"])} for result in report["results"]]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is neither a folder of receipts nor a JSON report: {error!r}.") from None


def compare_runs(old: list[Result], new: list[Result]) -> list[dict[str, Any]]:
    """A row for each name, and for each device where a kernel has receipts from several."""
    devices = [Counter(name for name, _ in {(r["name"], r.get("device")) for r in run}) for run in (old, new)]
    several = {name for counts in devices for name, count in counts.items() if count > 1}
    rows = []
    for name in dict.fromkeys(result["name"] for result in [*old, *new]):
        sides = [[result for result in run if result["name"] == name] for run in (old, new)]
        places = dict.fromkeys(r["device"] for side in sides for r in side if "device" in r)
        for device in places if name in several else [None]:
            found = [[r for r in side if device in (None, r.get("device", device))] for side in sides]
            rows.append(_compared(f"{name} on {device}" if device else name, *found))
    return rows


def is_worse(row: Result) -> bool:
    before, after = row["verdict"]
    if row["loosened"] or (before is not None and after is None):
        return True
    lost = before == Verdict.PASS != after
    excusable = (Verdict.PASS, Verdict.UNCHECKED, Verdict.NOT_RUN)
    return lost or (before in excusable and after not in excusable)


def _compared(name: str, old: list[Result], new: list[Result]) -> dict[str, Any]:
    order = list(Verdict)
    try:
        runs = [
            min(side, key=lambda result: order.index(result["verdict"]), default={}) for side in (old, new)
        ]
        errors = [run.get("errors") or {} for run in runs]
        declared = [run["declaration"] for run in runs if "declaration" in run]
        looser = loosened(*declared) if len(declared) == 2 else []
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"The result for {name} is damaged: {error!r}.") from None
    if (count := max(len(old), len(new))) > 1:
        looser.append(f"name: {count} kernels have it, so they cannot be told apart")
    for key, words in PROBES_LOST.items():
        before, after = (run.get(key) or () for run in runs)
        lost = (
            [probe for probe in after if probe not in before]
            if all("refused_probes" in r for r in runs)
            else []
        )
        looser += [f"probes: {len(lost)} more {words}, such as {probe}" for probe in lost[:1]]
    changed = changes(*declared) if len(declared) == 2 else ()
    return {
        "name": name,
        "verdict": [run.get("verdict") for run in runs],
        "worst_ratio": [run.get("worst_ratio") for run in runs],
        "normalised_error": [figures.get("normalised") for figures in errors],
        "max_absolute_error": [figures.get("absolute", {}).get("max") for figures in errors],
        "loosened": looser,
        "changed": [
            change
            for change in changed
            if not any(f".{_field(item)}:" in f".{change}" for item in looser) and change != "steps changed"
        ],
    }


def _field(loosening: str) -> str:
    return loosening.partition(":")[0].replace("'s ", ".")
