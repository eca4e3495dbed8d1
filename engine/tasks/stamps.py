"""Tell whether files have changed. The plugin uses this too."""

from __future__ import annotations

import os
from collections.abc import Iterable

# QGIS writes these beside an image that it shows, which changes no pixel.
_INCIDENTAL = (".aux.xml", ".ovr")


def stamps(files: Iterable[str]) -> dict[str, str]:
    """Each file's size and time, or nothing where it is not a plain file."""
    found = {}
    for file in files:
        if not file.endswith(_INCIDENTAL):
            status = os.stat(file) if os.path.isfile(file) else None
            found[file] = f"{status.st_size} {status.st_mtime_ns}" if status else ""
    return found
