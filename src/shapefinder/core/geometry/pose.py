"""The pose of an object: its position, size, rotation and reflection in an image."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.runtime.arrays import Array


def compute_angle_difference(start: float | Array, end: float | Array) -> Array:
    """Return ``end - start`` in degrees, wrapped to [-180, 180)."""
    return (np.subtract(end, start) + 180) % 360 - 180


@dataclass(frozen=True)
class Pose:
    """A similarity transform from template to image coordinates: scale, rotate, mirror, then translate.

    Attributes
    ----------
    row, column : float
        The image position of the template's origin, in pixels.
    size : float
        Pixels per template unit. The template is horizontal and 1 long, so this is about the object's length.
    angle : float
        The rotation in degrees, anticlockwise on the screen, before mirroring.
    mirrored : bool
        Whether the rotated template is flipped left to right.
    """

    row: float
    column: float
    size: float
    angle: float = 0.0
    mirrored: bool = False

    @classmethod
    def from_centre(cls, centre: Array, size: float, angle: float = 0.0, mirrored: bool = False) -> "Pose":
        """Create a pose whose position is the (2,) array `centre`."""
        return cls(float(centre[0]), float(centre[1]), size, angle, mirrored)

    @property
    def matrix(self) -> Array:
        """The (2, 3) affine matrix from template to image coordinates."""
        radians = np.radians(self.angle)
        cos, sin = self.size * np.cos(radians), self.size * np.sin(radians)
        sign = -1 if self.mirrored else 1
        return np.array([[cos, -sin, self.row], [sign * sin, sign * cos, self.column]])

    def to_image(self, points: Array) -> Array:
        """Map (..., 2) points from template to image coordinates."""
        matrix = self.matrix
        return points @ matrix[:, :2].T + matrix[:, 2]

    def to_template(self, points: Array) -> Array:
        """Map (..., 2) points from image to template coordinates."""
        matrix = self.matrix
        return (points - matrix[:, 2]) @ matrix[:, :2] / self.size**2
