"""Layers of the project whose files a run writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import (
    QgsMapLayer,
    QgsMapLayerStyle,
    QgsProject,
    QgsVectorLayer,
)

from . import main_thread
from .handover import file_of
from .styles import restyle


def layers_showing(project: QgsProject | None, paths: Iterable[Path]) -> list[QgsMapLayer]:
    files = {path.resolve() for path in paths}
    layers = project.mapLayers().values() if project else []
    return [layer for layer in layers if (file := file_of(layer)) and file.resolve() in files]


class _Closed(NamedTuple):
    id: str
    source: str
    style: QgsMapLayerStyle


@contextmanager
def closing_outputs(project: QgsProject | None) -> Iterator[Callable[[list[Path]], str]]:
    """Gives a function that closes the layers of some files until the end, or says why not.

    Windows refuses to replace an open file. Elsewhere, GDAL and SQLite would write the old file's
    side files over the new one's when the layer closes.
    """
    closed: list[_Closed] = []

    def close(files: list[Path]) -> str:
        layers = layers_showing(project, files)
        if edited := [file_of(layer) for layer in layers if layer.isModified()]:
            return f"{edited[0]} has unsaved edits in QGIS, so it is left alone."
        closed.extend(map(_close, layers))
        return ""

    def let_go(files: list[Path]) -> str:
        objection = main_thread.call(lambda: close(files))
        if objection is None:
            return f"QGIS was too busy to say whether {files[0]} has unsaved edits."
        return objection

    def open_again() -> None:
        for earlier in closed:
            if (layer := project and project.mapLayer(earlier.id)) is not None:
                layer.setDataSource(earlier.source, layer.name(), layer.providerType())
                earlier.style.writeToLayer(layer)

    try:
        yield let_go
    finally:
        main_thread.post(open_again)


def _close(layer: QgsMapLayer) -> _Closed:
    closed = _Closed(layer.id(), layer.source(), QgsMapLayerStyle())
    closed.style.readFromLayer(layer)
    if isinstance(layer, QgsVectorLayer):
        layer.rollBack()  # it has no changes, but may be in edit mode
        layer.blockSignals(True)  # an attribute table that has seen it empty would stay so
    layer.setDataSource("", layer.name(), layer.providerType())
    layer.blockSignals(False)
    return closed


def show_anew(layers: Iterable[QgsMapLayer], result: dict[str, Any]) -> None:
    for layer in layers:
        layer.reload()  # labels are added in place
        restyle(layer, result)
        layer.triggerRepaint()
