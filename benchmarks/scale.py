"""Time and memory on a large quilt: mapping it, reporting on it, and training on many labels.

python -m benchmarks.scale QUILT MODEL [--train]
"""

import math
from pathlib import Path

import click
import numpy as np
import rasterio
import shapely

from engine.demo.field_work import write_visits
from engine.geo.grid import Grid
from engine.geo.placement import grid_of
from engine.geo.vectors.features import write_layer

from .measure import calluna


def layer(path: Path, shapes: np.ndarray, classes: np.ndarray, grid: Grid) -> Path:
    path.unlink(missing_ok=True)
    write_layer(path, "features", grid.to_world(shapes), {"class": classes}, grid.crs, "Polygon")
    return path


@click.command(help=__doc__)
@click.argument("quilt", type=click.Path(exists=True, path_type=Path))
@click.argument("model", type=click.Path(exists=True))
@click.option("--train", is_flag=True, help="Train on 100,000 labels, and on two vast ones.")
def main(quilt: Path, model: str, train: bool) -> None:
    image, drawn, out = quilt / "ortho.tif", quilt / "map.tif", quilt / "out.gpkg"
    with rasterio.open(quilt / "truth.tif") as truth:
        grid, side = grid_of(truth), truth.width
        if train:
            codes = truth.read(1, out_shape=(317, 317)).ravel()[:100_000].astype(np.int32)
    if train:
        y, x = (np.indices((317, 317)).reshape(2, -1)[:, :100_000] + 0.5) * side / 317
        small = shapely.box(x - 8, y - 8, x + 8, y + 8)
        halves = shapely.box([0, side // 2], 0, [side // 2, side], side)
        for name, shapes, classes in (
            ("100,000 labels", small, codes),
            ("Two labels over all", halves, np.array([1, 2])),
        ):
            labels = layer(out, shapes, classes, grid)
            run = calluna(
                "train", "--image", image, "--labels", labels, "--out", quilt / "m.calluna"
            )
            click.echo(f"{name}: {run}")
        return
    run = calluna(
        "classify", model, "--image", image, "--out", drawn, "--confidence", quilt / "c.tif"
    )
    click.echo(f"classify: {run}, {side**2 / 1e6 / run.seconds:.1f} Mpx/s")
    seeds = shapely.multipoints(np.random.default_rng(0).uniform(0, side, (200, 2)))
    cells = shapely.intersection(
        shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=grid.box.polygon)),
        grid.box.polygon,
    )
    out.unlink(missing_ok=True)
    run = calluna(
        "cover",
        drawn,
        "--units",
        layer(quilt / "units.gpkg", cells, np.arange(200), grid),
        "--out",
        out,
    )
    names = calluna("info", model).result["classes"]
    worst = max(
        abs(math.fsum(u[f"{name}_m2"] for name in names) / u["area_m2"] - 1)
        for u in run.result["units"]
    )
    click.echo(f"cover of 200 units: {run}; classes sum to each unit's area within {worst:.1e}")
    for chosen in (names[:1], names):
        out.unlink()
        run = calluna(
            "patches",
            drawn,
            "--classes",
            ",".join(chosen),
            "--confidence",
            quilt / "c.tif",
            "--out",
            out,
        )
        click.echo(f"patches of {len(chosen)} class(es): {run}, {run.result['patches']:,} patches")
    finish(quilt, names[0])


def finish(quilt: Path, name: str) -> None:
    """Tidy the map, and report on it with units, check plots and a work list."""
    drawn, tidied, page = quilt / "map.tif", quilt / "tidied.tif", quilt / "report.html"
    run = calluna("tidy", drawn, "--min-area", 0.25, "--out", tidied)
    click.echo(f"tidy: {run}")
    stands = ["--polygons", quilt / "stands.gpkg"]
    run = calluna("tidy", drawn, "--min-area", 0.25, "--out", tidied, *stands)
    click.echo(f"tidy with {run.result['polygon_count']:,} polygons: {run}")
    points, work = quilt / "points.gpkg", quilt / "work.gpkg"
    click.echo(f"sample: {calluna('sample', tidied, '--out', points)}")
    calluna("patches", tidied, "--classes", name, "--most", 50, "--out", work)
    given = {
        "image": quilt / "ortho.tif",
        "units": quilt / "units.gpkg",
        "reference": write_visits(quilt / "visits.csv", points, drawn),
        "patches": work,
    }
    run = calluna("report", tidied, *(f"--{k}={path}" for k, path in given.items()), "--out", page)
    click.echo(f"report: {run}, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
