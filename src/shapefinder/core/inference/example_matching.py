"""Finding a specimen that resembles one annotated example, without training.

Template matching gives a pose. Each point then moves to the patch most like its own in the example, from
coarse to fine, and Gaussian process regression keeps the deformation smooth.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from shapefinder.core.data.specimen import Detection, Specimen, drop_missing_points
from shapefinder.core.data.specimen_overlap import get_region
from shapefinder.core.features.backbone import Backbone
from shapefinder.core.features.feature_pyramid import build_roi_pyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.template_search import GradientTemplate, TokenTemplate, normalise_vectors
from shapefinder.core.models.cascade import PatchExtractor
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array

_OUTLINE_POINT_COUNT = 32
_CURVE_POINT_COUNT = 8
_MIN_CONTROL_POINT_COUNT = 3
# The resolutions at which patches are compared, in pixels per object length. Tokens replace the first two.
_RESOLUTIONS = (32.0, 48.0, 72.0, 108.0, 162.0, 243.0, 364.0)
_TOKEN_LEVEL_COUNT = 2
_MAX_UPSAMPLING = 1.5
# The displacements tried at each resolution, in its pixels.
_OFFSETS = np.indices((9, 9)).reshape(2, -1).T - 4.0
_PATCH_PRIOR_STD = 2.5
_PATCH_TEMPERATURE = 0.02
# For tokens, the standard deviations of the displacement in each round, in object lengths.
_TOKEN_PRIOR_STDS = (0.08, 0.04)
_TOKEN_TEMPERATURE = 0.02
# The deformation's covariance: its correlation length in object lengths, and its independent fraction.
_CORRELATION_LENGTH = 0.25
_INDEPENDENT_FRACTION = 0.15
_MIN_RELATIVE_VARIANCE = 0.05
_VERIFIED_POSE_COUNT = 2


class ExampleMatcher:
    """Finds specimens like one example.

    Parameters
    ----------
    pixels : (rows, columns) or (rows, columns, 3) ndarray
        The example's photo.
    example : Specimen
    backbone : Backbone, optional
        With it, the example matches specimens that look less alike.
    """

    def __init__(self, pixels: Array, example: Specimen, backbone: Backbone | None = None) -> None:
        image, points = InputImage.from_array(pixels), _list_control_points(example)
        self._example, self._pose = example, fit_principal_pose(points)
        self._template = self._pose.to_template(points)
        self._gradients = GradientTemplate(image, self._pose, self._template)
        self._tokens = TokenTemplate(backbone, image, self._pose, self._template) if backbone else None
        resolutions = [
            value
            for value in _RESOLUTIONS
            if value <= max(_MAX_UPSAMPLING * self._pose.size, _RESOLUTIONS[0])
        ]
        self._extractors = [PatchExtractor(value, np.arange(len(points)), False) for value in resolutions]
        self._patches = [
            _describe_patches(extractor, image, points[None], self._pose) for extractor in self._extractors
        ]

    def match(self, pixels: Array, existing: Sequence[Specimen] = ()) -> Detection | None:
        """Return the best match in a photo that overlaps none of `existing`, or None without a candidate.

        The match is flagged for review, and its `score` is a similarity from 0 to 1, not a probability.
        """
        image, occupied = InputImage.from_array(pixels), [get_region(specimen) for specimen in existing]
        matches = self._gradients.search(image, occupied, _VERIFIED_POSE_COUNT)
        if self._tokens:
            matches += self._tokens.search(image, occupied, _VERIFIED_POSE_COUNT)
        if not matches:
            return None
        if self._tokens:
            fits = [self._match_tokens(image, pose) for _, pose in matches]
            _, points, mirrored = max(fits, key=lambda fit: fit[0])
            score, points, _ = self._match_tokens(image, fit_pose(self._template, points, mirrored))
        else:
            score, pose = matches[0]
            points, mirrored = pose.to_image(self._template), pose.mirrored
        for level in range(_TOKEN_LEVEL_COUNT if self._tokens else 0, len(self._extractors)):
            points = self._match_patches(image, level, points, mirrored)
        return self._build_detection(points, mirrored, score, image.pixels.shape[:2])

    def _match_tokens(self, image: InputImage, pose: Pose) -> tuple[float, Array, bool]:
        """Return the similarity of the crop at `pose` to the example, its points and its mirror state."""
        assert self._tokens
        score, positions, similarities = self._tokens.compare(image, pose)
        points = self._template
        for prior_std in _TOKEN_PRIOR_STDS:
            offsets = positions - points[:, None]
            points = points + self._estimate_displacements(
                offsets, similarities / _TOKEN_TEMPERATURE, prior_std
            )
        return score, pose.to_image(points), pose.mirrored

    def _match_patches(self, image: InputImage, level: int, points: Array, mirrored: bool) -> Array:
        extractor, pose = self._extractors[level], fit_pose(self._template, points, mirrored)
        offsets, linear = _OFFSETS / extractor.resolution, pose.matrix[:, :2]
        patches = _describe_patches(extractor, image, points + (offsets @ linear.T)[:, None], pose)
        logits = (patches * self._patches[level]).sum(axis=-1) / _PATCH_TEMPERATURE
        prior_std = _PATCH_PRIOR_STD / extractor.resolution
        return points + self._estimate_displacements(offsets[None], logits, prior_std) @ linear.T

    def _estimate_displacements(self, offsets: Array, logits: Array, prior_std: float) -> Array:
        """Return smooth (k, 2) displacements, from the (k, n) `logits` of the (k, n, 2) `offsets`."""
        offsets = offsets / prior_std
        weights = softmax(logits - (offsets**2).sum(axis=-1) / 2, axis=1)[..., None]
        means = (weights * offsets).sum(axis=1)
        centred = offsets - means[:, None]
        count = len(means)
        # A match along an edge constrains one direction only, so each has a full covariance.
        noise = np.zeros((count, 2, count, 2))
        noise[range(count), :, range(count)] = (
            weights * centred
        ).mT @ centred + _MIN_RELATIVE_VARIANCE * np.eye(2)
        prior = np.kron(
            _compute_kernel(self._template, self._template) + _INDEPENDENT_FRACTION * np.eye(count), np.eye(2)
        )
        smoothed = prior @ np.linalg.solve(prior + noise.reshape(prior.shape), means.ravel())
        return prior_std * smoothed.reshape(-1, 2)

    def _build_detection(
        self, points: Array, mirrored: bool, score: float, image_shape: tuple[int, ...]
    ) -> Detection:
        example, pose = self._example, fit_pose(self._template, points, mirrored)
        warp = self._fit_warp(pose, points)
        limits = -0.5, np.subtract(image_shape, 0.5)
        landmarks = None
        if example.landmarks is not None:
            landmarks = warp(example.landmarks)
            landmarks[(landmarks != np.clip(landmarks, *limits)).any(axis=1)] = np.nan
        geometry = Specimen(
            outline=None if example.outline is None else warp(example.outline),
            landmarks=landmarks,
            curves=tuple(map(warp, example.curves)),
        )
        extent = points if geometry.outline is None else geometry.outline
        return Detection(
            box=compute_bounding_box(np.clip(extent, *limits)),
            outline=geometry.outline,
            landmarks=geometry.landmarks,
            curves=geometry.curves,
            category=example.category,
            score=float(np.clip(score, 0, 1)),
            pose=pose,
            doubtful=True,
        )

    def _fit_warp(self, pose: Pose, points: Array) -> Callable[[Array], Array]:
        """Return the map from the example's photo to the matched one that interpolates the control points."""
        kernel = _compute_kernel(self._template, self._template, _CORRELATION_LENGTH, 1)
        coefficients = np.linalg.lstsq(kernel, pose.to_template(points) - self._template)[0]

        def warp(example_points: Array) -> Array:
            source = self._pose.to_template(example_points)
            return pose.to_image(
                source + _compute_kernel(source, self._template, _CORRELATION_LENGTH, 1) @ coefficients
            )

        return warp


def fit_principal_pose(points: Array) -> Pose:
    """Return the pose that centres (n, 2) `points`, and makes them horizontal and 1 long."""
    centre = points.mean(axis=0)
    axis = np.linalg.svd(points - centre, full_matrices=False)[2][0]
    row_step, column_step = -axis if axis[1] < 0 else axis
    angle = float(np.degrees(np.arctan2(-row_step, column_step)))
    return Pose.from_centre(centre, max(float(pdist(points).max(initial=0)), 1.0), angle)


def _compute_kernel(
    first: Array, second: Array, length: float = _CORRELATION_LENGTH, power: int = 2
) -> Array:
    return np.exp(-((cdist(first, second) / length) ** power) / power)


def _list_control_points(specimen: Specimen) -> Array:
    """Return the (n, 2) landmarks with samples of the curves and the outline, or else the box's corners."""
    parts = [np.empty((0, 2)) if specimen.landmarks is None else drop_missing_points(specimen.landmarks)]
    curves = map(drop_missing_points, specimen.curves)
    parts += [resample_polyline(curve, _CURVE_POINT_COUNT, False) for curve in curves if len(curve) > 1]
    if specimen.outline is not None:
        parts.append(resample_polyline(specimen.outline, _OUTLINE_POINT_COUNT, closed=True))
    if sum(map(len, parts)) < _MIN_CONTROL_POINT_COUNT:
        parts.append(get_box_corners(specimen.bounds))
    return np.concatenate(parts)


def _describe_patches(extractor: PatchExtractor, image: InputImage, shapes: Array, pose: Pose) -> Array:
    """Return the (k, shape_count, feature_count) unit descriptors at (shape_count, k, 2) `shapes`."""
    features = build_roi_pyramid(image, shapes.reshape(-1, 2), pose.size, extractor.resolution)
    values = extractor.extract(features, shapes, np.tile(pose.matrix[:, :2], (len(shapes), 1, 1)))
    return normalise_vectors(values - values.mean(axis=-1, keepdims=True))
