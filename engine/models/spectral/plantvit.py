"""PlantViT: an involution extractor, a fusion integrator and a LightViT."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...geo.sensor import Sensor
from .base import SpectralNetwork, SpectralPredictor, convolution
from .lightvit import LightViT

WINDOW = 16  # as published
GROUPS = 4  # of channels, each with kernels of its own


@dataclass(frozen=True, kw_only=True)
class Config:
    paper: bool
    components: int
    clamped: bool  # whether outliers among them are cut off
    batch_norm: bool  # in the extractor, where the paper has none
    extracted: int  # channels from the involution extractor
    fused: int  # channels from the integrator
    width: int  # of the transformer's first stage
    heads: int
    depth: int  # blocks in a stage


def _plain_convolution(inputs: int, outputs: int, side: int) -> nn.Module:
    """Equations 1 and 4: ReLU(W x + b)."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, padding=side // 2), nn.ReLU())


class Involution(nn.Module):
    """Equations 2, 3, 5 and 6: Y = K * X, with K = G(ReLU(F(guide))).

    K is a 3 x 3 kernel for each pixel and each group of channels.
    """

    def __init__(self, guide: int) -> None:
        super().__init__()
        self.kernels = nn.Sequential(
            nn.Conv2d(guide, guide // 4, 1), nn.ReLU(), nn.Conv2d(guide // 4, 9 * GROUPS, 1)
        )

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        height, width = features.shape[-2:]
        kernels = self.kernels(guide).permute(0, 2, 3, 1).unflatten(-1, (9, 1, GROUPS)).unbind(3)
        # Channel c is in group c mod 4, so each product runs along contiguous memory.
        padded = (
            functional.pad(features, (1, 1, 1, 1)).permute(0, 2, 3, 1).unflatten(-1, (-1, GROUPS))
        )
        taps = (padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3))
        products = [kernel * tap for kernel, tap in zip(kernels, taps, strict=True)]
        return sum(products[1:], products[0]).flatten(-2).permute(0, 3, 1, 2)


class Integrator(nn.Module):
    """MFI, equations 7 to 9: the sum of softmax(lambda)_i * ReLU(BN(W_i X_i))."""

    def __init__(self, width: int, fused: int, sources: int) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(convolution(width, fused, 1) for _ in range(sources))
        self.shares = nn.Parameter(torch.zeros(sources)) if sources > 1 else None

    def forward(self, sources: list[Tensor]) -> Tensor:
        reduced = [reduce(source) for reduce, source in zip(self.reduce, sources, strict=True)]
        if self.shares is None:
            return reduced[0]
        first, second = self.shares.softmax(dim=0)
        return first * reduced[0] + second * reduced[1]


class PlantViT(SpectralNetwork):
    window = WINDOW

    def __init__(self, config: Config, sensor: Sensor, components: int, class_count: int) -> None:
        super().__init__(config, sensor, components, class_count)
        width = config.extracted
        layer = convolution if config.batch_norm else _plain_convolution
        sources = bool(sensor.bands) + bool(sensor.lidar_bands)
        if sensor.bands:
            # As published the first layer has 16 channels, too few for the default's components.
            hidden = (width // 4, width // 2) if config.paper else (width, width)
            sizes = [components, *hidden, width]
            self.spectra = nn.Sequential(*(layer(a, b, 1) for a, b in pairwise(sizes)))
            self.spectral_involution = Involution(width)
        if sensor.lidar_bands:
            self.lidar = layer(sensor.lidar_bands, width, 3)
            self.joint_involution = Involution(sources * width)
        self.integrator = Integrator(width, config.fused, sources)
        self.transformer = LightViT(
            config.fused, WINDOW, config.width, config.heads, config.depth, published=config.paper
        )
        self.add_classifier(
            pixel_width=config.fused + config.width, window_width=self.transformer.widths[-1]
        )

    def features(self, spectra: Tensor, lidar: Tensor) -> tuple[Tensor, Tensor]:
        guides, sources = [], []
        if self.components:
            guides.append(self.spectra(spectra))
            sources.append(self.spectral_involution(guides[0], guides[0]))
        if self.lidar_bands:
            guides.append(self.lidar(lidar))
            sources.append(self.joint_involution(guides[-1], torch.cat(guides, dim=1)))
        fused = self.integrator(sources)
        first, _, last = self.transformer(fused)
        near = functional.interpolate(first, scale_factor=2, mode="bilinear")
        return torch.cat([fused, near], dim=1), last.mean(dim=(2, 3))


class PlantViTPredictor(SpectralPredictor):
    config_type = Config
    network_type = PlantViT
    title = "PlantViT"
