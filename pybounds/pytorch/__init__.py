"""Specs from PyTorch references. Nothing here imports torch until it is called."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report

_OLDEST_TORCH = (2, 6)


def _require_torch() -> None:
    import torch

    if torch.__version__ < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        raise Refusal(
            f"Tracing a reference needs PyTorch {oldest} or later, not {torch.__version__}. Upgrade it."
        )


def from_torch(
    reference: Callable[..., Any], *, casts: Literal["all", "explicit"] = "all", parameters: bool = False
) -> Callable[..., Any]:
    """The spec that a PyTorch function or module computes, for `compare`, `probe`, `kernel` and `vjp`.

    The kernel may round each operator's result to its dtype. With `casts="explicit"` it may round only
    where the reference itself converts. With `parameters=True` the spec takes a module's parameters after
    its inputs, in the order of `module.parameters()`, so that `vjp` gives their gradients too.
    """
    if not callable(reference):
        raise UsageError(f"from_torch takes a function or a module, not {type(reference).__name__}.")
    if casts not in ("all", "explicit"):
        raise UsageError(f"casts is 'all' or 'explicit', not {casts!r}.")
    _require_torch()
    from pybounds.pytorch.spec import TorchSpec

    return TorchSpec(reference, every_cast=casts == "all", parameters=parameters)


def compare_layers(
    model: Callable[..., Any],
    *inputs: Any,
    grad: Any = None,
    reference: Any = None,
    layers: Sequence[str] | None = None,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    estimate: bool = True,
    **keywords: Any,
) -> Report:
    """Runs a PyTorch model, and judges each layer on the activations that really reach it.

    A layer is an ATen operator. With `reference` or `layers` it is a submodule, judged against the
    reference's submodule of the same name; by default each one that has no children. Given `grad`, the
    gradient of the result, each layer's backward is judged too. `outputs` has a report for each layer.
    `min_certified` and `estimate` are as for `compare`.
    """
    declared = declare(arithmetic, keywords)
    if not callable(model):
        raise UsageError(f"compare_layers takes a function or a module, not {type(model).__name__}.")
    _require_torch()
    from pybounds.pytorch.layers import check_layers, operators, submodules

    record = partial(operators, model)
    if reference is not None or layers is not None:
        names = [layers] if isinstance(layers, str) else layers
        record = partial(submodules, model, reference=model if reference is None else reference, names=names)
    return check_layers(record, inputs, grad, declared, min_certified=min_certified, estimate=estimate)
