"""The shape of the source: imports go one way, and generic code names no op."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import pybounds as pb
from ci import reference
from pybounds.graph.registry import PRIMITIVES

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "pybounds").rglob("*.py"))


def ranks():
    table = (
        (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## Layers")[2].partition("\n## ")[0]
    )
    rows = re.findall(r"^\| (`.*?) \|", table, re.M)
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}


def imported(source, package):
    """The packages of pybounds that `source` imports, however it does. The public names count as the top."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = re.findall(r"pybounds[.\w]*", ast.unparse(node.args[0]))
        yield from ([*name.split("."), "_api"][1] for name in names if name.split(".")[0] == "pybounds")


@pytest.mark.parametrize(
    "line",
    [
        "import pybounds.cli.check",
        "from pybounds import cli",
        "from pybounds.cli import check",
        "from ..cli import check",
        "from .. import cli",
        "def f():\n    from pybounds.cli import check",
        "importlib.import_module('pybounds.cli')",
        "__import__(f'pybounds.cli.{name}')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert list(imported(line, "pybounds.graph")) == ["cli"]


def test_imports_go_one_way():
    rank = ranks()
    for path in SOURCES:
        parts = path.relative_to(ROOT).with_suffix("").parts
        if (own := parts[1])[0] != "_":
            for used in imported(path.read_text("utf-8"), ".".join(parts[:-1])):
                assert used == own or rank.get(used, len(rank)) < rank[own], f"{path} imports {used}"


@pytest.mark.parametrize(
    "package", ["graph", "rules", "gradients", "diagnose", "judge", "probes", "differences"]
)
def test_generic_code_compares_no_op_s_name(package):
    for path in (ROOT / "pybounds" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Compare) and re.search(r"\.op\b", ast.unparse(node)):
                named = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
                assert not named & PRIMITIVES.keys(), f"{path}:{node.lineno}"


def test_the_judge_imports_no_family_of_ops():
    for path in (ROOT / "pybounds" / "judge").rglob("*.py"):
        assert "pybounds.ops." not in path.read_text("utf-8"), path


def test_the_reference_page_is_current_and_describes_every_public_name():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run python -m ci.reference."
    assert not [name for name in pb.__all__ if not getattr(pb, name).__doc__]
