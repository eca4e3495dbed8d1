"""Folds that leak no labels, fits on cached examples, and labels on several images."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from networks import made_up_patch, untrained
from support import read, write_raster

from engine.data.joined import JoinedSource
from engine.data.layers import LayerSource
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.shapes import Labels
from engine.mapping.loop import score_tiles
from engine.models.fast.bands import FastPreprocessor
from engine.models.fast.training import FastTrainer
from engine.runtime.distributed import DistributedContext
from engine.tasks.training import Train
from engine.training.job import open_source, prepare
from engine.training.learn import Learner

CPU = DistributedContext(torch.device("cpu"))
pytestmark = pytest.mark.usefixtures("no_frills")


def job_on(scene, folder):
    return Train(image=scene.image, labels=scene.labels, epochs=2, out=folder / "m.calluna")


def test_no_fold_is_scored_by_a_fit_that_learnt_its_labels(cube, tmp_path, monkeypatch):
    fit, validate, scored = FastTrainer.fit, Learner.validate, []

    def recorded_fit(self, labelled, *rest):
        self.learnt = labelled.places
        fit(self, labelled, *rest)

    def recorded_validation(self, fitted, subset):
        scored.append((fitted.trainer.learnt, subset))
        return validate(self, fitted, subset)

    monkeypatch.setattr(FastTrainer, "fit", recorded_fit)
    monkeypatch.setattr(Learner, "validate", recorded_validation)
    with open_source(job_on(cube, tmp_path)) as source:
        _, learner, trainer = prepare(job_on(cube, tmp_path), source, CPU)
        everywhere = learner.learn(trainer).fit.trainer.learnt
    assert len(scored) >= 3
    for places, subset in scored:
        assert not subset.holds(places).any()
        assert subset.holds(everywhere).any()


def test_features_that_serve_every_fold_do_not_depend_on_the_classes(cube, tmp_path, monkeypatch):
    fit, shown = FastPreprocessor.fit, []
    monkeypatch.setattr(FastPreprocessor, "fit", lambda s, x, y: shown.append(y) or fit(s, x, y))
    with open_source(job_on(cube, tmp_path)) as source:
        _, learner, trainer = prepare(job_on(cube, tmp_path), source, CPU)
        learner.learn(trainer)
    (groups,) = shown
    assert np.unique(groups, return_counts=True)[1].max() == 2  # pairs of neighbours


@pytest.mark.parametrize("model", ["fast", "cemanet"])
def test_classes_that_are_labelled_on_different_images_make_one_model(model, cube, tmp_path):
    """The second image is the first one mirrored, so a window from the wrong one would mislead."""
    job = replace(job_on(cube, tmp_path), lidar=tuple(cube.lidar), model=model, epochs=2)
    image, lidar = (
        write_raster(tmp_path / path.name, read(path)[..., ::-1], path)
        for path in (cube.image, cube.lidar[0])
    )
    with open_source(job) as whole, open_stack(image, (lidar,)) as stack:
        first, width = whole.labels.classes < 2, stack.grid.width
        mirrored = shapely.transform(whole.labels.shapes, lambda xy: xy * (-1, 1) + (width, 0))
        mirrored = replace(whole.labels, shapes=mirrored)
        parts = [(whole.stack, whole.labels[first]), (stack, mirrored[~first])]
        source = JoinedSource(parts, whole.legend)
        _, learner, trainer = prepare(job, source, CPU)
        outcome = learner.learn(trainer)
        windows, quotas = trainer.window_spec(learner.recipe), np.full(len(whole.legend), 20)
        marked = [
            read() for read in learner.split.training.marked_readings(windows, quotas, learner.rng)
        ]
    found = {
        (at[0], k < 2) for part in marked for at, k in zip(part.places, part.classes, strict=True)
    }
    assert found == {(0, True), (1, False)}
    figures = outcome.figures["validation"]
    assert np.all([entry["support"] for entry in figures["classes"]])
    assert figures["overall_accuracy"] > 0.9


def test_a_checkpoint_does_not_outlive_a_change_in_which_labels_may_validate(cube, tmp_path):
    with open_source(job_on(cube, tmp_path)) as source:
        suggested = replace(source.labels, independent=~source.labels.independent)
        assert LayerSource(source.stack, suggested, source.legend).digest() != source.digest()


@pytest.mark.parametrize("name", ["cemanet", "plantgraphnet"])
def test_validation_scores_only_labelled_cells_and_as_a_map_does(name, tmp_path):
    predictor = untrained(name, bands=3, lidar=0)[0].predictor
    side, cell = 6 * predictor.layout.step, predictor.layout.cell
    patch = made_up_patch(predictor.sensor, side, 0, np.random.default_rng(0))
    corners = np.array([0.5, 4.2]) * predictor.layout.step
    labels = Labels.of(shapely.box(corners, corners, corners + 3, corners + 3))
    labels = replace(labels, classes=np.zeros(2, int))
    with open_stack(write_raster(tmp_path / "image.tif", patch.pixels)) as stack:
        (whole,) = score_tiles(predictor, stack, [patch.box], "")
        (some,) = score_tiles(predictor, stack, [patch.box], "", under=labels)
    labelled = np.argwhere(labels.paint(patch.box) == 0) // cell
    assert np.array_equal(np.argwhere(some.valid), np.unique(labelled, axis=0))
    torch.testing.assert_close(some.logits[some.valid], whole.logits[some.valid], atol=0.01, rtol=0)
    assert (some.logits == 0).float().mean() > 0.8
