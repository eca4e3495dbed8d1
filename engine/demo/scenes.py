"""Generate small synthetic heaths whose true classes are known. Nothing in them was measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.crs import CRS

from ..errors import CallunaError
from ..geo.grid import Box, Grid
from ..geo.vectors.features import read_features, write_layer


class Look(NamedTuple):
    dark: tuple[int, int, int]
    light: tuple[int, int, int]
    grain: tuple[float, float]  # of its texture, in pixels across and down
    greenness: float
    height: float  # in metres


_PIXEL_METRES, _STAND_PIXELS = 0.02, 330  # of the drone scene

# Crowberry and heather differ little in colour, and willow and grass little in spectrum.
LOOKS = {
    "calluna": Look((62, 46, 56), (140, 108, 122), (2.6, 2.6), 0.45, 0.5),
    "empetrum": Look((58, 54, 48), (122, 118, 104), (0.8, 0.8), 0.6, 0.2),
    "grass": Look((104, 116, 66), (176, 178, 112), (0.7, 4.0), 0.8, 0.3),
    "nonveg": Look((196, 186, 164), (226, 218, 198), (7.0, 7.0), 0.05, 0.0),
    "salix": Look((48, 84, 52), (140, 170, 122), (4.0, 4.0), 0.82, 1.8),
}


@dataclass(frozen=True)
class Scene:
    image: Path
    labels: Path
    reference: Path  # other polygons, for assessing the map
    truth: Path
    lidar: tuple[Path, ...] = ()


def write_rgb_scene(folder: Path, side: int = 1600, seed: int = 0) -> Scene:
    """A drone orthomosaic at 2 cm."""
    rng = np.random.default_rng(seed)
    classes = _stands(side, _STAND_PIXELS, rng)
    grid = _grid(side, _PIXEL_METRES)
    path = _write(folder / "synthetic_ortho.tif", _photo(classes, rng), grid)
    return Scene(path, *_write_labels(folder, classes, grid, 45, rng))


def write_later_flight(folder: Path, side: int = 1600, seed: int = 0) -> tuple[Path, Path]:
    """The image and the truth of the same heath in duller light, after willow has spread."""
    rng, seeding = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    classes = _stands(side, _STAND_PIXELS, rng).astype(np.uint8)
    for column, row, radius in seeding.integers((0, 0, 25), (side, side, 70), (12, 3)).tolist():
        cv2.circle(classes, (column, row), radius, list(LOOKS).index("salix"), cv2.FILLED)
    pixels = _photo(classes, rng) * 0.85
    grid = _grid(side, _PIXEL_METRES).cropped(Box(0, 0, side, side).moved(4, -6))  # a GPS's error
    image = _write(folder / "synthetic_later_ortho.tif", pixels.clip(1, 255).astype(np.uint8), grid)
    return image, _write_truth(folder / "synthetic_later_truth.tif", classes, grid)


def _photo(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = len(classes)
    image = np.zeros((side, side, 3), np.float32)
    for k, look in enumerate(LOOKS.values()):
        mix = (0.5 + 0.25 * _noise(side, look.grain, rng))[classes == k, None]
        dark, light = np.array(look.dark), np.array(look.light)
        colours = dark + mix * (light - dark)
        image[classes == k] = colours
    image *= 1 + 0.05 * cv2.resize(_noise(16, (1.5, 1.5), rng), (side, side))[..., None]
    pixels = (image + rng.normal(0, 3, image.shape)).clip(1, 255).astype(np.uint8)
    return pixels.transpose(2, 0, 1)


def write_spectral_scene(folder: Path, side: int = 160, seed: int = 0) -> Scene:
    """A 48-band cube at 1 m, with a canopy height model at 50 cm."""
    rng = np.random.default_rng(seed)
    classes = _stands(side, 30, rng)
    nm = np.linspace(420, 990, 48)[:, None, None]
    greenness, height = (
        np.array(trait)[classes] for trait in list(zip(*LOOKS.values(), strict=True))[3:]
    )
    greenness = greenness + 0.03 * _noise(side, (2, 2), rng)
    leaf = 0.04 + 0.06 * np.exp(-(((nm - 550) / 35) ** 2)) + 0.42 / (1 + np.exp((715 - nm) / 14))
    soil = 0.12 + 0.25 * (nm - 420) / 570
    light = np.exp(0.15 * _noise(side, (1, 1), rng))
    cube = (greenness * leaf + (1 - greenness) * soil) * light + rng.normal(
        0, 0.004, (48, side, side)
    )
    grid = _grid(side, 1.0)
    path = _write(folder / "synthetic_cube.tif", (cube * 10_000).astype(np.int16), grid, nm.ravel())
    canopy = np.kron(height, np.ones((2, 2))) * np.exp(0.2 * _noise(2 * side, (1, 1), rng))
    lidar = _write(
        folder / "synthetic_height.tif", canopy[None].astype(np.float32), grid.scaled(0.5, 0.5)
    )
    return Scene(path, *_write_labels(folder, classes, grid, 4, rng), (lidar,))


def _grid(side: int, pixel: float) -> Grid:
    return Grid(CRS.from_epsg(32632), Affine(pixel, 0, 500_000, 0, -pixel, 6_330_000), side, side)


def _noise(side: int, grain: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    white = rng.standard_normal((side, side), np.float32)
    blurred = cv2.GaussianBlur(white, (0, 0), sigmaX=grain[0], sigmaY=grain[1])
    return blurred / blurred.std()


def _stands(side: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Rounded stands about `width` pixels wide, with every class as common as the others."""
    count = max(3, round(side / width))
    seeds = rng.permutation(np.arange(count**2) % len(LOOKS)).reshape(count, count)
    wobble = (cv2.resize(_noise(8 * count, (2, 2), rng), (side, side)) for _ in LOOKS)
    fields = [
        cv2.resize((seeds == k).astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
        + 0.1 * noise
        for k, noise in enumerate(wobble)
    ]
    return np.argmax(fields, axis=0)


def _write(
    path: Path, values: np.ndarray, grid: Grid, wavelengths: np.ndarray | None = None
) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    size = {"count": len(values), "height": grid.height, "width": grid.width, "dtype": values.dtype}
    with rasterio.open(
        path,
        "w",
        "GTiff",
        crs=grid.crs,
        transform=grid.transform,
        tiled=True,
        compress="deflate",
        **size,
    ) as dataset:
        dataset.write(values)
        dataset.update_tags(TIFFTAG_IMAGEDESCRIPTION="Synthetic scene, generated by Calluna")
        for band, nm in enumerate(() if wavelengths is None else wavelengths, 1):
            dataset.update_tags(band, wavelength=f"{nm:.1f}", wavelength_units="Nanometers")
    return path


def _write_labels(
    folder: Path, classes: np.ndarray, grid: Grid, radius: int, rng: np.random.Generator
) -> tuple[Path, Path, Path]:
    """Put polygons well inside the stands, in turn for training and for reference."""
    found: list[tuple[shapely.Polygon, str, bool]] = []
    for k, name in enumerate(LOOKS):
        room = cv2.distanceTransform(np.pad(classes == k, 1).astype(np.uint8), cv2.DIST_L2, 5)[
            1:-1, 1:-1
        ]
        for turn in range(9):
            row, column = np.unravel_index(room.argmax(), room.shape)
            if room[row, column] < radius + 1:
                break
            angles = np.linspace(0, 2 * np.pi, 8, endpoint=False) + rng.random()
            reach = radius * rng.uniform(0.8, 1, 8)
            corners = np.column_stack(
                [column + reach * np.cos(angles), row + reach * np.sin(angles)]
            )
            found.append((shapely.Polygon(corners + 0.5), name, turn % 3 == 2))
            cv2.circle(room, (int(column), int(row)), int(2.3 * radius), 0, -1)
    shapes, names, is_reference = (np.array(column) for column in zip(*found, strict=True))
    paths = [
        folder / f"synthetic_{part}" for part in ("labels.gpkg", "reference.gpkg", "truth.tif")
    ]
    for path, chosen in zip(paths, (~is_reference, is_reference), strict=False):
        if path.exists():
            _require_unedited(path, grid.to_world(shapes[chosen]), names[chosen])
            path.unlink()
        write_layer(
            path,
            path.stem,
            grid.to_world(shapes[chosen]),
            {"class": names[chosen]},
            grid.crs,
            "Polygon",
        )
    return paths[0], paths[1], _write_truth(paths[2], classes, grid)


def _write_truth(path: Path, classes: np.ndarray, grid: Grid) -> Path:
    with rasterio.open(_write(path, classes[None].astype(np.uint8) + 1, grid), "r+") as truth:
        truth.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(LOOKS, 1)})
    return path


def _require_unedited(path: Path, shapes: np.ndarray, names: np.ndarray) -> None:
    """People try out labelling on the demo's layers."""
    earlier = read_features(path)
    is_same = earlier.names("class").tolist() == names.tolist()
    if not (is_same and shapely.equals_exact(earlier.shapes, shapes, 1e-3).all()):
        raise CallunaError(f"{path} has been edited, so it is left alone. Choose another folder.")
