"""Check that this Python can run the engine: load every library, train, map, and compare."""

import tempfile
from pathlib import Path

from safetensors.torch import save_file

from .demo.scenes import write_spectral_scene
from .errors import CallunaError
from .models.fast.scales import WEIGHTS
from .models.layers.backbone import create
from .models.registry import NETWORKS, trainer_class
from .runtime import progress
from .runtime.device import find_device
from .tasks import TASKS
from .tasks.mapping import Classify
from .tasks.monitoring import Assess
from .tasks.training import Train

_LEAST_ACCURACY = 0.8  # far below what a working install reaches on the synthetic scene
_SIDE = 90


def self_test() -> None:
    for name in NETWORKS:
        trainer_class(name)
    for task in TASKS:
        if task.group:
            task.body()
    with tempfile.TemporaryDirectory() as name:
        scene = write_spectral_scene(Path(name), _SIDE)
        # Untrained weights do for these spectra, and a set-up may have no network.
        save_file(create(WEIGHTS).state_dict(), Path(name, "model.safetensors"))
        model, drawn = Path(name, "model.calluna"), Path(name, "map.tif")
        image, labels = (scene.image,), (scene.labels,)
        Train(image=image, lidar=scene.lidar, labels=labels, weights=Path(name), out=model).run()
        Classify(model, image, scene.lidar, out=drawn).run()
        accuracy = Assess(drawn, scene.reference).run()["overall_accuracy"]
    if accuracy < _LEAST_ACCURACY:
        raise CallunaError(f"The self-test mapped only {accuracy:.0%} of a synthetic scene right.")


if __name__ == "__main__":
    with progress.recording() as heard:
        device = find_device()
    self_test()
    for text in heard.warnings:
        print(f"Warning: {text}")
    print(f"The self-test passed, on {device.type.upper()}.")
