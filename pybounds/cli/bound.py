"""`pybounds bound`: an op's or a theorem's bound, for given sizes and formats."""

import json
import math
import re
from dataclasses import asdict
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from typing import Any

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arrays.dtypes import dtype_name
from pybounds.cli.forecast import SumForecast, sampled
from pybounds.cli.options import arithmetic_options, assignments, parameters
from pybounds.errors import Refusal, UsageError
from pybounds.graph.registry import FUNCTIONS, find_function
from pybounds.proofs import solve
from pybounds.proofs.catalogue import short
from pybounds.proofs.evaluate import Rule
from pybounds.proofs.store import load

Result = dict[str, Any]
"""What `--json` prints, and under `text` what is printed without it."""

_MAGNITUDES = {"matmul": "Σ|a||b|", "sum": "Σ|x|"}


@click.command()
@click.argument("name")
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--size", "sizes", multiple=True, metavar="NAME=VALUE", help="The same as NAME=VALUE.")
@click.option("-K", "--k", "length", metavar="N", help="The same as K=N.")
@click.option("--dtype", metavar="FORMAT", help="The inputs' format.  [default: float32]")
@click.option("--bias", is_flag=True, help="A matmul has a bias, which is one more term.")
@click.option("--param", "params", multiple=True, metavar="K=V", help="A parameter of the op.")
@click.option("--error", metavar="E", help="Solve for the largest K, or a theorem's one missing variable.")
@arithmetic_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def bound(
    name: str,
    values: tuple[str, ...],
    sizes: tuple[str, ...],
    length: str | None,
    dtype: str | None,
    bias: bool,
    params: tuple[str, ...],
    error: str | None,
    arithmetic: Arithmetic,
    as_json: bool,
) -> None:
    """Evaluate the bound of an op or of a theorem.

    \b
    pybounds bound matmul K=4096 --dtype bfloat16 --profile nvidia-sm90
    pybounds bound matmul --error 1e-3          the largest K within it
    pybounds bound softmax x=8x1024             on seeded normal inputs
    pybounds bound constant_error constant=0.1 u=float16.u eta=float16.eta
    """
    given = assignments([*values, *sizes, *[f"K={length}"] * (length is not None)])
    limit = None if error is None else _number("--error", error)
    if limit is not None and limit < 0:
        raise UsageError("--error cannot be negative.")
    if name not in FUNCTIONS and (rule := _find_rule(name)):
        if dtype or bias or params or arithmetic.given():
            raise UsageError(
                f"{name} is a theorem: it takes its variables, such as u=float32.u, and no flags."
            )
        results = [_of_rule(rule, given, limit)]
    else:
        find_function(name)
        arithmetic = Arithmetic(profile="ieee").overridden(arithmetic)
        dtype = dtype_name(dtype or "float32")
        if bias and name != "matmul":
            raise UsageError("--bias is for matmul.")
        if name in _MAGNITUDES and given.keys() <= {"M", "N", "K"} and not params:
            results = [_of_sum(name, given, SumForecast(name, dtype, arithmetic, bias=bias), bias, limit)]
        elif limit is not None or bias:
            raise UsageError("--error and --bias go with matmul or sum and a size K, not with shapes.")
        else:
            results = _of_sample(name, given, dtype, parameters(params), arithmetic)
        setting = {"dtype": dtype, "arithmetic": arithmetic.to_dict()}
        results = [result | setting for result in results]
        if not as_json:
            declared = ", ".join(f"{key}={value}" for key, value in arithmetic.given().items())
            click.echo(f"{name} of {dtype}, with {declared}; before the rounding into the output")
    texts = [f"{result.pop('text')}\nby {', '.join(map(short, result['theorems']))}" for result in results]
    document = {"schema": 1, "results": [{"name": name, **result} for result in results]}
    click.echo(json.dumps(document, indent=2, allow_nan=False) if as_json else "\n".join(texts))


def _of_sum(
    op: str, given: dict[str, str], forecast: SumForecast, bias: bool, limit: Fraction | None
) -> Result:
    sizes = {key: _count(key, text, least=1) for key, text in given.items()}
    if "K" in sizes and limit is not None:
        raise UsageError("Give K to get the error, or --error to get K, but not both.")
    length = sizes.get("K") or forecast.longest(math.inf if limit is None else float(limit))
    found = forecast.bound(length or 1)
    if length is None:
        raise Refusal(
            f"No bound is that small: at K = 1, it is already {_up(found.relative)}. "
            "Raise --error, or give a wider --acc or --operands."
        )
    which = "" if "K" in sizes else ", where the search stops" if length == solve.MOST else ", the largest"
    if length < solve.MOST and "K" not in sizes:
        which += " that has a bound" if limit is None else f" with a bound within {float(limit):g}"
    magnitude = f"({_MAGNITUDES[op]} + |bias|)" if bias else _MAGNITUDES[op]
    text = f"K = {length}{which}\n|error| ≤ {_up(found.relative)} × {magnitude} + {_up(found.absolute)}"
    return {"K": length, **asdict(found), "theorems": forecast.theorems, "text": text}


def _of_sample(
    op: str, given: dict[str, str], dtype: str, params: dict[str, Any], arithmetic: Arithmetic
) -> list[Result]:
    # For an op on one row, K is that row's length.
    named = {"x" if key == "K" else key: text for key, text in given.items()}
    shapes = {
        key: tuple(_count(key, n, least=1) for n in re.split("[x,×]", text)) for key, text in named.items()
    }
    results = sampled(op, shapes, dtype, params, arithmetic)
    for result in results:
        relative, unbounded = result["median_relative"], result["unbounded"]
        result["text"] = (
            f"{result['output']}, on standard normal inputs: |error| ≤ {_up(result['max_absolute'])}"
            + (f"; the median allowance is {relative:.3g} × |exact|" if relative is not None else "")
            + (f"; {unbounded} elements are not finite or have no bound" if unbounded else "")
        )
    return results


def _find_rule(name: str) -> Rule | None:
    proofs = load()
    for full in (name, f"PyBounds.{name}"):
        if full in proofs.theorems:
            if proofs.theorems[full]["bound"] is None:
                raise Refusal(f"{full} has no bound to evaluate. `pybounds explain {name}` shows it.")
            return proofs.rule(full)
    return None


def _of_rule(rule: Rule, given: dict[str, str], limit: Fraction | None) -> Result:
    advice = f"`pybounds explain {short(rule.name)}` says what each means."
    if unknown := sorted(given.keys() - rule.types.keys()):
        raise UsageError(f"{rule.name} has no variable {unknown[0]}, only {', '.join(rule.types)}. {advice}")
    missing = [key for key in rule.types if key not in given]
    if limit is None and missing:
        raise UsageError(f"{rule.name} needs a value for {', '.join(missing)}. {advice}")
    if limit is not None and len(missing) != 1:
        raise UsageError(f"With --error, give all of {', '.join(rule.types)} but the one to solve for.")
    known: dict[str, Any] = {
        key: (_count if rule.types[key] == "count" else _number)(key, text) for key, text in given.items()
    }
    solved, text = {}, ""
    if limit is not None:
        (free,) = missing
        search = solve.largest_count if rule.types[free] == "count" else solve.largest_real
        if (found := search(lambda value: float(rule.bound(**known, **{free: value})) <= limit)) is None:
            raise Refusal(
                f"{rule.name} has no bound within {float(limit):g}, even at {free} = 0. Raise --error, "
                f"or see the side conditions with `pybounds explain {short(rule.name)}`."
            )
        solved, text = {free: found}, f"{free} = {found}, the largest with a bound within {float(limit):g}\n"
    if not rule.holds(**known, **solved):
        raise Refusal(
            f"A side condition of {rule.name} fails. "
            f"`pybounds explain {short(rule.name)} --definitions` lists them."
        )
    if (value := rule.bound(**known, **solved)) == math.inf:
        raise Refusal(f"The bound of {rule.name} is beyond the range of float64. Give smaller values.")
    return {
        "bound": value,
        "solved": solved,
        "theorems": [rule.name],
        "text": f"{text}bound ≤ {_up(float(value))}",
    }


def _number(name: str, text: str) -> Fraction:
    """An exact number, written as `0.1`, `1e-3`, `1/15`, `2^-24` or `float32.u`."""
    if constant := re.fullmatch(r"([a-z]\w*)\.(u|eta|min_normal|min_subnormal|max_finite)", text):
        format = get_format(constant[1])
        return Fraction(getattr(format.rounder() if constant[2] in ("u", "eta") else format, constant[2]))
    if power := re.fullmatch(r"2(?:\^|\*\*)(-?\d{1,3})", text):
        return Fraction(2) ** int(power[1])
    if re.fullmatch(
        r"-?(\d{1,30}\.?\d{0,99}|\.\d{1,99})([eE][-+]?[012]?\d?\d)?|-?\d{1,30}/[1-9]\d{0,30}", text
    ):
        return Fraction(text)
    raise UsageError(f"{name} must be a number, such as 0.1, 1/15, 2^-24 or float32.u, not {text!r}.")


def _count(name: str, text: str, least: int = 0) -> int:
    value = _number(name, text)
    if value.denominator != 1 or not least <= value <= solve.MOST:
        raise UsageError(f"{name} must be a whole number from {least} to {solve.MOST}, not {text}.")
    return int(value)


def _up(value: float) -> str:
    """Four digits, rounded up, so that what is printed is still a bound."""
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal_from_float(value).normalize():g}"
