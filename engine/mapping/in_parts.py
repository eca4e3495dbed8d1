"""Draw a map in parts. Each rank reads, scores and writes its own, and a VRT joins them."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..geo.grid import Box
from ..geo.imagery.damage import Damage
from ..geo.imagery.stack import Stack
from ..geo.maps.mosaics import write_mosaic
from ..io.outputs import exclusive, staging
from ..runtime import progress
from ..runtime.distributed import DistributedContext
from .drawing import Drawing, Totals
from .loop import route_of, score_stream, tile_side
from .parts import Part, Record, finished, plan_parts, remove_others
from .pieces import Piece, finish


def draw_in_parts(
    drawing: Drawing, damage: Damage, context: DistributedContext
) -> tuple[Totals, list[str]] | None:
    """On the main rank, the map's totals and the input files that are damaged."""
    if not context.is_main:
        context.collect(_draw(drawing, context.gather([])[0], damage, context))
        return None
    with exclusive(drawing.job.out):  # another job for this map would remove this one's parts
        with staging(drawing.stack.files) as stage:
            drafts, parts = drawing.drafts(stage), plan_parts(drawing)
            records = {p.name: done for p in parts if (done := finished(p, drawing.paths))}
            if records:
                progress.say(f"{len(records):,} of {len(parts):,} parts are already finished.")
            waiting = context.gather([part for part in parts if part.name not in records])[0]
            for drawn in context.collect(_draw(drawing, waiting, damage, context)):
                records |= drawn
            totals = _join(drawing, [(part, records[part.name]) for part in parts], drafts)
        damaged = sorted({*damage.unopened, *chain(*(one.damaged for one in records.values()))})
        if not damaged:  # a file may be only out of reach, and its earlier parts still good
            for out in drawing.paths.values():
                remove_others(parts, out)
    return totals, damaged


def _draw(
    drawing: Drawing, parts: Sequence[Part], damage: Damage, context: DistributedContext
) -> dict[str, Record]:
    """This rank's parts. The next one's first tiles are scored while one is saved."""
    job, model = drawing.job, drawing.model
    side = tile_side(model.predictor, job.tile, by_window=job.by_window)
    numbers, records = context.claim(len(parts)), {}
    begun: deque[tuple[int, int]] = deque()  # each one's number, and its count of tiles

    def places() -> Iterator[tuple[Stack, Box]]:
        for number in numbers:
            region = parts[number].region
            boxes = region.boxes(side) or [region.cells.in_pixels(region.cell)]
            begun.append((number, len(boxes)))
            yield from ((drawing.stack, box) for box in boxes)

    steps = progress.track(range(len(parts)), "Mapping", len(parts))
    reached = next(steps, 0)
    route = route_of(model.predictor, by_window=job.by_window)
    with closing(score_stream(model.predictor, places(), *route)) as tiles:
        for first in tiles:
            number, count = begun.popleft()
            part, own = parts[number], chain([first], islice(tiles, count - 1))
            pieces = (finish(job, model, tile, part.region) for tile in own if tile)
            records[part.name] = _save(drawing, part, filter(None, pieces), damage)
            while reached <= number:  # other ranks have taken those between
                reached = next(steps, len(parts))
    deque(steps, maxlen=0)
    return records


def _save(drawing: Drawing, part: Part, pieces: Iterator[Piece], damage: Damage) -> Record:
    layout, cells = drawing.model.predictor.layout, part.region.cells
    totals, sizes = Totals([0] * len(drawing.model.card.legend), 0, {}), {}
    with staging() as stage:
        record_draft = stage.draft(part.file(drawing.job.out, ".json"))
        if first := next(pieces, None):
            drafts = {name: stage.draft(part.file(out)) for name, out in drawing.paths.items()}
            totals = drawing.write(drafts, cells, chain([first], pieces))
            sizes = {name: draft.stat().st_size for name, draft in drafts.items()}
        read = cells.in_pixels(layout.cell).grown(layout.halo)
        record = Record(totals, sizes, damage.files_in(read, drawing.stack.grid))
        record.save(record_draft)
    return record


def _join(
    drawing: Drawing, parts: Sequence[tuple[Part, Record]], drafts: dict[str, Path]
) -> Totals:
    learnt, counts = drawing.footprint(), np.zeros(len(drawing.model.card.legend), np.int64)
    for _, record in parts:
        learnt.add_tagged(record.totals.footprint)
        counts += record.totals.counts
    unfamiliar = sum(record.totals.unfamiliar for _, record in parts)
    totals = Totals(counts.tolist(), unfamiliar, learnt.tags())
    drawing.require_mapped_cells(totals)
    grids = [(part, drawing.saved_grid_of(part.region.cells)) for part, one in parts if one.sizes]
    for name, out in drawing.paths.items():
        files = {part.file(out).relative_to(out.parent): grid for part, grid in grids}
        tags = drawing.tags | (totals.footprint if name == "out" else {})
        write_mosaic(drafts[name], drawing.bands[name], drawing.saved_grid, tags, files)
    return totals
