"""The blocks. Each takes `products`, through which a kernel makes its matrix products and convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

import pybounds as pb

Tensor = torch.Tensor
HEADS = 4


@dataclass(frozen=True)
class Block:
    name: str
    forward: Callable[..., Tensor]
    inputs: Callable[[int, int], Sequence[Any]]
    """From the width and the number of tokens."""
    dtype: str = "float32"
    backward: bool = False


def _attend(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    heads = (x.reshape(1, len(x), HEADS, -1).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, is_causal=causal).transpose(1, 2).reshape(q.shape)


def decoder(products: Any, x: Tensor, *weights: Tensor) -> Tensor:
    """Llama's block without its rotations: seven weights for each in the stack."""
    for at in range(0, len(weights), 7):
        *projections, out, gate, up, down = weights[at : at + 7]
        h = F.rms_norm(x, x.shape[-1:], None, 1e-6)
        x = x + products.matmul(_attend(*(products.matmul(h, w) for w in projections), causal=True), out)
        h = F.rms_norm(x, x.shape[-1:], None, 1e-6)
        x = x + products.matmul(F.silu(products.matmul(h, gate)) * products.matmul(h, up), down)
    return x


def _decoder_inputs(width: int, tokens: int, depth: int = 1) -> list[Any]:
    weights = [*[(width, width)] * 4, (width, 2 * width), (width, 2 * width), (2 * width, width)]
    return [(tokens, width), *weights * depth]


def residual(products: Any, x: Tensor, *parameters: Tensor) -> Tensor:
    """ResNet's basic block, with its batch norms as at inference."""
    h = x
    for at in (0, 5):
        weight, mean, variance, gain, bias = parameters[at : at + 5]
        h = F.batch_norm(products.conv2d(h, weight), mean, variance, gain, bias)
        h = F.relu(h + x if at else h)
    return h


def _residual_inputs(width: int, tokens: int) -> list[Any]:
    channels = width // 4
    norm = [(channels,), pb.Input((channels,), range=(0.25, 4)), (channels,), (channels,)]
    return [(2, channels, tokens // 2, tokens // 2), *[(channels, channels, 3, 3), *norm] * 2]


def vision(products: Any, x: Tensor, *parameters: Tensor) -> Tensor:
    """ViT's block: layer norms, biases, one product for q, k and v, no mask, and GELU."""

    def linear(h: Tensor, at: int) -> Tensor:
        return products.matmul(h, parameters[at].T) + parameters[at + 1]

    h = linear(F.layer_norm(x, x.shape[-1:], *parameters[8:10]), 0)
    x = x + linear(_attend(*h.chunk(3, -1), causal=False), 2)
    return x + linear(F.gelu(linear(F.layer_norm(x, x.shape[-1:], *parameters[10:]), 4)), 6)


def _vision_inputs(width: int, tokens: int) -> list[Any]:
    layers = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    return [(tokens, width), *(shape for w in layers for shape in (w, w[:1])), *[(width,)] * 4]


def encoder(products: Any, x: Tensor, *weights: Tensor) -> Tensor:
    """The first Transformer's block: norms after the sums, ReLU, and attention written out."""
    q, k, v = (products.matmul(x, w).view(len(x), HEADS, -1).transpose(0, 1) for w in weights[:3])
    attended = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v
    x = F.layer_norm(x + products.matmul(attended.transpose(0, 1).reshape(x.shape), weights[3]), x.shape[-1:])
    return F.layer_norm(x + products.matmul(products.matmul(x, weights[4]).relu(), weights[5]), x.shape[-1:])


def _encoder_inputs(width: int, tokens: int) -> list[Any]:
    return [(tokens, width), *[(width, width)] * 4, (width, 2 * width), (2 * width, width)]


def perceptron(products: Any, x: Tensor, *parameters: Tensor) -> Tensor:
    """Four layers with no residual connection, each with another activation."""
    for at, activation in enumerate((torch.tanh, torch.relu, torch.sigmoid, lambda h: h.log_softmax(-1))):
        x = activation(products.matmul(x, parameters[2 * at]) + parameters[2 * at + 1])
    return x


def _perceptron_inputs(width: int, tokens: int) -> list[Any]:
    layers = [(width, 2 * width), (2 * width, width), (width, width), (width, width // 2)]
    return [(tokens, width), *(shape for w in layers for shape in (w, w[1:]))]


BLOCKS = [
    Block("decoder", decoder, _decoder_inputs),
    Block("decoder-bfloat16", decoder, _decoder_inputs, dtype="bfloat16"),
    Block("decoder-backward", decoder, _decoder_inputs, backward=True),
    Block("decoder-stack", decoder, lambda width, tokens: _decoder_inputs(width, tokens, 4)),
    Block("residual", residual, _residual_inputs),
    Block("residual-bfloat16", residual, _residual_inputs, dtype="bfloat16"),
    Block("residual-backward", residual, _residual_inputs, backward=True),
    Block("vision", vision, _vision_inputs),
    Block("encoder", encoder, _encoder_inputs),
    Block("perceptron", perceptron, _perceptron_inputs),
]
