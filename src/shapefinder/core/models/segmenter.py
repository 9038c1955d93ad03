"""Segmenting one object with a network that takes the image and the mask of a fitted shape."""

from dataclasses import dataclass, replace

import numpy as np
from contourpy import contour_generator

from shapefinder.core.features.convolution import apply_box_blur
from shapefinder.core.features.crop import AlignedCrop
from shapefinder.core.features.edge_profiles import (
    compute_log_likelihood,
    compute_profile_matrices,
    extract_profiles,
)
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.network import Network, compute_network_inputs
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.mask_selection import select_object_mask
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.polygons import (
    compute_arc_lengths,
    compute_area,
    compute_half_width,
    orient_anticlockwise,
    resample_polyline,
)
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array, check_range, check_shape
from shapefinder.core.runtime.jit import kernel

IMAGE_INPUT_COUNT = 4
"""The planes that `compute_network_inputs` returns. The first three are lightness and two colours."""
SEGMENTER_INPUT_COUNT = 9
_FOREGROUND_GAIN = 2
_NARROW_MASK, _WIDE_MASK, _COLOUR_EVIDENCE, _ROW, _COLUMN = range(IMAGE_INPUT_COUNT, SEGMENTER_INPUT_COUNT)
_NARROW_BLUR_WIDTH = 5
_WIDE_BLUR_WIDTH = 15

COLOUR_BIN_COUNT = 12
"""Bins per channel of the colour histograms."""
# The bins of a channel span this many standard deviations, after the floor is added to the deviation.
_HISTOGRAM_SPAN = 5
_DEVIATION_FLOOR = 0.05

_MAX_PASS_COUNT = 100
_PROFILE_COUNT = 100
# Leakage is measured on this many profiles: those with the most foreground outside the outline.
_LEAKAGE_PROFILE_COUNT = 5
# Centres the mean log-likelihood of a profile near 0.
_LOG_LIKELIHOOD_OFFSET = 3
# An outline statistic's score feature saturates at this many standard deviations from the mean.
_MAX_Z_SCORE = 5
# Few points, so that fine detail does not count as perimeter.
_STATISTICS_POINT_COUNT = 40
_CONTRAST_FLOOR = 0.02
_EPSILON = 1e-3


def compute_segmenter_inputs(
    crop: AlignedCrop, planes: Array, mask: Array, part_maps: Pyramid | None = None
) -> Array:
    """Return the input planes of the segmenter's network.

    Parameters
    ----------
    crop : AlignedCrop
    planes : (1 or 3, rows, columns) ndarray
        The image in the crop.
    mask : (rows, columns) ndarray
        The coverage of the current outline, from 0 to 1.
    part_maps : Pyramid, optional
        The image's part maps. The object's probability is then one more input.

    Returns
    -------
    (SEGMENTER_INPUT_COUNT or one more, rows, columns) ndarray of float32
        The image inputs, the mask at two blurs, the colour evidence for the mask, and each pixel's
        template coordinates.
    """
    inputs = np.empty((SEGMENTER_INPUT_COUNT + bool(part_maps), *crop.shape), np.float32)
    inputs[:IMAGE_INPUT_COUNT] = compute_network_inputs(planes)
    narrow_mask = apply_box_blur(mask, _NARROW_BLUR_WIDTH)
    wide_mask = apply_box_blur(narrow_mask, _WIDE_BLUR_WIDTH)
    inputs[_NARROW_MASK], inputs[_WIDE_MASK] = 2 * narrow_mask - 1, 2 * wide_mask - 1
    _compute_colour_evidence(
        inputs[:3].reshape(3, -1), mask.ravel(), wide_mask.ravel(), inputs[_COLOUR_EVIDENCE].reshape(-1)
    )
    inputs[_ROW] = 2 * (crop.corner[0] + np.arange(crop.shape[0])[:, None] / crop.resolution)
    inputs[_COLUMN] = 2 * (crop.corner[1] + np.arange(crop.shape[1]) / crop.resolution)
    if part_maps:
        inputs[-1] = extract_foreground_input(crop, part_maps)
    return inputs


def extract_foreground_input(crop: AlignedCrop, part_maps: Pyramid) -> Array:
    """Return the (rows, columns) input that rises with the probability of any object of the category."""
    level = part_maps.levels[0]
    foreground = replace(level, pixels=np.ascontiguousarray(level.pixels[..., :1]))
    return _FOREGROUND_GAIN * (2 * crop.extract_planes(Pyramid((foreground,), part_maps.shape))[0] - 1)


@kernel
def _compute_colour_evidence(colours: Array, mask: Array, wide_mask: Array, out: Array) -> None:
    """Write, from -1 to 1, whether each pixel's colour is more frequent outside or inside the mask.

    `colours` is (3, pixel_count) and the other arrays are (pixel_count,).
    """
    bins = np.zeros(len(out), np.uint32)
    for plane in colours:
        total, squares = np.float32(0), np.float32(0)
        for value in plane:
            total, squares = total + value, squares + value * value
        mean = total / len(plane)
        deviation = abs(squares / len(plane) - mean**2) ** 0.5 + _DEVIATION_FLOOR
        scale = np.float32(COLOUR_BIN_COUNT / _HISTOGRAM_SPAN / deviation)
        offset = np.float32(COLOUR_BIN_COUNT / 2 - mean * scale)
        for i in range(len(plane)):
            channel_bin = min(max(np.int32(plane[i] * scale + offset), 0), COLOUR_BIN_COUNT - 1)
            bins[i] = bins[i] * COLOUR_BIN_COUNT + channel_bin
    histogram, inside_total, outside_total = np.zeros((COLOUR_BIN_COUNT**3, 2), np.float32), 1.0, 1.0
    for i in range(len(bins)):
        # Pixels near the outline have little weight, since it may be misplaced.
        inside_weight = mask[i] * wide_mask[i] ** 2
        outside_weight = (np.float32(1) - mask[i]) * (np.float32(1) - wide_mask[i]) ** 4
        histogram[bins[i], 0] += inside_weight
        histogram[bins[i], 1] += outside_weight
        inside_total, outside_total = inside_total + inside_weight, outside_total + outside_weight
    for counts in histogram:
        inside, outside = counts[0] / inside_total, counts[1] / outside_total
        counts[0] = (inside - outside) / (inside + outside + _EPSILON)
    for i in range(len(bins)):
        out[i] = histogram[bins[i], 0]


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One segmented object.

    Attributes
    ----------
    outline : (n, 2) ndarray
        Anticlockwise, in image coordinates.
    score_features : (8,) ndarray
        The values of `OUTLINE_FEATURES`.
    uncertainty : float
        The width of the band in which the network is uncertain, as a fraction of the object's length.
    """

    outline: Array
    score_features: Array
    uncertainty: float


@dataclass(frozen=True, eq=False)
class OutlineSegmenter:
    """Iteratively refines an approximate outline into the object's own.

    Attributes
    ----------
    network : Network
        Predicts the probability that a pixel belongs to the object that the input mask indicates.
    resolution : float
        The object's length in crop pixels.
    outline_statistics : (2, 3) ndarray
        The mean and the standard deviation of `compute_outline_statistics` over the training outlines.
    threshold : float
        The probability at which the outline is traced. A threshold of q / (1 + q) maximizes the expected
        IoU when that IoU is q, here about 0.8.
    max_pass_count : int
        The maximum number of network passes. Each starts from the outline of the one before.
    convergence_iou : float
        From the second pass on, iteration stops once the input and output masks have this IoU.
    """

    network: Network
    resolution: float
    outline_statistics: Array
    threshold: float = 0.45
    max_pass_count: int = 4
    convergence_iou: float = 0.88

    def __post_init__(self) -> None:
        check_range("resolution", self.resolution, 1)
        check_shape("outline_statistics", self.outline_statistics, (2, 3))
        check_range("threshold", self.threshold, _EPSILON, 1)
        check_range("max_pass_count", self.max_pass_count, 1, _MAX_PASS_COUNT)
        check_range("convergence_iou", self.convergence_iou, 0, 1)

    def segment(self, features: FeaturePyramid, pose: Pose, initial_outline: Array) -> Segmentation:
        """Segment the object that `initial_outline` approximates.

        Parameters
        ----------
        features : FeaturePyramid
        pose : Pose
            The object's pose, to which the crop is aligned.
        initial_outline : (n, 2) ndarray
            In image coordinates. It is kept if the network predicts no foreground.

        Returns
        -------
        Segmentation
        """
        outline, mask_confidence = self._iterate_outline(features, pose, initial_outline)
        outline = orient_anticlockwise(np.clip(outline, -0.5, np.subtract(features.pyramid.shape, 0.5)))
        points = resample_polyline(outline, _PROFILE_COUNT, closed=True)
        score_features = np.array(
            [
                mask_confidence,
                *_compute_profile_features(features, points, pose.size),
                compute_polygon_overlap(initial_outline, outline)[0],
                *self._compute_typicality_features(features, points, pose.size),
            ]
        )
        uncertainty = (1 - mask_confidence) * compute_half_width(points) / pose.size
        return Segmentation(outline, score_features, uncertainty)

    def _iterate_outline(self, features: FeaturePyramid, pose: Pose, outline: Array) -> tuple[Array, float]:
        """Return the last pass's outline, and the soft IoU of its mask with the probabilities."""
        mask_confidence = 0.0
        for pass_index in range(self.max_pass_count):
            crop = AlignedCrop.from_outline(outline, pose, self.resolution)
            coverage = crop.rasterize(outline)
            inputs = compute_segmenter_inputs(
                crop, crop.extract_planes(features.pyramid), coverage, features.part_maps
            )
            probabilities = self.network.predict(inputs)[0]
            foreground, input_mask = probabilities > self.threshold, coverage > 0.5
            if not foreground.any():
                break
            visible, bridges = select_object_mask(foreground, input_mask)
            mask = visible | bridges
            mask_confidence = float(probabilities[mask].sum() / np.maximum(probabilities, mask).sum())
            object_probabilities = np.where(bridges, 1, np.where(foreground & ~mask, 0, probabilities))
            outline = crop.to_image(_trace_outer_contour(mask, object_probabilities, self.threshold))
            intersection, union = np.count_nonzero(input_mask & mask), np.count_nonzero(input_mask | mask)
            if pass_index and intersection > self.convergence_iou * union:
                break
        return outline, mask_confidence

    def _compute_typicality_features(
        self, features: FeaturePyramid, outline: Array, size: float
    ) -> tuple[float, float, float]:
        """Return the compactness, area and contrast features, each from -1 to 0."""
        means, deviations = self.outline_statistics
        z_scores = (compute_outline_statistics(features, outline, size) - means) / deviations
        compactness, area, contrast = np.clip(z_scores / _MAX_Z_SCORE, -1, 1)
        # Debris is typically smaller and fainter than an object, so only low values are penalized.
        return -abs(compactness), min(area, 0), min(contrast, 0)


def _compute_profile_features(
    features: FeaturePyramid, outline: Array, size: float
) -> tuple[float | Array, float, float]:
    """Return the edge log-likelihood, inner foreground and outer background features."""
    profiles = extract_profiles(features, outline[None], np.array([size]))[0]
    edge_log_likelihood = compute_log_likelihood(profiles[:, -1]) / _PROFILE_COUNT + _LOG_LIKELIHOOD_OFFSET
    if features.boundary_network:
        outer_foreground, inner_foreground = profiles[:, 0, 0], profiles[:, 0, -1]
    else:
        outer_foreground = inner_foreground = np.zeros(1)
    leakage = np.sort(outer_foreground)[-_LEAKAGE_PROFILE_COUNT:].mean()
    return edge_log_likelihood, inner_foreground.mean(), -leakage


def _trace_outer_contour(mask: Array, probabilities: Array, threshold: float) -> Array:
    """Return the (n, 2) outer iso-contour of `mask`, the one component of `probabilities` > `threshold`."""
    (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis=axis))[[0, -1]] for axis in (1, 0))
    padded = np.zeros(np.add(mask.shape, 2))
    padded[1:-1, 1:-1] = probabilities
    contours = contour_generator(z=padded[top : bottom + 3, left : right + 3]).lines(threshold)
    outer_contour = max(map(np.asarray, contours), key=compute_area)
    # contourpy returns (x, y) points, and repeats the first at the end.
    return outer_contour[:-1, ::-1] + (top - 1, left - 1)


def compute_outline_statistics(features: FeaturePyramid, outline: Array, size: float) -> Array:
    """Return the statistics by which an outline is compared with the training outlines.

    Parameters
    ----------
    features : FeaturePyramid
    outline : (n, 2) ndarray
        In image coordinates.
    size : float
        The object's length in pixels.

    Returns
    -------
    (3,) ndarray
        The logarithms of the squared perimeter over the area, of the area in square pixels, and of the
        median relative contrast across the outline.
    """
    points = orient_anticlockwise(resample_polyline(outline, _STATISTICS_POINT_COUNT, closed=True))
    area, perimeter = compute_area(points) + 1, compute_arc_lengths(points)[-1]
    crops = features.pyramid.warp(*compute_profile_matrices(features, points[None], np.array([size])))
    profiles = crops[:, :, 0].mean(axis=1)
    contrast = np.median(np.ptp(profiles, axis=1) / (profiles.max(axis=1) + _EPSILON))
    return np.log([(perimeter**2 + 1) / area, area, contrast + _CONTRAST_FLOOR])
