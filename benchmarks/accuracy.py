"""Train, map and assess on the public data sets, over seeds.

python -m benchmarks.accuracy DATA vust neon --model fast --seeds 3
"""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import click

from .measure import accuracy, calluna

Figures = dict[str, Any]
Case = Callable[[Path, Path, list[object]], Figures]


def mapped(
    folder: str, sources: dict[str, str], data: Path, model: Path, options: list[object]
) -> Figures:
    """Train on train.gpkg, map, and score the map on test.gpkg."""
    site = data / folder

    def inputs(part: str) -> list[str]:
        return [f"--{kind}={site / name.format(part)}" for kind, name in sources.items()]

    drawn = model.with_suffix(".tif")
    training = calluna("train", *inputs("train"), "--labels", site / "train.gpkg", *options)
    mapping = calluna("classify", model, *inputs("test"), "--out", drawn)
    validation = accuracy(training.result["validation"])
    click.echo(f"  training {training}; mapping {mapping}; validation {validation}")
    return calluna("assess", drawn, "--reference", site / "test.gpkg").result


def reported(part: str, arguments: list[object], options: list[object]) -> Figures:
    training = calluna("train", *arguments, *options)
    click.echo(f"  training {training}; validation {accuracy(training.result['validation'])}")
    figures: Figures = training.result[part]
    return figures


def chips_random(data: Path, model: Path, options: list[object]) -> Figures:
    return reported("test", ["--chips", data / "vust/chips", "--split", "random"], options)


def chips_stands(data: Path, model: Path, options: list[object]) -> Figures:
    groups = model.with_suffix(".csv")
    with (data / "vust/index.csv").open(newline="") as index, groups.open("w", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["path", "group", "split"])
        for row in csv.DictReader(index):
            split = "test" if row["fold"] in ("0", "2") else ""
            writer.writerow([data / "vust" / row["path"], row["stand"], split])
    return reported("test", ["--chips", data / "vust/chips", "--groups", groups], options)


def pines(split: str, data: Path, model: Path, options: list[object]) -> Figures:
    site = data / "indian_pines"
    arguments: list[object] = ["--image", site / "hsi.tif", "--labels", site / "truth.tif"]
    if split == "spatial":
        return reported("validation", arguments, options)
    return reported("test", [*arguments, "--split", "random", "--train-share", 0.1], options)


def muufl(data: Path, model: Path, options: list[object]) -> Figures:
    """CEMA-Net's protocol: 2% of each class at random."""
    site = data / "sites/muufl"
    arguments: list[object] = ["--image", site / "image.tif", "--lidar", site / "height.tif"]
    arguments += ["--labels", site / "truth.tif", "--split", "random", "--train-share", 0.02]
    return reported("test", arguments, options)


CASES: dict[str, Case] = {
    "vust": partial(mapped, "vust", {"image": "ortho.tif"}),
    "river": partial(mapped, "river", {"image": "{}.tif"}),
    "neon": partial(mapped, "neon", {"image": "hsi.tif", "lidar": "chm.tif"}),
    "neon-hsi": partial(mapped, "neon", {"image": "hsi.tif"}),
    "neon-lidar": partial(mapped, "neon", {"lidar": "chm.tif"}),
    "muufl": muufl,
    "chips-random": chips_random,
    "chips-stands": chips_stands,
    "pines-random": partial(pines, "random"),
    "pines-spatial": partial(pines, "spatial"),
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("cases", nargs=-1, required=True, type=click.Choice(list(CASES)))
@click.option("--model", "models", multiple=True, default=["auto"])
@click.option("--seeds", default=3)
@click.option("--train", "given", multiple=True, help="An option of Train: --train=recipe=paper.")
@click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path))
def main(
    data: Path, cases: list[str], models: list[str], seeds: int, given: list[str], work: Path
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    for case in cases:
        for model in models:
            runs = []
            for seed in range(seeds):
                out = work / f"{'-'.join([case, model, *given])}-{seed}.calluna"
                options = ["--model", model, *(f"--{option}" for option in given)]
                runs.append(CASES[case](data, out, [*options, "--seed", seed, "--out", out]))
                click.echo(f"  seed {seed}: {accuracy(runs[-1])}")
            means = {
                key: mean(run[key] for run in runs) for key in ("overall_accuracy", "macro_f1")
            }
            click.echo(f"{case}, {model}: {accuracy(means)} (overall / macro F1, {seeds} seeds)")


if __name__ == "__main__":
    main()
