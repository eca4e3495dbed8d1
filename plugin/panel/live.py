"""Keep the engine told of the imagery, the labels and the view, and show what it paints."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from qgis.core import QgsProject, QgsRasterLayer
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from ...engine.geo.heath import Entry
from ...engine.tasks.names import class_key
from ..handover import Handover
from ..styles import has_default_bands, show_bands
from .link import Link, Message
from .overlay import Overlay
from .snapshot import Snapshot

_SETTLING_MS = 60  # of a view that is being zoomed


class LiveMap(QObject):
    painted = pyqtSignal()  # the whole view shows the latest labels
    unpainted = pyqtSignal(str)  # why those labels give no map
    progressed = pyqtSignal(str, float)

    def __init__(self, canvas: QgsMapCanvas, link: Link) -> None:
        super().__init__(link)
        self.canvas, self.link, self.overlay = canvas, link, Overlay(canvas)
        self.is_on = self.shows_doubt = self._stopped_previews = False
        self._image_id, self._revision = "", 0
        self._sent_labels: object = None
        self.handover = Handover()  # if it has to convert, the imagery is then opened again
        self._moved = QTimer(self, singleShot=True, interval=_SETTLING_MS, timeout=self._send_view)
        link.heard.connect(self._hear)
        self.painted.connect(self._resume_previews)
        self.unpainted.connect(self._resume_previews)
        canvas.extentsChanged.connect(self._follow)
        canvas.destinationCrsChanged.connect(self._reproject)

    def open(self, image: QgsRasterLayer | None, lidar: QgsRasterLayer | None) -> None:
        self._image_id = ""
        self.forget_labels()
        self._send_view()
        self.handover.close()
        handover = self.handover = Handover()
        files = {} if image is None else handover.imagery(image, lidar)
        if image is None or handover.has_to_convert:
            self.link.stop()
            return
        self.link.set("open", image=str(files["image"][0]), lidar=list(map(str, files["lidar"])))
        self.link.names, self._image_id = handover.names, image.id()
        self.overlay.clear(image.crs())
        self._send_view()

    @property
    def is_open(self) -> bool:
        return bool(self._image_id)

    def forget_labels(self) -> None:
        self._sent_labels = None
        self._send_labels({"name": "", "crs": None, "features": []})
        self.calibrate(None)
        self.overlay.clear()

    def show_labels(self, snapshot: Snapshot, entries: list[Entry]) -> None:
        self.overlay.set_colours({class_key(entry.name): entry.colour for entry in entries[::-1]})
        # The engine must know the labels' ids too, for Check.
        legend = [Entry(entry.name, code=entry.code) for entry in entries if entry.code >= 0]
        key = snapshot.digest, [feature[0] for feature in snapshot.features], legend
        if key != self._sent_labels:
            self._sent_labels = key
            self._send_labels({**snapshot.as_request(), "legend": legend})

    def suspend_previews(self) -> None:
        """After each repaint, QGIS draws the eight views around. The fit needs those cores."""
        if self.is_on and self.canvas.previewJobsEnabled():
            self.canvas.setPreviewJobsEnabled(False)
            self._stopped_previews = True

    def _resume_previews(self) -> None:
        if self._stopped_previews:
            self.canvas.setPreviewJobsEnabled(True)
            self._stopped_previews = False

    def calibrate(self, model: Path | None) -> None:
        self.link.set("validated", model=model and str(model))

    def switch(self, *, on: bool, doubt: bool) -> None:
        if (on, doubt) != (self.is_on, self.shows_doubt):
            self.is_on, self.shows_doubt = on, doubt
            self._resume_previews()
            self.overlay.clear()
            self.link.set("view", extent=None)  # so that it sends every tile again
            self._send_view()

    def use_natural_colour(self) -> None:
        image_id = self._image_id

        def show(answer: Message) -> None:
            image = QgsProject.instance().mapLayer(image_id)
            if answer.get("bands") and image is not None and has_default_bands(image):
                show_bands(image, answer["bands"])

        if image_id and has_default_bands(QgsProject.instance().mapLayer(image_id)):
            self.link.ask("colours", show)

    def close(self) -> None:
        self._moved.stop()
        self._resume_previews()
        self.canvas.extentsChanged.disconnect(self._follow)
        self.canvas.destinationCrsChanged.disconnect(self._reproject)
        self.canvas.scene().removeItem(self.overlay)
        self.handover.close()

    def _send_labels(self, request: dict[str, Any]) -> None:
        self._revision += 1
        self.link.set("labels", **request, revision=self._revision)

    def _follow(self) -> None:
        if self.is_on:
            self._moved.start()

    def _reproject(self) -> None:
        self.overlay.reproject()
        self._follow()

    def _send_view(self) -> None:
        image, settings = QgsProject.instance().mapLayer(self._image_id), self.canvas.mapSettings()
        if image is None or not self.is_on:
            self.link.set("view", extent=None)
            return
        box = settings.outputExtentToLayerExtent(image, settings.visibleExtent())
        if not box.isFinite() or box.isEmpty():  # the view reaches off the globe
            box = image.extent()
        size = settings.deviceOutputSize()
        self.link.set(
            "view",
            extent=[box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()],
            dots=max(1, math.hypot(size.width(), size.height())),
            doubt=self.shows_doubt,
        )

    def _hear(self, event: Message) -> None:
        kind = event["event"]
        if kind == "progress":
            self.progressed.emit(event["stage"], event["done"] / event["total"])
        elif not self.is_on or event.get("revision") != self._revision:
            return  # about labels that have changed since
        elif kind == "tiles":
            self.overlay.keep_only(event["keys"])
        elif kind == "tile":
            self.overlay.put(event["key"], event["picture"])
        elif kind == "painted":
            self.painted.emit()
        elif kind == "unpainted":
            self.overlay.clear()
            self.unpainted.emit(event["text"])
