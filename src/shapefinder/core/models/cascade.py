"""Fitting a shape to an image by a cascade of linear regressions, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.extractors import PART_MAP_COUNT, PartMapExtractor
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.patches import PatchDescriptor
from shapefinder.core.morphometrics.procrustes import fit_similarity, to_complex
from shapefinder.core.runtime.arrays import Array, check_range, check_shape
from shapefinder.core.runtime.simd import LANES

CENTRE_OFFSET = np.zeros((1, 2))
"""Start offsets for a single prediction from the current points."""
CIRCULAR_OFFSETS = 1.5 * np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(6) * np.pi / 3])
"""Six start offsets on a circle, in a stage's pixels. Their predictions are averaged."""

_JOINT_DESCRIPTOR = PatchDescriptor(4, 8, use_square_root=True)
_WIDE_DESCRIPTOR = PatchDescriptor(7, 8, use_square_root=True)
_FINE_DESCRIPTOR = PatchDescriptor(5, 16, use_square_root=False)
# Up to this resolution, a point that is regressed on its own patch needs more context.
_WIDE_DESCRIPTOR_MAX_RESOLUTION = 256
_MAX_PATCH_CELL_COUNT = 64
_MIN_POSE_SIZE = 1e-6
# Part maps are sampled at this many rows and columns of a patch.
_PART_SAMPLES_PER_AXIS = 2


def compute_pose_matrices(template: Array, points: Array, mirrored: Array) -> Array:
    """Return the linear part of the similarity transform from the template to each shape.

    Parameters
    ----------
    template : (point_count, 2) ndarray
    points : (shape_count, point_count, 2) ndarray
        In image coordinates.
    mirrored : (shape_count,) ndarray of bool

    Returns
    -------
    (shape_count, 2, 2) ndarray
    """
    signs = np.where(mirrored, -1, 1)[:, None]
    factors = fit_similarity(to_complex(template), points[..., 0] + 1j * signs * points[..., 1])[0]
    first_rows = np.hstack([factors.real, -factors.imag])
    second_rows = signs * np.hstack([factors.imag, factors.real])
    return np.stack([first_rows, second_rows], axis=1)


def compute_pose_sizes(pose_matrices: Array) -> Array:
    """Return the object lengths in pixels, for (..., 2, 2) pose matrices."""
    return np.maximum(np.hypot(pose_matrices[..., 0, 0], pose_matrices[..., 1, 0]), _MIN_POSE_SIZE)


def _select_descriptor(resolution: float, is_joint: bool) -> PatchDescriptor:
    if is_joint:
        return _JOINT_DESCRIPTOR
    return _WIDE_DESCRIPTOR if resolution <= _WIDE_DESCRIPTOR_MAX_RESOLUTION else _FINE_DESCRIPTOR


@dataclass(frozen=True, eq=False, init=False)
class PatchExtractor:
    """Extracts the features of pose-aligned patches at some of a shape's points.

    Attributes
    ----------
    resolution : float
        The object's length in patch pixels.
    anchors : (anchor_count,) ndarray of int
        The indices of the points on which patches are centred.
    is_joint : bool
        Whether all patches form one feature vector for the whole shape, or each its own.
    descriptor : PatchDescriptor
        The features of one patch. By default it is selected by `resolution` and `is_joint`; a model
        file stores it.
    """

    resolution: float
    anchors: Array
    is_joint: bool
    descriptor: PatchDescriptor

    def __init__(
        self, resolution: float, anchors: Array, is_joint: bool, descriptor: PatchDescriptor | None = None
    ) -> None:
        descriptor = descriptor or _select_descriptor(resolution, is_joint)
        check_range("resolution", resolution, 1)
        check_shape("anchors", anchors, (None,))
        check_range("descriptor.cell_count", descriptor.cell_count, 1, _MAX_PATCH_CELL_COUNT)
        check_range("descriptor.orientation_count", descriptor.orientation_count, 1, LANES)
        vars(self).update(resolution=resolution, anchors=anchors, is_joint=is_joint, descriptor=descriptor)

    def extract(self, features: FeaturePyramid, points: Array, pose_matrices: Array) -> Array:
        """Extract the patch features of several shapes.

        Parameters
        ----------
        features : FeaturePyramid
        points : (shape_count, point_count, 2) ndarray
            In image coordinates.
        pose_matrices : (shape_count, 2, 2) ndarray

        Returns
        -------
        (group_count, shape_count, feature_count) ndarray
            A joint extractor gives one group, and a local one a group for each anchor.
        """
        crop_matrices, crop_shape = self.descriptor.compute_crop_matrices(
            points[:, self.anchors], pose_matrices[:, None] / self.resolution
        )
        sizes = compute_pose_sizes(pose_matrices).repeat(len(self.anchors))
        values = self.descriptor.compute_features(*features.extract_crops(crop_matrices, crop_shape, sizes))
        if features.part_maps:
            cell_width = (crop_shape[0] - 2) // _PART_SAMPLES_PER_AXIS
            parts = PartMapExtractor().extract_cells(features, crop_matrices, crop_shape, cell_width, sizes)
            values = np.hstack([values, parts.reshape(len(values), -1)])
        if self.is_joint:
            return values.reshape(1, len(points), -1)
        return values.reshape(len(points), len(self.anchors), -1).transpose(1, 0, 2)


@dataclass(frozen=True, eq=False)
class RegressionStage:
    """A linear function of patch features.

    Attributes
    ----------
    extractor : PatchExtractor
    weights : (group_count, feature_count + 1, output_count) ndarray
        One regression for each group of `extractor`. The last row of each is its bias.
    """

    extractor: PatchExtractor
    weights: Array

    def validate(
        self, point_count: int, has_boundary_maps: bool, has_part_maps: bool, output_count: int | None = None
    ) -> None:
        """Raise `ShapefinderError` unless the stage is consistent with its detector.

        Parameters
        ----------
        point_count : int
            The number of points in a shape.
        has_boundary_maps, has_part_maps : bool
            Whether the patches include the maps of a boundary network.
        output_count : int, optional
            For a joint stage; by default two coordinates for each point.
        """
        anchor_count = len(self.extractor.anchors)
        feature_count = self.extractor.descriptor.count_features(has_boundary_maps)
        feature_count += has_part_maps * PART_MAP_COUNT * _PART_SAMPLES_PER_AXIS**2
        if self.extractor.is_joint:
            expected_shape = 1, anchor_count * feature_count + 1, output_count or 2 * point_count
        else:
            expected_shape = anchor_count, feature_count + 1, 2
        check_range("stage.extractor.anchors", self.extractor.anchors, 0, point_count - 1)
        check_range("stage.weights", self.weights)
        check_shape("stage.weights", self.weights, expected_shape)

    def predict(self, values: Array) -> Array:
        """Return (shape_count, group_count * output_count) outputs for the extractor's features."""
        outputs = values @ self.weights[:, :-1] + self.weights[:, -1:]
        return outputs.transpose(1, 0, 2).reshape(values.shape[1], -1)

    def predict_displacements(
        self, features: FeaturePyramid, points: Array, pose_matrices: Array, start_offsets: Array
    ) -> tuple[Array, Array]:
        """Predict how the points should move, averaged over several shifted starts.

        Parameters
        ----------
        features : FeaturePyramid
        points : (shape_count, point_count, 2) ndarray
            In image coordinates.
        pose_matrices : (shape_count, 2, 2) ndarray
        start_offsets : (start_count, 2) ndarray
            In the stage's pixels.

        Returns
        -------
        displacements : (shape_count, moved_count, 2) ndarray
            For the first `moved_count` points, in template coordinates.
        deviations : (shape_count, moved_count) ndarray
            The standard deviation of the prediction over the starts, in template units.
        """
        offsets = start_offsets / self.extractor.resolution
        starts = points[:, None] + (offsets @ pose_matrices.transpose(0, 2, 1))[:, :, None]
        values = self.extractor.extract(
            features, starts.reshape(-1, *points.shape[1:]), pose_matrices.repeat(len(offsets), axis=0)
        )
        predictions = self.predict(values).reshape(len(points), len(offsets), -1, 2) + offsets[:, None]
        return predictions.mean(axis=1), np.sqrt(predictions.var(axis=1).sum(axis=-1))


def apply_displacements(points: Array, displacements: Array, pose_matrices: Array) -> Array:
    """Return a copy of `points` in which the first points are displaced.

    Parameters
    ----------
    points : (shape_count, point_count, 2) ndarray
        In image coordinates.
    displacements : (shape_count, moved_count, 2) ndarray
        In template coordinates.
    pose_matrices : (shape_count, 2, 2) ndarray
    """
    points = points.copy()
    points[:, : displacements.shape[1]] += displacements @ pose_matrices.transpose(0, 2, 1)
    return points


def apply_cascade(
    stages: Sequence[RegressionStage],
    features: FeaturePyramid,
    template: Array,
    points: Array,
    mirrored: Array,
) -> Array:
    """Fit shapes to an image by applying each stage in order.

    Parameters
    ----------
    stages : sequence of RegressionStage
    features : FeaturePyramid
    template : (point_count, 2) ndarray
    points : (shape_count, point_count, 2) ndarray
        The initial shapes, in image coordinates.
    mirrored : (shape_count,) ndarray of bool

    Returns
    -------
    (shape_count, point_count, 2) ndarray
    """
    for stage in stages:
        pose_matrices = compute_pose_matrices(template, points, mirrored)
        displacements, _ = stage.predict_displacements(features, points, pose_matrices, CENTRE_OFFSET)
        points = apply_displacements(points, displacements, pose_matrices)
    return points
