"""From the options of Train to a model."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from .. import __version__
from ..data.chip_files import list_chips
from ..data.chips import ChipSource
from ..data.images import open_layers
from ..data.source import Source, Split, SplitPlan
from ..errors import CallunaError, listing
from ..models.card import Card
from ..models.file import Model
from ..models.registry import choose_network, trainer_class
from ..models.trainer import Fitting, JobSummary, Recipe, Trainer
from ..runtime import progress
from ..runtime.distributed import DistributedContext
from ..tasks.limits import MAX_WINDOW
from ..tasks.training import Train
from .cached import CachedLearner
from .checkpoint import Checkpoints
from .fitting import Fitter
from .gradients import GradientLearner
from .learn import Learner

_LEARNERS = {Fitting.GRADIENTS: GradientLearner, Fitting.CACHED: CachedLearner}
_TRAIN_SHARES = {"spatial": 0.8, "random": 0.6}  # the second is PlantGraphNet's published split


@contextmanager
def open_source(job: Train) -> Iterator[Source]:
    if job.chips:
        yield ChipSource(list_chips(job.chips, job.groups), job.pixel_size)
    else:
        with open_layers(job) as (source, _):
            yield source


def learn_model(
    job: Train,
    source: Source,
    context: DistributedContext,
    checkpoints: Checkpoints | None = None,
    *,
    yardstick: bool = True,
) -> tuple[Model, Split]:
    """With `yardstick`, a random forest is scored on the same split, for the report."""
    began = time.monotonic()
    known = tuple(ground.to_dict() for ground in source.known_ground())
    name, learner, untrained = prepare(job, source, context, checkpoints)
    learner.has_yardstick = yardstick
    outcome = learner.learn(untrained)
    fit = outcome.fit
    predictor = fit.trainer.predictor
    validation = outcome.figures["validation"]
    unvalidated = [
        class_name
        for k, class_name in enumerate(source.legend.names)
        if not (validation and validation["classes"][k]["support"])
    ]
    if unvalidated:
        progress.warn(_not_validated(unvalidated, source.legend.names, validation))
    facts = {
        "calluna_version": __version__,
        "title": predictor.title,
        "recipe": job.recipe,
        "settings": asdict(replace(learner.recipe, epochs=len(fit.curves))),
        "layout": asdict(predictor.layout),
        "parameters": sum(parameter.numel() for parameter in predictor.parameters()),
        "seed": job.seed,
        "split": job.split,
        "method": learner.split.method,
        "unit": source.unit,
        "labels": source.label_count,
        "windows": fit.windows,
        "refitted": outcome.refitted,
        "not_validated": unvalidated,
        "curves": fit.curves,
        "device": context.device.type,
        "devices": context.size,
        "footprint": source.footprint(learner.split),
        **outcome.figures,
    }
    progress.say(f"Training took {time.monotonic() - began:.0f} s.")
    card = Card(name, asdict(predictor.config), source.legend, source.sensor, facts, known)
    return Model(card, predictor, outcome.calibration, fit.dissimilarity), learner.split


def _not_validated(
    unvalidated: list[str], names: Sequence[str], validation: dict[str, Any] | None
) -> str:
    if not validation:
        return (
            f"Not validated: {listing(names)}. Fewer than two classes have enough labels, far "
            "enough apart, to hold any out. So the model has no accuracy figure, and its "
            "confidence is not calibrated. Add labels of each class elsewhere on the site."
        )
    consequence = ""
    if shares := validation.get("class_shares"):
        share = sum(shares[names.index(name)] for name in unvalidated)
        consequence = f"They cover about {share:.0%} of the map, which the figures leave out. "
    return (
        f"Not validated: {listing(unvalidated)}. The model learns these classes, but there are too "
        f"few labels, far enough apart, to hold any out. {consequence}Add some elsewhere on the "
        "site."
    )


def prepare(
    job: Train, source: Source, context: DistributedContext, checkpoints: Checkpoints | None = None
) -> tuple[str, Learner, Trainer]:
    """Choose and build the network, and split the labels."""
    source.require_two_classes(job.chips or listing(job.labels))
    summary = JobSummary(
        sensor=source.sensor,
        label_width=source.label_width,
        class_widths=source.class_widths,
        labelled_pixels=source.labelled_pixels,
        paper=job.recipe == "paper",
        window=job.window or source.chip_size,
        backbone=job.backbone,
        graph=None if job.graph == "auto" else job.graph,
        without=job.without,
    )
    if (summary.window or 0) > MAX_WINDOW:
        raise CallunaError(
            f"The chips in {job.chips} are {summary.window} pixels wide; the limit is "
            f"{MAX_WINDOW}. Cut them smaller."
        )
    name = choose_network(job.model, summary)
    kind = trainer_class(name)
    _require_known_options(job, kind)
    torch.manual_seed(job.seed)
    trainer = kind(summary, len(source.legend))
    predictor = trainer.predictor
    progress.say(f"Model: {predictor.title}, on {context.size} x {context.device.type.upper()}.")
    if context.is_main:  # the others then find the download in the cache
        trainer.load_pretrained(job.weights)
    context.gather(None)
    if not context.is_main:
        trainer.load_pretrained(job.weights)
    predictor.to(context.device)
    share = job.train_share or _TRAIN_SHARES[job.split]
    # A spatial split is followed by a fit on all the labels.
    learnt_pixels = source.labelled_pixels * (share if job.split == "random" else 1)
    recipe = _with_overrides(trainer.recipe(learnt_pixels), job, context)
    plan = SplitPlan(kind=job.split, train_share=share, folds=recipe.folds)
    windows = trainer.window_spec(recipe)
    split = source.split(plan, windows, np.random.default_rng(job.seed))
    fitter = Fitter(recipe, context, job.seed, checkpoints)
    return name, _LEARNERS[recipe.fitting](source, split, fitter), trainer


def _require_known_options(job: Train, kind: type[Trainer]) -> None:
    given = {
        "paper": job.recipe == "paper" and "--recipe paper",
        "window": job.window and "--window",
        "backbone": job.backbone and "--backbone",
        # Jobs that 0.1.0 saved name keypoints, whatever their model.
        "graph": job.graph not in ("auto", "keypoints") and "--graph",
    }
    unknown = [flag for option, flag in given.items() if flag and option not in kind.options]
    unknown += [f"--without {part}" for part in job.without if part not in kind.parts]
    if unknown:
        raise CallunaError(
            f"{unknown[0]} does not apply to {kind.predictor_type.title}. Leave it out, or choose "
            "another --model."
        )


def _with_overrides(recipe: Recipe, job: Train, context: DistributedContext) -> Recipe:
    if recipe.fitting is Fitting.CACHED:
        if job.epochs or job.batch_size or job.learning_rate:
            progress.say("This model has no epochs, batch size or learning rate to set.")
        return recipe
    # The papers give their batch for each device.
    batch_size = recipe.batch_size * (context.size if job.recipe == "paper" else 1)
    return replace(
        recipe,
        epochs=job.epochs or recipe.epochs,
        longer=() if job.epochs else recipe.longer,
        batch_size=job.batch_size or batch_size,
        learning_rate=job.learning_rate or recipe.learning_rate,
    )
