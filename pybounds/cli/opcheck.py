"""`pybounds opcheck`."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.cli import EXIT_INTERRUPTED, results
from pybounds.cli.options import arithmetic_options, worker_options
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.opchecking.candidates import Outcome, Task, check_candidate
from pybounds.probes.setup import SPECIALS
from pybounds.running.workers import Stopped, Workers

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("reference", type=_PATH, metavar="REFERENCE.py")
@click.argument("candidates", nargs=-1, required=True, type=_PATH, metavar="CANDIDATE...")
@click.option("--device", metavar="NAME", help="A torch device. The default is cuda, if there is one.")
@click.option(
    "--backward/--no-backward", default=None, help="Check gradients. By default, if an input requires one."
)
@click.option("--dynamic", is_flag=True, help="Vary the inputs' sizes too.")
@click.option("--eval", "evaluating", is_flag=True, help="Put both models in eval mode.")
@click.option("--keep-parameters", is_flag=True, help="Leave parameters as initialised, and unpaired.")
@click.option(
    "--specials", type=click.Choice(SPECIALS), default="report", help="Whether NaN and extremes can fail."
)
@click.option("--keep-going", is_flag=True, help="Run every probe, and list all that fail.")
@click.option("--skip", multiple=True, metavar="PROBE", help="Leave this probe out.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For the models, inputs and probes.")
@click.option("--failures", type=_PATH, metavar="FOLDER", help="Where to save failing cases.")
@worker_options
@results.output_options
@arithmetic_options
def opcheck(
    reference: Path,
    candidates: tuple[Path, ...],
    device: str | None,
    backward: bool | None,
    evaluating: bool,
    keep_parameters: bool,
    failures: Path | None,
    workers: Workers,
    output: results.Output,
    arithmetic: Arithmetic,
    **options: Any,
) -> None:
    """Check candidate models against a PyTorch reference.

    REFERENCE.py defines Model, get_inputs and get_init_inputs. Each CANDIDATE is a file that defines
    ModelNew, or a folder of such files. The exit status is that of `check`.
    """
    reports: dict[int, Report] = {}
    interrupted = False
    options |= {"arithmetic": arithmetic, "save": failures or True}
    task = Task(reference, device, backward, evaluating, keep_parameters, options)
    with results.problem_as_json(output), results.output_to_stderr(), workers:
        if importlib.util.find_spec("torch") is None:
            raise UsageError("opcheck needs PyTorch, which is not installed: pip install torch")
        paths = list(dict.fromkeys(_files(reference, candidates)))
        tasks = [partial(check_candidate, task, path, path.as_posix()) for path in paths]
        try:
            for index, result in workers.run(tasks, spoils=lambda x: isinstance(x, Outcome) and x.spoilt):
                if isinstance(result, UsageError):
                    raise result
                reports[index] = (
                    _stopped(paths[index], result) if isinstance(result, Stopped) else result.report
                )
        except KeyboardInterrupt:
            interrupted = True
    problems = [f"Interrupted after {len(reports)} of {len(paths)} candidates."] * interrupted
    ordered = [reports[index] for index in sorted(reports)]
    results.publish(ordered, problems, output)
    sys.exit(EXIT_INTERRUPTED if interrupted else results.exit_status(ordered, problems))


def _files(reference: Path, candidates: Sequence[Path]) -> Iterator[Path]:
    if not reference.is_file():
        raise UsageError(f"The reference {reference} is not a file.")
    for path in candidates:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        found = (
            [path]
            if path.is_file()
            else [x for x in sorted(path.rglob("*.py")) if _offered(x, path, reference)]
        )
        if not found:
            raise UsageError(f"Nothing to check: {path} has no candidate's Python file.")
        yield from found


def _offered(file: Path, folder: Path, reference: Path) -> bool:
    """A name that starts with an underscore marks a helper."""
    private = any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    return file.is_file() and not private and not file.samefile(reference)


def _stopped(path: Path, stopped: Stopped) -> Report:
    during = "before the candidate was loaded" if stopped.note is None else f"during {stopped.note}"
    return Report(verdict=Verdict.ERROR, name=path.as_posix(), message=f"the worker {stopped.how} {during}")
