"""The parts of the tracker that need no model."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from shapefinder import Detection
from shapefinder.core.data.specimen import MIN_DOUBTFUL_LINK
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.tracking.appearance import Appearance, is_unchanged, take_snapshot
from shapefinder.core.inference.tracking.confirmation import is_confirmable
from shapefinder.core.inference.tracking.identity import correct_identities
from shapefinder.core.inference.tracking.links import assign_links
from shapefinder.core.inference.tracking.motion import Motion, compute_distance, compute_rotation
from shapefinder.core.inference.tracking.track import Track, TrackPoint, append_point, interpolate_gaps

FOOTPRINT = np.array([[-0.15, -0.5], [-0.15, 0.5], [0.15, 0.5], [0.15, -0.5]])


def draw_larva(pose, tail_contrast=0.3):
    """Return the pyramid of an image of a dark head and a faint tail."""
    rows, columns = np.moveaxis(pose.to_template(np.moveaxis(np.indices((240, 240)), 0, -1) + 0.0), -1, 0)
    head, tail = np.hypot(rows / 0.1, (columns - 0.3) / 0.2) < 1, (abs(rows) < 0.04) & (abs(columns) < 0.5)
    pixels = gaussian_filter(200 * (1 - np.maximum(0.8 * head, tail_contrast * tail)), 1)
    return InputImage.from_array(pixels.astype(np.uint8)).build_pyramid()


def make_point(frame, row=0.0, column=0.0, size=40.0, angle=0.0, score=0.9):
    box = (row - 5, column - 20, row + 5, column + 20)
    detection = Detection(box=box, score=score, pose=Pose(row, column, size, angle))
    return TrackPoint(frame, detection, FOOTPRINT, np.array([row, column], float), size**2)


def make_track(points, number=None):
    start, end = (
        Motion(point.frame, point.detection.pose, point.anchor) for point in (points[0], points[-1])
    )
    return Track(0, end, None, FOOTPRINT, False, 0, None, False, start, tuple(points), number=number)


@given(st.integers(0, 2**16), st.integers(1, 4))
def test_links_maximize_the_total_score(seed, count):
    scores = np.random.default_rng(seed).normal(2, 5, (count, count))
    links = assign_links(scores)
    total = sum(scores[link.row, link.column] for link in links if link.column is not None)
    expected = max(scores[range(count), order].clip(0).sum() for order in permutations(range(count)))
    assert total == pytest.approx(expected)
    assert all(0 <= link.doubt <= 0.5 for link in links)


def test_only_an_ambiguous_assignment_is_doubtful():
    links = assign_links(np.array([[15.0, 14.5, -9], [14.5, 15, -9], [-9, -9, 15]]))
    assert [link.doubt >= MIN_DOUBTFUL_LINK for link in links] == [True, True, False]


@pytest.mark.parametrize(
    ("expected", "is_near"),
    [
        (Pose(131.3, 112.6, 48, 35), True),
        (Pose(70.5, 160.2, 48, 150), False),
        (Pose(120, 120, 48, -160), False),
    ],
)
def test_appearance_recovers_a_rigid_motion(expected, is_near):
    pose = Pose(120, 120, 48, 20)
    appearance = Appearance.from_pose(draw_larva(pose), pose, pose.to_image(FOOTPRINT))
    prediction = Motion(0, pose, pose.to_image(np.array([0, 0.3]))).predict(1)
    match = appearance.match_near if is_near else appearance.match_far
    peak = max(match(draw_larva(expected), prediction, True), key=lambda peak: peak.similarity)
    assert compute_distance(expected, peak.pose) < 0.03
    assert compute_rotation(expected, peak.pose) < 4
    assert peak.similarity > 0.95


def test_snapshot_notices_a_faint_tail():
    pose = Pose(120, 120, 48, 20)
    snapshot, same, other = (take_snapshot(draw_larva(pose, contrast), pose) for contrast in (0.15, 0.15, 0))
    assert (is_unchanged(snapshot, same), is_unchanged(snapshot, other)) == (True, False)


def test_interpolation_turns_the_short_way():
    points = interpolate_gaps((make_point(0, angle=170), make_point(2, 10, 20, angle=-170), make_point(6)), 2)
    assert [point.frame for point in points] == [0, 1, 2, 6]
    middle = points[1].detection
    assert (middle.interpolated, middle.box, middle.pose.angle % 360) == (True, (0, -10, 10, 30), 180)


@pytest.mark.parametrize(
    ("score", "expected_frames", "is_doubtful"), [(0.1, [0, 2], False), (0.9, [0, 1, 2], True)]
)
def test_reversed_point_is_discarded_if_weak_and_else_reviewed(score, expected_frames, is_doubtful):
    points = append_point((make_point(0), make_point(1, angle=180, score=score)), make_point(2))
    assert [point.frame for point in points] == expected_frames
    assert (points[-1].detection.link_doubt >= MIN_DOUBTFUL_LINK) == is_doubtful


@pytest.mark.parametrize(
    ("score", "speed", "distance", "expected"),
    [
        (0.6, 0, 20, True),
        (0.3, 0, 200, False),
        (0.3, 10, 200, True),
        (0.3, 10, 20, False),
        (0.1, 10, 200, False),
    ],
)
def test_weak_track_is_confirmed_only_if_it_moves_on_its_own(score, speed, distance, expected):
    track = make_track([make_point(frame, 0, speed * frame, score=score) for frame in range(5)])
    neighbour = make_track([make_point(frame, distance, speed * frame) for frame in range(5)], 1)
    assert is_confirmable(track, [track, neighbour], 0.5, 5) == expected


@pytest.mark.parametrize(
    ("sizes", "min_distance", "is_exchanged"),
    [((40, 48), 10, True), ((40, 40.5), 10, False), ((40, 48), 100, False)],
)
def test_signatures_overrule_a_wrong_crossing(sizes, min_distance, is_exchanged):
    rng = np.random.default_rng(0)
    tracks = [
        make_track(
            [
                make_point(
                    frame,
                    sign * (min_distance / 2 + 8 * abs(frame - 10)),
                    size=sizes[index ^ (frame >= 10)] * rng.normal(1, 0.02),
                )
                for frame in range(21)
            ],
            index + 1,
        )
        for index, sign in enumerate((1, -1))
    ]
    first, second = correct_identities(tracks)
    assert (first.number, second.number) == (1, 2)
    expected = tracks[0].points[:10] + tracks[is_exchanged].points[10:]
    assert [point.detection.pose for point in first.points] == [point.detection.pose for point in expected]
    assert (first.points[10].detection.link_doubt >= MIN_DOUBTFUL_LINK) == is_exchanged
