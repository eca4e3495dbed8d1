"""The early layers of MobileNetV3, frozen, as plain convolutions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.strips import in_strips

STRIDE = 4
SHALLOW, DEEP = 16 + 72, 120
_OVERLAP = 32
_STRIP_PIXELS = 640_000


def _point(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1)


def _depthwise(width: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, side, stride, side // 2, groups=width)


class TextureTrunk(nn.Module):
    """A photo [n, 3, H, W] with white at 1 gives [n, 88, H / 4, W / 4] and [n, 120, H / 8, W / 8].

    They are taken from inside three blocks, where the network is wide, and the deep ones see 33
    pixels around them. Batch norm is folded into the convolutions, so mapping needs no timm.
    """

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.stem = nn.Conv2d(3, 16, 3, 2, 1)
        self.first = nn.ModuleList([_depthwise(16, 3), _point(16, 16)])
        self.blocks: Any = nn.ModuleList(
            nn.ModuleList(
                [_point(inputs, wide), _depthwise(wide, side, stride), _point(wide, outputs)]
            )
            for inputs, wide, side, stride, outputs in [
                (16, 64, 3, 2, 24),
                (24, 72, 3, 1, 24),
                (24, 72, 5, 2, 40),
            ]
        )
        self.last = nn.ModuleList([_point(40, 120), _depthwise(120, 5)])
        self.requires_grad_(False)

    def forward(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        if len(photo) > 1:  # training windows, which are small
            return self._features(photo)
        rows = max(6 * _OVERLAP, _STRIP_PIXELS // photo.shape[-1] // 8 * 8)
        shallow, deep = in_strips(self._features, [photo], rows, _OVERLAP)
        return shallow, deep

    def _features(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        photo = (photo - self.mean).contiguous(memory_format=torch.channels_last)
        stem = functional.hardswish(self.stem(photo), inplace=True)
        hidden = self.first[1](self.first[0](stem).relu_()).add_(stem)
        taps = [functional.avg_pool2d(stem, 2)]
        for index, (expand, depthwise, reduce) in enumerate(self.blocks):
            wide = depthwise(expand(hidden).relu_()).relu_()
            if index == 1:
                taps.append(wide)
                hidden = reduce(wide).add_(hidden)
            else:
                hidden = reduce(wide)
        return torch.cat(taps, dim=1), self.last[1](self.last[0](hidden).relu_()).relu_()
