"""The tasks that the tab Results runs on the chosen map, and how their results are shown."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProcessingException,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)

from ...engine.tasks import Task
from ...engine.tasks.finishing import Report, Tidy
from ...engine.tasks.labelling import ImportLabels
from ...engine.tasks.monitoring import Assess, Cover, Patches, Sample
from ..choices import is_of_change
from ..handover import Handover, file_of
from ..legends import legend_table
from ..loading import MADE_BY
from ..open_outputs import layers_showing
from ..print_layout import add_print_layout
from ..styles import style_new
from .checking import count_answered
from .later_flight import LaterFlight
from .mapper import OF_IMAGE, add_over
from .repainting import Repainting
from .saved_maps import new_file_beside, open_page
from .snapshot import Snapshot
from .sources import Sources, add_on_top

Result = dict[str, Any]
_SEEDS = 10**6


class ResultTasks:
    def __init__(self, iface: Any, sources: Sources, later: LaterFlight) -> None:
        self.iface, self.sources, self.later = iface, sources, later
        self.panel, self.form = sources.form, sources.form.results
        self.jobs, self.say = sources.jobs, later.say

    @property
    def image(self) -> Any:
        """The one that the chosen map is of, or else the flight that is shown."""
        map_layer, panel = self.form.map.layer, self.panel
        own = QgsProject.instance().mapLayer(map_layer.customProperty(OF_IMAGE, ""))
        if own is not None:
            return own
        boxes = (panel.later, panel.image) if panel.flip.isChecked() else (panel.image, panel.later)
        flights, tags = (
            [box.currentLayer() for box in boxes],
            map_layer.dataProvider().htmlMetadata(),
        )
        named = (
            one for one in flights if (f := file_of(one)) and f"CALLUNA_IMAGE={f.name}" in tags
        )
        return next(named, flights[0])

    def add(self, layer: QgsMapLayer) -> None:
        self.sources.leave_out_results(layer)
        add_on_top(layer)

    def _run(
        self,
        kind: type[Task],
        options: Callable[[Handover], Result],
        then: Callable[[Result], None],
    ) -> None:
        """On the chosen map."""
        handover = Handover()
        task = kind.create(map=handover.raster(self.form.map.layer), **options(handover))
        self.later.mapper.warnings.clear()
        self.iface.mapCanvas().setFocus()
        self.jobs.run(task, handover, lambda result: self.sources.attempt(partial(then, result)))

    def _new_file(self, title: str, suffix: str) -> Path:
        return new_file_beside(self.form.map.layer, title, suffix)

    def _units(self, handover: Handover) -> Result:
        field = self.form.unit_name.currentField() or None
        return {"units": _features(self.form.units.layer, handover), "name_field": field}

    def _show_layer(self, task: str, lines: int, result: Result) -> None:
        """With the first lines of the summary."""
        path = Path(result["layer"])
        layer = QgsVectorLayer(str(path), f"Calluna: {path.stem.replace('_', ' ')}")
        layer.setCustomProperty(MADE_BY, task)
        if self.form.map.layer is not None:
            layer.setCustomProperty(OF_IMAGE, self.form.map.layer.customProperty(OF_IMAGE, ""))
        self.add(layer)
        self.say(f"{' '.join(result['summary'].splitlines()[:lines])} {_saved_as(path)}")
        if task == Cover.name:  # its fills would hide the map
            QgsProject.instance().layerTreeRoot().findLayer(layer.id()).setItemVisibilityChecked(
                False
            )
            self.iface.showAttributeTable(layer)

    def apply(self, repainting: Repainting) -> None:
        old, strokes = self.form.map.layer, repainting.strokes
        if not strokes.featureCount():
            raise QgsProcessingException("Nothing is repainted yet. Press Repaint, and drag.")
        ids = old.id(), strokes.id()
        repainting.put_away()

        def show(result: Result) -> None:
            project, path = QgsProject.instance(), Path(result["map"])
            new, (old, strokes) = QgsRasterLayer(str(path), path.stem), map(project.mapLayer, ids)
            style_new(new, result)
            if old is not None:
                new.setRenderer(old.renderer().clone())
                new.setName(f"{old.name().removesuffix(', repainted')}, repainted")
                _succeed(old, new)
            add_over(new, [old], is_shown=True)
            if strokes is not None:
                strokes.rollBack()
                project.removeMapLayer(strokes)
            self.say(f"{' '.join(result['steps'])} {_saved_as(path)}")

        out = self._new_file("tidied", "tif")
        self._run(
            Tidy, lambda handover: {"repaint": _features(strokes, handover), "out": out}, show
        )

    def tidy(self) -> None:
        from processing import createAlgorithmDialog

        values = {"MAP": self.form.map.layer, "OUTPUT": str(self._new_file("tidied", "tif"))}
        self.dialog = createAlgorithmDialog("calluna:tidy", values)
        self.dialog.algorithmFinished.connect(partial(_follow_tidy, self.form.map.layer.id()))
        self.dialog.show()

    def cover(self) -> None:
        out, show = self._new_file("cover", "gpkg"), partial(self._show_layer, Cover.name, 1)
        self._run(Cover, lambda handover: {**self._units(handover), "out": out}, show)

    def sample(self, position_error: float | None) -> None:
        options = {
            "plots": self.form.plots.value() or None,
            "position_error": position_error,
            "seed": secrets.randbelow(_SEEDS),  # or a second press would draw the same points
            "out": self._new_file("check_points", "gpkg"),
        }
        self._run(Sample, lambda _: options, partial(self._show_layer, Sample.name, 2))

    def assess(self) -> None:
        def show(result: Result) -> None:
            self.say(f"{result['summary'].splitlines()[0]} {_saved_as(Path(result['report']))}")
            open_page(result["report"])

        out, points = self._new_file("accuracy", "html"), self.form.points.layer
        self._run(
            Assess, lambda handover: {"reference": _features(points, handover), "out": out}, show
        )

    def patches(self) -> None:
        options = {
            "classes": self.form.chosen,
            "most": self.form.most.value() or None,
            "out": self._new_file("work_list", "gpkg"),
        }
        show = partial(self._show_layer, Patches.name, 1)
        self._run(Patches, lambda handover: {**options, **self._units(handover)}, show)

    def take_answers(self) -> None:
        (image, _, labels), handover = self.panel.choices(), Handover()
        file = file_of(labels)
        if image is None or file is None or legend_table(labels) is None:
            raise QgsProcessingException(
                "On the first tab, choose the image and a label layer that New… has made."
            )
        if labels.isModified():
            raise QgsProcessingException("Save the labels first, on the first tab.")
        task = ImportLabels(
            image=handover.raster(image),
            labels=_features(self.form.work.layer, handover),
            out=file,
        )

        def show(result: Result) -> None:
            self.panel.layer.reload()
            self.panel.layer.triggerRepaint()
            self.say(f"{result['summary']} Map the site again to learn from them.")

        self.jobs.run(task, handover, show)

    def report(self) -> None:
        form, image, project = self.form, self.image, QgsProject.instance()
        if is_of_change(form.map.layer):
            raise QgsProcessingException("Choose a map of the classes. The report adds the change.")
        change = Path(self.later.report).parent if self.later.report else None
        points, remark = form.points.layer, ""
        if points is not None and not count_answered(points):
            points, remark = None, "The check points have no answers yet, and are left out. "
        if points is not None and is_of_change(points):
            points = None
        layers = project.mapLayers().values()
        beside = [one for one in layers if (file := file_of(one)) and file.parent == change]
        of_change = [one for one in beside if isinstance(one, QgsVectorLayer) and is_of_change(one)]
        change_points = max(filter(count_answered, of_change), key=count_answered, default=None)

        def options(handover: Handover) -> Result:
            return {
                **self._units(handover),
                "image": None if image is None else handover.raster(image),
                "reference": _features(points, handover),
                "patches": _features(form.work.layer, handover),
                "change": change,
                "change_points": _features(change_points, handover),
                "heading": project.title() or project.baseName() or None,
                "author": project.metadata().author() or None,
                "out": self._new_file("site_report", "html"),
            }

        def show(result: Result) -> None:
            self.say(
                f"{remark}For a PDF, print it from the browser. {_saved_as(Path(result['report']))}"
            )
            open_page(result["report"])

        self._run(Report, options, show)

    def print_layout(self) -> None:
        project, form = QgsProject.instance(), self.form
        title = project.title() or project.baseName() or "Vegetation map"
        layout = add_print_layout(title, form.map.layer, self.image, form.units.layer)
        self.iface.openLayoutDesigner(layout)


def _saved_as(path: Path) -> str:
    """A whole path would make the message so long that the buttons move."""
    return f"Saved as {path.name} in the folder {path.parent.name}."


def _succeed(old: QgsMapLayer, new: QgsMapLayer) -> None:
    """A tidied map takes the place of the one that it was made from."""
    new.setCustomProperty(OF_IMAGE, old.customProperty(OF_IMAGE, ""))
    new.setOpacity(old.opacity())
    QgsProject.instance().layerTreeRoot().findLayer(old.id()).setItemVisibilityChecked(False)


def _follow_tidy(old_id: str, is_done: bool, results: Result) -> None:
    project = QgsProject.instance()
    if is_done and (old := project.mapLayer(old_id)) is not None:
        for new in layers_showing(project, [Path(results["OUTPUT"])]):
            _succeed(old, new)


def _features(layer: Any, handover: Handover) -> Any:
    """With its unsaved edits. None for no layer."""
    return None if layer is None else handover.features(Snapshot(layer), [])
