"""Accuracy and area from a stratified random sample of plots.

These are Stehman's (2014) estimators, which allow a plot's mapped class to differ from its
stratum. Where a plot is one cell of its stratum they are those of Olofsson et al. (2014). A plot
with several classes agrees with the map by the smaller of the two shares of each.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from .metrics import ratio

Z = 1.96  # standard errors on each side of a 95% interval
FEW_PLOTS = 20  # with fewer, Student's t takes its place
_OBSERVER_ERROR = 0.1  # the most spread in a cover that is put down to the eye, and not the map
_MOST_TRUSTED = 0.5  # of a class's area: if more is unchecked, it gets no interval


class Estimate(NamedTuple):
    value: np.ndarray
    margin: np.ndarray  # half the 95% interval; NaN where the sample cannot give one


class Correction(NamedTuple):
    """For each class, as a share of the sampled area. The limits may be NaN."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Shares(NamedTuple):
    """Each class's share of the sampled area."""

    value: np.ndarray
    limits: np.ndarray  # [classes, low and high]; NaN where the sample supports none
    is_unchecked: np.ndarray  # whether it is mostly taken on trust from the map


@dataclass(frozen=True)
class StratifiedSample:
    """A plot's shares sum to 1. Those of a plot off the map are all 0, in both arrays."""

    strata: np.ndarray  # [plots]: indexes into `weights`; each stratum has a plot
    weights: np.ndarray  # [strata]: shares of the area
    mapped: np.ndarray  # [plots, classes]
    true: np.ndarray  # [plots, classes]

    @property
    def plot_weights(self) -> np.ndarray:
        """[plots, 1]: the share of the area that each stands for."""
        return np.asarray((self.weights / np.bincount(self.strata))[self.strata, None])

    def mean(self, values: np.ndarray) -> Estimate:
        """Of values [plots, n] over the whole area."""
        members = np.eye(len(self.weights))[self.strata]
        sizes = members.sum(axis=0)[:, None]
        means = members.T @ values / sizes
        squares = members.T @ (values - means[self.strata]) ** 2
        variances = ratio(squares, (sizes - 1) * sizes)
        freedom = max(len(self.strata) - len(self.weights), 1)
        errors = stdtrit(freedom, 0.975) if len(self.strata) < FEW_PLOTS else Z
        return Estimate(self.weights @ means, errors * np.sqrt(self.weights**2 @ variances))

    def quotient(self, top: np.ndarray, bottom: np.ndarray) -> Estimate:
        below = self.mean(bottom).value
        value = ratio(self.mean(top).value, below)
        return Estimate(value, ratio(self.mean(top - np.nan_to_num(value) * bottom).margin, below))

    @property
    def agreed(self) -> np.ndarray:
        return np.minimum(self.true, self.mapped)

    @property
    def overall(self) -> Estimate:
        return self.quotient(*(one.sum(axis=1, keepdims=True) for one in (self.agreed, self.true)))

    @property
    def users(self) -> Estimate:
        return self.quotient(self.agreed, self.mapped)

    @property
    def producers(self) -> Estimate:
        return self.quotient(self.agreed, self.true)

    def confusion(self, *, by_area: bool) -> np.ndarray:
        """[true, mapped], in plots or in shares of the area.

        What a plot does not agree on is shared out in proportion.
        """
        weights = self.plot_weights if by_area else np.ones((len(self.strata), 1))
        missed, excess = self.true - self.agreed, self.mapped - self.agreed
        excess = np.nan_to_num(ratio(excess, excess.sum(axis=1, keepdims=True)))
        return np.diag((weights * self.agreed).sum(axis=0)) + (weights * missed).T @ excess

    def shares(self, covers: np.ndarray, by_eye: np.ndarray, of_map: np.ndarray | None) -> Shares:
        """The map's shares, corrected. Without them, they come from its `covers` in the plots.

        Those covers differ from `mapped` in a plot of which only the dominant class is compared.
        """
        correction = self.correction(covers if of_map is None else 0)
        value, low, high = np.array(correction) + (0 if of_map is None else of_map)
        bias, value = self.observer_bias(by_eye), value.clip(0, 1)
        # What the map says of a plot beyond its dominant class was not checked, and may be wrong.
        trusted = np.abs(self.mean(covers - self.mapped).value)
        limits = np.column_stack(
            [low - bias.clip(min=0) - trusted, high - bias.clip(max=0) + trusted]
        )
        is_unchecked = trusted > _MOST_TRUSTED * value + np.finfo(np.float32).eps
        limits[is_unchecked] = np.nan
        return Shares(value, limits.clip(0, 1), is_unchecked)

    def correction(self, baseline: np.ndarray | float = 0) -> Correction:
        """The difference estimator: the mean of field minus map, plus that of `baseline`.

        A rare class may hide where no plot fell. So each limit allows for one more plot, which
        differs from the map as far that way as any cover in the sample would.
        """
        value, margin = self.mean(self.true - self.mapped + baseline)
        is_on_map = self.mapped.any(axis=1)
        mapped, weights = self.mapped[is_on_map], self.plot_weights[is_on_map]
        seen = np.concatenate([mapped, self.true[is_on_map]])
        unseen_gain = (weights * (seen.max(axis=0) - mapped)).max(axis=0)
        unseen_loss = (weights * (mapped - seen.min(axis=0))).max(axis=0)
        return Correction(
            value,
            low=value - np.hypot(margin, Z * unseen_loss),
            high=value + np.hypot(margin, Z * unseen_gain),
        )

    def observer_bias(self, by_eye: np.ndarray) -> np.ndarray:
        """How far the covers of these plots may have pushed each class's share, with its sign.

        No cover is judged under 0 or over 100%, so errors that would cancel inflate sparse
        classes. This is the mean of a normal error that is cut off at both ends.
        """
        weights, errors = self.plot_weights[by_eye], (self.true - self.mapped)[by_eye]
        if not errors.any():
            return np.zeros(self.true.shape[1])
        errors = errors - np.average(errors, axis=0, weights=weights[:, 0])
        variances = np.average(errors**2, axis=0, weights=weights[:, 0])
        spread = np.clip(np.sqrt(variances.max()), np.finfo(float).eps, _OBSERVER_ERROR)

        def mean_overshoot(room: np.ndarray) -> np.ndarray:
            density = np.exp(-0.5 * (room / spread) ** 2) / np.sqrt(2 * np.pi)
            return np.asarray(spread * density - room * ndtr(-room / spread))

        covers = self.mapped[by_eye]  # those of the field are already inflated
        is_present = (covers > 0) | (self.true[by_eye] > 0)
        judged = covers + is_present * (mean_overshoot(covers) - mean_overshoot(1 - covers))
        judged /= judged.sum(axis=1, keepdims=True)
        return np.asarray((weights * (judged - covers)).sum(axis=0))
