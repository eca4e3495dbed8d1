"""Count a map's classes under drawn reference polygons, or under a reference raster."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from ..errors import CallunaError
from ..geo.grid import Grid
from ..geo.labels.files import Drawn, place
from ..geo.labels.shapes import Labels
from ..geo.maps.class_rasters import ClassRaster, lookup_table
from ..geo.maps.class_sampling import pixels_across, read_on_grid
from ..geo.maps.files import ClassMap
from ..geo.patch import UNKNOWN
from ..runtime import progress
from .reference import match_classes, share_seen_in_training, training_ground
from .tally import Tally

_POLYGON_TILE, _RASTER_TILE = 2048, 1024
_NOTABLE_OUTSIDE_SHARE = 0.01  # of the reference; by judgement, less is not worth a note


class Comparison(NamedTuple):
    tally: Tally  # in pixels of the image that was mapped
    names: list[str]  # the map's classes, then those that only the reference has
    seen_in_training: float | None
    notes: list[str]


def compare_drawn(drawn: Drawn, mapped: ClassMap) -> Comparison:
    cell, pixels = mapped.cell_pixels, _image_pixels(mapped)
    labels, legend = place(drawn, pixels, mapped.path)
    names, to_map, notes = match_classes(legend.names, mapped, drawn.path)
    labels = replace(labels, classes=to_map[labels.classes])
    if not labels.independent.all():
        notes.append("Labels that a model suggested cannot validate a map, and are left out.")
        labels = labels[labels.independent]
    tally = Tally.empty(labels.classes, labels.origins, len(names))
    boxes = labels.boxes(_POLYGON_TILE // cell * cell)
    for box in progress.track(boxes, "Comparing", len(boxes)):
        cells = box.in_cells(cell)
        tally.add_cells(labels, cells, mapped.read(cells), cell)
    seen = share_seen_in_training(labels, mapped, pixels) if len(labels) else None
    return Comparison(tally, names, seen, notes)


def compare_raster(reference: ClassRaster, mapped: ClassMap) -> Comparison:
    codes = [code for code in reference.names if code in reference.pixel_counts]
    if not codes:
        raise CallunaError(
            f"{reference.path} has no label: every pixel is nodata or unclassified. Check its "
            "nodata value, or give --unlabelled."
        )
    counts, seen = _count_under_raster(reference, codes, mapped)
    on_map = np.flatnonzero(counts.any(axis=1))
    if not len(on_map):
        hint = "has no CRS, so it was read in that of the map. Set its CRS"
        hint = "may show another site. Check the CRS of both" if reference.grid.crs else hint
        raise CallunaError(f"No label overlaps {mapped.path}: {reference.path} {hint}.")
    codes = [codes[at] for at in on_map]
    true_names = [reference.names[code] for code in codes]
    names, to_map, notes = match_classes(true_names, mapped, reference.path, codes)
    # All in one group, which supports no interval: nothing says which pixels err together.
    tally = Tally.empty(to_map, np.zeros(len(codes), int), len(names))
    tally.counts[:, : len(mapped.legend)] = counts[on_map, :-1]
    tally.counts[:, -1] = counts[on_map, -1]
    notes = reference.notes + notes + _outside_note(reference, mapped, counts.sum())
    return Comparison(tally, names, seen, notes)


def _image_pixels(mapped: ClassMap) -> Grid:
    return mapped.grid.scaled(1 / mapped.cell_pixels, 1 / mapped.cell_pixels)


def _count_under_raster(
    reference: ClassRaster, codes: list[int], mapped: ClassMap
) -> tuple[np.ndarray, float | None]:
    """Pixels [codes, the map's classes and unmapped], and their share that the model has seen."""
    cell, pixels = mapped.cell_pixels, _image_pixels(mapped)
    table = lookup_table({code: at for at, code in enumerate(codes)})
    tally = Tally.empty(np.arange(len(codes)), np.zeros(len(codes), int), len(mapped.legend))
    learnt = training_ground(mapped, pixels)
    trained_on = None if learnt is None else Labels.of(learnt).reshaped(learnt)
    seen = 0
    across = pixels_across(reference, pixels)
    # The finer the reference, the fewer cells at a time.
    tiles = list(mapped.grid.box.tiles(max(1, int(_RASTER_TILE / cell / max(across, 1)))))
    for cells in progress.track(tiles, "Comparing", len(tiles)):
        box = cells.in_pixels(cell)
        true = read_on_grid(reference, table, pixels, box, across)
        labelled = true != UNKNOWN
        if labelled.any():
            classes = mapped.read(cells).repeat(cell, axis=0).repeat(cell, axis=1)
            tally.add(true[labelled], classes[labelled])
            if trained_on:
                seen += int((trained_on.paint_shapes(box)[labelled] != UNKNOWN).sum())
    return tally.counts, None if learnt is None else float(seen / max(tally.counts.sum(), 1))


def _outside_note(reference: ClassRaster, mapped: ClassMap, compared: int) -> list[str]:
    outline = reference.grid.to_world(np.array([reference.grid.box.polygon]))
    reach = mapped.grid.box.grown(1).polygon
    if shapely.contains(reach, mapped.grid.to_pixels(outline, reference.grid.crs))[0]:
        return []
    labelled = sum(reference.pixel_counts.get(code, 0) for code in reference.names)
    outside = 1 - compared * pixels_across(reference, _image_pixels(mapped)) ** 2 / labelled
    note = f"About {outside:.0%} of the reference lies outside the map, and is left out."
    return [note] if outside >= _NOTABLE_OUTSIDE_SHARE else []
