"""Which results QGIS opens when a run ends, and under which names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingUtils,
)

from ..engine.tasks import Task
from .handover import is_temporary
from .open_outputs import layers_showing
from .styles import style_new

MADE_BY = "calluna/made_by"  # a layer's property that names the task it came from
_RASTER, _VECTOR = QgsProcessingUtils.LayerHint.Raster, QgsProcessingUtils.LayerHint.Vector

# The layers in a task's output folder, from the bottom up: each one's name, kind and source,
# which is filled in from the task's result.
FOLDER_LAYERS = {
    "graphs": [
        ("Graph edges", _VECTOR, "{layers}|layername=edges"),
        ("Graph nodes", _VECTOR, "{layers}|layername=nodes"),
    ],
    "change": [
        ("Change", _RASTER, "{map}"),
        ("Changed patches", _VECTOR, "{patches_layer}"),
        ("Labels to review", _VECTOR, "{review_layer}"),
    ],
    "demo": [("Synthetic heath", _RASTER, "{image}"), ("Synthetic map", _RASTER, "{map}")],
}

# QGIS owns each post-processor, but only this keeps its Python half alive.
_waiting: list[Styler] = []


class Styler(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, task: type[Task], result: dict[str, Any]) -> None:
        super().__init__()
        self.task, self.result = task, result

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        style_new(layer, self.result)
        layer.setCustomProperty(MADE_BY, self.task.name)
        _waiting.remove(self)


def name_after_file(details: QgsProcessingContext.LayerDetails, path: Path) -> None:
    """On a new profile QGIS shows this option as on but ignores it, so all maps would be 'Map'."""
    is_wanted = ProcessingConfig.getSetting(ProcessingConfig.PREFER_FILENAME_AS_LAYER_NAME)
    if is_wanted and not is_temporary(path):
        details.name, details.forceName = path.stem, True


def folder_layers(
    task: str, result: dict[str, Any], context: QgsProcessingContext
) -> dict[str, QgsProcessingContext.LayerDetails]:
    """By source, from the top down."""
    layers = {}
    for name, kind, source in reversed(FOLDER_LAYERS[task]):
        try:
            filled = source.format_map(result)
        except KeyError:  # not every run gives every layer
            continue
        layers[filled] = QgsProcessingContext.LayerDetails(name, context.project(), "", kind)
        layers[filled].forceName = True
    return layers


def load_on_completion(
    layers: dict[str, QgsProcessingContext.LayerDetails],
    task: type[Task],
    result: dict[str, Any],
    context: QgsProcessingContext,
) -> None:
    """`layers` are by source, from the top down, but no raster is put over a vector layer.

    One that is open already is not added again.
    """
    in_order = sorted(layers.items(), key=lambda layer: layer[1].layerTypeHint != _VECTOR)
    for depth, (source, details) in enumerate(in_order):
        if not any(layer.isSpatial() for layer in layers_showing(details.project, [Path(source)])):
            # Only inside a group does QGIS 3.40 keep the order, and the map on top.
            details.groupName = task.title if len(layers) > 1 else ""
            details.layerSortKey = len(layers) - depth
            context.addLayerToLoadOnCompletion(source, details)
            _waiting.append(Styler(task, result))
            context.layerToLoadOnCompletionDetails(source).setPostProcessor(_waiting[-1])
