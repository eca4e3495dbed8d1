"""The Check labels task."""

from collections import Counter
from functools import partial

import numpy as np
import shapely

from ..annotation.problems import KINDS, find_problems
from ..geo.colours import distinct_colours
from ..geo.heath import Entry
from ..geo.imagery.stack import open_stack
from ..geo.labels.files import read_drawn
from ..geo.vectors.features import require_replaceable, write_layer
from ..geo.vectors.styles import Style
from ..io.outputs import staging
from ..tasks.declare import Result
from ..tasks.labelling import CheckLabels
from ..training.incremental import IncrementalLearner


def run(job: CheckLabels) -> Result:
    guard = partial(require_replaceable, job.out, "problems")
    guard()
    drawn = read_drawn(job.labels, job.class_field, job.layer, job.labels_crs)
    with open_stack(job.image, job.lidar) as stack:
        problems, apart = find_problems(drawn, IncrementalLearner(stack, job.weights, job.seed))
    indexes = np.array([problem.position for problem in problems], int)
    places = np.array([problem.place for problem in problems], object)
    fields = {
        "problem": np.array([problem.kind for problem in problems], object),
        "feature": drawn.ids[indexes].astype(np.int64),
        "class": drawn.names[indexes],
        "message": np.array(
            [f"Feature {drawn.ids[p.position]} {p.text}" for p in problems], object
        ),
        "fix": np.array([p.fix.text if p.fix else "" for p in problems], object),
    }
    with staging() as stage:
        draft = stage.draft(job.out, guard)
        write_layer(
            draft,
            "problems",
            shapely.point_on_surface(shapely.make_valid(places)),
            fields,
            stack.grid.crs,
            "Point",
        )
        colours = distinct_colours(KINDS)
        kinds = [Entry(kind, colour=colours[kind]) for kind in KINDS]
        Style("marker", "problem", kinds, 4).save(draft, "problems")
    counts = Counter(problem.kind for problem in problems)
    found = ", ".join(f"{kind}: {count}" for kind, count in counts.items()) or "none"
    lines = list(fields["message"][:20])
    if apart:
        lines.append(f"Labels count as separate stands where they lie over {apart} apart.")
    return {
        "layer": str(job.out),
        "counts": dict(counts),
        "problems": [
            dict(zip(fields, row, strict=True))
            for row in zip(*(c.tolist() for c in fields.values()), strict=True)
        ],
        "summary": "\n".join([*lines, f"Problems: {found}. See {job.out}"]),
    }
