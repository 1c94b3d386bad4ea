"""`pybounds export`, `verify` and `link`: the commands that work on a Lean project."""

from pathlib import Path

import click

from pybounds.authoring import export as exporter
from pybounds.authoring.lean import Project

project_option = click.option(
    "--root",
    "project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=lambda _context, _parameter, root: Project.find(root),
    help="The folder that holds lakefile.lean. By default, the one around the current folder.",
)


@click.command()
@project_option
def export(project: Project) -> None:
    """Build the proofs and write proofs/."""
    changed = exporter.write(project.root, exporter.generate(project, incremental=True))
    click.echo(f"Updated {', '.join(changed)}." if changed else "proofs/ is up to date.")


@click.command()
@project_option
@click.option("--clean", is_flag=True, help="Discard the earlier build first, and use no build cache.")
def verify(project: Project, clean: bool) -> None:
    """Rebuild and recheck the proofs, and fail if proofs/ differs."""
    exporter.verify(project, clean=clean)
    click.echo("The kernel accepts every proof, and proofs/ is what they export.")


@click.command()
@project_option
def link(project: Project) -> None:
    """Point a project of your own theorems at the installed library, so that `lake build` works in it."""
    project.link()
    click.echo(f"The library is at {Project.library().root}.")
