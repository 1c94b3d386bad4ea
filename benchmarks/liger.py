"""liger-kernel's Triton kernels against the modules of transformers and torch that they replace.

    python -m benchmarks.liger [--dtype float16] [--verbose] [NAME ...]

Each is one call of `opcheck`, forward and backward.
"""

import argparse
import time
from functools import partial
from types import SimpleNamespace

from benchmarks.interpreter import liger_on_the_cpu, quicker

# isort: split
import liger_kernel.transformers as liger
import torch
from liger_kernel.transformers import rms_norm
from liger_kernel.transformers.experimental.embedding import LigerEmbedding
from liger_kernel.transformers.group_norm import LigerGroupNorm
from torch import nn
from transformers.activations import ReLUSquaredActivation
from transformers.models.gemma.modeling_gemma import GemmaMLP, GemmaRMSNorm
from transformers.models.llama import modeling_llama as llama
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm
from transformers.models.phi3.modeling_phi3 import Phi3MLP

import pybounds as pb

ROWS, WIDTH = 3, 24


def mlp(kernel, reference, activation):
    config = SimpleNamespace(hidden_size=8, intermediate_size=12, hidden_act=activation, mlp_bias=False)
    return kernel(config), reference(config), [(ROWS, 8)]


def rope():
    """liger reads half of each table and overwrites q and k, so those are declared."""
    config = llama.LlamaConfig(hidden_size=24, num_attention_heads=3, head_dim=8)
    tables = llama.LlamaRotaryEmbedding(config)(torch.zeros(1), torch.arange(1, 3)[None])
    fixed = [pb.Input(table.shape, value=table.half().float()) for table in tables]
    heads = [pb.Input((1, count, 2, 8), role="scratch") for count in (3, 1)]
    return liger.liger_rotary_pos_emb, llama.apply_rotary_pos_emb, [*heads, *fixed]


def cross_entropy(**options):
    """liger stores the gradient over the logits, so that is declared."""
    logits = pb.Input((4, WIDTH), role="scratch")
    targets = torch.tensor([5, -100, WIDTH - 1, 0])
    return liger.LigerCrossEntropyLoss(**options), nn.CrossEntropyLoss(**options), [logits, targets]


def linear_cross_entropy():
    def reference(weight, x, target):
        return nn.functional.cross_entropy(nn.functional.linear(x, weight), target)

    return liger.LigerFusedLinearCrossEntropyLoss(), reference, [(12, 8), (2, 8), torch.tensor([11, 2])]


def kl_div():
    options = {"reduction": "batchmean", "log_target": True}
    targets = pb.Input((ROWS, WIDTH), value=torch.randn(ROWS, WIDTH).log_softmax(-1).half().float())
    return liger.LigerKLDIVLoss(**options), nn.KLDivLoss(**options), [(ROWS, WIDTH), targets]


ROW = [(ROWS, WIDTH)]

# Each gives the kernel, the reference and the arguments, where a shape stands for a random tensor.
CASES = {
    "rms_norm": lambda: (liger.LigerRMSNorm(WIDTH), llama.LlamaRMSNorm(WIDTH), ROW),
    "rms_norm_gemma": lambda: (rms_norm.LigerRMSNormForGemma(WIDTH), GemmaRMSNorm(WIDTH), ROW),
    "rms_norm_olmo2": lambda: (rms_norm.LigerRMSNormForOlmo2(WIDTH), Olmo2RMSNorm(WIDTH), ROW),
    "layer_norm": lambda: (liger.LigerLayerNorm(WIDTH, 1e-5), nn.LayerNorm(WIDTH), ROW),
    "group_norm": lambda: (LigerGroupNorm(4, 2, 1e-5), nn.GroupNorm(2, 4), [(2, 4, 6)]),
    "softmax": lambda: (liger.LigerSoftmax(), nn.Softmax(-1), ROW),
    "relu_squared": lambda: (liger.LigerReLUSquared(), ReLUSquaredActivation(), ROW),
    "swiglu": partial(mlp, liger.LigerSwiGLUMLP, llama.LlamaMLP, "silu"),
    "swiglu_phi3": partial(mlp, liger.LigerPhi3SwiGLUMLP, Phi3MLP, "silu"),
    "geglu": partial(mlp, liger.LigerGEGLUMLP, GemmaMLP, "gelu_pytorch_tanh"),
    "rope": rope,
    "embedding": lambda: (LigerEmbedding(7, 12), nn.Embedding(7, 12), [torch.tensor([[6, 0, 3, 6]])]),
    "cross_entropy": cross_entropy,
    "cross_entropy_smoothed": partial(cross_entropy, label_smoothing=0.125),
    "linear_cross_entropy": linear_cross_entropy,
    "kl_div": kl_div,
}


def build(name, dtype=torch.float32):
    torch.manual_seed(0)
    kernel, reference, args = CASES[name]()

    def argument(x):
        if isinstance(x, pb.Input):
            return pb.Input(x.shape, dtype, value=x.value, role=x.role)
        return torch.randn(x, dtype=dtype) if isinstance(x, tuple) else x

    kernel, reference = (x.to(dtype) if isinstance(x, nn.Module) else x for x in (kernel, reference))
    return kernel, reference, [argument(x) for x in args]


def check(name, dtype=torch.float32, **options):
    with liger_on_the_cpu(), quicker():
        return pb.opcheck(*build(name, dtype), backward=True, math="fast", raise_exception=False, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CASES)
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--verbose", action="store_true", help="Show the whole report of a pass too.")
    options = parser.parse_args()
    for name in options.names:
        start = time.process_time()
        report = check(name, getattr(torch, options.dtype), keep_going=True, save=False)
        seconds = time.process_time() - start
        print(f"{name:24} {report.verdict:10} {len(report.probes):4} probes {seconds:5.1f} s")
        if options.verbose or not report:
            print(report, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
