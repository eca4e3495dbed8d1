"""The Suggest task: where a new label would teach the most."""

from functools import partial

import numpy as np

from ..annotation.layer import LAYER, write_labels
from ..annotation.suggestions import suggest
from ..data.layers import LayerSource, LayerSubset, source_of_present_classes
from ..errors import CallunaError
from ..geo.imagery.stack import open_stack
from ..geo.labels.files import place, read_drawn
from ..geo.vectors.features import Features, require_replaceable
from ..io.outputs import staging
from ..mapping.region import choose_region
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.labelling import Suggest
from ..tasks.names import SUGGESTED
from ..training.incremental import IncrementalLearner
from ..training.tiles import Tiles


def run(job: Suggest) -> Result:
    guard = partial(require_replaceable, job.out, LAYER, _holds_labels)
    guard()
    rng = np.random.default_rng(job.seed)
    with open_stack(job.image, job.lidar) as stack:
        drawn = read_drawn(job.labels, job.class_field, job.layer, job.labels_crs)
        labels, legend = place(drawn, stack.grid, stack.main.path)
        LayerSource(stack, labels, legend).require_two_classes(job.labels)
        labels = labels[LayerSubset(stack, labels, len(legend)).on_data()]
        if len(set(labels.classes)) < 2:
            raise CallunaError(
                f"Fewer than two classes of {job.labels} lie where {stack.main.path} has data. "
                "Check its nodata value, or add labels."
            )
        mask = choose_region(stack.grid, 1, None, job.mask, stack.main.path).mask
        learner = IncrementalLearner(stack, job.weights, job.seed)
        with progress.span(0, 0.5):
            learnt = learner.learn(source_of_present_classes(stack, labels, legend))
        with progress.span(0.5, 1):
            places = suggest(learnt, Tiles(learner), job.count, mask, rng)
    squares, likely, second = np.array(places, object).T
    fields = {
        "class": likely,
        "notes": "Or " + second,
        "origin": np.full(len(places), SUGGESTED, object),
    }
    with staging() as stage:
        write_labels(
            stage.draft(job.out, guard),
            stack.grid.crs,
            legend.entries,
            stack.grid.to_world(squares),
            fields,
        )
    return {
        "suggestions": str(job.out),
        "count": len(places),
        "summary": f"{len(places)} places to label, the most useful first: {job.out}",
    }


def _holds_labels(earlier: Features) -> bool:
    origins = earlier.find("origin")
    return origins is None or set(origins) != {SUGGESTED}
