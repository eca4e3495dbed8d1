"""The report that training writes."""

from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path as Outline
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..models.card import Card
from .page import new_figure, write_page
from .wording import describe_imagery, methods_paragraph

_PART_COLOURS = {"Training": "#2b6ca3", "Validation": "#e07b00", "Test": "#2e8540"}
_MOST_DRAWN = 20_000


def write_training_report(
    path: Path, name: str, card: Card, outlines: dict[str, Any], inputs: list[str]
) -> None:
    write_page(
        path,
        "training.html",
        card.legend,
        title=f"Training report: {name}",
        inputs=inputs,
        today=date.today().isoformat(),
        facts=card.training,
        imagery=describe_imagery(card.sensor),
        curves=card.training["curves"] and _curves(card.training["curves"]),
        split=_split_map(outlines)
        if card.training["unit"] == "pixels"
        else _split_bars(card, outlines),
        methods=methods_paragraph(card),
    )


def _curves(curves: list[dict[str, Any]]) -> Figure:
    figure = new_figure(8, 2.8)
    loss, accuracy = figure.subplots(1, 2)
    for axes, key, part in (
        (loss, "loss", "Training"),
        (loss, "validation_loss", "Validation"),
        (accuracy, "validation_accuracy", "Validation"),
    ):
        points = [(epoch, c[key]) for epoch, c in enumerate(curves, 1) if c[key] is not None]
        axes.plot(*np.reshape(points, (-1, 2)).T, ".-", color=_PART_COLOURS[part], label=part)
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    loss.set_ylabel("Loss")
    loss.legend(frameon=False)
    accuracy.set_ylabel("Validation accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _split_map(outlines: dict[str, np.ndarray]) -> Figure:
    left, top, right, bottom = shapely.total_bounds(np.concatenate(list(outlines.values())))
    figure = new_figure(8, float(np.clip(8 * (bottom - top) / (right - left), 2, 5.5)))
    axes = figure.subplots()
    key = []
    for part, shapes in outlines.items():
        colour = _PART_COLOURS.get(part, "#b5b5b5")
        polygons = shapely.orient_polygons(
            shapely.get_parts(shapes[:: len(shapes) // _MOST_DRAWN + 1])
        )
        rings = [
            Outline(np.array(ring.coords), closed=True) for ring in shapely.get_rings(polygons)
        ]
        if rings:
            outline = Outline.make_compound_path(*rings)
            axes.add_artist(
                PathPatch(outline, color=colour, linewidth=0.6 if len(rings) < 2000 else 0)
            )
            key.append(Patch(color=colour, label=part))
    margin = 0.02 * max(right - left, bottom - top)
    axes.set(xlim=(left - margin, right + margin), ylim=(bottom + margin, top - margin))
    axes.set(aspect="equal", xticks=[], yticks=[])
    figure.legend(handles=key, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _split_bars(card: Card, counts: dict[str, np.ndarray]) -> Figure:
    figure = new_figure(8, 1 + 0.25 * len(card.legend))
    axes = figure.subplots()
    rows, before = np.arange(len(card.legend)), np.zeros(len(card.legend))
    for part, chips in counts.items():
        axes.barh(rows, chips, left=before, color=_PART_COLOURS[part], label=part)
        before += chips
    axes.set_yticks(rows, card.legend.titles, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("Chips")
    axes.legend(frameon=False)
    return figure
