"""From a coarse fit to landmarks at the image's own resolution."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.backbone import Backbone
from shapefinder.core.features.feature_pyramid import build_roi_pyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.error_model import compute_shape_residuals
from shapefinder.core.models.refiner import LandmarkRefiner
from shapefinder.core.models.token_localizer import TokenLocalizer, extract_aligned_tokens
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array

# The tokens are computed again if the first estimate moves the template by this fraction of its length.
_MAX_POSE_SHIFT = 0.09


@dataclass(frozen=True, eq=False)
class RefinedPoints:
    """The result of landmark refinement.

    Attributes
    ----------
    points : (point_count, 2) ndarray
        In image coordinates.
    errors : (annotated_point_count,) ndarray
        Each annotated point's expected error, in object lengths.
    is_unstable : bool
        Whether the fit behaved unlike those of the examples, and so needs review.
    """

    points: Array
    errors: Array
    is_unstable: bool


def refine_points(
    detector: CategoryDetector, backbone: Backbone | None, image: InputImage, points: Array, mirrored: bool
) -> RefinedPoints:
    """Refine a coarse fit.

    Parameters
    ----------
    detector : CategoryDetector
        With a refiner.
    backbone : Backbone or None
        None skips the detector's token refiner, if it has one.
    image : InputImage
    points : (point_count, 2) ndarray
        The coarse fit, in image coordinates.
    mirrored : bool

    Returns
    -------
    RefinedPoints
    """
    assert detector.refiner
    template, token_refiner = detector.shape.template, detector.token_refiner
    count = detector.shape.point_layout.annotated_point_count
    refined, instability = apply_refiner(detector.refiner, template, image, points, mirrored)
    token_signals: list[Array] = []
    if token_refiner and backbone:
        located, deviations = _locate_points(
            token_refiner.localizer, backbone, template, image, points, mirrored
        )
        token_points, token_instability = apply_refiner(
            token_refiner.refiner, template, image, located, mirrored
        )
        differences = token_points - refined
        refined = refined + token_refiner.blend_weights[:, None] * differences
        disagreement = np.linalg.norm(differences, axis=1) / fit_pose(template, refined, mirrored).size
        token_signals = [token_instability, disagreement, deviations]
    if detector.error_model is None or (token_refiner and not backbone):
        errors = detector.refiner.estimate_errors(instability)[:count]
        return RefinedPoints(refined, errors, detector.refiner.is_unstable(errors))
    signals = [instability, compute_shape_residuals(template, refined, mirrored), *token_signals]
    errors = detector.error_model.predict(np.array([signal[:count] for signal in signals]))
    return RefinedPoints(refined, errors, bool(errors.mean() > detector.error_model.review_threshold))


def is_same_crop(template: Array, crop_pose: Pose, pose: Pose, max_shift: float = _MAX_POSE_SHIFT) -> bool:
    """Return whether `pose` moves the template less than `max_shift` of its length from `crop_pose`."""
    shifts = np.linalg.norm(pose.to_image(template) - crop_pose.to_image(template), axis=1)
    return pose.mirrored == crop_pose.mirrored and bool(shifts.mean() < max_shift * crop_pose.size)


def apply_refiner(
    refiner: LandmarkRefiner,
    template: Array,
    image: InputImage,
    points: Array,
    mirrored: bool,
    is_fixed: Array | None = None,
) -> tuple[Array, Array]:
    """Call `refiner.refine` on the part of `image` around `points`."""
    size = fit_pose(template, points, mirrored).size
    features = build_roi_pyramid(image, points, size, refiner.finest_resolution)
    return refiner.refine(features, template, points, mirrored, is_fixed)


def _locate_points(
    localizer: TokenLocalizer,
    backbone: Backbone,
    template: Array,
    image: InputImage,
    points: Array,
    mirrored: bool,
) -> tuple[Array, Array]:
    """Return `points` with the annotated ones replaced by the localizer's estimates, and their deviations."""
    pose, points = fit_pose(template, points, mirrored), points.copy()
    for _ in range(2):
        located, deviations = localizer.locate(
            extract_aligned_tokens(backbone, image, localizer.grid, pose), pose
        )
        points[: len(located)] = located
        crop_pose, pose = pose, fit_pose(template, points, mirrored)
        if is_same_crop(template, crop_pose, pose):
            break
    return points, deviations
