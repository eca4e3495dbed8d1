"""The Annotate task."""

from ..annotation.layer import read_legend_table, save_labels
from ..errors import CallunaError, listing
from ..geo.datasets import read_grid
from ..geo.heath import HEATH, Entry
from ..io.tables import split_names
from ..tasks.declare import Result
from ..tasks.labelling import Annotate
from ..tasks.names import class_name


def run(job: Annotate) -> Result:
    entries = read_legend_table(job.legend) if job.legend else []
    entries += [Entry(class_name(name)) for name in split_names(job.classes)]
    if not job.out.exists():
        entries = entries or ([] if job.empty else list(HEATH))
        if not job.image:
            raise CallunaError(f"{job.out} is new, and needs the image for its CRS. Give --image.")
    legend = save_labels(job.out, job.image and read_grid(job.image).crs, entries)
    names = [entry.name for entry in legend]
    return {
        "labels": str(job.out),
        "classes": names,
        "summary": f"{job.out} has {f'the classes {listing(names, 30)}' if names else 'no class'}.",
    }
