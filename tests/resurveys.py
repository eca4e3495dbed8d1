"""A small synthetic heath, and later flights of it."""

import cv2
import numpy as np
import rasterio
from affine import Affine
from support import read, write_raster

SHIFT = (7, -5)  # down and across, in pixels


def photo(scene):
    return read(scene.image).transpose(1, 2, 0).astype(np.float32)


def disc(shape, row, column, radius):
    rows, columns = np.indices(shape)
    return np.hypot(rows - row, columns - column) <= radius


def deepest(mask):
    depths = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return np.unravel_index(depths.argmax(), mask.shape)


def pasted(pixels, source, place, radius):
    """With a disc from around `source` at `place`."""
    moved = np.roll(pixels, np.subtract(place, source), (0, 1))
    return np.where(disc(pixels.shape[:2], *place, radius)[..., None], moved, pixels)


def reflown(pixels, gains=(0.8, 0.82, 0.88), shift=SHIFT):
    """In other light, with other noise, and off its place."""
    noise = np.random.default_rng(0).normal(0, 2, pixels.shape)
    moved = cv2.warpAffine(
        pixels,
        np.float32([[1, 0, shift[1]], [0, 1, shift[0]]]),
        pixels.shape[1::-1],
        borderMode=cv2.BORDER_REFLECT,
    )
    return moved * gains + noise


def saved(path, pixels, scene, corner=(0, 0), pixel=1):
    """`corner` is its first row and column, and `pixel` its size, in the scene's pixels."""
    with rasterio.open(scene.image) as image:
        transform = image.transform @ Affine.translation(*corner[::-1]) @ Affine.scale(pixel)
        crs = image.crs
    values = pixels.clip(1, 255).round().astype(np.uint8).transpose(2, 0, 1)
    return write_raster(path, values, crs=crs, transform=transform)
