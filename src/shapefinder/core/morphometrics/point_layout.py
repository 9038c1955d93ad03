"""The order of the points that represent a specimen: landmarks, then curve points, then outline points."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.geometry.boxes import compute_bounding_boxes, get_box_corners
from shapefinder.core.geometry.overlap import compute_padded_hull
from shapefinder.core.geometry.polygons import interpolate_outline
from shapefinder.core.runtime.arrays import Array

_BOX_POINT_COUNT = 9
_REGION_SAMPLES_PER_EDGE = 4


@dataclass(frozen=True)
class PointLayout:
    """The number of points of each kind. If all are zero, a 3 x 3 grid that spans the box is used.

    Attributes
    ----------
    landmark_count : int
    curve_point_counts : tuple of int
        One count for each curve.
    outline_point_count : int
    """

    landmark_count: int = 0
    curve_point_counts: tuple[int, ...] = ()
    outline_point_count: int = 0

    @property
    def annotated_point_count(self) -> int:
        """The number of landmarks and curve points, which precede the outline points."""
        return self.landmark_count + sum(self.curve_point_counts)

    @property
    def is_boxes_only(self) -> bool:
        """Whether there are no landmarks, curves or outline."""
        return self.annotated_point_count + self.outline_point_count == 0

    @property
    def point_count(self) -> int:
        """The total number of points."""
        return self.annotated_point_count + self.outline_point_count or _BOX_POINT_COUNT

    def split_curves(self, points: Array) -> list[Array]:
        """Return each curve's rows of the (point_count, 2) `points`."""
        return np.split(points, self.landmark_count + np.cumsum([0, *self.curve_point_counts]))[1:-1]

    def compute_region(self, points: Array) -> Array:
        """Compute the polygon that an object occupies.

        Parameters
        ----------
        points : (..., point_count, 2) ndarray

        Returns
        -------
        (..., vertex_count, 2) ndarray
            The interpolated outline if there is one, else the padded hull of the points, else their box.
        """
        if self.outline_point_count:
            return interpolate_outline(points[..., self.annotated_point_count :, :], _REGION_SAMPLES_PER_EDGE)
        if self.annotated_point_count:
            return compute_padded_hull(points)
        return get_box_corners(compute_bounding_boxes(points))
