"""Open the imagery and the labels of a training job: one image, or several flights and sites."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import CallunaError, listing
from ..geo.imagery.conform import conform, is_same_size
from ..geo.imagery.grouping import separate_images, separate_layers
from ..geo.imagery.joining import File, Joined
from ..geo.imagery.known_ground import KnownGround
from ..geo.imagery.relighting import describe_light, match_light
from ..geo.imagery.stack import Stack, open_stack
from ..geo.labels.files import Drawn, legend_of, place, read_drawn, to_pixel_areas
from ..geo.labels.points import with_gps_error
from ..geo.labels.shapes import Labels
from ..geo.legend import Legend
from ..runtime import progress
from ..tasks.limits import MAX_IMAGES
from ..tasks.reading import Overrides
from ..tasks.training import Train
from .joined import JoinedSource
from .layers import LayerSource, LayerSubset, layer_source


@contextmanager
def open_layers(job: Train) -> Iterator[tuple[LayerSource, list[Drawn]]]:
    """The source, and what each label file holds."""
    images, lidar = separate_images(job.image, len(job.labels)), separate_layers(job.lidar)
    _require_matching_counts(job, len(images))
    drawn = [read_drawn(path, job.class_field, job.layer, job.labels_crs) for path in job.labels]
    overrides = Overrides.of(job)
    if len(images) < 2:
        with open_stack(next(iter(images), None), lidar, overrides) as stack:
            yield layer_source(stack, drawn[0], job.point_error), drawn
        return
    files = list(map(File.read, images))
    sizes = np.array([max(file.grid.pixel_metres or [0]) for file in files])
    # The coarsest sets the model's pixel, as the others can be reduced to it.
    coarsest = int(np.argmax([is_same_size(size / (sizes.max() or 1)) for size in sizes]))
    order = sorted(range(len(images)), key=lambda index: index != coarsest)
    with ExitStack() as opened:
        stacks: list[Stack] = []
        for index in order:
            own = (images[index], _layers_on(files[index], lidar), overrides)
            as_first = stacks and partial(conform, trained=stacks[0].sensor, overrides=overrides)
            stacks.append(opened.enter_context(open_stack(*own, as_first or None)))
        of_images = [drawn[index if len(drawn) > 1 else 0] for index in order]
        yield _joined_source(stacks, of_images, job.point_error), drawn


def _require_matching_counts(job: Train, images: int) -> None:
    if len(job.labels) not in (1, images):
        raise CallunaError(
            f"There are {len(job.labels)} label files for {max(1, images)} image(s). Give --labels "
            "once for all images, or once for each, in the same order."
        )
    if images > MAX_IMAGES:
        raise CallunaError(
            f"The files make {images} separate images; the limit is {MAX_IMAGES}. Join those of "
            "one flight first (Raster > Miscellaneous > Build Virtual Raster, or gdalbuildvrt)."
        )


def _layers_on(image: File, lidar: Sequence[Path | Joined]) -> list[Path | Joined]:
    """Those that cover the image best, as a neighbouring site's may reach into it."""
    box = image.grid.box.polygon
    covers = [File.read(layer).outline_on(image.grid).intersection(box).area for layer in lidar]
    if lidar and not any(covers):
        raise CallunaError(
            f"No LiDAR layer overlaps {image.path}. Give the same kinds of layers for every image."
        )
    return [layer for layer, cover in zip(lidar, covers, strict=True) if cover > max(covers) / 2]


def _joined_source(
    stacks: Sequence[Stack], drawn: Sequence[Drawn], point_error: float | None
) -> LayerSource:
    placed, remarks = [], []
    used: dict[Path, set[int]] = {own.path: set() for own in drawn}
    for stack, own in zip(stacks, drawn, strict=True):
        usable = np.flatnonzero(own.usable)
        near = np.unique(usable[to_pixel_areas(own.shapes[usable], own.crs, stack.grid)[1]])
        labels, legend, remark = place_on_data(stack, own.select(near), point_error)
        if len(labels):
            placed.append((stack, labels, legend))
            remarks.append(remark)
            used[own.path] |= set(near[labels.origins].tolist())
        else:
            progress.warn(f"No label of {own.path} lies on {stack.main.path}, so it is left out.")
    files = list({own.path: own for own in drawn}.values())
    for own in files:
        if unused := len(own.names) - len(used[own.path]):
            progress.warn(
                f"{unused} features of {own.path} have no shape or class, or lie on no image's "
                "data, and are left out."
            )
    if not placed:
        raise CallunaError(
            f"No label of {listing([own.path for own in files])} lies on an image. Check the CRSs."
        )
    names = [name for own in files for name in own.names[sorted(used[own.path])]]
    whole = legend_of(names, files)
    parts = [(stack, in_legend(labels, legend, whole)) for stack, labels, legend in placed]
    return JoinedSource(parts, whole, _in_one_light([stack for stack, _ in parts]), max(remarks))


def _in_one_light(stacks: Sequence[Stack]) -> list[KnownGround]:
    """A later flight is learnt in the first one's light, which is how it will be mapped."""
    known: list[KnownGround] = []
    for stack in stacks:
        if (found := match_light(stack, known)) and found.light:
            progress.say(
                f"{stack.main.path} is {describe_light(found.ratios)} on the same ground, so its "
                "light was matched to the other flight's."
            )
        known += filter(None, [KnownGround.of(stack)])
    return known


def in_legend(labels: Labels, own: Legend, whole: Legend) -> Labels:
    """With their classes as indexes into another legend, which has all that they use."""
    return replace(labels, classes=own.indexes_in(whole)[labels.classes])


def place_on_data(
    stack: Stack, drawn: Drawn, point_error: float | None
) -> tuple[Labels, Legend, str]:
    """The labels that lie on data, their legend, and a remark on the GPS error."""
    if not len(drawn.names):
        return Labels.of(drawn.shapes), Legend((), (), ()), ""
    labels, legend = place(drawn, stack.grid, stack.main.path)
    labels, remark = with_gps_error(labels, drawn, stack.grid, point_error)
    return labels[LayerSubset(stack, labels, len(legend)).on_data()], legend, remark
