"""The chart of each unit's cover."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..geo.legend import Legend
from ..monitoring.cover import MEANING, UnitCover
from .page import new_figure

_MOST_CHARTED = 60


def cover_chart(cover: UnitCover, legend: Legend) -> Figure:
    names, shown = cover.names, min(len(cover.names), _MOST_CHARTED)
    shares = np.column_stack([cover.classes, cover.unobserved]) / cover.totals[:, None]
    figure = new_figure(9, max(1.4 + 0.3 * shown, 0.9 + 0.22 * min(len(legend) + 1, 30)))
    axes, rows = figure.subplots(), np.arange(shown)
    colours, before = [*legend.colours, "#ffffff"], np.zeros(shown)
    for share, colour in zip(100 * shares[:shown].T, colours, strict=True):
        axes.barh(rows, share, left=before, color=colour, edgecolor="#555555", linewidth=0.3)
        before += share
    captions = [name[:40] for name in names[:shown]]
    if cover.unfamiliar is not None:
        captions = [
            f"{name} ({share:.0%} unfamiliar)"
            for name, share in zip(captions, cover.unfamiliar / cover.totals, strict=False)
        ]
    axes.set_yticks(rows, captions, parse_math=False)
    axes.set(xlim=(0, 100), ylim=(shown - 0.4, -0.6), xlabel="Percent of the unit")
    part = f"\nThe first {shown} of {len(names):,} units." if shown < len(names) else ""
    figure.suptitle(MEANING + part, fontsize=9, x=0.01, ha="left")
    swatches = [Patch(facecolor=colour, edgecolor="#555555") for colour in colours]
    key = figure.legend(
        swatches,
        [*legend.titles, "Not mapped"],
        loc="outside right center",
        frameon=False,
        ncols=len(colours) // 31 + 1,
    )
    for text in key.get_texts():
        text.set_parse_math(False)
    return figure
