"""Where the panel saves a map of the site, and what it calls the map's layer."""

from __future__ import annotations

import os
import re
import shutil
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from qgis.core import QgsMapLayer, QgsProcessingUtils, QgsProject
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices

from ..handover import file_of, is_temporary

_LONGEST_NAME = 60


def flight_name(image: QgsMapLayer) -> str:
    """The layer's name, after the folder that tells it from any others of that name."""
    file, namesakes = file_of(image), QgsProject.instance().mapLayersByName(image.name())
    others = [other for other in map(file_of, namesakes) if other and other != file]
    shared = {folder for other in others for folder in other.parts}
    own = [part for part in file.parent.parts if part not in shared] if file and others else []
    return " ".join([*own[-1:], image.name()])


def results_home(labels: QgsMapLayer, image: QgsMapLayer) -> Path:
    """Beside the labels; beside the image if they have no lasting place that can be written to."""
    for file in filter(None, map(file_of, (labels, image))):
        if os.access(file.parent, os.W_OK) and not is_temporary(file):
            return file.with_name(f"{file.stem}_calluna")
    return Path(QgsProcessingUtils.tempFolder(), "calluna")


def new_file_beside(map_layer: QgsMapLayer, title: str, suffix: str) -> Path:
    """For a result of this map. No earlier file is replaced, as it may hold field work."""
    file, home = file_of(map_layer), results_home(map_layer, map_layer)
    folder = file.parent if file and file.parent == home.parent else home
    # A tidied map's results go by the name of the map that it came from.
    own = re.sub(r"_?tidied(_\d+)?$", "", file.stem) if file else ""
    stem = title if own in ("map", "") else f"{own}_{title}"
    taken = {path.stem.casefold() for path in folder.glob("*")}
    numbered = (f"{stem}_{number}" for number in count(2))
    name = next(n for n in chain([stem], numbered) if n.casefold() not in taken)
    return folder / f"{name}.{suffix}"


def new_folder_name(flight: str, time: datetime) -> str:
    """No folder is used twice, as nothing about a path or a name shows that a flight is new."""
    name = "_".join(re.findall(r"[\w-]+", flight))[:_LONGEST_NAME]
    return f"{time:%Y-%m-%d_%H%M%S}_{name}"


def save_in_new_folder(files: list[Path], home: Path, flight: str, time: datetime) -> Path:
    folder = home / new_folder_name(flight, time)
    folder.mkdir(parents=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    return folder


def open_page(page: str) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(page))
