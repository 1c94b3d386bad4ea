"""The `pybounds` command: the table of its subcommands, and its exit codes."""

import importlib
import io
import sys
import traceback
from typing import Any

import click

from pybounds.errors import Refusal, UsageError, printable

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_REFUSED = 3
EXIT_UNCHECKED = 4
EXIT_INTERNAL = 70
EXIT_INTERRUPTED = 130

# One row a subcommand: its module and its summary. Only the one that runs is imported, so that neither
# the help nor a command pays for another's libraries.
COMMANDS = {
    "bound": ("bound", "Evaluate the bound of an op or of a theorem."),
    "calibrate": ("calibrate", "Measure how a device adds, and name its profile."),
    "cases": ("cases", "Write an op's probe inputs to files, for any language."),
    "check": ("check", "Check registered kernels, case files, or folders of them."),
    "compare": ("compare", "Check tensors that a kernel in any language has dumped."),
    "diff": ("lint", "Compare two runs, and show any loosened declaration."),
    "explain": ("explain", "Show a theorem's statement, assumptions and formula."),
    "export": ("export", "Build the proofs and write proofs/."),
    "goals": ("goals", "Show a theorem's goal, and step through tactics."),
    "infer": ("infer", "Find the arithmetic that registered kernels really use."),
    "link": ("export", "Point a project of your own theorems at the library."),
    "lint": ("lint", "Check registrations and the proofs' freshness."),
    "opcheck": ("opcheck", "Check candidate models against a PyTorch reference."),
    "recheck": ("recheck", "Judge case files again in Lean."),
    "verify": ("export", "Rebuild and recheck the proofs, and compare proofs/."),
}


class Commands(click.Group):
    """Finds subcommands in `COMMANDS`, and turns what they raise into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # A cp1252 console has no Greek.
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Refusal as refusal:
            message, status = f"Refused: {refusal}", EXIT_REFUSED
        except UsageError as error:
            message, status = f"Error: {error}", EXIT_USAGE
        except MemoryError as error:
            message, status = f"Error: This does not fit in memory. {error}".strip(), EXIT_USAGE
        except Exception:
            message = f"{traceback.format_exc()}\nInternal error: this is a bug in pybounds."
            status = EXIT_INTERNAL
        click.echo(printable(message, lines=True), err=True)
        ctx.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pybounds")
def main() -> None:
    """Check CPU and GPU kernels against error bounds proved in Lean."""
