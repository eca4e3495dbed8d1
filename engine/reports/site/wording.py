"""What the report says of where the map lies and how it was made."""

from pathlib import Path

import numpy as np
import pyproj

from ...errors import CallunaError
from ...geo.areas import nominal_side
from ...geo.grid import reproject
from ...geo.maps.files import ClassMap
from ...mapping.provenance import checksum
from ...models.card import Card, read_card
from ..wording import length, methods_paragraph


def facts_of(mapped: ClassMap) -> dict[str, str]:
    grid, tags = mapped.grid, mapped.dataset.tags()
    middle = grid.to_world(np.array([grid.box.polygon.centroid]))
    place = reproject(middle, grid.crs, "EPSG:4326")[0]
    crs = pyproj.CRS.from_user_input(grid.crs)
    code = crs.to_epsg()
    facts = {
        "Image": tags.get("CALLUNA_IMAGE"),
        "Flight date": tags.get("CALLUNA_FLIGHT_DATE", "not recorded"),
        "Processed on": tags.get("CALLUNA_MAPPED_ON"),
        "Map cell": length(nominal_side(grid)),
        "Centre": f"{_degrees(place.y, 'N', 'S')}, {_degrees(place.x, 'E', 'W')}",
        "Coordinates": crs.name + (f" (EPSG:{code})" if code else ""),
    }
    return {name: text for name, text in facts.items() if text}


def _degrees(angle: float, positive: str, negative: str) -> str:
    return f"{abs(angle):.5f}° {negative if angle < 0 else positive}"


def card_of(mapped: ClassMap, given: Path | None) -> Card | None:
    """Only the model that drew the map may describe it."""
    tags = mapped.dataset.tags()
    recorded = tags.get("CALLUNA_MODEL_SHA256")
    if given and recorded and checksum(given) != recorded:
        raise CallunaError(
            f"{given} is not the model that drew {mapped.path}, so its methods would be wrong. "
            f"Give {tags.get('CALLUNA_MODEL_FILE')} as it was then, or no model."
        )
    if given:
        return read_card(given)
    beside = mapped.folder / Path(tags.get("CALLUNA_MODEL_FILE", "")).name
    return read_card(beside) if beside.is_file() and checksum(beside) == recorded else None


def methods_of(mapped: ClassMap, card: Card | None) -> list[str]:
    tags = mapped.dataset.tags()
    sentences = ["The map does not record how it was made."]
    if card:
        sentences = [methods_paragraph(card)]
    elif network := tags.get("CALLUNA_MODEL"):
        model = tags.get("CALLUNA_MODEL_FILE")
        sentences = [f"The map was drawn in Calluna by the model {model} (network '{network}')."]
    if "CALLUNA_LIGHT_MATCHED" in tags:
        sentences.append("The image's light was matched to that of the training flight.")
    return sentences
