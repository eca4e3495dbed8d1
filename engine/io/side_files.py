"""The files beside an output that other programs read as part of it."""

import re
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from ..runtime import progress
from . import locked

_LEGEND = ".aux.xml"
_OF_GDAL = (_LEGEND, ".aux", ".ovr", ".msk", ".msk.ovr", ".vat.dbf", ".vat.cpg")
_OF_SQLITE = ("-wal", "-shm", "-journal")


def with_side_files(out: Path) -> list[Path]:
    """Whether they exist or not."""
    return [Path(f"{out}{ending}") for ending in ("", *_OF_GDAL, *_OF_SQLITE)]


def replace_with_side_files(out: Path, draft: Path) -> None:
    """Move the draft and its own side files into place, and retire the earlier output's."""
    same_legend = out.exists() and _legend(out) == _legend(draft)
    # Moved away first, so that the new raster never has the earlier legend.
    with ExitStack() as undo:
        for ending in _OF_GDAL:
            if (earlier := Path(f"{out}{ending}")).exists():
                retired = draft.with_name(f".earlier{ending}")
                locked.replace(earlier, retired)
                undo.callback(locked.replace, retired, earlier)
        locked.replace(draft, out)
        undo.pop_all()
    for old, new in zip(with_side_files(out)[1:], with_side_files(draft)[1:], strict=True):
        if new.exists():
            locked.replace(new, old)
        else:
            old.unlink(missing_ok=True)
    if out.suffix.lower() in (".tif", ".tiff", ".vrt") and not same_legend:
        _set_style_aside(out)


def _legend(raster: Path) -> list[bytes]:
    """The cells of its attribute table. QGIS adds statistics to the rest of that file."""
    table = raster if raster.suffix.lower() == ".vrt" else Path(f"{raster}{_LEGEND}")
    return re.findall(b"<F>(.*?)</F>", table.read_bytes()) if table.exists() else []


def _set_style_aside(raster: Path) -> None:
    """QGIS would name the new codes by the old style. It is someone's work, so it is kept."""
    style = raster.with_suffix(".qml")
    if style.is_file() and b"<rasterrenderer" in style.read_bytes():
        names = (raster.with_suffix(f".old{number}.qml") for number in count(1))
        aside = style.rename(next(name for name in names if not name.exists()))
        progress.warn(f"{style} was the style of another raster, and is now {aside.name}.")
