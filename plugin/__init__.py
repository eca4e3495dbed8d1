"""What needs QGIS. It imports only the standard library, qgis and the engine's declarations."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ICON = str(ROOT / "resources" / "calluna.svg")
