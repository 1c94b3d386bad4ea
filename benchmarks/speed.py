"""Times `compare` beside a float64 reference and `torch.testing.assert_close`, in one run.

python -m benchmarks.speed [NAME…]     ratios, at the usual size and at ten times the work
python -m benchmarks.speed --memory    the peak beyond the inputs and the output
"""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import click
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.arrays.nested import map_leaves


@dataclass(frozen=True)
class Work:
    title: str
    shapes: list[tuple[int, ...]]
    """Ten times the first size of the first input is ten times the work."""
    kernel: Callable
    spec: Callable
    target: float | None = None
    batched: tuple[int, ...] = (0,)
    """The inputs that share that first size."""
    dtype: torch.dtype = torch.float32
    probed: bool = False
    """Times a whole `probe` in place of one `compare`."""

    def inputs(self, scale: int = 1, device: str = "cpu") -> list[torch.Tensor]:
        torch.manual_seed(0)
        shapes = [(s[0] * scale, *s[1:]) if at in self.batched else s for at, s in enumerate(self.shapes)]
        return [torch.randn(shape, dtype=self.dtype, device=device) for shape in shapes]


def product(title: str, m: int, k: int, n: int, target: float, **more) -> Work:
    return Work(title, [(m, k), (k, n) if n else (k,)], torch.matmul, pb.matmul, target, **more)


def attention(title: str, shape: tuple[int, ...], target: float | None = None) -> Work:
    return Work(title, [shape] * 3, F.scaled_dot_product_attention, pb.attention, target, batched=(0, 1, 2))


def softmax(title: str, shape: tuple[int, ...], target: float | None = None) -> Work:
    return Work(title, [shape], lambda x: x.softmax(-1), pb.softmax, target)


def layer_norm(rows: int, width: int, target: float) -> Work:
    return Work(
        f"layer_norm {rows}×{width}",
        [(rows, width), (width,), (width,)],
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
        partial(pb.layer_norm, eps=1e-5),
        target,
    )


def causal(heads: int, target: float) -> Work:
    return replace(
        attention(f"causal attention {heads}×1024×64", (1, heads, 1024, 64), target),
        kernel=partial(F.scaled_dot_product_attention, is_causal=True),
        spec=partial(pb.attention, causal=True),
    )


def backward(work: Work) -> Work:
    """Of a kernel whose output has the shape of its first input."""

    def gradients(*arrays: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = [x.detach().requires_grad_() for x in arrays[:-1]]
        return torch.autograd.grad(work.kernel(*inputs), inputs, arrays[-1])

    shapes, batched = [*work.shapes, work.shapes[0]], (*work.batched, len(work.shapes))
    return Work(f"{work.title}, backward", shapes, gradients, pb.vjp(work.spec), work.target, batched)


TIMED = {
    "matmul": product("matmul 2048×2048×2048", 2048, 2048, 2048, 0.9),
    "shallow": product("matmul 4096×4096, K = 128", 4096, 128, 4096, 0.6),
    "vector": product("matrix-vector 4096×4096", 4096, 4096, 0, 1.5),
    "conv": Work(
        "conv2d 8×64×56×56, 3×3",
        [(8, 64, 56, 56), (64, 64, 3, 3)],
        lambda x, w: F.conv2d(x, w, padding=1),
        lambda x, w: pb.conv2d(x, w, padding=1),
        1.5,
    ),
    "attention": attention("attention 8×1024×64, fused baseline", (1, 8, 1024, 64), 1.5),
    "attention-unfused": Work(
        "the same, beside softmax(QKᵀ)V written out",
        [(1, 8, 1024, 64)] * 3,
        lambda q, k, v: (q @ k.mT / 8).softmax(-1) @ v,
        pb.attention,
        1.5,
        batched=(0, 1, 2),
    ),
    "softmax": softmax("softmax 4096×4096", (4096, 4096), 1.0),
    "rms_norm": Work(
        "rms_norm 4096×4096",
        [(4096, 4096), (4096,)],
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        lambda x, w: pb.rms_norm(x, w, eps=1e-6),
        1.0,
    ),
    "conv-gradient": Work(
        "conv2d_grad_input 8×64×56×56, 3×3",
        [(8, 64, 56, 56), (64, 64, 3, 3)],
        lambda grad, w: F.conv_transpose2d(grad, w, padding=1),
        lambda grad, w: pb.conv2d_grad_input(grad, w, input_shape=grad.shape, padding=1),
    ),
    "gelu": Work("gelu 1024×4096", [(1024, 4096)], F.gelu, pb.gelu, 1.0),
    "swiglu": Work(
        "silu(a)·b 1024×4096",
        [(1024, 4096)] * 2,
        lambda a, b: F.silu(a) * b,
        lambda a, b: pb.silu(a) * b,
        1.0,
        batched=(0, 1),
    ),
    "layer_norm": layer_norm(2048, 4096, 0.8),
    "layer_norm-backward": backward(layer_norm(1024, 4096, 2)),
    "causal": causal(8, 2),
    "causal-backward": backward(causal(4, 6)),
    "small-matmul": product("matmul 32×32×32", 32, 32, 32, 10),
    "small-layer_norm": layer_norm(8, 256, 20),
    "probe": product("a whole probe of matmul 1024×1024×1024", 1024, 1024, 1024, 60, probed=True),
}
ON_GPU = product("matmul 8192×8192×8192, bfloat16, GPU", 8192, 8192, 8192, 1.3, dtype=torch.bfloat16)
LARGE = [
    softmax("softmax 8192×32000", (8192, 32000)),
    attention("attention at length 16384", (1, 1, 16384, 64)),
    product("matmul 8192×512×32000", 8192, 512, 32000, 0),
]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def time_row(work: Work, repeats: int, scaling: bool, device: str = "cpu") -> str:
    inputs = work.inputs(device=device)
    out = work.kernel(*inputs)

    def baseline() -> None:
        # The tolerance passes, so that no failure message is built.
        exact = work.kernel(*(x.double() for x in inputs))
        torch.testing.assert_close(map_leaves(torch.Tensor.double, out), exact, rtol=1, atol=1)

    def check() -> None:
        if work.probed:
            pb.probe(work.kernel, work.spec, work.shapes, framework="torch", save=False).assert_pass()
        else:
            pb.compare(out, work.spec(*inputs)).assert_no_mismatch()

    times = [(seconds(baseline), seconds(check)) for _ in range(2 if work.probed else repeats)]
    theirs, ours = map(min, zip(*times, strict=True))
    growth = "-"
    if scaling and device == "cpu" and not work.probed:
        inputs = work.inputs(10)
        out = work.kernel(*inputs)
        growth = f"{min(seconds(check), seconds(check)) / ours:.1f}"
    cells = (
        work.title,
        f"{theirs * 1e3:.4g}",
        f"{ours * 1e3:.4g}",
        f"{ours / theirs:.2f}",
        work.target or "-",
        growth,
    )
    return f"| {' | '.join(map(str, cells))} |"


def memory_row(work: Work) -> str:
    inputs = work.inputs()
    out = work.kernel(*inputs)
    tracemalloc.start()  # It sees NumPy's arrays, which are all that the checker allocates here.
    pb.compare(out, work.spec(*inputs)).assert_no_mismatch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"| {work.title} | {peak / 2**20:.0f} |"


def start_up(*words: str) -> float:
    return min(
        seconds(lambda: subprocess.run([sys.executable, *words], capture_output=True, check=True))
        for _ in range(5)
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*TIMED, "gpu"]))
@click.option("--repeats", default=7, help="The least of this many times is taken.")
@click.option("--scaling/--no-scaling", default=True)
@click.option("--memory", is_flag=True)
def main(names: tuple[str, ...], repeats: int, scaling: bool, memory: bool) -> None:
    if memory:
        click.echo("| Work | Peak, MiB |\n|---|---|")
        for work in LARGE:
            click.echo(memory_row(work))
        return
    click.echo(
        "| Work | Baseline, ms | `compare`, ms | Ratio | Target | Time at 10× the work |\n" + "|---" * 6 + "|"
    )
    for name in names or TIMED:
        work, device = (ON_GPU, "cuda") if name == "gpu" else (TIMED[name], "cpu")
        click.echo(time_row(work, repeats, scaling, device))
    if names:
        return
    click.echo(f"\nimport pybounds: {start_up('-c', 'import pybounds'):.2f} s")
    click.echo(f"pybounds --help: {start_up('-m', 'pybounds', '--help'):.2f} s")


if __name__ == "__main__":
    main()
