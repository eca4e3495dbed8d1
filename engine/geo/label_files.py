"""Read labels from a vector layer, a table of points or a raster, and place them on a grid."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.crs import CRS

from .. import progress
from ..errors import CallunaError, listing
from ..legend import Legend, class_name, make_legend
from ..limits import MAX_CLASSES, MAX_FEATURES
from .grid import Grid
from .labels import Labels, at_least_a_pixel, only_areas, without_conflicts
from .maps import stated_classes, stated_colours
from .raster import grid_of, open_dataset, reading
from .vectors import read_features, read_legend

SUGGESTED = "suggested"
CLASS_FIELD = "class"


@dataclass(frozen=True)
class Drawn:
    """Labels as the file has them, faults included."""

    path: Path
    shapes: np.ndarray
    names: np.ndarray  # empty where a feature has no class
    ids: np.ndarray
    independent: np.ndarray
    crs: CRS | None
    codes: dict[str, int] = field(default_factory=dict)
    colours: dict[str, str] = field(default_factory=dict)
    fields: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def usable(self) -> np.ndarray:
        return (
            (self.names != "") & ~shapely.is_missing(self.shapes) & ~shapely.is_empty(self.shapes)
        )


def read_drawn(
    path: Path, class_field: str | None, layer: str | None = None, crs: str | None = None
) -> Drawn:
    if _is_raster(path):
        return _trace_raster(path)
    features = read_features(path, class_field or CLASS_FIELD, layer, crs)
    names = features.names(class_field or CLASS_FIELD)
    origins = features.find("origin")
    independent = np.ones(len(names), bool) if origins is None else origins != SUGGESTED
    colours = {class_name(entry.name): entry.colour for entry in read_legend(path)}
    return Drawn(
        path,
        features.shapes,
        names,
        features.ids,
        independent,
        features.crs,
        {},
        colours,
        features.fields,
    )


def _is_raster(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".gpkg", ".kml", ".kmz"):
        return False  # GDAL can read these as rasters too
    try:
        open_dataset(path).close()
    except CallunaError:
        return path.suffix.lower() in (".tif", ".tiff", ".hdr")
    return True


def _trace_raster(path: Path) -> Drawn:
    """Each connected run of one value becomes a polygon. 0 is unlabelled unless it is named."""
    with open_dataset(path) as dataset, reading(path):
        if dataset.count != 1:
            raise CallunaError(f"{path} has {dataset.count} bands. A label raster must have one.")
        stated, grid = stated_classes(dataset), grid_of(dataset)
        shapes: list[shapely.Geometry] = []
        codes: list[int] = []
        for box in grid.box.tiles(2048):
            values = dataset.read(1, window=box.window, masked=True)
            labelled = ~np.ma.getmaskarray(values) & np.isfinite(values.data)
            labelled &= values.data > -9999  # a gap, declared or not
            if 0 not in stated and dataset.nodata is None:
                labelled &= values.data != 0
            present = np.unique(values.data[labelled])
            if (present % 1).any() or len(present) > MAX_CLASSES:
                raise CallunaError(
                    f"{path} holds measurements, not class codes. A label raster has at most "
                    f"{MAX_CLASSES} different whole numbers."
                )
            for outline, code in rasterio.features.shapes(
                np.where(labelled, values.data, 0).astype(np.int32),
                labelled,
                transform=grid.transform @ Affine.translation(box.left, box.top),
            ):
                shapes.append(shapely.geometry.shape(outline))
                codes.append(int(code))
            if len(shapes) > MAX_FEATURES:
                raise CallunaError(
                    f"{path} has more than {MAX_FEATURES:,} separate patches, which is the limit. "
                    "Use a part of it."
                )
        names = {code: stated.get(code, str(code)) for code in set(codes)}
        colours = stated_colours(dataset, names)
    return Drawn(
        path,
        np.array(shapes, object),
        np.array([names[code] for code in codes], object),
        np.arange(len(codes)),
        np.ones(len(codes), bool),
        grid.crs,
        {name: code for code, name in names.items()},
        colours,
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
        hint = "has no CRS, so it was read in that of the raster. Set its CRS"
        hint = hint if drawn.crs is None else "may show another site. Check the CRS of both"
        raise CallunaError(f"No label overlaps {target}: {drawn.path} {hint}.")
    outside = len(usable) - len(np.unique(origins))
    if outside:
        progress.warn(f"{outside} labels of {drawn.path} lie outside {target}, and are left out.")
    names = drawn.names[origins].tolist()
    legend = make_legend(names, drawn.path, drawn.codes, drawn.colours)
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
            "Check labels shows where."
        )
    return labels, legend


def to_pixel_areas(
    shapes: np.ndarray, crs: CRS | None, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shapes' valid parts inside the grid, and which shape each part is from."""
    # Rounding keeps an edge drawn along pixel borders on them after reprojection.
    moved = shapely.transform(grid.to_pixels(shapes, crs), lambda xy: xy.round(4))
    finite = np.flatnonzero(np.isfinite(shapely.bounds(moved)).all(axis=1))
    moved = moved[finite]
    broken = ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure")
    parts, origins = shapely.get_parts(moved, return_index=True)
    # Repair leaves a sliver for each slip of the mouse, which must not grow into a label.
    slivers = (broken & (shapely.area(moved) >= 1))[origins] & (shapely.area(parts) < 0.5)
    filled = ~shapely.is_empty(parts) & ~slivers
    parts, origins = at_least_a_pixel(parts[filled]), origins[filled]
    overhanging = ~shapely.contains(grid.box.polygon, parts)
    parts[overhanging] = only_areas(shapely.intersection(parts[overhanging], grid.box.polygon))
    inside = shapely.area(parts) > 1e-3
    return parts[inside], finite[origins[inside]]
