"""The Save job task."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from ..annotation.layer import write_labels
from ..data.layers import layer_source
from ..geo.imagery.stack import open_stack
from ..geo.labels.files import read_drawn
from ..geo.labels.rasters import copy_with_legend
from ..io.outputs import staging
from ..tasks.declare import INPUTS, OUTPUTS, Result
from ..tasks.names import SUGGESTED
from ..tasks.reading import Overrides
from ..tasks.saved import JOB_FILE, JOB_FORMAT
from ..tasks.training import SaveJob

_LABELS, _LABEL_RASTER = "labels.gpkg", "labels.tif"
_APPLIED_TO_LABELS = ("class_field", "layer", "labels_crs", "point_error")


def run(job: SaveJob) -> Result:
    with open_stack(job.image, job.lidar, Overrides.of(job)) as stack, staging() as stage:
        folder = stage.draft_folder(job.out)
        drawn = read_drawn(job.labels or Path(), job.class_field, job.layer, job.labels_crs)
        # Placed now, so that faults show here and not on the server.
        source = layer_source(stack, drawn, job.point_error)
        source.require_two_classes(job.labels)
        labels, legend = source.labels, source.legend
        files: dict[str, Any] = {"lidar": [_refer(path, folder) for path in job.lidar]}
        if job.image:
            files["image"] = _refer(job.image, folder)
        files["labels"] = _LABEL_RASTER if drawn.codes else _LABELS
        if drawn.codes:  # a label raster keeps its own codes
            copy_with_legend(drawn.path, folder / _LABEL_RASTER)
        else:
            fields = {
                "class": np.array(legend.names, object)[labels.classes],
                "origin": np.where(labels.independent, "drawn", SUGGESTED),
            }
            write_labels(
                folder / _LABELS,
                stack.grid.crs,
                legend.entries,
                stack.grid.to_world(labels.shapes),
                fields,
            )
        settings = {
            parameter.name: getattr(job, parameter.name)
            for parameter in job.parameters()
            if parameter.kind not in INPUTS + OUTPUTS and parameter.name not in _APPLIED_TO_LABELS
        }
        saved = {"format_version": JOB_FORMAT, "settings": settings, "files": files}
        (folder / JOB_FILE).write_text(json.dumps(saved, indent=2), encoding="utf-8")
    return {
        "folder": str(job.out),
        "summary": f"Saved {job.out}. Copy it to the server, with the imagery in it or beside it, "
        f'and run:\n  python -m engine.train --config "{job.out.name}" --devices 4',
    }


def _refer(path: Path, folder: Path) -> str:
    """QGIS's link files are temporary, so they go into the job."""
    return Path(shutil.copy(path, folder)).name if path.suffix == ".gdal" else str(path)
