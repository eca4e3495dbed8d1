"""The panel's second tab: from a finished map to cover, check points, a work list and a report."""

from __future__ import annotations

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
from qgis.PyQt.QtCore import QObject, QTimer
from qgis.PyQt.QtWidgets import QMenu

from ...engine.tasks import Task
from ...engine.tasks.finishing import Report, Tidy
from ...engine.tasks.labelling import ImportLabels
from ...engine.tasks.monitoring import Assess, Cover, Patches, Sample
from .. import choices
from ..choices import SCOPE
from ..handover import Handover, file_of
from ..legends import legend_table
from ..loading import MADE_BY
from ..print_layout import add_print_layout
from ..styles import classes_of_map, style_new
from .checking import Checking
from .later_flight import LaterFlight
from .mapper import OF_IMAGE, add_over
from .repainting import Repainting
from .saved_maps import new_file_beside, open_page
from .snapshot import Snapshot
from .sources import Sources, add_on_top

Result = dict[str, Any]
_REPAINTING = (
    "Pick a class, and drag over the map to repaint it. The wheel sets the size, and Ctrl+Z takes "
    "a stroke back. Apply saves a new map."
)


class Results(QObject):
    def __init__(self, iface: Any, sources: Sources, later: LaterFlight) -> None:
        super().__init__(sources)
        self.iface, self.sources, self.later = iface, sources, later
        self.panel, self.form = sources.form, sources.form.results
        self.jobs, self.say = sources.jobs, later.say
        self.repainting = Repainting(iface, self.form, sources.attempt, self._add)
        self.checking = Checking(iface.mapCanvas(), self.panel, self.say)
        # A result gets its style only after it is added.
        self._listing = QTimer(self, singleShot=True, interval=0)
        self._listing.timeout.connect(lambda: sources.attempt(self._list_layers))
        for signal, slot in self._outside_signals():
            signal.connect(slot)
        self._connect()
        choices.current_map = lambda: self.form.map.layer

    def _outside_signals(self) -> list[tuple[Any, Callable[..., None]]]:
        project = QgsProject.instance()
        return [
            (project.layersAdded, self._list_soon),
            (project.layersRemoved, self._list_soon),
            (project.layersRemoved, self._end_check),
            (project.layerTreeRoot().nameChanged, self._list_soon),
        ]

    def _connect(self) -> None:
        form, attempt, kinds = self.form, self.sources.attempt, QMenu(self.form)
        for text, error in (
            ("Plots to visit in the field", None),
            ("Points to check on screen", 0),
        ):
            kinds.addAction(text).triggered.connect(
                lambda _, error=error: attempt(partial(self._sample, error))
            )
        form.sample.setMenu(kinds)
        actions: list[tuple[Any, Callable[[], object]]] = [
            (form.paint.clicked, self._repaint),
            (form.apply.clicked, self._apply),
            (form.tidy.clicked, self._tidy),
            (form.cover.clicked, self._cover),
            (form.check.clicked, self._check),
            (form.assess.clicked, self._assess),
            (form.patches.clicked, self._patches),
            (form.answers.clicked, self._take_answers),
            (form.report.clicked, self._report),
            (form.print_layout.clicked, self._print_layout),
            (form.classes.itemClicked, lambda: self.pick(form.classes.currentRow())),
            (self.panel.tabs.currentChanged, self._list_layers),
            *((box.currentIndexChanged, self._follow_choices) for box in form.choices.values()),
        ]
        for signal, action in actions:
            signal.connect(lambda *_, action=action: attempt(action))

    def refresh(self, *, busy: bool) -> None:
        form, is_checking = self.form, self.checking.is_on
        is_free = form.map.layer is not None and not busy and not is_checking
        strokes = self.repainting.strokes
        for widget in (*form.choices.values(), form.unit_name):
            widget.setEnabled(not is_checking)
        for button in (form.paint, form.tidy, form.cover, form.sample, form.patches):
            button.setEnabled(is_free)
        for button in (form.report, form.print_layout):
            button.setEnabled(is_free)
        form.apply.setEnabled(is_free and strokes is not None)
        form.check.setEnabled(form.points.layer is not None and not busy)
        form.assess.setEnabled(is_free and form.points.layer is not None)
        form.answers.setEnabled(is_free and form.work.layer is not None)
        form.paint.setChecked(self.repainting.is_on)
        form.check.setChecked(is_checking)
        form.list_classes(self.checking.choices if is_checking else classes_of_map(form.map.layer))

    def pick(self, position: int) -> None:
        if self.form.choose(position) and self.checking.is_on:
            self.checking.answer(self.form.chosen or "")

    def store(self) -> None:
        project = QgsProject.instance()
        for name, box in self.form.choices.items():
            project.writeEntry(SCOPE, f"results_{name}", box.currentData() or "")
        project.writeEntry(SCOPE, "unit_name", self.form.unit_name.currentField())

    def restore(self) -> None:
        project = QgsProject.instance()
        self._list_layers()
        for name, box in self.form.choices.items():
            id, is_stored = project.readEntry(SCOPE, f"results_{name}")
            if is_stored:
                box.choose(id)
        if field := project.readEntry(SCOPE, "unit_name")[0]:
            self.form.unit_name.setField(field)

    def put_away(self) -> None:
        self.checking.end()
        self.repainting.put_away()

    def close(self) -> None:
        self._listing.stop()
        for signal, slot in self._outside_signals():
            signal.disconnect(slot)
        self.checking.close()
        self.repainting.close()
        choices.current_map = choices.topmost_map

    def _list_soon(self, *_: object) -> None:
        self._listing.start()

    def _end_check(self, *_: object) -> None:
        self.checking.end()

    def _list_layers(self) -> None:
        if not self.panel.shows_results:
            self.put_away()
        for box in self.form.choices.values():
            box.list_anew()
        self._follow_choices()

    def _follow_choices(self) -> None:
        units, names = self.form.units.layer, self.form.unit_name
        if names.layer() is not units:
            names.setLayer(units)
            fields = [] if units is None else units.fields()
            names.setField(next((one.name() for one in fields if not one.isNumeric()), ""))

    @property
    def _image(self) -> Any:
        """The one that the chosen map is of, or else the flight that is shown."""
        map_layer, panel = self.form.map.layer, self.panel
        own = QgsProject.instance().mapLayer(map_layer.customProperty(OF_IMAGE, ""))
        shown = (panel.later if panel.flip.isChecked() else panel.image).currentLayer()
        return shown if own is None else own

    def _add(self, layer: QgsMapLayer) -> None:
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
        self._add(layer)
        self.say(f"{' '.join(result['summary'].splitlines()[:lines])} Saved as {path}")
        if task == Cover.name:
            self.iface.showAttributeTable(layer)

    def _repaint(self) -> None:
        self.repainting.toggle()
        self.say(_REPAINTING if self.repainting.is_on else "")

    def _apply(self) -> None:
        old, strokes = self.form.map.layer, self.repainting.strokes
        if not strokes.featureCount():
            raise QgsProcessingException("Nothing is repainted yet. Press Repaint, and drag.")
        ids = old.id(), strokes.id()
        self.repainting.put_away()

        def show(result: Result) -> None:
            project, path = QgsProject.instance(), Path(result["map"])
            new, (old, strokes) = QgsRasterLayer(str(path), path.stem), map(project.mapLayer, ids)
            style_new(new, result)
            if old is not None:
                new.setRenderer(old.renderer().clone())
                new.setName(f"{old.name().removesuffix(', repainted')}, repainted")
                new.setCustomProperty(OF_IMAGE, old.customProperty(OF_IMAGE, ""))
                project.layerTreeRoot().findLayer(old.id()).setItemVisibilityChecked(False)
            add_over(new, [old], is_shown=True)
            if strokes is not None:
                strokes.rollBack()
                project.removeMapLayer(strokes)
            self.say(f"{' '.join(result['steps'])} Saved as {path}")

        out = self._new_file("tidied", "tif")
        self._run(
            Tidy, lambda handover: {"repaint": _features(strokes, handover), "out": out}, show
        )

    def _tidy(self) -> None:
        from processing import createAlgorithmDialog

        values = {"MAP": self.form.map.layer, "OUTPUT": str(self._new_file("tidied", "tif"))}
        self.dialog = createAlgorithmDialog("calluna:tidy", values)
        self.dialog.show()

    def _cover(self) -> None:
        out, show = self._new_file("cover", "gpkg"), partial(self._show_layer, Cover.name, 1)
        self._run(Cover, lambda handover: {**self._units(handover), "out": out}, show)

    def _sample(self, position_error: float | None) -> None:
        options = {
            "plots": self.form.plots.value() or None,
            "position_error": position_error,
            "out": self._new_file("check_points", "gpkg"),
        }
        self._run(Sample, lambda _: options, partial(self._show_layer, Sample.name, 2))

    def _check(self) -> None:
        if self.checking.is_on:
            self.checking.end()
        elif self.form.map.layer is None or self._image is None:
            raise QgsProcessingException("Choose a map, and its image on the first tab.")
        else:
            self.repainting.put_away()
            self.checking.start(self.form.points.layer, self._image)

    def _assess(self) -> None:
        def show(result: Result) -> None:
            self.say(f"{result['summary'].splitlines()[0]} The areas are in {result['report']}")
            open_page(result["report"])

        out, points = self._new_file("accuracy", "html"), self.form.points.layer
        self._run(
            Assess, lambda handover: {"reference": _features(points, handover), "out": out}, show
        )

    def _patches(self) -> None:
        options = {
            "classes": self.form.chosen,
            "most": self.form.most.value() or None,
            "out": self._new_file("work_list", "gpkg"),
        }
        show = partial(self._show_layer, Patches.name, 1)
        self._run(Patches, lambda handover: {**options, **self._units(handover)}, show)

    def _take_answers(self) -> None:
        (image, _, labels), handover = self.panel.choices(), Handover()
        if image is None or legend_table(labels) is None:
            raise QgsProcessingException(
                "On the first tab, choose the image and a label layer that New… has made."
            )
        if labels.isModified():
            raise QgsProcessingException("Save the labels first, on the first tab.")
        task = ImportLabels(
            image=handover.raster(image),
            labels=_features(self.form.work.layer, handover),
            out=file_of(labels),
        )

        def show(result: Result) -> None:
            self.panel.layer.reload()
            self.panel.layer.triggerRepaint()
            self.say(f"{result['summary']} Map the site again to learn from them.")

        self.jobs.run(task, handover, show)

    def _report(self) -> None:
        form, image, project = self.form, self._image, QgsProject.instance()

        def options(handover: Handover) -> Result:
            return {
                **self._units(handover),
                "image": None if image is None else handover.raster(image),
                "reference": _features(form.points.layer, handover),
                "patches": _features(form.work.layer, handover),
                "change": Path(self.later.report).parent if self.later.report else None,
                "heading": project.title() or None,
                "out": self._new_file("site_report", "html"),
            }

        def show(result: Result) -> None:
            self.say(f"For a PDF, print the report from the browser. Saved as {result['report']}")
            open_page(result["report"])

        self._run(Report, options, show)

    def _print_layout(self) -> None:
        map_layer, title = self.form.map.layer, QgsProject.instance().title() or "Vegetation map"
        layers = [one for one in (map_layer, self._image) if one is not None]
        self.iface.openLayoutDesigner(add_print_layout(title, map_layer, layers))


def _features(layer: Any, handover: Handover) -> Any:
    """With its unsaved edits. None for no layer."""
    return None if layer is None else handover.features(Snapshot(layer), [])
