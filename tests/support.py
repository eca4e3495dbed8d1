"""Helpers that the tests share."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from affine import Affine

from engine import api, cli
from engine.runtime import progress

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
UTM = "EPSG:32632"  # a file in ETRS89 takes ten times as long to open
METRE_GRID = Affine(1, 0, 500_000, 0, -1, 6_330_000)

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here")


def command(*arguments):
    return [sys.executable, "-m", "engine", *map(str, arguments)]


def calluna(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, **{"cwd": ROOT, **options}
    )


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1) if dataset.count == 1 else dataset.read()


def write_raster(path, values, like=None, mask=None, tags=None, names=None, **profile):
    values = values[None] if values.ndim == 2 else values
    placed = {"crs": UTM, "transform": METRE_GRID}
    if like:
        with rasterio.open(like) as source:
            placed = {"crs": source.crs, "transform": source.transform}
    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(
        path, "w", **{"driver": "GTiff", "dtype": values.dtype, **size, **placed, **profile}
    ) as file:
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
        if names:
            file.descriptions = names
        file.update_tags(1, **(tags or {}))
    return path


def write_map(path, codes, names, **profile):
    tags = {f"CLASS_{code}": name for code, name in enumerate(names, 1)}
    return write_raster(path, codes.astype(np.uint8), tags=tags, nodata=0, **profile)


def write_features(path, shapes, fields, crs=UTM, **options):
    columns = [
        np.array(v, object) if isinstance(v[0], str | None) else np.array(v)
        for v in fields.values()
    ]
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(np.array(shapes, object)),
        columns,
        list(fields),
        crs=crs,
        geometry_type="Unknown",
        **options,
    )
    return path


def read_features(path, layer=None):
    """The shapes, and the fields by name."""
    meta, _, blobs, columns = pyogrio.raw.read(path, layer or 0)
    return shapely.from_wkb(blobs), dict(zip(meta["fields"], columns, strict=True))


def metres(left, top, right, bottom):
    """A box in pixels of METRE_GRID, as a polygon on the ground."""
    return shapely.box(*(METRE_GRID @ (left, bottom)), *(METRE_GRID @ (right, top)))


def mapped(model, folder, **options):
    out = folder / "mapped.tif"
    api.classify(model_file=model, out=out, **options)
    return read(out)


def sources(scene):
    return {"image": scene.image, "lidar": scene.lidar}


@contextmanager
def messages():
    heard = []

    class Ears(progress.Listener):
        def message(self, text, *, warning):
            heard.append(text)

    with progress.listening(Ears()):
        yield heard


def run_command(arguments):
    """The command line, in a process that is already running."""
    cli.main(arguments)
