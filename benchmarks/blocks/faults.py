"""A block's kernel with a fault in one of its products, and which of many such kernels one run catches."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks.blocks.models import Block, Tensor
from pybounds.arrays.convert import to_numpy
from pybounds.judge.cases import name_outputs
from pybounds.probes.plan import Planner
from pybounds.probes.probe import run
from pybounds.probes.setup import Setup, set_up
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial

KINDS = ("tf32", "lost-term", "one-lost-term", "float16-partials")
_SPLITS = 4
_DRAWS, _MOVES = 8, 32


@dataclass(frozen=True)
class Fault:
    kind: str
    product: int
    """Counted from 0 in the order of the kernel's work."""
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.kind} in product {self.product + 1}"

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b`, faultily. A lost term is lost in every sum; one lost term, in one sum only."""
        rng = np.random.default_rng([self.seed, self.product])
        row, term, column = map(int, rng.integers([*a.shape, b.shape[1]]))
        if self.kind == "tf32":
            return tf32(a) @ tf32(b)
        if self.kind == "float16-partials":
            parts = [
                (x @ y).half().to(a.dtype) for x, y in zip(a.chunk(_SPLITS, 1), b.chunk(_SPLITS), strict=True)
            ]
            return sum(parts[1:], parts[0])
        short = a.clone()
        short[:, term] = 0
        if self.kind == "lost-term":
            return short @ b
        out = a @ b
        out[row, column] = (short @ b)[row, column]
        return out


def tf32(x: Tensor) -> Tensor:
    """Rounded to nearest, which errs half as much as the truncation that Triton's default does."""
    return ((x.float().contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).to(x.dtype)


class Products:
    """Counts a kernel's products, those of its backward pass too, and gives one of them the fault."""

    def __init__(self, fault: Fault | None) -> None:
        self.fault, self.count = fault, 0

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        self.count += 1
        return self.fault.multiply(a, b) if self.fault and self.fault.product == self.count - 1 else a @ b

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return _Product.apply(self, a, b)

    def conv2d(self, x: Tensor, weight: Tensor) -> Tensor:
        patches = F.unfold(x, 3, padding=1).mT
        out = self.matmul(patches.flatten(0, 1), weight.flatten(1).T)
        return out.view(len(x), -1, len(weight)).mT.reshape(len(x), -1, *x.shape[2:])


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, products: Products, a: Tensor, b: Tensor) -> Tensor:
        context.products, context.factors = products, (a.detach(), b.detach())
        return products.multiply(a, b)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        a, b = context.factors
        return None, context.products.multiply(grad, b.T), context.products.multiply(a.T, grad)


class Stock:
    """PyTorch's own products: the reference, and the correct kernel."""

    matmul = staticmethod(torch.matmul)

    @staticmethod
    def conv2d(x: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(x, weight, padding=1)


@dataclass(frozen=True)
class Problem:
    block: Block
    width: int
    tokens: int = 16

    @property
    def _varying(self) -> list[int]:
        """A batch norm has no gradient for its running statistics."""
        given = self.block.inputs(self.width, self.tokens)
        return [
            at for at, x in enumerate(given) if not any(isinstance(y, pb.Input) for y in given[at : at + 2])
        ]

    def kernel(self, products: Callable[[], Any]) -> Callable[..., Any]:
        def backward(*arrays: Tensor) -> tuple[Tensor, ...]:
            inputs = [x.detach().requires_grad_(at in self._varying) for at, x in enumerate(arrays[:-1])]
            with torch.enable_grad():
                out = self.block.forward(products(), *inputs)
                return torch.autograd.grad(out, [inputs[at] for at in self._varying], arrays[-1])

        return backward if self.block.backward else lambda *arrays: self.block.forward(products(), *arrays)

    def kernel_with(self, fault: Fault | None) -> Callable[..., Any]:
        return self.kernel(lambda: Products(fault) if fault else Stock)

    def arguments(self) -> tuple[Any, list[Any]]:
        """The spec and the inputs, for `probe`."""
        spec = pb.from_torch(lambda *arrays: self.block.forward(Stock, *arrays))
        inputs = list(self.block.inputs(self.width, self.tokens))
        return (
            (pb.vjp(spec, wrt=self._varying), [*inputs, inputs[0]]) if self.block.backward else (spec, inputs)
        )

    def probe(self, fault: Fault | None = None, **options: Any) -> pb.Report:
        kernel = self.kernel_with(fault)
        return pb.probe(
            kernel, *self.arguments(), dtype=self.block.dtype, framework="torch", save=False, **options
        )

    def faults(self, seed: int) -> Iterator[Fault]:
        """One of each kind in each product. One with no effect, as in padding or behind a mask, is moved."""
        generator = torch.Generator().manual_seed(seed)
        shapes = [getattr(x, "shape", x) for x in self.arguments()[1]]
        draws = [[_ordinary(shape, generator) for shape in shapes] for _ in range(_DRAWS)]
        counter = Products(None)
        self.kernel(lambda: counter)(*draws[0])

        def outputs(fault: Fault | None, arrays: list[Tensor]) -> Tensor:
            found = name_outputs(self.kernel(lambda: Products(fault))(*arrays)).values()
            return torch.cat([x.flatten() for x in found])

        def matters(fault: Fault) -> bool:
            return any((outputs(fault, x) - outputs(None, x)).abs().max() > 1e-10 for x in draws)

        kinds = KINDS if self.block.dtype == "float32" else ("lost-term", "one-lost-term")
        # Gradients do not depend on the forward pass's last product.
        products = [at for at in range(counter.count) if matters(Fault("tf32", at))]
        for kind, at in itertools.product(kinds, products):
            moved = (Fault(kind, at, seed + 1000 * attempt) for attempt in range(_MOVES))
            yield next(fault for fault in moved if kind != "one-lost-term" or matters(fault))

    def survey(
        self, seed: int, faults: Sequence[Fault], **options: Any
    ) -> tuple[pb.Report, dict[Fault, str]]:
        """The report on the correct kernel, and the first probe that catches each fault.

        The probes do not depend on the kernel, so one run serves all the faults: each faulty kernel's outputs
        are held to the same intervals. Only probes of ordinary values count.
        """
        caught: dict[Fault, str] = {}

        def review(trial: Trial) -> Trial:
            left = [fault for fault in faults if fault not in caught]
            if left and trial.stimulus.certifies and not trial.stimulus.views:
                parts = trial.report.outputs
                records = [part.records() for part in parts]
                arrays = [_tensor(x, self.block.dtype) for x in trial.stimulus.arrays.values()]
                for fault in left:
                    outs = name_outputs(self.kernel_with(fault)(*arrays)).values()
                    if any(_outside(out, record) for out, record in zip(outs, records, strict=True)):
                        caught[fault] = trial.stimulus.name
            return trial

        setup = set_up(*self.arguments(), dtype=self.block.dtype, framework="torch", seed=seed)
        return run(
            self.kernel(lambda: Stock), setup, name=self.block.name, save=False, review=review, **options
        ), caught


def probes_of_products(setup: Setup) -> Iterator[Stimulus]:
    """The few probes of a run that catch nearly all of these faults."""
    names = ("single-terms", "few-terms", "unit-terms")
    return (each for each in Planner(setup, {}).sharp() if each.name.startswith(names))


def _tensor(array: Any, dtype: str) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32)).to(getattr(torch, dtype))


def _outside(out: Tensor, record: Any) -> bool:
    values = to_numpy(out).astype(np.float64)
    return bool(np.any(np.isfinite(values) & ((values < record.low) | (values > record.high))))


def _ordinary(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    values = torch.randn(shape, generator=generator, dtype=torch.float64)
    return values.abs() if len(shape) == 1 else values / max(shape) ** 0.5
