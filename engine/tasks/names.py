"""How names are spelled and compared. The plugin must agree with the engine, so both use this."""

from __future__ import annotations

import math
import re
import unicodedata

CLASS_FIELD = "class"
COVER_PREFIX = "pct_"  # of the field that holds a class's cover in a check plot
OUTSIDE = "lie outside"  # in the warning about labels that miss the image, which the panel shows
SUGGESTED = "suggested"  # the origin of a label that a model proposed


def tidy(text: str) -> str:
    """Drop stray spaces and control characters, and spell accented letters one way."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", text)).split())


def fold(text: str) -> str:
    """The form in which two spellings of a name compare equal."""
    return tidy(text).casefold()


def class_name(value: object) -> str:
    """A field's value as a class name, empty where there is none. 3.0 and '3' are one class."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = tidy(str(value))
    whole = re.fullmatch(r"(-?(?:0|[1-9]\d*))(?:[.,]0+)?", text)
    return whole[1] if whole else text


def class_key(value: object) -> str:
    """The same for all spellings of one class."""
    return fold(class_name(value))


# QGIS makes a temporary GeoTIFF of a file that the engine cannot read, and notes its source in it.
COPY_ENDING = ".qgis-copy.tif"
SOURCE_NAME, SOURCE_CODEC = "CALLUNA_SOURCE_NAME", "CALLUNA_SOURCE_CODEC"
