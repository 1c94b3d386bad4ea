"""Which operators are traced as others, by PyTorch's own definitions."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch.utils import _pytree as pytree

from pybounds.pytorch.labels import operator_name
from pybounds.pytorch.schemas import find_operator

_FAITHFUL = frozenset({"dist", "_euclidean_dist", "frac", "ldexp"})
"""Beyond its core set, these of PyTorch's definitions take the steps that its kernels take."""


def _has_kernel(func: Any, key: str) -> bool:
    return torch._C._dispatch_has_kernel(func.name()) and bool(
        torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
    )


def is_composite(func: Any) -> bool:
    """Whether PyTorch itself always runs it as other operators."""
    return _has_kernel(func, "CompositeImplicitAutograd")


def autocasting() -> list[str]:
    """The kinds of device for which autocast is on."""
    # Inside an operator it always seems off, so the state is taken from where that was called.
    with torch.overrides.enable_reentrant_dispatch():
        return [kind for kind in ("cpu", "cuda", "xpu") if torch.is_autocast_enabled(kind)]


def under_autocast(func: Any) -> AbstractContextManager[Any]:
    """Autocast reaches the parts of an operator, unless it has a rule for the whole."""
    if (active := autocasting()) and not any(_has_kernel(func, f"Autocast{kind.upper()}") for kind in active):
        reentrant: AbstractContextManager[Any] = torch.overrides.enable_reentrant_dispatch()
        return reentrant
    return nullcontext()


@cache
def _core() -> Any:
    return _core_aten_decompositions_post_autograd()


@cache
def decomposition(func: Any) -> Any:
    """PyTorch's definition of an operator that has a kernel of its own; None if none is trusted."""
    # PyTorch defines `isin` by a sort, and it can be run whole.
    if torch.Tag.nondeterministic_seeded in func.tags or operator_name(func).startswith("isin."):
        return None
    if operator_name(func).partition(".")[0] in _FAITHFUL:
        return decomposition_table.get(func)
    return _core().get(func) or _copy_of_view(func)


def _copy_of_view(func: Any) -> Any:
    """Such as `permute_copy`."""
    view = (
        find_operator(operator_name(func).replace("_copy", "", 1))
        if torch.Tag.view_copy in func.tags
        else None
    )
    return view and (lambda *args, **keywords: pytree.tree_map(torch.clone, view(*args, **keywords)))
