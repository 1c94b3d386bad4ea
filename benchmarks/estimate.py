"""What `compare` says of slightly wrong linear layers at K = 8192: `python -m benchmarks.estimate`."""

import time
from collections import Counter

import click
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.judge.compare import judge

EPILOGUES = {
    "none": lambda y: y,
    "scale, relu": lambda y: (y * 2).relu(),
    "gelu": F.gelu,
    "sigmoid": torch.sigmoid,
    "silu, tanh": lambda y: F.silu(y).tanh(),
    "sigmoid, residual": lambda y: y.sigmoid() * 2 + y,
    "leaky relu": lambda y: F.leaky_relu(y * 2, 0.1),
    "clamp": lambda y: y.clamp(-0.5, 0.5) / 2,
    "softplus": F.softplus,
    "softmax": lambda y: y.softmax(-1),
    "log_softmax": lambda y: y.log_softmax(-1),
    "layer_norm": lambda y: F.layer_norm(y, y.shape[-1:]),
    "rms_norm, gelu": lambda y: F.gelu(F.rms_norm(y, y.shape[-1:], None, 1e-6)),
    "group_norm, hardtanh": lambda y: F.hardtanh(F.group_norm(y, 8)),
    "max": lambda y: y.amax(1),
    "max_pool": lambda y: y.unflatten(1, (-1, 4)).amax(2),
    "relu, mean": lambda y: y.relu().mean(1),
    "relu, cumsum": lambda y: y.relu().cumsum(1),
    "logsumexp": lambda y: y.logsumexp(1),
    "sigmoid, sum": lambda y: y.sigmoid().sum(1),
}


def tf32(x, *, nearest):
    return ((x.contiguous().view(torch.int32) + 0x1000 * nearest) & ~0x1FFF).view(torch.float32)


def outputs(epilogue, x, w, b):
    narrow = (t.bfloat16() for t in (x, w, b))
    return {
        "correct": epilogue(F.linear(x, w, b)),
        "1% off": epilogue(F.linear(x, w, b)) * 1.01,
        "bfloat16": epilogue(F.linear(*narrow)).float(),
        "TF32, cut": epilogue(F.linear(tf32(x, nearest=False), tf32(w, nearest=False), b)),
        "TF32, rounded": epilogue(F.linear(tf32(x, nearest=True), tf32(w, nearest=True), b)),
    }


def _seconds(out, spec, estimate):
    start = time.process_time()
    pb.compare(out, spec, estimate=estimate)
    return time.process_time() - start


@click.command()
@click.option("--rows", default=16)
@click.option("--columns", default=128)
def main(rows: int, columns: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    length, withheld, seconds = 8192, Counter(), Counter()
    x, w, b = (
        torch.rand(rows, length),
        *((torch.rand(s) * 2 - 1) / length**0.5 for s in [(columns, length), columns]),
    )
    for epilogue in EPILOGUES.values():
        spec = pb.from_torch(lambda x, w, b, epilogue=epilogue: epilogue(F.linear(x, w, b)))(x, w, b)
        exact = epilogue(F.linear(x.double(), w.double(), b.double())).float()
        for kind, out in outputs(epilogue, x, w, b).items():
            passes = [
                bool(judge(out, spec, pb.Arithmetic(), estimate=each, explain=False))
                for each in (True, False)
            ]
            withheld.update(
                (kind, at)
                for at, passed in enumerate([*passes, torch.allclose(out, exact, 1e-4, 1e-4)])
                if not passed
            )
            for estimate in (True, False) if kind == "correct" else ():
                seconds[estimate] += min(_seconds(out, spec, estimate) for _ in range(2))
    click.echo(f"Of {len(EPILOGUES)} outputs, those that do not pass.\n")
    click.echo("| Output | `compare` | with `estimate=False` | `allclose` at 1e-4 |\n|---|---|---|---|")
    for kind in outputs(torch.abs, x[:1], w[:1], b[:1]):
        click.echo(f"| {kind} | {' | '.join(str(withheld[kind, at]) for at in range(3))} |")
    click.echo(
        "\nOn correct outputs, the estimate makes compare take "
        f"{seconds[True] / seconds[False]:.2f} times as long."
    )


if __name__ == "__main__":
    main()
