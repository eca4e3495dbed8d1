"""The Info task."""

from ..errors import listing
from ..evaluation.metrics import describe_headline
from ..models.card import read_card
from ..reports.wording import describe_imagery
from ..tasks.declare import Result
from ..tasks.mapping import Info


def run(job: Info) -> Result:
    card = read_card(job.model_file)
    facts = {
        key: value for key, value in card.training.items() if key not in ("footprint", "curves")
    }
    classes = zip(card.legend.codes, card.legend.titles, strict=True)
    lines = [
        f"Network: {facts.get('title', card.network)}, {facts.get('recipe', 'default')} recipe",
        f"Reads:   {describe_imagery(card.sensor)}",
        "Classes: " + ", ".join(f"{code} = {name}" for code, name in classes),
    ]
    if any(card.sensor.band_names):
        names = [name or "unnamed" for name in card.sensor.band_names]
        lines.insert(2, f"Bands:   {listing(names, 16)}")
    if card.training.get("footprint"):
        lines.append("It holds the outlines of its labels. Copy a model to share leaves them out.")
    if card.known_ground:
        lines.append("It knows where and in what light it was trained, and matches later flights.")
    for part in ("validation", "test"):
        if figures := facts.get(part):
            shown = describe_headline(figures, ("overall_accuracy", "macro_f1"))
            lines.append(f"{part.capitalize()} ({facts['split']} split): {shown}")
    return {
        **card.to_dict(),
        "known_ground": len(card.known_ground),
        "training": facts,
        "classes": list(card.legend.names),
        "validation": facts.get("validation"),
        "summary": "\n".join(lines),
    }
