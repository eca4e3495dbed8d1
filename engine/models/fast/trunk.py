"""The first half of MobileNetV3, frozen, as plain convolutions. Mapping needs no timm."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

from ..layers.pooling import halved
from ..layers.strips import in_strips

Weights = Mapping[str, Tensor]

WIDTHS = (16 + 72, 120, 200)  # of each stage's features
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NORM_EPSILON = 1e-5
# For each stage, in rows of its input: what an output can see, and what fits a CPU's cache.
_OVERLAPS, _STRIP_ROWS = (12, 8, 6), (256, 192, 192)


class _Shape(NamedTuple):
    name: str  # in the published weights
    inputs: int
    wide: int
    outputs: int
    kernel: int
    stride: int = 1
    hard_swish: bool = False


_STAGES = (
    (
        _Shape("blocks.1.0", inputs=16, wide=64, outputs=24, kernel=3, stride=2),
        _Shape("blocks.1.1", inputs=24, wide=72, outputs=24, kernel=3),
    ),
    (
        _Shape("blocks.2.0", inputs=24, wide=72, outputs=40, kernel=5, stride=2),
        _Shape("blocks.2.1", inputs=40, wide=120, outputs=40, kernel=5),
    ),
    (
        _Shape("blocks.2.2", inputs=40, wide=120, outputs=40, kernel=5),
        _Shape("blocks.3.0", inputs=40, wide=240, outputs=80, kernel=3, stride=2, hard_swish=True),
        _Shape("blocks.3.1", inputs=80, wide=200, outputs=80, kernel=3, hard_swish=True),
    ),
)


class _InvertedResidual(nn.Module):
    def __init__(self, shape: _Shape) -> None:
        super().__init__()
        self.shape = shape
        wide, kernel = shape.wide, shape.kernel
        self.expand = nn.Conv2d(shape.inputs, wide, 1)
        self.depthwise = nn.Conv2d(wide, wide, kernel, shape.stride, kernel // 2, groups=wide)
        self.project = nn.Conv2d(wide, shape.outputs, 1)
        self.activate = (nn.Hardswish if shape.hard_swish else nn.ReLU)(inplace=True)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The wide features inside the block, and its output."""
        wide = self.activate(self.depthwise(self.activate(self.expand(hidden))))
        output = self.project(wide)
        return wide, output.add_(hidden) if self.shape.stride == 1 else output

    def load_pretrained(self, weights: Weights) -> None:
        name = self.shape.name
        _load(self.expand, weights, f"{name}.conv_pw", f"{name}.bn1")
        _load(self.depthwise, weights, f"{name}.conv_dw", f"{name}.bn2")
        _load(self.project, weights, f"{name}.conv_pwl", f"{name}.bn3")
        if f"{name}.se.conv_reduce.weight" in weights:
            self.project.weight *= _typical_gate(weights, name)


class Trunk(nn.Module):
    """A photo [n, 3, H, W] with white at 1 gives features at strides 4, 8 and 16."""

    mean: Tensor

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN)[:, None, None])
        self.stem = nn.Conv2d(3, 16, 3, 2, 1)
        self.depthwise, self.project = nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.Conv2d(16, 16, 1)
        self.stages: Any = nn.ModuleList(
            nn.ModuleList(map(_InvertedResidual, shapes)) for shapes in _STAGES[:stages]
        )
        self.requires_grad_(False)

    def forward(self, photo: Tensor) -> list[Tensor]:
        features, hidden = [], photo
        for index in range(len(self.stages)):
            stage = partial(self._stage, index)
            wide, hidden = in_strips(stage, [hidden], _STRIP_ROWS[index], _OVERLAPS[index])
            features.append(wide)
        return features

    def _stage(self, index: int, hidden: Tensor) -> tuple[Tensor, Tensor]:
        # A strided convolution centres its output on the first of its two rows and columns.
        # Moving the input by one keeps each feature near the middle of the ground it stands for.
        hidden = functional.pad(hidden - self.mean if index == 0 else hidden, (-1, 1, -1, 1))
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        if index == 0:
            stem = functional.hardswish(self.stem(hidden), inplace=True)
            hidden = self.project(self.depthwise(stem).relu_()).add_(stem)
        for block in self.stages[index]:
            wide, hidden = block(hidden)
        return torch.cat([halved(stem), wide], dim=1) if index == 0 else wide, hidden

    def load_pretrained(self, weights: Weights) -> None:
        _load(self.stem, weights, "conv_stem", "bn1")
        self.stem.weight /= torch.tensor(_IMAGENET_STD)[:, None, None]
        _load(self.depthwise, weights, "blocks.0.0.conv_dw", "blocks.0.0.bn1")
        _load(self.project, weights, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
        for stage in self.stages:
            for block in stage:
                block.load_pretrained(weights)


def _load(layer: nn.Conv2d, weights: Weights, convolution: str, norm: str) -> None:
    """Fold a batch norm into the convolution before it."""
    mean, variance, gain, shift = (
        weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
    )
    weight, bias = fuse_conv_bn_weights(
        weights[f"{convolution}.weight"], None, mean, variance, _NORM_EPSILON, gain, shift
    )
    layer.load_state_dict({"weight": weight, "bias": bias})


def _typical_gate(weights: Weights, block: str) -> Tensor:
    """Squeeze-excite averages over the whole input, which would make seams between tiles.

    It becomes the constant that it gives for the average input that its batch norm describes.
    """

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{block}.{name}.weight"], weights[f"{block}.{name}.bias"]

    gain, shift = layer("bn2")
    normal = torch.special.ndtri(torch.linspace(0.005, 0.995, 100))[:, None]
    typical = (shift + gain * normal).relu().mean(dim=0)[None, :, None, None]
    squeezed = functional.conv2d(typical, *layer("se.conv_reduce")).relu()
    return functional.hardsigmoid(functional.conv2d(squeezed, *layer("se.conv_expand")))
