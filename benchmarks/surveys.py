"""Simulate field surveys of a map, and count how often the intervals hold the true areas.

python -m benchmarks.surveys TOOL SITES/scrub SITES/hogweed SITES/beet --seed 12

Each site is mapped from ten labels a class. A survey is the default sample of that map. The
observer stands off each point by a GPS error, and judges the truth around that place.
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import rasterio
import shapely

from engine.geo.areas import require_metres
from engine.geo.grid import Box
from engine.geo.maps.files import ClassMap
from engine.geo.placement import grid_of
from engine.monitoring import design
from engine.monitoring.check_points import estimate, mapped_cover
from engine.monitoring.returned_points import Returned
from engine.monitoring.zones import class_areas_by_tile

from .sites import Site, site_options

RADIUS = GPS_ERROR = 3.0  # metres; the error is the root of its mean square
OBSERVER_ERROR = 0.1
LEAST_SHARE = 0.01
Observer = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def unbiased(true: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Off by ten points at half cover, by less towards either end, and right on average."""
    return np.asarray(rng.gamma((0.25 / OBSERVER_ERROR**2 - 1) * true))


def cut_off(true: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Off by ten points for every class that is there. That inflates sparse ones."""
    return np.where(true > 0, rng.normal(true, OBSERVER_ERROR).clip(1e-6, 1), 0)


OBSERVERS: dict[str, Observer] = {"unbiased": unbiased, "cut off": cut_off, "dominant": unbiased}


class Ground:
    """The truth on the mapped ground. Where it is unknown, the observer records 'unlabelled'."""

    def __init__(self, site: Site, mapped: ClassMap) -> None:
        with rasterio.open(site.folder / "truth.tif") as truth:
            self.grid = grid_of(truth)
        self.names, self.pixel = ["unlabelled", *site.names], require_metres(self.grid, site.folder)
        is_mapped = mapped.read_on(self.grid, self.grid.box) >= 0
        self.codes = np.where(is_mapped, site.truth, len(self.names)).astype(np.uint8)
        self.areas = self._counts(self.codes) * np.prod(self.pixel)
        self.reach = round(RADIUS / self.pixel[0])
        self.step = max(1, self.reach // 60)  # 11,000 pixels of a plot are enough
        offsets = np.arange(-self.reach, self.reach + 1, self.step)
        self.disc = np.hypot(*np.meshgrid(offsets, offsets)) <= self.reach
        self.padded = np.pad(self.codes, self.reach, constant_values=len(self.names))

    def _counts(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes.ravel(), minlength=len(self.names))[: len(self.names)]

    def seen_near(self, place: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Nobody records a plot that is off the site, so they try again."""
        while True:
            error = rng.normal(0, GPS_ERROR / np.sqrt(2), 2) / self.pixel
            column, row = np.floor(place + error).astype(int)
            if not Box(row, column, row + 1, column + 1).clipped(self.grid.box).empty:
                side = 2 * self.reach + 1
                square = self.padded[row : row + side, column : column + side]
                counts = self._counts(square[:: self.step, :: self.step][self.disc])
                if counts.any():
                    return np.asarray(counts / counts.sum())


def survey_site(site: Site, path: Path, surveys: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with ClassMap(path) as mapped:
        ground, (boxes, by_tile) = Ground(site, mapped), class_areas_by_tile(mapped)
        areas = by_tile.sum(axis=0)
        counts = design.share_budget(areas, design.usual_budget(areas, RADIUS, None), None)
        true = dict(zip(ground.names[1:], ground.areas[1:], strict=True))
        judged = [name for name in true if true[name] > LEAST_SHARE * areas.sum()]
        limits: dict[tuple[str, str], list[list[float]]] = {}
        for _ in range(surveys):
            places, strata = design.draw_points(mapped, boxes, by_tile, counts, rng)
            points, radii = shapely.points(places), np.full(len(places), RADIUS)
            on_map = mapped_cover(points, radii, mapped)
            on_truth = ground.grid.to_pixels(mapped.grid.to_world(points), None)
            seen = np.array([ground.seen_near(xy, rng) for xy in shapely.get_coordinates(on_truth)])
            for kind, observer in OBSERVERS.items():
                covers = observer(seen, rng)
                shares = dict(zip(ground.names, covers.T / covers.sum(axis=1), strict=True))
                returned = Returned(
                    path=path,
                    crs=None,
                    points=points,
                    radii=radii,
                    strata=np.unique(strata, return_inverse=True)[1],
                    stratum_names=[],
                    stratum_areas=areas[areas > 0],
                    dominant=np.array(ground.names, object)[covers.argmax(axis=1)],
                    covers={} if kind == "dominant" else shares,
                    counts={},
                )
                for area in estimate(returned, on_map, areas, mapped)["areas"]:
                    own = limits.setdefault((kind, area["name"]), [])
                    own += [area["interval_m2"]] if area["interval_m2"] else []
    click.echo(f"{site.folder.name}, {counts.sum()} plots: held, and half the interval's width")
    for kind in OBSERVERS:
        shown = [
            _held(name, limits[kind, name], true[name], areas.sum(), surveys) for name in judged
        ]
        click.echo(f"  {kind}: {'; '.join(shown)}")


def _held(name: str, limits: list[list[float]], true: float, whole: float, surveys: int) -> str:
    title = f"{name} ({true / whole:.1%})"
    if not limits:
        return f"{title} no interval"
    low, high = np.array(limits).T
    part = f" of {len(limits)} intervals" if len(limits) < surveys else ""
    held = np.mean((low <= true) & (true <= high))
    return f"{title} {held:.1%}{part}, ±{50 * np.mean(high - low) / whole:.1f}"


@click.command(help=__doc__)
@site_options
@click.option("--surveys", default=500)
def main(tool: Path, folders: list[Path], seeds: list[int], work: Path, surveys: int) -> None:
    for folder in folders:
        for seed in seeds:
            site = Site(folder, tool)
            survey_site(site, site.mapped(work, seed) / "map.tif", surveys, seed)


if __name__ == "__main__":
    main()
