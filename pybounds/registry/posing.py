"""The two forms of a registration, a spec with inputs or a reference with an example call, as setups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pybounds.arrays.dtypes import torch_dtype
from pybounds.opchecking import pose
from pybounds.probes.setup import Setup, set_up
from pybounds.probes.trial import Kernel
from pybounds.running.frameworks import Absent, Framework


@dataclass(frozen=True, eq=False)
class Posed:
    setup: Setup
    adapter: Kernel | None = None
    """What is probed in the kernel's place, where that takes more than flat tensors."""
    backward: bool = False
    notes: list[str] = field(default_factory=list)


def from_spec(spec: Callable[..., Any], inputs: Any, dtype: Any, options: Mapping[str, Any]) -> list[Posed]:
    return [Posed(set_up(spec, inputs, dtype=dtype, **options))]


def from_example(
    kernel: Kernel, reference: Callable[..., Any], args: Sequence[Any], dtype: Any, options: Mapping[str, Any]
) -> list[Posed]:
    """The forward pass, and any backward one. The example's tensors are moved to `device` and `dtype`.

    Where that device is absent they stay on the host, so the declaration can still be held to a receipt.
    """
    import torch
    from torch.utils import _pytree as pytree

    options = {name: value for name, value in {**options, "dtype": dtype}.items() if value is not None}
    declared = options.get("device")
    try:
        Framework("torch", declared and str(declared))
    except Absent:
        options["device"] = "cpu"

    def moved(x: Any) -> Any:
        kind = torch_dtype(dtype) if dtype is not None and x.is_floating_point() else x.dtype
        return x.detach().to(options.get("device", x.device), kind).requires_grad_(x.requires_grad)

    args, kwargs = pytree.tree_map_only(torch.Tensor, moved, (args, options.pop("kwargs", None)))
    found = []
    for check in pose(kernel, reference, args, kwargs, **options):
        setup = set_up(check.spec, check.inputs, **check.options)
        setup = replace(setup, device=str(declared)) if declared else setup
        found.append(Posed(setup, check.kernel, check.direction == "backward", check.notes))
    return found
