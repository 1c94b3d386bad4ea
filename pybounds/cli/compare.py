"""`pybounds compare`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import click
import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import representable
from pybounds.cli import results
from pybounds.cli.options import arithmetic_options, assignments, estimate_option, parameters
from pybounds.cli.progress import with_progress
from pybounds.cli.specs import by_position, param_option, spec_option, split_words
from pybounds.errors import UsageError
from pybounds.files.read import Tensor, read_tensor
from pybounds.files.source import parse_source
from pybounds.graph.description import describe
from pybounds.graph.registry import find_function
from pybounds.judge.cases import gather_outputs, name_outputs
from pybounds.judge.compare import judge
from pybounds.judge.report import Report
from pybounds.probes.setup import call_spec
from pybounds.registry.jobs import Job

_INTEGER_INPUTS = ("blocks", "target", "indices", "condition")
_SAMPLED = 2**16


@click.command()
@click.argument("words", nargs=-1, metavar="OP NAME=FILE...")
@spec_option
@param_option
@click.option(
    "--min-certified",
    type=click.FloatRange(0, 1),
    default=0.5,
    metavar="SHARE",
    help="The share that a pass must certify.",
)
@click.option(
    "--max-resolution",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SIZE",
    help="The largest relative fault that a pass may miss.",
)
@estimate_option
@results.output_options
@arithmetic_options
def compare(
    words: tuple[str, ...],
    spec: str | None,
    params: tuple[str, ...],
    output: results.Output,
    arithmetic: Arithmetic,
    **demands: Any,
) -> None:
    """Check tensors that a kernel in any language has dumped.

    Name each of the op's inputs, and `out`. Files may be npy, npz, safetensors, .pt, GGUF or raw binary.

    \b
      FILE[#MEMBER][:DTYPE][:SHAPE][:offset=BYTES][:stride=ELEMENTS]
          [:order=F][:endian=big]

    \b
      pybounds compare matmul --profile cpu \\
          a=a.bin:bfloat16:50x1040 b=w.npy out=y.npz#out
    """
    with results.problem_as_json(output), results.output_to_stderr():
        name, function, rest = split_words(words, spec)
        if arithmetic.profile is None:
            raise UsageError("Files carry no device, so --profile is required, such as --profile cpu.")
        named, given = assignments(rest), parameters(params)
        if not any(map(_is_output, named)):
            raise UsageError("Name the kernel's output too, as out=FILE.")
        tensors = {key: _read(key, text, name) for key, text in named.items()}
        if name == "dequantize" and "blocks" in tensors and tensors["blocks"].blocks:
            given.setdefault("format", tensors["blocks"].blocks)
        positional = by_position(name, function, [key for key in named if not _is_output(key)], given)
        job = Job(name, lambda: _judge(positional, tensors, arithmetic, **demands))
        (report,) = (each.run() for each in with_progress([job]))
        report.details["read"] = {key: f"{named[key]}: {tensor.how}" for key, tensor in tensors.items()}
        if output.errors:
            report.measure()
    if not output.as_json:
        for key, tensor in tensors.items():
            results.echo(f"read {key} as {tensor.how}")
        click.echo()
    results.publish([report], [], output, table=False)
    sys.exit(results.exit_status([report]))


def _is_output(name: str) -> bool:
    return name.partition(".")[0] == "out"


def _read(name: str, text: str, op: str) -> Tensor:
    integers = name in _INTEGER_INPUTS or (op == "quantize" and _is_output(name))
    return read_tensor(parse_source(text), integers_expected=integers)


def _judge(
    spec: Callable[..., Any], tensors: Mapping[str, Tensor], arithmetic: Arithmetic, **demands: Any
) -> Report:
    inputs, outputs = [], {}
    for name, tensor in tensors.items():
        if _is_output(name):
            outputs[name] = tensor.array
            continue
        leaf = replace(describe(tensor.array), name=name)
        inputs.append(
            find_function("dequantize")(leaf, tensor.blocks) if tensor.blocks and name != "blocks" else leaf
        )
    expected = call_spec(spec, inputs)
    out = gather_outputs(outputs, expected)
    if len(name_outputs(out)) < len(outputs) or len(name_outputs(out)) < len(name_outputs(expected)):
        raise UsageError(
            f"The spec gives {', '.join(name_outputs(expected))}, but the files are {', '.join(outputs)}."
        )
    report = judge(out, expected, arithmetic, **demands)
    if report.failures:
        report.hints[:0] = filter(None, (_widened(name, array) for name, array in outputs.items()))
    return report


def _widened(name: str, array: Any) -> str | None:
    sample = array.flat[:_SAMPLED]
    if array.dtype in (np.float32, np.float64):
        values = sample[np.isfinite(sample)].astype(np.float64)
        for dtype in ("bfloat16", "float16", "float32")[: 2 + (array.dtype == np.float64)]:
            if values.any() and representable(values, get_format(dtype)).all():
                return f"The values of {name} fit {dtype}. If it was saved widened, add :{dtype} to its name."
    return None
