"""The crop around one object, aligned with the object's pose."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.network import STRIDE
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.runtime.arrays import Array

CROP_MARGIN = 0.13
"""The margin around the initial outline, as a fraction of the object's size."""
_MAX_CROP_SIZE = 1024


@dataclass(frozen=True, eq=False)
class AlignedCrop:
    """A pixel grid that is axis-aligned in an object's template coordinates.

    Attributes
    ----------
    pose : Pose
        The object's pose.
    resolution : float
        Crop pixels per template unit.
    corner : (2,) ndarray
        The centre of the top left pixel, in template coordinates.
    shape : (int, int)
        The rows and columns.
    """

    pose: Pose
    resolution: float
    corner: Array
    shape: tuple[int, int]

    @classmethod
    def from_outline(cls, outline: Array, pose: Pose, resolution: float) -> "AlignedCrop":
        """Create the crop that contains an outline with a margin of about `CROP_MARGIN`.

        Parameters
        ----------
        outline : (n, 2) ndarray
            In image coordinates.
        pose, resolution
            As the attributes.

        Returns
        -------
        AlignedCrop
            Its rows and columns are multiples of the network's `STRIDE`.
        """
        points = pose.to_template(outline)
        extent = np.minimum((np.ptp(points, axis=0) + 2 * CROP_MARGIN) * resolution, _MAX_CROP_SIZE)
        shape = np.maximum(np.round(extent / STRIDE), 1).astype(int) * STRIDE
        corner = (points.min(axis=0) + points.max(axis=0) - (shape - 1) / resolution) / 2
        return cls(pose, resolution, corner, (int(shape[0]), int(shape[1])))

    def to_image(self, points: Array) -> Array:
        """Map (n, 2) points from crop to image coordinates."""
        return self.pose.to_image(self.corner + points / self.resolution)

    def extract_planes(self, pyramid: Pyramid) -> Array:
        """Return the crop's (channels, *shape) float32 pixels."""
        linear_part = self.pose.matrix[:, :2] / self.resolution
        matrix = np.column_stack([linear_part, self.pose.to_image(self.corner)])
        return pyramid.warp(matrix[None], self.shape)[0]

    def rasterize(self, outline: Array) -> Array:
        """Return the fraction of each crop pixel that is inside an (n, 2) outline in image coordinates."""
        return compute_coverage((self.pose.to_template(outline) - self.corner) * self.resolution, self.shape)
