"""The JSON half of a model file: all but the weights. Reading it does not need torch."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..errors import CallunaError
from ..geo.imagery.known_ground import KnownGround
from ..geo.legend import Legend
from ..geo.sensor import Sensor
from ..tasks.limits import MAX_BANDS, MAX_CLASS_CODE, MAX_CLASSES, MAX_LIDAR_BANDS, MAX_MODEL_BYTES
from .migrations import migrate_card

FORMAT_VERSION = 2
METADATA_KEY = "calluna"


@dataclass(frozen=True)
class Card:
    network: str
    config: dict[str, Any]
    legend: Legend
    sensor: Sensor
    training: dict[str, Any]  # settings and figures, for people; classifying needs none of it
    known_ground: tuple[dict[str, Any], ...] = ()  # each as `KnownGround.to_dict` gives it
    format_version: int = FORMAT_VERSION  # of the file that it was read from

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def known_grounds(card: Card) -> list[KnownGround]:
    return [KnownGround.from_dict(stored, card.sensor.bands) for stored in card.known_ground]


def damaged(path: Path, cause: object) -> CallunaError:
    return CallunaError(
        f"{path} is damaged, cut off or not a Calluna model ({str(cause)[:160]}). Copy it again, "
        "or give the file that Train wrote."
    )


def read_card(path: Path) -> Card:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise damaged(path, f"it is larger than {MAX_MODEL_BYTES:,} bytes")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if METADATA_KEY not in metadata:
            raise damaged(path, "it has no Calluna metadata")
        stored = json.loads(metadata[METADATA_KEY])
        if stored["format_version"] > FORMAT_VERSION:
            raise CallunaError(
                f"{path} has model format {stored['format_version']}, and this Calluna reads up "
                f"to {FORMAT_VERSION}. Upgrade Calluna."
            )
        stored = migrate_card(stored)
        card = Card(
            stored["network"],
            dict(stored["config"]),
            Legend(**_with_tuples(stored["legend"])),
            Sensor(**_with_tuples(stored["sensor"])),
            dict(stored["training"]),
            tuple(stored.get("known_ground", ())),
            stored["format_version"],
        )
        if not _is_plausible(card):
            raise damaged(path, "its legend or bands are out of range")
        known_grounds(card)  # so that any damage shows here
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from error
    return card


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }


def _is_plausible(card: Card) -> bool:
    legend, sensor = card.legend, card.sensor
    return (
        isinstance(card.network, str)
        and 2 <= len(legend) == len(set(legend.codes)) == len(legend.colours) <= MAX_CLASSES
        and {len(legend.latin), len(legend.common)} <= {0, len(legend)}
        and all(isinstance(name, str) for name in (*legend.names, *legend.latin, *legend.common))
        and all(isinstance(code, int) and 0 <= code <= MAX_CLASS_CODE for code in legend.codes)
        and all(re.fullmatch("#[0-9a-f]{6}", colour) for colour in legend.colours)
        and 0 <= sensor.bands <= MAX_BANDS
        and 0 <= sensor.lidar_bands == len(sensor.lidar_relative) <= MAX_LIDAR_BANDS
        and len(sensor.lidar_top) == sensor.lidar_bands
        and len(sensor.wavelengths or ()) in (0, sensor.bands)
        and len(sensor.band_names) in (0, sensor.bands)
        and all(isinstance(name, str) for name in sensor.band_names)
        and len(sensor.band_levels) in (0, sensor.bands)
        and len(sensor.band_positions) == (sensor.bands if sensor.file_bands else 0)
        and all(position in range(sensor.file_bands) for position in sensor.band_positions)
        and len(sensor.lidar_levels) in (0, 2 * sensor.lidar_bands)
        and len(sensor.lidar_open) in (0, sensor.lidar_bands)
        and all(1e-4 <= size <= 1e4 for size in sensor.pixel_size or ())
    )
