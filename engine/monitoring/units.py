"""The plots or management units for which figures are given."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.areas import discs, nominal_metres
from ..geo.grid import Grid
from ..geo.labels.shapes import only_areas
from ..geo.vectors.features import read_features
from ..io.tables import find_name
from ..runtime import progress


@dataclass(frozen=True)
class Units:
    names: list[str]
    shapes: np.ndarray  # polygons in a map's cell coordinates
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # all but the name

    @classmethod
    def whole(cls, grid: Grid) -> Units:
        return cls(["Whole map"], np.array([grid.box.polygon]))

    def names_at(self, points: np.ndarray) -> np.ndarray:
        """None outside all units. Where they overlap, the smallest gives the name."""
        inside, unit = shapely.STRtree(self.shapes).query(points, "intersects")
        smallest_last = np.argsort(-shapely.area(self.shapes)[unit], kind="stable")
        names = np.full(len(points), None, object)
        names[inside[smallest_last]] = np.array(self.names, object)[unit[smallest_last]]
        return names


def read_units(
    path: Path,
    grid: Grid,
    raster: Path,
    name_field: str | None,
    radius: float | None = None,
    layer: str | None = None,
    crs: str | None = None,
) -> Units:
    """On the grid of `raster`. A unit of several points is the ground of all their plots."""
    features = read_features(path, name_field, layer, crs)
    names = features.names(name_field) if name_field else features.ids.astype(str)
    shapes = grid.to_pixels(features.shapes, features.crs)
    shapes[~np.isfinite(shapely.bounds(shapes)).all(axis=1)] = None
    shapes = shapely.make_valid(shapes, method="structure")
    for index in np.flatnonzero(shapely.get_dimensions(shapes) == 0):
        if not radius:
            raise CallunaError(
                f"{path} holds points. Give the plots' radius in metres as --radius."
            )
        plots = discs(shapely.get_parts(shapes[index]), radius, nominal_metres(grid))
        shapes[index] = shapely.union_all(plots)
    filled = shapely.area(shapes) > 0
    if not shapely.intersects(shapes[filled], grid.box.polygon).any():
        raise CallunaError(f"No unit of {path} lies on {raster}. Check the CRS of both.")
    if not filled.all():
        progress.warn(f"{(~filled).sum()} units of {path} have no area, and are left out.")
    named_by = find_name([name_field or ""], list(features.fields))
    fields = {name: column[filled] for name, column in features.fields.items() if name != named_by}
    return Units(names[filled].tolist(), only_areas(shapes[filled]), fields)
