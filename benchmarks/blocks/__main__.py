"""Probes whole blocks: does the correct kernel pass, how long does it take, and is each fault caught?"""

import argparse
import time
from collections import Counter

import torch

from benchmarks.blocks.faults import KINDS, Problem, probes_of_products
from benchmarks.blocks.models import BLOCKS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blocks", description=__doc__)
    parser.add_argument("blocks", nargs="*", metavar="BLOCK", help=", ".join(block.name for block in BLOCKS))
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--time", action="store_true", help="only time one run on the correct kernel")
    parser.add_argument("--quick", action="store_true", help="run only the probes written for products")
    given = parser.parse_args()
    torch.set_num_threads(1)
    failures = 0
    for block in (block for block in BLOCKS if not given.blocks or block.name in given.blocks):
        problem = Problem(block, given.width, given.tokens)
        if given.time:
            start, report = time.process_time(), problem.probe()
            spent = time.process_time() - start
            print(
                f"{block.name}: {report.verdict}, {len(report.probes)} probes, {spent:.1f} CPU s", flush=True
            )
            continue
        tried, caught, passes = Counter[str](), Counter[str](), 0
        for seed in range(given.seeds):
            faults = list(problem.faults(seed))
            report, found = problem.survey(seed, faults, plan=probes_of_products if given.quick else None)
            passes += bool(report)
            tried.update(fault.kind for fault in faults)
            caught.update(fault.kind for fault in found)
            for line in [str(report)] * (not report) + [
                f"missed {fault}" for fault in faults if fault not in found
            ]:
                print(f"  {block.name}, seed {seed}: {line}")
        scores = ", ".join(f"{kind} {caught[kind]}/{tried[kind]}" for kind in KINDS if tried[kind])
        print(
            f"{block.name}: passes {passes}/{given.seeds}, {len(report.probes)} probes; caught {scores}",
            flush=True,
        )
        failures += passes < given.seeds
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
