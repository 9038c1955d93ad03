from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shapefinder import Detection, Search
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference import photo_search
from shapefinder.core.inference.count_prior import apply_count_prior
from shapefinder.core.inference.detection import detect
from shapefinder.core.inference.scores import MIN_CONFIDENT_SCORE, MIN_PROMOTED_SCORE, apply_novelty_penalty
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.trainers.photo_statistics import measure_photos
from shapefinder.sample.fish import draw_examples, draw_fish_image
from shapefinder.workflows.detect import run_detection

IMAGE, SPECIMENS = draw_fish_image(6)


def search_photo(model, image, **settings):
    return run_to_completion(photo_search.search_photo(model, image, Search(**settings)))


def create_detection(score):
    return Detection(box=(0, 0, 9, 9), score=score, pose=Pose(5, 5, 9), doubtful=score < MIN_CONFIDENT_SCORE)


def with_counts(model, counts):
    return replace(model, photo_statistics=replace(model.photo_statistics, specimen_counts=np.array(counts)))


def compute_max_error(detections, expected_landmarks):
    """Return the greatest distance of a specimen from its nearest detection, in specimen lengths."""
    return max(
        min(np.linalg.norm(item.landmarks - landmarks, axis=1).mean() / item.pose.size for item in detections)
        for landmarks in expected_landmarks
    )


@pytest.fixture
def upright_model(model):
    """The model as if all its examples had been level."""
    (detector,) = model.detectors
    prior = replace(detector.shape.pose_prior, angles=np.zeros_like(detector.shape.pose_prior.angles))
    return replace(model, detectors=(replace(detector, shape=replace(detector.shape, pose_prior=prior)),))


@pytest.mark.parametrize("zoom", [0.4, 3])
def test_a_photo_at_another_resolution_is_searched_at_the_implied_sizes(model, zoom):
    size = round(zoom * IMAGE.shape[1]), round(zoom * IMAGE.shape[0])
    detections = search_photo(model, np.asarray(Image.fromarray(IMAGE).resize(size, Image.LANCZOS)))
    assert len(detections) == len(SPECIMENS)
    assert compute_max_error(detections, [(item.landmarks + 0.5) * zoom - 0.5 for item in SPECIMENS]) < 0.04


def test_a_rotated_photo_is_searched_at_all_angles(upright_model):
    expected = [np.subtract(IMAGE.shape[:2], 1) - item.landmarks for item in SPECIMENS]
    rotated = IMAGE[::-1, ::-1]
    assert compute_max_error(search_photo(upright_model, rotated), expected) < 0.04
    narrow = search_photo(upright_model, rotated, widen=False)
    assert not narrow or compute_max_error(narrow, expected) > 0.1


def count_searches(model, image, **settings):
    with patch.object(photo_search, "detect_in_features", wraps=photo_search.detect_in_features) as spy:
        search_photo(model, image, **settings)
    return spy.call_count


def test_an_ordinary_photo_is_searched_once(model):
    assert count_searches(model, IMAGE) == 1


def test_an_unexplained_photo_is_searched_again_unless_empty_photos_are_expected(model):
    blank = np.full_like(IMAGE, 200)
    assert count_searches(model, blank) > 1
    assert count_searches(with_counts(model, [0, 4, 4]), blank) == 1
    assert count_searches(replace(model, photo_statistics=None), blank) == 1


def test_hot_pixels_and_a_dark_level_lose_no_specimen(model):
    pixels = IMAGE.astype(np.uint16) * 12 + 1000
    pixels[[5, 90, 200], [7, 300, 11]] = 65535
    assert compute_max_error(search_photo(model, pixels), [item.landmarks for item in SPECIMENS]) < 0.04


def test_with_one_specimen_per_photo_an_empty_photo_gives_none_and_a_tray_loses_none(model):
    single_model = with_counts(model, [1] * 20)
    background = np.random.default_rng(0).normal(np.median(IMAGE, axis=(0, 1)), 4, IMAGE.shape)
    assert search_photo(single_model, background.clip(0, 255).astype(np.uint8)) == []
    assert len(search_photo(single_model, IMAGE)) == len(SPECIMENS)


@pytest.mark.parametrize(
    ("counts", "specimen_count", "expected_count"),
    [([1] * 20, 0, 1), ([1, 1, 2], 0, 0), ([0] + [1] * 30, 0, 0), ([], 0, 0), ([4, 4], 2, 2)],
)
def test_weak_candidates_are_reported_up_to_the_expected_count(model, counts, specimen_count, expected_count):
    candidates = list(map(create_detection, [0.3, 0.2, 0.1]))
    with patch.object(photo_search, "detect_in_features", return_value=candidates):
        detections = search_photo(with_counts(model, counts), IMAGE, specimen_count=specimen_count)
    assert [detection.doubtful for detection in detections] == [True] * expected_count


def test_a_region_is_not_expected_to_hold_a_specimen(model):
    with patch("shapefinder.core.inference.tiling.detect", return_value=[create_detection(0.3)]):
        search = Search(min_score=0.1, specimen_count=1)
        batch = run_to_completion(run_detection(model, [ArrayFrame(IMAGE)], search, region=(0, 0, 99, 99)))
    assert [detection.score for detection in batch.dataset.photos[0].specimens] == [0.3]


@given(st.lists(st.floats(0.001, 0.9999), max_size=6), st.integers(1, 4))
def test_the_count_prior_keeps_the_ranking_and_makes_no_weak_detection_confident(scores, expected_count):
    scores.sort(reverse=True)
    rescored = [item.score for item in apply_count_prior(list(map(create_detection, scores)), expected_count)]
    assert rescored == sorted(rescored, reverse=True)
    for before, after in zip(scores[:expected_count], rescored, strict=False):
        assert (after >= 0.5) == (before >= MIN_PROMOTED_SCORE)
        assert (after >= MIN_CONFIDENT_SCORE) == (before >= MIN_CONFIDENT_SCORE)


def test_the_count_prior_rejects_a_weak_second_detection():
    _, second = apply_count_prior([create_detection(0.999), create_detection(0.8)], 1)
    assert second.score < 0.5


def test_novelty_rejects_a_weak_detection_for_good_but_not_a_clear_one():
    assert apply_novelty_penalty(create_detection(0.9), 2).score == 0.9
    assert apply_novelty_penalty(create_detection(0.9), 20).score < MIN_PROMOTED_SCORE
    assert apply_novelty_penalty(create_detection(0.999), 20).score > MIN_CONFIDENT_SCORE


def test_an_unfamiliar_appearance_lowers_the_score(model):
    statistics = replace(model.photo_statistics, appearance_means=model.photo_statistics.appearance_means + 3)
    scores = [
        detect(replace(model, photo_statistics=variant), IMAGE)[0].score
        for variant in (None, model.photo_statistics, statistics)
    ]
    assert scores[0] == scores[1] > scores[2]


def test_only_complete_photos_are_counted():
    first, second = draw_examples(2)
    partial = replace(second, specimens=second.specimens[:1], complete=False)
    statistics = run_to_completion(measure_photos([first, partial, replace(first, specimens=())]))
    assert statistics.specimen_counts.tolist() == [len(first.specimens), 0]
    assert len(statistics.diagonals) == 2


def test_a_specimen_whose_outline_touches_the_border_is_doubtful(model):
    specimen = max(SPECIMENS, key=lambda item: item.bounds[2])
    top, _, bottom, _ = specimen.bounds
    # Without a refiner there are no landmarks outside the image, which are flagged too.
    outline_model = replace(model, detectors=(replace(model.detectors[0], refiner=None),))
    whole, cropped = (
        max(detect(outline_model, image), key=lambda detection: compute_iou(detection, specimen))
        for image in (IMAGE, IMAGE[: int(bottom - 0.08 * (bottom - top))])
    )
    assert cropped.score > MIN_CONFIDENT_SCORE
    assert cropped.doubtful
    assert not whole.doubtful
