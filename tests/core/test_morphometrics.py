"""Procrustes analysis, the shape and pose priors, and outline correspondence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shapefinder.core.geometry.polygons import interpolate_outline
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.morphometrics.correspondence import align_outline_points
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.morphometrics.procrustes import align_procrustes, fit_pose
from shapefinder.core.morphometrics.shape_prior import fit_shape_prior
from shapefinder.core.runtime.errors import ShapefinderError

FISH = np.array([[0, -5], [-1.6, -3], [-2.6, -1], [-0.5, 3], [-1.5, 5], [1.5, 5], [0.5, 3], [1.4, -2.5]])
FISH = (FISH - FISH.mean(axis=0)) / 10
IMAGE_SHAPE = 200, 300
pose_strategy = st.builds(
    Pose, st.floats(-99, 99), st.floats(-99, 99), st.floats(1, 999), st.floats(-179, 179), st.booleans()
)


def sample_pose(rng, mirrored):
    return Pose(*rng.uniform(0, 500, 2), rng.uniform(80, 120), rng.uniform(-180, 180), bool(mirrored))


def sample_population(count=300):
    """Return shapes in random poses, their two true modes and weights, and which third is mirrored."""
    rng, ones = np.random.default_rng(0), np.ones_like(FISH)
    pose_directions = np.reshape([ones * [1, 0], ones * [0, 1], FISH, FISH[:, ::-1] * [-1, 1]], (4, -1))
    basis, _ = np.linalg.qr(np.vstack([pose_directions, rng.normal(size=(2, FISH.size))]).T)
    modes = basis.T[4:].reshape(2, -1, 2)
    weights = rng.normal(size=(count, 2)) * [0.04, 0.015]
    shapes = FISH + np.tensordot(weights, modes, 1) * np.linalg.norm(FISH)
    mirrored = np.arange(count) % 3 == 0
    image_shapes = [
        sample_pose(rng, is_mirrored).to_image(shape)
        for shape, is_mirrored in zip(shapes, mirrored, strict=True)
    ]
    return np.array(image_shapes), modes, weights, mirrored


@given(pose_strategy)
def test_pose_is_recovered_from_incomplete_points(pose):
    points = pose.to_image(FISH)
    np.testing.assert_allclose(pose.to_template(points), FISH, atol=1e-9)
    points[2] = np.nan
    np.testing.assert_allclose(fit_pose(FISH, points).matrix, pose.matrix, atol=1e-6)


def test_modes_are_recovered_from_rotated_and_mirrored_shapes():
    shapes, modes, weights, mirrored = sample_population()
    prior = fit_shape_prior(shapes)
    assert np.array_equal(align_procrustes(shapes)[1], mirrored)
    np.testing.assert_allclose(prior.deviations[:2], weights.std(axis=0, ddof=1), rtol=0.02)
    assert prior.variance_explained[:2].sum() > 0.999
    rotation = fit_pose(prior.template, FISH).matrix[:, :2]
    for actual, expected in zip(prior.modes @ rotation.T, modes, strict=False):
        assert abs(np.vdot(actual, expected)) / np.linalg.norm(actual) > 0.995
    assert np.ptp(prior.template[:, 1]) == pytest.approx(1)
    assert prior.template[:, 0] @ prior.template[:, 1] == pytest.approx(0, abs=1e-9)
    for shape in shapes[:6]:
        np.testing.assert_allclose(prior.reconstruct_in_image(*prior.project(shape)), shape, atol=0.05)


def test_missing_points_are_imputed():
    shapes, *_ = sample_population(60)
    incomplete = np.where(np.random.default_rng(1).random((60, 8, 1)) < 0.08, np.nan, shapes)
    prior = fit_shape_prior(incomplete)
    np.testing.assert_allclose(prior.deviations[:2], fit_shape_prior(shapes).deviations[:2], rtol=0.1)
    assert np.abs([prior.impute_missing(shape) for shape in incomplete] - shapes).max() < 2


def test_mode_count_is_less_than_specimen_count():
    assert len(fit_shape_prior(np.random.default_rng(2).normal(size=(4, 12, 2))).modes) == 3


@pytest.mark.parametrize(
    ("missing", "message"), [(np.s_[:, 3], "landmark 4 is missing"), (np.s_[1, 1:], "specimen 2 has fewer")]
)
def test_error_names_the_invalid_landmark_or_specimen(missing, message):
    shapes, *_ = sample_population(5)
    shapes[missing] = np.nan
    with pytest.raises(ShapefinderError, match=message):
        fit_shape_prior(shapes)


@pytest.fixture(scope="module")
def oriented_prior():
    """A prior with four modes, fitted to shapes that have a dominant angle."""
    rng = np.random.default_rng(3)
    poses = [Pose(50, 50, rng.normal(100, 8), rng.normal(10, 6), i % 2 == 0) for i in range(30)]
    shapes = [pose.to_image(FISH + rng.normal(0, 0.01, FISH.shape)) for pose in poses]
    return fit_shape_prior(np.array(shapes), 4)


def test_log_density_is_the_product_of_the_papers_distributions(oriented_prior):
    pose, weights = oriented_prior.sample(IMAGE_SHAPE, np.random.default_rng(4))
    sizes, mean_angle = oriented_prior.pose_prior.sizes, oriented_prior.pose_prior.mean_angle
    angle_offsets = compute_angle_difference(mean_angle, oriented_prior.pose_prior.angles)
    values = [pose.size - sizes.mean(), compute_angle_difference(mean_angle, pose.angle), *weights]
    scales = [sizes.std(), angle_offsets.std(), *oriented_prior.deviations]
    expected = stats.truncnorm.logpdf(values, -3, 3, scale=scales).sum() - np.log(2 * np.prod(IMAGE_SHAPE))
    assert oriented_prior.compute_log_density(pose, weights, IMAGE_SHAPE) == pytest.approx(expected)
    assert oriented_prior.compute_log_density(pose, 3.1 * oriented_prior.deviations, IMAGE_SHAPE) == -np.inf


def test_samples_follow_the_prior(oriented_prior):
    rng = np.random.default_rng(5)
    samples = [oriented_prior.sample(IMAGE_SHAPE, rng) for _ in range(1500)]
    assert all(np.isfinite(oriented_prior.compute_log_density(*sample, IMAGE_SHAPE)) for sample in samples)
    poses, weights = zip(*samples, strict=True)
    np.testing.assert_allclose(np.std(weights, axis=0), oriented_prior.deviations, rtol=0.08)
    assert np.mean([pose.mirrored for pose in poses]) == pytest.approx(0.5, abs=0.05)


def test_mirrored_instance_exchanges_paired_landmarks():
    symmetric_shape = np.array([[0, -0.5], [0, 0.5], [-0.4, 0.1], [0.4, 0.1]])
    shapes = symmetric_shape + np.random.default_rng(6).normal(0, 0.002, (9, 4, 2))
    prior = fit_shape_prior(shapes, pairs=[(2, 3)])
    mirrored = prior.reconstruct_in_image(Pose(0, 0, 1, 180, mirrored=True), np.zeros(0))
    np.testing.assert_allclose(mirrored, prior.reconstruct_in_image(Pose(0, 0, 1), np.zeros(0)), atol=0.01)


def test_search_angles_cover_the_margin_around_the_training_angles():
    angles = PosePrior(np.ones(3), np.array([170.0, 178, -175])).list_search_angles(20, 15)
    assert all(abs(compute_angle_difference(angles, angle)).min() <= 7.5 for angle in range(150, 206))
    assert len(angles) <= 5
    assert len(PosePrior(np.ones(4), np.array([0.0, 80, 190, 260])).list_search_angles(20, 15)) == 24


def test_correspondence_is_invariant_to_start_point_orientation_and_reflection():
    rng = np.random.default_rng(7)
    poses = [sample_pose(rng, i % 2) for i in range(12)]
    outlines = [pose.to_image(interpolate_outline(FISH + rng.normal(0, 0.005, FISH.shape))) for pose in poses]
    reordered = [np.roll(outline, rng.integers(64), axis=0)[:: rng.choice([-1, 1])] for outline in outlines]
    aligned = align_outline_points(reordered, 25)
    shapes = np.array([pose.to_template(points) for pose, points in zip(poses, aligned, strict=True)])
    assert abs(shapes - shapes.mean(axis=0)).max() < 0.04
