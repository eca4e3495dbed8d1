"""A densely labelled site, with the truth that stands in for a person who labels it."""

import sys
from collections.abc import Callable
from pathlib import Path

import click
import rasterio

from .measure import calluna, measure

PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


def site_options(command: Callable[..., None]) -> Callable[..., None]:
    """The script that comes with the sites, their folders, the seeds and a folder to work in."""
    for decorate in (
        click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path)),
        click.option("--seed", "seeds", multiple=True, default=[3, 4, 5], help="0 to 5 tuned it."),
        click.argument("folders", type=PATH, nargs=-1, required=True),
        click.argument("tool", type=PATH),
    ):
        command = decorate(command)
    return command


class Site:
    """Its folder has truth.tif, image.tif or ortho.tif, and perhaps height.tif."""

    def __init__(self, folder: Path, tool: Path) -> None:
        self.folder, self.tool = folder, tool
        self.image = next(p for p in (folder / "image.tif", folder / "ortho.tif") if p.exists())
        self.lidar = list(folder.glob("height.tif"))
        with rasterio.open(folder / "truth.tif") as truth:
            self.truth, self.transform = truth.read(1), truth.transform
            self.names: list[str] = truth.tags()["CLASSES"].split(",")

    def draw(self, out: Path, per_class: int, seed: int) -> Path:
        out.parent.mkdir(parents=True, exist_ok=True)
        options = ["--per-class", per_class, "--seed", seed]
        measure(sys.executable, self.tool, "draw", self.folder, out, *options)
        return out

    def mapped(self, work: Path, seed: int, model: Path | None = None) -> Path:
        """A folder with its map and scores, by `model` or else from ten labels a class."""
        folder = work / f"{self.folder.name}-{seed}"
        inputs = ["--image", self.image, *(f"--lidar={path}" for path in self.lidar)]
        if not (folder / "map.tif").exists():
            if model is None:
                labels, model = self.draw(folder / "labels.gpkg", 10, seed), folder / "m.calluna"
                calluna("train", *inputs, "--labels", labels, "--out", model)
            scores = [f"--{name}={folder / name}.tif" for name in ("confidence", "unfamiliar")]
            calluna("classify", model, *inputs, "--out", folder / "map.tif", *scores)
        return folder

    def score(self, labels: Path, mapped: Path) -> dict[str, float]:
        return measure(sys.executable, self.tool, "score", self.folder, labels, mapped).result
