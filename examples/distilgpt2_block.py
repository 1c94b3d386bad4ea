"""Checks every kernel of one block of distilgpt2, on its real weights and activations.

pip install transformers
python examples/distilgpt2_block.py [--dtype bfloat16] [--device cuda] [--backward]
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pybounds as pb

MODEL = "distilbert/distilgpt2"
TEXT = "Floating-point addition is not associative, so two correct kernels seldom agree to the last bit."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--block", type=int, default=2, choices=range(6))
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backward", action="store_true", help="also check each kernel's gradients")
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=options.dtype).to(options.device).eval()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids.to(options.device)
    block, seen = model.transformer.h[options.block], []
    with block.register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0], output])):
        loss = model(tokens, labels=tokens).loss
    hidden, output = seen
    grad = torch.autograd.grad(loss, output)[0] if options.backward else None

    report = pb.compare_layers(block, hidden, grad=grad)
    for name, layer in report.outputs.items():
        print(f"{name:<45} {layer.verdict:<9} {layer.certified_share:7.1%} certified")
    for layer in report.outputs.values():
        if not layer:
            print(layer)
    print(f"{report.verdict}: {len(report.outputs)} kernels")
    return 0 if report else 1


if __name__ == "__main__":
    sys.exit(main())
