"""How far a model's confidence and unfamiliarity can be trusted, and what it finds on a quilt."""

from pathlib import Path

import click
import numpy as np
import rasterio
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from engine import api
from engine.evaluation.metrics import calibration_error
from engine.geo.labels.files import place, read_drawn
from engine.geo.maps.files import ClassMap
from engine.geo.vectors.features import write_layer

main = click.Group(help=__doc__)
PATH = click.Path(path_type=Path)


def at_test_cells(data: Path, model: Path, work: Path) -> dict[str, np.ndarray]:
    """The true and mapped class names and both rasters, at each cell of the Vust test stands."""
    test = data / "vust/test.gpkg"
    paths = {name: work / f"{name}.tif" for name in ("out", "confidence", "unfamiliar")}
    api.classify(model_file=model, image=data / "vust/ortho.tif", mask=test, **paths)
    with ClassMap(paths["out"]) as drawn:
        labels, legend = place(read_drawn(test, "class"), drawn.grid, test)
        truth, mapped = labels.paint(drawn.grid.box), drawn.read(drawn.grid.box)
    cells = (truth >= 0) & (mapped >= 0)
    found = {
        "true": np.array(legend.names)[truth[cells]],
        "mapped": np.array(drawn.legend.names)[mapped[cells]],
    }
    for name in ("confidence", "unfamiliar"):
        with rasterio.open(paths[name]) as raster:
            found[name] = raster.read(1)[cells]
    return found


@main.command()
@click.argument("data", type=PATH)
@click.argument("model", type=PATH)
def calibration(data: Path, model: Path) -> None:
    """The expected calibration error of a model's confidence raster on the Vust test stands."""
    cells = at_test_cells(data, model, model.parent)
    error = calibration_error(cells["confidence"], cells["true"] == cells["mapped"])
    click.echo(
        f"Calibration error {error:.3f}; {(cells['unfamiliar'] > 1).mean():.1%} called unfamiliar"
    )


@main.command()
@click.argument("data", type=PATH)
@click.option("--work", default="build/benchmarks", type=PATH)
@click.option("--only", multiple=True, help="A class to leave out. Default: each in turn.")
def unfamiliar(data: Path, work: Path, only: list[str]) -> None:
    """Leave each Vust class out of training, and find it in the test stands by its score."""
    work.mkdir(parents=True, exist_ok=True)
    drawn, labels, model = (
        read_drawn(data / "vust/train.gpkg", "class"),
        work / "nine.gpkg",
        work / "nine.calluna",
    )
    scores = []
    for name in only or sorted(set(drawn.names)):
        kept = drawn.names != name
        labels.unlink(missing_ok=True)
        write_layer(
            labels,
            "labels",
            drawn.shapes[kept],
            {"class": drawn.names[kept]},
            drawn.crs,
            "MultiPolygon",
        )
        api.train(image=data / "vust/ortho.tif", labels=labels, model="fast", out=model)
        cells = at_test_cells(data, model, work)
        scores.append(roc_auc_score(cells["true"] == name, cells["unfamiliar"]))
        flagged = (cells["unfamiliar"][cells["true"] == name] > 1).mean()
        click.echo(f"{name}: AUROC {scores[-1]:.3f}; {flagged:.0%} of it scores above 1")
    click.echo(f"Mean AUROC {np.mean(scores):.3f}")


@main.command()
@click.argument("drawn", type=PATH)
@click.argument("truth", type=PATH)
def patches(drawn: Path, truth: Path) -> None:
    """The recall of a quilt's patches by width: the diameter of the widest circle in each."""
    with rasterio.open(truth) as true_map, rasterio.open(drawn) as own:
        true, size, cell = true_map.read(1), true_map.res[0], round(own.res[0] / true_map.res[0])
        right = own.read(1).repeat(cell, 0).repeat(cell, 1)[: len(true), : true.shape[1]] == true
    found = []
    for code in np.unique(true):
        ids = ndimage.label(true == code)[0]
        for number, box in enumerate(ndimage.find_objects(ids), 1):
            inside = ids[box] == number
            width = 2 * size * ndimage.distance_transform_edt(np.pad(inside, 1)).max()
            found.append((width, inside.sum(), right[box][inside].mean()))
    widths, areas, shares = np.array(found).T
    for low, high in ((0.5, 1), (1, 2), (0.5, 2), (2, np.inf)):
        chosen = (widths >= low) & (widths < high)
        pixels = np.average(shares[chosen], weights=areas[chosen])
        click.echo(
            f"{low} to {high} m: {chosen.sum()} patches, {(shares[chosen] > 0.5).mean():.1%} "
            f"mostly found, {pixels:.1%} of their pixels"
        )


@main.command()
@click.argument("data", type=PATH)
@click.option("--work", default="build/benchmarks", type=PATH)
def height(data: Path, work: Path) -> None:
    """Height from each NEON plot's cloud, against the canopy height that was delivered with it."""
    for cloud in sorted((data / "neon/plots").glob("*_las.las")):
        delivered, out = (
            cloud.with_name(cloud.name.replace("las.las", "chm.tif")),
            work / "height.tif",
        )
        api.height(cloud=cloud, image=delivered, out=out)
        with rasterio.open(out) as ours, rasterio.open(delivered) as theirs:
            errors = (ours.read(1, masked=True) - theirs.read(1, masked=True)).compressed()
        sizes = np.abs(errors)
        click.echo(
            f"{cloud.name}: {len(errors)} cells, bias {errors.mean():+.2f} m, median "
            f"{np.median(sizes):.2f} m, RMSE {np.sqrt((sizes**2).mean()):.2f} m"
        )


if __name__ == "__main__":
    main()
