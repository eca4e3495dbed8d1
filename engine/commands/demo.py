"""The Demo task."""

from itertools import count
from pathlib import Path

from ..demo import field_work
from ..demo.scenes import Scene, write_later_flight, write_rgb_scene, write_spectral_scene
from ..runtime import progress
from ..tasks.change import Change
from ..tasks.declare import Result
from ..tasks.finishing import Report, Tidy
from ..tasks.mapping import Classify, Demo
from ..tasks.monitoring import Assess, Patches, Sample
from ..tasks.training import Train

_STARTS = (0, 0.7, 0.8, 0.82, 0.84, 0.86)  # of the later flight's steps, on the progress bar


def run(job: Demo) -> Result:
    with progress.span(0, 0.3):
        heath = write_rgb_scene(job.out / "rgb")
        rgb = _train_and_map(heath, "drone scene", job.weights)
    with progress.span(0.3, 0.45):
        scene = write_spectral_scene(job.out / "hyperspectral")
        spectral = _train_and_map(scene, "hyperspectral and LiDAR scene", job.weights)
    with progress.span(0.45, 1):
        report = _monitor(heath, Path(rgb["model_file"]), job)
    lines = [
        rgb["summary"],
        spectral["summary"],
        "A later flight of the drone scene, with its change, check plots and a work list:",
        f"  Report: {report}",
    ]
    return {**rgb, "hyperspectral": spectral, "site_report": report, "summary": "\n".join(lines)}


def _monitor(first: Scene, model: Path, job: Demo) -> str:
    progress.say("Flying the synthetic drone scene again.")
    folder = job.out / "later"
    image, truth = write_later_flight(folder)
    drawn, confidence, tidied, points, work = (
        folder / f"synthetic_{name}"
        for name in ("map.tif", "confidence.tif", "tidied.tif", "points.gpkg", "work.gpkg")
    )
    # Change takes only a new folder, and an earlier one may hold labels that someone has edited.
    change = next(path for n in count(1) if not (path := folder / f"change_{n}").exists())
    units = field_work.write_units(folder / "synthetic_units.geojson", image)
    names = field_work.write_names(folder / "synthetic_names.csv")
    tasks = [
        Change((first.image,), (image,), first.labels, weights=job.weights, out=change),
        Classify(model, (image,), out=drawn, confidence=confidence),
        Tidy(drawn, min_area=0.1, legend=names, out=tidied),
        Sample(tidied, plots=60, position_error=0, radius=1, out=points),
        Patches(tidied, ("salix",), confidence, units=units, name_field="name", out=work),
    ]
    for task, start, end in zip(tasks, _STARTS, _STARTS[1:], strict=False):
        with progress.span(start, end):
            task.run()
    report = Report(
        tidied,
        (image,),
        heading="A synthetic heath",
        author="Calluna's demo, with simulated field visits",
        units=units,
        name_field="name",
        reference=field_work.write_visits(folder / "synthetic_visits.csv", points, truth),
        patches=work,
        change=change,
        model_file=model,
        out=job.out / "report.html",
    )
    with progress.span(_STARTS[-1], 1):
        return str(report.run()["report"])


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
