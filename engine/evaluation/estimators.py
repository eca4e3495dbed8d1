"""Accuracy and area from a stratified random sample.

These are Stehman's (2014) estimators, which allow a point's mapped class to differ from its
stratum, as it can over a plot. Where the two agree they are those of Olofsson et al. (2014).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .metrics import ratio

Z = 1.96  # standard errors on each side of a 95% interval


class Estimate(NamedTuple):
    value: np.ndarray
    margin: np.ndarray  # half the 95% interval; NaN where the sample cannot give one


def allocate(areas: np.ndarray, precision: float, accuracy: float, fewest: int) -> np.ndarray:
    """Points for each stratum: Olofsson's equation 13 shared by area, with a floor for each."""
    total = accuracy * (1 - accuracy) / (precision / Z) ** 2
    shares = np.ceil(math.ceil(total) * areas / areas.sum()).astype(int)
    return np.where(areas > 0, np.maximum(shares, fewest), 0)


@dataclass(frozen=True)
class StratifiedSample:
    strata: np.ndarray  # [points]: indexes into `weights`; each stratum has a point
    weights: np.ndarray  # [strata]: shares of the area
    mapped: np.ndarray  # [points]
    true: np.ndarray  # [points]
    class_count: int

    def mean(self, values: np.ndarray) -> Estimate:
        """Of values [points, n] over the whole area."""
        members = np.eye(len(self.weights))[self.strata]
        sizes = members.sum(axis=0)[:, None]
        means = members.T @ values / sizes
        squares = members.T @ (values - means[self.strata]) ** 2
        # Adding 0 * means gives the divisor the shape of the squares.
        variances = ratio(squares, (sizes - 1) * sizes + 0 * means)
        return Estimate(self.weights @ means, Z * np.sqrt(self.weights**2 @ variances))

    def quotient(self, top: np.ndarray, bottom: np.ndarray) -> Estimate:
        below = self.mean(bottom).value
        value = ratio(self.mean(top).value, below)
        return Estimate(value, ratio(self.mean(top - np.nan_to_num(value) * bottom).margin, below))

    def _is(self, classes: np.ndarray) -> np.ndarray:
        return np.eye(self.class_count)[classes]

    @property
    def shares(self) -> Estimate:
        """Each class's true share of the area."""
        return self.mean(self._is(self.true))

    @property
    def overall(self) -> Estimate:
        return self.mean((self.true == self.mapped)[:, None].astype(float))

    @property
    def users(self) -> Estimate:
        return self.quotient(self._is(self.true) * self._is(self.mapped), self._is(self.mapped))

    @property
    def producers(self) -> Estimate:
        return self.quotient(self._is(self.true) * self._is(self.mapped), self._is(self.true))

    def confusion(self, *, by_area: bool) -> np.ndarray:
        """[true, mapped], in points or in shares of the area."""
        weights = (self.weights / np.bincount(self.strata))[self.strata, None] if by_area else 1
        matrix = self._is(self.true).T @ (self._is(self.mapped) * weights)
        return matrix if by_area else matrix.astype(int)
