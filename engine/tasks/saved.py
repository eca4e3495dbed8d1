"""Read the folder that save-job wrote."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import CallunaError

JOB_FILE = "job.json"
JOB_FORMAT = 1


def read_job(path: Path, overridden: set[str]) -> dict[str, Any]:
    """Train's options. Imagery is looked for in the folder, beside it, and where it was."""
    file = path / JOB_FILE if path.is_dir() else path
    folder = file.absolute().parent
    try:
        saved = json.loads(file.read_bytes())
        version, settings, files = (
            saved["format_version"],
            dict(saved["settings"]),
            dict(saved["files"]),
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CallunaError(
            f"{file} is not a saved job ({error}). Give the folder that save-job wrote."
        ) from error
    if version != JOB_FORMAT:
        raise CallunaError(f"{file} has job format {version}. Upgrade Calluna.")

    def find(recorded: str, option: str, others: Sequence[str] = ()) -> Path:
        parts = PureWindowsPath(recorded).parts  # it splits at either kind of slash
        # The files of two flights often share a name, and then their folders tell them apart.
        rivals = [PureWindowsPath(other).parts for other in others if other != recorded]
        depth = 1
        while depth < len(parts) and any(rival[-depth:] == parts[-depth:] for rival in rivals):
            depth += 1
        name = Path(*parts[-depth:])
        for place in (folder / name, folder / recorded, folder.parent / name):
            if place.exists():
                return place
        raise CallunaError(
            f"{file} needs {recorded}. Copy it to {folder / name}, or give it as --{option}."
        )

    for option, recorded in files.items():
        if option not in overridden:
            many = isinstance(recorded, list)
            settings[option] = (
                [find(one, option, recorded) for one in recorded]
                if many
                else find(recorded, option)
            )
    return {**settings, "out": folder / "model.calluna"}
