"""The Save job task."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ..annotation.layer import LAYER, write_labels, write_legend
from ..data.images import open_layers
from ..data.joined import JoinedSource
from ..data.layers import LayerSource
from ..errors import listing
from ..geo.labels.files import Drawn, is_raster
from ..geo.labels.points import ERROR_FIELDS
from ..geo.labels.rasters import copy_with_legend
from ..geo.vectors.features import write_layer
from ..io.outputs import staging
from ..io.tables import find_name
from ..tasks.declare import INPUTS, OUTPUTS, Result
from ..tasks.names import COPY_ENDING, SUGGESTED
from ..tasks.saved import JOB_FILE, JOB_FORMAT
from ..tasks.training import SaveJob

_APPLIED_TO_LABELS = ("class_field", "layer", "labels_crs")


def run(job: SaveJob) -> Result:
    # Placed now, so that faults show here and not on the server.
    with open_layers(job) as (source, drawn), staging() as stage:
        source.require_two_classes(listing(job.labels))
        folder, is_one_image = stage.draft_folder(job.out), not isinstance(source, JoinedSource)
        labels = [
            _save_labels(own, source if is_one_image else None, folder / f"labels{number}")
            for own, number in zip(drawn, ["", *range(2, len(drawn) + 1)], strict=True)
        ]
        images, lidar = ([_refer(path, folder) for path in own] for own in (job.image, job.lidar))
        for file in source.files:
            if COPY_ENDING in file:  # QGIS deletes these on closing
                shutil.copy(file, folder)
        files: dict[str, Any] = {"lidar": lidar, "labels": labels if labels[1:] else labels[0]}
        if images:
            files["image"] = images if images[1:] else images[0]
        applied = _APPLIED_TO_LABELS + ("point_error",) * is_one_image
        settings = {
            parameter.name: getattr(job, parameter.name)
            for parameter in job.parameters()
            if parameter.kind not in INPUTS + OUTPUTS and parameter.name not in applied
        }
        saved = {"format_version": JOB_FORMAT, "settings": settings, "files": files}
        (folder / JOB_FILE).write_text(json.dumps(saved, indent=2), encoding="utf-8")
    return {
        "folder": str(job.out),
        "summary": f"Saved {job.out}. Copy it to the server, with the imagery in it or beside it, "
        f'and run:\n  python -m engine.train --config "{job.out.name}" --devices 4',
    }


def _save_labels(drawn: Drawn, placed: LayerSource | None, stem: Path) -> str:
    """Gives the file's name. Labels of several images are saved as they were drawn."""
    path = stem.with_suffix(".tif" if is_raster(drawn.path) else ".gpkg")
    if path.suffix == ".tif":  # a label raster keeps its own codes
        copy_with_legend(drawn.path, path)
    elif placed:
        labels, legend, grid = placed.labels, placed.legend, placed.stack.grid
        fields = {
            "class": np.array(legend.names, object)[labels.classes],
            "origin": np.where(labels.independent, "drawn", SUGGESTED),
        }
        write_labels(path, grid.crs, legend.entries, grid.to_world(labels.shapes), fields)
    else:
        drawn = drawn.select(drawn.usable)
        fields = {"class": drawn.names, "origin": np.where(drawn.independent, "drawn", SUGGESTED)}
        if error := find_name(ERROR_FIELDS, list(drawn.fields)):
            fields[error] = drawn.fields[error]
        write_layer(path, LAYER, drawn.shapes, fields, drawn.crs, "Unknown")
        write_legend(path, drawn.legend)
    return path.name


def _refer(path: Path, folder: Path) -> str:
    """QGIS's link files are temporary, so they go into the job."""
    return Path(shutil.copy(path, folder)).name if path.suffix == ".gdal" else str(path)
