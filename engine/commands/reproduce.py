"""The Reproduce task."""

import hashlib
import json
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ..errors import CallunaError, listing
from ..io.outputs import staging
from ..reproduce.datasets import Scene, find_scene
from ..reproduce.experiments import LEFT_OUT, PROTOCOLS, ROWS, Row
from ..reproduce.trials import run_trial, stage_chips, stage_scene, training_job
from ..runtime import progress
from ..runtime.device import find_device
from ..runtime.distributed import DistributedContext
from ..tasks.declare import Result
from ..tasks.training import Reproduce

_SOURCE_NAMES = {"cube": "HSI", "lidar": "LiDAR"}


def run(job: Reproduce) -> Result:
    rows = [row for row in ROWS[job.paper](job.devices) if not job.table or row.table in job.table]
    if not rows:
        tables = dict.fromkeys(row.table for row in ROWS[job.paper](job.devices))
        raise CallunaError(
            f"That paper has no table {listing(job.table)}. Choose from {listing(tables)}."
        )
    context, splits = DistributedContext(find_device(job.device)), job.split or ("paper", "spatial")
    entries: list[Result] = []
    not_run = [LEFT_OUT[job.paper]] if job.paper in LEFT_OUT else []
    for dataset, same_set in groupby(rows, lambda row: row.dataset):
        scene, files = _stage(job, dataset)
        if not files:
            not_run.append(f"{dataset.capitalize()}: its files are not in {job.data.name}.")
            continue
        for row in same_set:
            try:
                row, used = _with_sources_at_hand(row, files)
            except CallunaError as error:
                not_run.append(f"{dataset.capitalize()}, {row.name}: {error}.")
                continue
            entry: Result = {
                "table": row.table,
                "dataset": dataset,
                "name": row.name,
                "published": row.published,
            }
            for split in splits[:1] if row.table == "scaling" else splits:
                try:
                    entry[split] = [
                        _trial(job, row, split, seed, scene, used, context)
                        for seed in range(job.seeds)
                    ]
                except CallunaError as error:
                    not_run.append(
                        f"{dataset.capitalize()}, {row.name}: "
                        f"{str(error).split(' (')[0].rstrip('.')}."
                    )
            if any(split in entry for split in splits):
                entries.append(entry)
    not_run = list(dict.fromkeys(not_run))
    if not entries:
        raise CallunaError(f"Nothing could be run from {job.data}. " + " ".join(not_run))
    text = _tables(job, entries, splits, not_run)
    with staging() as stage:
        stage.draft(job.out / f"{job.paper}.md").write_text(text, encoding="utf-8")
    return {"rows": entries, "not_run": not_run, "summary": text}


def _stage(job: Reproduce, dataset: str) -> tuple[Scene | None, dict[str, Path]]:
    work = job.out / "work"
    if dataset == "vust":
        return None, {"chips": stage_chips(job.data, job.most_chips, work)}
    scene = find_scene(job.data, dataset)
    return scene, stage_scene(scene, work / dataset) if scene else {}


def _with_sources_at_hand(row: Row, files: dict[str, Path]) -> tuple[Row, dict[str, Path]]:
    """Where a source is missing, run on what there is, under a name that says so."""
    if "chips" in files:
        return row, files
    present = [source for source in row.sources if source in files]
    if len(present) < len(row.sources):
        lacking = next(source for source in row.sources if source not in files)
        moot = {"cube": ("sae",), "lidar": ("eae",)}[lacking] == row.options.get("without")
        if not present or moot or row.table in ("modalities", "baselines"):
            raise CallunaError(f"the {_SOURCE_NAMES[lacking]} file is missing")
        row = replace(row, name=f"{row.name} ({_SOURCE_NAMES[present[0]]} alone)", published=None)
    return row, {role: files[role] for role in (*present, "truth")}


def _trial(
    job: Reproduce,
    row: Row,
    split: str,
    seed: int,
    scene: Scene | None,
    files: dict[str, Path],
    context: DistributedContext,
) -> dict[str, float]:
    """Run it, unless this or another table already has."""
    protocol = PROTOCOLS[job.paper][row.dataset]
    training = training_job(job, row, protocol, split, seed, files)
    identity = (str(job.data), training.arguments(), row.baseline, row.table == "scaling")
    record = job.out / "runs" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"
    if not record.exists():
        progress.say(f"{row.dataset.capitalize()}, {row.name}: {split} split, seed {seed}")
        figures = run_trial(training, row, protocol, scene, context)
        with staging() as stage:
            stage.draft(record).write_text(json.dumps({"run": identity, "figures": figures}))
    stored: dict[str, float] = json.loads(record.read_text())["figures"]
    return stored


def _tables(
    job: Reproduce, entries: list[Result], splits: tuple[str, ...], not_run: list[str]
) -> str:
    subset = f", on {job.most_chips:,} chips" if job.most_chips else ""
    lines = [
        f"Overall accuracy / average accuracy / kappa in percent: {job.recipe} recipe, mean of "
        f"{job.seeds} seed(s){subset}."
    ]
    for (dataset, table), rows in groupby(
        entries, lambda entry: (entry["dataset"], entry["table"])
    ):
        titles = {
            "paper": f"Ours, {PROTOCOLS[job.paper][dataset]}",
            "spatial": "Ours, spatial split",
        }
        header = [
            f"{dataset.capitalize()}: {table}",
            "Published overall",
            *(titles[split] for split in splits),
            "Seconds",
        ]
        lines += ["", f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
        for row in rows:
            seconds = mean(
                run["seconds"] for run in next(row[split] for split in splits if split in row)
            )
            published = f"{row['published']:.2f}" if row["published"] else ""
            cells = [row["name"], published, *(_cell(row.get(split)) for split in splits)]
            lines.append(f"| {' | '.join(cells)} | {seconds:.0f} |")
    return (
        "\n".join(
            lines + (["", "Not run:", *(f"- {reason}" for reason in not_run)] if not_run else [])
        )
        + "\n"
    )


def _cell(runs: list[dict[str, Any]] | None) -> str:
    if not runs:
        return ""
    overall, average, kappa = (
        [100 * run[key] for run in runs]
        for key in ("overall_accuracy", "average_accuracy", "kappa")
    )
    deviation = f" ± {stdev(overall):.2f}" if len(runs) > 1 else ""
    return f"{mean(overall):.2f}{deviation} / {mean(average):.2f} / {mean(kappa):.2f}"
