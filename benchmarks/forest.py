"""The usual script: scikit-learn's forest of 100 trees on single pixels, mapped tile by tile."""

from pathlib import Path

import click
import joblib
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import place, read_drawn
from engine.geo.maps.files import Band, write_band
from engine.io.outputs import staging

main = click.Group(help=__doc__)
PATH = click.Path(path_type=Path)


@main.command()
@click.argument("model", type=PATH)
@click.argument("labels", type=PATH)
@click.argument("rasters", nargs=-1, type=PATH)
def fit(model: Path, labels: Path, rasters: list[Path]) -> None:
    from engine.data.layers import LayerSubset

    with open_stack(rasters[0], rasters[1:]) as stack:
        placed, legend = place(read_drawn(labels, "class"), stack.grid, rasters[0])
        pixels = LayerSubset(stack, placed, len(legend)).pixels(50_000, np.random.default_rng(0))
    joblib.dump(
        (RandomForestClassifier(100, n_jobs=-1, random_state=0).fit(*pixels), legend), model
    )


@main.command()
@click.argument("model", type=PATH)
@click.argument("out", type=PATH)
@click.argument("rasters", nargs=-1, type=PATH)
def draw(model: Path, out: Path, rasters: list[Path]) -> None:
    forest, legend = joblib.load(model)
    with (
        open_stack(rasters[0], rasters[1:]) as stack,
        staging() as stage,
        write_band(stage.draft(out), Band.of_classes(legend), stack.grid, stack.grid, {}) as write,
    ):
        for box in stack.grid.box.tiles(256):
            patch, codes = stack.read(box), np.full(box.shape, legend.nodata, legend.dtype)
            if patch.valid.any():
                codes[patch.valid] = np.array(legend.codes)[
                    forest.predict(patch.pixels[:, patch.valid].T)
                ]
            write(box, codes)


if __name__ == "__main__":
    main()
