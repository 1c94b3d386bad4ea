"""What worker processes cost, and what a second one gains: `python -m benchmarks.workers`, on idle cores."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The loop for races runs for a fixed time, which would hide the overhead.
KERNELS = """
import pybounds as pb

for number in range({count}):
    pb.kernel(
        spec=lambda x: x + x, theorems=["PyBounds.add_error"], inputs=[(4, 8)],
        name=f"twice{{number}}", seed=number, repeat_seconds=0,
    )(lambda x: x + x)
"""


def timed(file, jobs):
    """Wall seconds, and CPU seconds of all its processes, for one whole `pybounds check`."""
    words = [sys.executable, "-m", "pybounds", "check", str(file), "--jobs", str(jobs)]
    began, before = time.perf_counter(), os.times()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=200)
    count = parser.parse_args().kernels
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernels.py")
        file.write_text(KERNELS.format(count=count))
        (alone, alone_cpu), (one, one_cpu), (two, two_cpu) = (timed(file, jobs) for jobs in range(3))
    print(f"{count} kernels    wall s  CPU s")
    for name, wall, cpu in [
        ("in process", alone, alone_cpu),
        ("one job", one, one_cpu),
        ("two jobs", two, two_cpu),
    ]:
        print(f"{name:<14} {wall:6.1f} {cpu:6.1f}")
    print(
        f"One worker adds {one / alone - 1:.0%} of wall time and {one_cpu / alone_cpu - 1:.0%} of CPU time."
    )
    print(f"Two jobs are {one / two:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
