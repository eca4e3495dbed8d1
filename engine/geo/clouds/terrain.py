"""Continuous surfaces from cells that only some points fell in."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import QhullError
from threadpoolctl import threadpool_limits

from ..imagery.lidar import HOLE_REACH, fill_holes


def fill_pits(tops: np.ndarray) -> np.ndarray:
    """Fill cells that no pulse hit. Wider gaps, such as water or unflown ground, stay NaN."""
    return fill_holes(fill_holes(tops, 1), HOLE_REACH - 1)


def terrain_from(sums: np.ndarray, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The mean of each cell's ground points; elsewhere, triangles between those means."""
    known = counts > 0
    terrain = np.divide(sums, counts, out=np.full(sums.shape, np.nan, np.float32), where=known)
    gaps = wanted & ~known
    if known.any() and gaps.any():
        nearest = terrain[
            tuple(
                ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
            )
        ]
        rim = known & ndimage.binary_dilation(~known)  # only these can be a gap's corners
        try:
            # SciPy calls LAPACK for each triangle, and on a busy machine its threads only wait.
            with threadpool_limits(1, "blas"):
                between = LinearNDInterpolator(np.argwhere(rim), terrain[rim])(np.argwhere(gaps))
        except QhullError:  # fewer than three cells, or all in a line
            between = nearest[gaps]
        terrain[gaps] = np.where(np.isnan(between), nearest[gaps], between)
    return np.where(wanted, terrain, np.nan)
