"""The Cover task."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..errors import CallunaError
from ..geo.areas import require_metres, square_metres
from ..geo.vectors.features import require_replaceable, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..io.tables import write_table
from ..monitoring.units import read_units
from ..monitoring.zones import Companion, class_areas_in, open_map
from ..reports.cover_chart import MEANING, cover_chart
from ..reports.page import as_png
from ..tasks.declare import Result
from ..tasks.monitoring import Cover
from ..tasks.names import fold

# Cell fractions are single precision. A smaller share of a unit is rounding, not unobserved ground.
_ROUNDING_SHARE = 1e-6


def run(job: Cover) -> Result:
    guard = partial(require_replaceable, job.out, "cover")
    guard()
    with open_map(job.map, job.unclassified) as mapped:
        require_metres(mapped.grid, job.map)
        names, shapes = read_units(
            job.units, mapped.grid, job.name_field, job.layer, job.labels_crs, job.radius
        )
        unfamiliar = Companion(job.unfamiliar, mapped, "unfamiliarity") if job.unfamiliar else None
        is_unfamiliar = (lambda box: unfamiliar.read(box) > 1) if unfamiliar else None
        split = class_areas_in(shapes, mapped, is_unfamiliar)
    legend, grid, areas = mapped.legend, mapped.grid, split.sum(axis=1)
    if not areas.any() and job.units is None:
        raise CallunaError(f"{job.map} has no mapped cell. Classify an image with data.")
    if not areas.any():
        raise CallunaError(
            f"No unit of {job.units} lies on mapped ground in {job.map}. Check the CRS of both."
        )
    totals = square_metres(shapes, grid)
    unobserved = totals - areas.sum(axis=1)
    unobserved[unobserved < _ROUNDING_SHARE * totals] = 0
    amounts = dict(zip(_column_names(legend.names), areas.T, strict=True)) | {
        "unobserved": unobserved
    }
    if unfamiliar:
        amounts["unfamiliar"] = split[:, 1].sum(axis=1)
    dominant = np.array([*legend.names, None], object)[
        np.where(areas.any(axis=1), areas.argmax(axis=1), -1)
    ]
    fields: dict[str, np.ndarray] = {
        "unit": np.array(names, object),
        "area_m2": totals.round(4),
        "dominant": dominant,
    }
    for name, amount in amounts.items():
        fields |= {
            f"{name}_m2": amount.round(4),
            f"{name}_percent": (100 * amount / totals).round(4),
        }
    fields["meaning"] = np.full(len(names), MEANING, object)
    rows = list(zip(*(column.tolist() for column in fields.values()), strict=True))
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(draft, "cover", grid.to_world(shapes), fields, grid.crs, "MultiPolygon")
        Style("fill", "dominant", legend.entries).save(draft, "cover")
        write_table(stage.draft(job.table), list(fields), rows)
        shares = np.column_stack([areas, unobserved]) / totals[:, None]
        strange = amounts["unfamiliar"] / totals if unfamiliar else None
        stage.draft(job.chart).write_bytes(as_png(cover_chart(names, legend, shares, strange)))
    lines = [
        f"Cover for {len(names):,} unit(s). {MEANING}",
        "A map alone supports no interval. Draw check points and Assess give one for the site.",
    ]
    lines += [f"Layer: {job.out}", f"Table: {job.table}", f"Chart: {job.chart}"]
    return {
        "layer": str(job.out),
        "table": str(job.table),
        "chart": str(job.chart),
        "units": [dict(zip(fields, row, strict=True)) for row in rows],
        "notes": mapped.notes,
        "summary": "\n".join(lines),
    }


def _column_names(classes: Sequence[str]) -> list[str]:
    """A class may be called what one of the other columns is."""
    return [
        f"{name} (class)" if fold(name) in ("area", "unobserved", "unfamiliar") else name
        for name in classes
    ]
