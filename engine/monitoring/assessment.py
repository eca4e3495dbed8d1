"""Assess a map against any kind of reference: check points, polygons or a raster."""

from pathlib import Path

from ..errors import CallunaError
from ..evaluation.comparison import Comparison, compare_drawn, compare_raster
from ..evaluation.metrics import summarise
from ..evaluation.reference import NOTABLE_SEEN_SHARE
from ..geo.labels.files import as_drawn, is_raster
from ..geo.legend import Legend
from ..geo.maps.class_rasters import ClassRaster, small_block_cache
from ..geo.maps.files import ClassMap
from ..geo.vectors.features import read_features
from ..runtime import progress
from ..tasks.declare import Result
from ..tasks.monitoring import Assess
from ..tasks.names import CLASS_FIELD
from .check_points import assess_points
from .returned_points import holds_check_points, read_returned


def assess(job: Assess) -> tuple[Result, Legend]:
    assess_against = _assess_raster if is_raster(job.reference) else _assess_features
    result, mapped = assess_against(job)
    result["notes"] = mapped.notes + result["notes"]
    if mapped.is_from_calluna and result["seen_in_training"] is None:
        result["notes"].append(
            "The map does not say where its model was trained, as after sharing or training on "
            "chips. So it is not known whether the reference lies elsewhere."
        )
    for note in result["notes"]:
        progress.warn(note)
    return result, mapped.legend


def _assess_features(job: Assess) -> tuple[Result, ClassMap]:
    if job.unlabelled:
        raise CallunaError(
            f"{job.reference} is not a raster, so it has no codes to leave out. Drop --unlabelled, "
            "and filter the layer instead."
        )
    field = job.class_field or CLASS_FIELD
    features = read_features(job.reference, field, job.layer, job.labels_crs)
    with ClassMap(job.map, job.unclassified) as mapped:
        if holds_check_points(features):
            return assess_points(read_returned(features, job.class_field, mapped), mapped), mapped
        comparison = compare_drawn(as_drawn(features, field), mapped)
    _require_zero_settled(comparison, mapped, job.reference)
    return _plain_figures(comparison, job), mapped


def _assess_raster(job: Assess, *, zero_is_class: bool = True) -> tuple[Result, ClassMap]:
    with (
        small_block_cache(),
        ClassMap(job.map, job.unclassified, zero_is_class=zero_is_class) as mapped,
        ClassRaster(
            job.reference,
            job.unlabelled,
            zero_is_class=mapped.index_of("0") is not None,
            flag="--unlabelled",
        ) as reference,
    ):
        comparison = compare_raster(reference, mapped)
    _require_zero_settled(comparison, mapped, job.reference, reference.zero_is_assumed)
    if mapped.zero_is_assumed and reference.zero_is_assumed:
        # Both have 0 on exactly the same ground. No classifier is that good: it is their border.
        return _assess_raster(job, zero_is_class=False)
    result = _plain_figures(comparison, job)
    result["basis"] += " A raster's pixels are not independent, so there are no intervals."
    return result, mapped


def _require_zero_settled(
    comparison: Comparison, mapped: ClassMap, reference: Path, assumed_in_reference: bool = False
) -> None:
    """Refuse where the figures hang on whether 0 is a class, and neither file says so."""
    zero = mapped.index_of("0")
    if zero is None or not mapped.zero_is_assumed:
        return
    if zero in comparison.tally.classes and not assumed_in_reference:
        return
    confusion = comparison.tally.confusion
    zero_in_only_one = confusion[zero].sum() + confusion[:, zero].sum() > 2 * confusion[zero, zero]
    if zero_in_only_one:
        raise CallunaError(
            f"{mapped.path} has cells of 0, and neither it nor {reference} says whether 0 is a "
            "class. Give --unclassified 0 to leave them out, or --unclassified none to score them."
        )


def _plain_figures(comparison: Comparison, job: Assess) -> Result:
    tally, names, seen, notes = comparison
    figures = summarise(tally, names)
    if figures is None:
        raise CallunaError(
            f"No label of {job.reference} lies on mapped ground in {job.map}. Check that both "
            "show the same site."
        )
    if tally.unmapped:
        notes = [*notes, f"{tally.unmapped:,} reference pixels are not mapped, and are left out."]
    return {
        **figures,
        "unit": "pixels",
        "area_adjusted": False,
        "seen_in_training": seen,
        "basis": "These are plain figures for the reference pixels. The reference is not a "
        "probability sample, so they are no estimate for the whole map.",
        "notes": notes + _seen_note(seen),
    }


def _seen_note(share: float | None) -> list[str]:
    if not share or share < NOTABLE_SEEN_SHARE:
        return []
    return [
        f"{share:.0%} of the reference is ground that the model was trained on, so these figures "
        "overstate its accuracy. Use reference data from elsewhere."
    ]
