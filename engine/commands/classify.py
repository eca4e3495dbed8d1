"""The Classify task."""

import time
from contextlib import ExitStack, nullcontext

import numpy as np

from ..errors import CallunaError, listing
from ..geo.areas import square_metres
from ..geo.imagery.conform import conform
from ..geo.imagery.damage import Damage
from ..geo.imagery.grouping import one_image, separate_layers
from ..geo.imagery.relighting import Lighting, light_for_model
from ..geo.imagery.stack import Stack, open_stack
from ..io.outputs import staging
from ..mapping.drawing import Drawing, Totals
from ..mapping.in_parts import draw_in_parts
from ..mapping.pieces import map_pieces
from ..models.card import known_grounds, read_card
from ..models.file import load_model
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
    card, overrides = read_card(job.model_file), Overrides.of(job)
    damage = Damage() if job.is_in_parts else None

    def as_in_training(stack: Stack) -> None:
        for raster in stack.rasters:
            raster.damage = damage
        conform(stack, card.sensor, overrides)

    with distributed_context(job.device) as context, ExitStack() as opened:
        with damage.explained() if damage else nullcontext():
            image, lidar = one_image(job.image, damage), separate_layers(job.lidar, damage)
            stack = opened.enter_context(open_stack(image, lidar, overrides, as_in_training))
        light = Lighting()
        if not job.keep_light:
            light = light_for_model(stack, known_grounds(card), card.sensor)
        began = time.monotonic()
        drawing = Drawing(job, load_model(job.model_file, context.device), stack)
        drawn = draw_in_parts(drawing, damage, context) if damage else _draw_whole(drawing, context)
    if not drawn:
        return {}
    totals, damaged = drawn
    if damaged:
        raise CallunaError(
            f"{job.out} is written, but has gaps where these files are damaged: "
            f"{listing(damaged, 100)}. Copy or export them again, and repeat the job. It keeps the "
            "parts that they do not affect."
        )
    result = _result(drawing, totals, time.monotonic() - began)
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


def _draw_whole(drawing: Drawing, context: DistributedContext) -> tuple[Totals, list[str]] | None:
    """In one file for each output, which the main rank writes."""
    pieces = map_pieces(drawing.job, drawing.model, drawing.stack, drawing.region, context)
    if not context.is_main:
        for _ in pieces:
            pass
        return None
    with staging(drawing.stack.files) as stage:
        totals = drawing.write(drawing.drafts(stage), drawing.region.cells, pieces)
        drawing.require_mapped_cells(totals)
    return totals, []


def _result(drawing: Drawing, totals: Totals, seconds: float) -> Result:
    legend, grid, counts = drawing.model.card.legend, drawing.grid, np.array(totals.counts)
    whole = (
        float(square_metres(np.array([grid.box.polygon]), grid)[0]) if grid.pixel_metres else None
    )
    cell_area = whole and whole / (grid.height * grid.width)
    classes = [
        {**entry, "share": count / counts.sum(), "area_m2": cell_area and count * cell_area}
        for entry, count in zip(legend.described, counts.tolist(), strict=True)
    ]
    share = totals.unfamiliar / counts.sum()
    width = max(map(len, legend.titles))
    lines = [f"  {entry['title']:<{width}} {entry['share']:6.1%}" for entry in classes]
    lines.append(f"{share:.1%} of the mapped area is unlike anything labelled.")
    outputs = {"map" if name == "out" else name: str(path) for name, path in drawing.paths.items()}
    lines += [f"{name.capitalize()}: {path}" for name, path in outputs.items()]
    return {
        **outputs,
        "classes": classes,
        "mapped_cells": int(counts.sum()),
        "unfamiliar_share": share,
        "seconds": seconds,
        "summary": "\n".join(lines),
    }
