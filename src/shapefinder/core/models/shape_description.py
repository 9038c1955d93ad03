"""The geometry of one category, as estimated from its annotations alone."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.geometry.boxes import compute_bounding_boxes
from shapefinder.core.geometry.overlap import compute_padded_hull
from shapefinder.core.geometry.polygons import reflect_points
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.morphometrics.shape_prior import ShapePrior
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

MAX_TEMPLATE_COORDINATE = 100
"""A bound for validating loaded shapes. The template is 1 long and centred on the origin."""

# Mirroring exchanges the left and right of (top, left, bottom, right).
MIRRORED_BOX_ORDER = [0, 3, 2, 1]


@dataclass(frozen=True, eq=False)
class ShapeDescription:
    """The points that represent a category's objects, and the priors over their pose and shape.

    Attributes
    ----------
    point_layout : PointLayout
        Which of the points are landmarks, curve points and outline points.
    template : (point_count, 2) ndarray
        The mean shape. It defines the coordinate system of poses.
    pose_prior : PosePrior
    shape_prior : ShapePrior or None
        Over the landmarks that detections report; None for a category of boxes.
    mirror_order : (landmark_count,) ndarray of int
        The permutation that exchanges left and right landmarks.
    mirror_log_odds : float
        The log odds that a training instance is mirrored.
    box_margins : (4,) ndarray
        How far the annotated boxes extend beyond their points at the top, left, bottom and right of an
        unmirrored object, as fractions of the points' extent.
    box_padding : float
        A further margin on all sides, as a fraction of the diagonal of the points' bounding box.
    symmetry_axis : (int, int) or None
        The two landmarks on the midline, if the points cover one half of a symmetric specimen.
    """

    point_layout: PointLayout
    template: Array
    pose_prior: PosePrior
    shape_prior: ShapePrior | None
    mirror_order: Array
    mirror_log_odds: float
    box_margins: Array
    box_padding: float = 0.0
    symmetry_axis: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_shape("template", self.template, (self.point_layout.point_count, 2))
        check_shape("mirror_order", self.mirror_order, (self.point_layout.landmark_count,))
        check_shape("box_margins", self.box_margins, (4,))
        check_range("template", self.template, -MAX_TEMPLATE_COORDINATE, MAX_TEMPLATE_COORDINATE)
        check_range("symmetry_axis", self.symmetry_axis or (), 0, self.point_layout.landmark_count - 1)
        check_range("mirror_order", self.mirror_order, 0, self.point_layout.landmark_count - 1)

    def compute_boxes(self, points: Array, mirrored: Array) -> Array:
        """Return the bounding boxes of shapes, extended by `box_margins`.

        Parameters
        ----------
        points : (shape_count, point_count, 2) ndarray
            In image coordinates.
        mirrored : (shape_count,) ndarray of bool

        Returns
        -------
        (shape_count, 4) ndarray
            Rows of (top, left, bottom, right).
        """
        boxes = compute_bounding_boxes(points)
        margins = np.where(mirrored[:, None], self.box_margins[MIRRORED_BOX_ORDER], self.box_margins)
        extents = boxes[:, 2:] - boxes[:, :2]
        padding = self.box_padding * np.linalg.norm(extents, axis=1, keepdims=True)
        return boxes + (margins * np.tile(extents, 2) + padding) * [-1, -1, 1, 1]

    def compute_object_regions(self, points: Array) -> Array:
        """Return the polygon that each of (..., point_count, 2) fits occupies, with any unannotated half."""
        if self.symmetry_axis is None or self.point_layout.outline_point_count:
            return self.point_layout.compute_region(points)
        return compute_padded_hull(
            np.concatenate([points, reflect_points(points, *self.symmetry_axis)], axis=-2)
        )

    def get_landmark_indices(self, mirrored: bool) -> Array:
        """Return the indices of a fit's points that are the scheme's landmarks, so that left stays left."""
        return self.mirror_order if mirrored else np.arange(self.point_layout.landmark_count)
