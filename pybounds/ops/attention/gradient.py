"""The gradients of attention. Each is one step, from the inputs and the gradient of one result."""

from typing import Literal

from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, node
from pybounds.graph.passes import stored_dtype


def output_gradient(back: Backward) -> Gradients:
    return _gradients(back, "out")


def lse_gradient(back: Backward) -> Gradients:
    return _gradients(back, "lse")


def _gradients(back: Backward, upstream: Literal["out", "lse"]) -> Gradients:
    own = stored_dtype(back.inputs[2])
    saved = back.saved_dtype or (own if own in ("float16", "bfloat16") else None)
    params = {**back.params, "upstream": upstream, "saved": saved}

    def of(index: int, wrt: str) -> Description | None:
        if back.inputs[index].dtype == "bool" or (wrt, upstream) == ("v", "lse"):
            return None
        return back.summed(node("attention_gradient", [*back.inputs, back.grad], **params, wrt=wrt), index)

    return [of(index, wrt) for index, wrt in enumerate(("q", "k", "v", "mask")[: len(back.inputs)])]
