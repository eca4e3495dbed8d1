"""Find a stand with the model that the labels so far give.

The constants were chosen on seeds 0 to 2 and 6 of `benchmarks.outline`.
"""

import cv2
import numpy as np
import shapely
import torch
from scipy import ndimage

from ..geo.patch import window_at
from ..mapping.kept import KeptTile
from ..models.layers.discriminant import principal_axes
from ..models.layers.pooling import resized
from ..models.layers.scaling import mean_and_gain
from ..training.incremental import Learnt
from .growing import Colours
from .surroundings import Surroundings

_SEED_SHARE, _LAG_SHARE = 1 / 12, 1 / 7  # of the reach
_COMPONENTS, _TRUNK_STAGES = 16, 2
_SAMPLED_CELLS = 4000  # for the principal components
_CLICKED_ODDS = 3.0  # the least log odds of the ground under a click, which the user vouches for
_VOUCHED_UNLIKENESS = 2.0  # that boost fades over this
_EDGE_SHARE = 0.3  # of the log odds at the click: a stand ends where they have fallen to this
_NEUTRAL_UNLIKENESS, _LEAST_UNLIKENESS = 3.0, 0.3
_ODDS_PER_LOG_TOLERANCE = 3.0
# A model gives a class that it has never seen to one of its own, and is sure of it. So ground of
# a very different colour is left out, the more strictly the fewer classes there are.
_COLOUR_LIMIT_PER_CLASS = 3.0
_FILLED_HOLE_SHARE = 0.1  # of the stand


class Scored(Surroundings):
    @torch.inference_mode()
    def __init__(self, learnt: Learnt, wanted: int, point: shapely.Point, reach: int) -> None:
        """`wanted` is the index of the stand's class. The point must lie on data."""
        predictor, source = learnt.predictor, learnt.source
        window = window_at(int(point.y), int(point.x), 2 * reach + 1)
        kept = KeptTile.read(predictor, source.stack, window)
        if kept is None:
            raise ValueError("There is no data at the point.")
        super().__init__(point, reach, kept.cells.in_pixels(predictor.layout.cell), kept.valid)
        logits = kept.score(predictor).scores.logits[0]
        others = logits[torch.arange(len(logits)) != wanted]
        self.odds = (logits[wanted] - others.logsumexp(dim=0)).cpu().numpy()
        textured = source.sensor.shows_texture
        layers = kept.features.trunk[:_TRUNK_STAGES] if textured else kept.features.local
        joined = torch.cat([resized(own.float(), layers[0]) for own in layers], dim=1)
        self.features = self._components(kept.core(joined)[0].movedim(0, -1).cpu().numpy())
        colours = Colours(source.stack, point, reach)
        unlike = colours.unlikeness(colours.features[colours.disc(_SEED_SHARE)].mean(axis=0))
        limit = _COLOUR_LIMIT_PER_CLASS * len(source.legend)
        self.colour_difference = self.resampled(unlike, colours) / limit

    def _components(self, layers: np.ndarray) -> np.ndarray:
        """A few smoothed principal components of [rows, columns, n], on the map's cells."""
        valid = cv2.resize(self.valid.view(np.uint8), layers.shape[1::-1]) > 0
        sample = layers[valid] if valid.sum() > 1 else layers.reshape(-1, layers.shape[-1])
        sample = sample[:: len(sample) // _SAMPLED_CELLS + 1]
        gain = mean_and_gain(sample)[1].astype(np.float32)
        axes = principal_axes(sample * gain)[:_COMPONENTS] * gain
        if not len(axes):  # all of it has one colour
            return np.zeros((*self.valid.shape, 1), np.float32)
        smooth = cv2.GaussianBlur(cv2.resize(layers @ axes.T, self.valid.shape[::-1]), (0, 0), 1)
        smooth = smooth.reshape(*self.valid.shape, -1)
        lag = max(2, round(_LAG_SHARE * self.reach / self.cell))
        steps = (smooth[lag:] - smooth[:-lag], smooth[:, lag:] - smooth[:, :-lag])
        squares = np.concatenate([np.square(step).mean(axis=-1).ravel() for step in steps])
        moving = squares[squares > 0]
        typical = np.median(moving) if squares.any() else 1
        return smooth / np.sqrt(typical)

    def stand(self, tolerance: float, free: np.ndarray) -> np.ndarray:
        """The ground that the model gives the class, leaning to what looks like the point.

        The likeness also finds a stand that the model has wrong.
        """
        seed = self.disc(_SEED_SHARE)
        unlikeness = self.unlikeness(self.features[seed].mean(axis=0))
        at_click = float(np.median(self.odds[seed]))
        vouched = max(0, _CLICKED_ODDS - at_click) * np.exp(-unlikeness / _VOUCHED_UNLIKENESS)
        likeness = np.log(_NEUTRAL_UNLIKENESS / (unlikeness + _LEAST_UNLIKENESS))
        least = _EDGE_SHARE * max(0, at_click) - _ODDS_PER_LOG_TOLERANCE * np.log(tolerance)
        free = free & (self.colour_difference < tolerance)
        inside = self.connected(free & (self.odds + vouched + likeness > least))
        holes = ndimage.label(ndimage.binary_fill_holes(inside) & ~inside)[0]
        is_small = np.bincount(holes.ravel()) < _FILLED_HOLE_SHARE * inside.sum()
        return inside | ((holes > 0) & is_small[holes])
