"""A trained model as one safetensors file."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.hooks import RemovableHandle

from ..errors import CallunaError
from ..tasks.limits import MAX_WINDOW
from .calibration import TemperatureScaler
from .card import FORMAT_VERSION, METADATA_KEY, Card, damaged, read_card
from .dissimilarity import DissimilarityIndex
from .migrations import migrate_tensors
from .predictor import Predictor
from .registry import NETWORKS, RETIRED, predictor_class

_LARGEST_BACKBONE = 400_000_000


@dataclass(frozen=True)
class Model:
    card: Card
    predictor: Predictor
    calibration: TemperatureScaler
    dissimilarity: DissimilarityIndex

    def as_module(self) -> nn.Module:
        """Its state has the keys of the file's tensors."""
        return nn.ModuleDict(
            {
                "preprocessor": self.predictor.preprocessor,
                "network": self.predictor.network,
                "calibration": self.calibration,
                "dissimilarity": self.dissimilarity,
            }
        )


def save_model(model: Model, path: Path) -> None:
    card = replace(model.card, format_version=FORMAT_VERSION)  # the keys are today's
    state = model.as_module().state_dict()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    path.write_bytes(save(tensors, {METADATA_KEY: json.dumps(card.to_dict())}))


def _no_larger_than(stored: int) -> RemovableHandle:
    """Stop building a network as soon as it has far more weights than the file holds."""
    # timm builds a whole backbone before it drops the stages that are not used.
    room = stored + _LARGEST_BACKBONE

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal room
        room -= parameter.numel()
        if room < 0:
            raise ValueError("it declares a network far larger than its weights")

    return register_module_parameter_registration_hook(count)


def load_model(path: Path, device: torch.device) -> Model:
    """Runs no code from the file and fetches nothing."""
    card = read_card(path)
    if card.network not in NETWORKS | RETIRED:
        raise CallunaError(
            f"This Calluna has no network '{card.network}', which {path} needs. Upgrade Calluna."
        )
    try:
        kind = predictor_class(card.network)
        config = kind.config_type(**card.config)
        # Checked first, because building the network allocates what the file declares.
        if any(isinstance(v, int) and not 0 <= v <= MAX_WINDOW for v in card.config.values()):
            raise ValueError("it declares a size out of range")
        tensors = migrate_tensors(load_file(path), card.format_version, card.network)
        with _no_larger_than(sum(tensor.numel() for tensor in tensors.values())):
            predictor = kind(config, card.sensor, len(card.legend))
        dissimilarity = DissimilarityIndex(len(tensors["dissimilarity.projection"]))
        model = Model(card, predictor, TemperatureScaler(), dissimilarity)
        model.as_module().load_state_dict(tensors)
    except (
        CallunaError,
        SafetensorError,
        RuntimeError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged(path, error) from error
    predictor.trim_halo()
    model.as_module().to(device).eval()
    return model
