"""Mutants of each place where the source rounds outward. They are found in its syntax trees."""

import ast
import gc
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType
from unittest.mock import patch

import pybounds
from pybounds.arithmetic import outward

_ROOT = Path(pybounds.__file__).parent
_PACKAGES = ("proofs", "arithmetic", "graph", "rules", "ops", "judge")
"""Those between the inputs and a verdict."""
_OTHER_END = {"upper": "lower", "lower": "upper"}
_NO_STEP = {"_ABOVE_ONE": 1.0, "_BELOW_ONE": 1.0, "_LEAST": 0.0}


def _without_steps(x: outward.Outward, end: str):
    """That end, with no step outward on the way to it."""
    with patch.multiple(outward, **_NO_STEP, _next=lambda x, _: x):
        return getattr(x, f"_{end}")()


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _changes(node: ast.AST, *, inside_outward: bool) -> dict[str, ast.expr]:
    """What may stand in place of `node`, if it rounds outward."""
    match node:
        case ast.Name(name, ast.Load()) if inside_outward and name in _NO_STEP:
            return {"dropped": ast.Constant(_NO_STEP[name])}
        case ast.Call(ast.Name("_down" | "_next"), [inner, *_]) if inside_outward:
            return {"dropped": inner}
        case _ if inside_outward:
            return {}
        case ast.Attribute(x, "upper" | "lower" as end, ast.Load()):
            swapped = ast.Attribute(x, _OTHER_END[end], ast.Load())
            return {"swapped": swapped, "dropped": _call("_without_steps", x, ast.Constant(end))}
        case ast.Call(ast.Name("upper_sum"), terms):
            return {"dropped": _call("sum", ast.List(terms, ast.Load()))}
        case ast.Call(ast.Name("upper"), [_, total, _]):
            return {"dropped": total}
        case ast.Call(ast.Name("round_up" | "round_down"), [x]):
            return {"dropped": _call("float", x)}
        case ast.Call(ast.Attribute(_, "nextafter"), [ast.Name(name) as x, _]) if name.islower():
            return {"dropped": x}
    return {}


def _span(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, name, None) for name in ast.expr._attributes)


@dataclass(frozen=True)
class Rounding:
    path: Path
    place: str
    """The file and the function."""
    name: str
    kind: str
    span: tuple[object, ...]
    replacement: ast.expr

    def apply(self) -> None:
        _rewrite(self.path, lambda node: self.replacement if _span(node) == self.span else node)


def _expressions(node: ast.AST, function: str = "") -> Iterator[tuple[ast.AST, str]]:
    """Those inside functions, with the outermost one's name. `text.upper()` is a call, and not an end."""
    for child in ast.iter_child_nodes(node):
        if function and not (isinstance(node, ast.Call) and child is node.func):
            yield child, function
        yield from _expressions(child, function or (child.name if isinstance(child, ast.FunctionDef) else ""))


def mutants() -> Iterator[Rounding]:
    for path in sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*.py")):
        for node, function in _expressions(ast.parse(path.read_text("utf-8"))):
            changes = _changes(node, inside_outward=path == Path(outward.__file__))
            place = f"{path.relative_to(_ROOT).as_posix().removesuffix('.py')}:{function}"
            for kind, replacement in changes.items():
                name = f"{place}, at {node.lineno}:{node.col_offset}-{node.end_col_offset}, {kind}"
                yield Rounding(path, place, name, kind, _span(node), replacement)


def _codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes(constant)


def _rewrite(path: Path, change: Callable[[ast.AST], ast.AST], **names: object) -> None:
    """Swaps the code of a module's functions, so that whoever has imported one gets the mutant."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node):
            return change(self.generic_visit(node))

    parts = path.relative_to(_ROOT.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    vars(module).update(names, _without_steps=_without_steps)
    tree = ast.fix_missing_locations(Rewriter().visit(ast.parse(path.read_text("utf-8"))))
    codes = {(code.co_qualname, code.co_firstlineno): code for code in _codes(compile(tree, path, "exec"))}
    for function in gc.get_referrers(vars(module)):
        if isinstance(function, FunctionType) and "<" not in (code := function.__code__).co_qualname:
            function.__code__ = codes.get((code.co_qualname, code.co_firstlineno), code)


def watch(all_: list[Rounding], reached: Callable[[Rounding], None]) -> None:
    """From now on, calls `reached` with each mutant whose expression is evaluated."""

    def passing(value, *numbers):
        for number in numbers:
            reached(all_[number])
        return value

    for path in {mutant.path for mutant in all_}:

        def watched(node, path=path):
            here = [at for at, each in enumerate(all_) if each.path == path and each.span == _span(node)]
            return _call("_passing", node, *map(ast.Constant, here)) if here else node

        _rewrite(path, watched, _passing=passing)
