"""The Classify task."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import CallunaError
from ..geo.areas import square_metres
from ..geo.grid import Grid
from ..geo.imagery.conform import conform
from ..geo.imagery.grouping import one_image, separate_layers
from ..geo.imagery.relighting import Lighting, light_for_model
from ..geo.imagery.stack import Stack, open_stack
from ..geo.labels.footprint import MappedFootprint
from ..geo.legend import Legend
from ..geo.maps.files import CELL_TAG, Band, require_no_imagery, write_band
from ..io.outputs import staging
from ..mapping.pieces import Piece, map_pieces
from ..mapping.provenance import provenance
from ..mapping.region import choose_region, on_image_pixels
from ..models.card import known_grounds, read_card
from ..models.file import Model, load_model
from ..runtime import progress
from ..runtime.distributed import DistributedContext, distributed_context
from ..runtime.launch import launch, needs_launch
from ..tasks.declare import Result
from ..tasks.mapping import Classify
from ..tasks.reading import Overrides

_MOST_UNFAMILIAR = 0.25  # by judgement: a map with more gets a warning


def run(job: Classify) -> Result:
    if needs_launch(job.devices):
        return launch(job, job.devices, job.device)
    card = read_card(job.model_file)
    image, overrides = one_image(job.image), Overrides.of(job)
    as_in_training = partial(conform, trained=card.sensor, overrides=overrides)
    with (
        distributed_context(job.device) as context,
        open_stack(image, separate_layers(job.lidar), overrides, as_in_training) as stack,
    ):
        light = Lighting()
        if not job.keep_light:
            light = light_for_model(stack, known_grounds(card), card.sensor)
        result = draw_map(job, load_model(job.model_file, context.device), stack, context)
    if not result:
        return result
    doubts = [light.doubt] if light.doubt else []
    if (share := result["unfamiliar_share"]) > _MOST_UNFAMILIAR:
        doubts.append(f"{share:.0%} of {stack.main.path} is unlike anything labelled.")
    if doubts:
        progress.warn(
            f"The model may not hold on this image. {' '.join(doubts)} Label some stands on it, "
            "and train with those too."
        )
    if light.matched:
        result["summary"] = f"{stack.names[0]}: {light.matched}\n{result['summary']}"
    return {**result, "light_matched": bool(light.matched), "may_not_hold": bool(doubts)}


def draw_map(job: Classify, model: Model, stack: Stack, context: DistributedContext) -> Result:
    began = time.monotonic()
    layout, legend = model.predictor.layout, model.card.legend
    region = choose_region(stack.grid, layout.cell, job.extent, job.mask, stack.main.path)
    pieces = map_pieces(job, model, stack, region, context)
    if not context.is_main:
        for _ in pieces:
            pass
        return {}
    grid = stack.grid.scaled(layout.cell, layout.cell).cropped(region.cells)
    final, cell_pixels = on_image_pixels(grid, stack.native)
    tags = {
        CELL_TAG: str(cell_pixels),
        **provenance(stack, model.card, job.model_file, job.flight_date),
    }
    learnt = MappedFootprint(model.card.training.get("footprint"), stack.grid, layout.cell)
    bands = {
        "out": Band.of_classes(legend),
        "confidence": Band("confidence"),
        "unfamiliar": Band("unfamiliarity"),
    }
    paths: dict[str, Path] = {name: getattr(job, name) for name in bands if getattr(job, name)}
    counts, unfamiliar = np.zeros(len(legend), np.int64), 0.0
    with staging(stack.files) as stage, ExitStack() as opened:
        files = {}
        for name, path in paths.items():
            draft = stage.draft(path)
            require_no_imagery(path)
            late_tags = learnt.tags if name == "out" else dict
            writing = write_band(draft, bands[name], grid, final, tags, late_tags)
            files[name] = opened.enter_context(writing)

        def write(piece: Piece) -> None:
            for name, layer in piece.layers.items():
                files[name](piece.cells.within(region.cells), layer)
            learnt.add(piece.cells, piece.layers["out"] != legend.nodata)

        with ThreadPoolExecutor(1) as writer:
            written: Future[None] = writer.submit(lambda: None)
            for piece in pieces:
                written.result()
                written = writer.submit(write, piece)
                counts, unfamiliar = counts + piece.counts, unfamiliar + piece.unfamiliar
            written.result()
        if not counts.any():
            raise CallunaError(
                f"There is nothing to map: {stack.main.path} has no valid pixel"
                f"{' in that area' if job.extent or job.mask else ''}"
                f"{' that the LiDAR covers' if job.lidar else ''}. Check its nodata value and mask."
            )
    return _result(paths, legend, grid, counts, unfamiliar, time.monotonic() - began)


def _result(
    paths: dict[str, Path],
    legend: Legend,
    grid: Grid,
    counts: np.ndarray,
    unfamiliar: float,
    seconds: float,
) -> Result:
    whole = (
        float(square_metres(np.array([grid.box.polygon]), grid)[0]) if grid.pixel_metres else None
    )
    cell_area = whole and whole / (grid.height * grid.width)
    classes = [
        {**entry, "share": count / counts.sum(), "area_m2": cell_area and count * cell_area}
        for entry, count in zip(legend.described, counts.tolist(), strict=True)
    ]
    share = unfamiliar / counts.sum()
    width = max(map(len, legend.titles))
    lines = [f"  {entry['title']:<{width}} {entry['share']:6.1%}" for entry in classes]
    lines.append(f"{share:.1%} of the mapped area is unlike anything labelled.")
    outputs = {"map" if name == "out" else name: str(path) for name, path in paths.items()}
    lines += [f"{name.capitalize()}: {path}" for name, path in outputs.items()]
    return {
        **outputs,
        "classes": classes,
        "mapped_cells": int(counts.sum()),
        "unfamiliar_share": share,
        "seconds": seconds,
        "summary": "\n".join(lines),
    }
