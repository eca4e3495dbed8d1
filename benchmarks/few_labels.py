"""Draw a few labels on densely labelled sites, map each site, and score the whole map.

python -m benchmarks.few_labels TOOL SITES/scrub SITES/hogweed --method auto --method unet

Each site's folder has image.tif, truth.tif and perhaps height.tif. TOOL is the script that comes
with the sites, which draws the labels from the truth and scores a map.
"""

import sys
from pathlib import Path
from statistics import mean

import click

from .measure import calluna, measure
from .sites import Site, site_options

PEERS = ("pixel-forest", "filter-bank", "unet")
_METHODS_HELP = f"A model, such as fast or plantgraphnet-without-graph, or one of {PEERS}."
FIGURES = ("overall", "macro_f1", "small_patches", "cover_error", "seconds")


def draw_map(method: str, site: Site, labels: Path, out: Path) -> float:
    """The seconds that training and mapping take together."""
    rasters = [site.image, *site.lidar]
    if method in PEERS:
        return measure(
            sys.executable, "-m", "benchmarks.peers", method, labels, out, *rasters
        ).seconds
    inputs = [f"--{kind}={path}" for kind, path in zip(("image", "lidar"), rasters, strict=False)]
    model, (name, *left_out) = out.with_suffix(".calluna"), method.split("-without-")
    options = ["--model", name, *(f"--without={part}" for part in left_out)]
    training = calluna("train", *inputs, "--labels", labels, *options, "--out", model)
    return training.seconds + calluna("classify", model, *inputs, "--out", out).seconds


def show(name: str, runs: list[dict[str, float]]) -> dict[str, float]:
    means = {key: mean(run[key] for run in runs) for key in FIGURES}
    click.echo(f"{name}: " + ", ".join(f"{key} {value:.1f}" for key, value in means.items()))
    return means


@click.command(help=__doc__)
@site_options
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["auto"],
    help=_METHODS_HELP,
)
@click.option("--per-class", default=10)
def main(
    tool: Path,
    folders: list[Path],
    seeds: list[int],
    work: Path,
    methods: list[str],
    per_class: int,
) -> None:
    def run(method: str, site: Site, seed: int) -> dict[str, float]:
        labels = site.draw(work / f"{site.folder.name}-{per_class}-{seed}.gpkg", per_class, seed)
        out = work / f"{labels.stem}-{method}.tif"
        seconds = draw_map(method, site, labels, out)
        result = {**site.score(labels, out), "seconds": seconds}
        show(f"  {method}, {site.folder.name}, seed {seed}", [result])
        return result

    for method in methods:
        of_sites = []
        for folder in folders:
            runs = [run(method, Site(folder, tool), seed) for seed in seeds]
            of_sites.append(show(f"{method}, {folder.name}", runs))
        show(f"{method}, mean", of_sites)


if __name__ == "__main__":
    main()
