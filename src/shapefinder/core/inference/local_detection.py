"""Detection of one specimen where a user says that there is one, whatever its score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np
from scipy.special import expit

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.polygons import orient_anticlockwise
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.inference.candidates import (
    Candidates,
    fit_shapes,
    score_windows,
    search_all_windows,
    segment_outlines,
    select_candidates,
    select_top_windows,
    uses_exhaustive_search,
)
from shapefinder.core.inference.coarse_detection import CoarseDetection
from shapefinder.core.inference.detection import drop_extrapolated_points, refine_detection
from shapefinder.core.inference.photo_context import PhotoContext
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.proposal_filter import apply_proposal_filters
from shapefinder.core.models.windows import ANGLE_STEP, SearchRange, Windows
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.morphometrics.shape_prior import defines_pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

# A click searches from the smallest example's length divided by this, to the largest times this.
_CLICK_SIZE_FACTOR = 2.5
_MIN_SIZE_PIXELS = 16
# A new fit of a specimen may differ from its length by this factor, and lie this many lengths away.
_REFIT_SIZE_FACTOR = 1.4
_MAX_CENTRE_DISTANCE = 0.3
# A clicked point may lie this many object lengths outside the template's bounding box.
_CLICK_TOLERANCE = 0.06
# Each range of sizes is searched in its own crop, which extends this many lengths around the centre.
_MAX_BAND_RATIO = 2
_CROP_RADIUS = 1.25
_PROPOSAL_COUNT = 60
# A specimen that a user points out gets every stage of refinement, and is flagged below this score.
_MIN_CONFIDENT_SCORE = 0.75
_RIGHT_ANGLE = 90
# A flipped fit keeps its axes within 45 degrees of the old ones, and reverses at least one.
_MIN_AXIS_COSINE = 0.7

_WindowFilter = Callable[[Windows], Array]


def detect_at_point(context: PhotoContext, point: Array | Sequence[float]) -> Detection:
    """Detect the specimen that covers a point, at any angle and in a wide range of sizes.

    Parameters
    ----------
    context : PhotoContext
    point : (2,) array_like
        (row, column) in pixels.

    Returns
    -------
    Detection
        The best fit of any category. It is flagged for review if its score is low.
    """
    centre, image_shape = np.asarray(point, float), context.image.pixels.shape[:2]
    if not ((centre >= -0.5) & (centre <= np.subtract(image_shape, 0.5))).all():
        raise ShapefinderError(f"the point {centre.tolist()} is outside the image of shape {image_shape}")

    def search(detector: CategoryDetector) -> tuple[CategoryDetector, CoarseDetection]:
        template, sizes = detector.shape.template, detector.shape.pose_prior.sizes
        low, high = template.min(axis=0) - _CLICK_TOLERANCE, template.max(axis=0) + _CLICK_TOLERANCE

        def covers_point(windows: Windows) -> Array:
            corner, *ends = windows.transform_points(
                np.array([low, [high[0], low[1]], [low[0], high[1]]])
            ).swapaxes(0, 1)
            edges = np.array(ends) - corner
            fractions = ((centre - corner) * edges).sum(axis=-1) / (edges**2).sum(axis=-1)
            return ((fractions >= 0) & (fractions <= 1)).all(axis=0)

        size_range = sizes.min() / _CLICK_SIZE_FACTOR, sizes.max() * _CLICK_SIZE_FACTOR
        return detector, _search_around(context, detector, centre, size_range, covers_point)

    return _refine(context, *max(map(search, context.model.detectors), key=lambda result: result[1].score))


def place_all_landmarks(context: PhotoContext, specimen: Specimen) -> Detection:
    """Fit a specimen anew, in any orientation. Only its position and size are used."""
    detector = context.get_detector(specimen)
    return _refine(context, detector, _search_again(context, detector, specimen, None))


def flip_specimen(context: PhotoContext, specimen: Specimen) -> Detection:
    """Return the best fit at the specimen's position that is its mirror image or faces the other way."""
    detector = context.get_detector(specimen)
    pose = _find_pose(detector, specimen) or _search_again(context, detector, specimen, None).window
    return _refine(context, detector, _search_again(context, detector, specimen, pose))


def _find_pose(detector: CategoryDetector, specimen: Specimen) -> Pose | None:
    """Return the pose of the specimen's landmarks, or else the one in which it was detected."""
    landmarks, count = specimen.landmarks, detector.shape.point_layout.landmark_count
    if landmarks is not None and len(landmarks) == count and defines_pose(landmarks):
        return fit_pose(detector.shape.template[:count], landmarks)
    return specimen.pose if isinstance(specimen, Detection) else None


def _search_again(
    context: PhotoContext, detector: CategoryDetector, specimen: Specimen, excluded: Pose | None
) -> CoarseDetection:
    """Search the specimen's region, in the orientations that differ from that of `excluded`."""
    if pose := _find_pose(detector, specimen):
        centre, size = np.array([pose.row, pose.column]), pose.size
    else:
        corners = np.reshape(specimen.bounds, (2, 2))
        centre, size = corners.mean(axis=0), float(np.ptp(corners, axis=0).max())

    def is_eligible(windows: Windows) -> Array:
        is_near = np.linalg.norm(windows.centres - centre, axis=1) < _MAX_CENTRE_DISTANCE * windows.sizes
        return is_near & _is_flipped(detector, windows, excluded) if excluded else is_near

    size_range = size / _REFIT_SIZE_FACTOR, size * _REFIT_SIZE_FACTOR
    return _search_around(context, detector, centre, size_range, is_eligible)


def _is_flipped(detector: CategoryDetector, windows: Windows, pose: Pose) -> Array:
    """Return which windows have another orientation than `pose`."""
    shape, prior = detector.shape, detector.shape.pose_prior
    if (shape.mirror_order != np.arange(len(shape.mirror_order))).any():
        # The mirror image of a bilaterally symmetric specimen has the same landmarks, so it must rotate.
        count = len(shape.mirror_order)
        points = windows.transform_points(shape.template[:count]) - windows.centres[:, None]
        points = np.where(windows.mirrored[:, None, None], points[:, shape.mirror_order], points)
        current = pose.to_image(shape.template[shape.get_landmark_indices(pose.mirrored)])
        return (points * (current - current.mean(axis=0))).sum(axis=(1, 2)) < 0
    axes = (windows.transform_points(np.eye(2)) - windows.centres[:, None]) / windows.sizes[:, None, None]
    cosines = (axes * pose.matrix[:, :2].T / pose.size).sum(axis=-1)
    is_reversed = (abs(cosines).min(axis=1) > _MIN_AXIS_COSINE) & (cosines.min(axis=1) < 0)
    is_upright = abs(compute_angle_difference(prior.mean_angle, windows.angles)) <= _RIGHT_ANGLE
    return is_reversed & (is_upright | prior.has_uniform_angle)


def _search_around(
    context: PhotoContext,
    detector: CategoryDetector,
    centre: Array,
    size_range: tuple[float, float],
    is_eligible: _WindowFilter,
) -> CoarseDetection:
    """Return the best fit among the eligible windows near `centre`, with lengths in `size_range`."""
    max_size = max(min(size_range[1], np.hypot(*context.image.pixels.shape[:2])), _MIN_SIZE_PIXELS)
    min_size = np.clip(size_range[0], _MIN_SIZE_PIXELS, max_size)
    band_count = max(ceil(np.log(max_size / min_size) / np.log(_MAX_BAND_RATIO)), 1)
    bands = pairwise(np.geomspace(min_size, max_size, band_count + 1).tolist())
    fits = (_search_band(context, detector, centre, band, is_eligible) for band in bands)
    return max(fits, key=lambda fit: fit.score)


def _search_band(
    context: PhotoContext,
    detector: CategoryDetector,
    centre: Array,
    band: tuple[float, float],
    is_eligible: _WindowFilter,
) -> CoarseDetection:
    shape, components, radius = detector.shape, detector.components, _CROP_RADIUS * band[1]
    low, high = np.clip([centre - radius, centre + radius], 0, context.image.pixels.shape[:2]).astype(int)
    pyramid = context.image.build_pyramid(band[0] / detector.search_resolution, (*low, *high))
    part_maps = context.get_part_maps(detector)
    features = FeaturePyramid(pyramid, detector.reference_length, detector.boundary_network, part_maps)

    search_range = SearchRange(*band, shape.pose_prior.mean_angle + np.arange(-180, 180, ANGLE_STEP))
    parameters = context.model.parameters
    proposals = propose_in_crop(detector, features, np.array([low, high]), search_range, parameters)
    proposals = proposals[is_eligible(proposals)]
    # These windows guarantee a result where the filters propose nothing.
    size = float(np.sqrt(band[0] * band[1]))
    centred = Windows.from_poses(
        [Pose.from_centre(centre, size, *pair) for pair in search_range.orientations], 0
    )
    windows = Windows.concatenate(
        [proposals[proposals.select_top(_PROPOSAL_COUNT, _PROPOSAL_COUNT)], centred[is_eligible(centred)]]
    )
    windows = score_windows(shape, components, features, windows)
    return _select_fit(
        detector, features, fit_shapes(shape, components, features, windows[select_top_windows(windows)])
    )


def propose_in_crop(
    detector: CategoryDetector,
    features: FeaturePyramid,
    corners: Array,
    search_range: SearchRange,
    parameters: Parameters,
) -> Windows:
    """Return the filters' or the trees' peaks between the (2, 2) integer `corners`, in image coordinates."""
    low, high = corners
    # The proposal filters scan a whole image, so the crop is presented to them as one.
    part_maps = features.part_maps and _crop(features.part_maps, low, high)
    crop = replace(features, pyramid=_crop(features.pyramid, low, high), part_maps=part_maps)
    components, scales_per_octave = detector.components, parameters.scales_per_octave
    search_ranges = [search_range] * len(components)
    if uses_exhaustive_search(components, parameters):
        proposals = search_all_windows(detector.shape, components, search_ranges, crop, scales_per_octave)
    else:
        filters = [component.proposal_filter for component in components]
        proposals = apply_proposal_filters(filters, search_ranges, crop, scales_per_octave)
    return proposals.with_centres(proposals.centres + low)


def _crop(pyramid: Pyramid, low: Array, high: Array) -> Pyramid:
    """Return a view of `pyramid` as an image that spans the (2,) corners `low` to `high`."""
    levels = tuple(replace(level, origin=tuple((level.origin - low).tolist())) for level in pyramid.levels)
    return Pyramid(levels, tuple(np.maximum(high - low, 1).tolist()))


def _select_fit(
    detector: CategoryDetector, features: FeaturePyramid, candidates: Candidates
) -> CoarseDetection:
    """Return the best candidate, with its outline if the category has one."""
    shape, calibration, windows = detector.shape, detector.calibration, candidates.windows
    weights = calibration.candidate_weights
    index = select_candidates(shape, candidates, weights)[0]
    points, log_odds = candidates.average_agreeing_fits(index), candidates.score_features[index] @ weights
    outline, uncertainty = None, 0.0
    if shape.point_layout.outline_point_count:
        outline = orient_anticlockwise(shape.point_layout.compute_region(points))
    if detector.segmenter:
        segmented = segment_outlines(shape, detector.segmenter, features, candidates, [index], weights)
        if segmented.indices:
            outline, uncertainty = segmented.segmentations[0].outline, segmented.segmentations[0].uncertainty
            if calibration.outline_weights is not None:
                log_odds = segmented.score_features[0] @ calibration.outline_weights
    component_index, score = int(windows.component_indices[index]), float(expit(log_odds))
    return CoarseDetection(windows.poses[index], component_index, points, score, outline, uncertainty)


def _refine(context: PhotoContext, detector: CategoryDetector, coarse: CoarseDetection) -> Detection:
    confident = replace(coarse, score=max(coarse.score, _MIN_CONFIDENT_SCORE))
    detection = refine_detection(context.model, detector, context.image, confident)
    needs_review = detection.doubtful or coarse.score < _MIN_CONFIDENT_SCORE
    detection = replace(detection, score=coarse.score, doubtful=needs_review)
    return drop_extrapolated_points(context.model, detection, context.image.pixels.shape[:2])
