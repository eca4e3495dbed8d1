"""The networks by name. Each is imported only when asked for, as their libraries load slowly."""

from __future__ import annotations

from importlib import import_module

from ..errors import CallunaError, listing
from .base import Network, Survey

NETWORKS = {
    "plantgraphnet": ("plantgraphnet", "PlantGraphNet"),
    "cemanet": ("cemanet", "CemaNet"),
    "plantvit": ("plantvit", "PlantViT"),
    "fast-texture": ("fast_texture", "FastTexture"),
    "fast-spectral": ("fast_spectral", "FastSpectral"),
}


def network_class(name: str) -> type[Network]:
    if name not in NETWORKS:
        raise CallunaError(f"There is no network '{name}'. Choose one of {listing(NETWORKS)}.")
    module, attribute = NETWORKS[name]
    found: type[Network] = getattr(import_module(f".{module}", __package__), attribute)
    return found


def choose_network(model: str, survey: Survey) -> str:
    """The network that stands for a user's choice of model, for this kind of input."""
    textured = survey.sensor.shows_texture
    if model == "auto" and survey.paper:
        return "plantgraphnet" if textured else "cemanet"
    if model in ("auto", "fast"):
        return "fast-texture" if textured else "fast-spectral"
    return model
