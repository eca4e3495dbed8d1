import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from engine.evaluation.estimators import StratifiedSample
from engine.evaluation.metrics import (
    calibration_error,
    figures,
    from_labels,
    intervals,
    summarise,
    weakest_classes,
)
from engine.evaluation.tally import Tally
from engine.models.calibration import TemperatureScaler
from engine.monitoring.design import for_precision


@given(st.integers(0, 10**6))
def test_classes_count_by_their_shares_of_the_map(seed):
    rng = np.random.default_rng(seed)
    true, shares = np.arange(200) % 4, rng.dirichlet(np.ones(4))
    mapped = np.where(rng.random(200) < 0.7, true, rng.integers(4, size=200))
    tally = Tally.empty(true, np.arange(200), 4)
    tally.add(np.arange(200), mapped)
    found, weights = summarise(tally, "abcd", shares), {"sample_weight": shares[true]}
    expected = {
        "overall_accuracy": reference.accuracy_score(true, mapped, **weights),
        "kappa": reference.cohen_kappa_score(true, mapped, **weights),
        "macro_f1": reference.f1_score(true, mapped, average="macro", **weights),
    }
    for key, value in expected.items():
        assert found[key] == pytest.approx(value)
        assert from_labels(true, mapped, shares)[key] == pytest.approx(value)
        assert found["intervals"][key][0] < value < found["intervals"][key][1]
    assert [entry["support"] for entry in found["classes"]] == [50] * 4


@given(st.integers(0, 10**6))
def test_figures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(4, size=200)
    mapped = np.where(rng.random(200) < 0.7, true, rng.integers(4, size=200))
    found = figures(reference.confusion_matrix(true, mapped), "abcd")
    assert found["overall_accuracy"] == pytest.approx(reference.accuracy_score(true, mapped))
    assert found["average_accuracy"] == pytest.approx(
        reference.balanced_accuracy_score(true, mapped)
    )
    assert found["kappa"] == pytest.approx(reference.cohen_kappa_score(true, mapped))
    assert found["macro_f1"] == pytest.approx(reference.f1_score(true, mapped, average="macro"))
    assert [c["precision"] for c in found["classes"]] == pytest.approx(
        reference.precision_score(true, mapped, average=None)
    )


def test_the_weakest_class_is_named_with_its_confusion():
    confusion = np.array([[1000, 0, 0], [0, 1000, 0], [40, 0, 60]])
    sentence = weakest_classes(figures(confusion, ["grass", "sand", "salix"]), {"salix": "willow"})
    assert sentence == "The weakest class is willow (F1 75%), most often mistaken for grass."


def test_intervals_follow_the_number_of_polygons_not_of_pixels():
    counts = np.array([[10_000, 0, 0]] * 16 + [[0, 10_000, 0]] * 4)
    low, high = intervals(Tally(counts, np.zeros(20, int), np.arange(20)))["overall_accuracy"]
    assert (low, high) == pytest.approx((0.6, 0.95), abs=0.051)  # the binomial's, for 16 of 20
    assert intervals(Tally(counts, np.zeros(20, int), np.arange(20) % 4)) is None


def test_calibration_undoes_overconfidence():
    torch.manual_seed(0)
    honest = 2 * torch.randn(8000, 4)
    truth, scaler = torch.multinomial(honest.softmax(1), 1)[:, 0], TemperatureScaler()

    def error():
        confidence, mapped = scaler(3 * honest).max(1)
        return calibration_error(confidence.numpy(), (mapped == truth).numpy())

    assert error() > 0.15
    scaler.fit(3 * honest, truth)
    assert float(scaler.temperature) == pytest.approx(3, rel=0.06)
    assert error() < 0.02


def test_the_worked_example_of_olofsson_et_al():
    """Olofsson et al. (2014), section 5: rows are mapped classes, in 30 m pixels."""
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    hectares = np.array([200_000, 150_000, 3_200_000, 6_450_000]) * 0.09
    mapped, true = (index.ravel().repeat(counts.ravel()) for index in np.indices((4, 4)))
    sample = StratifiedSample(mapped, hectares / hectares.sum(), *np.eye(4)[[mapped, true]])
    shares = sample.mean(sample.true)
    assert shares.value * hectares.sum() == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert shares.margin * hectares.sum() == pytest.approx([6158, 3756, 15_510, 16_282], abs=1)
    assert sample.correction().value + sample.weights == pytest.approx(shares.value)
    assert np.round(sample.users, 2).tolist() == [
        [0.88, 0.73, 0.93, 0.96],
        [0.07, 0.10, 0.04, 0.02],
    ]
    assert sample.producers.value.round(2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert sample.producers.margin[0].round(2) == 0.21
    assert np.round(sample.overall, 2).ravel().tolist() == [0.95, 0.02]


def test_intervals_hold_the_true_area_in_a_thousand_samples():
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 200_000, p=[0.45, 0.3, 0.15, 0.1])
    mapped = np.where(rng.random(len(truth)) < 0.75, truth, rng.integers(4, size=len(truth)))
    areas, members = np.bincount(mapped), [np.flatnonzero(mapped == k) for k in range(4)]
    counts, held = for_precision(areas, 0.05, 0.8, 50), []
    error = (np.bincount(truth) - areas) / len(truth)
    for _ in range(1000):
        picks = np.concatenate(
            [rng.choice(cells, n) for cells, n in zip(members, counts, strict=True)]
        )
        covers = np.eye(4)[[mapped[picks], truth[picks]]]
        _, low, high = StratifiedSample(mapped[picks], areas / areas.sum(), *covers).correction()
        held.append((low <= error) & (error <= high))
    assert np.mean(held, axis=0) == pytest.approx([0.95] * 4, abs=0.02)


def test_a_few_flawless_labels_do_not_promise_a_flawless_map():
    classes = np.arange(10) % 2
    tally = Tally(100 * np.eye(3, dtype=int)[classes], classes, np.arange(10))
    # The exact binomial interval of 10 out of 10.
    assert intervals(tally)["overall_accuracy"] == pytest.approx([0.6915, 1], abs=1e-4)


def test_an_interval_is_wide_where_two_polygons_stand_for_most_of_the_map():
    classes = np.array([0, 0] + [1] * 100)
    tally = Tally.empty(classes, np.arange(102), 2)
    tally.add(np.arange(102), classes)
    assert intervals(tally)["overall_accuracy"][0] > 0.95
    assert intervals(tally, np.array([0.9, 0.1]))["overall_accuracy"][0] < 0.3
