"""Map many orthophoto tiles in parts: on one single-core rank, on two, and after a kill.

python -m benchmarks.parts QUILT/ortho.tif MODEL

The tiles are cut from the image, and repeated to fill a mosaic.
"""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
import psutil
import rasterio
from affine import Affine

from engine.geo.grid import Box

from .measure import measure
from .sites import PATH

_ACROSS = 20


def write_tiles(image: Path, folder: Path, count: int, side: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    tiles = [folder / f"{number}.tif" for number in range(count)]
    with rasterio.open(image) as whole:
        boxes = [box for box in Box(0, 0, *whole.shape).tiles(side) if box.shape == (side, side)]
        for number, tile in enumerate(tiles):
            if tile.exists():
                continue
            if number < len(boxes):
                with rasterio.open(
                    tile, "w", **whole.profile | {"width": side, "height": side}
                ) as out:
                    out.write(whole.read(window=boxes[number].window))
            else:
                shutil.copy(tiles[number % len(boxes)], tile)
            row, column = divmod(number, _ACROSS)
            with rasterio.open(tile, "r+") as out:
                out.transform = whole.transform @ Affine.translation(column * side, row * side)
    return tiles


def command(ranks: int, model: Path, tiles: list[Path], out: Path) -> list[str]:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:ranks]))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    classify = ["classify", str(model), *(f"--image={tile}" for tile in tiles), f"--out={out}"]
    on_cores = ["env", "OMP_NUM_THREADS=1", "taskset", "--cpu-list", cores]
    return [*on_cores, *torchrun, f"--nproc-per-node={ranks}", "-m", "--", "engine", *classify]


def kill_after(seconds: float, job: list[str]) -> None:
    with subprocess.Popen(job, stderr=subprocess.DEVNULL) as run:
        time.sleep(seconds)
        for process in [*psutil.Process(run.pid).children(recursive=True), run]:
            process.kill()


@click.command(help=__doc__)
@click.argument("image", type=PATH)
@click.argument("model", type=PATH)
@click.option("--tiles", "count", default=200)
@click.option("--side", default=2000, help="Of a tile, in pixels.")
@click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path))
def main(image: Path, model: Path, count: int, side: int, work: Path) -> None:
    tiles = write_tiles(image, work / f"tiles-{side}", count, side)
    shutil.rmtree(folder := work / "parts", ignore_errors=True)
    outs = [folder / f"{name}.vrt" for name in ("one", "two", "killed")]
    one, two = (measure(*command(ranks, model, tiles, outs[ranks - 1])) for ranks in (1, 2))
    click.echo(f"One rank: {one}. Two: {two}, {one.seconds / two.seconds:.2f} times as fast.")

    job, moment = command(2, model, tiles, outs[2]), random.uniform(0.2, 0.8) * two.seconds
    kill_after(moment, job)
    parts = outs[2].with_suffix(".parts")
    finished = {path: path.stat().st_mtime_ns for path in parts.glob("*.json")}
    begun = len(list(parts.glob(".*.json.*.partial")))
    again = measure(*job)
    redone = sum(path.stat().st_mtime_ns != made for path, made in finished.items())
    click.echo(
        f"Killed after {moment:.0f} s, with {len(finished)} of {len(list(parts.glob('*.json')))} "
        f"parts finished and {begun} begun. The rerun took {again}, and redid {redone} "
        "finished ones."
    )
    maps = []
    for out in outs:
        with rasterio.open(out) as drawn:
            maps.append(drawn.read(1))
    differing = [int(np.sum(one != maps[0])) for one in maps[1:]]
    click.echo(f"Cells that differ from one rank's: {differing}")


if __name__ == "__main__":
    main()
