"""Values that are known while a spec is built, and how a description is marked where one is in doubt."""

from enum import IntEnum
from typing import Any

import numpy as np
import torch

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import to_numpy, to_torch
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, tensor
from pybounds.graph.evaluator import Evaluation
from pybounds.ops.selection.spec import where
from pybounds.pytorch.labels import operator_name
from pybounds.pytorch.program import mapped


class Certainty(IntEnum):
    """How far every correct kernel agrees on a value."""

    EXACT = 0
    ROUTED = 1
    """The positions at which a choice came out a certain way. A close call may add or remove one."""
    CHOSEN = 2
    """Integers or conditions that rest on a choice, such as a top-k. They agree but for close calls."""
    ROUNDED = 3


def run(node: Any, args: Any, keywords: Any) -> Any:
    """An operator that rounds nothing, on real tensors."""
    # A tensor made here need not have the strides that it had in the trace.
    target = torch.reshape if operator_name(node.target) in ("view", "_unsafe_view") else node.target
    devices: list[Any] = []
    mapped(args, lambda x: devices.append(x.device), torch.Tensor)
    if away := [device for device in devices if device.type != "cpu"]:
        args = mapped(args, lambda x: x.to(away[0]), torch.Tensor)
    if operator_name(node.target) == "view.dtype":
        args = [args[0].contiguous(), *args[1:]]
    try:
        with torch.no_grad():
            return target(*args, **{name: x for name, x in keywords.items() if name != "device"})
    except (IndexError, RuntimeError) as error:
        raise UsageError(f"PyTorch rejects its operands ({error}). Pass values that it accepts.") from None


def exact_values(x: Description, dtype: Any) -> Any:
    """What `x` is in exact arithmetic, as a tensor on the host."""
    if x.array is not None:
        return to_torch(to_numpy(x.array)).to(dtype)
    evaluation = Evaluation(x, Arithmetic(profile="ieee", acc="float64"))
    with evaluation.running():
        return torch.tensor(to_numpy(evaluation.enclose().value)).to(dtype)


def is_unrounded(x: Description) -> bool:
    """Whether its steps round nothing at the values at hand, as when a count of steps is a float."""
    evaluation = Evaluation(x, Arithmetic(profile="ieee"))
    with evaluation.running():
        return not np.any(to_numpy(evaluation.backend.widen(evaluation.enclose().budget)))


def same(a: Any, b: Any) -> bool:
    return a.shape == b.shape and to_numpy(a).tobytes() == to_numpy(b).tobytes()


def _unsure_where(doubt: Description, indices: Any) -> Description:
    """Indices that select nothing known where `doubt` holds, or may."""
    return where(doubt, tensor(indices, error=1), indices)


def nonzero(mask: Description, found: Any) -> Description:
    """The indices `found`, each of them uncertain where the mask is."""
    indices = found.numpy()
    if not indices.size:
        return describe(indices)
    return _unsure_where(mask[tuple(indices.T)][:, None] == 0, indices)


def unless_doubtful(x: Description, doubt: Description) -> Description:
    """`x`, of which nothing is known where `doubt`, a condition on its leading axes, may hold."""
    positions = np.arange(doubt.size).reshape(doubt.shape)
    return x.reshape(doubt.size, *x.shape[doubt.ndim :])[_unsure_where(doubt, positions)]
