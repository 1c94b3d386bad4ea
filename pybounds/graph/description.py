"""A lazy description of an exact result: a node of a graph whose leaves are arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.convert import Array, Values, is_array, native, snapshot, to_numpy
from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import UsageError
from pybounds.graph.primitive import Primitive, Traits
from pybounds.graph.registry import find_function, find_primitive
from pybounds.graph.tiles import Shape

INPUT, CONSTANT = "input", "constant"


_LEAF = Traits()


def call(name: str, *arguments: Any, **options: Any) -> "Description":
    """An op by its name, for the modules that the ops are built on."""
    result: Description = find_function(name)(*arguments, **options)
    return result


def _method(name: str, *, reflected: bool = False) -> Callable[..., "Description"]:
    def method(self: "Description", *arguments: Any, **options: Any) -> "Description":
        return call(name, *((*arguments, self) if reflected else (self, *arguments)), **options)

    return method


def _spread(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What a kernel should compute. It combines with operators and ops, and holds no result."""

    op: str
    inputs: tuple["Description", ...]
    shape: Shape
    params: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = None
    """The type whose values this is known to hold; None for a computed value."""
    wide: bool = False
    """Whether it is computed from float64 data, which makes float64 the default `acc`."""
    arithmetic: Arithmetic | None = None
    array: Array | None = None
    """An input's native array."""
    error: Values = 0.0
    """An input's own budget."""
    name: str | None = None
    assumes: tuple[str, ...] = ()
    """What was taken on trust in building this graph. Reports repeat it."""
    origin: "Description | None" = None
    """The input that this one is a copy of, which takes its gradient."""

    @property
    def primitive(self) -> Primitive:
        """That of a step. An input or a constant has none."""
        return find_primitive(self.op)

    @property
    def traits(self) -> Traits:
        return self.primitive if self.inputs else _LEAF

    @property
    def constant(self) -> float | None:
        """The number, if this is one."""
        return self.params["value"] if self.op == CONSTANT else None

    def using(self, arithmetic: Arithmetic | None = None, **keywords: Any) -> "Description":
        """The same result, with the declared arithmetic overridden for this one step."""
        if not self.inputs:
            raise UsageError("An input does no arithmetic. Call `using` on the result of an op.")
        return replace(
            self, arithmetic=(self.arithmetic or Arithmetic()).overridden(declare(arithmetic, keywords))
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "Description":
        return self.transpose()

    @property
    def mT(self) -> "Description":
        if self.ndim < 2:
            raise UsageError("mT needs at least two dimensions.")
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def reshape(self, *shape: Any) -> "Description":
        return call("reshape", self, _spread(shape))

    def transpose(self, *axes: Any) -> "Description":
        return call("transpose", self, _spread(axes) if axes else None)

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __pow__, __rpow__ = _method("power"), _method("power", reflected=True)
    __matmul__, __rmatmul__ = _method("matmul"), _method("matmul", reflected=True)
    __and__, __rand__ = _method("logical_and"), _method("logical_and", reflected=True)
    __or__, __ror__ = _method("logical_or"), _method("logical_or", reflected=True)
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("logical_not")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __getitem__ = _method("index")
    sum, mean, max, min = _method("sum"), _method("mean"), _method("max"), _method("min")

    # NumPy then leaves `array + description` to the description.
    __array_ufunc__ = None

    def __hash__(self) -> int:
        return id(self)

    def __pos__(self) -> "Description":
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A description of a scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Description"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TypeError("A description has no truth value. Use pybounds.where, or pybounds.compare.")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A description is not an array. Judge an output against it with pybounds.compare.")

    def __repr__(self) -> str:
        return f"<description of {self.op}, shape {self.shape}>"


def node(
    op: str, inputs: Iterable[Any], shape: Iterable[int] = (), *, dtype: str | None = None, **params: Any
) -> Description:
    """A step, with the shape that its primitive's rule gives. Only one such as `reshape` needs `shape`."""
    operands = tuple(map(describe, inputs))
    wide = any(operand.wide for operand in operands) if dtype is None else dtype == "float64"
    draft = Description(op, operands, tuple(map(int, shape)), params, dtype, wide)
    return Description(op, operands, tuple(map(int, draft.primitive.shape(draft))), params, dtype, wide)


def describe(x: Any) -> Description:
    """An op's argument as a description. An array is held by reference."""
    if isinstance(x, Description):
        return x
    if isinstance(x, bool):
        x = np.asarray(x)
    if isinstance(x, int | float) or (isinstance(x, Real) and not is_array(x)):
        return Description(CONSTANT, (), (), {"value": float(x)})
    array = native(x)
    dtype = dtype_name(array.dtype)
    return Description(INPUT, (), tuple(array.shape), dtype=dtype, wide=dtype == "float64", array=array)


def tensor(x: Any, *, error: Any = 0) -> Description:
    """A snapshot of `x` as a description. The kernel's own input may be up to `error` away from it."""
    described = describe(x)
    # Inside a spec, an argument is a description already, and must keep its place in the graph.
    if isinstance(x, Description) and isinstance(error, Real) and error == 0:
        return x
    if described.array is None:
        raise UsageError("pybounds.tensor takes an array.")
    if isinstance(error, Real):
        budget: Values = float(error)
    else:
        budget = to_numpy(error).astype(np.float64)
        try:
            budget = np.broadcast_to(budget, described.shape)
        except ValueError:
            raise UsageError(f"An error of shape {budget.shape} does not fit {described.shape}.") from None
    if not np.all(budget >= 0):
        raise UsageError("An input's error must be zero or more.")
    origin = (described if described.origin is None else described.origin) if described is x else None
    return replace(described, array=snapshot(described.array), error=budget, origin=origin)


def read_input(x: Description, region: tuple[slice, ...]) -> Array:
    """A region of an input, as a NumPy array."""
    assert x.array is not None
    return to_numpy(x.array[region])


def walk(*roots: Description) -> list[Description]:
    """Every node that `roots` depend on, each once and after its inputs."""
    order: dict[int, Description] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        current, ready = pending.pop()
        if ready:
            order.setdefault(id(current), current)
        elif id(current) not in order:
            pending += [(current, True), *((operand, False) for operand in reversed(current.inputs))]
    return list(order.values())
