"""A folder of chips for each class, and the table that says which chips share their ground."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import progress
from ..errors import CallunaError
from ..legend import class_name
from ..limits import MAX_CHIPS
from ..tables import fold, read_table

INDEX = "index.csv"
_ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_PATH_COLUMNS = ("path", "file", "filename", "chip")
_GROUP_COLUMNS = ("group", "stand", "plot", "polygon")


@dataclass(frozen=True)
class ChipList:
    folder: Path
    paths: list[Path]
    names: list[str]  # the class of each
    groups: np.ndarray | None
    is_test: np.ndarray


def list_chips(folder: Path, groups: Path | None) -> ChipList:
    """Without `groups`, an index.csv in or beside the folder serves if it lists every chip."""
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
    if groups is not None:
        return ChipList(folder, paths, names, *_read_groups(groups, folder, paths))
    for index in (folder / INDEX, folder.parent / INDEX):
        if index.is_file():
            try:
                found = _read_groups(index, folder, paths)
            except CallunaError as error:
                progress.warn(f"Not taking groups from {index}: {error}")
            else:
                progress.say(f"Taking the chips' groups from {index}.")
                return ChipList(folder, paths, names, *found)
    return ChipList(folder, paths, names, None, np.zeros(len(paths), bool))


def _read_groups(path: Path, folder: Path, chips: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(path, _PATH_COLUMNS)
    groups = table.column(*_GROUP_COLUMNS)
    splits = table.column("split") if table.find("split") else [""] * len(groups)
    rows: dict[str, int] = {}
    for row, listed in enumerate(table.column(*_PATH_COLUMNS)):
        for base in (folder, path.parent):
            key = _key(base / listed.replace("\\", "/"))
            if fold(groups[rows.setdefault(key, row)]) != fold(groups[row]):
                raise CallunaError(f"{path} puts {listed} in two groups. Keep one of the rows.")
    missing = [chip for chip in chips if _key(chip) not in rows or not groups[rows[_key(chip)]]]
    if missing:
        raise CallunaError(
            f"{path} gives no group for {len(missing)} chips, such as "
            f"{missing[0].relative_to(folder).as_posix()}. List every chip by its path."
        )
    found = [rows[_key(chip)] for chip in chips]
    _, numbers = np.unique([fold(groups[row]) for row in found], return_inverse=True)
    return numbers, np.array([fold(splits[row]) == "test" for row in found])


def _key(path: Path) -> str:
    return fold(os.path.abspath(path))
