"""The Change task."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..change import accounts, wording
from ..change.accounts import Maps
from ..change.alignment import Alignment
from ..change.carrying import carry_labels
from ..change.finished_maps import open_maps
from ..change.flights import Flights, open_flights
from ..change.label_files import write_carried, write_review
from ..change.maps import CANNOT_TELL, CHANGED, MAPS, STATES, Sheet, write_maps
from ..change.pictures import overview_figure, patch_figure, views_of_flights, views_of_maps
from ..change.scores import score_pairs
from ..change.verdict import judge
from ..data.joined import distinct_names
from ..errors import CallunaError
from ..geo.areas import nominal_metres
from ..geo.grid import Grid
from ..geo.labels.footprint import MappedFootprint
from ..geo.maps.class_rasters import small_block_cache
from ..geo.maps.files import CELL_TAG, CHANGE_TAG, ClassMap
from ..io.outputs import staging
from ..mapping.provenance import provenance
from ..mapping.region import on_image_pixels
from ..models.file import save_model
from ..monitoring.units import Units, read_units
from ..reports.page import without_folders, write_page
from ..runtime import progress
from ..runtime.distributed import distributed_context
from ..tasks.change import FILES, Change
from ..tasks.declare import Result

_PICTURED_PATCHES = 8


@dataclass(frozen=True)
class _Compared:
    """What either kind of input gives, once the three maps are written."""

    names: tuple[str, str]
    areas: np.ndarray  # square metres [state, class before, class after]
    units: Units | None
    facts: Result
    method: list[str]
    flights: Flights | None = None


def run(job: Change) -> Result:
    with staging() as stage, ExitStack() as opened, progress.recording() as heard:
        folder = stage.draft_folder(job.out)
        with progress.span(0, 0.9):
            compared = (_compare_flights if job.labels else _compare_maps)(job, folder, opened)
        if not compared.areas.any():
            raise CallunaError(
                f"{job.before[0]} and {job.after[0]} have no data on the same ground. Check that "
                "both show the same site."
            )
        with progress.span(0.9, 1), small_block_cache():
            maps = Maps(*(opened.enter_context(ClassMap(folder / f"{n}.tif")) for n in MAPS))
            result = _account(compared, maps, folder, without_folders(heard.warnings, job))
        files = {
            key: str(job.out / name) for key, name in FILES.items() if (folder / name).exists()
        }
    lines = [*wording.headlines(result), *compared.method, f"Report: {files['report']}"]
    return {**files, **result, "summary": "\n".join(lines)}


def _compare_flights(job: Change, folder: Path, opened: ExitStack) -> _Compared:
    context = opened.enter_context(distributed_context(job.device))
    with progress.span(0, 0.1):
        flights = opened.enter_context(open_flights(job))
    first, names = flights.first, (flights.first.names[0], flights.later.names[0])
    names = _told_apart(names, job)
    units = _units(job, first.native)
    if not flights.look_alike:
        progress.warn(wording.unlike_flights(flights.light))
    with progress.span(0.1, 0.35):
        carried = carry_labels(job, flights, context)
    model, cell = carried.model, carried.model.predictor.layout.cell
    cells = first.grid.scaled(cell, cell)
    saved, cell_pixels = on_image_pixels(cells, first.native)
    save_model(model, model_file := folder / FILES["model_file"])
    origins = [provenance(stack, model.card, model_file) for stack in (first, flights.later)]
    learnt = MappedFootprint(model.card.training["footprint"], first.grid, cell)
    sheet = Sheet(model.card.legend, cells, saved, _tags(names, cell_pixels, origins), learnt)
    with progress.span(0.35, 1):
        scores, cell_count = score_pairs(model, flights), cells.height * cells.width
        verdicts = judge(scores, cell_count, model.predictor.config.cell, carried.doubtful, folder)
        areas = write_maps(verdicts, sheet, folder)
    write_carried(folder / FILES["labels_layer"], carried, flights)
    if len(carried.changed):
        write_review(folder / FILES["review_layer"], carried, flights)
    facts = {
        "alignment": _shift(flights.alignment, first.grid),
        "light_matched": bool(flights.later.light),
        "labels_carried": int((~carried.is_own).sum()),
        "labels_changed": len(carried.changed),
        "validation": model.card.training["validation"],
    }
    method = wording.of_flights(facts, flights.light)
    return _Compared(names, areas, _on(saved, units, first.native), facts, method, flights)


def _compare_maps(job: Change, folder: Path, opened: ExitStack) -> _Compared:
    opened.enter_context(small_block_cache())
    maps = opened.enter_context(open_maps(job.before[0], job.after[0]))
    grid, names = maps.before.grid, _told_apart((job.before[0].name, job.after[0].name), job)
    units = _units(job, grid)
    sheet = Sheet(maps.legend, grid, grid, _tags(names, maps.before.cell_pixels, [{}, {}]))
    with progress.span(0.3, 1):
        areas = write_maps(maps.verdicts(), sheet, folder)
    facts = {"alignment": maps.alignment and _shift(maps.alignment, grid)}
    for doubt in wording.doubts_of_maps(maps):
        progress.warn(doubt)
    return _Compared(names, areas, units, facts, wording.of_maps(facts, maps))


def _told_apart(names: tuple[str, str], job: Change) -> tuple[str, str]:
    """Photogrammetry programs give every flight's mosaic the same name."""
    if names[0] != names[1]:
        return names
    first, later = distinct_names([job.before[0], job.after[0]])
    return first, later


def _units(job: Change, grid: Grid) -> Units | None:
    """They are read early, so that a wrong file is found before the work."""
    if job.units is None:
        return None
    return read_units(job.units, grid, job.before[0], job.name_field, job.radius)


def _on(target: Grid, units: Units | None, source: Grid) -> Units | None:
    return units and replace(units, shapes=target.to_pixels(source.to_world(units.shapes), None))


def _tags(
    names: tuple[str, str], cell_pixels: int, origins: list[dict[str, str]]
) -> list[dict[str, str]]:
    """Of the maps before and after, and of the map of change."""
    of_change = {CHANGE_TAG: " to ".join(names)}
    return [{CELL_TAG: str(cell_pixels), **own} for own in (*origins, of_change)]


def _shift(alignment: Alignment, grid: Grid) -> dict[str, Any]:
    metres = nominal_metres(grid)[::-1]
    lengths, remaining = np.hypot(*(alignment.found * metres).T), alignment.remaining
    down, across = np.median(alignment.found, axis=0).tolist()
    return {
        "down_px": down,
        "across_px": across,
        "median_m": float(np.median(lengths)),
        "range_m": np.quantile(lengths, (0.05, 0.95)).tolist(),
        "remaining_px": float(np.median(remaining)) if len(remaining) else None,
        "remaining_px_95": float(np.quantile(remaining, 0.95)) if len(remaining) else None,
        "matched_share": alignment.matched_share,
    }


def _account(compared: _Compared, maps: Maps, folder: Path, notes: list[str]) -> Result:
    """Write the tables, the patches and the report."""
    areas, legend, cells = compared.areas, maps.before.legend, maps.change.grid
    patches = accounts.changed_patches(maps, compared.units)
    result = {
        "compared_m2": float(areas.sum()),
        "changed_m2": float(areas[CHANGED].sum()),
        "changed_share": float(areas[CHANGED].sum() / areas.sum()),
        "cannot_tell_share": float(areas[CANNOT_TELL].sum() / areas.sum()),
        "patches": len(patches.shapes),
        "from_to": accounts.from_to(areas, legend),
        "gain_loss": accounts.gain_and_loss(areas, maps, compared.units),
        "classes": [entry._asdict() for entry in STATES.entries],
        **compared.facts,
    }
    accounts.write_rows(folder / FILES["from_to_table"], result["from_to"])
    accounts.write_rows(folder / FILES["gain_loss_table"], result["gain_loss"])
    accounts.write_patches(folder / FILES["patches_layer"], patches, maps.after)
    grid, views = cells, partial(views_of_maps, maps.before, maps.after)
    if compared.flights:
        grid, views = compared.flights.first.grid, partial(views_of_flights, compared.flights)
    largest = patches.shapes[:_PICTURED_PATCHES]
    pictured = [
        {key: column[index] for key, column in patches.fields.items()}
        | {"figure": patch_figure(shape, grid, views)}
        for index, shape in enumerate(grid.to_pixels(cells.to_world(largest), None))
    ]
    write_page(
        folder / FILES["report"],
        "change.html",
        legend,
        title="Change from {} to {}".format(*compared.names),
        headline_text=wording.headlines(result)[0],
        notes=notes,
        method=compared.method,
        result=result,
        area=wording.area_format(result),
        states=STATES.entries,
        changed=areas[CHANGED].tolist(),
        overview=overview_figure(maps.change, largest),
        pictured=pictured,
    )
    return result
