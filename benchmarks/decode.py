"""Decode a raster on every core and do nothing with it: the least that mapping it can take.

python -m benchmarks.decode image.tif
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import click
import rasterio

from engine.geo.grid import Box, round_up

VALUES_AT_ONCE = 4_000_000


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True))
def main(path: str) -> None:
    with rasterio.open(path) as raster:
        side = math.isqrt(VALUES_AT_ONCE // raster.count)
        rows, columns = (round_up(side, block) for block in raster.block_shapes[0])
        boxes = list(Box(0, 0, *raster.shape).tiles(rows, columns))
    cores = os.cpu_count() or 1

    def decode(first: int) -> None:
        with rasterio.open(path) as raster:
            for box in boxes[first::cores]:
                raster.read(window=box.window)

    with rasterio.Env(GDAL_CACHEMAX=8 * 2**20), ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode, range(cores)))


if __name__ == "__main__":
    main()
