"""Train a network with a spatial split, and score a linear discriminant on that very split.

python -m benchmarks.discriminant DATA/indian_pines/hsi.tif DATA/indian_pines/truth.tif

The discriminant reads each pixel's spectrum, and then the mean spectrum of 7 x 7 pixels.
"""

from pathlib import Path
from statistics import mean

import click
import numpy as np
import torch
from scipy.ndimage import uniform_filter
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import accuracy_score, f1_score

from engine.data.layers import LayerSubset
from engine.runtime.distributed import DistributedContext
from engine.tasks.training import Train
from engine.training.job import learn_model, open_source

from .sites import PATH


def discriminant(training: LayerSubset, validation: LayerSubset, side: int) -> tuple[float, float]:
    box = training.stack.grid.box
    spectra = uniform_filter(training.stack.read(box).pixels, (0, side, side))
    learnt, held = training.labels.paint(box), validation.labels.paint(box)
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-4)
    model.fit(spectra[:, learnt >= 0].T, learnt[learnt >= 0])
    truth, found = held[held >= 0], model.predict(spectra[:, held >= 0].T)
    macro_f1 = f1_score(truth, found, labels=np.unique(truth), average="macro")
    return accuracy_score(truth, found), macro_f1


def show(title: str, figures: dict[str, list[tuple[float, float]]], last: int) -> None:
    texts = (
        f"{name} " + " / ".join(f"{100 * mean(own):.1f}" for own in zip(*runs[-last:], strict=True))
        for name, runs in figures.items()
    )
    click.echo(f"{title}: {'; '.join(texts)}")


@click.command(help=__doc__)
@click.argument("image", type=PATH)
@click.argument("labels", type=PATH)
@click.option("--model", "models", multiple=True, default=["cemanet", "plantvit"])
@click.option("--seed", "seeds", multiple=True, default=[0, 1, 2])
def main(image: Path, labels: Path, models: list[str], seeds: list[int]) -> None:
    for name in models:
        figures: dict[str, list[tuple[float, float]]] = {name: [], "pixels": [], "smoothed": []}
        for seed in seeds:
            job = Train(image=(image,), labels=(labels,), model=name, seed=seed)
            with open_source(job) as source:
                context = DistributedContext(torch.device("cpu"))
                model, split = learn_model(job, source, context, yardstick=False)
                own = model.card.training["validation"]
                figures[name].append((own["overall_accuracy"], own["macro_f1"]))
                figures["pixels"].append(discriminant(split.training, split.validation, 1))
                figures["smoothed"].append(discriminant(split.training, split.validation, 7))
            show(f"  seed {seed}", figures, last=1)
        show("Mean overall / macro F1", figures, last=len(seeds))


if __name__ == "__main__":
    main()
