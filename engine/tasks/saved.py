"""Read the folder that save-job wrote."""

from __future__ import annotations

import json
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

    def find(recorded: str, option: str) -> Path:
        name = PureWindowsPath(recorded).name  # it splits at either kind of slash
        for place in (folder / name, folder / recorded, folder.parent / name):
            if place.exists():
                return place
        raise CallunaError(
            f"{file} needs {recorded}. Copy it into {folder}, or give it as --{option}."
        )

    for option, recorded in files.items():
        if option not in overridden:
            many = isinstance(recorded, list)
            settings[option] = (
                [find(one, option) for one in recorded] if many else find(recorded, option)
            )
    return {**settings, "out": folder / "model.calluna"}
