"""The search of all windows at once, against inference in single windows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from shapefinder.core.data.parameters import PRESETS
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.sliding_search import search_exhaustively
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import extract_window_features
from shapefinder.core.models.windows import SearchRange
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.errors import ShapefinderError

POSE_PRIOR = PosePrior.from_poses([Pose(0, 0, 80, angle) for angle in (-3, 0, 3)])
SEARCH_RANGE = SearchRange(60, 100, np.array([0.0, 25.0]))


def make_random_tree(rng, **overrides):
    parameters = replace(PRESETS["paper"], block_rows=1, block_columns=2, **overrides)
    structure = TreeStructure.from_grid(Grid(5, 10, 0.1, 0.03, -0.07), parameters)
    structure = replace(structure, leaf_mask=np.array([[1, 0, 1], [1, 1, 1]], bool))
    leaf_weights = rng.standard_normal((2, 3, structure.leaf_size), np.float32)
    return AndOrTree(structure, leaf_weights, rng.standard_normal(structure.root_size, np.float32))


def build_features(mask):
    return FeaturePyramid(InputImage.from_array(np.uint8(40 + 180 * mask)).build_pyramid(), 80)


def draw_blobs(rng):
    return build_features(ndimage.gaussian_filter(rng.normal(size=(110, 140)), 9) > 0)


def infer_scores(tree, features, poses):
    windows = extract_window_features(tree.structure, features, poses, POSE_PRIOR)
    return np.array([tree.infer(window)[0] for window in windows])


@pytest.mark.parametrize("overrides", [{"pooling_weight": 0}, {"root_verification": False}])
@pytest.mark.parametrize("seed", range(2))
def test_each_peak_has_the_score_of_its_window(seed, overrides):
    rng = np.random.default_rng(seed)
    tree, features = make_random_tree(rng, **overrides), draw_blobs(rng)
    windows = search_exhaustively(tree, 2, features, SEARCH_RANGE, POSE_PRIOR, 2)
    assert set(windows.component_indices) == {2}
    assert set(zip(windows.angles, windows.mirrored, strict=True)) == set(SEARCH_RANGE.orientations)
    assert ((windows.centres > -15) & (windows.centres < [125, 155])).all()
    # Rounding may move a point across the border of a cell, or a direction across that of a bin.
    assert np.mean(abs(windows.scores - infer_scores(tree, features, windows.poses)) < 0.1) > 0.95


def test_the_best_window_of_a_matched_filter_is_its_source():
    rng = np.random.default_rng(0)
    tree, features = make_random_tree(rng, contour_weight=0, geometry_weight=0), draw_blobs(rng)
    pose = Pose(50, 75, 80, 25, True)
    (window,) = extract_window_features(tree.structure, features, [pose], POSE_PRIOR)
    root_weights = np.zeros_like(tree.root_weights)
    root_weights[-len(window.root_features) : -2] = (
        window.root_features[:-2] - window.root_features[:-2].mean()
    )
    tree = AndOrTree(tree.structure, np.zeros_like(tree.leaf_weights), root_weights)
    windows = search_exhaustively(tree, 0, features, SEARCH_RANGE, POSE_PRIOR, 2)
    best = windows.poses[windows.scores.argmax()]
    assert (best.size, best.angle, best.mirrored) == pytest.approx((80, 25, True))
    assert np.hypot(best.row - pose.row, best.column - pose.column) < 8
    # A single window lacks the segments that cross its border.
    assert windows.scores.max() == pytest.approx(infer_scores(tree, features, [best])[0], rel=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (3, 90), (110, 140)])
def test_a_blank_image_has_no_peak(shape):
    tree = make_random_tree(np.random.default_rng(0))
    assert not len(search_exhaustively(tree, 0, build_features(np.zeros(shape)), SEARCH_RANGE, POSE_PRIOR, 2))


@pytest.mark.parametrize(
    "overrides", [{"dense_cells": True}, {"min_piece_length": 0.0}, {"pb_resolution": -1}], ids=str
)
def test_an_invalid_structure_is_rejected(overrides):
    structure = make_random_tree(np.random.default_rng(0)).structure
    with pytest.raises(ShapefinderError, match=next(iter(overrides))):
        replace(structure, **overrides)
