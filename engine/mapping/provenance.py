"""What a map was made from. Files go by name alone, as a path can name a person."""

import hashlib
from datetime import date
from pathlib import Path

from ..geo.imagery.stack import Stack
from ..models.card import Card


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance(
    stack: Stack, card: Card, model_file: Path, flight_date: str | None = None
) -> dict[str, str]:
    tags = {
        "CALLUNA_IMAGE": stack.image and stack.image.file_name,
        "CALLUNA_LIDAR": ", ".join(layer.raster.file_name for layer in stack.lidar),
        "CALLUNA_FLIGHT_DATE": flight_date or stack.flight_date,
        "CALLUNA_LIGHT_MATCHED": stack.light and "yes",
        "CALLUNA_MAPPED_ON": date.today().isoformat(),
        "CALLUNA_MODEL": card.network,
        "CALLUNA_MODEL_FILE": model_file.name,
        "CALLUNA_MODEL_SHA256": checksum(model_file),
    }
    return {name: value for name, value in tags.items() if value}
