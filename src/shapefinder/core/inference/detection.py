"""Detection of all categories in one image that fits in memory."""

from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.data.specimen_overlap import get_region
from shapefinder.core.features.appearance import compute_appearance
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.overlap import select_alternatives, suppress_non_maxima
from shapefinder.core.geometry.polygons import compute_area, interpolate_outline, resample_polyline
from shapefinder.core.inference.coarse_detection import CoarseDetection, detect_category
from shapefinder.core.inference.feature_cache import FeatureCache
from shapefinder.core.inference.refinement import refine_points
from shapefinder.core.inference.scores import (
    MIN_CONFIDENT_SCORE,
    MIN_PROMOTED_SCORE,
    apply_novelty_penalty,
    apply_token_penalty,
)
from shapefinder.core.models.and_or_tree.window_features import extract_window_features
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array

# A detection that scores below this is not worth a pass of the backbone.
_MIN_SCORE_FOR_TOKENS = 0.2
_MIN_OUTLINE_AREA_FRACTION = 0.5


def detect(
    model: Model,
    image: Array,
    search: Search = Search(),
    *,
    intensity_range: tuple[float, float] | None = None,
) -> list[Detection]:
    """Detect the objects in an image.

    Parameters
    ----------
    model : Model
    image : (rows, columns) or (rows, columns, 3) ndarray
    search : Search
    intensity_range : (float, float), optional
        The pixel values of black and white. By default they are derived from `image`.

    Returns
    -------
    list of Detection
        In descending order of score. Landmarks and curves that are fitted outside the image are missing.
    """
    input_image = InputImage.from_array(image, intensity_range, model.max_shadow_ratio)
    return detect_in_features(model, FeatureCache(input_image), search)


def detect_in_features(model: Model, cache: FeatureCache, search: Search) -> list[Detection]:
    """Return the result of `detect` for the image of `cache`, which keeps its features for other searches."""
    input_image = cache.image
    detections: list[Detection] = []
    alternatives: list[Detection] = []
    for detector in model.detectors:
        features = cache.get_features(model, detector, search)
        for rank, coarse in enumerate(detect_category(detector, features, model.parameters, search)):
            # The count prior may promote the best candidate, so that one is refined in full.
            is_promotable = rank == 0 and coarse.score >= MIN_PROMOTED_SCORE
            score = max(coarse.score, _MIN_SCORE_FOR_TOKENS * is_promotable)
            detection = refine_detection(model, detector, input_image, replace(coarse, score=score))
            detection = replace(
                detection, score=coarse.score, fragments=_infer_fragments(detector, features, coarse)
            )
            detection = _penalize_novelty(model, detector, cache, features, detection)
            if detection.score >= search.min_score:
                (alternatives if coarse.is_alternative else detections).append(detection)
    # Refined shapes, and shapes of different categories, may turn out to be the same object.
    regions = [get_region(detection) for detection in detections]
    scores = np.array([detection.score for detection in detections])
    kept = suppress_non_maxima(regions, scores)
    if alternatives:
        indices = len(detections) + np.argsort([-item.score for item in alternatives], kind="stable")
        detections += alternatives
        kept += select_alternatives(np.array([item.bounds for item in detections]), kept, indices.tolist())
        kept.sort(key=lambda index: -detections[index].score)
    return [
        drop_extrapolated_points(model, detections[index], input_image.pixels.shape[:2]) for index in kept
    ]


def refine_detection(
    model: Model, detector: CategoryDetector, image: InputImage, coarse: CoarseDetection
) -> Detection:
    """Refine a coarse detection, and convert it to the kinds of geometry that were annotated.

    Parameters
    ----------
    model : Model
    detector : CategoryDetector
        The one that produced `coarse`.
    image : InputImage
    coarse : CoarseDetection

    Returns
    -------
    Detection
        Without `fragments`.
    """
    shape, layout, mirrored = detector.shape, detector.shape.point_layout, coarse.window.mirrored
    points, errors = coarse.points, None
    relative_error, needs_review = coarse.uncertainty, coarse.score < MIN_CONFIDENT_SCORE or coarse.is_partial
    if detector.refiner:
        backbone = model.backbone if coarse.score >= _MIN_SCORE_FOR_TOKENS else None
        refined = refine_points(detector, backbone, image, points, mirrored)
        points, errors = refined.points, refined.errors
        relative_error = float(errors[: layout.annotated_point_count].mean())
        needs_review |= refined.is_unstable
    pose = fit_pose(shape.template, points, mirrored)

    outline, landmarks, uncertainty, shape_scores = coarse.outline, None, None, None
    if errors is not None and layout.landmark_count:
        indices = shape.get_landmark_indices(mirrored)
        landmarks, uncertainty = points[indices], errors[indices] * pose.size
    if outline is not None and not model.has_annotated_points:
        landmarks = _sample_outline_points(outline, points[0], layout.outline_point_count, mirrored)
    if outline is None and landmarks is not None and len(model.scheme.outline) > 2:
        outline = interpolate_outline(landmarks[list(model.scheme.outline)])
    if shape.shape_prior and landmarks is not None:
        _, shape_scores = shape.shape_prior.project(landmarks)

    box_points = points if coarse.outline is None else coarse.outline
    if coarse.outline is not None and _is_fragment(coarse.outline, layout.compute_region(points)):
        box_points, needs_review = points, True
    box_points = box_points if coarse.box_points is None else coarse.box_points
    (box,) = shape.compute_boxes(box_points[None], np.array([mirrored]))
    return Detection(
        box=tuple(np.clip(box, -0.5, np.tile(image.pixels.shape[:2], 2) - 0.5).tolist()),
        outline=outline,
        landmarks=landmarks,
        curves=tuple(resample_polyline(curve, len(curve), False) for curve in layout.split_curves(points)),
        category=detector.category,
        score=coarse.score,
        pose=pose,
        shape_scores=shape_scores,
        uncertainty=uncertainty,
        doubt=relative_error,
        doubtful=needs_review,
    )


def compute_boundary_map(model: Model, image: Array) -> tuple[Array, float]:
    """Return the boundary map that the model's first category sees, for an object of median size.

    Parameters
    ----------
    model : Model
    image : (rows, columns) or (rows, columns, 3) ndarray

    Returns
    -------
    probabilities : 2-D ndarray
        The probability of a boundary at each pixel of the map.
    step : int
        The width of those pixels, in image pixels.
    """
    detector = model.detectors[0]
    size = float(np.median(detector.shape.pose_prior.sizes))
    resolution = model.parameters.pb_resolution or detector.reference_length
    pyramid = InputImage.from_array(image, None, model.max_shadow_ratio).build_pyramid(size / resolution)
    features = FeaturePyramid(pyramid, resolution, detector.boundary_network)
    octave = int(features.select_octave(size))
    if model.parameters.pb_resolution:
        return features.compute_pb_map(octave), pyramid.levels[octave].step
    level = features.get_boundary_maps(octave).levels[0]
    return level.to_planes()[-1], level.step


def _is_fragment(outline: Array, fitted_region: Array) -> bool:
    """Return whether `outline` is so small a part of the fitted shape that it does not bound the object."""
    box_fraction = np.ptp(outline, axis=0).prod() / np.ptp(fitted_region, axis=0).prod()
    return bool(
        min(box_fraction, compute_area(outline) / compute_area(fitted_region)) < _MIN_OUTLINE_AREA_FRACTION
    )


def _penalize_novelty(
    model: Model,
    detector: CategoryDetector,
    cache: FeatureCache,
    features: FeaturePyramid,
    detection: Detection,
) -> Detection:
    """Lower the score of a detection whose tokens, colour or texture are unlike the examples'."""
    if not (statistics := model.photo_statistics):
        return detection
    region = get_region(detection)
    for prototype in statistics.token_prototypes:
        if detector.part_classifier and prototype.category == detector.category:
            pooled = cache.get_tokens(model, detector.part_classifier, features.pyramid).pool_region(region)
            detection = apply_token_penalty(detection, prototype.compute_relative_similarity(pooled))
    appearance = compute_appearance(features.pyramid, region)
    return apply_novelty_penalty(detection, statistics.compute_novelty(appearance))


def _infer_fragments(
    detector: CategoryDetector, features: FeaturePyramid, coarse: CoarseDetection
) -> tuple[Array, ...]:
    """Return each or-node's contour. Inferring it again is cheaper than keeping it for every window."""
    tree = detector.components[coarse.component_index].tree
    (window,) = extract_window_features(tree.structure, features, [coarse.window], detector.shape.pose_prior)
    _, latent = tree.infer(window)
    return tuple(
        coarse.window.to_image(tree.structure.grid.to_template(contour))
        for contour in latent.get_contours(window)
    )


def _sample_outline_points(outline: Array, start: Array, count: int, mirrored: bool) -> Array:
    """Return evenly spaced points of an anticlockwise outline, in template order, from near `start`."""
    polygon = outline[::-1] if mirrored else outline
    start_index = np.linalg.norm(polygon - start, axis=1).argmin()
    return resample_polyline(np.roll(polygon, -start_index, axis=0), count, closed=True)


def drop_extrapolated_points(model: Model, detection: Detection, image_shape: tuple[int, ...]) -> Detection:
    """Mark as missing the landmarks and curves outside the image, which only the shape model supports.

    An outline that was interpolated through such a landmark is removed too, and the detection is flagged
    for review.
    """

    def is_outside(points: Array) -> Array:
        return np.any((points < -0.5) | (points > np.subtract(image_shape, 0.5)), axis=1)

    if any(is_outside(curve).any() for curve in detection.curves):
        curves = tuple(curve[:0] if is_outside(curve).any() else curve for curve in detection.curves)
        detection = replace(detection, curves=curves, doubtful=True)
    if detection.landmarks is None or not model.has_annotated_points:
        return detection
    if not (is_missing := is_outside(detection.landmarks)).any():
        return detection
    layout = model.detectors[model.categories.index(detection.category)].shape.point_layout
    landmarks = np.where(is_missing[:, None], np.nan, detection.landmarks)
    if not layout.outline_point_count and is_missing[list(model.scheme.outline)].any():
        detection = replace(detection, outline=None)
    return replace(detection, landmarks=landmarks, doubtful=True)
