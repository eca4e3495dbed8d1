"""Every command on the tiny site of `kinds`: its options, and what to compare of its output."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from safetensors.numpy import load_file
from support import read, read_features

from engine import api
from engine.geo.grid import apply_affine
from engine.geo.maps.files import ClassMap
from engine.geo.vectors.features import read_legend
from engine.models.card import read_card


class Command(NamedTuple):
    task: str
    reads: dict  # the site's file for each option
    out: str
    outcome: Callable  # of the output and the site
    settings: dict = {}  # noqa: RUF012

    def options(self, site, folder):
        """`site` gives the files by role, and the class field."""
        named = {key: site[role] for key, role in self.reads.items() if site.get(role)}
        return {**named, **self.settings, "out": folder / self.out}

    def run(self, site, folder):
        getattr(api, self.task.replace("-", "_"))(**self.options(site, folder))
        return self.outcome(folder / self.out, site)


def _in_pixels(path, site):
    shapes, fields = read_features(path)
    with rasterio.open(site["image"]) as image:
        return apply_affine(shapes, ~image.transform), fields["class"], image.shape


def _painted(path, site):
    """The rows and columns of each class."""
    shapes, names, size = _in_pixels(path, site)
    return {
        name: np.argwhere(rasterio.features.rasterize(shapes[names == name], size)).tolist()
        for name in set(names)
    }


def _outlines(path, site):
    shapes, names, _ = _in_pixels(path, site)
    found = zip(names, shapely.bounds(shapes).round(1).tolist(), strict=True)
    return [(name, bounds) for name, bounds in found if name]


def _model(path, _):
    card = read_card(path)
    return card.legend.names, (card.training["validation"] or {}).get("confusion")


def _rows(path, *columns):
    with path.open(encoding="utf-8-sig") as file:
        return [[row[column] for column in columns] for row in csv.DictReader(file)]


def _fields(*names):
    def outcome(path, _):
        columns = (read_features(path)[1][name] for name in names)
        return [(c.round() if c.dtype.kind == "f" else c).tolist() for c in columns]

    return outcome


def _colours(folder, _):
    return load_file(folder / "graphs-0000.safetensors")["x"].ravel().tolist()


def _pixels(path, _):
    return read(path).round().tolist()


def _class_names(path, _):
    with ClassMap(path) as mapped:
        return np.array([*mapped.legend.names, ""])[mapped.read(mapped.grid.box)].tolist()


def _table_cells(path, _):
    return re.findall("<td.*?>(.*?)</td>", path.read_text("utf-8"), re.DOTALL)


def _cover(path, _):
    fields = read_features(path)[1]
    rows = zip(fields["unit"], fields["dominant"], fields["area_m2"].round(), strict=True)
    return [(dominant, area) for unit, dominant, area in rows if unit]


_IMAGE, _MAP = {"image": "image"}, {"map": "map"}
_FIELD = {"class_field": "field"}
_LABELLED = {**_IMAGE, "labels": "labels", **_FIELD}
_MODELLED = {**_IMAGE, "model_file": "model"}
COMMANDS = {
    "train": Command("train", _LABELLED, "m.calluna", _model, {"epochs": 1}),
    "classify": Command("classify", _MODELLED, "map.tif", _pixels),
    "assess": Command("assess", {**_MAP, "reference": "labels", **_FIELD}, "a.html", _table_cells),
    "annotate": Command("annotate", _IMAGE, "l.gpkg", lambda path, _: read_legend(path)),
    "import-labels": Command("import-labels", _LABELLED, "l.gpkg", _painted),
    "outline": Command("outline", {**_IMAGE, "points": "labels", **_FIELD}, "l.gpkg", _outlines),
    "check-labels": Command("check-labels", _LABELLED, "p.gpkg", _fields("problem")),
    "suggest": Command("suggest", _LABELLED, "s.gpkg", _painted, {"count": 3}),
    "chips": Command(
        "chips",
        _LABELLED,
        "chips",
        lambda folder, _: _rows(folder / "index.csv", "class", "row", "column"),
        {"size": 6},
    ),
    "graphs": Command("graphs", _LABELLED, "set", _colours, {"size": 6, "graph": "grid"}),
    "height": Command("height", {**_IMAGE, "cloud": "cloud"}, "h.tif", _pixels),
    "sample": Command("sample", _MAP, "s.gpkg", _fields("stratum", "stratum_m2")),
    "cover": Command(
        "cover", {**_MAP, "units": "labels", "name_field": "field"}, "c.gpkg", _cover, {"radius": 1}
    ),
    "patches": Command(
        "patches", _MAP, "p.gpkg", _fields("class", "area_m2"), {"classes": "Klitrose"}
    ),
    "tidy": Command("tidy", _MAP, "t.tif", _class_names, {"min_area": 2}),
    "save-job": Command(
        "save-job", _LABELLED, "job", lambda folder, site: _painted(folder / "labels.gpkg", site)
    ),
}


def readers(role):
    return [name for name, command in COMMANDS.items() if role in command.reads.values()]


def alike(name, outcome):
    """Colours may round the other way when they come from another bit depth."""
    return pytest.approx(outcome, abs=1) if name == "graphs" else outcome
