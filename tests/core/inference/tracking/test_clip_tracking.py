"""Whole clips: crossings, occlusions, newcomers, rests and cuts."""

from dataclasses import replace

import numpy as np
import pytest

from shapefinder import Tracking
from shapefinder.core.inference.tracking.clip_tracking import ClipTracker
from shapefinder.core.inference.tracking.full_search import FullSearch
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample.swimming import CROSSING_FISH, SwimmingClip

ONE_FISH = SwimmingClip(frame_count=16, animals=CROSSING_FISH[:1])
CROP = np.s_[60:260, :300]


@pytest.fixture(scope="module")
def frames():
    return [ONE_FISH.draw_frame(index)[CROP] for index in range(ONE_FISH.frame_count)]


@pytest.fixture(scope="module")
def background():
    return replace(ONE_FISH, animals=()).draw_frame(0)[CROP]


def track_frames(model, frames, **settings):
    """Return the detections of each frame."""
    tracking = Tracking(**settings)
    tracker, results = ClipTracker(model, tracking=tracking), []
    for start in range(0, len(frames), tracking.search_interval):
        results += run_to_completion(tracker.track_segment(frames[start : start + tracking.search_interval]))
    return [detections for _, detections in results + tracker.finish()]


def list_tracks(results):
    return [[detection.track for detection in detections] for detections in results]


def test_crossing_fish_keep_their_identities_and_headings(model):
    clip = SwimmingClip(animals=CROSSING_FISH)
    indices = range(20, 74, 3)
    results = track_frames(model, [clip.draw_frame(index)[:330] for index in indices])
    assert list_tracks(results) == len(indices) * [[1, 2]]
    first_fish, first_track = (
        clip.get_specimens(indices[0])[0],
        min(results[0], key=lambda item: item.pose.column),
    )
    order = slice(None, None, 1 if first_track.track == first_fish.track else -1)
    for index in (0, 1, -2, -1):
        for detection, expected in zip(
            results[index][order], clip.get_specimens(indices[index]), strict=True
        ):
            assert np.linalg.norm(detection.landmarks - expected.landmarks, axis=1).mean() < 10


@pytest.mark.parametrize(
    ("settings", "expected_gap", "expected_track"),
    [({}, [1], 1), ({"max_gap": 2}, [], 2), ({"max_gap": 2, "animal_count": 1}, [], 1)],
)
def test_occlusion_is_bridged_up_to_max_gap(
    model, frames, background, settings, expected_gap, expected_track
):
    results = track_frames(model, [*frames[:6], *4 * [background], *frames[10:]], **settings)
    assert list_tracks(results) == 6 * [[1]] + 4 * [expected_gap] + 6 * [[expected_track]]
    for index, detections in enumerate(results):
        for detection in detections:
            is_hidden = 6 <= index < 10
            assert (
                detection.interpolated
                == (detection.outline is None)
                == (detection.landmarks is None)
                == is_hidden
            )
            assert detection.pose.column == pytest.approx(
                CROSSING_FISH[0].compute_position(index / 25)[1], abs=15
            )


def test_newcomer_is_followed_back_from_its_key_frame(model, frames, background, monkeypatch):
    searches, detect = [], FullSearch.detect
    monkeypatch.setattr(FullSearch, "detect", lambda *arguments: searches.append(1) or detect(*arguments))
    assert list_tracks(track_frames(model, [*3 * [background], *frames[:7]])) == 3 * [[]] + 7 * [[1]]
    assert len(searches) == 2


def test_resting_fish_keeps_its_shape_despite_noise(model, frames):
    noise = np.random.default_rng(0).normal(0, 2, (6, *frames[0].shape))
    results = track_frames(model, list((frames[0] + noise).clip(0, 255).astype(np.uint8)))
    assert len({detection.landmarks.tobytes() for (detection,) in results}) == 1


def test_empty_clip_has_no_track(model, background):
    assert track_frames(model, 3 * [background[:100, :100]]) == [[], [], []]


def test_state_does_not_grow_with_the_clip(model, frames):
    tracker, sizes = ClipTracker(model, tracking=Tracking(max_gap=3)), []
    for _ in range(5):
        run_to_completion(tracker.track_segment(20 * frames[:1]))
        (track,) = tracker.state.tracks
        sizes.append((len(track.points), len(track.signatures), len(tracker.state.shapes)))
    assert sizes[1:] == 4 * [(4, 30, 4)]
