"""Bring a model file of an earlier format up to the current one, as it is read.

Attribute names are tensor keys in users' files, so each rename since a release is listed here.
"""

from typing import Any

# The first prefix that fits a key is replaced.
_FORMAT_1_KEYS = {
    "judge.temperature": "calibration.temperature",
    "judge.": "dissimilarity.",
    "network.camera.": "preprocessor.camera.",
    "network.spectrum.": "preprocessor.spectrum.",
    "network.referee.": "network.refiner.",
}
_FORMAT_1_KEYS_BY_NETWORK = {
    "plantgraphnet": {
        "network.backbone.spread": "preprocessor.backbone.std",
        "network.backbone.": "preprocessor.backbone.",
        "network.bounds": "preprocessor.bounds",
    },
    "plantgraphnet-paper": {"network.backbone.spread": "network.backbone.std"},
}
# What every model of format 1 had, under either recipe.
_FORMAT_1_SETTINGS = {
    "plantgraphnet": {"neighbours": False},
    "cemanet": {"clamped": True},
    "plantvit": {"clamped": True, "batch_norm": True},
}
_PAPER_PLANTGRAPHNET_CONFIG = ("window", "backbone", "stages", "graph")


def migrate_card(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1, both kinds of PlantGraphNet had one name and a flag `paper`."""
    if stored["format_version"] > 1:
        return stored
    config = stored["config"] | _FORMAT_1_SETTINGS.get(stored["network"], {})
    if stored["network"] != "plantgraphnet":
        return stored | {"config": config}
    if not config.pop("paper"):
        return stored | {"config": config}
    config = {name: config[name] for name in _PAPER_PLANTGRAPHNET_CONFIG}
    return stored | {"network": "plantgraphnet-paper", "config": config}


def migrate_tensors[T](tensors: dict[str, T], version: int, network: str) -> dict[str, T]:
    """`network` is the name on the migrated card."""
    if version > 1:
        return tensors
    renames = _FORMAT_1_KEYS | _FORMAT_1_KEYS_BY_NETWORK.get(network, {})

    def renamed(key: str) -> str:
        old = next((prefix for prefix in renames if key.startswith(prefix)), None)
        return key if old is None else renames[old] + key.removeprefix(old)

    return {renamed(key): tensor for key, tensor in tensors.items()}
