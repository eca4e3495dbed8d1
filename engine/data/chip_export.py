"""Cut labelled ground into a folder of small images for each class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from rasterio.io import MemoryFile

from ..errors import CallunaError
from ..geo.grid import Grid
from ..geo.imagery.bands import bad_bands
from ..geo.imagery.raster import Raster
from ..geo.imagery.stack import open_stack
from ..geo.labels.files import place, read_drawn
from ..geo.labels.shapes import Labels
from ..geo.patch import Patch, window_at
from ..io.tables import write_table
from ..runtime import progress
from ..tasks.limits import MAX_CHIPS
from ..tasks.names import SUGGESTED
from ..tasks.preparing import Chips
from . import sampling
from .chip_files import INDEX
from .splits import clusters

# Chips of polygons nearer than this many sides could share pixels: a diagonal, rounded up.
_GROUP_LINK_SIDES = 1.5
_LEAST_INSIDE_SHARE = 0.8  # of a chip, in its polygon; set by judgement
_LONGEST_FOLDER_NAME = 60  # by judgement, as Windows limits the length of a path


def cut_chips(job: Chips, folder: Path) -> int:
    """Cut chips side by side in each polygon, or one at its middle if none fits. Count them."""
    with open_stack(job.image) as stack:
        drawn = read_drawn(job.labels, job.class_field, job.layer, job.labels_crs)
        labels, legend = place(drawn, stack.grid, stack.main.path)
        if shapely.area(labels.shapes).sum() / job.size**2 > MAX_CHIPS:
            raise CallunaError(
                f"{job.labels} would give over {MAX_CHIPS:,} chips. Make them larger."
            )
        centres = _centres(labels, job.size)
        groups = clusters(labels, job.size * _GROUP_LINK_SIDES)
        folders = _folder_names(legend.names)
        rows = []
        spots = zip(*(column.tolist() for column in centres), strict=True)
        for row, column, owner in progress.track(spots, "Cutting chips", len(centres.rows)):
            box = window_at(row, column, job.size)
            patch = stack.read(box)
            if patch.valid[job.size // 2, job.size // 2]:
                k = labels.classes[owner]
                path = f"{folders[k]}/r{row}_c{column}.tif"
                _write_chip(folder / path, patch, stack.grid.cropped(box), stack.main)
                x, y = stack.grid.transform @ (box.left + job.size / 2, box.top + job.size / 2)
                rows.append(
                    [
                        path,
                        legend.names[k],
                        int(groups[owner]),
                        int(drawn.ids[labels.origins[owner]]),
                        x,
                        y,
                        row,
                        column,
                        "" if labels.independent[owner] else SUGGESTED,
                    ]
                )
    if not rows:
        raise CallunaError(
            f"The labels of {job.labels} lie where {job.image} has no data. Check their CRS."
        )
    write_table(
        folder / INDEX,
        ["path", "class", "group", "feature", "x", "y", "row", "column", "split"],
        rows,
    )
    return len(rows)


def _centres(labels: Labels, size: int) -> sampling.Centres:
    rows, columns, owners = sampling.lattice(labels, size)
    top, left = rows - size // 2, columns - size // 2
    inside = shapely.area(
        shapely.intersection(shapely.box(left, top, left + size, top + size), labels.shapes[owners])
    )
    pure = inside >= _LEAST_INSIDE_SHARE * size**2
    small = ~np.isin(np.arange(len(labels)), owners[pure])
    parts = zip((rows, columns, owners), sampling.middles(labels), strict=True)
    return sampling.distinct(
        sampling.Centres(*(np.append(some[pure], one[small]) for some, one in parts))
    )


def _folder_names(names: Sequence[str]) -> list[str]:
    """Names that any file system takes, and tells apart. The index has the real ones."""
    folders: list[str] = []
    for name in names:
        folder = re.sub(r"^[-. ]|[^\w. -]|[. ]$", "_", name[:_LONGEST_FOLDER_NAME])
        while folder.lower() in map(str.lower, folders) or re.fullmatch(
            r"(?i)con|prn|aux|nul|(com|lpt)\d", folder
        ):
            folder += "_"
        folders.append(folder)
    return folders


def _write_chip(path: Path, patch: Patch, grid: Grid, image: Raster) -> None:
    """With the image's data type and band tags, so that a model from chips can map the image."""
    pixels, wavelengths = patch.pixels, image.wavelengths
    if not image.calibrated and not np.isnan(pixels).any():
        pixels = pixels.astype(np.result_type(*image.dataset.dtypes))
    count, height, width = pixels.shape
    # Made in memory, as GDAL does not report what a full disk loses while a file is closed.
    with MemoryFile() as file:
        with file.open(
            driver="GTiff",
            width=width,
            height=height,
            count=count,
            crs=grid.crs,
            transform=grid.transform,
            dtype=pixels.dtype,
            compress="deflate",
            photometric="rgb" if count == 3 and not wavelengths else "minisblack",
        ) as chip:
            chip.write(pixels)
            chip.write_mask(patch.valid)
            for band, nm in enumerate(wavelengths or (), 1):
                chip.update_tags(band, wavelength=nm, wavelength_units="Nanometers")
            for band, index in enumerate(image.indexes, 1):
                chip.set_band_description(band, image.dataset.descriptions[index - 1] or "")
            for position in bad_bands(image.dataset, image.indexes):
                chip.update_tags(position + 1, bbl=0)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(file.read())
