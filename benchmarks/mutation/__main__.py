"""python -m benchmarks.mutation [--most N] [--samples N] [--cache FOLDER] [SUBJECT ...]"""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.mutation.score import COUNTS, TOLERANCES, killed, score
from benchmarks.mutation.subjects import SUBJECTS


def table(title, groups):
    print(f"\n| {title} | Mutants that count | probe | {' | '.join(TOLERANCES)} |")
    print("|---" * (3 + len(TOLERANCES)) + "|")
    for name, rows in groups.items():
        kills = [
            sum(map(killed, rows)),
            *(sum(each in row["rejected"] for row in rows) for each in TOLERANCES),
        ]
        print(f"| {name} | {len(rows)} | {' | '.join(map(str, kills))} |")


def shown(name, **options):
    start = time.process_time()
    original, *found = rows = score(name, **options)
    tally, seconds = dict(Counter(row["search"] for row in found)), time.process_time() - start
    lines = [f"{name}: {original['probe'] or 'passes'}; {tally}; {seconds:.0f} s"]
    for row in found:
        if row["search"] in COUNTS and not killed(row):
            lines += [f"  survives: {row['label']}", f"    {row['search']}: {row['witness']}"]
    print("\n".join(lines), flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help="Only the kernels whose names hold one of these.")
    parser.add_argument("--most", type=int, default=70, help="Mutants of each kernel.")
    parser.add_argument("--samples", type=int, default=100, help="The length of the differential search.")
    parser.add_argument("--seed", type=int, default=0, help="Of the probes.")
    parser.add_argument("--cache", type=Path, help="A folder that keeps the search's findings between runs.")
    parser.add_argument(
        "--survivors-only", action="store_true", help="Trust the cache's kills, to try a change."
    )
    parser.add_argument("--jobs", type=int, default=2)
    options = vars(parser.parse_args())
    words, jobs = options.pop("subjects"), options.pop("jobs")
    if options["cache"]:
        options["cache"].mkdir(parents=True, exist_ok=True)
    names = [name for name in SUBJECTS if not words or any(word in name for word in words)]
    with ProcessPoolExecutor(jobs) as pool:
        rows = [row for found in pool.map(partial(shown, **options), names) for row in found]

    counted = [row for row in rows if row["search"] in COUNTS]
    for title, key in (("Kernel", "subject"), ("Mutation", "kind"), ("Difference", "search")):
        names = dict.fromkeys(row[key] for row in counted)
        table(title, {name: [row for row in counted if row[key] == name] for name in names})
    table("", {"All": counted, "Unmutated kernels": [row for row in rows if row["search"] == "unmutated"]})
    print(f"\n{dict(Counter(row['search'] for row in rows))}")


if __name__ == "__main__":
    main()
