"""The command's table of subcommands, and how it turns errors into exit codes."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from pybounds import cli
from pybounds.errors import Refusal, UsageError


@pytest.mark.parametrize(
    ("error", "status", "traceback"), [(UsageError, 2, False), (Refusal, 3, False), (KeyError, 70, True)]
)
def test_an_error_has_its_exit_code_and_only_a_bug_has_a_traceback(monkeypatch, error, status, traceback):
    @click.command()
    def failing():
        raise error("the reason")

    monkeypatch.setattr(cli.main, "get_command", lambda context, name: failing)
    result = CliRunner().invoke(cli.main, ["failing"])
    assert (result.exit_code, result.stdout) == (status, "")
    assert "the reason" in result.stderr
    assert ("Traceback" in result.stderr) == traceback


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_subcommand_has_help(name):
    result = CliRunner().invoke(cli.main, [name, "--help"])
    assert (result.exit_code, f" {name} " in result.output) == (0, True)


def test_an_unknown_subcommand_is_bad_usage():
    assert CliRunner().invoke(cli.main, ["chekc"]).exit_code == 2


def test_the_help_lists_every_subcommand_without_importing_sympy_or_torch():
    script = """
import sys
from pybounds.cli import main
main(["--help"], standalone_mode=False)
assert not {"sympy", "torch"} & sys.modules.keys()
"""
    listing = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(f"  {name} " in listing for name in cli.COMMANDS)
