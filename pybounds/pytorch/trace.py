"""A reference as a graph of ATen operators."""

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._dynamo  # Shape rules would import it in mid-trace, and its own tensors would be traced.
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from pybounds.errors import Refusal
from pybounds.graph.description import describe
from pybounds.pytorch.lower import Lowering
from pybounds.pytorch.program import Trace
from pybounds.pytorch.tracing.recorder import Recorder
from pybounds.pytorch.tracing.tensors import Traced

_READERS = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}
_BUILDERS = {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}
_DIFFERENTIATING = {torch.Tensor.requires_grad_, torch.Tensor.requires_grad.__set__}
_AUTOGRAD = ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView")


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    """Catches what PyTorch does with no operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READERS:
            return getattr(self.recorder.adopt(args[0]), func.__name__)(*args[1:], **(kwargs or {}))
        if func in _BUILDERS:
            args = [self._numbers(x) if isinstance(x, list | tuple) else x for x in args]
        if func in _DIFFERENTIATING or (kwargs or {}).get("requires_grad"):
            # The reference takes a gradient itself, so autograd must see the operators from here on.
            for key in _AUTOGRAD:
                torch._C._dispatch_tls_set_dispatch_key_excluded(getattr(torch._C.DispatchKey, key), False)
        return func(*args, **(kwargs or {}))

    def _numbers(self, items: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, lambda x: self.recorder.adopt(x).tolist(), items)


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


@contextmanager
def _recording(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # With oneDNN, an LSTM would be one operator.
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        # Autocast would keep its converted parameters, which are traced tensors here.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Autograd would take operators such as `linear` and `rms_norm` apart before they are seen.
        keys = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)) for key in _AUTOGRAD]
        excluded = torch._C._dispatch_tls_local_exclude_set() | keys[0] | keys[1] | keys[2]
        stack.enter_context(
            torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)
        )
        stack.enter_context(recorder)
        stack.enter_context(_Calls(recorder))
        yield


def trace(reference: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Trace:
    """Each tensor among the arguments gives a shape, a type and a device. If the reference asks for its
    values, they are those of its attribute `described`, or else its own."""
    leaves, structure = pytree.tree_flatten((tuple(args), dict(keywords)))
    lowering = Lowering({}, every_cast=False)

    def answer(node: Any, reader: Any) -> Any:
        lowering.values.update(recorder.program.held)
        return lowering.answer(node, reader)

    recorder, given = Recorder(answer), []
    for at, x in enumerate(leaves):
        if torch.is_tensor(x):
            leaves[at] = recorder.input(x)
            given.append(leaves[at])
            lowering.values[recorder.program.inputs[-1]] = (
                x.described if hasattr(x, "described") else describe(x)
            )
    args, keywords = pytree.tree_unflatten(leaves, structure)
    try:
        with _modules_watched(reference, recorder.modules), _recording(recorder):
            result = reference(*args, **keywords)
        if result is None and (changed := [x for x in given if x.traced.memory.version]):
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
