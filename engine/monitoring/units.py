"""The plots or management units for which figures are given."""

from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.areas import discs, nominal_metres
from ..geo.grid import Grid
from ..geo.labels.shapes import only_areas
from ..geo.vectors.features import read_features
from ..runtime import progress


def read_units(
    path: Path | None,
    grid: Grid,
    name_field: str | None,
    layer: str | None = None,
    crs: str | None = None,
    radius: float | None = None,
) -> tuple[list[str], np.ndarray]:
    """Names, and polygons in the map's cell coordinates."""
    if path is None:
        return ["Whole map"], np.array([grid.box.polygon])
    features = read_features(path, name_field, layer, crs)
    names = features.names(name_field) if name_field else features.ids.astype(str)
    shapes = grid.to_pixels(features.shapes, features.crs)
    located = np.isfinite(shapely.bounds(shapes)).all(axis=1)
    names, shapes = names[located], shapely.make_valid(shapes[located], method="structure")
    points = shapely.get_dimensions(shapes) == 0
    if points.any():
        if not radius:
            raise CallunaError(
                f"{path} holds points. Give the plots' radius in metres as --radius."
            )
        shapes[points] = discs(shapely.centroid(shapes[points]), radius, nominal_metres(grid))
    filled = shapely.area(shapes) > 0
    if filled.sum() < len(located):
        progress.warn(
            f"{len(located) - filled.sum()} units of {path} have no area, and are left out."
        )
    return names[filled].tolist(), only_areas(shapes[filled])
