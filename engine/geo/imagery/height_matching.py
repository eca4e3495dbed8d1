"""Make LiDAR layers read as a model's training layers did, or say why they cannot."""

from collections.abc import Sequence

import numpy as np

from ...errors import CallunaError
from ...runtime import progress
from ..sensor import Sensor
from .lidar import METRES_PER_UNIT, Lidar

_FEET = 1 / METRES_PER_UNIT["ft"]
# Another site can have taller plants. It is taken for another unit only if its heights are the
# model's times that unit, within these factors. Lower plants are common, so that test is tighter.
_LIKE_FEET, _LIKE_METRES = 1.35, 1.1
_ABOVE_ANY_SITE = 20  # times the model's heights, and above the tallest tree too
_TALLEST_TREE_METRES = 120
_RARE_MEDIAN_METRES = 30  # by judgement: few stands are this tall, but many are in feet


def match_heights(layers: Sequence[Lidar], trained: Sensor) -> None:
    channel = 0
    for layer in layers:
        if not trained.lidar_levels and layer.given_unit is None:
            layer.convert_from("m")  # a model of format 1 learnt its files' own numbers
        relative = []
        for band in range(layer.raster.count):
            relative.append(_takes_ground_off(layer, band, trained, channel))
            if layer.given_unit is None:
                _require_same_unit(layer, band, trained, channel, relative=relative[-1])
            channel += 1
        layer.relative = relative


def _takes_ground_off(layer: Lidar, band: int, trained: Sensor, channel: int) -> bool:
    if trained.lidar_relative[channel]:
        return True  # whatever the layer holds, as the model never saw a wide stand's height
    why_surface, top = layer.why_surface(band), trained.lidar_top[channel]
    if not (why_surface or layer.is_declared(band)) and layer.reliefs[band].lowest > top:
        why_surface = f"it starts at {layer.reliefs[band].lowest:.3g}"
    if not why_surface:
        return False
    path = layer.raster.path
    if layer.given_kind or (trained.lidar_open and trained.lidar_open[channel]):
        progress.say(
            f"{path} is a surface model ({why_surface}), so its local ground is taken off."
        )
        return True
    raise CallunaError(
        f"The model learnt from heights above ground, up to {top:.3g} m, but {path} looks like "
        f"elevations: {why_surface}. If it is a canopy height, it may be in feet. Give one in "
        "metres, or say what the layer is with --lidar-kind or --lidar-unit."
    )


def _require_same_unit(
    layer: Lidar, band: int, trained: Sensor, channel: int, *, relative: bool
) -> None:
    relief = layer.reliefs[band]
    found = np.array(relief.levels_above_ground if relative else relief.levels)
    if trained.lidar_levels:
        learnt = np.array(trained.lidar_levels[2 * channel : 2 * channel + 2])
    elif not relative:  # format 1 has only the greatest value
        found, learnt = np.array([layer.tops[band]]), np.array([trained.lidar_top[channel]])
    else:
        return
    if min(*found, *learnt) <= 0:
        return
    ratios = found / learnt
    is_tiny_unit = ratios.min() > _ABOVE_ANY_SITE and found[-1] > _TALLEST_TREE_METRES
    is_in_doubt = not (layer.declared_unit and trained.lidar_levels)
    is_like_feet = np.abs(np.log(ratios / _FEET)).max() < np.log(_LIKE_FEET)
    # A low plot in feet is less than 3.3 times as tall as the model's site, yet overtops it.
    is_above_all = not relative and found[0] > learnt[-1] and found[-1] > trained.lidar_top[channel]
    fits_as_feet = ratios[-1] < _FEET and not layer.why_surface(band)
    is_too_tall = len(found) > 1 and is_above_all and found[0] > _RARE_MEDIAN_METRES
    if is_in_doubt and is_tiny_unit:
        suspicion = "it may be in centimetres or millimetres"
    elif is_in_doubt and (is_like_feet or (is_too_tall and fits_as_feet)):
        suspicion = "it may be in feet"
    elif len(ratios) > 1 and np.abs(np.log(ratios * _FEET)).max() < np.log(_LIKE_METRES):
        suspicion = "the model may have learnt feet, and would need training with --lidar-unit ft"
    else:
        if is_in_doubt and is_above_all and fits_as_feet:
            progress.warn(
                f"The heights in {layer.raster.path} reach {found[-1]:.3g}, above any that the "
                "model learnt from. If they are in feet, say so with --lidar-unit."
            )
        return
    raise CallunaError(
        f"The heights in {layer.raster.path} reach {found[-1]:.3g}, where the model's reached "
        f"{learnt[-1]:.3g}: {suspicion}. State the layer's unit as --lidar-unit, with m to take "
        "it as it is, and give the LiDAR layers in the same order as in training."
    )
