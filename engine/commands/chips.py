"""The Chips task."""

from ..data.chip_export import cut_chips
from ..data.chip_files import INDEX
from ..io.outputs import staging
from ..tasks.declare import Result
from ..tasks.preparing import Chips


def run(job: Chips) -> Result:
    with staging() as stage:
        count = cut_chips(job, stage.draft_folder(job.out))
    return {
        "folder": str(job.out),
        "chips": count,
        "summary": f"{count:,} chips, listed in {job.out / INDEX}",
    }
