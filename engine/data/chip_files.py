"""A folder of chips for each class, and the table that says which chips share their ground."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio

from ..errors import CallunaError
from ..geo.imagery.raster import Raster
from ..geo.patch import Patch
from ..io.tables import NO_VALUE, Table, decode, read_table
from ..runtime import progress
from ..tasks.limits import MAX_CHIPS
from ..tasks.names import SUGGESTED, class_name, fold

INDEX = "index.csv"
GRAPH_INDEX = "graphs.json"
_ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_PATH_COLUMNS = ("path", "file", "filename", "chip")
_GROUP_COLUMNS = ("group", "stand", "plot", "polygon")
_OTHER_SPLIT_COLUMNS = ("splits", "set", "subset", "partition", "fold")
_TEST, _VALIDATION = "test", "validation"
_SPLITS = {
    **dict.fromkeys((*NO_VALUE, "train", "training", "trainval"), ""),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), _VALIDATION),
    **dict.fromkeys(("test", "tests", "testing"), _TEST),
    SUGGESTED: SUGGESTED,
}


@dataclass(frozen=True)
class ChipList:
    folder: Path
    paths: list[Path]
    names: list[str]  # the class of each
    groups: np.ndarray | None
    splits: np.ndarray  # "test", "suggested" for one that may never validate, or else empty


def list_chips(folder: Path, groups: Path | None) -> ChipList:
    """Without `groups`, an index.csv in or beside the folder serves if it lists every chip.

    A faulty index is ignored with a warning, unless it may mark test or suggested chips.
    """
    paths = sorted(
        path
        for path in folder.glob("*/**/*")
        if path.suffix.lower() in _ENDINGS
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise CallunaError(
            f"{folder} has no chips. Give a folder that holds a folder of images for each class."
        )
    if len(paths) > MAX_CHIPS:
        raise CallunaError(f"{folder} has {len(paths):,} chips; the limit is {MAX_CHIPS:,}.")
    names = [class_name(path.relative_to(folder).parts[0]) for path in paths]
    plain = ChipList(folder, paths, names, None, np.full(len(paths), ""))
    if groups is not None:
        return _with_table(plain, groups)
    for index in (folder / INDEX, folder.parent / INDEX):
        if index.is_file():
            try:
                listed = _with_table(plain, index)
            except CallunaError as error:
                if _may_hold_back(index):
                    raise CallunaError(
                        f"{error} The table is not passed over, since it may set chips aside. If "
                        "it is not about these chips, move it or give another as --groups."
                    ) from error
                progress.warn(f"Not taking groups from {index}: {error}")
            else:
                progress.say(f"Taking the chips' groups from {index}.")
                return listed
    return plain


def graph_kind(folder: Path) -> str | None:
    """The kind of graph, if the folder is a set that the Graphs task wrote."""
    index = folder / GRAPH_INDEX
    try:
        return str(json.loads(index.read_bytes())["kind"]) if index.is_file() else None
    except (ValueError, KeyError, TypeError) as error:
        raise CallunaError(f"{index} is damaged. Build the graphs again.") from error


def read_chip(path: Path) -> Patch:
    # Without this, GDAL lists the whole folder for each chip that it opens.
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        raster = Raster(path)
        patch = Patch(*raster.read(raster.grid.box))
        raster.close()
    return patch


def _with_table(plain: ChipList, path: Path) -> ChipList:
    folder, chips = plain.folder, plain.paths
    table = read_table(path, _PATH_COLUMNS)
    groups = table.column(*_GROUP_COLUMNS)
    splits = _read_splits(table)
    rows: dict[str, int] = {}
    for row, listed in enumerate(table.column(*_PATH_COLUMNS)):
        for base in (folder, path.parent):
            key = _key(base / listed.replace("\\", "/"))
            if fold(groups[rows.setdefault(key, row)]) != fold(groups[row]):
                raise CallunaError(f"{path} puts {listed} in two groups. Keep one of the rows.")
            if splits[rows[key]] != splits[row]:
                raise CallunaError(f"{path} gives {listed} two splits. Keep one of the rows.")
    missing = [chip for chip in chips if _key(chip) not in rows or not groups[rows[_key(chip)]]]
    if missing:
        raise CallunaError(
            f"{path} gives no group for {len(missing)} chips, such as "
            f"{missing[0].relative_to(folder).as_posix()}. List every chip by its path."
        )
    found = [rows[_key(chip)] for chip in chips]
    _, numbers = np.unique([fold(groups[row]) for row in found], return_inverse=True)
    names = plain.names
    if path == folder / INDEX and table.find("class"):  # a folder's name cannot hold every letter
        # An apostrophe is how an index keeps a name such as =1+1 from being run as a formula.
        listed_names = [re.sub("^'(?=[-=+@])", "", name) for name in table.column("class")]
        names = [
            class_name(listed_names[row]) or name for row, name in zip(found, names, strict=True)
        ]
    chip_splits = np.array([splits[row] for row in found])
    if _VALIDATION in chip_splits:
        progress.say(
            f"The validation chips of {path} are pooled with its training chips: Calluna holds "
            "out its own from both."
        )
        chip_splits[chip_splits == _VALIDATION] = ""
    return ChipList(folder, chips, names, numbers, chip_splits)


def _split_meant(cell: str) -> str | None:
    """'Test set' and 'test_data' are 'test'. None where the meaning is not clear."""
    return _SPLITS.get(re.sub(r"(?<=\w)[ _-]?(set|data)$", "", fold(cell)))


def _split_cells(table: Table) -> list[str]:
    """A column of another name serves only if it has test rows, since it may be about anything."""
    if table.find("split"):
        return table.column("split")
    others = (table.column(name) for name in _OTHER_SPLIT_COLUMNS if table.find(name))
    with_tests = (cells for cells in others if _TEST in map(_split_meant, cells))
    return next(with_tests, [""] * len(table.lines))


def _read_splits(table: Table) -> list[str]:
    splits = []
    for line, cell in zip(table.lines, _split_cells(table), strict=True):
        split = _split_meant(cell)
        if split is None:
            raise CallunaError(
                f"{table.path}, line {line}: the split '{cell}' is unknown. Write 'test' for a "
                "chip that is only tested, and 'train' or nothing for the others."
            )
        splits.append(split)
    return splits


def _may_hold_back(index: Path) -> bool:
    """Whether, without this table, test chips could train or suggested ones validate."""
    try:
        cells = _split_cells(read_table(index, _PATH_COLUMNS))
    except CallunaError:
        return bool(re.search("(?i)split|test", str(decode(index.read_bytes()))))
    return any(_split_meant(cell) not in ("", _VALIDATION) for cell in cells)


def _key(path: Path) -> str:
    return fold(os.path.abspath(path))
