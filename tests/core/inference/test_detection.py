from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from shapefinder import Search
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference import detection
from shapefinder.core.inference.candidates import Candidates
from shapefinder.core.inference.coarse_detection import detect_category
from shapefinder.core.inference.detection import detect_in_features, refine_detection
from shapefinder.core.inference.feature_cache import FeatureCache
from shapefinder.core.models.windows import Windows
from shapefinder.sample.fish import draw_fish_image

IMAGE, SPECIMENS = draw_fish_image(6)


def test_an_overlapped_candidate_is_kept_at_a_low_score_and_changes_no_other_detection(model):
    (detector,), cache = model.detectors, FeatureCache(InputImage.from_array(IMAGE))
    coarse = detect_category(
        detector, cache.get_features(model, detector, Search()), model.parameters, Search()
    )
    offset = np.array([0.45 * np.ptp(coarse[0].outline[:, 0]), 0])
    alternative = replace(coarse[0], outline=coarse[0].outline + offset, score=0.05, is_alternative=True)
    duplicate = replace(coarse[0], score=0.06, is_alternative=True)
    expected = detect_in_features(model, cache, Search())
    with patch.object(detection, "detect_category", return_value=[*coarse, duplicate, alternative]):
        *usual, last = detect_in_features(model, cache, Search(min_score=1e-6))
    assert [item.box for item in usual] == [item.box for item in expected]
    np.testing.assert_array_equal(last.outline, alternative.outline)
    assert last.doubtful


def test_an_outline_of_a_small_part_gives_the_fitted_box_and_is_doubtful(model):
    image, (detector,) = InputImage.from_array(IMAGE), model.detectors
    features = FeatureCache(image).get_features(model, detector, Search())
    coarse = max(detect_category(detector, features, model.parameters, Search()), key=lambda item: item.score)
    centre = coarse.outline.mean(axis=0)
    fragment = replace(coarse, outline=centre + (coarse.outline - centre) / 2)
    whole, partial = (refine_detection(model, detector, image, item) for item in (coarse, fragment))
    assert partial.doubtful
    assert partial.box == pytest.approx(whole.box, abs=0.1 * whole.pose.size)
    assert np.ptp(partial.outline, axis=0) == pytest.approx(np.ptp(whole.outline, axis=0) / 2)


def test_a_thin_fit_is_not_averaged_with_its_mirror_image():
    outline = np.array([[-2.0, 0], [-2, 100], [2, 100], [2, 0]])
    windows = Windows.from_poses([Pose(0, 50, 100), Pose(1, 51, 100), Pose(0, 50, 100, 180, True)], 0)
    candidates = Candidates(windows, np.array([outline, outline + 1, outline * [-1, 1]]), np.zeros(3))
    np.testing.assert_allclose(candidates.average_agreeing_fits(0), outline + 0.5)
