"""Train on the panel's labels, for their accuracy and for the map of the site."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsProcessingUtils, QgsProject
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from ...engine.errors import listing
from ...engine.tasks.names import class_key
from ...engine.tasks.stamps import stamps
from ...engine.tasks.training import Train
from ..choices import SCOPE, class_field
from ..handover import Handover
from ..rasters.names import gdal_name
from .class_list import ClassList
from .form import Form
from .work import Attempt, Jobs

_PAUSE_MS = 1000  # before a validation starts, as the next label may be on its way


class Training(NamedTuple):
    """Its files are temporary, until a map of the site saves a copy of them."""

    model: Path
    inputs: str  # a digest of the labels and of the rasters' names
    stamps: dict[str, str]  # of the rasters' files
    accuracy: str
    scores: dict[str, str]  # as the list shows them
    warnings: list[str]
    is_saved: bool = False

    @property
    def report(self) -> Path:
        return self.model.with_suffix(".report.html")


class Trainer(QObject):
    changed = pyqtSignal()

    def __init__(self, form: Form, class_list: ClassList, attempt: Attempt) -> None:
        super().__init__(form)
        self.form, self.class_list = form, class_list
        self.latest: Training | None = None
        self.background = Jobs(self, background=True)
        self.background.failed.connect(self._note_failure)
        self.failure, self._tried = "", ""
        self._saved: Training | None = None
        self._pause = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._pause.timeout.connect(lambda: attempt(self._validate))

    @property
    def is_current(self) -> bool:
        """Whether the latest model has learnt from these very labels and pixels."""
        latest = self.latest
        return bool(
            latest
            and latest.inputs == self._inputs()
            and latest.stamps == stamps(latest.stamps)
            and latest.model.exists()
        )

    def validate_soon(self) -> None:
        self._pause.start()

    def stop(self) -> None:
        self._pause.stop()
        self.background.cancel()
        self._tried = ""

    def forget(self) -> None:
        """For other imagery or another layer."""
        self.stop()
        self._keep(None)

    def recall(self) -> None:
        """Take up the model that was saved with the project, if it is of these labels."""
        if self.latest is None and self._saved is not None:
            self.latest = self._saved
            self._keep(self._saved if self.is_current else None)

    def train(self, jobs: Jobs, then: Callable[[Training], object]) -> None:
        (image, lidar, labels), snapshot = self.form.choices(), self.class_list.snapshot
        inputs, handover = self._inputs(), Handover()
        task = Train(
            **handover.imagery(image, lidar),
            labels=(handover.features(snapshot, self.class_list.for_engine),),
            class_field=class_field(labels),
            out=Path(QgsProcessingUtils.generateTempFilename("model.calluna")),
        )

        def trained(result: dict[str, Any]) -> None:
            training = Training(
                model=Path(result["model_file"]),
                inputs=inputs,
                stamps=stamps(handover.originals(result["imagery_files"])),
                accuracy=_accuracy(result),
                scores=_scores(result),
                warnings=result["warnings"],
            )
            self._keep(training)
            then(training)

        jobs.run(task, handover, trained)

    def note_saved(self, model: Path) -> None:
        """The latest model now has a lasting copy."""
        if self.latest is not None:
            self._saved = self.latest._replace(model=model, is_saved=True)
            self._keep(self._saved)

    def store(self) -> None:
        project, saved = QgsProject.instance(), self._saved
        entry = saved and saved._asdict() | {"model": project.writePath(str(saved.model))}
        project.writeEntry(SCOPE, "training", json.dumps(entry))

    def restore(self) -> None:
        project = QgsProject.instance()
        entry = json.loads(project.readEntry(SCOPE, "training")[0] or "null")
        self._saved = entry and Training(
            **entry | {"model": Path(project.readPath(entry["model"]))}
        )
        self.forget()

    def close(self) -> None:
        self._pause.stop()
        self.background.close()

    def _inputs(self) -> str:
        (image, lidar, _), snapshot = self.form.choices(), self.class_list.snapshot
        if image is None or snapshot is None:
            return ""
        colours = sorted(
            (entry.name, entry.common, entry.colour)
            for entry in self.class_list.entries
            if class_key(entry.name) in snapshot.totals
        )
        rasters = [
            gdal_name(layer, layer.source()) for layer in (image, lidar) if layer is not None
        ]
        inputs = (rasters, snapshot.digest, colours)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def _validate(self) -> None:
        """One that is under way may finish, or someone who labels steadily would get no figure."""
        inputs = self._inputs()
        has_failed = bool(self.failure) and inputs == self._tried
        if inputs and not (self.background.busy or self.is_current or has_failed):
            self._tried = inputs
            self.train(self.background, lambda _: None)

    def _note_failure(self, text: str) -> None:
        self.failure = text
        self.changed.emit()

    def _keep(self, training: Training | None) -> None:
        earlier, self.latest, self.failure = self.latest, training, ""
        if earlier and earlier != training and not earlier.is_saved:
            for file in (earlier.model, earlier.report):
                file.unlink(missing_ok=True)
        self.changed.emit()


def _scores(result: dict[str, Any]) -> dict[str, str]:
    scores = {}
    for entry in (result["validation"] or {}).get("classes", []):
        if entry["f1"] is not None:
            percent = f"{100 * entry['f1']:.0f}"
            is_thin = entry["name"] in result["thin_classes"]
            scores[entry["name"]] = f"({percent})" if is_thin else percent
    return scores


def _accuracy(result: dict[str, Any]) -> str:
    sentences = []
    if figures := result["validation"]:
        low, high = result["accuracy_low"], result["accuracy_high"]
        interval = f"95% interval {low:.0%} to {high:.0%}" if high else "too few for an interval"
        sentences.append(
            f"{figures['overall_accuracy']:.0%} right on held-out labels ({interval})."
        )
    if names := result["not_validated"]:
        sentences.append(f"Too few separate labels to validate {listing(names, 4)}.")
    return " ".join(sentences)
