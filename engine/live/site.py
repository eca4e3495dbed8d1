"""The imagery that the panel has open, its labels, and the answers to the panel's requests."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch
from rasterio.crs import CRS

from ..annotation.outline import Click, Outliner, reach_in_pixels
from ..annotation.problems import find_problems
from ..annotation.suggestions import suggest
from ..errors import CallunaError
from ..geo.grid import Box
from ..geo.heath import Entry
from ..geo.imagery.natural import natural_colour
from ..geo.imagery.stack import Stack
from ..geo.labels.files import Drawn, legend_for
from ..models.file import load_model
from ..tasks.labelling import Suggest
from ..tasks.names import SUGGESTED, class_name
from ..tasks.stamps import stamps
from ..training.incremental import IncrementalLearner, Learnt
from ..training.tiles import Tiles
from .view import Calibration, Painter, View

Answer = dict[str, Any]


class Site:
    """Each public method serves the request of its name. Places are in the image's CRS."""

    def __init__(self, stack: Stack, send: Callable[..., None]) -> None:
        self.stack, self._send = stack, send
        self._stamps = stamps(stack.files)
        self._learner = IncrementalLearner(stack)
        self._tiles = Tiles(self._learner)
        self._painter = Painter(self._tiles, self._report)
        self._drawn = _drawn("", None, [])
        self._revision = 0
        self._learnt: Learnt | str | None = None  # or why there is no model
        self._outliner: Outliner | None = None
        self._view: View | None = None
        self._calibration: Calibration | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether another flight was saved over its files."""
        return stamps(self._stamps) != self._stamps

    def colours(self) -> Answer:
        return {"bands": self.stack.image and natural_colour(self.stack.image)}

    def labels(
        self,
        name: str,
        crs: str | None,
        features: list[list[Any]],
        revision: int,
        legend: Sequence[list[Any]] = (),
    ) -> None:
        drawn, entries = _drawn(name, crs, features), [Entry(*entry) for entry in legend]
        self._drawn = replace(drawn, legend=legend_for(drawn.names, entries))
        self._revision = revision
        self._learnt = self._outliner = None
        self._painter.start_over()

    def validated(self, model: str | None) -> None:
        self._calibration = None
        if model:
            with suppress(CallunaError):  # a later training has replaced it
                loaded = load_model(Path(model), torch.device("cpu"))
                self._calibration = Calibration(
                    loaded.calibration, float(loaded.dissimilarity.threshold)
                )
        if self._view and self._view.shows_doubt:
            self._painter.start_over()

    def view(self, extent: list[float] | None, dots: float = 1, doubt: bool = False) -> None:
        """`dots` is the screen's size across the extent's diagonal."""
        self._view = None
        if extent is None:
            self._painter.start_over()
        else:
            box = Box.around(self.stack.grid.to_pixels(np.array([shapely.box(*extent)]), None))
            self._view = View(box, max(1.0, np.hypot(*box.shape)) / dots, doubt)

    def paint(self) -> Generator[None]:
        if self._view is None:
            return
        try:
            yield from self._painter.paint(self._model(), self._view, self._calibration)
        except CallunaError as error:
            self._painter.start_over()
            self._report("unpainted", text=str(error))
        else:
            self._report("painted")

    def outline(self, clicks: list[list[Any]], name: str, tolerance: float) -> Answer:
        grid = self.stack.grid
        if self._outliner is None:
            self._outliner = Outliner(self.stack, reach_in_pixels(self.stack, None), self._drawn)
            with suppress(CallunaError):  # the first labels go by colour
                self._outliner.learnt = self._model()
        points = grid.to_pixels(shapely.points([click[:2] for click in clicks]), None)
        placed = [Click(point, click[2]) for point, click in zip(points, clicks, strict=True)]
        shape = self._outliner.outline(placed, class_name(name), tolerance)
        if shape is None:
            raise CallunaError(
                "There is nothing to outline there: the image has no data, or another class has a "
                "label."
            )
        return {"wkt": grid.to_world(np.array([shape]))[0].wkt}

    def suggest(self) -> Answer:
        rng = np.random.default_rng(self._revision)  # so that skipped places do not come back
        places = suggest(self._model(), self._tiles, Suggest.count, None, rng)
        shapes = self.stack.grid.to_world(np.array([place.square for place in places]))
        return {
            "places": [
                {"wkt": shape.wkt, "likely": place.likely, "second": place.second}
                for place, shape in zip(places, shapes, strict=True)
            ]
        }

    def check(self) -> Answer:
        drawn = self._drawn
        findings = find_problems(drawn, self._learner)
        return {
            "apart": findings.apart,
            "problems": [
                {
                    "kind": problem.kind,
                    "text": problem.text,
                    "feature": int(drawn.ids[problem.position]),
                    "wkt": problem.place and problem.place.wkt,
                    "fix": problem.fix and problem.fix._asdict(),
                }
                for problem in findings.problems
            ],
        }

    def _report(self, event: str, **fields: Any) -> None:
        self._send(event, revision=self._revision, **fields)

    def _model(self) -> Learnt:
        if self._learnt is None:
            try:
                if self._drawn.class_count < 2:
                    raise CallunaError("Label two classes or more, and the map will appear.")
                self._learnt = self._learner.learn(self._learner.source_of(self._drawn))
            except CallunaError as error:
                self._learnt = str(error)
        if isinstance(self._learnt, str):
            raise CallunaError(self._learnt)
        return self._learnt


def _drawn(name: str, crs: str | None, features: list[list[Any]]) -> Drawn:
    """Each feature is its id, its shape as hexadecimal WKB, its class and its origin."""
    ids, shapes, names, origins = np.array(features, object).reshape(-1, 4).T
    return Drawn(
        path=Path(name),
        shapes=shapely.force_2d(shapely.from_wkb(shapes, on_invalid="fix")),
        names=np.array(list(map(class_name, names)), object),
        ids=ids.astype(np.int64),
        independent=origins != SUGGESTED,
        crs=CRS.from_wkt(crs) if crs else None,
    )
