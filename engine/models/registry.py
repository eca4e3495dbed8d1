"""The models by name. Each is imported only when asked for, as their libraries load slowly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import CallunaError, listing

if TYPE_CHECKING:
    from .predictor import Predictor
    from .trainer import JobSummary, Trainer


class Entry(NamedTuple):
    """Each class as "module:name". They lie in separate modules, so mapping loads no trainer."""

    predictor: str
    trainer: str


NETWORKS = {
    "fast": Entry(".fast.model:FastPredictor", ".fast.training:FastTrainer"),
    "cemanet": Entry(".spectral.cemanet:CemaPredictor", ".spectral.training:CemaTrainer"),
    "plantvit": Entry(".spectral.plantvit:PlantViTPredictor", ".spectral.training:PlantViTTrainer"),
    "plantgraphnet": Entry(
        ".plantgraphnet.frozen:FrozenPredictor", ".plantgraphnet.training:FrozenTrainer"
    ),
    "plantgraphnet-regions": Entry(
        ".plantgraphnet.regions:RegionPredictor", ".plantgraphnet.region_training:RegionTrainer"
    ),
    "plantgraphnet-paper": Entry(
        ".plantgraphnet.paper:PaperPredictor", ".plantgraphnet.training:PaperTrainer"
    ),
}
# These only map: model files of format 1 name them, and nothing trains them.
RETIRED = {
    "fast-texture": ".format_1.texture:TexturePredictor",
    "fast-spectral": ".format_1.spectral:FastPredictor",
}


def predictor_class(name: str) -> type[Predictor]:
    found: type[Predictor] = _imported(RETIRED.get(name) or _entry(name).predictor)
    return found


def trainer_class(name: str) -> type[Trainer]:
    found: type[Trainer] = _imported(_entry(name).trainer)
    return found


def choose_network(model: str, summary: JobSummary) -> str:
    """The entry that stands for a user's `--model`, on this kind of input."""
    if model == "auto" and summary.paper:
        model = "plantgraphnet" if summary.sensor.shows_texture else "cemanet"
    elif model == "auto":
        model = "fast"
    if model != "plantgraphnet":
        return model
    if summary.paper:
        return "plantgraphnet-paper"
    # Chips have a window too.
    wants_windows = summary.window or summary.backbone or summary.graph not in (None, "regions")
    return model if wants_windows or summary.sensor.is_cube else "plantgraphnet-regions"


def model_of(network: str) -> str:
    """The `--model` that an entry stands for."""
    return network.partition("-")[0]


def _entry(name: str) -> Entry:
    if name not in NETWORKS:
        raise CallunaError(f"There is no network '{name}'. Choose one of {listing(NETWORKS)}.")
    return NETWORKS[name]


def _imported(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(module, __package__), name)
