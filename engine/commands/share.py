"""The Share task."""

import json

from safetensors import safe_open
from safetensors.numpy import load_file, save

from ..io.outputs import staging
from ..models.card import METADATA_KEY, read_card
from ..tasks.declare import Result
from ..tasks.mapping import Share


def run(job: Share) -> Result:
    read_card(job.model_file)  # refuses a damaged file
    with safe_open(job.model_file, framework="numpy") as file:
        stored = json.loads(file.metadata()[METADATA_KEY])  # in the file's own format
    stored["training"]["footprint"] = None
    stored.pop("known_ground", None)
    with staging() as stage:
        content = save(load_file(job.model_file), {METADATA_KEY: json.dumps(stored)})
        stage.draft(job.out).write_bytes(content)
    return {
        "model_file": str(job.out),
        "summary": f"{job.out} is the same model, without the outlines of its labels and the "
        "place of its site. So it cannot match the light of a later flight there.",
    }
