"""References as people write them."""

import torch
import torch.nn.functional as F
from torch import nn


class SwiGLU(nn.Module):
    def __init__(self, width=16, hidden=32):
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class ResidualNorm(nn.Module):
    """As Llama writes it: the norm in float32, and a rounding before the weight."""

    def __init__(self, width=64):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(width) / 4)

    def forward(self, x, residual):
        x = x + residual
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Classifier(nn.Module):
    def __init__(self, width=32, classes=40):
        super().__init__()
        self.head = nn.Linear(width, classes)

    def forward(self, x, target):
        return F.cross_entropy(self.head(x).flatten(0, 1), target.view(-1))


def convolution_stage(channels=4):
    norm = nn.BatchNorm2d(channels)
    for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        statistic.data += torch.rand(channels) / 2
    return nn.Sequential(
        nn.Conv2d(3, channels, 3, padding=1), norm, nn.ReLU(inplace=True), nn.MaxPool2d(2)
    ).eval()


class DecoderBlock(nn.Module):
    """RMSNorm, rotary attention with grouped queries, and a SwiGLU MLP."""

    def __init__(self, heads=4, shared=2, dim=8):
        super().__init__()
        width, self.sizes, self.dim = heads * dim, (heads, shared, shared), dim
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.project, self.merge = nn.Linear(width, sum(self.sizes) * dim), nn.Linear(width, width)
        self.mlp = SwiGLU(width, 2 * width)

    def rotate(self, x):
        angles = torch.outer(torch.arange(x.shape[-2]), 1e4 ** -(torch.arange(0, self.dim, 2) / self.dim))
        cos, sin = (table.repeat(1, 2).to(x.dtype) for table in (angles.cos(), angles.sin()))
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    def forward(self, x):
        q, k, v = (
            self.project(self.first_norm(x))
            .unflatten(-1, (-1, self.dim))
            .transpose(1, 2)
            .split(self.sizes, 1)
        )
        mixed = F.scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))
