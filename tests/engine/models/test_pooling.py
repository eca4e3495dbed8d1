"""Means and moments over windows."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.models.layers.moments import Moments
from engine.models.layers.pooling import downsample, halved
from engine.models.plantgraphnet.mixtures import with_mixtures

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.sampled_from([1, 2, 4, 8]), st.sampled_from(["uint8", "float32"]))
def test_shrinking_averages_the_valid_pixels_alone(seed, factor, dtype):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(200, 256, (1, 2, 8, 16)).astype(dtype)
    valid = rng.random((1, 1, 8, 16)) < rng.choice([0.3, 1])
    squares = np.ma.array(pixels, mask=np.broadcast_to(~valid, pixels.shape))
    expected = squares.reshape(1, 2, -1, factor, 16 // factor, factor).mean(axis=(3, 5))
    means, cover = downsample(torch.from_numpy(pixels), torch.from_numpy(valid), factor)
    assert means.numpy() == pytest.approx(expected.filled(0), abs=1e-3)
    assert float(cover.mean()) == pytest.approx(valid.mean())


@given(SEEDS)
def test_moments_pooled_in_steps_give_the_weighted_mean_and_std(seed):
    rng = np.random.default_rng(seed)
    values, weight = rng.normal(3, 2, (1, 1, 4, 4)), rng.random((1, 1, 4, 4))
    moments = Moments.of(torch.from_numpy(values), torch.from_numpy(weight))
    mean = np.average(values, weights=weight)
    assert list(map(float, moments.pooled(halved).pooled(halved).statistics())) == pytest.approx(
        [mean, np.average((values - mean) ** 2, weights=weight) ** 0.5]
    )


def test_a_mixed_window_is_mostly_its_own_class_and_has_the_std_of_both():
    classes = np.arange(200) % 2
    pooled, labels = with_mixtures(np.column_stack([classes, np.zeros(200)]), classes, 20, 0.35)
    means, stds = pooled[200:].T
    assert np.abs(means - labels[200:]).max() < 0.35
    assert stds.max() > 0.3
    assert stds == pytest.approx(np.sqrt(means * (1 - means)), abs=1e-6)
