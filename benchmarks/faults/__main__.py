"""Prints the benchmark's table: `python -m benchmarks.faults [SUBJECT…]`."""

import sys
from collections import Counter

import click

from benchmarks.faults.harness import RIVALS, cells, rotated_cells, subjects


@click.command()
@click.argument("names", nargs=-1)
@click.option("--seeds", default=1, help="How many seeds to run.")
@click.option("--first-seed", default=0)
@click.option("--rotate", is_flag=True, help="On each seed, run each kernel at one format and size, in turn.")
@click.option("--rivals/--no-rivals", default=True, help="Also judge by the guessed tolerances.")
def main(names: tuple[str, ...], seeds: int, first_seed: int, rotate: bool, rivals: bool) -> None:
    """Judges the faulty and the correct kernels of each subject in NAMES, or of all."""
    known = subjects()
    if unknown := set(names) - {subject.name for subject in known}:
        raise click.UsageError(f"{unknown} is not among {[subject.name for subject in known]}.")
    checks = ["probe", *(RIVALS if rivals else ())]
    click.echo("Each entry is faults caught / correct kernels flagged.\n")
    click.echo(f"| Op | Faults / correct | {' | '.join(checks)} |\n|---|---|{'---|' * len(checks)}")
    overall: Counter[tuple[str, bool]] = Counter()
    excused: Counter[str] = Counter()
    surprises = []

    def row(name: str, counts: Counter[tuple[str, bool]]) -> None:
        entries = (f"{counts[check, True]} / {counts[check, False]}" for check in ["all", *checks])
        click.echo(f"| {name} | {' | '.join(entries)} |")

    for subject in known:
        if names and subject.name not in names:
            continue
        counts: Counter[tuple[str, bool]] = Counter()
        excused.update(f"{subject.name}, {c.variant.name}: {c.excuse}" for c in cells(subject, 0) if c.excuse)
        choose = rotated_cells if rotate else cells
        for cell in (c for seed in range(seeds) for c in choose(subject, first_seed + seed) if not c.excuse):
            report = cell.probe()
            if not (right := cell.as_expected(report)):
                surprises.append(f"{cell}: {report!r} {report.details.get('probe', '')}")
            flags = {"all": True, "probe": right == cell.faulty, **(cell.rivals() if rivals else {})}
            counts.update((check, cell.faulty) for check, flagged in flags.items() if flagged)
        row(subject.name, counts)
        overall += counts
    row("all", overall)
    click.echo("\nCells that do not count:\n" + "".join(f"- {why} ({n})\n" for why, n in excused.items()))
    for surprise in surprises:
        click.echo(f"Wrong: {surprise}")
    sys.exit(bool(surprises))


main()
