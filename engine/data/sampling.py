"""Choose the pixels that training windows are centred on."""

from typing import NamedTuple

import numpy as np
import shapely

from ..geo.grid import Box
from ..geo.labels.shapes import Labels

# Set by hand, to lean towards small classes and shapes without drowning the large ones.
_EVEN_SHARE = 0.25  # of the windows, which all classes get equally
_AREA_POWER = 0.75
# In lattice points. These only bound cost.
_TILE = 512
_LEAST_TESTED_TILE = 64  # a narrower tile is not first tested for touching the shape


class Centres(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    owners: np.ndarray  # the index of the shape that each lies in


def class_quotas(amounts: np.ndarray, total: int) -> np.ndarray:
    """Share windows by the root of each class's size, so that small classes are seen enough."""
    roots = np.sqrt(amounts)
    by_size = (1 - _EVEN_SHARE) * roots / roots.sum()
    evenly = _EVEN_SHARE * (amounts > 0) / np.count_nonzero(amounts)
    return total * (by_size + evenly)


def shape_weights(labels: Labels) -> np.ndarray:
    """Small shapes get more than their share by area."""
    return shapely.area(labels.shapes) ** _AREA_POWER


def scatter(labels: Labels, quotas: np.ndarray, rng: np.random.Generator) -> Centres:
    """Random pixels, `quotas[k]` of class k."""
    weights = shape_weights(labels)
    chosen = [np.empty(0, int)]
    for k in np.unique(labels.classes):
        members = np.flatnonzero(labels.classes == k)
        chosen.append(members[_systematic_sample(weights[members], int(np.ceil(quotas[k])), rng)])
    return within(labels, np.concatenate(chosen), rng)


def within(labels: Labels, owners: np.ndarray, rng: np.random.Generator) -> Centres:
    """A random pixel in each of these shapes."""
    return pixels_at(labels, owners, rng.random((len(owners), 3)))


def pixels_at(labels: Labels, owners: np.ndarray, fractions: np.ndarray) -> Centres:
    """A pixel in each of these shapes. Even `fractions` [n, 3] cover a shape evenly."""
    if not len(owners):
        return Centres(owners, owners, owners)
    along, first, second = fractions.T
    used, which = np.unique(owners, return_inverse=True)
    triangles, parents = shapely.get_parts(
        shapely.constrained_delaunay_triangles(labels.shapes[used]), return_index=True
    )
    running = np.cumsum(shapely.area(triangles))
    ends = running[np.searchsorted(parents, np.arange(len(used)), side="right") - 1]
    starts = np.append(0, ends[:-1])
    picks = np.searchsorted(running, starts[which] + along * (ends - starts)[which])
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[picks, :3]
    low, high = np.minimum(first, second), np.maximum(first, second)
    spots = np.einsum("cn,ncd->nd", np.stack([low, high - low, 1 - high]), corners)
    columns, rows = np.floor(spots).astype(int).T
    return Centres(rows, columns, owners)


def _systematic_sample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Pick by weight at even steps, so that no shape is missed or favoured by chance."""
    running = np.cumsum(weights) / weights.sum()
    picks = np.searchsorted(running, (np.arange(count) + rng.random()) / max(count, 1))
    return np.minimum(picks, len(weights) - 1)


def lattice(labels: Labels, step: int) -> Centres:
    """Every `step`th pixel inside the labels, and one for each shape that those miss."""
    found = [np.empty((0, 3), int)]
    for index, shape in enumerate(labels.shapes):
        count = len(found)
        # In tiles, as a long thin shape has a vast box around it.
        for tile in Box.around(shape).in_cells(step).tiles(_TILE):
            if min(tile.shape) < _LEAST_TESTED_TILE or shape.intersects(
                tile.in_pixels(step).polygon
            ):
                rows, columns = np.mgrid[tile.slices] * step + step // 2
                inside = shapely.intersects_xy(shape, columns + 0.5, rows + 0.5)
                if inside.any():
                    found.append(
                        np.column_stack(
                            [rows[inside], columns[inside], np.full(inside.sum(), index)]
                        )
                    )
        if len(found) == count:
            column, row = shapely.get_coordinates(shape.point_on_surface()).astype(int)[0]
            found.append(np.array([[row, column, index]]))
    return distinct(Centres(*np.concatenate(found).T))


def middles(labels: Labels) -> Centres:
    """One pixel well inside each shape."""
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(labels.shapes)).astype(int).T
    return Centres(rows, columns, np.arange(len(labels)))


def distinct(centres: Centres) -> Centres:
    _, first = np.unique(np.stack(centres[:2]), axis=1, return_index=True)
    return Centres(*(column[np.sort(first)] for column in centres))
