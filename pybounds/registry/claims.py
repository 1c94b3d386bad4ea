"""Tests a claim's limits, and says which of them the cited theorem already gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.arrays.nested import leaves
from pybounds.errors import Refusal
from pybounds.graph.description import walk
from pybounds.judge.statistics import relative_errors, ulps
from pybounds.probes.trial import Trial
from pybounds.registry.derived import derived_absolute
from pybounds.registry.entries import REGISTERED, Registration, admitted
from pybounds.registry.errors import judged_outputs
from pybounds.registry.guarantees import LIMITS, Claim, dimension_names


def limits_of(entry: Registration) -> dict[str, dict[str, Any]]:
    """Each populated limit, with its value and its basis: `derived`, or `declared and tested`."""
    claim, found = entry.guarantee, {}
    for name in LIMITS if isinstance(claim, Claim) else ():
        if (value := getattr(claim, name)) is None:
            continue
        proved = derived_absolute(admitted(entry)) if name == "max_absolute" else None
        if value == "derived":
            if proved is None:
                raise Refusal(
                    "max_absolute can be derived only for a sum or a product of inputs with declared ranges. "
                    "Give each input a range=, or give max_absolute a number, which is then tested."
                )
            value = proved
        found[name] = {
            "value": value,
            "basis": "derived" if proved is not None and proved <= value else "declared and tested",
        }
    return found


def too_narrow(entry: Registration) -> str | None:
    """Whether the declared arithmetic contradicts the format that the claim says it accumulates in."""
    wanted = entry.guarantee.accumulates_in if isinstance(entry.guarantee, Claim) else None
    for name in ("acc", "partials"):
        declared = getattr(entry.setup.arithmetic, name)
        if wanted and declared and is_float(declared) and not get_format(declared).holds(get_format(wanted)):
            return f"it claims to accumulate in {wanted}, but declares {name}={declared}"
    return None


def broken_limit(trial: Trial, limits: dict[str, dict[str, Any]]) -> str | None:
    for part, records in judged_outputs(trial.report) if limits else ():
        # The verdict has dealt with NaNs and infinities.
        finite = np.isfinite(records.actual) & np.isfinite(records.exact)
        actual, exact = (np.where(finite, array, 0.0) for array in (records.actual, records.exact))
        for name, limit in limits.items():
            if name == "max_ulp":
                errors = ulps(actual, exact, str(part.dtype))
            elif name == "max_relative" and is_float(str(part.dtype)):
                # No kernel can store a subnormal result to full relative precision.
                errors = abs(actual - exact) / abs(exact).clip(get_format(str(part.dtype)).min_normal)
            else:
                errors = relative_errors(actual, exact) if name == "max_relative" else abs(actual - exact)
            if errors.max() > limit["value"]:
                index = list(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
                return f"it claims {name}={limit['value']:g}, and reaches {errors.max():.6g} at {index}"
    return None


def op_names(entry: Registration) -> list[str]:
    """The spec's own name, if it is one op; otherwise its ops in order."""
    setup = entry.setup
    if getattr(setup.spec, "__module__", "").startswith("pybounds.ops"):
        return [setup.spec.__name__.rstrip("_")]
    roots = leaves(setup.expected(setup.placeholders(setup.bindings[0]))[0])
    return [node.op for node in walk(*roots) if node.inputs]


def admissible(
    op: Any,
    dtype: Any,
    *,
    out_dtype: Any = None,
    max_ulp: float | None = None,
    max_relative: float | None = None,
    max_absolute: float | None = None,
    bit_stable: bool = False,
    invariant: str | Sequence[str] = (),
    among: Sequence[Registration] | None = None,
) -> list[Registration]:
    """The kernels of `op`, a spec or an op's name, whose claims meet the error budget.

    A kernel with no claim is never admissible, nor is one that claims no limit of a kind asked for.
    `invariant` names dimensions, as the registrations do, along which it must be batch-invariant.
    """
    budget = {"max_ulp": max_ulp, "max_relative": max_relative, "max_absolute": max_absolute}
    name = op if isinstance(op, str) else getattr(op, "__name__", "").rstrip("_")
    found = []
    for entry in REGISTERED if among is None else among:
        claim, setup = entry.guarantee, entry.setup
        if not isinstance(claim, Claim) or (bit_stable and not claim.bit_stable_on_same_hardware):
            continue
        if not set(dimension_names(invariant)) <= set(setup.invariant):
            continue
        if (setup.dtype, setup.out_dtype or setup.dtype) != (
            dtype_name(dtype),
            dtype_name(dtype if out_dtype is None else out_dtype),
        ):
            continue
        if setup.spec is op or op_names(entry) == [name]:
            limits = limits_of(entry)
            if all(
                most is None or (kind in limits and limits[kind]["value"] <= most)
                for kind, most in budget.items()
            ):
                found.append(entry)
    return found
