"""Refitting a specimen's untouched landmarks after a user has moved others.

The errors of neighbouring landmarks are correlated, so Gaussian conditioning on the moves gives a new
start. The landmark stages then read the image again from there, with the user's points pinned.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.inference.photo_context import PhotoContext
from shapefinder.core.inference.refinement import apply_refiner
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.morphometrics.shape_prior import defines_pose
from shapefinder.core.runtime.arrays import Array, check_shape
from shapefinder.core.runtime.errors import ShapefinderError

# Lengths are in object lengths. The correlation of two points' errors decays with their distance.
_NEIGHBOUR_CORRELATION = 0.6
_CORRELATION_LENGTH = 0.25
# The same for two points' deviations from the template.
_SHAPE_CORRELATION = 0.9
# A template narrower than this does not tell a specimen from its mirror image.
_MAX_COLLINEAR_WIDTH = 0.06
# The standard deviation of an untouched point as an observation, relative to its expected error.
_RELATIVE_OBSERVATION_STD = 1.0
# The variance of a fixed point, in squared tokens.
_FIXED_POINT_VARIANCE = 0.05
# Beyond this multiple of a point's expected error, the cascade's move is a correction and not drift.
_MAX_RELATIVE_DRIFT = 4
_EPSILON = 1e-9


def prepare_refit(context: PhotoContext, specimen: Specimen) -> None:
    """Run the backbone on a specimen if `refit_landmarks` will need it, so that the first refit is quick."""
    detector, landmarks = context.get_detector(specimen), specimen.landmarks
    count = detector.shape.point_layout.landmark_count
    if (
        detector.token_refiner
        and landmarks is not None
        and len(landmarks) == count
        and defines_pose(landmarks)
    ):
        mirrored = _is_mirrored(detector, specimen, landmarks)
        points = _extend_to_all_points(detector, landmarks, mirrored)
        context.get_tokens(detector, fit_pose(detector.shape.template, points, mirrored))


def refit_landmarks(context: PhotoContext, specimen: Specimen, is_fixed: Array, previous: Array) -> Array:
    """Refit the landmarks that a user has not touched.

    Parameters
    ----------
    context : PhotoContext
    specimen : Specimen
        With the landmarks after the user's edit.
    is_fixed : (landmark_count,) ndarray of bool
        The landmarks that the user has moved or placed, in this edit or an earlier one.
    previous : (landmark_count, 2) ndarray
        The landmarks before this edit, with NaN for one that was missing.

    Returns
    -------
    (landmark_count, 2) ndarray
        Fixed and missing landmarks are unchanged. No other one moves farther than the edit's longest move,
        or out of the image.
    """
    detector, landmarks = context.get_detector(specimen), specimen.landmarks
    template, count = detector.shape.template, detector.shape.point_layout.landmark_count
    if landmarks is None or len(landmarks) != count or not detector.refiner:
        actual_count = 0 if landmarks is None else len(landmarks)
        raise ShapefinderError(
            f"the model was trained on {count} landmarks, but the specimen has {actual_count}"
        )
    check_shape("previous", previous, (count, 2))
    check_shape("is_fixed", is_fixed, (count,))
    is_known = ~np.isnan(landmarks[:, 0])
    is_free = is_known & ~is_fixed
    if not (is_free.any() and (is_fixed & is_known).any() and defines_pose(previous)):
        return landmarks.copy()

    before = _extend_to_all_points(detector, previous, _is_mirrored(detector, specimen, previous))
    pinned = np.flatnonzero(is_fixed & is_known)
    moves = landmarks[pinned] - before[pinned]
    start = before + _interpolate(template, pinned, moves, _NEIGHBOUR_CORRELATION)
    mirrored = _is_mirrored(detector, specimen, start[:count])
    is_pinned = np.isin(np.arange(len(template)), pinned)
    size = fit_pose(template, start, mirrored).size
    errors = _get_expected_errors(detector, specimen)
    if detector.token_refiner:
        shifts = (_locate_by_tokens(context, detector, start, mirrored, is_pinned, errors) - before)[:count]
    else:
        # A second pass of the cascade drifts from a correct fit. The difference of two passes cancels that.
        reference, estimate = (
            apply_refiner(detector.refiner, template, context.image, points, mirrored, is_pinned)[0]
            for points in (before, start)
        )
        drift = (reference - before)[:count]
        is_noise = np.linalg.norm(drift, axis=1) < _MAX_RELATIVE_DRIFT * errors[:count] * size
        shifts = (estimate - before)[:count] - drift * is_noise[:, None]

    distances = np.linalg.norm(shifts, axis=1, keepdims=True) + _EPSILON
    # A shift below a point's expected error is mostly noise. A far larger one has found another structure.
    weights = distances**2 / (distances**2 + (errors[:count, None] * size) ** 2)
    refitted = landmarks + shifts * np.minimum(weights, np.linalg.norm(moves, axis=1).max() / distances)
    is_inside = ((refitted >= -0.5) & (refitted <= np.subtract(context.image.pixels.shape[:2], 0.5))).all(
        axis=1
    )
    return np.where((is_free & is_inside)[:, None], refitted, landmarks)


def _is_mirrored(detector: CategoryDetector, specimen: Specimen, landmarks: Array) -> bool:
    template = detector.shape.template[: len(landmarks)]
    if isinstance(specimen, Detection) and np.ptp(template[:, 0]) < _MAX_COLLINEAR_WIDTH:
        return specimen.pose.mirrored
    return fit_pose(template, landmarks).mirrored


def _interpolate(template: Array, indices: Array, offsets: Array, correlation: float) -> Array:
    """Return all points' expected (point_count, 2) offsets, given the `offsets` of those at `indices`."""
    covariance = correlation * np.exp(-cdist(template, template[indices]) / _CORRELATION_LENGTH)
    covariance[indices, np.arange(len(indices))] = 1
    return covariance @ np.linalg.solve(covariance[indices], offsets)


def _extend_to_all_points(detector: CategoryDetector, landmarks: Array, mirrored: bool) -> Array:
    """Return (point_count, 2) points: the known landmarks, and the template's other points warped to them."""
    template, known = detector.shape.template, np.flatnonzero(~np.isnan(landmarks[:, 0]))
    points = fit_pose(template[known], landmarks[known], mirrored).to_image(template)
    return points + _interpolate(template, known, landmarks[known] - points[known], _SHAPE_CORRELATION)


def _get_expected_errors(detector: CategoryDetector, specimen: Specimen) -> Array:
    """Return each annotated point's expected error, in object lengths."""
    assert detector.refiner
    errors = detector.refiner.mean_errors[: detector.shape.point_layout.annotated_point_count].copy()
    if isinstance(specimen, Detection) and specimen.uncertainty is not None:
        relative = specimen.uncertainty / specimen.pose.size
        errors[: len(relative)] = np.where(np.isnan(relative), errors[: len(relative)], relative)
    return errors


def _locate_by_tokens(
    context: PhotoContext,
    detector: CategoryDetector,
    points: Array,
    mirrored: bool,
    is_pinned: Array,
    errors: Array,
) -> Array:
    """Locate the points with the localizer's prior conditioned on `points` and their expected `errors`."""
    assert detector.token_refiner
    template, localizer, count = detector.shape.template, detector.token_refiner.localizer, len(errors)
    tokens, pose = context.get_tokens(detector, fit_pose(template, points, mirrored))
    grid = localizer.grid
    positions = (pose.to_template(points[:count]) - grid.corner) / grid.cell_size
    variances = np.where(is_pinned[:count], 0, (_RELATIVE_OBSERVATION_STD * errors / grid.cell_size) ** 2)
    covariance = localizer.prior_covariance + _FIXED_POINT_VARIANCE * np.eye(2 * count)
    noise = np.diag(np.maximum(variances, _FIXED_POINT_VARIANCE).repeat(2))
    gain = np.linalg.solve(covariance + noise, covariance).T
    conditioned = replace(
        localizer,
        prior_means=localizer.prior_means
        + (gain @ (positions - localizer.prior_means).ravel()).reshape(-1, 2),
        prior_covariance=covariance - gain @ covariance,
    )
    located = points.copy()
    located[:count] = np.where(is_pinned[:count, None], points[:count], conditioned.locate(tokens, pose)[0])
    return located
