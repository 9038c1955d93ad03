"""The prior over pose: uniform position, truncated normal size and angle, and equiprobable reflection."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

TRUNCATION = 3.0
"""Normal distributions are truncated at this many standard deviations."""
_MASS_WITHIN_TRUNCATION = 0.9973002039367398
# Angles with a shorter mean resultant length are modelled as uniform.
_MIN_RESULTANT_LENGTH = 0.6
# Bounds on the standard deviations. The maxima keep a size positive and an angle within 180 degrees.
_MIN_RELATIVE_SIZE_STD, _MAX_RELATIVE_SIZE_STD = 0.01, 0.33
_MIN_ANGLE_STD, _MAX_ANGLE_STD = 1, 180 / TRUNCATION
_PENALTY_SATURATION_DEGREES = 45
_VALID_SIZE_RANGE = 1e-30, 1e30
_VALID_ANGLE_RANGE = -720, 720


def compute_truncated_log_density(offsets: Array, deviations: Array) -> float:
    """Evaluate the joint log density of independent normal variables truncated at `TRUNCATION`.

    Parameters
    ----------
    offsets : (m,) ndarray
        Each variable's difference from its mean.
    deviations : (m,) ndarray
        The standard deviations before truncation.

    Returns
    -------
    float
        Minus infinity if a variable is beyond the truncation.
    """
    z_scores = offsets / deviations
    if (abs(z_scores) > TRUNCATION).any():
        return -np.inf
    log_normalisers = np.log(deviations * np.sqrt(2 * np.pi) * _MASS_WITHIN_TRUNCATION)
    return float(np.sum(-(z_scores**2) / 2 - log_normalisers))


def sample_truncated_normal(rng: np.random.Generator, count: int) -> Array:
    """Draw `count` standard normal values within `TRUNCATION`, by rejection sampling."""
    samples = rng.standard_normal(count)
    while (is_rejected := abs(samples) > TRUNCATION).any():
        samples[is_rejected] = rng.standard_normal(is_rejected.sum())
    return samples


@dataclass(frozen=True, eq=False)
class PosePrior:
    """The distribution of poses, estimated from the training examples.

    Attributes
    ----------
    sizes : (n,) ndarray
        The examples' sizes, in pixels.
    angles : (n,) ndarray
        The examples' angles, in degrees.
    allows_mirroring : bool
        False if the examples annotate the same half of a symmetric specimen, so that a mirrored pose would
        be its other half.
    ignores_angles : bool
        Whether the angle is modelled as uniform whatever `angles` holds. It is not stored.
    """

    sizes: Array
    angles: Array
    allows_mirroring: bool = True
    ignores_angles: bool = field(default=False, metadata={"is_stored": False})

    def __post_init__(self) -> None:
        check_shape("sizes", self.sizes, (None,))
        check_shape("angles", self.angles, self.sizes.shape)
        check_range("the number of examples", len(self.sizes), 1, np.inf)
        check_range("sizes", self.sizes, *_VALID_SIZE_RANGE)
        check_range("angles", self.angles, *_VALID_ANGLE_RANGE)

    @classmethod
    def from_poses(cls, poses: Sequence[Pose]) -> "PosePrior":
        """Estimate the prior from at least one pose."""
        return cls(np.array([pose.size for pose in poses]), np.array([pose.angle for pose in poses]))

    @property
    def _mean_resultant(self) -> complex:
        return complex(np.exp(1j * np.radians(self.angles)).mean())

    @property
    def has_uniform_angle(self) -> bool:
        """Whether the examples have no dominant orientation, so that the angle is modelled as uniform."""
        return self.ignores_angles or abs(self._mean_resultant) < _MIN_RESULTANT_LENGTH

    @property
    def mean_angle(self) -> float:
        """The circular mean of the angles, in degrees."""
        return float(np.angle(self._mean_resultant, deg=True))

    @property
    def _standard_deviations(self) -> Array:
        """The (2,) bounded standard deviations of size and angle."""
        mean_size = self.sizes.mean()
        return np.clip(
            [self.sizes.std(), compute_angle_difference(self.mean_angle, self.angles).std()],
            [_MIN_RELATIVE_SIZE_STD * mean_size, _MIN_ANGLE_STD],
            [_MAX_RELATIVE_SIZE_STD * mean_size, _MAX_ANGLE_STD],
        )

    def compute_log_density(self, pose: Pose, image_shape: tuple[int, int]) -> float:
        """Evaluate the log density of a pose.

        Parameters
        ----------
        pose : Pose
        image_shape : (int, int)
            The rows and columns over which the position is uniform.

        Returns
        -------
        float
            Per square pixel of position, pixel of size and degree of angle. Minus infinity outside the image
            or beyond the truncation.
        """
        rows, columns = image_shape
        if not (-0.5 <= pose.row <= rows - 0.5 and -0.5 <= pose.column <= columns - 0.5):
            return -np.inf
        offsets = np.array(
            [pose.size - self.sizes.mean(), compute_angle_difference(self.mean_angle, pose.angle)]
        )
        normal_count = 1 if self.has_uniform_angle else 2
        normal_log_density = compute_truncated_log_density(
            offsets[:normal_count], self._standard_deviations[:normal_count]
        )
        uniform_volume = 2 * rows * columns * (360 if self.has_uniform_angle else 1)
        return normal_log_density - float(np.log(uniform_volume))

    def sample(self, image_shape: tuple[int, int], rng: np.random.Generator) -> Pose:
        """Draw a pose in an image of `image_shape` rows and columns."""
        row, column = rng.random(2) * image_shape - 0.5
        means = np.array([self.sizes.mean(), self.mean_angle])
        size, angle = means + sample_truncated_normal(rng, 2) * self._standard_deviations
        if self.has_uniform_angle:
            angle = rng.uniform(-180, 180)
        return Pose(float(row), float(column), float(size), float(angle), bool(rng.random() < 0.5))

    def compute_angle_penalty(self, angles: Array) -> Array:
        """Return a quadratic penalty: 0 at `mean_angle`, 1 from 45 degrees away, and 0 if it is uniform."""
        offsets = compute_angle_difference(self.mean_angle, angles)
        return np.minimum((offsets / _PENALTY_SATURATION_DEGREES) ** 2, 1) * (not self.has_uniform_angle)

    def list_search_angles(self, margin: float, step: float) -> Array:
        """List the window angles that detection searches.

        Parameters
        ----------
        margin : float
            Every angle within this many degrees of an example's is within half a step of a result.
        step : float
            The spacing, in degrees.

        Returns
        -------
        1-D ndarray
            In degrees. They cover the full circle if the angle is uniform.
        """
        candidates = self.mean_angle + np.arange(-180, 180, step)
        if self.has_uniform_angle:
            return candidates
        distances = abs(compute_angle_difference(candidates[:, None], self.angles)).min(axis=1)
        return candidates[distances <= margin + step / 2]
