"""Options that several commands share."""

import functools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from pybounds.arithmetic.declared import CHOICES, KEYWORDS, declare
from pybounds.errors import UsageError
from pybounds.running.workers import TIMEOUT, Workers

_ARITHMETIC = [
    click.option("--profile", metavar="NAME", help="The hardware: ieee, cpu, nvidia-sm90, webgpu, …"),
    click.option("--acc", metavar="FORMAT", help="The format of the accumulator and of intermediate values."),
    click.option(
        "--operands", metavar="FORMAT", help="A format that operands are cut to first, such as tf32."
    ),
    click.option("--partials", metavar="FORMAT", help="A format that each term of a sum passes through."),
    click.option("--partial-roundings", type=int, metavar="N", help="How many times it does, at most."),
    click.option("--intermediates", metavar="FORMAT", help="A format that inner values may be rounded to."),
    click.option("--order", metavar="|".join(CHOICES["order"]), help="The order of summation."),
    click.option("--depth", type=int, metavar="N", help="The most additions that a term meets."),
    click.option("--promote-every", type=int, metavar="N", help="Terms between moves to a float32 sum."),
    click.option("--rounding", metavar="|".join(CHOICES["rounding"]), help="The direction of rounding."),
    click.option("--ftz/--no-ftz", default=None, help="Whether subnormals may become zero."),
    click.option("--math", metavar="|".join(CHOICES["math"]), help="The accuracy of functions and division."),
    click.option("--regroup/--no-regroup", default=None, help="Whether sums and products may be regrouped."),
    click.option("--max-drops-nan/--max-keeps-nan", default=None, help="Whether a maximum may ignore a NaN."),
    click.option("--steps", type=json.loads, metavar="JSON", help="Declarations for just some ops, by name."),
]

filter_option = click.option(
    "-k",
    "--filter",
    "patterns",
    multiple=True,
    metavar="TEXT",
    help="Only names that hold this text or fit this glob.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), help="Probe from this seed, in place of each kernel's own."
)
estimate_option = click.option(
    "--estimate/--no-estimate", default=True, help="Whether an atypical error in a file withholds a pass."
)


def arithmetic_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a flag for each field of `Arithmetic`, and passes them to `command` as one `arithmetic`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        arithmetic = declare(None, {name: options.pop(name) for name in KEYWORDS})
        command(arithmetic=arithmetic, **options)

    decorated: Callable[..., None] = gathered
    for option in reversed(_ARITHMETIC):
        decorated = option(decorated)
    return decorated


def worker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--jobs` and `--timeout`, and passes them to `command` as `workers`, which it must close."""

    @click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=0),
        default=1,
        envvar="PYBOUNDS_JOBS",
        metavar="N",
        help="Worker processes; 1 by default. 0 stays in this process, for a debugger.",
    )
    @click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"The most that one call of a kernel may take in a worker; {TIMEOUT:g} by default.",
    )
    @functools.wraps(command)
    def gathered(jobs: int, timeout: float, **options: Any) -> None:
        command(workers=Workers(jobs, timeout), **options)

    return gathered


def assignments(words: Iterable[str]) -> dict[str, str]:
    """Words of the form NAME=VALUE."""
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals and value):
            raise UsageError(f"Expected NAME=VALUE, not {word!r}.")
        if name in found:
            raise UsageError(f"{name} is given twice.")
        found[name] = value
    return found


def parameters(words: Iterable[str]) -> dict[str, Any]:
    """An op's parameters. A value is JSON, `True`, `False` or `None`, a list such as `2,1`, or plain text."""

    def read(text: str) -> Any:
        if re.fullmatch(r"\(?-?[0-9]+,[-0-9, ]*\)?", text):
            text = f"[{text.strip('(), ')}]"
        try:
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            return text

    return {name: read(text) for name, text in assignments(words).items()}
