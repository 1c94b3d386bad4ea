"""A reference as a graph of ATen operators."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pybounds.errors import Refusal
from pybounds.graph.description import describe
from pybounds.pytorch.lower import Lowering
from pybounds.pytorch.program import Program, Trace
from pybounds.pytorch.tracing.modes import recording
from pybounds.pytorch.tracing.recorder import Recorder
from pybounds.pytorch.tracing.tensors import Traced


@contextmanager
def _modules_watched(reference: Any, running: list[str]) -> Iterator[None]:
    """Notes which submodule is `running`, and undoes what the reference assigns to its attributes."""
    with ExitStack() as stack:
        for name, module in reference.named_modules() if isinstance(reference, torch.nn.Module) else ():
            for state in (vars(module), module._buffers, module._parameters):
                if isinstance(state, dict):
                    stack.callback(state.update, dict(state))
                    stack.callback(state.clear)
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(lambda *_, n=name: running.append(n)))
                stack.enter_context(module.register_forward_hook(lambda *_: running.__delitem__(-1)))
        yield


def trace(reference: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Trace:
    """Each tensor among the arguments gives a shape, a type and a device. If the reference asks for its
    values, they are those of its attribute `described`, or else its own."""
    leaves, structure = pytree.tree_flatten((tuple(args), dict(keywords)))
    lowering = Lowering({}, every_cast=False)

    def answer(node: Any, reader: Any) -> Any:
        lowering.values.update(recorder.program.held)
        return lowering.answer(node, reader)

    recorder, given = Recorder(Program(), answer), []
    for at, x in enumerate(leaves):
        if torch.is_tensor(x):
            leaves[at] = recorder.input(x)
            given.append(leaves[at])
            lowering.values[recorder.program.inputs[-1]] = (
                x.described if hasattr(x, "described") else describe(x)
            )
    args, keywords = pytree.tree_unflatten(leaves, structure)
    memories = [x.traced.memory for x in given]
    try:
        with _modules_watched(reference, recorder.modules), recording(recorder):
            result = reference(*args, **keywords)
        changed = [
            x for x, own in zip(given, memories, strict=True) if own.version or x.traced.memory is not own
        ]
        if result is None and changed:
            result = changed[0] if len(changed) == 1 else tuple(changed)
        outputs = pytree.tree_map_only(torch.Tensor, lambda x: recorder.node_of(recorder.adopt(x)), result)
    except Refusal as refusal:
        raise Refusal(f"{refusal}{_line(refusal)}") from None
    except Exception as error:
        raise Refusal(_failure(error, given)) from error
    finally:
        recorder.finished = True
    return Trace(recorder.program, outputs)


def _line(error: Exception) -> str:
    """The innermost line of the reference's own code."""
    libraries = (contextlib.__file__, *torch.__path__, *sys.modules["pybounds"].__path__)
    own = [at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(libraries)]
    return f"\n  at {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""


def _failure(error: Exception, given: Sequence[Traced]) -> str:
    cause = str(error).strip().partition("\n")[0][:300]
    kinds = ", ".join(f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)} on {x.device}" for x in given)
    advice = "It must run on tensors like these, with PyTorch's own operators."
    if "HigherOrderOperator" in cause or " HOP " in cause:
        cause, advice = "it runs a subgraph", "Spell that step out, with Python's own loops and branches."
    elif "CUDA" in cause or "device" in cause:
        advice = 'If it needs a GPU, pass tensors that are there, or give probe device="cuda".'
    return (
        f"PyTorch could not trace the reference ({type(error).__name__}: {cause}).{_line(error)}\n"
        f"It was given {kinds or 'no tensor'}. {advice}"
    )
