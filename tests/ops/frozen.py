"""The graph and the budgets of each row of the table, and of its gradient, as they were last accepted.

After a change that is meant to move them: `python -m tests.ops.frozen NAME...`, and say why in the commit.
"""

import hashlib
import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import pybounds as pb
from pybounds.graph.serialise import to_graph
from tests.enclosures import enclose
from tests.ops.table import ROWS

FILE = Path(__file__).parents[1] / "data" / "frozen.json"

SETTINGS = {
    "float32": (np.float32, {}),
    "float64": (np.float64, {}),
    "gpu": (ml_dtypes.bfloat16, {"profile": "nvidia-sm90", "math": "fast", "intermediates": "bfloat16"}),
    "flushing": (np.float16, {"ftz": True, "rounding": "any", "partials": "float16"}),
    "blurred": (np.float32, {}),
    "special": (np.float32, {}),
}


def arguments(row, setting, moved=np.asarray):
    arrays = row.draw(dtype=SETTINGS[setting][0])
    if setting == "special" and arrays[0].dtype.kind == "f":
        arrays[0].flat[np.linspace(0, arrays[0].size - 1, 4, dtype=int)] = np.nan, np.inf, -np.inf, 3e38
    blurred = setting == "blurred"
    return [
        pb.tensor(moved(x), error=2.0**-12) if blurred and x.dtype.kind == "f" else moved(x) for x in arrays
    ]


def _measures(results, declared):
    """The total of the finite budgets, and how many are zero, infinite, and beside a special value."""
    value, budget = np.concatenate([np.reshape(enclose(x, **declared), (2, -1)) for x in results], axis=1)
    known = np.isfinite(budget)
    counts = [budget == 0, ~known, known & ~np.isfinite(value)]
    return [float(f"{budget[known].sum():.12g}"), *(int(np.count_nonzero(mask)) for mask in counts)]


def _digest(results):
    return hashlib.sha256(json.dumps(to_graph(results)[0], sort_keys=True).encode()).hexdigest()[:16]


def measured(name):
    row, found = ROWS[name], {}
    for setting, (dtype, declared) in SETTINGS.items():
        given = arguments(row, setting)
        graphs = {"forward": [row.spec(*given)]}
        if not row.no_gradient and setting in ("float32", "gpu"):
            grad = np.random.default_rng(1).standard_normal(graphs["forward"][0].shape).astype(dtype)
            graphs["backward"] = [x for x in pb.vjp(row.spec)(*given, grad) if x is not None]
        for direction, results in graphs.items():
            found[f"{direction} {setting}"] = _measures(results, row.declared | declared)
            if setting == "float32":
                found[f"{direction} graph"] = _digest(results)
    return found


if __name__ == "__main__":
    frozen = json.loads(FILE.read_text()) if FILE.exists() else {}
    frozen |= {name: measured(name) for name in sys.argv[1:]}
    lines = (f"{json.dumps(name)}: {json.dumps(frozen[name])}" for name in sorted(frozen))
    FILE.write_text("{\n" + ",\n\n".join(lines) + "\n}\n")
