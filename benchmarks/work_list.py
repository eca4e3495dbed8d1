"""Count how many of a work list's first twenty waypoints lie on their class.

python -m benchmarks.work_list TOOL SITES/hogweed --class hogweed --seed 12 --seed 13
python -m benchmarks.work_list TOOL QUILT --class rosa_rugosa --model MODEL --seed 0
"""

import shutil
from pathlib import Path

import click
import numpy as np

from engine.geo.vectors.features import read_features

from .measure import calluna
from .sites import PATH, Site, site_options

FIRST = 20


def on_class(site: Site, x: np.ndarray, y: np.ndarray, name: str) -> int:
    columns, rows = np.floor(~site.transform @ (x[:FIRST], y[:FIRST])).astype(int)
    truth = np.pad(site.truth, ((0, rows.max()), (0, columns.max())))  # a cell may overhang
    return int((truth[rows, columns] == site.names.index(name) + 1).sum())


@click.command(help=__doc__)
@site_options
@click.option("--class", "name", required=True)
@click.option("--model", type=PATH, help="Default: one from ten labels a class.")
def main(
    tool: Path, folders: list[Path], seeds: list[int], work: Path, name: str, model: Path | None
) -> None:
    for folder in folders:
        for seed in seeds:
            site = Site(folder, tool)
            drawn, counts = site.mapped(work, seed, model) / "map.tif", []
            # Patches finds the scores beside the map, and goes by size without them.
            for path in (drawn, shutil.copy(drawn, work / "alone.tif")):
                calluna("patches", path, "--classes", name, "--out", work / "work.gpkg")
                fields = read_features(work / "work.gpkg").fields
                counts.append(on_class(site, fields["x"], fields["y"], name))
            click.echo(f"{folder.name}, seed {seed}: {counts[0]}, or {counts[1]} by size")


if __name__ == "__main__":
    main()
