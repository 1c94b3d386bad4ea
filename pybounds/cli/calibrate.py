"""`pybounds calibrate`."""

import json
import sys
from pathlib import Path

import click

from pybounds.calibration.calibrate import calibrate as run
from pybounds.cli import EXIT_FAILED, results
from pybounds.cli.specs import function_in
from pybounds.errors import UsageError


@click.command()
@click.option("--device", metavar="DEVICE", help="Such as cuda, cuda:1, mps or xpu; by default the CPU.")
@click.option(
    "--kernel", metavar="FILE.py:NAME", help="A function of two matrices, in place of torch's product."
)
@click.option("--framework", type=click.Choice(["numpy", "torch", "jax"]), help="The arrays that it takes.")
@click.option("--dtype", "dtypes", multiple=True, metavar="FORMAT", help="By default, each that it accepts.")
@click.option("--like", metavar="PROFILE", help="The profile to try first, and to base a new one on.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Save the products as case files.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def calibrate(
    device: str | None,
    kernel: str | None,
    framework: str | None,
    dtypes: tuple[str, ...],
    like: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Measure how a device adds products, and name the profile that fits or print a new one.

    The exit status is 1 if no profile can describe it.
    """
    with results.output_to_stderr():
        function = None if kernel is None else function_in(kernel, "--kernel")
        found = run(function, dtypes=dtypes or None, framework=framework, device=device, like=like)
    results.echo(
        json.dumps({"schema": results.SCHEMA, **found.to_dict()}, indent=1) if as_json else str(found)
    )
    if output:
        try:
            results.echo(f"Wrote {found.save(output)} case files to {output}.", err=True)
        except OSError as error:
            raise UsageError(f"{output} cannot be written: {error}.") from None
    sys.exit(0 if found else EXIT_FAILED)
