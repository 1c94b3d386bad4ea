"""Writes the right `theorems=` into the source of each registration that cites the wrong ones."""

import ast
import codecs
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pybounds.errors import Refusal, UsageError
from pybounds.registry.citations import check_citations, to_cite
from pybounds.registry.entries import Registration
from pybounds.registry.installed import is_installed

_WIDTH = 100

Span = tuple[int, int, int, int]
"""A call's first and last line, and first and last column, as Python's code objects give them."""


def fix_citations(entries: Sequence[Registration]) -> Iterator[Registration]:
    """Yields those that it mends. One whose citation is shared with another op's kernel is left alone."""
    calls: dict[tuple[Path, Span], list[Registration]] = {}
    for entry in entries:
        if not is_installed(entry.file) and (span := _span(entry)):
            calls.setdefault((entry.file, span), []).append(entry)
    # From the end of each file, so that an edit moves none of those to come.
    for (path, span), group in sorted(calls.items(), key=lambda item: item[0], reverse=True):
        if (right := _right_for(group)) is not None and _rewrite(path, span, right, group):
            for entry in group:
                entry.theorems = tuple(right)
                yield entry


def _span(entry: Registration) -> Span | None:
    if entry.call is None:
        return None
    code, offset = entry.call
    line, last, column, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    return (
        None if line is None or last is None or column is None or end is None else (line, last, column, end)
    )


def _right_for(group: Sequence[Registration]) -> list[str] | None:
    """None if they need no mending, or no one list can mend them."""
    with suppress(Refusal):
        for entry in group:
            check_citations(entry)
        return None
    try:
        lists = [to_cite(entry) for entry in group]
    except (Refusal, UsageError):
        return None
    return lists[0] if all(set(each) == set(lists[0]) for each in lists) else None


def _rewrite(path: Path, span: Span, theorems: list[str], group: Sequence[Registration]) -> bool:
    """Changes no other byte, so line endings and comments stay."""
    try:
        content = path.read_bytes()
        mark = codecs.BOM_UTF8 * content.startswith(codecs.BOM_UTF8)
        source = content.removeprefix(mark)
        nodes = ast.walk(ast.parse(source.decode()))
    except (OSError, SyntaxError, ValueError):
        return False
    ends = (node for node in nodes if isinstance(node, ast.Call))
    call = next((node for node in ends if (node.end_lineno, node.end_col_offset) == span[1::2]), None)
    if call is None:
        return False
    lines = source.splitlines(keepends=True)

    def offset(line: int | None, column: int | None) -> int:
        return sum(map(len, lines[: (line or 1) - 1])) + (column or 0)

    given = next((keyword for keyword in call.keywords if keyword.arg == "theorems"), None)
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    anchor = given or max(arguments, key=lambda n: (n.lineno, n.col_offset), default=None)
    if given is None and any(entry.theorems for entry in group) and any(k.arg is None for k in call.keywords):
        return False  # They may come from a dict that other kernels share.
    start = end = offset(call.end_lineno, call.end_col_offset) - 1
    before, text = "", json.dumps(theorems)
    if anchor:
        line = lines[anchor.lineno - 1].decode()
        newline = "\r\n" if line.endswith("\r\n") else "\n"
        indent = line[: len(line) - len(line.lstrip())]
        if len(indent + text) > _WIDTH:
            text = (
                "[" + "".join(f'{newline}{indent}    "{name}",' for name in theorems) + f"{newline}{indent}]"
            )
        start = end = offset(anchor.end_lineno, anchor.end_col_offset)
        before = ", " if anchor.lineno == call.lineno else f",{newline}{indent}"
    if given:
        start, before = offset(given.lineno, given.col_offset), ""
    edited = source[:start] + f"{before}theorems={text}".encode() + source[end:]
    try:
        ast.parse(edited.decode())
        path.write_bytes(mark + edited)
    except SyntaxError:
        return False
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    return True
