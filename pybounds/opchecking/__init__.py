"""`opcheck`: probe a kernel against a PyTorch reference, from one example call.

Nothing here imports torch until it is called.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pybounds.errors import Refusal
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.opchecking.checks import Check as Check
from pybounds.opchecking.checks import combined as combined
from pybounds.opchecking.checks import name_of, run_checks


def opcheck(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool | Collection[str] | None = None,
    dynamic: bool = False,
    raise_exception: bool = True,
    **options: Any,
) -> Report:
    """Checks that `kernel(*args, **kwargs)` computes what the PyTorch function or module `reference` does.

    The arguments give shapes, types and the device. Floating tensors and a module's parameters are probed;
    the rest is kept as given. An `Input` may stand in for any tensor. Gradients are checked if anything
    requires one; `backward` forces that on or off, or names the tensors. `dynamic` also varies the sizes.
    `options` are those of `probe`. Unless `raise_exception` is false, anything but a pass raises
    `AssertionError`, or `Refusal` if no theorem covers the reference.
    """
    __tracebackhide__ = True
    import torch

    try:
        # Inference tensors have neither gradients nor the versions that show an update in place.
        with torch.inference_mode(False):
            checks = pose(kernel, reference, args, kwargs, backward=backward, dynamic=dynamic, **options)
            report = run_checks(name_of(kernel), checks)
    except Refusal as refusal:
        if raise_exception:
            raise
        return Report(verdict=Verdict.REFUSED, name=name_of(kernel), message=str(refusal))
    return report.assert_pass() if raise_exception else report


def pose(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool | Collection[str] | None = None,
    dynamic: bool = False,
    **options: Any,
) -> list[Check]:
    """What `probe` takes, for the forward pass and any backward one. The kernel is not called."""
    from pybounds.opchecking.modules import module_of
    from pybounds.opchecking.problem import Problem

    options |= {"backward": backward, "dynamic": dynamic}
    return Problem(reference, args, kwargs, probe_parameters=module_of(kernel) is not None, **options).checks(
        kernel
    )
