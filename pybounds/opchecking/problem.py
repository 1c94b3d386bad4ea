"""From a reference and an example call to the arguments of `probe`, for any number of kernels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pybounds.arrays.convert import to_numpy
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import describe
from pybounds.opchecking.arguments import Arguments, Slot
from pybounds.opchecking.calls import BackwardCall, ForwardCall
from pybounds.opchecking.checks import Check
from pybounds.opchecking.dimensions import Shapes, by_names, other_shapes
from pybounds.opchecking.modules import module_of, parameters_of
from pybounds.opchecking.reference import Backward, Flat, Forward, Outputs, named, observe
from pybounds.probes.inputs import Input
from pybounds.probes.setup import set_up
from pybounds.pytorch import from_torch

_SIZE_OPTIONS = ("sizes", "tiles", "vector")


class Problem:
    """The reference is traced once for each set of shapes, however many kernels are checked against it."""

    def __init__(
        self,
        reference: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        probe_parameters: bool,
        backward: bool | Collection[str] | None = None,
        dynamic: bool = False,
        casts: Any = "all",
        **options: Any,
    ) -> None:
        if not callable(reference):
            raise UsageError(
                f"The reference is a PyTorch function or module, not {type(reference).__name__}."
            )
        self.flat = Flat(reference, Arguments(reference, args, kwargs))
        arguments, module = self.flat.arguments.slots, module_of(reference)
        held = {} if module is None else parameters_of(module)
        taken = {"out", *(slot.name for slot in arguments)}
        self.parameters = [
            Slot(f"self.{name}" if name in taken or name.startswith("out.") else name, x)
            for name, x in held.items()
            if probe_parameters
        ]
        self.slots = arguments + self.parameters
        tensors = [*(slot.given for slot in arguments if not slot.declared), *held.values()]
        self.options = _defaults(tensors) | options
        self.devices = [self.options["device"] if x.declared else x.given.device for x in self.slots]
        self.inputs = {slot.name: _input(slot, self.options["dtype"]) for slot in self.slots}
        self.differentiated = _differentiated(arguments, self.parameters, backward)
        self.traced = from_torch(self.flat, casts=casts, parameters=bool(self.parameters))

        sized = {key: options[key] for key in _SIZE_OPTIONS if options.get(key) is not None}
        if dynamic and sized:
            raise UsageError(f"dynamic=True chooses the sizes itself, so it takes no {next(iter(sized))}=.")
        sizes = set_up(lambda *_: None, self.inputs, **sized).bindings[0]
        samples = [x.sample(sizes, self.options["dtype"], self.options["device"]) for x in arguments]
        self.behaviour = observe(self.flat, samples, self.differentiated)
        self.flat.updated = self.behaviour.updated
        for name in (arguments[at].name for at in self.behaviour.updated):
            self.inputs[name] = replace(self.inputs[name], role="inout")
        outputs = self.behaviour.outputs
        self.output_dtypes = {name: dtype_name(x.dtype) for name, x in outputs.items()}
        self.differentiable = [name for name, x in outputs.items() if x.requires_grad]
        if not self.differentiable and self.differentiated:
            if backward:
                raise UsageError("No result of the reference has a gradient, so backward must be False.")
            self.differentiated = []
        self.gradient_names = tuple(f"grad_{self.slots[at].name}" for at in self.differentiated)
        self.output_shapes: list[Any] = [tuple(x.shape) for x in outputs.values()]
        self.notes = []
        if buffers := self.behaviour.updated_buffers:
            self.notes.append(f"The reference updates {', '.join(buffers)}. Buffers are not judged.")
        if dynamic:
            self._vary([x.detach() for x in samples])
        elif sizes and self.differentiated:
            self._name_outputs(sizes)

    def checks(self, kernel: Callable[..., Any]) -> list[Check]:
        if not callable(kernel):
            raise UsageError(
                "opcheck takes the kernel itself. To judge an output that you have, use compare."
            )
        example = {x.name: x.given.detach() for x in self.slots if not x.declared}
        options = self.options | {"example": example}
        forward = ForwardCall(kernel, self)
        forward.notes += self.notes
        spec = Forward(self.traced, tuple(self.output_dtypes))
        typed = {"out_dtype": named(self.output_dtypes)} | options
        checks = [Check("forward", forward, spec, self.inputs, typed, forward.notes)]
        return checks + ([self._backward(kernel, options)] if self.differentiated else [])

    def _backward(self, kernel: Callable[..., Any], options: Mapping[str, Any]) -> Check:
        # The forward check has seen to it that the forward pass leaves its inputs alone.
        inputs = {
            name: replace(x, role="scratch") if at < len(self.flat.arguments.slots) else x
            for at, (name, x) in enumerate(self.inputs.items())
        }
        positions = tuple(map(list(self.output_dtypes).index, self.differentiable))
        for name, at in zip(self.differentiable, positions, strict=True):
            upstream = Input(self.output_shapes[at], self.output_dtypes[name])
            inputs[f"grad_output.{name}".rstrip(".")] = upstream
        wrt = tuple(self.differentiated)
        spec = Backward(Outputs(self.traced, positions), wrt, len(positions), self.gradient_names)
        dtypes = [self.inputs[self.slots[at].name].dtype for at in wrt]
        typed = {**options, "out_dtype": dict(zip(self.gradient_names, dtypes, strict=True))}
        call = BackwardCall(kernel, self)
        return Check("backward", call, spec, inputs, typed, call.notes)

    def _output_shapes(self, shapes: Shapes) -> Shapes | None:
        """For inputs of these shapes; None if the reference has no result for them."""
        blanks = [
            np.broadcast_to(np.asarray(0 if x.value is None else x.value).astype(numpy_dtype(x.dtype)), shape)
            for x, shape in zip(self.inputs.values(), shapes, strict=True)
        ]
        try:
            return tuple(part.shape for part in self.traced(*map(describe, blanks)))
        except (Refusal, UsageError):
            return None

    def _vary(self, samples: Sequence[Any]) -> None:
        given = list(self.inputs.values())
        example, fixed = tuple(x.shape for x in given), tuple(x.shape for x in given[len(samples) :])
        free = [x.value is None for x in given[: len(samples)]]
        others = other_shapes(self.flat, samples, free, lambda x: bool(self._output_shapes(x + fixed)))
        if not others:
            self.notes.append("dynamic=True found no size that the reference lets vary.")
            return
        table = [example + tuple(self.output_shapes)]
        table += [each + fixed + (self._output_shapes(each + fixed) or ()) for each in others]
        shapes, bindings = by_names(table, [{}])
        self.inputs = {
            name: replace(x, shape=shape)
            for (name, x), shape in zip(self.inputs.items(), shapes, strict=False)
        }
        self.output_shapes = shapes[len(given) :]
        self.options["sizes"] = bindings

    def _name_outputs(self, sizes: dict[str, int]) -> None:
        """An upstream gradient has its output's shape, in terms of the caller's own names."""
        bindings = [sizes, *(sizes | {name: 2 * size or 1} for name, size in sizes.items())]
        found = [
            self._output_shapes(tuple(x.bound_shape(each) for x in self.inputs.values())) for each in bindings
        ]
        known = [each for each, shapes in zip(bindings, found, strict=True) if shapes]
        if known:
            self.output_shapes, named_sizes = by_names([shapes for shapes in found if shapes], known)
            if named_sizes[0].keys() - sizes.keys():
                raise UsageError(
                    "A dimension of an output is computed from the named sizes, so its upstream gradient has "
                    "no declared shape. Use dynamic=True in place of the names, or backward=False."
                )


def _defaults(tensors: Sequence[Any]) -> dict[str, Any]:
    """A tensor on the host, such as a scale, may go with others on a device."""
    device = next((x.device for x in tensors if x.device.type != "cpu"), "cpu")
    dtype = next((x.dtype for x in tensors if x.is_floating_point()), torch.float32)
    return {"framework": "torch", "device": str(device), "dtype": dtype_name(dtype), "specials": "report"}


def _input(slot: Slot, dtype: Any) -> Input:
    if slot.declared:
        given: Input = replace(slot.given, dtype=slot.given.dtype or dtype)
        return given
    if slot.probed:
        return Input(tuple(slot.given.shape), slot.given.dtype)
    return Input(tuple(slot.given.shape), slot.given.dtype, value=to_numpy(slot.given), layout="contiguous")


def _differentiated(arguments: list[Slot], parameters: list[Slot], backward: Any) -> list[int]:
    """The positions of the tensors whose gradients are checked."""
    slots = arguments + parameters
    if backward is False:
        return []
    if backward is None or backward is True:
        every = bool(backward) and not any(slot.requires_grad for slot in arguments)
        if not (backward or any(slot.requires_grad for slot in slots)):
            return []
        # An `Input` cannot say whether it requires a gradient, so it joins those that do.
        chosen = [x.requires_grad or (x.probed and (x.declared or (every and x in arguments))) for x in slots]
        return [at for at, wanted in enumerate(chosen) if wanted]
    floating = [slot.name for slot in slots if slot.floating]
    names = [backward] if isinstance(backward, str) else backward
    if not isinstance(names, Collection) or any(name not in floating for name in names):
        raise UsageError(f"backward is True, False, None or some of {floating}, not {backward!r}.")
    return [at for at, slot in enumerate(slots) if slot.name in names]
