"""The Train task."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

from ..data.chip_files import graph_kind
from ..data.source import Source
from ..evaluation.metrics import describe_headline, weakest_classes
from ..io.outputs import staging
from ..models.card import Card
from ..models.file import save_model
from ..models.registry import model_of
from ..reports.training import write_training_report
from ..runtime.distributed import DistributedContext, distributed_context
from ..runtime.launch import launch, needs_launch
from ..tasks.declare import Result
from ..tasks.training import Train
from ..training.checkpoint import checkpoints_for
from ..training.job import learn_model, open_source

_LEFT_OUT_FIGURES = ("overall_accuracy", "macro_f1")


def run(job: Train) -> Result:
    if job.chips and (kind := graph_kind(job.chips)):
        job = replace(job, model="plantgraphnet" if job.model == "auto" else job.model, graph=kind)
    if needs_launch(job.devices):
        return launch(job, job.devices, job.device)
    with distributed_context(job.device) as context, open_source(job) as source, staging() as stage:
        # Drafted first, so that a folder that cannot be written is found before the work.
        drafts = (stage.draft(job.out), stage.draft(job.report)) if context.is_main else None
        digest = _digest(job, source, context)
        with checkpoints_for(job.out, digest, context, resume=job.resume) as checkpoints:
            model, split = learn_model(job, source, context, checkpoints)
            if drafts is None:
                return {}
            save_model(model, drafts[0])
            write_training_report(drafts[1], job.out.name, model.card, split.outlines, source.names)
    thin = [source.legend.names[k] for k in split.thin_classes]
    return {**_result(job, model.card), "thin_classes": thin, "imagery_files": source.files}


def _digest(job: Train, source: Source, context: DistributedContext) -> str:
    settings = {k: v for k, v in asdict(job).items() if isinstance(v, (str, int, float))}
    for incidental in ("resume", "device", "devices"):
        del settings[incidental]
    facts = (settings, job.without, source.legend, source.sensor, source.digest(), context.size)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _result(job: Train, card: Card) -> Result:
    facts = card.training
    result: dict[str, Any] = {
        "model_file": str(job.out),
        "report": str(job.report),
        "model": model_of(card.network),
        "classes": list(card.legend.names),
        **{key: facts.get(key) for key in ("validation", "forest", "not_validated", "refitted")},
    }
    lines = []
    for part in ("validation", "test"):
        if figures := facts.get(part):
            result[part] = figures
            note = "" if figures["intervals"] else " Too few labels were held out for an interval."
            shown = describe_headline(figures)
            lines.append(f"{part.capitalize()} ({job.split} split): {shown}.{note}")
    intervals = (facts["validation"] or {}).get("intervals") or {}
    result["accuracy_low"], result["accuracy_high"] = intervals.get(
        "overall_accuracy", (None, None)
    )
    if facts["validation"]:
        lines.append(weakest_classes(facts["validation"], card.legend.title_by_name))
    result["left_out"] = facts.get("left_out", [])
    for entry in result["left_out"]:
        shown = entry["figures"] and describe_headline(entry["figures"], _LEFT_OUT_FIGURES)
        lines.append(f"On {entry['image']}, learnt from the others: {shown or 'too few labels'}.")
    if facts["not_validated"]:
        lines.append(f"Not validated: {', '.join(facts['not_validated'])}.")
    result["summary"] = "\n".join([*lines, f"Model:  {job.out}", f"Report: {job.report}"])
    return result
