"""The state that PyTorch is put in while operators are recorded."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._dynamo  # Shape rules would import it in mid-trace, and its own tensors would be traced.
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from pybounds.pytorch.tracing.recorder import Recorder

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
        if func == torch.Tensor.data.__set__:
            return self.recorder.adopt(args[0]).become(self.recorder.adopt(args[1]))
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
def recording(recorder: Recorder) -> Iterator[None]:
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
