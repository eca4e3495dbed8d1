"""Find the layer that is meant, among those of a vector file or of a zip's files."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from ...errors import CallunaError, listing
from ...io.tables import find_name
from ...runtime import progress
from ...tasks.names import fold
from . import shapefiles
from .archives import Source


class Layer(NamedTuple):
    source: Source
    name: str
    encoding: str | None  # where the file does not state it

    def field_names(self) -> list[str]:
        return list(pyogrio.read_info(self.source.file, self.name, self.encoding)["fields"])


def list_layers(sources: list[Source]) -> dict[str, Layer]:
    """By the names that the user chooses from."""
    layers = []
    for source in sources:
        if source.file.suffix.lower() == ".shp":  # unopened, as a broken one may not be wanted
            encoding = shapefiles.unstated_encoding(source.file)
            layers.append((source.stem, Layer(source, source.file.stem, encoding)))
        else:
            listed = pyogrio.list_layers(source.file)
            for name in (name for name, geometry in listed if geometry):
                is_named_after_file = name == source.file.stem
                title = source.stem if is_named_after_file else name
                layers.append((title, Layer(source, name, None)))
    uses = Counter(fold(title) for title, _ in layers)
    return {
        title if uses[fold(title)] == 1 else _full_title(title, layer.source): layer
        for title, layer in layers
    }


def _full_title(title: str, source: Source) -> str:
    return source.member if title == source.stem else f"{source.member}/{title}"


def choose_layers(
    path: Path, layers: dict[str, Layer], field: str | None, layer: str | None
) -> list[Layer]:
    names = list(layers)
    if layer is not None:
        found = find_name([layer, layer.removesuffix(".shp")], names)
        if found is None:
            raise CallunaError(f"{path} has no layer '{layer}'. Choose one of {listing(names)}.")
        return [layers[found]]
    if not names:
        raise CallunaError(f"{path} has no layer with geometry. Give polygons or points.")
    if len(names) > 1 and field is not None:
        names = [name for name in names if _may_have(layers[name], field)] or names
    files = {layers[name].source.file for name in names}
    # A KML file's layers are only its folders.
    are_folders = len(files) == 1 and files.pop().suffix.lower() in (".kml", ".kmz")
    if len(names) > 1 and not are_folders:
        raise CallunaError(
            f"{path} has several layers: {listing(names)}. Choose one in QGIS, or with --layer. "
            "On the command line, a mask needs a file of its own."
        )
    if len(layers) > 1 and not are_folders:
        progress.say(f"Reading the layer '{names[0]}' of {path}.")
    return [layers[name] for name in names]


def _may_have(layer: Layer, field: str) -> bool:
    """A broken layer may be the one that is meant, so another is not taken in its place."""
    try:
        names = layer.field_names()
    except DataSourceError, DataLayerError:
        return True
    lost_its_fields = not names and layer.source.file.suffix.lower() == ".shp"
    return lost_its_fields or find_name([field], names) is not None
