"""Run one row of a paper's table, under one split and seed."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from ..data import splits
from ..data.chip_files import INDEX, list_chips
from ..data.chips import ChipSource, ChipSubset
from ..data.layers import LayerSource
from ..data.source import Source, Split, SplitPlan, WindowSpec
from ..errors import CallunaError
from ..evaluation.metrics import HEADLINE
from ..geo.imagery.stack import open_stack
from ..geo.labels.files import place, read_drawn
from ..io.tables import write_table
from ..runtime.distributed import DistributedContext
from ..tasks.training import Reproduce, Train
from ..training.job import open_source, prepare
from .baselines import frozen_baseline, pixel_baseline
from .datasets import Scene, write_raster
from .experiments import Protocol, Row


class _PaperSource(LayerSource):
    """Splits as a paper did: all but training is test, so held-out data chooses nothing."""

    protocol: Protocol
    mask: np.ndarray | None

    def split(self, plan: SplitPlan, windows: WindowSpec, rng: np.random.Generator) -> Split:
        if plan.kind == "spatial":
            return super().split(plan, windows, rng)
        cells = splits.as_cells(self.labels, 1)
        trains = np.zeros(len(cells), bool)
        if self.protocol.share:
            trains[splits.split_items(cells.classes, self.protocol.share, rng)[0]] = True
        elif self.protocol.counts:
            for k, count in enumerate(self.protocol.counts):
                trains[rng.permutation(np.flatnonzero(cells.classes == k))[:count]] = True
        elif self.mask is not None:
            columns, rows = shapely.bounds(cells.shapes)[:, :2].astype(int).T
            trains = self.mask[rows, columns] > 0
        else:
            raise CallunaError(
                "it needs the set's training and test masks, TRLabel.mat and TSLabel.mat"
            )
        parts = (cells[trains], cells[np.zeros_like(trains)], cells[~trains])
        training, validation, test = map(self.subset, parts)
        return Split(
            training=training,
            validation=validation,
            test=test,
            method=str(self.protocol),
            outlines={},
        )


def stage_scene(scene: Scene, folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {"cube": scene.cube, "lidar": scene.lidar, "truth": scene.truth}
    return {
        role: write_raster(folder / f"{role}.tif", values, is_labels=role == "truth")
        for role, values in arrays.items()
        if values is not None
    }


def stage_chips(data: Path, most: int | None, folder: Path) -> Path:
    """The folder of chips, or a copy of a random part of it."""
    found = next(
        place for place in (data / "vust" / "chips", data / "chips", data) if place.is_dir()
    )
    if most is None:
        return found
    chips, subset = list_chips(found, None), folder / f"chips-{most}"
    if not (subset / "done").exists():
        rows = []
        for index in np.sort(np.random.default_rng(0).permutation(len(chips.paths))[:most]):
            path = chips.paths[index].relative_to(found)
            (subset / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found / path, subset / path)
            rows.append(
                [path.as_posix(), None if chips.groups is None else int(chips.groups[index])]
            )
        if chips.groups is not None:
            write_table(subset / INDEX, ["path", "group"], rows)
        (subset / "done").touch()
    return subset


def training_job(
    job: Reproduce, row: Row, protocol: Protocol, split: str, seed: int, files: dict[str, Path]
) -> Train:
    def given(role: str) -> tuple[Path, ...]:
        return (files[role],) if role in files else ()

    return Train(
        chips=files.get("chips"),
        image=given("cube"),
        lidar=given("lidar"),
        labels=given("truth"),
        model=job.paper,
        recipe=job.recipe,
        split="spatial" if split == "spatial" else "random",
        train_share=None if split == "spatial" else protocol.share or 0.03,
        learning_rate=protocol.learning_rate if job.recipe == "paper" else None,
        epochs=job.epochs,
        weights=job.weights,
        device=job.device,
        seed=seed,
        out=job.out / "work" / "model.calluna",
        **row.options,
    )


def run_trial(
    training: Train, row: Row, protocol: Protocol, scene: Scene | None, context: DistributedContext
) -> dict[str, float]:
    """Figures on the test part; under a spatial split, on the held-out labels."""
    began = time.monotonic()
    if row.table == "scaling":  # whole jobs, as each starts its own ranks
        result = training.run()
        figures = result.get("test") or result["validation"]
    else:
        with open_data(training, protocol, scene) as source:
            figures = _figures(training, row, source, context)
    return {**{key: figures[key] for key in HEADLINE}, "seconds": time.monotonic() - began}


def _figures(
    training: Train, row: Row, source: Source, context: DistributedContext
) -> dict[str, float]:
    _, learner, trainer = prepare(training, source, context)
    split = learner.split = replace(learner.split, rest=None, whole=None)  # no final fit
    scored = split.test or split.validation
    if row.baseline is None:
        if training.split == "spatial":  # the held-out labels are the test, so they choose nothing
            learner.split = replace(split, validation=scored.thinned(0, learner.rng), test=scored)
        figures = learner.learn(trainer).figures["test"]
    elif isinstance(split.training, ChipSubset) and isinstance(scored, ChipSubset):
        figures = frozen_baseline(
            row.baseline, split.training, scored, training.weights, context.device, training.seed
        )
    else:
        figures = pixel_baseline(row.baseline, split.training, scored, training.seed)
    if figures is None:
        raise CallunaError("no labels could be held out")
    return figures


@contextmanager
def open_data(training: Train, protocol: Protocol, scene: Scene | None) -> Iterator[Source]:
    if scene is None or training.labels is None:
        with open_source(training) as chips:
            if (
                training.split == "spatial"
                and isinstance(chips, ChipSource)
                and chips.chips.groups is None
            ):
                raise CallunaError("a spatial split needs an index.csv with each chip's group")
            yield chips
        return
    with open_stack(next(iter(training.image), None), training.lidar) as stack:
        source = _PaperSource(
            stack, *place(read_drawn(training.labels[0], None), stack.grid, stack.main.path)
        )
        source.protocol, source.mask = protocol, scene.train
        yield source
