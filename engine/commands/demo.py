"""The Demo task."""

from pathlib import Path

from ..demo.scenes import Scene, write_rgb_scene, write_spectral_scene
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.mapping import Classify, Demo
from ..tasks.monitoring import Assess
from ..tasks.training import Train


def run(job: Demo) -> Result:
    with progress.span(0, 0.7):
        rgb = _train_and_map(write_rgb_scene(job.out / "rgb"), "drone scene", job.weights)
    with progress.span(0.7, 1):
        scene = write_spectral_scene(job.out / "hyperspectral")
        spectral = _train_and_map(scene, "hyperspectral and LiDAR scene", job.weights)
    return {**rgb, "hyperspectral": spectral, "summary": f"{rgb['summary']}\n{spectral['summary']}"}


def _train_and_map(scene: Scene, title: str, weights: Path | None) -> Result:
    progress.say(f"Training on a synthetic {title}.")
    folder = scene.image.parent
    model, drawn = folder / "synthetic.calluna", folder / "synthetic_map.tif"
    with progress.span(0, 0.9):
        trained = Train(
            image=(scene.image,),
            lidar=scene.lidar,
            labels=(scene.labels,),
            weights=weights,
            out=model,
        ).run()
    with progress.span(0.9, 0.98):
        confidence = folder / "synthetic_confidence.tif"
        Classify(model, (scene.image,), scene.lidar, out=drawn, confidence=confidence).run()
    with progress.span(0.98, 1):
        accuracy = Assess(drawn, scene.reference).run()["overall_accuracy"]
    return {
        "image": str(scene.image),
        "labels": str(scene.labels),
        "model_file": str(model),
        "map": str(drawn),
        "report": trained["report"],
        "overall_accuracy": accuracy,
        "summary": f"Synthetic {title}: {accuracy:.1%} right on its reference polygons.\n"
        f"  Map:    {drawn}\n  Report: {trained['report']}",
    }
