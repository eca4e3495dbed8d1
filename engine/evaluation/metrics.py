"""Accuracy figures from a confusion matrix [true class, mapped class]."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .tally import Tally

HEADLINE = {
    "overall_accuracy": "Overall accuracy",
    "average_accuracy": "Average accuracy",
    "kappa": "Kappa",
    "macro_f1": "Macro F1",
}
_RESAMPLES = 1000
_FEWEST_GROUPS = 5
_STRONG_F1 = 0.95  # by judgement, a class that scores this much is not called weak


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where the bottom is zero."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


def or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def headline(hits: np.ndarray, true: np.ndarray, mapped: np.ndarray) -> dict[str, float]:
    """From each class's right, true and mapped amounts. Averages are over classes that occur."""
    total, present = true.sum(), true > 0
    agreement, chance = hits.sum() / total, (true / total) @ (mapped / total)
    return {
        "overall_accuracy": float(agreement),
        "average_accuracy": float(ratio(hits, true)[present].mean()),
        "kappa": float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0,
        "macro_f1": float(ratio(2 * hits, true + mapped)[present].mean()),
    }


def weights_for(amounts: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """What one label of each class counts for, if the classes are to count by their `shares`."""
    return np.ones(len(amounts)) if shares is None else shares / amounts.clip(min=1)


def from_labels(
    truth: np.ndarray, mapped: np.ndarray, shares: np.ndarray | None = None
) -> dict[str, float]:
    count = max(truth.max(), mapped.max()) + 1 if shares is None else len(shares)
    weights = weights_for(np.bincount(truth, minlength=count), shares)[truth]
    hits = np.bincount(truth, weights * (mapped == truth), count)
    return headline(hits, np.bincount(truth, weights, count), np.bincount(mapped, weights, count))


def figures(
    confusion: np.ndarray, names: Sequence[str], shares: np.ndarray | None = None
) -> dict[str, Any]:
    """With `shares`, each true class counts by its share, and not by how much was labelled."""
    support = confusion.sum(axis=1)
    weighted = confusion * weights_for(support, shares)[:, None]
    hits, true, mapped = weighted.diagonal(), weighted.sum(axis=1), weighted.sum(axis=0)
    precision, recall, f1 = ratio(hits, mapped), ratio(hits, true), ratio(2 * hits, true + mapped)
    return {
        **headline(hits, true, mapped),
        "classes": [
            {
                "name": name,
                "precision": or_none(precision[k]) if true[k] else None,
                "recall": or_none(recall[k]),
                "f1": or_none(f1[k]) if true[k] else None,
                "support": support[k].item(),
            }
            for k, name in enumerate(names)
        ],
        "confusion": confusion.tolist(),
    }


def intervals(tally: Tally, shares: np.ndarray | None = None) -> dict[str, list[float]] | None:
    """95% intervals from resampling whole groups, as a polygon's pixels rise and fall together."""
    counts = tally.counts[:, :-1]
    scored = np.flatnonzero(counts.any(axis=1))
    _, groups = np.unique(tally.groups[scored], return_inverse=True)
    count = int(groups.max(initial=-1)) + 1
    if count < _FEWEST_GROUPS:
        return None
    counts, is_true = counts[scored], np.eye(counts.shape[1])[tally.classes[scored]]
    counts = counts * weights_for(tally.confusion.sum(axis=1), shares)[tally.classes[scored], None]
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    amounts = [counts * is_true, counts.sum(axis=1, keepdims=True) * is_true, counts]
    by_group = sparse.csr_array(members @ np.hstack(amounts)).T
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        draws.append(headline(*np.split(by_group @ times_drawn, len(amounts))))
    # Resampling cannot show errors that so few groups may have missed. With this share of them
    # right, all would be right once in forty times.
    effective_count = count
    if shares is not None:  # Kish's: a few groups may carry most of the weight
        weights = members @ counts.sum(axis=1)
        effective_count = weights.sum() ** 2 / (weights**2).sum()
    flawless_by_chance = 0.025 ** (1 / effective_count)
    bounds = {key: np.percentile([d[key] for d in draws], [2.5, 97.5]) for key in HEADLINE}
    return {
        key: [min(float(low), flawless_by_chance), float(high)]
        for key, (low, high) in bounds.items()
    }


def describe_headline(figures: dict[str, Any], keys: Sequence[str] = tuple(HEADLINE)) -> str:
    """Each figure, with its 95% interval where it has one."""
    known = figures.get("intervals") or {}
    parts = [
        f"{HEADLINE[key]} {figures[key]:.1%}"
        + (" ({:.1%} to {:.1%})".format(*known[key]) if key in known else "")
        for key in keys
    ]
    return ", ".join(parts)


def summarise(
    tally: Tally, names: Sequence[str], shares: np.ndarray | None = None
) -> dict[str, Any] | None:
    """None where no labelled pixel was mapped."""
    confusion = tally.confusion
    if not confusion.any():
        return None
    return {
        **figures(confusion, names, shares),
        "intervals": intervals(tally, shares),
        "unmapped": tally.unmapped,
        **({} if shares is None else {"class_shares": shares.tolist()}),
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(confidence))


def weakest_classes(summary: dict[str, Any], titles: Mapping[str, str]) -> str:
    """A plain sentence or two on where the map is least reliable."""
    classes, confusion = summary["classes"], np.array(summary["confusion"])
    confusion = confusion * weights_for(confusion.sum(axis=1), summary.get("class_shares"))[:, None]
    scored = sorted((c["f1"], k) for k, c in enumerate(classes) if c["f1"] is not None)
    names, clauses = [titles.get(entry["name"], entry["name"]) for entry in classes], []
    most_named = 2 if len(scored) > 2 else 1  # of two classes, both cannot be the weakest
    for f1, k in scored[:most_named]:
        if f1 >= _STRONG_F1:
            break
        missed, intruding = confusion[k].copy(), confusion[:, k].copy()
        missed[k] = intruding[k] = 0
        if missed.sum() >= intruding.sum():
            cause = f"most often mistaken for {names[missed.argmax()]}"
        else:
            cause = f"most often mapped where there is {names[intruding.argmax()]}"
        clauses.append(f"{names[k]} (F1 {f1:.0%}), {cause}")
    if not clauses:
        f1, k = scored[0]
        kind = "class" if len(scored) == len(classes) else "scored class"
        return f"No {kind} is weak: the lowest F1 is {f1:.0%}, for {names[k]}."
    subject = "classes are" if len(clauses) > 1 else "class is"
    return f"The weakest {subject} {', and '.join(clauses)}."
