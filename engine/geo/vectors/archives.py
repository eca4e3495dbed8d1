"""Vector files in a zip, unpacked so that they are read exactly as the plain files are."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...errors import CallunaError, listing
from ...io.tables import TABLE_ENDINGS
from ...io.workbooks import ZIP_ERRORS
from ...runtime import progress
from ...tasks.names import fold, tidy

MAX_UNPACKED_BYTES = 2_000_000_000
_LAYER_ENDINGS = (".shp", ".gpkg", ".geojson", ".kml", ".gpx", ".fgb")
_SIDE_ENDINGS = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".gpkg": (".gpkg-wal",)}


class Source(NamedTuple):
    file: Path  # what GDAL opens
    member: str  # its name for the user: in a zip, with its folders
    description: str  # for messages

    @property
    def stem(self) -> str:
        return PurePosixPath(self.member).stem


@contextmanager
def opened(path: Path, endings: Sequence[str] = _LAYER_ENDINGS) -> Iterator[list[Source]]:
    """A zip's files with these endings. Any other file or zip stands for itself."""
    itself = [Source(path, path.name, str(path))]
    if path.suffix.lower() not in (".zip", ".shz"):
        yield itself
        return
    with tempfile.TemporaryDirectory(prefix="calluna-") as folder:
        progress.listener().scratch(Path(folder))
        try:
            sources = _unpack(path, Path(folder), endings)
        except ZIP_ERRORS as error:
            raise CallunaError(
                f"Cannot unpack {path} ({error}). It is cut off, damaged or locked: copy it "
                "again, or unzip it and give the layer itself."
            ) from error
        yield sources or itself


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Neither macOS nor Windows marks the encoding of its names."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path, metadata_encoding="cp850")


def _unpack(path: Path, folder: Path, endings: Sequence[str]) -> list[Source]:
    with _open_zip(path) as archive:
        members = _members(archive)
        by_folded_name = {fold(str(name)): entry for name, entry in members.items()}
        layers = [name for name in members if name.suffix.lower() in endings]
        if not layers and endings == _LAYER_ENDINGS:
            _explain_no_layer(path, list(members))
        sources, targets = [], {}
        for number, name in enumerate(layers):
            # Names from the zip never reach the disk, so none can point outside the folder.
            file = folder / f"layer{number}{name.suffix.lower()}"
            sources.append(Source(file, str(name), f"{name} in {path}"))
            targets[file] = members[name]
            for ending in _SIDE_ENDINGS.get(file.suffix, ()):
                side = name.with_suffix(ending)
                if entry := members.get(side) or by_folded_name.get(fold(str(side))):
                    targets[file.with_suffix(ending)] = entry
        # zipfile stops at a member's stated size, so the sum is a true bound.
        if sum(entry.file_size for entry in targets.values()) > MAX_UNPACKED_BYTES:
            raise CallunaError(
                f"{path} holds over {MAX_UNPACKED_BYTES / 1e9:g} GB of layers. Unzip it, and give "
                "the layer itself."
            )
        for target, entry in targets.items():
            with archive.open(entry) as packed, target.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
    return sources


def _members(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files, without the twins in which macOS keeps their icons and tags."""
    entries = (entry for entry in archive.infolist() if entry.filename and not entry.is_dir())
    named = {PurePosixPath(tidy(entry.filename).replace("\\", "/")): entry for entry in entries}
    return {
        name: entry
        for name, entry in named.items()
        if "__MACOSX" not in name.parts and not name.name.startswith("._")
    }


def _explain_no_layer(path: Path, names: list[PurePosixPath]) -> None:
    """Raise where the cause is plain. Other formats, such as a geodatabase, are left to GDAL."""
    endings = {name.suffix.lower() for name in names}
    if ".shx" in endings:
        raise CallunaError(
            f"{path} has no .shp file, only {listing(names)}. Zip all the Shapefile's files."
        )
    if endings <= {".zip", *TABLE_ENDINGS, *_SIDE_ENDINGS[".shp"]}:
        raise CallunaError(
            f"{path} has no vector layer; its files are {listing(names)}. Unzip it, and give the "
            "file that you want."
        )
