"""The direction and bending of one animal in one frame.

Angles are in degrees, anticlockwise on the screen from the image's x axis.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen, drop_missing_points
from shapefinder.core.geometry.polygons import MIN_NORM, compute_arc_lengths, resample_polyline
from shapefinder.core.geometry.pose import compute_angle_difference
from shapefinder.core.runtime.arrays import Array

_HEAD_NAME = re.compile(r"(?i)(?<![a-z])(head|snout|nose|rostrum|mouth)(?![a-z])")
_SEGMENT_COUNT = 12
_HEAD_SEGMENT_COUNT = 4
"""The front third of the midline, which bends least, is the body's axis."""
_MIN_CHAIN_LENGTH = 3
_MAX_CHAIN_TURN_DEGREES = 100
"""Landmarks that turn more sharply in their order do not run along the body."""
_SPLINE_POINT_COUNT = 49
_CURVATURE_SEGMENTS = slice(2, -2)
"""The middle two thirds. An outline says little about its midline's ends, which the fit leaves straight."""
_SEGMENT_POSITIONS = np.arange(_SEGMENT_COUNT)[_CURVATURE_SEGMENTS] - (_SEGMENT_COUNT - 1) / 2


class Posture(NamedTuple):
    """A posture for one choice of which end is the head. NaN is a value that the points do not give.

    Attributes
    ----------
    heading : float
        The direction in which the front third of the midline points.
    tail_angle : float
        From the backward extension of that third to the line from its end to the tail's tip.
    curvature : float
        The rate at which the middle two thirds of the midline turn towards the tail, in radians a pixel.
    """

    heading: float = math.nan
    tail_angle: float = math.nan
    curvature: float = math.nan


def compute_direction(vectors: Array) -> Array:
    """Return the angle of each (..., 2) vector of rows and columns."""
    angles: Array = np.degrees(np.arctan2(-vectors[..., 0], vectors[..., 1]))
    return angles


@lru_cache(maxsize=8)
def find_head_landmark(scheme: Scheme) -> int | None:
    """Return the index of the first unpaired landmark that is named as a head, if there is another too."""
    indices = (index for index in _list_unpaired(scheme) if _HEAD_NAME.search(scheme.names[index]))
    return next(indices, None) if len(scheme.names) > 1 else None


def compute_head_direction(specimen: Specimen, scheme: Scheme) -> float:
    """Return the direction from the mean landmark to the one that is named as a head; NaN without one."""
    index, landmarks = find_head_landmark(scheme), specimen.landmarks
    if index is None or landmarks is None or len(landmarks) != len(scheme.names):
        return math.nan
    points = drop_missing_points(landmarks)
    return float(compute_direction(landmarks[index] - points.mean(axis=0))) if len(points) > 1 else math.nan


def compute_pose_direction(specimen: Specimen) -> float:
    """Return the direction of the template's long axis, which points to the same end in every detection."""
    return (
        float(compute_direction(specimen.pose.matrix[:, 1])) if isinstance(specimen, Detection) else math.nan
    )


def find_landmark_midline(specimen: Specimen, scheme: Scheme) -> Array | None:
    """Return the (n, 2) spline through the unpaired landmarks, if they run along the body in their order."""
    indices, landmarks = _list_unpaired(scheme), specimen.landmarks
    if landmarks is None or len(landmarks) != len(scheme.names) or len(indices) < _MIN_CHAIN_LENGTH:
        return None
    points: Array = landmarks[list(indices)]
    if scheme.outline or np.isnan(points).any():
        return None
    directions = compute_direction(np.diff(points, axis=0))
    turns = compute_angle_difference(directions[:-1], directions[1:])
    # Points around an outline turn gently too, but return to their start.
    arc_lengths = compute_arc_lengths(points)
    is_open = math.dist(points[0], points[-1]) > arc_lengths[-1] / np.pi
    if not is_open or abs(turns).max() > _MAX_CHAIN_TURN_DEGREES or not np.diff(arc_lengths).all():
        return None
    from scipy.interpolate import CubicSpline

    return np.asarray(CubicSpline(arc_lengths, points)(np.linspace(0, arc_lengths[-1], _SPLINE_POINT_COUNT)))


def measure_postures(specimen: Specimen, midline: Array | None, forward: float) -> tuple[Posture, Posture]:
    """Measure an animal with each of its ends taken as the head.

    Parameters
    ----------
    specimen : Specimen
    midline : (n, 2) ndarray or None
        From either end. Without it, only the heading of a specimen with landmarks is measured.
    forward : float
        The approximate heading of the first result; NaN if either will do.

    Returns
    -------
    forward, backward : Posture
    """
    if midline is not None and (length := compute_arc_lengths(midline)[-1]) > MIN_NORM:
        points = resample_polyline(midline, _SEGMENT_COUNT + 1, closed=False)
        if abs(compute_angle_difference(forward, compute_direction(points[0] - points[-1]))) > 90:
            points = points[::-1]
        return _measure_midline(points, length), _measure_midline(points[::-1], length)
    if specimen.landmarks is None or len(drop_missing_points(specimen.landmarks)) < 2:
        return Posture(), Posture()
    return Posture(forward), Posture(float(compute_angle_difference(180, forward)))


@lru_cache(maxsize=8)
def _list_unpaired(scheme: Scheme) -> tuple[int, ...]:
    paired = {index for pair in scheme.pairs for index in pair}
    return tuple(index for index in range(len(scheme.names)) if index not in paired)


def _measure_midline(points: Array, length: float) -> Posture:
    """`points` are evenly spaced from the head."""
    heading, tail_direction = compute_direction(points[[0, -1]] - points[_HEAD_SEGMENT_COUNT])
    directions = np.radians(compute_direction(np.diff(points, axis=0)[_CURVATURE_SEGMENTS]))
    turn_per_segment = _SEGMENT_POSITIONS @ np.unwrap(directions) / (_SEGMENT_POSITIONS @ _SEGMENT_POSITIONS)
    tail_angle = compute_angle_difference(heading + 180, tail_direction)
    return Posture(float(heading), float(tail_angle), float(turn_per_segment * _SEGMENT_COUNT / length))
