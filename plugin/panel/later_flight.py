"""The panel's later flight: map it with the first one's model, find change, and flip to it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from qgis.core import QgsProcessingException, QgsProject, QgsRasterLayer, QgsVectorLayer

from ...engine.tasks.change import Change
from ..choices import SCOPE, Choices, class_field
from ..handover import Handover
from ..loading import MADE_BY
from ..styles import style_new
from .class_list import ClassList
from .mapper import OF_IMAGE, Mapper, add_over
from .saved_maps import flight_name, new_folder_name, results_home

_RESULTS = (  # from the top down: the result's key, the layer's title, and whether it is ticked
    ("review_layer", "labels to review", True),
    ("patches_layer", "changed patches", True),
    ("map", "change", True),
    ("after", "map after", False),
    ("before", "map before", False),
)


class LaterFlight:
    def __init__(self, class_list: ClassList, mapper: Mapper, say: Callable[[str], None]) -> None:
        self.form, self.class_list, self.mapper, self.say = class_list.form, class_list, mapper, say
        self.report = ""  # of the last comparison
        self._boxes = {"later": self.form.later, "later_lidar": self.form.later_lidar}
        self._chosen = ""
        self.form.later.layerChanged.connect(self._follow_choice)
        self.form.flip.toggled.connect(self._show_later)

    def store(self) -> None:
        for role, box in self._boxes.items():
            layer = box.currentLayer()
            QgsProject.instance().writeEntry(SCOPE, role, "" if layer is None else layer.id())
        report = self.report and QgsProject.instance().writePath(self.report)
        QgsProject.instance().writeEntry(SCOPE, "change_report", report)

    def restore(self) -> None:
        project = QgsProject.instance()
        for role, box in self._boxes.items():
            box.setLayer(project.mapLayer(project.readEntry(SCOPE, role)[0]))
        report = project.readEntry(SCOPE, "change_report")[0]
        self.report = report and project.readPath(report)
        shown = project.layerTreeRoot().checkedLayers()
        first, later = self.form.image.currentLayer(), self.form.later.currentLayer()
        self.form.flip.setChecked(later in shown and first not in shown)

    def forget(self) -> None:
        self.report = ""

    def map_it(self) -> None:
        self.mapper.map_site(self._choices(), then=self._flip_to_later)

    def compare(self) -> None:
        first, later, time = self.form.choices(), self._choices(), datetime.now()
        name = f"{flight_name(first.image)} to {flight_name(later.image)}"
        home, handover = results_home(first.labels, first.image), Handover()
        before, after = (handover.imagery(one.image, one.lidar) for one in (first, later))
        task = Change(
            before=before["image"],
            after=after["image"],
            lidar=before["lidar"],
            later_lidar=after["lidar"],
            labels=handover.features(self.class_list.snapshot, self.class_list.for_engine),
            class_field=class_field(first.labels),
            out=home / new_folder_name("change", time),
        )

        def show(result: dict[str, Any]) -> None:
            self._flip_to_later()
            self.mapper.visibility.uncover()
            for key, title, is_shown in _RESULTS:
                if key in result:
                    kind = QgsVectorLayer if key.endswith("_layer") else QgsRasterLayer
                    layer = kind(result[key], f"Calluna: {title} ({name}, {time:%Y-%m-%d %H:%M})")
                    style_new(layer, result)
                    layer.setCustomProperty(MADE_BY, task.name)
                    layer.setCustomProperty(
                        OF_IMAGE, (first if key == "before" else later).image.id()
                    )
                    add_over(layer, (*first[:2], *later[:2]), is_shown=is_shown)
            self.mapper.visibility.show()
            self.report = result["report"]
            self.say(
                f"{result['summary'].splitlines()[0]} F flips between the flights, and H hides "
                f"the change. Saved in {task.out}"
            )

        self.mapper.warnings.clear()
        self.mapper.trainer.stop()
        self.mapper.jobs.run(task, handover, show)

    def _choices(self) -> Choices:
        first, image = self.form.choices(), self.form.later.currentLayer()
        lidar = None if first.lidar is None else self.form.later_lidar.currentLayer()
        if image is None or image == first.image:
            raise QgsProcessingException(
                "Choose the flight that was labelled as Image, and another as Later flight."
            )
        if first.lidar is not None and lidar is None:
            raise QgsProcessingException("Choose the later flight's height too, or no Height.")
        return first._replace(image=image, lidar=lidar)

    def _follow_choice(self, layer: Any) -> None:
        """QGIS's boxes signal more often than their layer changes."""
        before, self._chosen = self._chosen, "" if layer is None else layer.id()
        if before and before != self._chosen:
            self.forget()
            self.mapper.jobs.cancel()
            self.form.flip.setChecked(False)

    def _flip_to_later(self) -> None:
        self.form.flip.setChecked(True)
        self._show_later(True)

    def _show_later(self, is_later: bool) -> None:
        root = QgsProject.instance().layerTreeRoot()
        for box, is_shown in ((self.form.later, is_later), (self.form.image, not is_later)):
            layer = box.currentLayer()
            if layer is not None and (node := root.findLayer(layer.id())) is not None:
                node.setItemVisibilityChecked(is_shown)
                if is_shown:
                    node.setItemVisibilityCheckedParentRecursive(True)
