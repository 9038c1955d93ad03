"""Speed, heading, bending and tail beat of animals whose motion is known."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapefinder
from shapefinder import Dataset, Detection, Photo, Scheme, ShapefinderError, Specimen
from shapefinder.analysis.tracks.tail_beat import estimate_beat_frequency
from shapefinder.cli import main
from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.sample.swimming import SEPARATE_FISH, SwimmingClip

CHAIN = Scheme(("a", "b", "c"))


def make_dataset(frames, scheme, times=None):
    photos = (
        Photo(
            Path("clip.mp4"),
            (500, 500),
            tuple(specimens),
            index,
            time_s=None if times is None else times[index],
        )
        for index, specimens in enumerate(frames)
    )
    return Dataset(tuple(photos), scheme)


def make_chain(column, track=1, angle=0):
    """Return a straight detection whose first landmark is on the left unless it is rotated."""
    pose = Pose(100 * track, column, 20, angle)
    landmarks = pose.to_image(np.array([[0, -0.5], [0, 0], [0, 0.5]]))
    return Detection(landmarks=landmarks, pose=pose, score=0.9, track=track)


def test_true_outlines_give_the_true_motion():
    tracks = shapefinder.measure_tracks(SwimmingClip(50, SEPARATE_FISH).build_dataset(), scale="0.5mm")
    for track, animal in zip(tracks, SEPARATE_FISH, strict=True):
        summary = track.summarize()
        np.testing.assert_allclose(track.get_columns()["speed_mm_per_s"], animal.speed / 2)
        assert summary["mean_speed_mm_per_s"] == pytest.approx(animal.speed / 2)
        assert summary["tail_beat_hz"] == pytest.approx(animal.tail_beat_hz, rel=0.005)
        assert summary["length_mm"] == pytest.approx(animal.length / 2, rel=0.05)
        assert abs(compute_angle_difference(animal.heading, track.headings)).max() < 8


def test_tracked_video_gives_speed_and_tail_beat_within_two_percent(model_path, tmp_path):
    clip = SwimmingClip()
    arguments = [model_path, clip.write(tmp_path / "clip.mp4"), "-o", tmp_path / "swim.csv"]
    assert main(["detect", *map(str, arguments), "--track", "--scale", "0.5mm"]) == 0
    with (tmp_path / "swim.tracks.csv").open(encoding="utf-8-sig") as file:
        summaries = sorted(csv.DictReader(file), key=lambda row: -float(row["distance_px"]))
    for summary, animal in zip(summaries, clip.animals, strict=True):
        assert int(summary["observed_frames"]) == clip.frame_count
        assert float(summary["mean_speed_mm_per_s"]) == pytest.approx(animal.speed / 2, rel=0.02)
        assert float(summary["tail_beat_hz"]) == pytest.approx(animal.tail_beat_hz, rel=0.02)


@settings(max_examples=15)
@given(st.floats(-180, 180), st.floats(0.2, 2.5), st.sampled_from([-1, 1]), st.booleans())
def test_circular_body_has_its_curvature_and_tail_angle(heading, bend, side, has_outline):
    """The head is at the origin, and the body turns by `bend` radians, anticlockwise if `side` is 1."""
    length, direction = 100, np.exp(1j * np.radians(heading))
    turns = np.exp(1j * side * bend * np.linspace(0, 1, 41))
    midline = -direction * (turns - 1) * length / (1j * side * bend)
    widths = 3j * direction * turns

    def convert(points):
        return np.column_stack([-points.imag, points.real]) + 200

    specimen = Specimen(landmarks=convert(midline), track=1)
    scheme = Scheme(("head", *map(str, range(40))))
    if has_outline:
        outline = convert(np.concatenate([midline + widths, (midline - widths)[::-1]]))
        specimen, scheme = (
            Specimen(landmarks=convert(midline[[0, -1]]), outline=outline, track=1),
            Scheme(("head", "tail")),
        )
    (track,) = shapefinder.measure_tracks(make_dataset([[specimen]], scheme), scale="2mm")
    assert track.get_columns()["curvature_per_mm"][0] == pytest.approx(side * bend / length / 2, rel=0.06)
    # The midline of an outline is smoothed, which straightens its ends.
    assert track.tail_angles[0] == pytest.approx(
        np.degrees(side * bend / 2), rel=0.1 if has_outline else 0.01
    )
    assert abs(compute_angle_difference(heading + np.degrees(side * bend / 6), track.headings[0])) < 2


def test_head_is_the_end_that_leads_and_a_resting_animal_follows_its_category():
    frames = [[make_chain(300 - 5 * index), make_chain(300, track=2, angle=90)] for index in range(10)]
    moving, resting = shapefinder.measure_tracks(make_dataset(frames, CHAIN))
    np.testing.assert_allclose(abs(moving.headings), 180)
    np.testing.assert_allclose(resting.headings, -90)


def test_landmark_named_as_the_head_holds_for_an_animal_that_moves_backwards():
    frames = [[make_chain(300 + 5 * index)] for index in range(10)]
    (track,) = shapefinder.measure_tracks(make_dataset(frames, Scheme(("head_centre", "body", "tail"))))
    np.testing.assert_allclose(abs(track.headings), 180)


def test_speed_follows_irregular_times_and_is_for_each_frame_without_any():
    times = [0, 0.1, 0.4, 0.5, 1.0]
    frames = [[make_chain(100 + 50 * time_s)] for time_s in times]
    (track,) = shapefinder.measure_tracks(make_dataset(frames, CHAIN, times))
    np.testing.assert_allclose(track.speeds, 50)
    (untimed,) = shapefinder.measure_tracks(make_dataset(frames, CHAIN))
    assert untimed.summarize()["mean_speed_px_per_frame"] == 12.5
    assert not any(
        title.endswith(("per_s", "hz")) for title in [*untimed.summarize(), *untimed.get_columns()]
    )
    (timed,) = shapefinder.measure_tracks(make_dataset(frames, CHAIN, times), frame_rate=2)
    assert timed.summarize()["mean_speed_px_per_s"] == 25


def test_interpolated_position_has_a_speed_and_no_shape():
    frames = [[replace(make_chain(100 + 5 * index), interpolated=index == 2)] for index in range(5)]
    (track,) = shapefinder.measure_tracks(make_dataset(frames, CHAIN))
    assert track.speeds[2] == 5
    for values in (track.headings, track.tail_angles, track.curvatures, track.lengths):
        assert np.isnan(values).tolist() == [False, False, True, False, False]
    assert np.isnan([*shapefinder.measure(frames[2][0], CHAIN).values()]).all()
    assert (track.summarize()["observed_frames"], track.summarize()["interpolated_frames"]) == (4, 1)


@pytest.mark.parametrize(
    ("doubtful_frames", "review", "max_speed"),
    [(range(3, 6), "unreviewed", 5), (range(3, 6), "accepted", 15), (range(2, 8), "unreviewed", 15)],
)
def test_summary_omits_a_minority_of_unreviewed_doubtful_frames(doubtful_frames, review, max_speed):
    chains = [make_chain(100 + 5 * index + 20 * (index == 4)) for index in range(9)]
    frames = [
        [replace(chain, doubtful=index in doubtful_frames, review=ReviewStatus(review))]
        for index, chain in enumerate(chains)
    ]
    (track,) = shapefinder.measure_tracks(make_dataset(frames, CHAIN))
    assert track.summarize()["max_speed_px_per_frame"] == max_speed


def test_collapsed_outline_gives_no_shape_and_no_motion():
    body = np.array([[98, 50], [100, 150], [102, 50]])
    sliver = np.array([[99.9, 50], [100.1, 150], [99.91, 150], [100.1, 50]])
    frames = [[replace(make_chain(100), landmarks=None, outline=item)] for item in (body, sliver, body)]
    (track,) = shapefinder.measure_tracks(make_dataset(frames, Scheme()))
    assert np.isnan(track.tail_angles).tolist() == [False, True, False]
    assert track.summarize()["distance_px"] == pytest.approx(0)


def test_two_specimens_of_one_track_in_a_frame_are_rejected():
    with pytest.raises(ShapefinderError, match=r"track 1 of clip\.mp4 has two specimens in frame 1"):
        shapefinder.measure_tracks(make_dataset([[make_chain(0)], [make_chain(5), make_chain(90)]], CHAIN))


@given(st.floats(0.04, 0.4), st.integers(150, 600), st.integers(0, 100))
def test_beat_frequency_survives_noise_drift_gaps_and_dropped_frames(frequency, count, seed):
    rng = np.random.default_rng(seed)
    times = np.flatnonzero(rng.random(count) > 0.05).astype(float)
    angles = 10 * np.sin(2 * np.pi * frequency * times + seed) + rng.normal(0, 2, len(times)) + 0.05 * times
    angles[count // 3 : count // 3 + 10] = np.nan
    assert estimate_beat_frequency(times, angles) == pytest.approx(frequency, rel=0.02)


@pytest.mark.parametrize("count", [30, 100, 1000])
@pytest.mark.parametrize("accumulate", [np.asarray, np.cumsum], ids=["noise", "drift"])
def test_tail_without_a_rhythm_rarely_has_a_frequency(count, accumulate):
    signals = np.random.default_rng(0).normal(0, 5, (100, count))
    frequencies = [estimate_beat_frequency(np.arange(count), accumulate(signal)) for signal in signals]
    assert np.isfinite(frequencies).sum() <= 3
