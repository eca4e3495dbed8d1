"""Draw a map in parts. Each rank reads, scores and writes its own, and a VRT joins them."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..errors import listing
from ..geo.grid import Box
from ..geo.imagery.damage import Damage
from ..geo.imagery.stack import Stack
from ..geo.maps.files import UNREAD_TAG
from ..geo.maps.mosaics import write_mosaic
from ..io.outputs import exclusive, staging
from ..runtime import progress
from ..runtime.distributed import DistributedContext
from .drawing import Drawing, Totals
from .loop import ScoredTile, route_of, score_stream, tile_side
from .parts import Part, Record, finished, plan_parts, remove_replaced
from .pieces import Piece, finish


def draw_in_parts(
    drawing: Drawing, damage: Damage, context: DistributedContext
) -> tuple[Totals, list[str]] | None:
    """On the main rank, the map's totals and the input files that are damaged."""
    if not context.is_main:
        context.collect(_draw(drawing, context.broadcast([]), damage, context))
        return None
    # Another job for this map would remove this one's parts.
    with exclusive(drawing.job.out, waits=False):
        with staging(drawing.stack.files) as stage:
            drafts, parts = drawing.drafts(stage), plan_parts(drawing)
            records = {p.name: done for p in parts if (done := finished(p, drawing.paths))}
            waiting = [part for part in parts if part.name not in records]
            if records:
                progress.say(
                    f"Skipping {len(records):,} of {len(parts):,} parts, which are finished from "
                    "these inputs and settings."
                )
            if waiting:
                progress.say(
                    f"Mapping {len(waiting):,} part(s). If the job stops, repeat it to go on."
                )
            _let_go_of(waiting, drawing)
            context.broadcast(waiting)
            for drawn in context.collect(_draw(drawing, waiting, damage, context)):
                records |= drawn
            unread = chain.from_iterable(record.damaged for record in records.values())
            damaged = sorted({*damage.unopened, *unread})
            if damaged:
                drawing.tags[UNREAD_TAG] = listing(Path(file).name for file in damaged)
            totals = _join(drawing, [(part, records[part.name]) for part in parts], drafts)
        if not damaged:  # a file may be only out of reach, and its earlier parts still good
            for out in drawing.paths.values():
                remove_replaced(parts, out)
    return totals, damaged


def _let_go_of(parts: Sequence[Part], drawing: Drawing) -> None:
    """A map that is open in QGIS holds its parts, which Windows then refuses to replace."""
    if any(part.file(drawing.job.out).exists() for part in parts):
        progress.listener().replacing([out for out in drawing.paths.values() if out.exists()])


def _draw(
    drawing: Drawing, parts: Sequence[Part], damage: Damage, context: DistributedContext
) -> dict[str, Record]:
    """This rank's parts."""
    records = {}
    claimed = progress.track_numbers(context.claim(len(parts)), "Mapping", len(parts))
    with closing(_scored(drawing, (parts[number] for number in claimed))) as scored:
        for part, tiles in scored:
            pieces = (finish(drawing.job, drawing.model, one, part.region) for one in tiles if one)
            records[part.name] = _save(drawing, part, filter(None, pieces), damage)
    return records


def _scored(
    drawing: Drawing, parts: Iterable[Part]
) -> Generator[tuple[Part, Iterator[ScoredTile | None]]]:
    """Each part with its tiles. They come in one stream, so scoring goes on while one is saved."""
    job, predictor = drawing.job, drawing.model.predictor
    side = tile_side(predictor, job.tile, by_window=job.by_window)
    begun: deque[tuple[Part, int]] = deque()  # with its number of tiles

    def places() -> Iterator[tuple[Stack, Box]]:
        for part in parts:
            boxes = part.region.boxes(side) or [part.region.cells.in_pixels(drawing.cell)]
            begun.append((part, len(boxes)))
            yield from ((drawing.stack, box) for box in boxes)

    route = route_of(predictor, by_window=job.by_window)
    with closing(score_stream(predictor, places(), *route)) as tiles:
        for first in tiles:
            part, count = begun.popleft()
            yield part, chain([first], islice(tiles, count - 1))


def _save(drawing: Drawing, part: Part, pieces: Iterator[Piece], damage: Damage) -> Record:
    cells = part.region.cells
    totals, sizes = Totals([0] * len(drawing.model.card.legend), 0, {}), {}
    with staging(sweeps=False) as stage:
        record_draft = stage.draft(part.file(drawing.job.out, ".json"))
        if first := next(pieces, None):
            drafts = {name: stage.draft(part.file(out)) for name, out in drawing.paths.items()}
            totals = drawing.write(drafts, cells, chain([first], pieces))
            sizes = {name: draft.stat().st_size for name, draft in drafts.items()}
        damaged = damage.files_in(drawing.read_for(cells), drawing.stack.grid)
        record = Record(totals, sizes, damaged)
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
