"""The Processing algorithm that stands for any of the engine's tasks."""

from __future__ import annotations

import html
import os
from pathlib import Path
from typing import Any

from qgis.core import (
    NULL,
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QIcon

from ..engine.errors import CallunaError
from ..engine.tasks import Kind, Parameter, Task
from ..engine.tasks.declare import OUTPUTS
from ..engine.tasks.replacing import has_ending
from . import ICON, choices, last_model
from .environment import engine_python, qgis_environment
from .handover import Handover, file_of, is_temporary
from .headings import heading_of
from .legends import legend_for_engine
from .loading import FOLDER_LAYERS, folder_layers, load_on_completion, name_after_file
from .open_outputs import closing_outputs, layers_showing, show_anew
from .parameters import (
    MORE_PREFIX,
    OPEN_LAYERS,
    RASTER_SUFFIX,
    definitions,
    key_of,
    open_layers_tick,
)
from .runner import Runner

Values = dict[str, Any]


class CallunaAlgorithm(QgsProcessingAlgorithm):
    def __init__(self, task: type[Task]) -> None:
        super().__init__()
        self.task = task

    def createInstance(self) -> CallunaAlgorithm:
        return type(self)(self.task)

    def name(self) -> str:
        return self.task.name.replace("-", "")

    def displayName(self) -> str:
        return self.task.title

    def group(self) -> str:
        return self.task.group

    def groupId(self) -> str:
        return self.task.group.lower().replace(" ", "")

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def shortDescription(self) -> str:
        return self.task.help().splitlines()[0]

    def shortHelpString(self) -> str:
        return "\n".join(
            html.escape(" ".join(part.split()), False) for part in self.task.help().split("\n\n")
        )

    def shown(self) -> list[Parameter]:
        return [parameter for parameter in self.task.parameters() if not parameter.headless]

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        for parameter in self.shown():
            for definition in definitions(parameter):
                self.addParameter(definition)
        choices.offer({one.name(): one for one in self.parameterDefinitions()})
        if self.task.name in FOLDER_LAYERS:
            self.addParameter(open_layers_tick())
        self.addOutput(QgsProcessingOutputString("SUMMARY", "Summary"))
        for name in self.task.figures:
            self.addOutput(QgsProcessingOutputNumber(name.upper(), _as_title(name)))
        for name in self.task.class_lists:
            self.addOutput(QgsProcessingOutputString(name.upper(), _as_title(name)))

    def createCustomParametersWidget(self, parent: Any = None) -> Any:
        """None asks for the usual dialog."""
        keys = [key_of(p) for p in self.shown() if p.kind is Kind.TEXT and p.of == "map"]
        if not keys:
            return None
        from .class_picker import dialog_with_pickers  # qgis_process has no use for widgets

        return dialog_with_pickers(self, keys, parent)

    def checkParameterValues(self, values: Values, context: QgsProcessingContext) -> Any:
        """The engine reads files that QGIS cannot, such as a zip with a folder in it."""
        keys = [key_of(p) for p in self.shown() if p.kind in (Kind.VECTOR, Kind.LABELS)]
        stand_in = QgsVectorLayer("Point", "", "memory")
        files = {key: stand_in for key in keys if _is_file(values.get(key))}
        return super().checkParameterValues({**values, **files}, context)

    def read_job(self, values: Values, context: QgsProcessingContext) -> None:
        """Call on the main thread, as it looks at the project's layers."""
        self.handover = Handover()
        self.crs: QgsCoordinateReferenceSystem | None = None  # of the first raster
        self.read_files: list[Path] = []
        self.ticked: dict[str, QgsProcessingContext.LayerDetails] = {}  # the outputs to open
        try:
            options = {p.name: self._value(p, values, context) for p in self.shown()}
            self._match_temporary_endings(options)
            self.job = self.task.create(**{name: v for name, v in options.items() if v is not None})
            for _, path in self.job.paths(OUTPUTS):
                if path.exists() and any(f.exists() and path.samefile(f) for f in self.read_files):
                    raise CallunaError(
                        f"{path} is also an input. Leave it out of the inputs, or choose another "
                        "name for the output."
                    )
        except (CallunaError, QgsProcessingException) as error:
            self.handover.close()
            raise QgsProcessingException(str(error)) from error

    def _match_temporary_endings(self, options: Values) -> None:
        """QGIS ends temporary rasters in .tif, but a map in parts needs all of them as .vrt."""
        paths = {p.name: options[p.name] for p in self.shown() if p.other_suffix}
        if any(path and has_ending(Path(path), "vrt") for path in paths.values()):
            for name, path in paths.items():
                if path and is_temporary(Path(path)):
                    options[name] = str(Path(path).with_suffix(".vrt"))

    def _value(self, parameter: Parameter, values: Values, context: QgsProcessingContext) -> Any:
        value, more = self._own_value(parameter, values, context), MORE_PREFIX + key_of(parameter)
        if value is None or not _given(values, more):
            return value
        layers = self.parameterAsLayerList(values, more, context)
        if isinstance(values[more], list) and len(layers) < len(values[more]):
            raise CallunaError(self.invalidSourceError(values, more))
        first = key_of(parameter)
        return [value, *(self._features(first, {first: layer}, context) for layer in layers)]

    def _own_value(
        self, parameter: Parameter, values: Values, context: QgsProcessingContext
    ) -> Any:
        key, kind = key_of(parameter), parameter.kind
        if kind is Kind.LABELS and _given(values, key + RASTER_SUFFIX):
            if _given(values, key):
                raise CallunaError(f"Give {parameter.title} as features or as a raster, not both.")
            key, kind = key + RASTER_SUFFIX, Kind.RASTER
        if not _given(values, key):
            return None
        if kind is Kind.RASTER:
            return self._rasters(
                key, values, context, many=parameter.many and kind is parameter.kind
            )
        if kind in (Kind.VECTOR, Kind.LABELS):
            return self._features(key, values, context)
        if kind in OUTPUTS:
            return self._destination(parameter, values, context)
        if kind is Kind.FIELD:
            table = self.parameterAsVectorLayer(values, parameter.of.upper(), context)
            return heading_of(table, self.parameterAsString(values, key, context))
        if kind is Kind.EXTENT:
            box = self.parameterAsExtent(
                values, key, context, self.crs or QgsCoordinateReferenceSystem()
            )
            return f"{box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()}"
        if kind is Kind.TEXT and parameter.many and isinstance(values[key], list):
            return values[key]
        if kind is Kind.CHOICE and parameter.many:
            return [
                choice for choice in self.parameterAsEnumStrings(values, key, context) if choice
            ]
        read: Any = {
            Kind.FILE: self.parameterAsFile,
            Kind.FOLDER: self.parameterAsFile,
            Kind.INTEGER: self.parameterAsInt,
            Kind.NUMBER: self.parameterAsDouble,
            Kind.FLAG: self.parameterAsBoolean,
        }.get(kind, self.parameterAsString)
        value = read(values, key, context)
        return None if value == "" else value

    def _destination(
        self, parameter: Parameter, values: Values, context: QgsProcessingContext
    ) -> str | None:
        """QGIS notes a ticked output in the context, but a worker's context replaces those notes.

        So they are taken on a spare one, and kept until the run has ended.
        """
        spare = QgsProcessingContext()
        spare.copyThreadSafeSettings(context)
        is_layer = parameter.kind in (Kind.NEW_RASTER, Kind.NEW_VECTOR)
        read = self.parameterAsOutputLayer if is_layer else self.parameterAsFileOutput
        path: str = read(values, key_of(parameter), spare)
        if not path:  # an empty cell of the batch table
            return None
        for details in spare.layersToLoadOnCompletion().values():
            if details.name == parameter.title:  # a model gives its outputs names of their own
                name_after_file(details, Path(path))
            self.ticked[parameter.name] = details
        return path

    def _features(self, key: str, values: Values, context: QgsProcessingContext) -> Path:
        layer = self.parameterAsVectorLayer(values, key, context)
        is_shown = layer is not None and layer.project() is not None and layer.isSpatial()
        if _is_file(values[key]) and not is_shown:
            # QGIS would take only the file's first layer, and find no points in a table.
            return Path(values[key])
        source = self.parameterAsSource(values, key, context)
        if source is None:
            raise CallunaError(self.invalidSourceError(values, key))
        if source.wkbType() == Qgis.WkbType.NoGeometry:
            raise CallunaError(
                f"The layer '{source.sourceName()}' has no geometry. For a table of points, "
                "choose its file instead."
            )
        self.read_files += filter(None, [file_of(layer)])
        return self.handover.features(source, legend_for_engine(layer))

    def _rasters(
        self, key: str, values: Values, context: QgsProcessingContext, *, many: bool
    ) -> Any:
        if many:
            layers = self.parameterAsLayerList(values, key, context)
        else:
            layers = [self.parameterAsRasterLayer(values, key, context)]
        wanted = len(values[key]) if isinstance(values[key], list) else 1
        if len(layers) < wanted or not all(layer and layer.isValid() for layer in layers):
            raise CallunaError(self.invalidRasterError(values, key))
        self.crs = layers[0].crs() if self.crs is None else self.crs
        self.read_files += filter(None, map(file_of, layers))
        paths = [self.handover.raster(layer) for layer in layers]
        return paths if many else paths[0]


class TaskAlgorithm(CallunaAlgorithm):
    def prepareAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self.python = engine_python()
        self.read_job(values, context)
        self.opens_folder = self.task.name in FOLDER_LAYERS and self.parameterAsBoolean(
            values, OPEN_LAYERS, context
        )
        self.result: Values = {}
        return True

    def processAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        try:
            self.handover.write(feedback)
            with closing_outputs(context.project()) as let_go:
                runner = Runner(feedback, qgis_environment(), self.handover.names, let_go)
                result = self.result = runner.run(self.python, self.job)
        except CallunaError as error:
            raise QgsProcessingException(str(error)) from error
        finally:
            self.handover.close()
        summary = runner.named(result["summary"])
        feedback.pushInfo(summary)
        figures = {**result, **(result.get("validation") or {})}
        outputs = {key_of(parameter): str(path) for parameter, path in self.job.paths(OUTPUTS)}
        return {
            **outputs,
            **{figure.upper(): figures.get(figure) for figure in self.task.figures},
            **{name.upper(): ", ".join(result[name]) for name in self.task.class_lists},
            "SUMMARY": summary,
        }

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        show_anew(self._open_outputs(context), self.result)
        layers = {str(getattr(self.job, name)): details for name, details in self.ticked.items()}
        if self.opens_folder:
            layers |= folder_layers(self.task.name, self.result, context)
        load_on_completion(layers, self.task, self.result, context)
        self._remember_model(feedback)
        return {}  # QGIS then keeps the results of the run

    def _remember_model(self, feedback: QgsProcessingFeedback) -> None:
        used = getattr(self.job, "model_file", None)
        trained = None if used else self.result.get("model_file")
        if model := used or trained:
            last_model.remember(Path(model))
        if trained and is_temporary(Path(trained)):
            feedback.pushInfo(
                "Classify now opens with this model filled in. It is a temporary file, which QGIS "
                f"deletes on closing. To keep it, copy {trained}"
            )

    def _open_outputs(self, context: QgsProcessingContext) -> list[QgsMapLayer]:
        return layers_showing(context.project(), (path for _, path in self.job.paths(OUTPUTS)))


def _given(values: Values, key: str) -> bool:
    return values.get(key) not in (None, NULL, "", [])


def _as_title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and os.path.isfile(value)
