"""Runs every test, example and benchmark that uses a GPU, and writes one result file.

python -m benchmarks.gpu [-o gpu-results.json]
"""

import json
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import torch

from pybounds.arithmetic.profiles import profile_of
from pybounds.arrays.convert import torch_device

ROOT = Path(__file__).parents[1]


def parts(profile: str, folder: str) -> dict[str, tuple[int, list[str]]]:
    """Each part's seconds, which add up to under ten minutes, and its arguments to Python."""
    triton = sorted(str(path) for path in (ROOT / "examples").glob("triton_*.py"))
    return {
        "tests": (150, ["-m", "pytest", "-q", "tests/test_on_device.py"]),
        "cuBLAS examples": (100, ["-m", "pybounds", "check", "examples/gpu_kernels.py"]),
        **{Path(path).stem: (30, [path]) for path in triton},
        "calibrate": (40, ["-m", "pybounds", "calibrate", "--device", "cuda"]),
        "record": (90, ["-m", "benchmarks.record", folder, "--profile", profile]),
        "judge the recordings": (40, ["-m", "pybounds", "check", folder, "--min-certified", "0"]),
        "speed": (40, ["-m", "benchmarks.speed", "gpu"]),
    }


def run_part(arguments: list[str], seconds: float) -> dict[str, object]:
    start = time.monotonic()
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
        )
        status, printed = done.returncode, done.stdout
    except subprocess.TimeoutExpired as late:
        status, printed = "timed out", late.stdout or b""
    return {
        "status": status,
        "seconds": round(time.monotonic() - start, 1),
        "output": printed.decode(errors="replace"),
    }


@click.command(help=__doc__)
@click.option("-o", "--output", type=Path, default="gpu-results.json", show_default=True)
def main(output: Path) -> None:
    if not torch.cuda.is_available():
        raise click.UsageError("torch finds no CUDA or ROCm device on this machine.")
    profile, results = profile_of(torch_device(torch.device("cuda"))).name, {}
    about = {"device": torch.cuda.get_device_name(), "profile": profile, "torch": torch.__version__}
    with tempfile.TemporaryDirectory() as folder:
        for name, (seconds, arguments) in parts(profile, folder).items():
            results[name] = run_part(arguments, seconds)
            click.echo(f"{name}: {results[name]['status'] or 'passed'}")
            # Written after each part, so that an interrupted run loses nothing.
            output.write_text(
                json.dumps(about | {"python": platform.python_version(), "parts": results}, indent=1)
            )
    sys.exit(any(part["status"] for part in results.values()))


if __name__ == "__main__":
    main()
