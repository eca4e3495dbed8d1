"""A model on a later flight, and the change between the two.

python -m benchmarks.change sites TOOL SITES/scrub RESURVEYS/beet_1 --seed 3
python -m benchmarks.change light VUST
python -m benchmarks.change plots RESURVEYS/oaks
python -m benchmarks.change scale TOOL QUILT QUILT

TOOL is the script that draws labels on the sites. resurvey.py, beside it, simulates a later flight.
"""

import csv
import shutil
import sys
from pathlib import Path
from statistics import mean

import click
import numpy as np
import rasterio
import rasterio.warp
from scipy import ndimage

from engine.change.flights import open_flights
from engine.tasks.change import Change

from .measure import Run, calluna, measure
from .sites import PATH, Site, site_options

main = click.Group(help=__doc__)
WORK = click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path))
CHANGED, CANNOT_TELL = 2, 3
_FOUND_SHARE = 0.5  # of a planted patch
_LIGHTS = {"darker": (0.85, 0.85, 0.85), "brighter": (1.15, 1.15, 1.15), "bluer": (1, 1, 1.15)}
_CORNER = 6000
_PLOT_SIDE, _GOOD_MATCH, _NEAR_PIXELS = 400, 0.3, 2


def train_and_map(image: Path, labels: Path, model: Path) -> float:
    """The seconds that both take."""
    training = calluna("train", "--image", image, "--labels", labels, "--out", model)
    mapping = calluna("classify", model, "--image", image, "--out", model.with_suffix(".tif"))
    return training.seconds + mapping.seconds


def change(before: Path, after: Path, labels: Path, out: Path) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    return calluna("change", "--before", before, "--after", after, "--labels", labels, "--out", out)


def on_truth(path: Path, site: Site) -> np.ndarray:
    with rasterio.open(path) as mapped:
        values = np.zeros_like(site.truth)
        place = {"dst_transform": site.transform, "dst_crs": mapped.crs}
        return np.asarray(rasterio.warp.reproject(rasterio.band(mapped, 1), values, **place)[0])


def later_flight(site: Site, seed: int, work: Path) -> Site:
    """The real one, for a folder whose name ends in _1."""
    folder = site.folder.with_name(site.folder.name.removesuffix("_1") + "_2")
    if not folder.exists():
        folder, script = (
            work / f"{site.folder.name}-later-{seed}",
            site.tool.with_name("resurvey.py"),
        )
        measure(sys.executable, script, site.folder, folder, "--seed", seed)
    return Site(folder, site.tool)


def planted_figures(site: Site, later: Site, run: Run) -> dict[str, float]:
    states, planted = on_truth(run.result["map"], site), np.zeros(site.truth.shape, bool)
    if (later.folder / "change.tif").exists():
        planted = on_truth(later.folder / "change.tif", site).astype(bool)
    unchanged = states[(states > 0) & ~planted]
    figures = {"false": np.mean(unchanged == CHANGED), "unsure": np.mean(unchanged == CANNOT_TELL)}
    if planted.any():
        patches, count = ndimage.label(planted)
        shares = ndimage.mean(states == CHANGED, patches, np.arange(1, count + 1))
        shift, hit = run.result["alignment"], planted & (states == CHANGED)
        moved = np.roll(later.truth, (-round(shift["down_px"]), -round(shift["across_px"])), (0, 1))
        codes = np.array([0, *(sorted(site.names).index(name) + 1 for name in site.names)])
        right = on_truth(run.result["after"], site)[hit] == codes[moved[hit]]
        figures |= {"found": np.mean(shares >= _FOUND_SHARE), "new class right": np.mean(right)}
    return {name: 100 * float(share) for name, share in figures.items()}


@main.command()
@site_options
def sites(tool: Path, folders: list[Path], seeds: list[int], work: Path) -> None:
    """Macro F1 on both flights; change against what was planted; time against one flight's."""

    def run(site: Site, seed: int) -> dict[str, float]:
        labels = site.draw(work / f"{site.folder.name}-10-{seed}.gpkg", 10, seed)
        later, model = later_flight(site, seed, work), labels.with_suffix(".calluna")
        one_flight = train_and_map(site.image, labels, model)
        mapped = calluna("classify", model, "--image", later.image, "--out", work / "later.tif")
        found = change(site.image, later.image, labels, work / f"{labels.stem}-change")
        figures = {
            "first F1": site.score(labels, model.with_suffix(".tif"))["macro_f1"],
            "later F1": later.score(labels, work / "later.tif")["macro_f1"],
            "later unfamiliar": 100 * mapped.result["unfamiliar_share"],
            "may not hold": mapped.result["may_not_hold"],
            **planted_figures(site, later, found),
            "times one flight": found.seconds / one_flight,
        }
        show(f"  {site.folder.name}, seed {seed}", [figures])
        return figures

    for folder in folders:
        show(folder.name, [run(Site(folder, tool), seed) for seed in seeds])


def show(name: str, runs: list[dict[str, float]]) -> None:
    means = (f"{key} {mean(run[key] for run in runs):.2f}" for key in runs[0])
    click.echo(f"{name}: {', '.join(means)}")


@main.command()
@click.argument("vust", type=PATH)
@WORK
def light(vust: Path, work: Path) -> None:
    """How far each class's area moves when the light is 15% off."""
    work.mkdir(parents=True, exist_ok=True)
    model, relit = work / "vust.calluna", work / "relit.tif"
    calluna("train", "--image", vust / "ortho.tif", "--labels", vust / "train.gpkg", "--out", model)

    def areas(image: Path) -> dict[str, float]:
        result = calluna("classify", model, "--image", image, "--out", work / "vust.tif").result
        return {entry["name"]: entry["area_m2"] for entry in result["classes"]}

    as_flown = areas(vust / "ortho.tif")
    for name, gains in _LIGHTS.items():
        write_relit(vust / "ortho.tif", relit, gains)
        moves = {key: area / as_flown[key] - 1 for key, area in areas(relit).items()}
        click.echo(f"{name}: " + ", ".join(f"{key} {move:+.1%}" for key, move in moves.items()))


def write_relit(image: Path, out: Path, gains: tuple[float, ...], shift: int = 0) -> None:
    with rasterio.open(image) as source:
        placed = source.transform @ source.transform.translation(shift, -shift)
        profile = {**source.profile, "count": 3, "transform": placed, "compress": "zstd"}
        profile |= {"photometric": "rgb", "bigtiff": "yes", "sparse_ok": True, "zstd_level": 1}
        with rasterio.open(out, "w", **profile) as target:
            for _, window in source.block_windows(1):
                if (mask := source.dataset_mask(window=window)).any():
                    bands = source.read((1, 2, 3), window=window) * np.float32(gains)[:, None, None]
                    target.write(bands.round().clip(0, 255).astype(np.uint8), window=window)
                    target.write_mask(mask, window=window)


@main.command()
@click.argument("oaks", type=PATH)
def plots(oaks: Path) -> None:
    """The shift at each plot's middle, against plots.csv."""
    with (oaks / "plots.csv").open() as file:
        good = [row for row in csv.DictReader(file) if float(row["match"]) >= _GOOD_MATCH]
    with open_flights(Change((oaks / "2017.tif",), (oaks / "2018.tif",))) as flights:
        corners = np.array([(int(row["row_px"]), int(row["col_px"])) for row in good])
        found = flights.alignment.shifts.at(corners + _PLOT_SIDE / 2).T
    errors = np.hypot(*(found - [(float(row["dy_px"]), float(row["dx_px"])) for row in good]).T)
    click.echo(f"{np.sum(errors <= _NEAR_PIXELS)} of {len(good)} within {_NEAR_PIXELS} px")
    click.echo(f"All errors: {np.sort(errors).round(1).tolist()}")


@main.command()
@click.argument("tool", type=PATH)
@click.argument("quilts", type=PATH, nargs=-1)
@WORK
def scale(tool: Path, quilts: list[Path], work: Path) -> None:
    """Time and memory, against a darker copy that lies a little off."""
    work.mkdir(parents=True, exist_ok=True)
    for quilt in quilts:
        image, later = quilt / "ortho.tif", work / "relit.tif"
        labels = draw_on_corner(tool, quilt, work)
        write_relit(image, later, _LIGHTS["darker"], shift=7)
        one_flight = train_and_map(image, labels, work / "quilt.calluna")
        run = change(image, later, labels, work / "quilt-change")
        click.echo(f"{quilt.name}: {run}, {run.seconds / one_flight:.2f} times one flight")


def draw_on_corner(tool: Path, quilt: Path, work: Path) -> Path:
    """The tool holds the truth in memory, so it gets only a part."""
    with rasterio.open(quilt / "truth.tif") as truth:
        corner = truth.read(window=((0, _CORNER), (0, _CORNER)))
        profile = truth.profile | {"height": corner.shape[1], "width": corner.shape[2]}
        with rasterio.open(work / "truth.tif", "w", **profile) as part:
            part.write(corner)
            part.update_tags(**truth.tags())
    measure(sys.executable, tool, "draw", work, work / "quilt.gpkg", "--per-class", 10)
    return work / "quilt.gpkg"


if __name__ == "__main__":
    main()
