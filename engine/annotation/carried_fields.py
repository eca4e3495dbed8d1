"""The fields that a label keeps from the feature that it was made from."""

import re

import numpy as np

from ..geo.vectors.features import Features
from ..tasks.names import SUGGESTED


def carried_fields(source: Features, kept: np.ndarray, origin: str) -> dict[str, np.ndarray]:
    """The observer, notes and date where the source has them. A suggested label stays one."""

    def texts(name: str) -> list[str]:
        values = source.find(name)
        return (
            [""] * len(kept)
            if values is None
            else ["" if v is None else str(v) for v in values[kept].tolist()]
        )

    dates, notes = [], []
    for written, note in zip(texts("date"), texts("notes"), strict=True):
        date = _iso_date(written)
        dates.append(date)
        # 01/02/2024 could be either of two days, so it is kept as it was written.
        notes.append(f"{note} Date: {written}".strip() if written and np.isnat(date) else note)
    return {
        "observer": np.array(texts("observer"), object),
        "notes": np.array(notes, object),
        "date": np.array(dates, "datetime64[D]"),
        "origin": np.array(
            [SUGGESTED if o == SUGGESTED else origin for o in texts("origin")], object
        ),
    }


def _iso_date(text: str) -> np.datetime64:
    found = re.match(r"(\d{4})[-/](\d\d)[-/](\d\d)", text)
    try:
        return np.datetime64("-".join(found.groups()) if found else "NaT", "D")
    except ValueError:
        return np.datetime64("NaT", "D")
