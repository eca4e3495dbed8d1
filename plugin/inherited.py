"""What the engine and its installer inherit from QGIS's variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import PureWindowsPath

# These would point the engine at QGIS's own Python, GDAL, PROJ or Qt.
_QGIS_PREFIXES = ("PYTHON", "PROJ_", "GDAL_", "CPL_", "OGR_", "QT_", "QGIS_", "DYLD_", "GEOTIFF_")
_QGIS_NAMES = (
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "__PYVENV_LAUNCHER__",
)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")


def for_engine(inherited: Mapping[str, str], separator: str = os.pathsep) -> dict[str, str]:
    """All else is kept: proxies, the user's certificates, HF_* and CUDA settings."""
    kept = {
        name: value
        for name, value in inherited.items()
        if not name.upper().startswith(_QGIS_PREFIXES) and name.upper() not in _QGIS_NAMES
    }
    if root := inherited.get("OSGEO4W_ROOT"):

        def is_of_qgis(path: str) -> bool:
            return PureWindowsPath(path).is_relative_to(root)

        folders = kept.get("PATH", "").split(separator)  # where Windows looks for libraries
        kept["PATH"] = separator.join(folder for folder in folders if not is_of_qgis(folder))
        # They would replace the system's certificates, among which is that of an office's proxy.
        for name in _CERTIFICATES:
            if is_of_qgis(kept.get(name, "")):
                del kept[name]
    return kept | {"PYTHONUTF8": "1", "PYTHONNOUSERSITE": "1"}
