"""Processing's parameter definitions, made from a task's declaration."""

from __future__ import annotations

from typing import Any

from qgis import core
from qgis.core import Qgis

from ..engine.tasks import Kind, Parameter
from . import last_model

RASTER_SUFFIX, MORE_PREFIX = "_RASTER", "MORE_"
OPEN_LAYERS = "OPEN_LAYERS"


class _GeoTiffDestination(core.QgsProcessingParameterRasterDestination):
    """The provider lists .vrt for maps in parts, which most tasks do not write."""

    def createFileFilter(self) -> str:
        filters: list[str] = super().createFileFilter().split(";;")
        return ";;".join(one for one in filters if "*.vrt" not in one)


def key_of(parameter: Parameter) -> str:
    return "OUTPUT" if parameter.name == "out" else parameter.name.upper()


def definitions(parameter: Parameter) -> list[core.QgsProcessingParameterDefinition]:
    """One, except for labels: no one kind of parameter takes both a selection and a raster."""
    key = key_of(parameter)
    optional = not parameter.required or parameter.kind is Kind.LABELS
    optional = optional and parameter.default in (None, ())
    made = [_flagged(_define(parameter, key), parameter.help, optional, parameter.advanced)]
    if parameter.name == "model_file" and parameter.required:
        last_model.offer(made[0])
    if parameter.kind is Kind.LABELS:
        raster = core.QgsProcessingParameterRasterLayer(
            key + RASTER_SUFFIX, f"{parameter.title} as a raster"
        )
        made.append(_flagged(raster, "A raster of class codes, instead of features.", True, True))
    if parameter.kind is Kind.LABELS and parameter.many:
        more = core.QgsProcessingParameterMultipleLayers(
            MORE_PREFIX + key,
            f"{parameter.title} of the further images",
            Qgis.ProcessingSourceType.VectorAnyGeometry,
        )
        made.append(_flagged(more, "If each image has its own: in the images' order.", True, True))
    return made


def open_layers_tick() -> core.QgsProcessingParameterDefinition:
    """QGIS has such a tick for an output layer, but none for a folder."""
    tick = core.QgsProcessingParameterBoolean(OPEN_LAYERS, "Open the layers after running", True)
    tick.setHelp("Add the layers in the output folder to the project.")
    return tick


def _flagged(definition: Any, help: str, optional: bool, advanced: bool) -> Any:
    definition.setHelp(help)
    if optional:
        definition.setFlags(definition.flags() | Qgis.ProcessingParameterFlag.Optional)
    if advanced:
        definition.setFlags(definition.flags() | Qgis.ProcessingParameterFlag.Advanced)
    if optional and definition.isDestination():
        definition.setCreateByDefault(definition.name() == "OUTPUT")
    return definition


def _define(parameter: Parameter, key: str) -> Any:
    kind, title, default = parameter.kind, parameter.title, parameter.default
    file_filter = (
        f"{parameter.suffix.upper()} files (*.{parameter.suffix})" if parameter.suffix else ""
    )
    if kind is Kind.FILE and parameter.suffix == "csv":
        file_filter = "Tables (*.csv *.tsv *.txt *.xlsx *.ods)"
    if kind is Kind.RASTER and parameter.many:
        return core.QgsProcessingParameterMultipleLayers(
            key, title, Qgis.ProcessingSourceType.Raster
        )
    if kind in (Kind.VECTOR, Kind.LABELS):
        return core.QgsProcessingParameterFeatureSource(
            key, title, [Qgis.ProcessingSourceType.VectorAnyGeometry]
        )
    if kind is Kind.FILE:
        # QGIS's own *.* would refuse a name without a dot, such as `python`.
        filters = ";;".join(filter(None, [file_filter, "All files (*)"]))
        return core.QgsProcessingParameterFile(key, title, fileFilter=filters)
    if kind is Kind.FOLDER:
        return core.QgsProcessingParameterFile(
            key, title, Qgis.ProcessingFileParameterBehavior.Folder
        )
    if kind is Kind.FIELD:
        return core.QgsProcessingParameterField(
            key, title, parentLayerParameterName=parameter.of.upper()
        )
    if kind is Kind.CHOICE:
        return core.QgsProcessingParameterEnum(
            key,
            title,
            list(parameter.choices),
            parameter.many,
            default or None,
            usesStaticStrings=True,
        )
    if kind in (Kind.INTEGER, Kind.NUMBER):
        types = Qgis.ProcessingNumberParameterType
        number = core.QgsProcessingParameterNumber(
            key, title, types.Integer if kind is Kind.INTEGER else types.Double, default
        )
        if parameter.limits:
            number.setMinimum(parameter.limits[0])
            number.setMaximum(parameter.limits[1])
        return number
    if kind is Kind.NEW_FILE:
        return core.QgsProcessingParameterFileDestination(key, title, file_filter)
    if kind is Kind.NEW_RASTER and parameter.other_suffix != "vrt":
        return _GeoTiffDestination(key, title)
    if kind is Kind.TEXT:
        return core.QgsProcessingParameterString(key, title, default or None)
    if kind is Kind.FLAG:
        return core.QgsProcessingParameterBoolean(key, title, False)
    return {
        Kind.RASTER: core.QgsProcessingParameterRasterLayer,
        Kind.EXTENT: core.QgsProcessingParameterExtent,
        Kind.NEW_RASTER: core.QgsProcessingParameterRasterDestination,
        Kind.NEW_VECTOR: core.QgsProcessingParameterVectorDestination,
        Kind.NEW_FOLDER: core.QgsProcessingParameterFolderDestination,
    }[kind](key, title)
