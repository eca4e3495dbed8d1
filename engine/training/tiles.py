"""Keep the features of the tiles that were last used, for the next incremental fit to score."""

import math
from collections.abc import Callable, Generator
from typing import Any

from ..geo.grid import Box
from ..mapping.kept import KeptTile
from ..runtime.cache import Cache
from .incremental import IncrementalLearner, Learnt

KEPT_BYTES = 500_000_000
_VIEW_SHARE = 0.9  # of those bytes; the rest is slack for the tiles that have no data
# In pixels of the photo. A smaller tile spends most of its time on its halo.
_TILE_SIDE, _CUBE_TILE_SIDE = 512, 128


class Tiles:
    def __init__(self, learner: IncrementalLearner) -> None:
        self.learner = learner
        self.kept: Cache[tuple[object, Box], KeptTile | None] = Cache(KEPT_BYTES)

    def boxes(self, learnt: Learnt, box: Box) -> list[Box]:
        """The tiles that touch a box, from its middle outwards."""
        side = _CUBE_TILE_SIDE if learnt.source.sensor.is_cube else _TILE_SIDE
        side *= learnt.predictor.config.shrink
        whole = self.learner.stack.grid.box
        box = box.clipped(whole)
        if box.empty:
            return []

        def off_centre(tile: Box) -> float:
            down = tile.top + tile.bottom - box.top - box.bottom
            return math.hypot(down, tile.left + tile.right - box.left - box.right)

        return sorted(box.snapped(side).clipped(whole).tiles(side), key=off_centre)

    def each(
        self, learnt: Learnt, boxes: list[Box], use: Callable[[KeptTile], Any], *, keep: bool = True
    ) -> Generator[tuple[Box, Any]]:
        """`use` runs on several threads. A tile without data gives None."""
        predictor, stack = learnt.predictor, self.learner.stack
        kind = predictor.network.extractor
        known = {box: self.kept[kind, box] for box in boxes if (kind, box) in self.kept}

        def work(box: Box) -> tuple[Box, KeptTile | None, Any]:
            tile = known.pop(box) if box in known else KeptTile.read(predictor, stack, box)
            return box, tile, tile and use(tile)

        # Were every tile kept, a wide view would push out its own middle.
        room = _VIEW_SHARE * self.kept.most_bytes * keep
        for box, tile, result in self.learner.steps.in_parallel(work, boxes):
            size = tile.bytes if tile else 0
            room -= size
            if room >= 0 or not size:
                self.kept.put((kind, box), tile, size)
            yield box, result
