"""The button Map the site."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from qgis.core import QgsMapLayer, QgsProject, QgsRasterLayer

from ...engine.tasks.mapping import Classify
from .. import last_model
from ..choices import Choices
from ..handover import Handover
from ..loading import MADE_BY
from ..styles import shade_score
from .saved_maps import flight_name, results_home, save_in_new_folder
from .training import Trainer, Training
from .visibility import Visibility
from .warning_bar import WarningBar
from .work import Attempt, Jobs

OF_IMAGE = "calluna/image"  # a map layer's property: the id of the layer that was mapped
_OPACITY = 0.6
_SCORES = {"confidence": "confidence", "unfamiliar": "unfamiliar ground"}


class Mapper:
    def __init__(
        self,
        jobs: Jobs,
        trainer: Trainer,
        visibility: Visibility,
        warnings: WarningBar,
        attempt: Attempt,
        say: Callable[[str], None],
    ) -> None:
        self.jobs, self.trainer, self.visibility = jobs, trainer, visibility
        self.warnings, self.attempt, self.say = warnings, attempt, say

    def map_site(self, choices: Choices, then: Callable[[], None] = lambda: None) -> None:
        """With the model of the panel's own image. The job is cancelled if a layer goes."""
        self.warnings.clear()  # those that still hold will come again
        self.trainer.stop()
        if self.trainer.latest and self.trainer.is_current:
            for warning in self.trainer.latest.warnings:
                self.warnings.show(warning)
            self._classify(choices, self.trainer.latest, then)
        else:
            self.trainer.train(
                self.jobs,
                lambda training: self.attempt(lambda: self._classify(choices, training, then)),
            )

    def _classify(self, choices: Choices, training: Training, then: Callable[[], None]) -> None:
        (image, lidar, labels), time = choices, datetime.now()
        flight, home = flight_name(image), results_home(labels, image)
        try:
            folder = save_in_new_folder([training.model, training.report], home, flight, time)
        except OSError as error:
            self.jobs.failed.emit(
                f"Cannot write in {home} ({error.strerror}). Check that the disk has room and that "
                "you may write there."
            )
            return
        model, handover = folder / training.model.name, Handover()
        self.trainer.note_saved(model)
        last_model.remember(model)
        task = Classify(
            model_file=model,
            **handover.imagery(image, lidar),
            out=folder / "map.tif",
            confidence=folder / "confidence.tif",
            unfamiliar=folder / "unfamiliar.tif",
        )

        def show(result: dict[str, Any]) -> None:
            then()
            self.visibility.uncover()
            name, when = f"Calluna: {flight}", f"{time:%Y-%m-%d %H:%M:%S}"
            _add_map(QgsRasterLayer(result["map"], f"{name} (mapped {when})"), choices)
            for role, title in _SCORES.items():
                scores = QgsRasterLayer(result[role], f"{name} ({title}, {when})")
                shade_score(scores, role)
                _add_map(scores, choices, is_shown=False)
            self.visibility.show()
            self.say(f"{_verdict(result)} The tab Results goes on from here. Saved in {folder}")

        self.jobs.run(task, handover, show)


def _verdict(result: dict[str, Any]) -> str:
    sentences = {
        "The model may not hold on this image: see the message bar.": result["may_not_hold"],
        f"{result['unfamiliar_share']:.1%} of the site is unlike anything labelled.": True,
        "Its light was matched to the training flight's.": result["light_matched"],
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _add_map(layer: QgsMapLayer, choices: Choices, *, is_shown: bool = True) -> None:
    layer.setOpacity(_OPACITY)
    layer.setCustomProperty(MADE_BY, "classify")
    layer.setCustomProperty(OF_IMAGE, choices.image.id())
    add_over(layer, choices[:2], is_shown=is_shown)


def add_over(layer: QgsMapLayer, sources: Sequence[QgsMapLayer], *, is_shown: bool) -> None:
    """So that it covers its sources, but not the labels."""
    project = QgsProject.instance()
    root = project.layerTreeRoot()
    below = next((node for node in root.findLayers() if node.layer() in sources), None)
    group = root if below is None else below.parent()
    position = 0 if below is None else group.children().index(below)
    node = group.insertLayer(position, project.addMapLayer(layer, False))
    node.setItemVisibilityChecked(is_shown)
    node.setExpanded(is_shown)
