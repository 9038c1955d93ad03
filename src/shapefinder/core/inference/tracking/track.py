"""The state of one track. It is plain data, so that a run can be saved and resumed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.inference.tracking.appearance import Appearance
from shapefinder.core.inference.tracking.motion import (
    MIN_REVERSAL_DEGREES,
    Motion,
    apply_mirroring,
    compute_rotation,
    remove_mirroring,
)
from shapefinder.core.runtime.arrays import Array

MIN_TRACKED_SCORE = 0.5
"""A point with a lower score is held by its track's evidence, and is reported with this score."""
REVERSAL_DOUBT = 0.5
"""The doubt of a link at which head and tail are exchanged."""
_MAX_DISCARDED_COUNT = 3


@dataclass(frozen=True, eq=False)
class TrackPoint:
    """A track's position in one frame.

    Attributes
    ----------
    frame : int
    detection : Detection
    footprint : (n, 2) ndarray
        The polygon that the animal occupies.
    anchor : (2,) ndarray
        The centre of the animal's contrast.
    total_contrast : float
        The sum over the animal's pixels; 0 if the point is interpolated.
    get_refinement : callable or None
        Waits for the detection with its shape. Until the end of its segment, `detection` has only a pose and
        a score, so that the next frame need not wait.
    """

    frame: int
    detection: Detection
    footprint: Array
    anchor: Array
    total_contrast: float = 0.0
    get_refinement: Callable[[], Detection] | None = field(default=None, metadata={"is_stored": False})

    def resolve(self) -> "TrackPoint":
        """Return the point with its refined detection."""
        if self.get_refinement is None:
            return self
        detection = replace(self.get_refinement(), link_doubt=self.detection.link_doubt)
        return replace(self, detection=detection, get_refinement=None)


@dataclass(frozen=True, eq=False)
class Track:
    """One animal, as of its latest observation.

    Attributes
    ----------
    detector_index : int
    motion : Motion
    appearance : Appearance
    shape : (point_count, 2) ndarray
        The latest coarse fit, in the coordinates of `motion.pose`.
    mirrored : bool
        The mirror state of that fit.
    component_index : int
        The mixture component of that fit.
    snapshot : (side, side) ndarray
        The image at `motion.pose` when that fit was made.
    landmarks_mirrored : bool
        The mirror state in which points are sampled on the outline. It does not follow the body's bend.
    start : Motion
        The state at the earliest observation.
    points : tuple of TrackPoint
        The observed and interpolated positions that are not yet final, in frame order.
    sample_count : int
        The number of confident observations in `appearance` and in the mean length.
    poor_count : int
        The number of poor observations since the latest other one.
    signatures : (n, 2) ndarray
        The log length and log total contrast in the latest released points that show the animal well.
    number : int or None
        None while the track is tentative.
    reversal_evidence : float
        The cumulative log odds that head and tail are exchanged, since it was last 0.
    reversal_frame : int
        The first frame of that evidence.
    """

    detector_index: int
    motion: Motion
    appearance: Appearance
    shape: Array
    mirrored: bool
    component_index: int
    snapshot: Array
    landmarks_mirrored: bool
    start: Motion
    points: tuple[TrackPoint, ...] = ()
    sample_count: int = 1
    poor_count: int = 0
    signatures: Array = field(default_factory=lambda: np.empty((0, 2)))
    number: int | None = None
    reversal_evidence: float = 0.0
    reversal_frame: int = 0

    @property
    def mean_score(self) -> float:
        """The mean detection score of `points`."""
        return float(np.mean([point.detection.score for point in self.points]))


@dataclass(frozen=True, eq=False)
class TrackerState:
    """Everything that is carried from one segment to the next.

    Attributes
    ----------
    frame_count : int
        The number of frames that were searched.
    final_count : int
        The number of frames whose detections were returned.
    track_count : int
        The highest track number so far.
    zoom : float
        The animals' size relative to the examples'.
    tracks : tuple of Track
    shapes : tuple of (int, int)
        The (rows, columns) of each frame from `final_count` on.
    """

    frame_count: int = 0
    final_count: int = 0
    track_count: int = 0
    zoom: float = 1.0
    tracks: tuple[Track, ...] = ()
    shapes: tuple[tuple[int, int], ...] = ()


def set_link_doubt(point: TrackPoint, doubt: float) -> TrackPoint:
    """Return `point` with another `link_doubt`."""
    return replace(point, detection=replace(point.detection, link_doubt=doubt))


def append_point(points: tuple[TrackPoint, ...], point: TrackPoint) -> tuple[TrackPoint, ...]:
    """Return `points` followed by `point`, without the last few weak ones that face the opposite way.

    Those were poor fits of a curled or hidden animal, and are better interpolated.
    """
    heading = remove_mirroring(point.detection.pose)

    def is_reversed(other: TrackPoint) -> bool:
        return compute_rotation(heading, remove_mirroring(other.detection.pose)) > MIN_REVERSAL_DEGREES

    count = len(points)
    while count > max(len(points) - _MAX_DISCARDED_COUNT, 1):
        if not is_reversed(last := points[count - 1]) or last.detection.score >= MIN_TRACKED_SCORE:
            break
        count -= 1
    if count and is_reversed(points[count - 1]):
        point = set_link_doubt(point, max(point.detection.link_doubt, REVERSAL_DOUBT))
    return (*points[:count], point)


def interpolate_gaps(points: tuple[TrackPoint, ...], max_gap: int) -> tuple[TrackPoint, ...]:
    """Fill each gap of at most `max_gap` frames with linearly interpolated boxes and poses, and no shape."""
    filled = list(points[:1])
    for before, after in pairwise(points):
        if after.frame - before.frame - 1 <= max_gap:
            filled += [
                _interpolate_point(before, after, frame) for frame in range(before.frame + 1, after.frame)
            ]
        filled.append(after)
    return tuple(filled)


def _interpolate_point(before: TrackPoint, after: TrackPoint, frame: int) -> TrackPoint:
    fraction, first, last = (
        (frame - before.frame) / (after.frame - before.frame),
        before.detection,
        after.detection,
    )
    start, end = remove_mirroring(first.pose), remove_mirroring(last.pose)
    end_angle = start.angle + float(compute_angle_difference(start.angle, end.angle))
    values = np.array(
        [
            [start.row, start.column, start.size, start.angle, *first.bounds],
            [end.row, end.column, end.size, end_angle, *last.bounds],
        ]
    )
    row, column, size, angle, top, left, bottom, right = ([1 - fraction, fraction] @ values).tolist()
    detection = Detection(
        box=(top, left, bottom, right),
        category=first.category,
        score=0.0,
        pose=apply_mirroring(Pose(row, column, size, angle), first.pose.mirrored),
        interpolated=True,
    )
    return TrackPoint(frame, detection, np.empty((0, 2)), np.array([row, column]))
