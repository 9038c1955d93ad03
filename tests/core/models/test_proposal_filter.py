"""The proposal filter against its definition, and the selection of windows."""

import numpy as np
import pytest
from scipy.ndimage import maximum_filter

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.hog_cells import CHANNEL_COUNT
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.models.proposal_filter import (
    ProposalFilter,
    _compute_local_maxima,
    apply_proposal_filters,
    enumerate_windows,
    extract_proposal_features,
)
from shapefinder.core.models.windows import SearchRange, Windows

L_SHAPE = np.array([[-0.2, -0.5], [0.2, -0.5], [0.2, 0.5], [0.05, 0.5], [0.05, -0.2], [-0.2, -0.2]])


def build_features(image):
    return FeaturePyramid(InputImage.from_array(image).build_pyramid(), 64)


@pytest.mark.parametrize(("angle", "mirrored"), [(0, False), (45, False), (120, True), (-75, True)])
def test_a_matched_filter_recovers_the_pose_with_the_score_of_its_features(angle, mirrored, monkeypatch):
    monkeypatch.setattr("shapefinder.core.models.proposal_filter._RETAINED_ENERGY", 0.9999)
    grid, pose = Grid(5, 9, 0.125), Pose(75.5, 91.5, 64, angle, mirrored)
    features = build_features(0.2 + compute_coverage(pose.to_image(L_SHAPE), (168, 168)))
    (cells,) = extract_proposal_features(grid, features, [pose])
    weights = cells - cells.mean(axis=(0, 1))
    assert weights.shape == (5, 9, CHANNEL_COUNT)
    proposal_filter = ProposalFilter(grid, weights, 0.0, np.array([0.01, 0]))
    search_range = SearchRange(50, 80, np.arange(-180.0, 180, 15))
    windows = apply_proposal_filters([proposal_filter], [search_range], features, 3)
    best = windows[windows.select_top(1, 1)]
    (best_pose,) = best.poses
    assert (best_pose.size, best_pose.angle, best_pose.mirrored) == (64, angle, mirrored)
    assert np.hypot(best_pose.row - pose.row, best_pose.column - pose.column) < 1
    assert best.scores[0] == pytest.approx(np.vdot(weights, cells), rel=0.01)


def test_the_sliding_window_covers_each_scale_and_both_mirror_states():
    features, search_range = build_features(np.zeros((200, 200))), SearchRange(32, 180, np.zeros(1))
    windows = Windows.concatenate(list(enumerate_windows(Grid(4, 8, 0.125), 0, features, search_range, 2)))
    np.testing.assert_allclose(np.unique(windows.sizes), 32 * 2 ** (np.arange(6) / 2))
    assert windows.mirrored.mean() == 0.5


def test_select_top_skips_duplicates_and_limits_windows_per_object():
    poses = [
        Pose(0, 0, 100),
        Pose(1, 1, 101, angle=2),  # a duplicate of the first
        Pose(0, 0, 100, mirrored=True),
        Pose(0, 0, 100, angle=90),  # the third on this object
        Pose(500, 0, 100),
        Pose(900, 0, 100),
    ]
    windows = Windows.from_poses(poses, 0).with_scores(np.arange(9, 3, -1))
    assert windows.select_top(3, max_per_object=2).tolist() == [0, 2, 4]
    assert windows.select_top(1, max_per_object=2, keep_score=3).tolist() == [0, 2, 4, 5]


def test_windows_agree_with_their_poses_and_are_copied_on_change():
    poses = [Pose(1, 2, 30, 40, True), Pose(5, 6, 70, -80)]
    windows = Windows.from_poses(poses, np.array([1, 0]))
    changed = windows.with_scores(np.array([0.5, 0.25])).with_centres(np.zeros((2, 2)))
    assert (windows.poses, windows.scores.tolist()) == (poses, [0, 0])
    assert (changed.scores.tolist(), changed.component_indices.tolist()) == ([0.5, 0.25], [1, 0])
    assert (windows.centres.tolist(), changed.centres.any()) == ([[1, 2], [5, 6]], False)
    np.testing.assert_allclose(windows.transform_points(L_SHAPE), [pose.to_image(L_SHAPE) for pose in poses])


@pytest.mark.parametrize("shape", [(1, 1, 2), (2, 9, 1), (11, 7, 3)])
def test_local_maxima_equal_a_maximum_filter(shape):
    maps = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(_compute_local_maxima(maps), maximum_filter(maps, (5, 5, 1)))
