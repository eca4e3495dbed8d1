"""Waypoints and a route for a GPS. GDAL writes either, but not both into one file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent  # nosec B405: writes

import numpy as np
import shapely
from rasterio.crs import CRS

from ..grid import reproject

_NAMESPACE = "http://www.topografix.com/GPX/1/1"


def write_gpx(
    path: Path,
    points: np.ndarray,
    crs: CRS | None,
    notes: Sequence[str],
    stops: Iterable[int] = (),
) -> None:
    """Waypoints named by their number from 1. `stops` are those that the route goes through."""
    root = Element("gpx", version="1.1", creator="Calluna", xmlns=_NAMESPACE)
    degrees = shapely.get_coordinates(reproject(points, crs, "EPSG:4326")).tolist()
    places = [{"lat": f"{lat:.8f}", "lon": f"{lon:.8f}"} for lon, lat in degrees]
    for number, (place, note) in enumerate(zip(places, notes, strict=True), 1):
        waypoint = SubElement(root, "wpt", place)
        SubElement(waypoint, "name").text = str(number)
        SubElement(waypoint, "desc").text = note
    if visited := [places[index] for index in stops]:
        route = SubElement(root, "rte")
        SubElement(route, "name").text = "Walking order"
        for number, place in enumerate(visited, 1):
            SubElement(SubElement(route, "rtept", place), "name").text = f"Stop {number}"
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
