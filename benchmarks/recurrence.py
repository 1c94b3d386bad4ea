"""How long a selective scan takes to judge: `python -m benchmarks.recurrence [LENGTH...]`."""

import sys
import time

import numpy as np

import pybounds as pb
from benchmarks.faults.recurrences import parallel, selective, selective_spec

CHANNELS, STATE = 64, 16


def main(lengths: list[int]) -> None:
    rng = np.random.default_rng(0)
    print("| Length | CPU seconds | Verdict | Certified | Resolution |\n|---|---|---|---|---|")
    for length in lengths:
        x, b, c = (rng.normal(size=(length, width)) for width in (CHANNELS, STATE, STATE))
        delta, rates = rng.uniform(0.001, 0.1, x.shape), -rng.uniform(1, 16, (CHANNELS, STATE))
        inputs = [each.astype(np.float32) for each in (x, delta, rates, b, c)]
        out = selective(parallel)(*inputs)
        start = time.process_time()
        report = pb.compare(out, selective_spec(*map(pb.tensor, inputs)))
        seconds, share = time.process_time() - start, report.certified_share
        print(f"| {length} | {seconds:.2f} | {report.verdict} | {share:.1%} | {report.resolution:.1e} |")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [512, 1024, 2048, 4096])
