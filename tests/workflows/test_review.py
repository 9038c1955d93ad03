"""The operations of interactive review, on the sample fish."""

import os
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample import fish as sample
from shapefinder.workflows import review
from shapefinder.workflows.model_names import describe_model

IMAGE, FISH = sample.draw_fish_image(20)
LANDMARK_COUNT = len(FISH[0].landmarks)


def compute_mean_error(landmarks, expected):
    return np.linalg.norm(landmarks - expected, axis=1).mean()


def compute_heading(landmarks):
    """Return the unit vector from the centroid to the snout."""
    heading = landmarks[0] - np.nanmean(landmarks, axis=0)
    return heading / np.linalg.norm(heading)


def refit_after_move(context, previous, indices, targets):
    moved, is_fixed = previous.copy(), np.isin(np.arange(len(previous)), indices)
    moved[indices] = targets
    return review.refit_landmarks(context, replace(FISH[0], landmarks=moved), is_fixed, previous)


@pytest.fixture(scope="module")
def context(model):
    return review.PhotoContext(model, IMAGE)


def test_correcting_one_landmark_of_a_shifted_fit_improves_the_others(context):
    expected = FISH[0].landmarks
    previous = expected + np.array([6, 8])
    refitted = refit_after_move(context, previous, [0], expected[0])
    assert compute_mean_error(refitted[1:], expected[1:]) < 0.6 * compute_mean_error(previous, expected)


def test_correcting_an_isolated_error_keeps_the_other_landmarks(context):
    expected = review.place_all_landmarks(context, FISH[0]).landmarks
    previous = expected.copy()
    previous[3] += 15
    assert np.linalg.norm(refit_after_move(context, previous, [3], expected[3]) - expected, axis=1).max() < 1


@settings(max_examples=10)
@given(st.integers(1, LANDMARK_COUNT - 1), st.floats(-30, 30), st.floats(-30, 30))
def test_a_refit_keeps_fixed_and_missing_points_and_is_bounded_by_the_move(context, index, rows, columns):
    previous = FISH[0].landmarks.copy()
    previous[0] = np.nan
    target = previous[index] + [rows, columns]
    refitted = refit_after_move(context, previous, [index], target)
    assert np.array_equal(refitted[index], target)
    assert np.isnan(refitted[0]).all()
    assert np.linalg.norm(refitted - previous, axis=1)[1:].max() <= np.hypot(rows, columns) + 1e-6


def test_a_refit_rejects_another_landmark_count(context):
    landmarks = FISH[0].landmarks[:3]
    with pytest.raises(ShapefinderError, match="but the specimen has 3"):
        review.refit_landmarks(context, Specimen(landmarks=landmarks), np.ones(3, bool), landmarks)


def test_a_flip_reverses_the_specimen_and_a_new_fit_restores_it(context):
    flipped = review.flip_specimen(context, FISH[0])
    assert compute_heading(flipped.landmarks) @ compute_heading(FISH[0].landmarks) < -0.5
    for restored in review.flip_specimen(context, flipped), review.place_all_landmarks(context, flipped):
        assert compute_mean_error(restored.landmarks, FISH[0].landmarks) < 4


def test_a_box_is_enough_to_place_all_landmarks(context):
    detection = review.place_all_landmarks(context, Specimen(box=FISH[1].bounds))
    assert compute_mean_error(detection.landmarks, FISH[1].landmarks) < 4


def test_a_click_detects_a_rotated_and_enlarged_specimen(model):
    enlarged = IMAGE.transpose(1, 0, 2).repeat(2, axis=0).repeat(2, axis=1)
    expected = 2 * FISH[2].landmarks[:, ::-1] + 0.5
    detection = review.detect_at_point(review.PhotoContext(model, enlarged), expected.mean(axis=0))
    assert compute_mean_error(detection.landmarks, expected) < 8


@pytest.mark.parametrize("shape", [(1, 1), (200, 300)])
def test_a_click_on_a_blank_photo_gives_a_flagged_detection(model, shape):
    detection = review.detect_at_point(review.PhotoContext(model, np.zeros(shape, np.uint8)), (0, 0))
    assert detection.doubtful
    assert detection.score < 0.5


def test_a_click_outside_the_photo_is_rejected(context):
    with pytest.raises(ShapefinderError, match="outside the image"):
        review.detect_at_point(context, (-20, 5))


def test_one_example_proposes_each_specimen_once():
    image, (example,) = sample.draw_fish_image(1, 1)
    proposer = review.ExampleProposer([AnnotatedImage(ArrayFrame(image), (example,))])
    photo, specimens = sample.draw_fish_image(2, 2)
    first = proposer.propose(photo)
    proposals = [first, proposer.propose(photo, [first])]
    for specimen in specimens:
        nearest = max(proposals, key=lambda proposal: compute_iou(proposal, specimen))
        assert compute_iou(nearest, specimen) > 0.7
        assert compute_mean_error(nearest.landmarks, specimen.landmarks) < 10
        assert nearest.doubtful
    assert run_to_completion(proposer.train_model()) is None


def test_a_trained_model_takes_over_the_proposals(model, monkeypatch):
    def train_steps(examples, *_):
        yield from ()
        assert all(example.complete for example in examples)
        return model

    monkeypatch.setattr("shapefinder.workflows.proposals.train_steps", train_steps)
    proposer = review.ExampleProposer(
        [replace(example, complete=False) for example in sample.draw_examples(1)]
    )
    assert run_to_completion(proposer.train_model()) is model
    proposal = proposer.propose(IMAGE, FISH[1:])
    assert proposal.uncertainty is not None
    assert compute_mean_error(proposal.landmarks, FISH[0].landmarks) < 4


def test_suggestions_cover_the_kinds_of_photo_that_are_not_annotated():
    rng = np.random.default_rng(0)
    patterns = rng.random((3, 24, 24))
    frames = [
        ArrayFrame(pattern + 0.05 * rng.random(pattern.shape), name=f"{kind}-{copy}")
        for kind, pattern in enumerate(patterns)
        for copy in range(3)
    ]
    suggestions = run_to_completion(review.suggest_photos(frames, frames[:1], count=2))
    assert {frame.name[0] for frame in suggestions} == {"1", "2"}
    assert run_to_completion(review.suggest_photos(frames, frames)) == []


def test_the_photo_that_the_model_explains_worst_is_suggested_first(model):
    frames = [ArrayFrame(IMAGE, name="usual"), ArrayFrame(IMAGE[:60, :60], name="unexplained")]
    assert run_to_completion(review.suggest_photos(frames, [], model, count=1)) == frames[1:]


def test_thumbnails_align_the_specimens_and_their_pixels():
    template = review.compute_thumbnail_template(FISH)
    first, *others = (review.render_thumbnail(IMAGE, specimen, template) for specimen in FISH)
    assert (first.pixels.shape, first.pixels.dtype) == ((96, 160, 3), np.uint8)
    assert all(compute_mean_error(other.landmarks, first.landmarks) < 10 for other in others)
    rows, columns = np.indices(IMAGE.shape[:2])
    marked = 255 * (np.hypot(rows - FISH[0].landmarks[2, 0], columns - FISH[0].landmarks[2, 1]) < 4)
    grey = review.render_thumbnail(marked, FISH[0], template).pixels[..., 0]
    assert np.argwhere(grey > 128).mean(axis=0) == pytest.approx(first.landmarks[2], abs=0.5)


@pytest.mark.parametrize("name", ["wings.shapefinder", "wings/shapefinder-project/model.shapefinder"])
def test_a_model_is_named_by_its_study_and_date(tmp_path, name):
    path = tmp_path / name
    assert describe_model(path) == "wings"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (0, datetime(2026, 3, 4, 9, 30).astimezone().timestamp()))
    assert describe_model(path) == "wings, 4 Mar 2026 09:30"
