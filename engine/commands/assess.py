"""The Assess task."""

from pathlib import Path

from ..evaluation.metrics import describe_headline, weakest_classes
from ..geo.legend import Legend
from ..io.outputs import staging
from ..monitoring.assessment import assess
from ..tasks.declare import Result
from ..tasks.monitoring import Assess


def run(job: Assess) -> Result:
    result, legend = assess(job)
    titles = legend.title_by_name
    lines = [f"{describe_headline(result)}.", weakest_classes(result, titles), result["basis"]]
    for area in result.get("areas", ()):
        interval = (
            " ({:,.0f} to {:,.0f})".format(*area["interval_m2"]) if area["interval_m2"] else ""
        )
        title = titles.get(area["name"], area["name"])
        lines.append(f"  {title}: {area['estimated_m2']:,.0f} square metres{interval}")
    if job.out:
        _write_report(job.out, job, legend, result)
        result["report"] = str(job.out)
        lines.append(f"Report: {job.out}")
    return {**result, "summary": "\n".join(lines)}


def _write_report(out: Path, job: Assess, legend: Legend, result: Result) -> None:
    from ..reports.page import write_page  # matplotlib is slow to load

    with staging() as stage:
        write_page(
            stage.draft(out),
            "assessment.html",
            legend,
            title=f"Accuracy of {job.map.name}",
            reference=job.reference.name,
            result=result,
        )
