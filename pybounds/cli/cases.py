"""`pybounds cases`."""

import re
from pathlib import Path
from typing import Any

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.cli.options import arithmetic_options, assignments, parameters
from pybounds.cli.specs import by_position, param_option, spec_option, split_words
from pybounds.errors import UsageError
from pybounds.probes.folder_writer import write_folder
from pybounds.probes.inputs import LAYOUTS, Input
from pybounds.probes.setup import set_up
from pybounds.probes.sizes import Between


@click.command()
@click.argument("words", nargs=-1, metavar="OP NAME=SHAPE[:DTYPE]...")
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="A new or empty folder.",
)
@spec_option
@param_option
@click.option("--dtype", default="float32", show_default=True, help="The type of the inputs that name none.")
@click.option("--out-dtype", help="The type of the output, if it differs. Several are separated by commas.")
@click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="K=64,1040",
    help="The sizes of a named dimension. K=8..4096:8 allows a range, in steps.",
)
@click.option("--tile", "tiles", multiple=True, metavar="K=32", help="Also probe at the edges of this tile.")
@click.option("--vector", "vectors", multiple=True, metavar="K=8", help="And at those of this vector width.")
@click.option("--range", "ranges", multiple=True, metavar="a=-1,1", help="The values that an input may take.")
@click.option(
    "--guarded", is_flag=True, help="Write whole buffers with guard bands, each with an offset and strides."
)
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    default="contiguous",
    show_default=True,
    help="With --guarded: the inputs' layout. `any` adds strided and broadcast views.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option("--format", "kind", type=click.Choice(["raw", "npy"]), default="raw", show_default=True)
@arithmetic_options
def cases(
    words: tuple[str, ...],
    folder: Path,
    spec: str | None,
    params: tuple[str, ...],
    dtype: str,
    out_dtype: str | None,
    sizes: tuple[str, ...],
    tiles: tuple[str, ...],
    vectors: tuple[str, ...],
    ranges: tuple[str, ...],
    guarded: bool,
    layout: str,
    seed: int,
    kind: str,
    arithmetic: Arithmetic,
) -> None:
    """Write an op's probe inputs to files, for a kernel in any language.

    Run the kernel on each probe in the manifest, save its output beside the inputs, and then run
    `pybounds check FOLDER`.

    \b
      pybounds cases matmul a=16xK b=Kx16 --size K=1040 --tile K=32 \\
          --dtype bfloat16 --profile cpu -o probes
    """
    name, function, rest = split_words(words, spec)
    if arithmetic.profile is None:
        raise UsageError("Files carry no device, so --profile is required, such as --profile cpu.")
    if layout != "contiguous" and not guarded:
        raise UsageError("Only --guarded files carry strides, so --layout needs it.")
    shapes, limits = assignments(rest), _numbers(ranges, float)
    if stray := limits.keys() - shapes.keys():
        raise UsageError(f"--range names {stray.pop()}, which is not an input.")
    setup = set_up(
        by_position(name, function, list(shapes), parameters(params)),
        {key: _input(text, limits.get(key)) for key, text in shapes.items()},
        dtype=dtype,
        out_dtype=out_dtype.split(",") if out_dtype and "," in out_dtype else out_dtype,
        sizes={key: _sizes(key, text) for key, text in assignments(sizes).items()} or None,
        tiles=_numbers(tiles, int) or None,
        vector=_numbers(vectors, int) or None,
        layout=layout,
        seed=seed,
        arithmetic=arithmetic,
    )
    try:
        count = write_folder(folder, setup, name, suffix=".npy" if kind == "npy" else ".bin", guarded=guarded)
    except OSError as error:
        raise UsageError(f"{folder} cannot be written: {error}.") from None
    click.echo(f"Wrote {count} probes. Run the kernel on each in {folder / 'manifest.json'}, then:")
    click.echo(f"  pybounds check {folder}")


def _input(text: str, limits: list[float] | None) -> Input:
    shape, _, dtype = text.partition(":")
    sizes = [] if shape == "scalar" else re.split("[x×,]", shape)
    if not all(re.fullmatch(r"[0-9]{1,12}|[A-Za-z_]\w*", size) for size in sizes):
        raise UsageError(f"{shape!r} is not a shape. Write one as 16x1040, or with names, as MxK.")
    return Input([int(s) if s.isdigit() else s for s in sizes], dtype or None, range=limits)  # type: ignore[arg-type]


def _sizes(name: str, text: str) -> Any:
    if found := re.fullmatch(r"([0-9]{1,12})\.\.([0-9]{1,12})(?::([0-9]{1,12}))?", text):
        return Between(*map(int, found.groups("1")))
    return _numbers((f"{name}={text}",), int)[name]


def _numbers(words: tuple[str, ...], kind: type) -> dict[str, list[float]]:
    given = assignments(words)
    try:
        return {name: list(map(kind, text.split(","))) for name, text in given.items()}
    except ValueError:
        raise UsageError(f"Expected numbers separated by commas in {' '.join(words)}.") from None
