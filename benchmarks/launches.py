"""Counts what one `compare` in bfloat16 asks of a GPU, under the stand-in for CUDA."""

from functools import partial

import torch
import torch.nn.functional as F

import pybounds as pb
from tests import fake_cuda

WORK = {
    "matmul 2048×1024×2048": (torch.matmul, pb.matmul, [(2048, 1024), (1024, 2048)]),
    "gelu 256×1024": (F.gelu, pb.gelu, [(256, 1024)]),
    "rms_norm 256×1024": (
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        partial(pb.rms_norm, eps=1e-6),
        [(256, 1024), (1024,)],
    ),
}

if __name__ == "__main__":
    print("| Work | Launches | Reads by the host |\n|---|---|---|")
    torch.manual_seed(0)
    for title, (kernel, spec, shapes) in WORK.items():
        with fake_cuda.emulate() as gpu:
            inputs = [torch.randn(shape).bfloat16().cuda() for shape in shapes]
            out = kernel(*(x.float() for x in inputs)).bfloat16()
            gpu.clear()
            pb.assert_close(out, spec(*inputs))
            print(f"| {title} | {gpu.ops.total():,} | {gpu.syncs.total()} |")
