"""Every single change of one kind to the source of a `triton.jit` function."""

import ast
import copy
import inspect
import linecache
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mod],
    ast.Mod: [ast.FloorDiv],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
}
COMPARISONS = {
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
}
FUNCTIONS = {
    "max": "min",
    "maximum": "minimum",
    "minimum": "maximum",
    "sum": "max",
    "exp": "exp2",
    "log": "log2",
    "rsqrt": "sqrt",
    "atomic_add": "store",
}
TYPES = {"float32": "float16", "int64": "int32"}


@dataclass(frozen=True)
class Mutant:
    function: object
    """The Python function under `triton.jit`."""
    kind: str
    line: int
    change: str
    source: str

    @property
    def label(self):
        return f"{self.function.__name__}:{self.line} {self.kind}: {self.change}"

    @contextmanager
    def installed(self):
        """The kernel's module then launches the mutant."""
        names, filename = self.function.__globals__, f"<mutant {hash(self.source)}>"
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(keepends=True), filename)
        with mock.patch.dict(names):
            exec(compile(self.source, filename, "exec"), names)
            yield


def _expression(text, **parts):
    """`text` with each name in `parts` replaced by that expression."""
    return ast.parse(
        text.format(**{key: f"({ast.unparse(x)})" for key, x in parts.items()}), mode="eval"
    ).body


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _changes(node, strides):
    """(kind, replacement) for one node."""
    match node:
        case ast.BinOp(left, op, right):
            yield from (("operator", _with(node, op=other())) for other in OPERATORS.get(type(op), ()))
            yield from (("mask" if isinstance(op, ast.BitAnd) else "term", x) for x in (left, right))
        case ast.AugAssign(target, op, value):
            yield from (("operator", _with(node, op=other())) for other in OPERATORS.get(type(op), ()))
            yield "term", ast.Assign([target], value, lineno=node.lineno)
            yield "statement", ast.Pass()
            yield "type", _with(node, value=_expression("{x}.to(tl.float16).to({x}.dtype)", x=value))
        case ast.Assign(value=ast.BinOp() | ast.Call() as value):
            yield "type", _with(node, value=_expression("{x}.to(tl.float16).to({x}.dtype)", x=value))
        case ast.Expr(ast.Call()):
            yield "statement", ast.Pass()
        case ast.UnaryOp(ast.USub(), operand):
            yield "operator", operand
        case ast.Compare(_, [op], [limit]):
            yield from (("comparison", _with(node, ops=[other()])) for other in COMPARISONS.get(type(op), ()))
            yield "bound", _with(node, comparators=[_expression("{x} - 1", x=limit)])
        case ast.Constant(float(value)):
            others = [value * 1.001, value * 2, 0.0] if value else [1.0, 1e-4]
            yield from (("constant", ast.Constant(other)) for other in others)
        case ast.Constant(int(value)) if not isinstance(value, bool):
            yield "constant", ast.Constant(value + 1)
        case ast.Name(name, ast.Load()) if name in strides:
            yield "stride", ast.Constant(1)
            yield from (("stride", ast.Name(x)) for x in strides[strides.index(name) - 1 :][:1] if x != name)
        case ast.Attribute(ast.Name("tl"), name) if name in TYPES | FUNCTIONS:
            yield "type" if name in TYPES else "function", _with(node, attr=(TYPES | FUNCTIONS)[name])
        case ast.Call(ast.Name("range"), args):
            for at, arg in enumerate(args[:2]):
                for text in ("{x} + 1", "{x} - 1"):
                    yield "bound", _with(node, args=[*args[:at], _expression(text, x=arg), *args[at + 1 :]])
        case ast.Call(ast.Attribute(value, "to" | "cast")) if ast.unparse(value) != "tl":
            yield "type", value
        case ast.Call(keywords=keywords) if any(word.arg == "mask" for word in keywords):
            yield "mask", _with(node, keywords=[x for x in keywords if x.arg not in ("mask", "other")])


class _Replace(ast.NodeTransformer):
    def __init__(self, position, replacement):
        self.position, self.replacement = position, replacement

    def visit(self, node):
        return (
            self.replacement if getattr(node, "position", None) == self.position else self.generic_visit(node)
        )


def mutants(function, lines):
    """The mutants of `function` on `lines`, which count from the top of its file. No two are alike."""
    text, first = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(text)))
    (definition,) = tree.body
    names = [each.arg for each in definition.args.args]
    strides = [name for name in names if "stride" in name or name.endswith(("_row", "_column"))]
    nodes = [node for statement in definition.body for node in ast.walk(statement) if hasattr(node, "lineno")]
    seen = {ast.unparse(tree)}
    for position, node in enumerate(nodes):
        node.position = position
    for node in nodes:
        line = node.lineno + first - 1
        for kind, replacement in _changes(node, strides) if line in lines else ():
            source = ast.unparse(_Replace(node.position, replacement).visit(copy.deepcopy(tree)))
            if source not in seen:
                seen.add(source)
                change = f"{ast.unparse(node)} -> {ast.unparse(replacement)}"
                yield Mutant(function, kind, line, change, source + "\n")
