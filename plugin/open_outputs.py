"""Layers of the project whose files a run writes."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsMapLayer, QgsMapLayerStyle, QgsProject
from qgis.PyQt.QtCore import QObject, pyqtSignal, pyqtSlot

from .handover import file_of
from .styles import restyle

_MOST_SECONDS = 10  # to wait for the main thread, which may itself be waiting for the run


def layers_showing(project: QgsProject | None, paths: Iterable[Path]) -> list[QgsMapLayer]:
    files = {path.resolve() for path in paths}
    layers = project.mapLayers().values() if project else []
    return [layer for layer in layers if (file := file_of(layer)) and file.resolve() in files]


class OpenOutputs(QObject):
    """Closes a project's layers while their files are replaced, and opens them again.

    Windows refuses to replace an open file. Elsewhere, GDAL and SQLite would write the old file's
    side files over the new one's when the layer closes. Call it from any thread.
    """

    _asked = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._asked.connect(self._do)

    @pyqtSlot(object)
    def _do(self, action: Callable[[], None]) -> None:
        action()

    @contextmanager
    def closing(self, project: QgsProject | None) -> Iterator[Callable[[list[Path]], str]]:
        """Gives the function that closes the layers of some files, or says why not."""
        closed: list[_Closed] = []

        def let_go(files: list[Path]) -> str:
            answer: queue.Queue[str] = queue.Queue()

            def close() -> None:
                layers = layers_showing(project, files)
                if edited := [file_of(layer) for layer in layers if layer.isModified()]:
                    answer.put(f"{edited[0]} has unsaved edits in QGIS, so it is left alone.")
                else:
                    closed.extend(map(_close, layers))
                    answer.put("")

            self._asked.emit(close)
            try:
                return answer.get(timeout=_MOST_SECONDS)
            except queue.Empty:
                return ""

        def open_again() -> None:
            for earlier in closed:
                if (layer := project and project.mapLayer(earlier.id)) is not None:
                    layer.setDataSource(earlier.source, layer.name(), layer.providerType())
                    earlier.style.writeToLayer(layer)

        try:
            yield let_go
        finally:
            self._asked.emit(open_again)


open_outputs = OpenOutputs()  # made on the main thread, where its slot then runs


class _Closed(NamedTuple):
    id: str
    source: str
    style: QgsMapLayerStyle


def _close(layer: QgsMapLayer) -> _Closed:
    closed = _Closed(layer.id(), layer.source(), QgsMapLayerStyle())
    closed.style.readFromLayer(layer)
    if layer.isEditable():
        layer.rollBack()  # it has no changes
    layer.setDataSource("", layer.name(), layer.providerType())
    return closed


def show_anew(layers: Iterable[QgsMapLayer], result: dict[str, Any]) -> None:
    for layer in layers:
        layer.reload()  # labels are added in place
        restyle(layer, result)
        layer.triggerRepaint()
