"""Fitting a specimen's remaining landmarks from the few that a user has placed."""

import numpy as np

from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.inference.candidates import fit_shapes, score_windows
from shapefinder.core.inference.refinement import refine_points
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.models.windows import Windows
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.morphometrics.shape_prior import get_known_mask
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError


def complete_landmarks(model: Model, image: Array, landmarks: Array) -> Array:
    """Fit the missing landmarks of one specimen to the image.

    Parameters
    ----------
    model : Model
    image : (rows, columns) or (rows, columns, 3) ndarray
    landmarks : (landmark_count, 2) ndarray
        (row, column) in pixels, with NaN for a missing landmark. At least two must be given.

    Returns
    -------
    (landmark_count, 2) ndarray
        The given landmarks, unchanged, and the fitted ones.
    """
    for detector in model.detectors:
        if detector.refiner and detector.shape.point_layout.landmark_count == len(landmarks):
            break
    else:
        raise ShapefinderError(f"the model was not trained on {len(landmarks)} landmarks")
    shape, components = detector.shape, detector.components
    windows = _fit_windows(detector, landmarks)
    input_image = InputImage.from_array(image, None, model.max_shadow_ratio)
    features = detector.build_features(
        input_image.build_pyramid(windows.sizes[0] / detector.reference_length), model.backbone
    )
    candidates = fit_shapes(shape, components, features, score_windows(shape, components, features, windows))
    best = int((candidates.score_features @ detector.calibration.candidate_weights).argmax())
    mirrored = bool(windows.mirrored[best])
    points = refine_points(detector, model.backbone, input_image, candidates.points[best], mirrored).points
    fitted = points[shape.get_landmark_indices(mirrored)]
    return np.where(get_known_mask(landmarks)[:, None], landmarks, fitted)


def _fit_windows(detector: CategoryDetector, landmarks: Array) -> Windows:
    """Return the window that best fits the given landmarks, for each component and mirror state."""
    parts = []
    for component_index, component in enumerate(detector.components):
        poses = []
        for mirrored in False, True:
            points = np.full(component.mean_shape.shape, np.nan)
            points[: len(landmarks)] = landmarks[detector.shape.get_landmark_indices(mirrored)]
            poses.append(fit_pose(component.mean_shape, points, mirrored))
        parts.append(Windows.from_poses(poses, component_index))
    return Windows.concatenate(parts)
