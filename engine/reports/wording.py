"""Sentences made from a model's metadata."""

from ..geo.sensor import Sensor
from ..models.card import Card


def describe_imagery(sensor: Sensor) -> str:
    parts = []
    if sensor.bands:
        span = sensor.wavelengths
        reach = f" ({min(span):.0f} to {max(span):.0f} nm)" if span else ""
        parts.append(f"{sensor.bands}-band imagery{reach}")
    if sensor.lidar_bands:
        parts.append(f"{sensor.lidar_bands} LiDAR layer{'s' * (sensor.lidar_bands > 1)}")
    text = " and ".join(parts)
    if sensor.pixel_size:
        text += f" with {length(max(sensor.pixel_size))} pixels"
    return text + (f", flown on {sensor.flight_date}" if sensor.flight_date else "")


def length(metres: float) -> str:
    return f"{metres:.3g} m" if metres >= 0.995 else f"{metres * 100:.3g} cm"


def methods_paragraph(card: Card) -> str:
    facts, sensor = card.training, card.sensor
    layout, settings = facts["layout"], facts["settings"]
    backbone = card.config.get("backbone")
    pretrained = f", starting from the pretrained network {backbone}" if backbone else ""
    cell = f" ({length(layout['cell'] * max(sensor.pixel_size))})" if sensor.pixel_size else ""
    kind = "chips" if facts["unit"] == "chips" else "features"
    fitted = (
        f"The network was trained for {settings['epochs']} epochs on {facts['windows']:,} windows"
        if settings["epochs"]
        else f"Its classifiers were fitted to frozen features at {facts['windows']:,} places"
    )
    form = ""
    if card.network == "plantgraphnet-regions":
        form = " on a graph of superpixels" if card.config["graph"] else " without its graph"
    sentences = [
        f"We mapped {len(card.legend)} classes from {describe_imagery(sensor)}, using "
        f"{facts['title']}{form} in Calluna {facts['calluna_version']} ({facts['recipe']} "
        f"recipe, seed {facts['seed']}){pretrained}.",
        f"{fitted} drawn from {facts['labels']:,} labelled {kind}.",
        f"Each map cell is {layout['cell']} pixel{'s' * (layout['cell'] > 1)} wide{cell}.",
        facts["method"],
    ]
    if figures := facts["validation"]:
        interval = (figures["intervals"] or {}).get("overall_accuracy")
        interval = (
            f" (95% interval {interval[0]:.1%} to {interval[1]:.1%}, resampling whole "
            f"{'groups' if kind == 'chips' else 'polygons'})"
            if interval
            else ""
        )
        weighted = ", weighted by the classes' shares of the map" * ("class_shares" in figures)
        sentences.append(
            f"On the held-out {facts['unit']}{weighted}, overall accuracy was "
            f"{figures['overall_accuracy']:.1%}"
            f"{interval}, macro F1 {figures['macro_f1']:.1%} and kappa {figures['kappa']:.1%}. "
            "Class probabilities were calibrated on them by temperature scaling."
        )
    if facts["not_validated"]:
        titles = (card.legend.title_by_name[name] for name in facts["not_validated"])
        sentences.append(f"These classes could not be validated: {', '.join(titles)}.")
    if facts["refitted"]:
        sentences.append(
            "The final model was then trained with the same settings on the training and "
            "validation labels together."
        )
    return " ".join(sentences)
