"""Tell which files are the bands of one image, which are its tiles, and which are other images."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import shapely
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from ...errors import CallunaError
from ...runtime import progress
from ...tasks.limits import MAX_IMAGE_FILES
from ..datasets import open_dataset, reading
from ..grid import Box, Grid
from .bands import is_camera_band, name_in
from .damage import Damage
from .joining import File, Joined, Tile, join

Pair = tuple[int, int]
# These are set by judgement.
_SAME_GROUND = 0.9  # the intersection of two extents over their union
_MOSTLY = 0.5  # of the smaller extent
_SAME_PIXELS = 0.25  # the difference between two copies, as a share of their standard deviation
_COMPARED_SIDE, _COMPARED_SQUARES = 96, 64
_TOUCHING_PIXELS = 1.5
_MOST_EMPTINESS = 400  # times the tiles' own area: the extent of a map of tiles that lie far apart


def separate_images(paths: Sequence[Path], label_files: int = 1) -> list[Path | Joined]:
    """Each flight or site. Files that have labels of their own are not joined."""
    if len(paths) in (0, 1, label_files):
        return list(paths)
    tiles = _with_bands_joined(_read(paths))
    groups = [[tile] for tile in tiles] if len(tiles) == label_files else _mosaics(tiles)
    return [_joined(group) for group in groups]


def separate_layers(paths: Sequence[Path], damage: Damage | None = None) -> list[Path | Joined]:
    """LiDAR layers, each with its tiles joined."""
    if len(paths) < 2:
        return list(paths)
    return [_joined(group) for group in _mosaics([[file] for file in _read(paths, damage)])]


def one_image(paths: Sequence[Path], damage: Damage | None = None) -> Path | Joined | None:
    """The bands or tiles of one flight. Given `damage`, a file that does not open is left out."""
    if len(paths) < 2:
        return next(iter(paths), None)
    tiles = _with_bands_joined(_read(paths, damage))
    first = tiles[0][0]
    for tile in tiles:
        if difference := _difference(tiles[0], tile):
            raise CallunaError(
                f"{tile[0].path} and {first.path} are no tiles of one image, as they differ in "
                f"{difference}. Give each by itself, or export them alike."
            )
    outlines = np.array([tile[0].outline_on(first.grid) for tile in tiles])
    for one, other in _pairs(outlines):
        files = tiles[one][0], tiles[other][0]
        if _mostly_overlap(outlines[one], outlines[other]) and not _show_the_same(*files):
            raise CallunaError(
                f"{files[0].path} and {files[1].path} are two flights of the same ground, and a "
                "map shows one. Give each by itself, or compare them with Change."
            )
    if Box.around(outlines).polygon.area > _MOST_EMPTINESS * shapely.area(outlines).sum():
        raise CallunaError(
            f"{first.path} and the other images lie too far apart for one map. Give each site by "
            "itself."
        )
    return _joined(tiles)


def _read(paths: Sequence[Path], damage: Damage | None = None) -> list[File]:
    if len(paths) > MAX_IMAGE_FILES:
        raise CallunaError(
            f"{len(paths):,} rasters were given; the limit is {MAX_IMAGE_FILES:,}. Join them "
            "first (Raster > Miscellaneous > Build Virtual Raster, or gdalbuildvrt)."
        )
    files = []
    for path in dict.fromkeys(paths):
        try:
            files.append(File.read(path))
        except CallunaError:
            has_none_opened = path == paths[-1] and not files
            if damage is None or has_none_opened:
                raise
            damage.unopened.append(str(path))
    return files


def _joined(tiles: Sequence[Tile]) -> Path | Joined:
    image = join(tiles)
    if isinstance(image, Joined):
        names = [file.bands[0].description or file.location.name for file in tiles[0]]
        parts = [f"{len(tiles)} tiles"] * (len(tiles) > 1)
        parts += [f"the bands {', '.join(names)}"] * (len(names) > 1)
        progress.say(f"Reading {image.path} as one image: {', with '.join(parts)}.")
    return image


def _with_bands_joined(files: Sequence[File]) -> list[Tile]:
    tiles: list[list[File]] = []
    for file in files:
        own = next((tile for tile in tiles if _are_bands(tile[0], file)), None)
        if own is None:
            tiles.append([file])
        else:
            own.append(file)
    return [_as_bands(flight) for tile in tiles for flight in _flights_among(tile)]


def _are_bands(one: File, other: File) -> bool:
    counts = {sum(b.role is not ColorInterp.alpha for b in file.bands) for file in (one, other)}
    if counts != {1} or not _are_parallel(one.grid, other.grid):
        return False
    own, moved = one.grid.box.polygon, other.outline_on(one.grid)
    return bool(own.intersection(moved).area >= _SAME_GROUND * own.union(moved).area)


def _flights_among(files: list[File]) -> list[list[File]]:
    """Two files of a band such as red come from two flights."""

    def has_repeats(some: list[File]) -> bool:
        names = [name for name in map(_camera_band, some) if name]
        return len(set(names)) < len(names)

    folders = defaultdict(list)
    for file in files:
        folders[file.location.parent].append(file)
    listings = {frozenset(file.location.name for file in own) for own in folders.values()}
    are_alike = len(listings) == 1 and len(files) > len(folders)  # as B1.tif and B2.tif in each
    if are_alike and not any(map(has_repeats, folders.values())):
        return list(folders.values())
    if not has_repeats(files):
        return [files]
    keys: list[Callable[[File], Hashable]] = [
        lambda file: file.location.parent,
        lambda file: (file.location.parent, *_words(file)[:1]),
        lambda file: (file.location.parent, *(w for w in _words(file) if not w.isalpha())),
        lambda file: (file.location.parent, *(w for w in _words(file) if not _is_band_word(w))),
    ]
    for key in keys:
        flights = defaultdict(list)
        for file in files:
            flights[key(file)].append(file)
        bands = {frozenset(map(_camera_band, flight)) for flight in flights.values()}
        if len(bands) == 1 and not any(map(has_repeats, flights.values())):
            return list(flights.values())
    raise CallunaError(
        f"{files[0].path} and the other files of one band repeat some bands, so they seem to be "
        "from several flights. Put each flight in a folder of its own, with the same bands."
    )


def _words(file: File) -> list[str]:
    stem = re.sub(r"red[\W_]*edge", "rededge", file.location.stem.casefold())
    return re.findall(r"[^\W_]+", stem)


def _is_band_word(word: str) -> bool:
    return is_camera_band(name_in(word))


def _camera_band(file: File) -> str:
    """From the band's description, or else from the last such word in the file's name."""
    names = [name_in(file.bands[0].description), *map(name_in, reversed(_words(file)))]
    return next(filter(is_camera_band, names), "")


def _as_bands(files: list[File]) -> Tile:
    """Each band gets a name, so that a model finds it in whatever order the files come."""
    if len(files) == 1:
        return files
    words = [_words(file) for file in files]
    shared = set.intersection(*map(set, words))
    named = []
    for file, own in zip(files, words, strict=True):
        telling = " ".join(word for word in own if word not in shared)
        band = file.bands[0]
        name = _camera_band(file) or name_in(band.description) or name_in(telling)
        has_wavelength = re.search(r"\d\s*(nm|µm|um)", band.description)
        description = band.description if has_wavelength else name
        band = band._replace(description=description, role=ColorInterp.undefined)
        named.append(replace(file, bands=(band,)))
    if all(file.bands[0].description for file in named):
        named.sort(key=_band_order)
    return named


def _band_order(file: File) -> list[str]:
    """B2 comes before B10."""
    return [part.zfill(8) for part in re.split(r"(\d+)", file.bands[0].description)]


def _mosaics(tiles: Sequence[Tile]) -> list[list[Tile]]:
    """Tiles are joined where they touch, unless that would put one flight over another."""
    files = [tile[0] for tile in tiles]
    outlines = np.array([file.outline_on(files[0].grid) for file in files])
    links: list[Pair] = []
    clashes: set[Pair] = set()
    for one, other in _pairs(outlines):
        is_alike = files[one].grid.offset_of(files[other].grid) is not None
        is_alike = is_alike and not _difference(tiles[one], tiles[other])
        is_beside = not _mostly_overlap(outlines[one], outlines[other])
        if is_alike and is_beside and _show_the_same(files[one], files[other]):
            links.append((one, other))
        else:
            clashes |= {(one, other), (other, one)}
    groups = [{index} for index in range(len(tiles))]

    words = [{*_words(file), *file.location.parent.parts} for file in files]
    kinship = {(one, other): len(words[one] & words[other]) for one, other in links}
    for one, other in sorted(links, key=kinship.__getitem__, reverse=True):
        both = groups[one] | groups[other]
        if not any(a in both and b in both for a, b in clashes):
            _require_no_rival((one, other), kinship, clashes, files)
            for member in both:
                groups[member] = both
    distinct = dict.fromkeys(tuple(sorted(group)) for group in groups)
    return [[tiles[index] for index in group] for group in distinct]


def _require_no_rival(
    link: Pair, kinship: dict[Pair, int], clashes: set[Pair], files: Sequence[File]
) -> None:
    """Two files of one place may lie beside a third, and only their names tell which belongs."""
    for rival in kinship:
        choices = tuple(set(link) ^ set(rival))
        if choices in clashes and kinship[rival] == kinship[link]:
            (shared,) = set(link) & set(rival)
            raise CallunaError(
                f"{files[shared].path} could be a tile of one layer with {files[choices[0]].path} "
                f"or with {files[choices[1]].path}. Put the tiles of each flight or layer in a "
                "folder of their own."
            )


def _pairs(outlines: np.ndarray) -> list[list[int]]:
    pairs = shapely.STRtree(outlines).query(outlines, "dwithin", _TOUCHING_PIXELS)
    return sorted(pairs[:, pairs[0] < pairs[1]].T.tolist())


def _mostly_overlap(one: shapely.Geometry, other: shapely.Geometry) -> bool:
    return bool(one.intersection(other).area > _MOSTLY * min(one.area, other.area))


def _are_parallel(one: Grid, other: Grid) -> bool:
    between = ~one.transform @ other.transform
    return one.crs == other.crs and between.is_rectilinear and min(between.a, between.e) > 0


def _difference(one: Tile, other: Tile) -> str:
    """Empty if they can be tiles of one image."""
    if not _are_parallel(one[0].grid, other[0].grid):
        return "their CRS or rotation"
    bands = [[band for file in tile for band in file.bands] for tile in (one, other)]
    if len(bands[0]) != len(bands[1]):
        return "their number of bands"
    return "their bands' names, type, scale or nodata value" if bands[0] != bands[1] else ""


def _show_the_same(one: File, other: File) -> bool:
    """Whether they hold the same pixels at the first place where both have data, if any."""
    shared = one.grid.box.polygon.intersection(other.outline_on(one.grid))
    if shared.area < 1:
        return True
    if (offset := other.grid.offset_of(one.grid)) is None:
        return False
    overlap = Box.around(shared).clipped(one.grid.box)
    with open_dataset(one.path) as first, open_dataset(other.path) as second:
        for square in islice(overlap.spread_tiles(_COMPARED_SIDE, 0.5), _COMPARED_SQUARES):
            box = square.clipped(overlap)
            try:
                own, others = _first_band(first, box), _first_band(second, box.moved(*offset))
            except CallunaError:  # damage is dealt with where it is mapped
                continue
            if (difference := own - others).count() and own.std() > 0:
                return bool(np.sqrt(np.mean(difference**2)) <= _SAME_PIXELS * own.std())
    return True


def _first_band(dataset: DatasetReader, box: Box) -> np.ma.MaskedArray:
    with reading(Path(dataset.name)):
        values = dataset.read(1, window=box.window, masked=True, out_dtype="float32")
    return np.ma.masked_invalid(values)
