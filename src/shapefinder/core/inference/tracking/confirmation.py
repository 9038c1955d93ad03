"""The fate of a tentative track: it is rejected, joined to a track that was lost, or numbered."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import Tracking
from shapefinder.core.inference.tracking.appearance import score_similarity
from shapefinder.core.inference.tracking.association import LINK_LOG_ODDS, MAX_RETURN_DISTANCE
from shapefinder.core.inference.tracking.links import FORBIDDEN, assign_links
from shapefinder.core.inference.tracking.motion import compute_distance
from shapefinder.core.inference.tracking.track import MIN_TRACKED_SCORE, Track, set_link_doubt

WEAK_SCORE_FRACTION = 0.3
"""Debris lies still, so an object that moves on its own needs only this fraction of the minimum score."""
# Both are in animal lengths.
_MIN_TRAVEL_DISTANCE = 0.5
_MAX_ATTACHED_DISTANCE = 1.5
MIN_POINT_COUNT = 5
"""A track is confirmed once it has this many observations, unless its clip is shorter."""
# A track that is not confirmed within this many frames is rejected.
_MAX_TENTATIVE_FRAME_COUNT = 10
# A lost track's last points may already have left the animal, so a successor may overlap this many,
# and any number that the detector rejects.
_MAX_OVERLAP_FRAME_COUNT = 3

# A track that ends within this many lengths of the border has left.
_MAX_EXIT_DISTANCE = 0.75


def is_confirmable(track: Track, others: Sequence[Track], min_score: float, min_point_count: int) -> bool:
    """Return whether a tentative track is an animal. `others` may include it."""
    if len(track.points) < min_point_count or track.mean_score < WEAK_SCORE_FRACTION * min_score:
        return False
    poses = (point.detection.pose for point in track.points)
    has_moved = any(compute_distance(track.start.pose, pose) > _MIN_TRAVEL_DISTANCE for pose in poses)
    return track.mean_score >= min_score or (has_moved and not _is_attached(track, others))


def is_expired(track: Track, frame_count: int) -> bool:
    """Return whether a tentative track has had its time, after `frame_count` frames of its clip."""
    return frame_count - track.start.frame > _MAX_TENTATIVE_FRAME_COUNT


def confirm_tracks(
    confirmed: Sequence[Track],
    newcomers: Sequence[Track],
    track_count: int,
    tracking: Tracking,
    frame_shape: tuple[int, int],
) -> list[Track]:
    """Join each newcomer to the lost track that it continues, or else give it the next number.

    Parameters
    ----------
    confirmed : sequence of Track
    newcomers : sequence of Track
        Tentative tracks that are confirmable. With an animal count, the weakest may be dropped.
    track_count : int
        How many numbers were given so far.
    tracking : Tracking
    frame_shape : (int, int)

    Returns
    -------
    list of Track
        All confirmed tracks.
    """
    tracks = list(confirmed)
    scores = np.array(
        [[_score_join(track, newcomer, tracking, frame_shape) for track in tracks] for newcomer in newcomers]
    ).reshape(len(newcomers), len(tracks))
    free_count = tracking.animal_count - track_count if tracking.animal_count else len(newcomers)
    # The strongest newcomers are admitted, as many as can all be numbered or joined.
    rows: list[int] = []
    for row in sorted(range(len(newcomers)), key=lambda row: -newcomers[row].mean_score):
        if free_count >= len(newcomers) or len(assign_links(scores[[*rows, row]], free_count)) > len(rows):
            rows.append(row)
    rows.sort(key=lambda row: (newcomers[row].start.frame, newcomers[row].start.pose.row))
    for link in assign_links(scores[rows], free_count):
        newcomer = newcomers[rows[link.row]]
        if link.column is None:
            track_count += 1
            tracks.append(replace(newcomer, number=track_count))
        else:
            tracks[link.column] = join_tracks(tracks[link.column], newcomer, link.doubt)
    return tracks


def join_tracks(track: Track, successor: Track, doubt: float) -> Track:
    """Return `successor` with the number of `track`, and with those of its points that are earlier."""
    first, *later = successor.points
    earlier = (point for point in track.points if point.frame < first.frame)
    points = (*earlier, set_link_doubt(first, doubt), *later)
    return replace(
        successor, start=track.start, points=points, number=track.number, signatures=track.signatures
    )


def _is_attached(track: Track, others: Sequence[Track]) -> bool:
    """Return whether a track is mostly beside another, as an animal's tail, shadow or reflection is."""
    anchors, max_distance = (
        {point.frame: point.anchor for point in track.points},
        _MAX_ATTACHED_DISTANCE * track.motion.pose.size,
    )
    attached_frames = {
        point.frame
        for other in others
        if other is not track
        for point in other.points
        if point.frame in anchors and np.hypot(*(point.anchor - anchors[point.frame])) < max_distance
    }
    return len(attached_frames) > len(anchors) / 2


def _score_join(track: Track, successor: Track, tracking: Tracking, frame_shape: tuple[int, int]) -> float:
    """Return the log odds that `successor` continues `track`."""
    end, start = track.motion, successor.start
    gap = start.frame - end.frame - 1
    overlap_count = sum(
        point.frame >= start.frame and point.detection.score >= MIN_TRACKED_SCORE for point in track.points
    )
    if (
        track.detector_index != successor.detector_index
        or overlap_count > _MAX_OVERLAP_FRAME_COUNT
        or start.frame <= track.start.frame
        or successor.motion.frame <= end.frame
    ):
        return FORBIDDEN
    if not tracking.animal_count:
        centre = np.array([end.pose.row, end.pose.column])
        has_left = min(centre.min(), (frame_shape - centre).min()) < _MAX_EXIT_DISTANCE * end.pose.size
        if gap > tracking.max_gap or (
            has_left and compute_distance(end.pose, start.pose) > MAX_RETURN_DISTANCE
        ):
            return FORBIDDEN
    forward, backward = (
        end.predict(start.frame).score_pose(start.pose, start.anchor),
        start.predict(end.frame).score_pose(end.pose, end.anchor),
    )
    similarity = track.appearance.compare_patches(successor.appearance.patch)
    return LINK_LOG_ODDS + (forward + backward) / 2 + float(score_similarity(similarity))
