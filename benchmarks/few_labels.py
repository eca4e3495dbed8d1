"""Draw a few labels on densely labelled sites, map each site, and score the whole map.

python -m benchmarks.few_labels SITES TOOL scrub hogweed dunes beet --method auto --method unet

SITES has a folder for each site, with image.tif, truth.tif and perhaps height.tif. TOOL is the
script that comes with the sites, which draws the labels from the truth and scores a map.
"""

from __future__ import annotations

import sys
from pathlib import Path
from statistics import mean

import click

from .measure import calluna, measure

PEERS = ("pixel-forest", "filter-bank", "unet")
FIGURES = ("overall", "macro_f1", "small_patches", "cover_error", "seconds")
PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


def draw_map(method: str, site: Path, labels: Path, out: Path) -> float:
    """The seconds that training and mapping take together."""
    rasters = [path for path in (site / "image.tif", site / "height.tif") if path.exists()]
    if method in PEERS:
        return measure(
            sys.executable, "-m", "benchmarks.peers", method, labels, out, *rasters
        ).seconds
    inputs = [f"--{kind}={path}" for kind, path in zip(("image", "lidar"), rasters, strict=False)]
    model = out.with_suffix(".calluna")
    training = calluna("train", *inputs, "--labels", labels, "--model", method, "--out", model)
    return training.seconds + calluna("classify", model, *inputs, "--out", out).seconds


def show(name: str, runs: list[dict[str, float]]) -> dict[str, float]:
    means = {key: mean(run[key] for run in runs) for key in FIGURES}
    click.echo(f"{name}: " + ", ".join(f"{key} {value:.1f}" for key, value in means.items()))
    return means


@click.command(help=__doc__)
@click.argument("sites", type=PATH)
@click.argument("tool", type=PATH)
@click.argument("names", nargs=-1, required=True)
@click.option("--method", "methods", multiple=True, default=["auto"], help=f"A model, or {PEERS}.")
@click.option("--per-class", default=10)
@click.option("--seed", "seeds", multiple=True, default=[3, 4, 5], help="Others shaped `fast`.")
@click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path))
def main(
    sites: Path,
    tool: Path,
    names: list[str],
    methods: list[str],
    per_class: int,
    seeds: list[int],
    work: Path,
) -> None:
    work.mkdir(parents=True, exist_ok=True)

    def run(method: str, name: str, seed: int) -> dict[str, float]:
        labels = work / f"{name}-{per_class}-{seed}.gpkg"
        out = work / f"{labels.stem}-{method}.tif"
        options = ["--per-class", per_class, "--seed", seed]
        measure(sys.executable, tool, "draw", sites / name, labels, *options)
        seconds = draw_map(method, sites / name, labels, out)
        scored = measure(sys.executable, tool, "score", sites / name, labels, out)
        result = {**scored.result, "seconds": seconds}
        show(f"  {method}, {name}, seed {seed}", [result])
        return result

    for method in methods:
        of_sites = [
            show(f"{method}, {name}", [run(method, name, seed) for seed in seeds]) for name in names
        ]
        show(f"{method}, mean", of_sites)


if __name__ == "__main__":
    main()
