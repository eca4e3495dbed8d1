"""Read labels from a vector layer, a table of points or a raster, and place them on a grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from ...errors import CallunaError, listing
from ...io.tables import TABLE_ENDINGS
from ...runtime import progress
from ...tasks.names import CLASS_FIELD, OUTSIDE, SUGGESTED, fold
from ..datasets import open_dataset
from ..grid import Grid
from ..heath import Entry
from ..legend import Legend, are_numbers, make_legend
from ..vectors.features import Features, read_features, read_legend
from .rasters import open_labels, trace
from .shapes import SLIVER_AREA, Labels, at_least_a_pixel, only_areas, without_conflicts

_COLUMNS = ("shapes", "names", "ids", "independent")
# These are set by judgement.
_PIXEL_DECIMALS = 4  # rounding keeps an edge drawn along pixel borders on them after reprojection
_LEAST_REPAIRED_PART = 0.5  # in pixels


@dataclass(frozen=True)
class Drawn:
    """Labels as the file has them, faults included."""

    path: Path
    shapes: np.ndarray
    names: np.ndarray  # empty where a feature has no class
    ids: np.ndarray
    independent: np.ndarray
    crs: CRS | None
    legend: Sequence[Entry] = ()  # the codes and colours that the file fixes
    fields: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def usable(self) -> np.ndarray:
        return (
            (self.names != "") & ~shapely.is_missing(self.shapes) & ~shapely.is_empty(self.shapes)
        )

    def select(self, chosen: np.ndarray) -> Drawn:
        columns = {name: getattr(self, name)[chosen] for name in _COLUMNS}
        fields = {name: values[chosen] for name, values in self.fields.items()}
        return replace(self, **columns, fields=fields)

    @property
    def class_count(self) -> int:
        return len(set(map(fold, self.names[self.usable])))


def read_drawn(
    path: Path, class_field: str | None, layer: str | None = None, crs: str | None = None
) -> Drawn:
    if is_raster(path):
        return _read_raster(path)
    return as_drawn(read_features(path, class_field or CLASS_FIELD, layer, crs), class_field)


def as_drawn(features: Features, class_field: str | None) -> Drawn:
    path, names = features.path, features.names(class_field or CLASS_FIELD)
    origins = features.find("origin")
    independent = np.ones(len(names), bool) if origins is None else origins != SUGGESTED
    legend = legend_for(names, read_legend(path))
    return Drawn(
        path,
        features.shapes,
        names,
        features.ids,
        independent,
        features.crs,
        legend,
        features.fields,
    )


def legend_for(names: np.ndarray, entries: Sequence[Entry]) -> Sequence[Entry]:
    """Labels that are all whole numbers keep those as their codes, whatever else is listed."""
    if are_numbers(set(names) - {""}):
        return [entry._replace(code=-1) for entry in entries]
    return entries


def legend_of(names: Sequence[str], files: Sequence[Drawn]) -> Legend:
    """Where several files fix a class's code, or give one code to two classes, the first counts."""
    return make_legend(names, files[0].path, [entry for own in files for entry in own.legend])


def is_raster(path: Path) -> bool:
    if path.suffix.lower() in (*TABLE_ENDINGS, ".gpkg", ".kml", ".kmz"):
        return False  # GDAL can read these as rasters too
    try:
        open_dataset(path).close()
    except CallunaError:
        return path.suffix.lower() in (".tif", ".tiff", ".hdr")
    return True


def _read_raster(path: Path) -> Drawn:
    with open_labels(path) as raster:
        for note in raster.notes:
            progress.say(note)
        shapes, classes = trace(raster)
    legend = raster.legend
    return Drawn(
        path,
        shapes,
        np.array(legend.names, object)[classes],
        np.arange(len(shapes)),
        np.ones(len(shapes), bool),
        raster.grid.crs,
        legend.entries,
    )


def place(
    drawn: Drawn, grid: Grid, target: Path, *, allow_covered: bool = False
) -> tuple[Labels, Legend]:
    """Put the usable labels on the grid of the raster `target`, and say what was left out."""
    usable = np.flatnonzero(drawn.usable)
    if not len(usable):
        raise CallunaError(f"{drawn.path} has no label with both a shape and a class. Add some.")
    if len(usable) < len(drawn.names):
        progress.warn(
            f"{len(drawn.names) - len(usable)} features of {drawn.path} have no shape or no "
            "class, and are left out."
        )
    shapes, origins = to_pixel_areas(drawn.shapes[usable], drawn.crs, grid)
    origins = usable[origins]
    if not len(shapes):
        raise CallunaError(f"No label overlaps {target}: {drawn.path} {_why_apart(drawn, grid)}.")
    outside = len(usable) - len(np.unique(origins))
    if outside:
        progress.warn(f"{outside} labels of {drawn.path} {OUTSIDE} {target}, and are left out.")
    names = drawn.names[origins].tolist()
    legend = legend_of(names, [drawn])
    index = {name: legend.index_of(name) for name in set(names)}
    classes = np.array([index[name] for name in names])
    labels = without_conflicts(Labels(shapes, classes, origins, drawn.independent[origins]))
    contested = shapely.area(shapes).sum() - shapely.area(labels.shapes).sum()
    covered = [
        n for n, area in zip(legend.names, labels.areas(len(legend)), strict=True) if not area
    ]
    if covered and not allow_covered:
        raise CallunaError(
            f"In {drawn.path}, every label of {listing(covered)} lies under a label of another "
            "class, so neither counts there. Cut the overlap out of the larger polygon."
        )
    if contested >= 1:
        progress.warn(
            f"Labels of different classes overlap in {drawn.path}, and that ground is left out. "
            "Checking the labels shows where."
        )
    return labels, legend


def _why_apart(drawn: Drawn, grid: Grid) -> str:
    if drawn.crs is None:
        return "has no CRS, so it was read in that of the raster. Set its CRS"
    gaps = shapely.distance(grid.to_pixels(drawn.shapes[drawn.usable], drawn.crs), grid.box.polygon)
    gaps, size = gaps[np.isfinite(gaps)], grid.pixel_metres
    where = "elsewhere"
    if len(gaps) and size:
        metres = gaps.min() * max(size)
        where = f"{metres:.0f} m away" if metres < 1000 else f"{metres / 1000:,.1f} km away"
    return (
        f"lies {where}, perhaps on another site or tile. Check that you chose the one that it "
        "was drawn on, and the CRS of both"
    )


def to_pixel_areas(
    shapes: np.ndarray, crs: CRS | None, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shapes' valid parts inside the grid, and which shape each part is from."""
    moved = shapely.transform(grid.to_pixels(shapes, crs), lambda xy: xy.round(_PIXEL_DECIMALS))
    finite = np.flatnonzero(np.isfinite(shapely.bounds(moved)).all(axis=1))
    moved = moved[finite]
    broken = ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure")
    parts, origins = shapely.get_parts(moved, return_index=True)
    # Repair leaves a scrap for each slip of the mouse, which must not grow into a label.
    is_repaired_area = broken & (shapely.area(moved) >= 1)
    scraps = is_repaired_area[origins] & (shapely.area(parts) < _LEAST_REPAIRED_PART)
    filled = ~shapely.is_empty(parts) & ~scraps
    parts, origins = at_least_a_pixel(parts[filled]), origins[filled]
    overhanging = ~shapely.contains(grid.box.polygon, parts)
    parts[overhanging] = only_areas(shapely.intersection(parts[overhanging], grid.box.polygon))
    inside = shapely.area(parts) > SLIVER_AREA
    return parts[inside], finite[origins[inside]]
