"""A tiny site, with each of its inputs saved in every way that users save it."""

import copy
import shutil
import warnings
from xml.etree import ElementTree

import laspy
import numpy as np
import pyproj
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from rasterio.enums import ColorInterp
from support import METRE_GRID, UTM, metres, write_features, write_raster

from engine.geo.grid import GEOD, apply_affine, reproject

SIDE, BORDER = 72, 8
NAMES = ["Græs", "Klitrose", "Revling på klit"]
CODES = [2130, 2140, 4030]
STANDS = np.indices((SIDE, SIDE))[1] // 24
_COLOURS = np.array([(150, 170, 90), (190, 90, 130), (60, 70, 50)])
_NOISE = np.random.default_rng(0).integers(-20, 20, (3, SIDE, SIDE))
RGB = (_COLOURS.T[:, STANDS] + _NOISE).astype(np.uint8)
VALID = np.indices(STANDS.shape)[0] >= BORDER
CORNERS = [(24 * k + 8, top) for k in range(3) for top in (12, 38, 64)]
SHAPES = [metres(x, y, x + 6, y + 6) for x, y in CORNERS]
POINTS = [metres(x + 3, y + 3, x + 4, y + 4).centroid for x, y in CORNERS]
CLASSES = np.repeat(NAMES, 3).tolist()
# Pixels of 1 m, as on METRE_GRID.
_EAST, _NORTH = GEOD.fwd(9, 57, 90, 1)[0] - 9, GEOD.fwd(9, 57, 0, 1)[1] - 57
DEGREES = {"crs": "EPSG:4326", "transform": Affine(_EAST, 0, 9, 0, -_NORTH, 57)}


def _raster(values, colours=None, **profile):
    def write(folder):
        path = write_raster(folder / "given.tif", values, **profile)
        if colours:
            with rasterio.open(path, "r+") as dataset:
                dataset.colorinterp = [ColorInterp[name] for name in colours]
        return path

    return write


def _mosaic(whole):
    """A VRT that takes each strip of the raster from a file of its own."""

    def write(folder):
        vrt, path = folder / "given.vrt", whole(folder)
        rasterio.shutil.copy(path, vrt, driver="VRT")
        tree = ElementTree.parse(vrt)
        for band in tree.iter("VRTRasterBand"):
            band.remove(source := band.find("*[SourceFilename]"))
            for left in range(0, SIDE, 12):
                band.append(strip := copy.deepcopy(source))
                strip.find("SourceFilename").text = shutil.copy(path, folder / f"{left}.tif").name
                for rectangle in ("SrcRect", "DstRect"):
                    strip.find(rectangle).attrib |= {"xOff": str(left), "xSize": "12"}
        tree.write(vrt, "utf-8")
        return vrt

    return write


def _cut(whole):
    def write(folder):
        path = folder / "given cut.tif"
        rasterio.shutil.copy(whole(folder), path, driver="COG", compress="none", blocksize=128)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        return path

    return write


def _bordered(dtype, fill, gain=1, **profile):
    return _raster(np.where(VALID, RGB.astype(dtype) * gain, fill).astype(dtype), **profile)


_NO_BLUE = RGB * VALID * np.uint8([1, 1, 0])[:, None, None]
IMAGES = {
    "clean": _raster(RGB, mask=VALID, tiled=True),
    "transparent border": _raster(np.vstack([RGB, VALID[None] * np.uint8(255)]), alpha="yes"),
    "nodata 0": _bordered("uint8", 0, nodata=0),
    "nodata 255": _bordered("uint8", 255, nodata=255),
    "white border, undeclared": _bordered("uint8", 255),
    "nodata -9999": _bordered("int16", -9999, nodata=-9999),
    "NaN": _bordered("float32", np.nan),
    "16-bit": _bordered("uint16", 0, 257, nodata=0),
    "float to 1": _bordered("float32", np.nan, 1 / 255),
    "BGR": _raster(RGB[::-1], ["blue", "green", "red"], mask=VALID, photometric="minisblack"),
    "BigTIFF in strips": _raster(RGB, mask=VALID, bigtiff="yes", blockysize=1),
    "VRT": _mosaic(_bordered("uint8", 0, nodata=0)),
    "no CRS": _raster(RGB, mask=VALID, crs=None),
    "degrees": _raster(RGB, mask=VALID, **DEGREES),
    "a constant band": _raster(_NO_BLUE, mask=VALID),
    "one band at nodata": _raster(_NO_BLUE, nodata=0),
    "a dead band": _raster(np.where(_NO_BLUE, _NO_BLUE, np.nan).astype(np.float32)),
    "smaller than a window": _raster(
        RGB[:, 12:17, 10:36], transform=METRE_GRID @ Affine.translation(10, 12)
    ),
    "all nodata": _raster(RGB * 0, nodata=0),
    "cut off": _cut(_raster(RGB)),
    "too many bands": _raster(np.ones((1001, SIDE, SIDE), np.uint8)),
}


def _map(dtype="uint8", fill=0, codes=(1, 2, 3), **profile):
    tags = {f"CLASS_{code}": name for code, name in zip(codes, NAMES, strict=True)}
    values = np.where(VALID, np.array(codes)[STANDS], fill).astype(dtype)
    return _raster(values, **{"tags": tags, "nodata": fill, **profile})


MAPS = {
    "clean": _map(tiled=True),
    "nodata 255": _map(fill=255),
    "nodata -9999": _map("int16", -9999),
    "undeclared -9999": _map("int16", -9999, nodata=None),
    "masked": _map(fill=1, nodata=None, mask=VALID),
    "reals with NaN": _map("float32", np.nan),
    "codes above 255": _map("uint16", codes=CODES),
    "BigTIFF in strips": _map(bigtiff="yes", blockysize=1),
    "VRT": _mosaic(_map()),
    "degrees": _map(**DEGREES),
    "no CRS": _map(crs=None),
    "all nodata": _map(mask=VALID & False, nodata=None),
    "cut off": _cut(_map()),
}


def _layer(name="given.gpkg", crs=UTM, shapes=SHAPES, classes=CLASSES, field="class", **options):
    def write(folder):
        moved = reproject(np.array(shapes, object), UTM, crs)
        with warnings.catch_warnings(action="ignore"):  # about a missing CRS
            return write_features(folder / name, moved, {field: classes}, crs, **options)

    return write


def _two_layers(field):
    def write(folder):
        _layer(shapes=SHAPES[:1], classes=CLASSES[:1], field=field, layer="2024")(folder)
        return _layer(layer="2025")(folder)

    return write


def _shapefile(encoding, size=None):
    def write(folder):
        path = _layer("given.shp", encoding=encoding)(folder)
        path.with_suffix(".cpg").unlink()
        path.write_bytes(path.read_bytes()[:size])
        return path

    return write


def _kml(folder):
    """Google Earth keeps each class in a folder, and each folder is a layer."""
    rings = (
        " ".join(f"{x},{y},0" for x, y in shape.exterior.coords)
        for shape in reproject(np.array(SHAPES), UTM, "EPSG:4326")
    )
    folders = "".join(
        f"<Folder><name>{at}</name><Placemark><name>{name}</name><Polygon><outerBoundaryIs>"
        f"<LinearRing><coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs></Polygon>"
        "</Placemark></Folder>"
        for at, (name, ring) in enumerate(zip(CLASSES, rings, strict=True))
    )
    path = folder / "given.kml"
    path.write_text(f"<kml><Document>{folders}</Document></kml>", "utf-8")
    return path


def _crossed(shape):
    """Its outline overshoots a corner and loops back, as a slip of the mouse leaves it."""
    left, bottom, right, top = shape.bounds
    loop = [(right + 0.01, bottom), (right, bottom - 0.01)]
    return shapely.Polygon([(left, bottom), *loop, (right, top), (left, top)])


_HOLED = SHAPES[0].difference(metres(8.9, 12.9, 9.1, 13.1))
_BLANKS = {"shapes": [*SHAPES, None, shapely.Polygon()], "classes": [*CLASSES, *NAMES[:2]]}
_TO_DEGREES = DEGREES["transform"] @ ~METRE_GRID
_ON_DEGREES = _layer(shapes=apply_affine(np.array(SHAPES), _TO_DEGREES), crs=None)
LAYERS = {
    "clean": _layer(),
    "another CRS": _layer(crs="EPSG:4326"),
    "no CRS": _layer(crs=None),
    "Shapefile": _layer("given.shp", "EPSG:3035"),
    "UTF-8 without a .cpg": _shapefile("UTF-8"),
    "Windows-1252 without a .cpg": _shapefile("CP1252"),
    "cut off": _shapefile("UTF-8", 700),
    "GeoJSON": _layer("given.geojson", "EPSG:4326"),
    "GeoJSON in metres": _layer("given.geojson", None),
    "KML": _kml,
    "one layer with the field": _two_layers("unit"),
    "multipart, holed, self-crossing": _layer(
        shapes=[_HOLED, shapely.MultiPolygon([SHAPES[1]]), _crossed(SHAPES[2]), *SHAPES[3:]]
    ),
    "empty geometry": _layer(**_BLANKS),
    "empty class": _layer(shapes=[*SHAPES, *SHAPES[:2]], classes=[*CLASSES, None, " "]),
    "case and spaces": _layer(classes=["GRÆS", *CLASSES[1:-1], " revling  pa\u030a klit"]),
    "field in another case": _layer(field="CLASS"),
    "codes as reals": _layer(classes=np.repeat(CODES, 3).astype(float)),
    "one class": _layer(shapes=SHAPES[:3], classes=CLASSES[:3]),
    "two layers with the field": _two_layers("class"),
    "no overlap": _layer(shapes=[shapely.transform(s, lambda xy: xy + 900) for s in SHAPES]),
    "no features": _layer(shapes=[None], classes=["a"]),
    "too many classes": _layer(
        shapes=[metres(n % 60, 10 + n // 60, n % 60 + 1, 11 + n // 60) for n in range(251)],
        classes=list(range(251)),
    ),
    "a code too high": _layer(classes=[70_000, *range(8)]),
}


def _danish(text):
    return text.replace(",", ";").replace(".5", ",5").replace("\n", "\r\n")


def _titled(text):
    """The title is a column's name too."""
    return f"{text.split(',')[0].title()},,\n,,\n" + text.replace("\n", "\n,,\n")


SAVINGS = {
    "plain": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Danish Excel": lambda text: _danish(text).encode("cp1252"),
    "title and empty rows": lambda text: _danish(_titled(text)).encode(),
}


def _table(saving, last=""):
    def write(folder):
        rows = (f"{p.x},{p.y},{name}" for p, name in zip(POINTS, CLASSES, strict=True))
        (folder / "given.csv").write_bytes(saving("\n".join(["x,y,class", *rows, last])))
        return folder / "given.csv"

    return write


POINT_FILES = {
    "clean": _layer(shapes=POINTS),
    **{name: _table(saving) for name, saving in SAVINGS.items()},
    "a row without a place": _table(SAVINGS["plain"], ",,Græs"),
    "thousands separators": _table(SAVINGS["Danish Excel"], "500.011.5,6.329.984.5,Græs"),
}


def write_cloud(folder, transform=METRE_GRID):
    """Flat ground with a hedge, in the CRS of whichever image it is given with."""
    rows, columns = np.indices((2 * SIDE, 2 * SIDE)).reshape(2, -1) / 2 + 0.25
    x, y = transform @ (columns, rows)
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.offsets, header.scales = [x.min(), y.min(), 0], [0.001] * 3
    if transform is not METRE_GRID:
        header.add_crs(pyproj.CRS(4326))
        header.scales = [1e-8, 1e-8, 0.001]
    cloud, hedge = laspy.LasData(header), abs(columns - 52) < 2
    cloud.x, cloud.y, cloud.z, cloud.classification = x, y, 10 + 5.0 * hedge, 2 + 3 * hedge
    cloud.write(folder / "cloud.las")
    return folder / "cloud.las"


def saved(site, role, kind, folder):
    """The site with one file in another form, and what has to follow that."""
    writers = {"image": IMAGES, "map": MAPS, "labels": LAYERS, "points": POINT_FILES}[role]
    changed = {"labels" if role == "points" else role: writers[kind](folder)}
    if kind == "degrees":
        changed |= {
            "labels": _ON_DEGREES(folder),
            "cloud": write_cloud(folder, DEGREES["transform"]),
        }
    return site | changed | ({"field": "name"} if kind == "KML" else {})
