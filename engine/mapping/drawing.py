"""Write finished pieces as a map and its companion rasters."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import CallunaError
from ..geo.grid import Box, Grid
from ..geo.imagery.stack import Stack
from ..geo.labels.footprint import MappedFootprint
from ..geo.maps.files import CELL_TAG, Band, require_no_imagery, write_band
from ..io.outputs import Staging
from ..models.file import Model
from ..tasks.mapping import Classify
from .pieces import Piece
from .provenance import provenance
from .region import choose_region, on_image_pixels


class Totals(NamedTuple):
    counts: list[int]  # mapped cells of each class
    unfamiliar: float  # how many of them lie outside the area of applicability
    footprint: dict[str, str]  # the map's tags for the training ground among them


class Drawing:
    """One job's outputs, each under the name of its option."""

    def __init__(self, job: Classify, model: Model, stack: Stack) -> None:
        self.job, self.model, self.stack = job, model, stack
        self.cell = cell = model.predictor.layout.cell
        self.region = choose_region(stack.grid, cell, job.extent, job.mask, stack.main.path)
        self.grid = self._grid_of(self.region.cells)
        self.saved_grid, cell_pixels = on_image_pixels(self.grid, stack.native)
        self.tags = {
            CELL_TAG: str(cell_pixels),
            **provenance(stack, model.card, job.model_file, job.flight_date),
        }
        self.bands = {
            "out": Band.of_classes(model.card.legend),
            "confidence": Band("confidence"),
            "unfamiliar": Band("unfamiliarity"),
        }
        self.paths: dict[str, Path] = {
            name: getattr(job, name) for name in self.bands if getattr(job, name)
        }

    def _grid_of(self, cells: Box) -> Grid:
        return self.stack.grid.scaled(self.cell, self.cell).cropped(cells)

    def saved_grid_of(self, cells: Box) -> Grid:
        return on_image_pixels(self._grid_of(cells), self.stack.native)[0]

    def read_for(self, cells: Box) -> Box:
        """The pixels that these cells depend on."""
        lidar_reach = max((layer.reach(self.stack.grid) for layer in self.stack.lidar), default=0)
        return cells.in_pixels(self.cell).grown(self.model.predictor.layout.halo + lidar_reach)

    def footprint(self) -> MappedFootprint:
        learnt = self.model.card.training.get("footprint")
        return MappedFootprint(learnt, self.stack.grid, self.cell)

    def drafts(self, stage: Staging) -> dict[str, Path]:
        drafts = {name: stage.draft(path) for name, path in self.paths.items()}
        for path in self.paths.values():
            require_no_imagery(path)
        return drafts

    def write(self, drafts: Mapping[str, Path], cells: Box, pieces: Iterable[Piece]) -> Totals:
        """A GeoTIFF of these cells for each output."""
        legend, learnt = self.model.card.legend, self.footprint()
        grids = self._grid_of(cells), self.saved_grid_of(cells)
        counts, unfamiliar = np.zeros(len(legend), np.int64), 0.0
        with ExitStack() as opened:
            files = {}
            for name, draft in drafts.items():
                late_tags = learnt.tags if name == "out" else dict
                writing = write_band(draft, self.bands[name], *grids, self.tags, late_tags)
                files[name] = opened.enter_context(writing)

            def write(piece: Piece) -> None:
                for name, layer in piece.layers.items():
                    files[name](piece.cells.within(cells), layer)
                learnt.add(piece.cells, piece.layers["out"] != legend.nodata)

            with ThreadPoolExecutor(1) as writer:
                written: Future[None] = writer.submit(lambda: None)
                for piece in pieces:
                    written.result()
                    written = writer.submit(write, piece)
                    counts, unfamiliar = counts + piece.counts, unfamiliar + piece.unfamiliar
                written.result()
        return Totals(counts.tolist(), unfamiliar, learnt.tags())

    def require_mapped_cells(self, totals: Totals) -> None:
        job = self.job
        if not any(totals.counts):
            raise CallunaError(
                f"There is nothing to map: {self.stack.main.path} has no valid pixel"
                f"{' in that area' if job.extent or job.mask else ''}"
                f"{' that the LiDAR covers' if job.lidar else ''}. Check its nodata value and mask."
            )
