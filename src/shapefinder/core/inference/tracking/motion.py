"""The motion model: damped constant velocity, with heavy-tailed errors since animals dart and turn."""

from dataclasses import dataclass, replace

import numpy as np

from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.runtime.arrays import Array

MIN_REVERSAL_DEGREES = 120
"""Two headings that differ by more have head and tail exchanged."""
# The fraction of its velocity that an unobserved animal retains from one frame to the next.
_VELOCITY_DAMPING = 0.85
# The weights of a new observation in the running estimates.
_VELOCITY_GAIN = 0.6
_DEVIATION_GAIN = 0.25

# The scale of the prediction error after one frame, in animal lengths. It is learnt for each track, since
# the frame rate may be anything. It grows with this power of the number of frames.
_INITIAL_DEVIATION = 0.2
_MIN_DEVIATION = 0.06
_DEVIATION_EXPONENT = 0.75
# With this probability an animal jumps, by a distance of this scale in one frame.
_JUMP_PROBABILITY = 0.1
_JUMP_DEVIATION = 0.4
_DEGREES_OF_FREEDOM = 4
# Log-likelihoods are relative to the peak of a distribution of this scale.
_REFERENCE_DEVIATION = 0.1
_ROTATION_DEVIATION_DEGREES = 20.0
_MIN_ROTATION_LOG_LIKELIHOOD = -3.0
_UNCERTAIN_HEADING_WEIGHT = 0.4
_LOG_SIZE_DEVIATION = 0.15


def remove_mirroring(pose: Pose) -> Pose:
    """Return the unmirrored pose with the same centre and heading: the template's column axis."""
    return replace(pose, angle=180 - pose.angle, mirrored=False) if pose.mirrored else pose


def apply_mirroring(pose: Pose, mirrored: bool) -> Pose:
    """Return the pose that has the heading of the unmirrored `pose`, in the given mirror state."""
    return replace(pose, angle=180 - pose.angle, mirrored=True) if mirrored else pose


def reverse_heading(pose: Pose) -> Pose:
    """Return `pose` with head and tail exchanged."""
    return replace(pose, angle=pose.angle + 180)


def compute_rotation(first: Pose, second: Pose) -> float:
    """Return the angle between the headings of two unmirrored poses, from 0 to 180 degrees."""
    return float(abs(compute_angle_difference(first.angle, second.angle)))


def compute_distance(first: Pose, second: Pose) -> float:
    """Return the distance between the centres of two poses, in lengths of `first`."""
    return float(np.hypot(second.row - first.row, second.column - first.column)) / first.size


@dataclass(frozen=True, eq=False)
class Prediction:
    """Where an animal is expected.

    Attributes
    ----------
    pose : Pose
        Unmirrored.
    anchor : (2,) ndarray
    deviation : float
        The scale of the anchor's error, in animal lengths.
    step_count : int
        The number of frames since the last observation; at least 1.
    is_heading_certain : bool
    """

    pose: Pose
    anchor: Array
    deviation: float
    step_count: int
    is_heading_certain: bool = True

    def rotate_pose(self, degrees: float) -> Pose:
        """Return `pose` rotated about the anchor."""
        rotated = replace(self.pose, angle=self.pose.angle + degrees)
        centre = np.add((self.pose.row, self.pose.column), self.anchor - self.locate_anchor(rotated))
        return Pose.from_centre(centre, rotated.size, rotated.angle)

    def locate_anchor(self, pose: Pose) -> Array:
        """Return the (2,) anchor of the animal if it moves rigidly to the unmirrored `pose`."""
        return pose.to_image(self.pose.to_template(self.anchor))

    def score_offsets(self, distances: float | Array, rotations: float | Array) -> Array:
        """Return the log-likelihood of `distances` in animal lengths, and of `rotations` in degrees."""
        jump_deviation = max(_JUMP_DEVIATION * np.sqrt(self.step_count), self.deviation)
        position = np.logaddexp(
            np.log(1 - _JUMP_PROBABILITY) + _score_distances(distances, self.deviation),
            np.log(_JUMP_PROBABILITY) + _score_distances(distances, jump_deviation),
        )
        rotation = _score_student(np.square(rotations) / (_ROTATION_DEVIATION_DEGREES**2 * self.step_count))
        weight = 1 if self.is_heading_certain else _UNCERTAIN_HEADING_WEIGHT
        return position + weight * np.maximum(rotation, _MIN_ROTATION_LOG_LIKELIHOOD)

    def compute_error(self, anchor: Array) -> float:
        """Return the distance of the (2,) `anchor` from the predicted one, in animal lengths."""
        return float(np.hypot(*(anchor - self.anchor))) / self.pose.size

    def score_pose(self, pose: Pose, anchor: Array) -> float:
        """Return the log-likelihood of the unmirrored `pose` and its `anchor`; about 0 as predicted."""
        offsets = self.compute_error(anchor), compute_rotation(self.pose, pose)
        size_error = np.log(pose.size / self.pose.size) / _LOG_SIZE_DEVIATION
        return float(self.score_offsets(*offsets) + _score_student(size_error**2))


@dataclass(frozen=True, eq=False)
class Motion:
    """An animal's state at its latest observation, whether frames are visited forwards or backwards.

    Attributes
    ----------
    frame : int
    pose : Pose
        Unmirrored, with a running mean of the length.
    anchor : (2,) ndarray
        The centre of the animal's contrast. Like its centre of mass, this moves smoothly while the body bends
        and turns around it.
    velocity : (float, float)
        Of the anchor, in rows and columns per frame.
    deviation : float
        The scale of recent prediction errors, in animal lengths.
    is_heading_certain : bool
        False if the observation was poor, as when the animal is curled up.
    """

    frame: int
    pose: Pose
    anchor: Array
    velocity: tuple[float, float] = (0.0, 0.0)
    deviation: float = _INITIAL_DEVIATION
    is_heading_certain: bool = True

    def predict(self, frame: int) -> Prediction:
        """Return the prediction for another frame, which may be an earlier one."""
        step_count = max(abs(frame - self.frame), 1)
        duration = np.sign(frame - self.frame) * (1 - _VELOCITY_DAMPING**step_count) / (1 - _VELOCITY_DAMPING)
        shift = np.multiply(self.velocity, duration)
        pose = Pose.from_centre(
            np.add((self.pose.row, self.pose.column), shift), self.pose.size, self.pose.angle
        )
        deviation = self.deviation * step_count**_DEVIATION_EXPONENT
        return Prediction(pose, self.anchor + shift, deviation, step_count, self.is_heading_certain)

    def update(self, frame: int, pose: Pose, anchor: Array, size_gain: float = 0.0) -> "Motion":
        """Return the state after the unmirrored `pose` and its `anchor` were observed in another frame.

        `size_gain` is the weight of its length in the running mean.
        """
        prediction = self.predict(frame)
        error = prediction.compute_error(anchor) / prediction.step_count**_DEVIATION_EXPONENT
        # The squared error is the sum of those along two axes.
        variance = (1 - _DEVIATION_GAIN) * self.deviation**2 + _DEVIATION_GAIN * error**2 / 2
        observed = (anchor - self.anchor) / (frame - self.frame)
        row_velocity, column_velocity = (self.velocity + _VELOCITY_GAIN * (observed - self.velocity)).tolist()
        size = self.pose.size + size_gain * (pose.size - self.pose.size)
        deviation = max(variance**0.5, _MIN_DEVIATION)
        return Motion(frame, replace(pose, size=size), anchor, (row_velocity, column_velocity), deviation)


def _score_student(squared_errors: float | Array) -> Array:
    """Return the log density of Student's t distribution, relative to its peak."""
    return -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(np.divide(squared_errors, _DEGREES_OF_FREEDOM))


def _score_distances(distances: float | Array, deviation: float) -> Array:
    """Return the log density of an isotropic bivariate t distribution with the scale `deviation`."""
    falloff = np.log1p(np.square(distances) / (_DEGREES_OF_FREEDOM * deviation**2))
    return -(_DEGREES_OF_FREEDOM + 2) / 2 * falloff - 2 * np.log(deviation / _REFERENCE_DEVIATION)
