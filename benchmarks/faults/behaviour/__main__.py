"""Prints the table of faults that values alone do not show."""

import sys

import click

from benchmarks.faults.behaviour.twins import all_twins, caught


@click.command()
@click.option("--seeds", default=20, help="How many seeds each faulty kernel gets.")
@click.option("--correct-seeds", default=20, help="And each correct one.")
@click.option("-k", "word", default="", help="Only the rows that have this word.")
def main(seeds: int, correct_seeds: int, word: str) -> None:
    click.echo("| Kind | Fault | Caught | Cause named | Twin flagged |\n|---|---|---|---|---|")
    rows, wrong = all_twins(), False
    kinds = list(dict.fromkeys(twins.kind for twins in rows))
    for twins in sorted(rows, key=lambda twins: kinds.index(twins.kind)):
        if word not in f"{twins.kind} {twins}":
            continue
        found = [report for seed in range(seeds) if caught(report := twins.probe(True, seed))]
        unnamed = [report for report in found if not twins.names_the_cause(report)]
        flagged = [report for seed in range(correct_seeds) if not (report := twins.probe(False, seed))]
        named = f"{len(found) - len(unnamed)}/{seeds}" if twins.says else "-"
        counts = f"{len(found)}/{seeds} | {named} | {len(flagged)}/{correct_seeds}"
        click.echo(f"| {twins.kind} | {twins} | {counts} |")
        for report in [*unnamed[:1], *flagged[:1]]:
            click.echo(f"{report!r} {report.details}", err=True)
        wrong |= bool(unnamed or flagged) or len(found) < seeds * (0.9 if twins.kind == "Races" else 1)
    sys.exit(wrong)


main()
