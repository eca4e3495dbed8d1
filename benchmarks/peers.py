"""The methods of other tools, as we run them: not the tools themselves.

python -m benchmarks.peers filter-bank labels.gpkg map.tif image.tif [height.tif]
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import timm
import torch
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor, nn
from torch.nn import functional

from engine.geo.grid import Box
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import place, read_drawn
from engine.geo.maps.files import Band, write_band
from engine.geo.patch import TURNS, UNKNOWN, Patch, turned, window_at
from engine.io.outputs import staging
from engine.runtime.device import mixed_precision

# Takes a tile with its margin, and gives the class of each pixel inside the margin.
Classifier = Callable[[Patch], np.ndarray]

TILE, MARGIN = 512, 32
TREES, PIXELS = 100, 20_000
WIDEST_SIGMA = 8
STEPS, BATCH, CROP = 300, 8, 96
LEARNING_RATES = [1e-4, 1e-2]  # of the encoder, and of the rest


def tiles_of(site: Patch) -> list[tuple[Box, Patch]]:
    boxes = (box for box in site.box.tiles(TILE) if site.valid[box.slices].any())
    return [(box, site.crop(box.grown(MARGIN))) for box in boxes]


def forest(site: Patch, describe: Callable[[np.ndarray], np.ndarray]) -> Classifier:
    """`describe` turns pixels [rows, columns, bands] into features [rows, columns, width]."""
    inside = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]

    def features(tile: Patch) -> np.ndarray:
        return describe(np.nan_to_num(np.moveaxis(tile.pixels, 0, -1).astype(np.float32)))[inside]

    rows, classes = [], []
    for _, tile in tiles_of(site):
        assert tile.classes is not None
        labelled = tile.classes[inside] != UNKNOWN
        if labelled.any():
            rows.append(features(tile)[labelled])
            classes.append(tile.classes[inside][labelled])
    chosen = np.random.default_rng(0).permutation(sum(map(len, classes)))[:PIXELS]
    trees = RandomForestClassifier(TREES, n_jobs=-1, random_state=0)
    trees.fit(np.concatenate(rows)[chosen], np.concatenate(classes)[chosen])

    def classify(tile: Patch) -> np.ndarray:
        values = features(tile)
        return trees.predict(values.reshape(-1, values.shape[-1])).reshape(values.shape[:2])

    return classify


def pixel_forest(site: Patch) -> Classifier:
    """As dzetsaka, Orfeo ToolBox and EnMAP-Box."""
    return forest(site, lambda pixels: pixels)


def filter_bank(site: Patch) -> Classifier:
    """As ilastik: Gaussian smoothing, edges and Hessian eigenvalues at several scales."""
    return forest(
        site,
        lambda pixels: multiscale_basic_features(pixels, sigma_max=WIDEST_SIGMA, channel_axis=-1),
    )


class UNet(nn.Module):
    def __init__(self, bands: int, class_count: int) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, features_only=True, in_chans=bands
        )
        width, *skips = [*reversed(self.encoder.feature_info.channels()), bands]
        self.decoder = nn.ModuleList()
        for skip, outputs in zip(skips, (128, 64, 32, 16, 16), strict=True):
            convolution = nn.Conv2d(width + skip, outputs, 3, padding=1, bias=False)
            self.decoder.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU()))
            width = outputs
        self.classifier = nn.Conv2d(width, class_count, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        with mixed_precision(pixels.device, on_cpu=True):
            hidden, *skips = [*reversed(self.encoder(pixels)), pixels]
            for layer, skip in zip(self.decoder, skips, strict=True):
                wider = functional.interpolate(hidden, skip.shape[2:])
                hidden = layer(torch.cat([wider, skip.to(wider)], dim=1))
        return self.classifier(hidden.float())


def unet(site: Patch) -> Classifier:
    """As GeoAI: a U-Net on a pretrained ResNet-18, trained on crops around the labels."""
    assert site.classes is not None
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    places = [np.argwhere(site.classes == k) for k in range(site.classes.max() + 1)]
    labelled = site.pixels[:, site.classes != UNKNOWN, None]
    mean, std = labelled.mean(axis=1, keepdims=True), labelled.std(axis=1, keepdims=True) + 1e-6

    def scaled(pixels: np.ndarray) -> Tensor:
        return torch.from_numpy((pixels - mean) / std).float().nan_to_num()

    network = UNet(len(site.pixels), len(places))
    parts = [network.encoder, nn.ModuleList([network.decoder, network.classifier])]
    optimiser = torch.optim.AdamW([{"params": part.parameters()} for part in parts], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATES, total_steps=STEPS)
    for _ in range(STEPS):
        inputs, targets = [], []
        for k in rng.integers(len(places), size=BATCH):
            row, column = (rng.choice(places[k]) + rng.integers(-CROP // 3, CROP // 3, 2)).tolist()
            crop, turn = site.crop(window_at(row, column, CROP)), int(rng.integers(TURNS))
            assert crop.classes is not None
            inputs.append(scaled(turned(crop.pixels, turn)))
            targets.append(torch.from_numpy(turned(crop.classes, turn).astype(np.int64)))
        optimiser.zero_grad()
        logits = network(torch.stack(inputs))
        functional.cross_entropy(logits, torch.stack(targets), ignore_index=UNKNOWN).backward()
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def classify(tile: Patch) -> np.ndarray:
        logits = network.eval()(scaled(tile.pixels)[None])
        return logits[0, :, MARGIN:-MARGIN, MARGIN:-MARGIN].argmax(dim=0).numpy()

    return classify


PEERS = {"pixel-forest": pixel_forest, "filter-bank": filter_bank, "unet": unet}
PATH = click.Path(path_type=Path)


@click.command(help=__doc__)
@click.argument("peer", type=click.Choice(list(PEERS)))
@click.argument("labels", type=PATH)
@click.argument("out", type=PATH)
@click.argument("rasters", nargs=-1, type=PATH)
def main(peer: str, labels: Path, out: Path, rasters: list[Path]) -> None:
    with open_stack(rasters[0], rasters[1:]) as stack, staging() as stage:
        grid = stack.grid
        placed, legend = place(read_drawn(labels, "class"), grid, rasters[0])
        whole = stack.read(grid.box)
        site = Patch(whole.pixels, whole.valid, placed.paint(grid.box))
        classify, codes = PEERS[peer](site), np.array(legend.codes, legend.dtype)
        with write_band(stage.draft(out), Band.of_classes(legend), grid, grid, {}) as write:
            for box, tile in tiles_of(site):
                write(box, np.where(site.valid[box.slices], codes[classify(tile)], legend.nodata))


if __name__ == "__main__":
    main()
