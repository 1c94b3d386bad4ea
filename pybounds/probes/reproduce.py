"""A few lines of Python that run one failing probe again."""

import dataclasses
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.probes.inputs import Input
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus


def reproduction(kernel_name: str, setup: Setup, stimulus: Stimulus, *, by_value: bool) -> list[str]:
    """`by_value` says that the outputs' values show the failure, so that `compare` would see it."""
    kernel = kernel_name if kernel_name.isidentifier() else "kernel"
    declared = setup.arithmetic.to_dict()
    if not isinstance(declared.get("profile"), str):
        declared.pop("profile", None)
    constants = {name: _constant(setup, stimulus.arrays[name]) for name in setup.inputs}
    simple = all(name.isidentifier() and given.role == "in" for name, given in setup.inputs.items())
    usual = (
        all(given.layout in ("any", "contiguous") for given in setup.inputs.values()) and not setup.examples
    )
    if by_value and simple and usual and stimulus.is_plain and all(constants.values()):
        arguments = ", ".join(constants)
        call = f"pb.compare({kernel}({arguments}), spec({arguments}){_keywords(declared)})"
        return [*(f"{name} = {made}" for name, made in constants.items()), call]
    options = {
        "sizes": stimulus.sizes or None,
        "only": stimulus.name,
        "seed": setup.seed or None,
        "dtype": _unless(setup.dtype, "float32"),
        "out_dtype": setup.out_dtype,
        "framework": _unless(setup.framework, "numpy"),
        "device": setup.device,
        "specials": _unless(setup.specials, "require"),
        "poison_unused": setup.poison_unused or None,
    }
    inputs = [_input(given, setup.dtype) for given in setup.inputs.values()]
    shown = [f"inputs = [{', '.join(inputs)}]"] if all(inputs) and len(inputs) <= 4 else []
    example = ", example=example" * (stimulus.name == "example")
    return [*shown, f"pb.probe({kernel}, spec, inputs{example}{_keywords(options | declared)})"]


def _unless(value: Any, default: Any) -> Any:
    return None if value == default else value


def _keywords(options: dict[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)


def _constant(setup: Setup, array: Array) -> str:
    """The expression for an array of one repeated value; empty for any other."""
    if not array.size or not np.isfinite(value := float(array.flat[0])) or (array != array.flat[0]).any():
        return ""
    shape, dtype = tuple(array.shape), array.dtype.name
    if setup.framework == "torch":
        return f"torch.full({shape}, {value!r}, dtype=torch.{dtype}{_keywords({'device': setup.device})})"
    return f"{'np' if setup.framework == 'numpy' else 'jax.numpy'}.full({shape}, {value!r}, {dtype!r})"


def _input(given: Input, dtype: str) -> str:
    """Empty for one that is too long to print."""
    if given.value is not None and given.value.ndim:
        return ""
    fields = {
        field.name: _unless(getattr(given, field.name), field.default)
        for field in dataclasses.fields(given)
        if field.name not in ("shape", "value")
    }
    fields |= {
        "dtype": _unless(given.dtype, dtype),
        "value": None if given.value is None else given.value.item(),
    }
    return f"pb.Input({given.shape}{_keywords(fields)})" if _keywords(fields) else repr(given.shape)
