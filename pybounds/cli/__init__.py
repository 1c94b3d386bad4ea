"""The `pybounds` command: the table of its subcommands, and its exit codes."""

import importlib
import traceback
from typing import Any

import click

from pybounds.errors import Refusal, UsageError

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_REFUSED = 3
EXIT_UNCHECKED = 4
EXIT_INTERNAL = 70

# One row a subcommand: its name, and `module:attribute` of its Click command. Only the one that runs is
# imported, so that no command pays for another's libraries.
COMMANDS = {
    "bound": "pybounds.cli.bound:bound",
    "cases": "pybounds.cli.cases:cases",
    "compare": "pybounds.cli.compare:compare",
    "check": "pybounds.cli.check:check",
    "diff": "pybounds.cli.lint:diff",
    "lint": "pybounds.cli.lint:lint",
    "explain": "pybounds.cli.explain:explain",
    "export": "pybounds.cli.export:export",
    "goals": "pybounds.cli.goals:goals",
    "verify": "pybounds.cli.export:verify",
}


class Commands(click.Group):
    """Finds subcommands in `COMMANDS`, and turns what they raise into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Refusal as refusal:
            message, status = f"Refused: {refusal}", EXIT_REFUSED
        except UsageError as error:
            message, status = f"Error: {error}", EXIT_USAGE
        except Exception:
            message = f"{traceback.format_exc()}\nInternal error: this is a bug in pybounds."
            status = EXIT_INTERNAL
        click.echo(message, err=True)
        ctx.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pybounds")
def main() -> None:
    """Check CPU and GPU kernels against error bounds proved in Lean."""
