"""The line under the live map's buttons: its accuracy, or why there is none."""

from __future__ import annotations

import html

from ...engine.tasks.names import OUTSIDE
from .live import LiveMap
from .training import Trainer
from .work import Jobs


class Accuracy:
    """It also has the labels validated, whenever there is a live map and no other job."""

    def __init__(self, trainer: Trainer, live: LiveMap, jobs: Jobs) -> None:
        self.trainer, self.live, self.jobs = trainer, live, jobs
        self.label = trainer.form.accuracy
        self._has_map, self._why_no_map = False, ""

    def forget(self) -> None:
        self._has_map, self._why_no_map = False, ""

    def note_map(self) -> None:
        self._has_map, self._why_no_map = True, ""
        self.update()

    def note_no_map(self, cause: str) -> None:
        self._has_map, self._why_no_map = False, cause
        self.update()

    def show_progress(self, stage: str, share: float) -> None:
        """Only for the slow steps of a first map, or of a change of scale."""
        if self.live.is_on and (stage == "Sampling the site" or not self._has_map):
            self.label.setText(f"{stage}: {share:.0%}")

    def show_training(self) -> None:
        latest = self.trainer.latest
        self.trainer.class_list.show_scores(latest.scores if latest else {})
        self.live.calibrate(latest and latest.model)
        self.update()

    def update(self) -> None:
        trainer, is_live = self.trainer, self.live.is_on and self._has_map
        if not is_live:
            trainer.stop()
        elif not self.jobs.busy:
            trainer.validate_soon()
        figure = trainer.latest.accuracy if trainer.latest else ""
        if trainer.failure:
            figure = f"No accuracy figure: {trainer.failure}"
        elif figure and not trainer.is_current:
            figure += " Updating…" if is_live else " That was for earlier labels."
        elif not figure and is_live:
            figure = "Measuring the accuracy…"
        warnings = trainer.latest.warnings if trainer.latest else []
        if any(OUTSIDE in warning for warning in warnings):  # the list of classes counts them
            figure += " Some labels lie outside this image. If it is a tile, join the tiles first."
        self.label.setText((self.live.is_on and self._why_no_map) or figure)
        self.label.setToolTip("".join(f"<p>{html.escape(one)}</p>" for one in warnings))
