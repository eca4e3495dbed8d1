"""What people would bring to the demo's report: names, units and visits, all made up."""

import json
from pathlib import Path

import numpy as np
import shapely

from ..geo.datasets import read_grid
from ..geo.grid import reproject
from ..geo.heath import HEATH
from ..geo.maps.files import ClassMap
from ..geo.vectors.features import read_features
from ..io.tables import write_table
from ..monitoring.check_points import mapped_cover
from ..tasks.names import COVER_PREFIX

_UNITS = {"North-west": (0, 0), "North-east": (1, 0), "South-west": (0, 1), "South-east": (1, 1)}
_COVER_STEP = 5  # in percent, as covers are written down


def write_names(path: Path) -> Path:
    write_table(path, ("class", "latin", "common"), (entry[:3] for entry in HEATH))
    return path


def write_units(path: Path, image: Path) -> Path:
    """The image's quarters, as GeoJSON."""
    grid = read_grid(image)
    corners = np.array([(x, y, x + 1, y + 1) for x, y in _UNITS.values()]) * grid.width / 2
    shapes = reproject(grid.to_world(shapely.box(*corners.T)), grid.crs, "EPSG:4326")
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in zip(_UNITS, shapes, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return path


def write_visits(path: Path, points: Path, truth: Path) -> Path:
    """The check points as a table, with each plot's true covers."""
    drawn = read_features(points)
    with ClassMap(truth) as ground:
        places = ground.grid.to_pixels(drawn.shapes, drawn.crs)
        shares = mapped_cover(places, drawn.fields["radius_m"], ground)
    percents = (100 * shares / _COVER_STEP).round() * _COVER_STEP
    x, y = shapely.get_coordinates(drawn.shapes).T
    covers = zip(ground.legend.names, percents.T, strict=True)
    fields = {"x": x, "y": y, **drawn.fields} | {COVER_PREFIX + name: one for name, one in covers}
    write_table(path, list(fields), zip(*(one.tolist() for one in fields.values()), strict=True))
    return path
