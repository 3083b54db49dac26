"""The models of configs/fusion*.yaml. They need torch alone."""

import torch
from torch import nn
from torch.nn import functional


class Bottleneck(nn.Module):
    """Widens, filters each channel on its own, and narrows again."""

    def __init__(self, width, out, stride):
        super().__init__()
        wide = 4 * width
        self.expand = convolution(width, wide, 1)
        self.depthwise = convolution(wide, wide, 3, stride, groups=wide)
        self.project = convolution(wide, out, 1)[:2]
        self.residual = stride == 1 and width == out

    def forward(self, x):
        y = self.project(self.depthwise(self.expand(x)))
        return x + y if self.residual else y


def convolution(width, out, size, stride=1, groups=1):
    filters = nn.Conv2d(width, out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(filters, nn.BatchNorm2d(out), nn.ReLU6())


class ConvNet(nn.Module):
    def __init__(self, classes=100):
        super().__init__()
        self.stem = convolution(3, 32, 3, stride=2)
        self.pool = nn.MaxPool2d(2)
        self.stage1 = nn.Sequential(Bottleneck(32, 48, 2), *(Bottleneck(48, 48, 1) for _ in range(3)))
        self.stage2 = nn.Sequential(Bottleneck(48, 96, 2), *(Bottleneck(96, 96, 1) for _ in range(4)))
        self.head = nn.Linear(96, classes)

    def forward(self, images):
        return self.head(self.stage2(self.stage1(self.pool(self.stem(images)))).mean((2, 3)))


class Attention(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.heads, self.fused = width // 64, fused
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x, future):
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, 64)).permute(2, 0, 3, 1, 4).unbind()
        if self.fused:
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            scores = (query @ key.transpose(-1, -2) / 8).masked_fill(future, -torch.inf)
            mixed = scores.softmax(-1) @ value
        return self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width, fused_attention):
        super().__init__()
        self.attention_norm = nn.RMSNorm(width)
        self.attention = Attention(width, fused_attention)
        self.mlp_norm = nn.RMSNorm(width)
        self.gate = nn.Linear(width, 3 * width, bias=False)
        self.up = nn.Linear(width, 3 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x, future):
        x = x + self.attention(self.attention_norm(x), future)
        y = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self, layers, width, length, fused_attention):
        super().__init__()
        self.embed = nn.Embedding(8000, width)
        self.layers = nn.ModuleList(Layer(width, fused_attention) for _ in range(layers))
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, 8000, bias=False)
        self.register_buffer("future", torch.ones(length, length, dtype=torch.bool).triu(1))

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, self.future)
        return self.head(self.norm(x))


def decoder(layers=12, width=768, length=1024, fused_attention=True):
    """The model with its example input. Without `fused_attention` the scores go through memory."""
    return Decoder(layers, width, length, fused_attention), torch.zeros(1, length, dtype=torch.int64)
