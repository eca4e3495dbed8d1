"""CEMA-Net: two convolutional branches, feature retention, and calibrated fusion."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...geo.sensor import Sensor
from .base import SpectralNetwork, SpectralPredictor, convolution

GROUPS = 2  # of channels, each with offsets of its own
_AWARE_CELLS = (2, 4)  # the local and the global path
_LIDAR_STEM_WIDTH = 16


@dataclass(frozen=True, kw_only=True)
class Config:
    paper: bool
    components: int
    clamped: bool  # whether outliers among them are cut off
    filters: int  # three-dimensional ones, in the stem
    width: int
    without: Sequence[str]


class AwareEnhancement(nn.Module):
    """SAE and EAE, equations 1 and 2. [n, C, H, W] keeps its shape.

    For each cell of P x P pixels, m is the mean over channels at each pixel, f = FFN(m),
    g = f * sigmoid(f), and the cell becomes clamp(cos(g, a), 0, 1) * g @ B.
    """

    def __init__(self, width: int, cell: int) -> None:
        super().__init__()
        self.cell = cell
        self.ffn = nn.Sequential(
            nn.Linear(cell**2, width // 2), nn.GELU(), nn.Linear(width // 2, width)
        )
        self.relevant = nn.Parameter(torch.empty(width))
        self.mix = nn.Parameter(torch.eye(width))
        # A cosine that starts below 0 is clamped, and the path would never get a gradient.
        with torch.no_grad():
            self.relevant.copy_(functional.silu(self.ffn(torch.zeros(cell**2))))

    def forward(self, features: Tensor) -> Tensor:
        height, width = features.shape[-2:]
        padding = (0, -width % self.cell, 0, -height % self.cell)
        means = functional.pad(features.mean(dim=1, keepdim=True), padding)
        cells = functional.pixel_unshuffle(means, self.cell).permute(0, 2, 3, 1)
        gated = functional.silu(self.ffn(cells))
        likeness = functional.cosine_similarity(gated, self.relevant, dim=-1).clamp(0, 1)
        chosen = ((gated * likeness[..., None]) @ self.mix).permute(0, 3, 1, 2)
        upsampled = functional.interpolate(chosen, scale_factor=self.cell, mode="bilinear")
        return upsampled[..., :height, :width]


class Retention(nn.Module):
    """MFR: local(x') + global(x') + conv(conv(conv(x'))), with x' a 1 x 1 convolution of x.

    Without its convolutions, the aware paths are added to x itself.
    """

    def __init__(self, width: int, *, serial: bool, aware: bool, layer_norm: bool) -> None:
        super().__init__()
        chain = [convolution(width, width, 3, layer_norm=layer_norm) for _ in range(3 * serial)]
        self.point = nn.Conv2d(width, width, 1) if serial else nn.Identity()
        self.serial = nn.Sequential(*chain)
        self.aware = nn.ModuleList(AwareEnhancement(width, cell) for cell in _AWARE_CELLS if aware)

    def forward(self, features: Tensor) -> Tensor:
        features = self.point(features)
        return sum((path(features) for path in self.aware), self.serial(features))


class CalibrationFusion(nn.Module):
    """SFCF, equations 3 and 4: O = sum of gate_s * resample(F_s, offsets_s), plus F_J'.

    F_J' is the sum of the sources, times the sigmoid of its own mean over the window.
    """

    def __init__(self, width: int, sources: int) -> None:
        super().__init__()
        self.predict = nn.Conv2d(sources * width, sources * (2 * GROUPS + 1), 3, padding=1)
        for parameter in self.predict.parameters():
            nn.init.zeros_(parameter)

    def forward(self, sources: list[Tensor]) -> Tensor:
        joint = sum(sources[1:], sources[0])
        fused = joint * joint.mean(dim=(2, 3), keepdim=True).sigmoid()
        predicted = self.predict(torch.cat(sources, dim=1)).chunk(len(sources), dim=1)
        for source, own in zip(sources, predicted, strict=True):
            fused = fused + (1 + own[:, -1:].tanh()) * resample(source, own[:, :-1])
        return fused


def resample(features: Tensor, offsets: Tensor) -> Tensor:
    """Read each channel group at its pixels plus offsets [n, groups x (column, row), H, W]."""
    count, _, height, width = features.shape
    rows, columns = (torch.arange(size, device=features.device) for size in (height, width))
    across, down = offsets.float().reshape(-1, 2, height, width).unbind(1)
    places = (2 * (columns + across) + 1) / width, (2 * (rows[:, None] + down) + 1) / height
    grid = torch.stack(places, dim=-1) - 1
    groups = features.float().reshape(len(grid), -1, height, width)
    return functional.grid_sample(groups, grid, align_corners=False).reshape(
        count, -1, height, width
    )


class SpectralStem(nn.Module):
    """3 x 3 x 3 filters over components and space, folded into channels, then a 3 x 3."""

    def __init__(self, components: int, filters: int, width: int, *, layer_norm: bool) -> None:
        super().__init__()
        self.padding = 0 if components >= 3 else 1
        self.cube = nn.Conv3d(1, filters, 3, padding=(self.padding, 1, 1), bias=False)
        folded = filters * (components - 2 + 2 * self.padding)
        self.norm = nn.GroupNorm(1, folded) if layer_norm else nn.BatchNorm2d(folded)
        self.plane = convolution(folded, width, 3, layer_norm=layer_norm)

    def forward(self, spectra: Tensor) -> Tensor:
        # The 3-D filter as the banded 2-D one that it equals, which CPUs run several times faster.
        components = spectra.shape[1] + 2 * self.padding
        taps = torch.eye(components, device=spectra.device).unfold(0, 3, 1)
        taps = taps[:, self.padding : components - self.padding]
        kernel = torch.einsum("ftyx,oct->focyx", self.cube.weight[:, 0], taps).flatten(0, 1)
        return self.plane(self.norm(functional.conv2d(spectra, kernel, padding=1)).relu())


class CemaNet(SpectralNetwork):
    def __init__(self, config: Config, sensor: Sensor, components: int, class_count: int) -> None:
        super().__init__(config, sensor, components, class_count)
        paper, width = config.paper, config.width
        self.window = 11 if paper else 12  # the default's is a whole number of mapped blocks

        def retention(aware: str) -> Retention:
            has_serial, has_aware = (part not in config.without for part in ("mfr", aware))
            return Retention(width, serial=has_serial, aware=has_aware, layer_norm=paper)

        self.branches = nn.ModuleDict()
        if sensor.bands:
            stem = SpectralStem(components, config.filters, width, layer_norm=paper)
            self.branches["spectra"] = nn.Sequential(stem, retention("sae"))
        if sensor.lidar_bands:
            self.branches["lidar"] = nn.Sequential(
                convolution(sensor.lidar_bands, _LIDAR_STEM_WIDTH, 3, layer_norm=paper),
                convolution(_LIDAR_STEM_WIDTH, width, 3, layer_norm=paper),
                retention("eae"),
            )
        fuses = "sfcf" not in config.without
        self.fusion = CalibrationFusion(width, len(self.branches)) if fuses else None
        self.add_classifier(pixel_width=width, window_width=width)

    def features(self, spectra: Tensor, lidar: Tensor) -> tuple[Tensor, Tensor]:
        inputs = {"spectra": spectra, "lidar": lidar}
        sources = [branch(inputs[name]) for name, branch in self.branches.items()]
        fused = self.fusion(sources) if self.fusion else sum(sources[1:], sources[0])
        return fused, fused.mean(dim=(2, 3))


class CemaPredictor(SpectralPredictor):
    config_type = Config
    network_type = CemaNet
    title = "CEMA-Net"
