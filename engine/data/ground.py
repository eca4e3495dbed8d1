"""Lay several images on one plane, on which the same ground has the same coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from affine import Affine
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..geo.grid import Box, Grid
from ..geo.labels.shapes import Labels

_APART = 2048  # pixels: more than any model's gap
_SAME_STAND = 0.5  # by judgement: the share of the smaller of two labels that the other covers


class Ground:
    """Images near each other share the pixels of the first. Other sites follow on its right."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self.grids = grids
        is_near = [[_is_near(one, other) for other in grids] for one in grids]
        sites = connected_components(np.array(is_near), directed=False)[1]
        self._planes: dict[int, Grid] = {}
        left = 0
        for site in dict.fromkeys(sites.tolist()):
            members = np.flatnonzero(sites == site).tolist()
            first = grids[members[0]]
            box = Box.around(np.array([grids[image].outline_on(first) for image in members]))
            moved = first.transform @ Affine.translation(box.left - left, box.top)
            self._planes |= dict.fromkeys(members, replace(first, transform=moved))
            left += box.shape[1] + _APART

    def from_image(self, image: int, shapes: np.ndarray) -> np.ndarray:
        return _moved(shapes, self.grids[image], self._planes[image])

    def to_image(self, image: int, shapes: np.ndarray) -> np.ndarray:
        return _moved(shapes, self._planes[image], self.grids[image])

    def stands(self, of_images: Sequence[Labels]) -> tuple[Labels, list[Labels]]:
        """One label on the plane for each stand, however many flights have labelled it.

        It also gives each image's labels, with their stand's number as their origin.
        """
        shapes = np.concatenate([self.from_image(i, own.shapes) for i, own in enumerate(of_images)])
        images = np.repeat(np.arange(len(of_images)), list(map(len, of_images)))
        classes = np.concatenate([own.classes for own in of_images])
        pairs = shapely.STRtree(shapes).query(shapes, "intersects")
        pairs = pairs[:, (images[pairs[0]] < images[pairs[1]]) & np.equal(*classes[pairs])]
        overlaps = shapely.area(shapely.intersection(*shapes[pairs]))
        pairs = pairs[:, overlaps > _SAME_STAND * shapely.area(shapes[pairs]).min(axis=0)]
        links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(shapes),) * 2)
        count, stands = connected_components(links, directed=False)
        order = np.argsort(stands, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(stands[order])) + 1)
        independent = np.concatenate([own.independent for own in of_images])
        outlines = [shapely.union_all(shapes[own]) for own in members]
        first_members = np.unique(stands, return_index=True)[1]
        is_independent = np.bincount(stands, ~independent, count) == 0
        whole = Labels(np.array(outlines), classes[first_members], np.arange(count), is_independent)
        numbered = [replace(own, origins=stands[images == i]) for i, own in enumerate(of_images)]
        return whole, numbered

    def part_on(self, image: int, own: Labels, chosen: Labels) -> Labels:
        """What an image's own labels have of some ground that was chosen among the stands."""
        chosen = chosen[np.isin(chosen.origins, own.origins)]
        shapes = self.to_image(image, chosen.shapes)
        theirs, ours = own.tree.query(shapes, "intersects")
        is_same = chosen.origins[theirs] == own.origins[ours]
        own = own[ours[is_same]]
        return own.reshaped(shapely.intersection(own.shapes, shapes[theirs[is_same]]))


def _moved(shapes: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    return shapely.make_valid(target.to_pixels(source.to_world(shapes), source.crs))


def _is_near(one: Grid, other: Grid) -> bool:
    """Plain pictures have no place, so each is a site of its own."""
    outline = other.outline_on(one)
    is_placed = not (one.is_plain or other.is_plain) and outline.is_valid
    return bool(is_placed and outline.distance(one.box.polygon) < _APART)
