"""Cut a map into parts, and keep each one's files under a name that says what it was made from.

So a part that exists is finished, and an earlier map keeps its parts until it is replaced.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import shapely

from .. import __version__
from ..geo.grid import round_up
from ..geo.imagery.light import Light
from ..tasks.reading import Overrides
from .drawing import Drawing, Totals
from .loop import tile_side
from .region import Region

_LEAST_SIDE = 4096  # pixels: seconds of work for a CPU, and some 30,000 parts for a small country
_DIGEST_LETTERS = 16
_NAME = re.compile(rf"r\d+_c\d+_[0-9a-f]{{{_DIGEST_LETTERS}}}(?=\.)")
_LIGHT_DECIMALS = 2  # other processors round differently


class Part(NamedTuple):
    name: str
    region: Region

    def file(self, out: Path, ending: str = ".tif") -> Path:
        return folder_of(out) / f"{self.name}{ending}"


class Record(NamedTuple):
    """What came of a part. It is saved after the rasters."""

    totals: Totals
    sizes: dict[str, int]  # of each output's file; none if the part has no data
    damaged: list[str]  # the input files that it could not read whole

    def save(self, path: Path) -> None:
        path.write_text(
            json.dumps(self._asdict() | {"totals": self.totals._asdict()}), encoding="utf-8"
        )


def folder_of(out: Path) -> Path:
    return out.with_suffix(".parts")


def plan_parts(drawing: Drawing) -> list[Part]:
    """Those that have sources. They depend on neither the ranks nor the job's tile size."""
    predictor, stack, region = drawing.model.predictor, drawing.stack, drawing.region
    side = round_up(_LEAST_SIDE, tile_side(predictor))
    settings, parts = _settings(drawing), []
    for box in region.boxes(side):
        square = box.snapped(side)
        part = region.part(square)
        read = drawing.read_for(part.cells)
        states = [one.sources.states_in(one.outline_of(read, stack.grid)) for one in stack.rasters]
        if all(states):
            digest = _digest(settings, part.cells, states)
            parts.append(Part(f"r{square.top // side}_c{square.left // side}_{digest}", part))
    return parts


def _settings(drawing: Drawing) -> str:
    """All that decides a part's cells, besides its own sources."""
    job, stack, mask = drawing.job, drawing.stack, drawing.region.mask
    places = [(grid.crs, grid.transform) for grid in (stack.grid, *(r.grid for r in stack.rasters))]
    readings = [
        (raster.indexes, raster.alpha, raster.gains, raster.offsets, raster.dataset.nodatavals)
        for raster in stack.rasters
    ]
    return _digest(
        __version__,
        drawing.tags["CALLUNA_MODEL_SHA256"],
        (job.by_window, Overrides.of(job), mask and shapely.to_wkb(mask.shapes).tolist()),
        places,
        (readings, stack.gain, stack.dropped_bands, stack.light and _rounded(stack.light)),
        [layer.relative for layer in stack.lidar],
    )


def _rounded(light: Light) -> list[float]:
    factors = [*light.gains.tolist(), light.gamma]
    if light.shading:
        factors += light.shading.values.ravel().tolist()
    return [round(factor, _LIGHT_DECIMALS) for factor in factors]


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:_DIGEST_LETTERS]


def finished(part: Part, paths: dict[str, Path]) -> Record | None:
    """Its record, if it had no damage and every output is whole."""
    try:
        saved = json.loads(part.file(paths["out"], ".json").read_bytes())
        record = Record(**saved | {"totals": Totals(**saved["totals"])})
        is_whole = not record.sizes or all(
            part.file(out).stat().st_size == record.sizes.get(name) for name, out in paths.items()
        )
    except OSError, ValueError:
        return None
    return record if is_whole and not record.damaged else None


def remove_replaced(parts: Sequence[Part], out: Path) -> None:
    """Earlier jobs' files for the places of these parts. Those of other places stay, so a job that
    was given too few tiles by mistake undoes no more work than it did."""
    kept = {part.name for part in parts}
    places = set(map(_place_of, kept))
    for copy in out.parent.glob("*.vrt"):  # someone may have kept a map under another name
        with suppress(OSError):
            kept.update(_NAME.findall(copy.read_text("latin-1")))
    for path in folder_of(out).glob("*"):
        found = _NAME.match(path.name.removeprefix("."))
        with suppress(OSError):  # Windows keeps what is open, until a later run
            if found and path.is_dir():  # a killed run's draft
                shutil.rmtree(path)
            elif found and found[0] not in kept and _place_of(found[0]) in places:
                path.unlink()


def _place_of(name: str) -> str:
    return name.rpartition("_")[0]
