"""The Cover task."""

import csv
import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..geo.areas import require_metres
from ..geo.legend import Legend
from ..geo.vectors.features import read_features, require_replaceable, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..io.tables import inert, write_table
from ..monitoring.cover import MEANING, UnitCover, measure_cover
from ..monitoring.units import Units, read_units
from ..monitoring.zones import open_map
from ..reports.cover_chart import cover_chart
from ..reports.page import as_png
from ..tasks.declare import Result
from ..tasks.monitoring import Cover
from ..tasks.names import fold


def run(job: Cover) -> Result:
    guard = partial(require_replaceable, job.out, "cover")
    guard()
    with open_map(job.map, job.unclassified) as mapped:
        grid, legend, units = mapped.grid, mapped.legend, Units.whole(mapped.grid)
        require_metres(grid, job.map)
        mapped.require_mapped_cells()
        if job.units:
            reading = (job.name_field, job.radius, job.layer, job.labels_crs)
            units = read_units(job.units, grid, job.map, *reading)
        cover = measure_cover(mapped, units, job.unfamiliar)
    fields = _figures(cover, legend)
    fields |= _renamed_apart(units.fields, [*fields, "meaning"])
    fields["meaning"] = np.full(len(units.names), MEANING, object)
    rows = list(zip(*map(_plain, fields.values()), strict=True))
    _keep_an_extended_table(job, list(fields))
    style = Style("fill", "dominant", legend.entries)
    for name, title in zip(_column_names(legend.names), legend.titles, strict=True):
        style.alias(f"{name}_m2", f"{title}, m²")
        style.alias(f"{name}_percent", f"{title}, %")
    style.drop_down("dominant", legend.entries)
    style.lay_out_table(list(fields))
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "cover", grid.to_world(units.shapes), fields, grid.crs, "MultiPolygon")
        style.save(draft, "cover")
        write_table(stage.draft(job.table), list(fields), rows)
        stage.draft(job.chart).write_bytes(as_png(cover_chart(cover, legend)))
    lines = [
        f"Cover for {len(rows):,} unit(s). {MEANING}",
        "A map alone supports no interval. Draw check points and Assess give one for the site.",
    ]
    if not job.units and cover.unobserved[0]:
        shares = zip(legend.titles, cover.classes[0] / cover.classes[0].sum(), strict=True)
        lines.append(
            "The table's percentages are of the map's whole rectangle. Of the mapped ground alone: "
            f"{', '.join(f'{title} {share:.1%}' for title, share in shares)}."
        )
    lines += [f"Layer: {job.out}", f"Table: {job.table}", f"Chart: {job.chart}"]
    return {
        "layer": str(job.out),
        "table": str(job.table),
        "chart": str(job.chart),
        "units": [dict(zip(fields, row, strict=True)) for row in rows],
        "notes": mapped.notes,
        "summary": "\n".join(lines),
    }


def _figures(cover: UnitCover, legend: Legend) -> dict[str, np.ndarray]:
    amounts = dict(zip(_column_names(legend.names), cover.classes.T, strict=True))
    amounts["unobserved"] = cover.unobserved
    if cover.unfamiliar is not None:
        amounts["unfamiliar"] = cover.unfamiliar
    dominant = np.where(cover.classes.any(axis=1), cover.classes.argmax(axis=1), -1)
    fields: dict[str, np.ndarray] = {
        "unit": np.array(cover.names, object),
        "area_m2": cover.totals.round(4),
        "dominant": np.array([*legend.names, None], object)[dominant],
    }
    for name, amount in amounts.items():
        fields[f"{name}_m2"] = amount.round(4)
        fields[f"{name}_percent"] = (100 * amount / cover.totals).round(4)
    if legend.common or legend.latin:
        fields["dominant_title"] = np.array([*legend.titles, None], object)[dominant]
    return fields


def _column_names(classes: Sequence[str]) -> list[str]:
    """A class may be called what one of the other columns is."""
    return [
        f"{name} (class)" if fold(name) in ("area", "unobserved", "unfamiliar") else name
        for name in classes
    ]


def _renamed_apart(own: Mapping[str, np.ndarray], others: Sequence[str]) -> dict[str, np.ndarray]:
    """The units' fields, under names that neither the figures nor a GeoPackage need."""
    taken, fields = {"fid", "geom", *map(fold, others)}, {}
    for name, column in own.items():
        while fold(name) in taken:
            name = f"unit_{name}"
        taken.add(fold(name))
        is_plain = column.dtype != object  # else it may hold lists or bytes
        fields[name] = column if is_plain else np.array(_plain(column), object)
    return fields


def _plain(column: np.ndarray) -> list[object]:
    """As a spreadsheet and JSON take them: numbers, text and None."""
    cells = (c if isinstance(c, int | float | None) else str(c) for c in column.tolist())
    return [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]


def _keep_an_extended_table(job: Cover, fields: list[str]) -> None:
    """A column that neither this result nor the earlier one has is someone's work."""
    if job.table.is_file():
        earlier = read_features(job.out, layer="cover").fields if job.out.is_file() else {}
        with job.table.open(encoding="utf-8-sig", errors="replace", newline="") as table:
            header = next(csv.reader(table), [])
        added = set(header) - {inert(name) for name in (*fields, *earlier)}
        if any(not name.endswith(("_m2", "_percent")) for name in added):
            job.keep_unless_named("table")
