"""A trained model as one safetensors file."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from ..errors import CallunaError
from ..limits import MAX_WINDOW
from .base import Network
from .card import METADATA_KEY, Card, damaged, read_card
from .judge import Judge
from .registry import network_class


@dataclass(frozen=True)
class Model:
    card: Card
    network: Network
    judge: Judge


def _weights(network: Network, judge: Judge) -> nn.Module:
    return nn.ModuleDict({"network": network, "judge": judge})


def save_model(model: Model, path: Path) -> None:
    state = _weights(model.network, model.judge).state_dict()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    path.write_bytes(save(tensors, {METADATA_KEY: json.dumps(model.card.to_dict())}))


def load_model(path: Path, device: torch.device) -> Model:
    """Runs no code from the file and fetches nothing."""
    card = read_card(path)
    try:
        kind = network_class(card.network)
        config = kind.config_type(**card.config)
        # Checked first, because building the network allocates what the file declares.
        if any(isinstance(v, int) and not 0 <= v <= MAX_WINDOW for v in card.config.values()):
            raise ValueError("it declares a size out of range")
        tensors = load_file(path)
        network = kind(config, card.sensor, len(card.legend))
        judge = Judge(len(tensors["judge.projection"]))
        _weights(network, judge).load_state_dict(tensors)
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
    return Model(card, network.to(device).eval(), judge.to(device))
