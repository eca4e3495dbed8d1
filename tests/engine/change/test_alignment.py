import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.change.alignment import LEAST_MATCHED_SHARE, align, shifted
from engine.geo.field import Field
from engine.geo.grid import Box
from engine.geo.patch import Patch

SITE = Box(0, 0, 480, 480)


def ground(seed):
    noise = np.random.default_rng(seed).normal(size=(2, *SITE.shape)).astype(np.float32)
    return cv2.GaussianBlur(noise[0], (0, 0), 1.5) + 3 * cv2.GaussianBlur(noise[1], (0, 0), 6)


def reader(values):
    def read(box):
        part = Patch(values[None], np.ones(values.shape, bool)).crop(box)
        return part.pixels, part.valid

    return read


@settings(max_examples=5)
@given(st.integers(-40, 40), st.integers(-40, 40), st.floats(-4, 4))
def test_a_shift_that_varies_over_the_site_is_found_in_any_light(down, across, bend):
    first, (rows, columns) = ground(0), np.indices(SITE.shape, np.float32)
    wanted = np.stack([down + bend * (columns / 240 - 1), np.full(SITE.shape, across)])
    later = cv2.remap(first, columns - across, rows - np.float32(wanted[0]), cv2.INTER_LINEAR)
    found = align(reader(first), reader(0.7 * later + 5), SITE)
    assert np.abs(found.shifts.over(SITE) - wanted)[:, 80:-80, 80:-80].max() < 1.2
    assert np.median(found.remaining) < 0.5


def test_other_ground_does_not_match():
    found = align(reader(ground(0)), reader(ground(1)), SITE)
    assert found.matched_share < LEAST_MATCHED_SHARE / 2


@given(st.integers(0, 99), st.integers(1, 200), st.integers(1, 200))
def test_what_is_read_does_not_depend_on_the_box(seed, top, left):
    shifts = Field(np.random.default_rng(seed).uniform(-9, 9, (2, 3, 4)).astype(np.float32), SITE)
    read, part = reader(ground(0)), Box(top, left, top + 37, left + 53)
    whole = shifted(read, shifts, SITE)[0]
    assert np.array_equal(shifted(read, shifts, part)[0], whole[:, *part.slices])
