"""The methods that the papers compare with."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor

from ..data.chips import ChipSubset
from ..data.source import Subset
from ..errors import CallunaError
from ..evaluation.metrics import from_labels
from ..models.layers.backbone import pretrained
from ..runtime import progress
from ..runtime.device import mixed_precision

# These bound the cost.
_ALL_PIXELS = 200_000
_BATCH_SIZE = 32
# Customary values; no search for better ones is recorded.
_TREES = 100
_SVM_PENALTY = 100
_HIDDEN_UNITS, _WEIGHT_DECAY, _MOST_EPOCHS = 256, 1e-2, 200
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the means and deviations of RGB


def pixel_baseline(name: str, training: Subset, scored: Subset, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    classifier = RandomForestClassifier(_TREES, n_jobs=-1, random_state=seed)
    if name == "svm":
        classifier = make_pipeline(StandardScaler(), SVC(C=_SVM_PENALTY))
    values, truth = scored.pixels(_ALL_PIXELS, rng)
    return from_labels(truth, classifier.fit(*training.pixels(_ALL_PIXELS, rng)).predict(values))


def frozen_baseline(
    name: str,
    training: ChipSubset,
    scored: ChipSubset,
    weights: Path | None,
    device: torch.device,
    seed: int,
) -> dict[str, float]:
    """A pretrained network's last features, frozen, under a small perceptron."""
    network = _headless(name, weights).to(device).eval()
    (known, classes), (asked, truth) = (
        _features(network, part, device) for part in (training, scored)
    )
    perceptron = MLPClassifier(
        (_HIDDEN_UNITS,), alpha=_WEIGHT_DECAY, max_iter=_MOST_EPOCHS, random_state=seed
    )
    head = make_pipeline(StandardScaler(), perceptron)
    return from_labels(truth, head.fit(known, classes).predict(asked))


def _headless(name: str, weights: Path | None) -> torch.nn.Module:
    if not name.startswith("torchvision:"):
        network: torch.nn.Module = pretrained(name, weights, num_classes=0)
        return network
    name = name.split(":")[1]
    published = torchvision.models.get_model_weights(name).DEFAULT
    # Read only from the folder, as torchvision fetches pickles from a host of its own.
    file = (weights or Path()) / published.url.rsplit("/", 1)[1]
    if not (weights and file.is_file()):
        raise CallunaError(f"it needs torchvision's {file.name} in the folder given as --weights")
    options = {"transform_input": True, "init_weights": False} if name == "googlenet" else {}
    network = torchvision.models.get_model(name, **options)
    network.load_state_dict(torch.load(file, weights_only=True))
    network.set_submodule("fc" if name == "googlenet" else "classifier.6", torch.nn.Identity())
    return network


@torch.inference_mode()
def _features(
    network: Callable[[Tensor], Tensor], subset: ChipSubset, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    source, features = subset.source, []
    batches = np.array_split(subset.members, len(subset.members) // _BATCH_SIZE + 1)
    for members in progress.track(batches, "Frozen features", len(batches)):
        chips = np.stack(
            [source.read(index).centre(int(source.label_width)).pixels[:3] for index in members]
        )
        photos = torch.from_numpy(chips).to(device) / (source.sensor.full_scale or 255)
        photos = torchvision.transforms.functional.normalize(photos, *_IMAGENET)
        with mixed_precision(device, on_cpu=True):
            features.append(
                network(photos.contiguous(memory_format=torch.channels_last)).float().cpu().numpy()
            )
    return np.concatenate(features), source.classes[subset.members]
