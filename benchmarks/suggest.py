"""40 suggested labels against 80 at random places, starting from three labels a class.

python -m benchmarks.suggest TOOL SITES/scrub SITES/hogweed SITES/dunes SITES/beet

Each square gets the class that most of it has in the truth, even where a person would skip it as
mixed. Random squares are as wide as the median suggested one. Train and Classify make the maps.
"""

from pathlib import Path

import click
import numpy as np
import pyogrio.raw
import shapely

from engine import api
from engine.geo.grid import Box, apply_affine
from engine.geo.vectors.features import read_features

from .sites import Site, site_options

ROUNDS, EACH_ROUND, AT_RANDOM = 2, 20, 80
LEAST_PURITY = 0.8
FIGURES = ("overall", "macro_f1", "mixed")


def answer(site: Site, labels: Path, squares: np.ndarray, out: Path) -> list[bool]:
    """Write the labels with the squares added. Gives whether each square was mixed."""
    known = read_features(labels)
    shapes, names, mixed = list(known.shapes), list(known.field("class")), []
    origins = list(known.fields.get("origin", ["drawn"] * len(shapes)))
    for square, in_pixels in zip(squares, apply_affine(squares, ~site.transform), strict=True):
        truth = site.truth[Box.around(in_pixels).clipped(Box(0, 0, *site.truth.shape)).slices]
        counts = np.bincount(truth.ravel(), minlength=len(site.names) + 1)[1:]
        if counts.any():
            shapes.append(square)
            names.append(site.names[counts.argmax()])
            origins.append("suggested")
            mixed.append(counts.max() < LEAST_PURITY * counts.sum())
    out.unlink(missing_ok=True)
    pyogrio.raw.write(
        out,
        shapely.to_wkb(shapes),
        [np.array(names, object), np.array(origins, object)],
        ["class", "origin"],
        geometry_type="Unknown",
        crs=known.crs and known.crs.to_wkt(),
    )
    return mixed


def compare(site: Site, seed: int, work: Path) -> dict[str, dict[str, float]]:
    sources = {"image": site.image, "lidar": site.lidar}
    start = site.draw(work / f"{site.folder.name}-3-{seed}.gpkg", 3, seed)
    suggested, at_random, places = (work / f"{name}.gpkg" for name in ("asked", "random", "places"))

    def scored(labels: Path, mixed: list[bool]) -> dict[str, float]:
        model, mapped = work / "suggest.calluna", work / "suggest.tif"
        api.train(**sources, labels=labels, out=model)
        api.classify(**sources, model_file=model, out=mapped)
        return {**site.score(labels, mapped), "mixed": 100 * float(np.mean(mixed))}

    mixed, sides = [], []
    for turn in range(ROUNDS):
        so_far = suggested if turn else start
        api.suggest(**sources, labels=so_far, count=EACH_ROUND, seed=seed + turn, out=places)
        squares = read_features(places).shapes
        mixed += answer(site, so_far, squares, suggested)
        sides += np.sqrt(shapely.area(apply_affine(squares, ~site.transform))).tolist()
    spots = np.random.default_rng(seed).choice(np.flatnonzero(site.truth), AT_RANDOM)
    side = round(np.median(sides))
    top, left = np.array(np.divmod(spots, site.truth.shape[1])) - side // 2
    squares = apply_affine(shapely.box(left, top, left + side, top + side), site.transform)
    return {
        "40 suggested": scored(suggested, mixed),
        "80 at random": scored(at_random, answer(site, start, squares, at_random)),
    }


@click.command(help=__doc__)
@site_options
def main(tool: Path, folders: list[Path], seeds: list[int], work: Path) -> None:
    for folder in folders:
        runs = [compare(Site(folder, tool), seed, work) for seed in seeds]
        for way in runs[0]:
            means = (f"{key} {np.mean([run[way][key] for run in runs]):.1f}" for key in FIGURES)
            click.echo(f"{folder.name}, {way}: {', '.join(means)}")


if __name__ == "__main__":
    main()
