"""Operators that are traced as others, where PyTorch has no such definition, or one that cannot serve."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from pybounds.pytorch.equations import contraction
from pybounds.pytorch.schemas import Signature, find_operator
from pybounds.pytorch.tracing.decompositions import autocasting, under_autocast

aten = torch.ops.aten

Define = TypeVar("Define", bound=Callable[..., Any])

DEFINITIONS: dict[Any, tuple[Callable[..., Any], Signature]] = {}
"""Each is a function of tensors. It may return `NotImplemented`, to leave the operator as it is."""


def defines(names: str, implied: str = "") -> Callable[[Define], Define]:
    def register(define: Define) -> Define:
        signature = Signature.of(define, implied)
        DEFINITIONS.update({func: (define, signature) for func in map(find_operator, names.split()) if func})
        return define

    return register


@defines("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(x: Any, split_sizes: Sequence[int], dim: int) -> list[Any]:
    if sum(split_sizes) != x.shape[dim] or min(split_sizes, default=0) < 0:
        raise RuntimeError(f"the sizes {list(split_sizes)} do not split an axis of {x.shape[dim]}")
    ends = itertools.pairwise([0, *itertools.accumulate(split_sizes)])
    return [aten.slice.Tensor(x, dim, *each) for each in ends]


@defines("split.Tensor unsafe_split.Tensor")
def _split(x: Any, split_size: int, dim: int) -> list[Any]:
    starts = range(0, x.shape[dim], split_size) if x.shape[dim] else [0]
    return [aten.slice.Tensor(x, dim, start, start + split_size) for start in starts]


@defines("unbind.int")
def _unbind(x: Any, dim: int) -> list[Any]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@defines("copy_")
def _copy(x: Any, src: Any) -> Any:
    """It does not read `x`, so a loop that fills a tensor makes no chain of its versions."""
    x.recorder.write(x, src.to(x.dtype).expand(x.shape))
    return x


@defines("fill_.Scalar fill_.Tensor zero_")
def _fill(x: Any, value: Any = 0) -> Any:
    return x.copy_(value if torch.is_tensor(value) else torch.full((), value, dtype=x.dtype, device=x.device))


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(x: Any, indices: Sequence[Any]) -> list[Any]:
    spread: list[Any] = []
    for index in indices:
        if _is_mask(index) and index.shape != x.shape[len(spread) : len(spread) + index.ndim]:
            raise IndexError(f"a mask of shape {tuple(index.shape)} does not fit {tuple(x.shape)}")
        spread += index.nonzero().unbind(1) if _is_mask(index) else [index]
    return spread


@defines("index.Tensor")
def _index(x: Any, indices: Sequence[Any]) -> Any:
    return aten.index.Tensor(x, _without_masks(x, indices)) if any(map(_is_mask, indices)) else NotImplemented


@defines("index_put")
def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> Any:
    """A lone mask that only assigns is kept, since that needs no count of its elements."""
    given = [index for index in indices if index is not None]
    if not any(map(_is_mask, given)) or (len(given) == 1 and given[0].dtype == torch.bool and not accumulate):
        return NotImplemented
    return aten.index_put(x, _without_masks(x, indices), values, accumulate)


@defines("masked_select")
def _masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@defines("_assert_async _assert_async.msg", implied="x assert_msg")
@defines("_assert_tensor_metadata", implied="a size stride dtype")
def _assert() -> None:
    return None


def _update(running: Any, batch: Any, momentum: float) -> None:
    if running is not None:
        with torch.no_grad():
            running.copy_(running * (1 - momentum) + batch * momentum)


@defines("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats")
def _native_batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
    running_mean: Any = None,
    running_var: Any = None,
) -> Any:
    if not training:
        statistics = running_mean, running_var
        return aten._native_batch_norm_legit_no_training(x, weight, bias, *statistics, momentum, eps)
    if running_mean is None and running_var is None:
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    variance, mean = torch.var_mean(wide, [0, *range(2, x.ndim)])
    _update(running_mean, mean, momentum)
    _update(running_var, variance, momentum)
    return aten.native_batch_norm(x, weight, bias, None, None, True, momentum, eps)


@defines("batch_norm")
def _batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """Whichever library would run it."""
    return aten.native_batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)[0]


@defines("_batch_norm_with_update")
def _batch_norm_with_update(
    x: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any, momentum: float, eps: float
) -> Any:
    results = aten.native_batch_norm(x, weight, bias, running_mean, running_var, True, momentum, eps)
    return *results, x.new_empty(0, dtype=torch.uint8)


@defines("as_strided_scatter")
def _as_strided_scatter(x: Any, src: Any, size: Any, stride: Any, storage_offset: int | None) -> Any:
    result = x.clone()
    result.as_strided(size, stride, storage_offset).copy_(src)
    return result


@defines("put")
def _put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    return x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


@defines("_cdist_forward")
def _cdist(x1: Any, x2: Any, p: float, compute_mode: int | None) -> Any:
    # As in PyTorch, long lists of points go by a matrix product, which cancels.
    many = max(x1.shape[-2], x2.shape[-2]) > 25
    if p == 2 and (compute_mode == 1 or (not compute_mode and many)):
        return aten._euclidean_dist(x1, x2)
    return torch.linalg.vector_norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1)


@defines("_pdist_forward")
def _pdist(x: Any, p: float) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@defines("bilinear")
def _bilinear(input1: Any, input2: Any, weight: Any, bias: Any) -> Any:
    result = ((input1[..., None, None, :] @ weight).squeeze(-2) @ input2[..., None]).squeeze(-1)
    return result if bias is None else result + bias


@defines("angle")
def _angle(x: Any) -> Any:
    return torch.where(x < 0, torch.pi, torch.where(x.isnan(), x, 0.0))


@defines("masked_scatter")
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    (chosen,) = mask.reshape(-1).nonzero(as_tuple=True)
    return x.reshape(-1).index_put([chosen], source.reshape(-1)[: len(chosen)]).reshape(x.shape)


@defines("embedding_renorm")
def _embedding_renorm(x: Any, indices: Any, max_norm: float, norm_type: float) -> Any:
    used = torch.zeros(len(x), dtype=torch.bool, device=x.device).index_fill(
        0, indices.reshape(-1).long(), True
    )
    norms = torch.linalg.vector_norm(x, norm_type, 1, keepdim=True)
    return torch.where(used[:, None] & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x)


@defines("einsum")
def _einsum(equation: str, tensors: Sequence[Any], path: Any) -> Any:
    """One product stays whole. So do several, in any order, unless PyTorch rounds to 16 bits between them."""
    several = len(tensors) > 2 and all(x.dtype in (torch.float32, torch.float64) for x in tensors)
    whole = several or (len(tensors) == 2 and contraction(equation, tuple(x.shape for x in tensors)))
    if whole and not autocasting():
        return NotImplemented
    with under_autocast(aten.einsum.default):
        return aten.einsum.default.decompose(equation, tensors, path=path)
