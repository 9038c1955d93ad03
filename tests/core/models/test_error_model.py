"""The landmarks' error model, and the training report."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapefinder
from shapefinder.core.inference.detection import detect
from shapefinder.core.training.trainers.error_model import OUT_OF_FOLD_BIAS, fit_error_model
from shapefinder.sample import fish as sample


def sample_errors(rng, count, signal_count):
    """Return errors that are proportional to the first signal, and the signals."""
    signals = rng.lognormal(0, 0.6, (count, signal_count, 6))
    return 0.01 * np.arange(1, 7) * signals[:, 0] * rng.gamma(3, 1 / 3, (count, 6)), signals


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([2, 5]))
def test_the_predicted_errors_have_the_true_mean_and_order(seed, signal_count):
    rng = np.random.default_rng(seed)
    error_model = fit_error_model(*sample_errors(rng, 60, signal_count))
    errors, signals = sample_errors(rng, 500, signal_count)
    predicted = error_model.predict(signals)
    assert predicted.mean() == pytest.approx(OUT_OF_FOLD_BIAS * errors.mean(), rel=0.2)
    assert np.corrcoef(predicted.ravel(), errors.ravel())[0, 1] > 0.6


def test_a_point_without_annotations_gets_a_typical_error():
    errors = np.full((3, 4), 0.01)
    errors[:, 0] = np.nan
    signals = np.ones((3, 2, 4))
    predicted = fit_error_model(errors, signals).predict(signals[0])
    assert predicted[0] == pytest.approx(predicted[1:].mean())


def test_a_small_error_is_trusted_only_with_many_examples():
    def predict_error(count):
        signals = np.full((count, 2, 4), 0.01)
        return fit_error_model(np.full((count, 4), 0.002), signals).predict(signals[0]).mean()

    assert predict_error(3) > 1.5 * 0.002
    assert predict_error(100) == pytest.approx(OUT_OF_FOLD_BIAS * 0.002, rel=0.02)


def test_the_reported_and_predicted_errors_are_near_the_true_one(model):
    true, predicted = [], []
    for seed in 20, 21, 22:
        image, specimens = sample.draw_fish_image(seed)
        for detection in detect(model, image):
            errors = [
                np.linalg.norm(detection.landmarks - fish.landmarks, axis=1).mean() for fish in specimens
            ]
            true.append(min(errors) / detection.pose.size)
            predicted.append(detection.doubt)
    for estimate in np.mean(predicted), model.detectors[0].report.landmark_error:
        assert 1 / 1.5 < estimate / np.mean(true) < 1.5


def test_the_summary_gives_recall_and_error_and_is_stored(model, model_path):
    report = model.detectors[0].report
    assert (report.specimen_count, report.recall) == (12, pytest.approx(1, abs=0.2))
    assert f"Expected recall: {report.recall:.0%}" in model.summary()
    assert f"Expected landmark error: {report.landmark_error:.2%}" in model.summary()
    assert shapefinder.load_model(model_path).summary() == model.summary()


@pytest.mark.parametrize(("lacks_backbone", "text"), [(True, "missing"), (False, "not used")])
def test_the_summary_says_whether_the_backbone_was_missing(model, lacks_backbone, text):
    (detector,) = model.detectors
    detector = replace(detector, report=replace(detector.report, lacks_backbone=lacks_backbone))
    assert f"Pretrained backbone: {text}" in replace(model, detectors=(detector,)).summary()


def test_a_model_without_a_report_has_a_summary(model):
    old_model = replace(model, detectors=(replace(model.detectors[0], report=None),))
    assert "trained on 12 specimens. Train it again" in old_model.summary()
