"""The assignment of one frame's observations to tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.inference.scores import MIN_PROMOTED_SCORE, compute_log_odds
from shapefinder.core.inference.tracking.appearance import score_similarity
from shapefinder.core.inference.tracking.links import FORBIDDEN, assign_links
from shapefinder.core.inference.tracking.local_search import FrameSearcher, Observation
from shapefinder.core.inference.tracking.motion import (
    MIN_REVERSAL_DEGREES,
    Prediction,
    compute_distance,
    compute_rotation,
)
from shapefinder.core.inference.tracking.track import Track
from shapefinder.core.runtime.arrays import Array

MIN_SUPPORT_LOG_ODDS = compute_log_odds(MIN_PROMOTED_SCORE)
"""From these log odds up, the detector supports an observation that continues a track."""
MIN_FAIR_SIMILARITY = 0.8
"""An observation below this similarity is poor, unless the detector accepts it."""
MIN_HELD_SIMILARITY = 0.65
"""From this similarity up, an observation continues a track for some frames, whatever the detector says."""

LINK_LOG_ODDS = 18.0
"""The log odds that an observation which is exactly as predicted continues its track."""
MAX_RETURN_DISTANCE = 2.0
"""The track of an animal that has left the frame resumes only within this many lengths."""
_MIN_SUPPORTED_SIMILARITY = 0.3
# Beyond this range, the detector's log odds are no further evidence.
_DETECTOR_LOG_ODDS_RANGE = -4.0, 3.0
_DETECTOR_WEIGHT = 0.5

# A change of mirror state exchanges left and right landmarks.
_MIRRORING_PENALTY = 1.0
# Unless it also moves this many lengths, an animal turns less than `MIN_REVERSAL_DEGREES` in one frame, and
# this much more in each further one.
_MAX_TURN_DEGREES_PER_FRAME = 20
_MAX_RIGID_DISTANCE = 0.5
# Two fits are of one object if either footprint covers enough of the other. That fraction rises with the
# distance of their anchors, in lengths: fits of one head are one object, and flies with crossed legs are two.
_SAME_OBJECT_DISTANCES = 0.12, 0.2, 0.35
_SAME_OBJECT_COVERAGES = 0.0, 0.55, 1.0
_MIN_SAME_OBJECT_IOU = 0.6
# A reversal continues a track only if its similarity exceeds that of the other heading by this much.
_MIN_REVERSAL_ADVANTAGE = 0.1
# A weak observation is discarded if a confident one covers this fraction of its contrast.
_MAX_EXPLAINED_FRACTION = 0.6
# So is a poor one whose anchor is within this many lengths of a confident one's.
_MAX_EXPLAINED_DISTANCE = 0.35
# A track is lost after this many consecutive poor observations.
_MAX_POOR_COUNT = 10


@dataclass(frozen=True, eq=False)
class Match:
    """The observation that continues a track.

    Attributes
    ----------
    observation : Observation
    similarity : float
        To the track's appearance.
    doubt : float
        As `Detection.link_doubt`.
    reversal : Observation or None
        The best fit of the same object with head and tail exchanged, if there is one.
    """

    observation: Observation
    similarity: float
    doubt: float
    reversal: Observation | None


@dataclass(frozen=True, eq=False)
class Association:
    """The assignment of observations to tracks.

    Attributes
    ----------
    observations : sequence of Observation
    matches : list of Match or None
        One for each track.
    unmatched : list of list of Observation
        The fits of each object that no track took, best first.
    """

    observations: Sequence[Observation]
    matches: list[Match | None]
    unmatched: list[list[Observation]]


def is_poor(observation: Observation, similarity: float) -> bool:
    """Return whether neither the detector nor the `similarity` to its track vouches for an observation."""
    return bool(observation.log_odds < 0 and similarity < MIN_FAIR_SIMILARITY)


def is_same_object(
    searcher: FrameSearcher, observation: Observation, footprint: Array, anchor: Array
) -> bool:
    """Return whether `observation` is a fit of the object with an (n, 2) `footprint` and a (2,) `anchor`."""
    distance = np.linalg.norm(searcher.locate_anchor(observation) - anchor) / observation.pose.size
    if not _SAME_OBJECT_DISTANCES[0] < distance < 1:
        return bool(distance < 1)
    iou, *coverages = compute_polygon_overlap(observation.footprint, footprint)
    min_coverage = np.interp(distance, _SAME_OBJECT_DISTANCES, _SAME_OBJECT_COVERAGES)
    return bool(iou > _MIN_SAME_OBJECT_IOU or max(coverages) > min_coverage)


def associate_observations(
    searcher: FrameSearcher, frame: int, tracks: Sequence[Track], observations: Sequence[Observation]
) -> Association:
    """Give each track at most one object, and each object at most one track.

    Parameters
    ----------
    searcher : FrameSearcher
    frame : int
        The index of the searcher's frame.
    tracks : sequence of Track
    observations : sequence of Observation
        Several may be fits of one object.

    Returns
    -------
    Association
    """
    groups = _group_by_object(searcher, observations)
    pairs = [_score_observations(searcher, frame, track, observations) for track in tracks]
    confident = [group for group in groups if observations[group[0]].log_odds >= 0]
    scores = np.empty((len(tracks), len(groups)))
    for column, group in enumerate(groups):
        rivals = [observations[other[0]] for other in confident if other is not group]
        for track, (row, similarities) in zip(tracks, pairs, strict=True):
            for index in group:
                if row[index] > 0 and _is_explained(
                    searcher, track, observations[index], similarities[index], rivals
                ):
                    row[index] = FORBIDDEN
        scores[:, column] = [row[group].max() for row, _ in pairs]
    # An unassigned fit that the detector rejects is no other animal, and so casts no doubt on an identity.
    assigned = {link.column for link in assign_links(scores)}
    for column, group in enumerate(groups):
        if column not in assigned and observations[group[0]].log_odds < 0:
            scores[:, column] = FORBIDDEN
    matches: list[Match | None] = [None] * len(tracks)
    unmatched = dict(enumerate(groups))
    for link in assign_links(scores):
        if link.column is not None:
            group, (row, similarities) = unmatched.pop(link.column), pairs[link.row]
            # Among one object's fits the detector counts twice, as the appearance may be learnt wrongly.
            log_odds = np.clip([observations[index].log_odds for index in group], *_DETECTOR_LOG_ODDS_RANGE)
            index = group[(row[group] + _DETECTOR_WEIGHT * log_odds).argmax()]
            reversals = (
                observations[other]
                for other in group
                if compute_rotation(observations[index].pose, observations[other].pose) > MIN_REVERSAL_DEGREES
            )
            matches[link.row] = Match(
                observations[index], float(similarities[index]), link.doubt, next(reversals, None)
            )
    return Association(
        observations, matches, [[observations[index] for index in group] for group in unmatched.values()]
    )


def _group_by_object(searcher: FrameSearcher, observations: Sequence[Observation]) -> list[list[int]]:
    """Return the indices of each object's fits, best first. A fit joins the best one that it overlaps."""
    groups: list[list[int]] = []
    centres = np.array([(observation.pose.row, observation.pose.column) for observation in observations])
    for index in sorted(range(len(observations)), key=lambda index: -observations[index].log_odds):
        observation = observations[index]
        distances = np.linalg.norm(centres[[group[0] for group in groups]] - centres[index], axis=1)
        for nearest in np.argsort(distances)[: np.count_nonzero(distances < observation.pose.size)]:
            best = observations[groups[nearest][0]]
            if is_same_object(searcher, observation, best.footprint, searcher.locate_anchor(best)):
                groups[nearest].append(index)
                break
        else:
            groups.append([index])
    return groups


def _score_observations(
    searcher: FrameSearcher, frame: int, track: Track, observations: Sequence[Observation]
) -> tuple[Array, Array]:
    """Return the log odds that each observation continues `track`, and its similarity."""
    prediction, detector = track.motion.predict(frame), searcher.model.detectors[track.detector_index]
    scores, similarities = np.full(len(observations), FORBIDDEN), np.zeros(len(observations))
    anchors = np.reshape([searcher.locate_anchor(item) for item in observations], (-1, 2))
    distances = np.linalg.norm(anchors - prediction.anchor, axis=1)
    is_in_range = LINK_LOG_ODDS + prediction.score_offsets(distances / prediction.pose.size, 0) > 0
    if searcher.compute_border_distance(prediction.pose) < 0:
        is_in_range &= distances < MAX_RETURN_DISTANCE * prediction.pose.size
    indices = [
        index for index in np.flatnonzero(is_in_range).tolist() if observations[index].detector is detector
    ]
    if indices:
        poses = [
            replace(pose or observations[index].pose, size=prediction.pose.size)
            for index in indices
            for pose in (None, observations[index].seed)
        ]
        similarities[indices] = (
            track.appearance.compare_poses(searcher.pyramid, poses).reshape(-1, 2).max(axis=1)
        )
    reversals = [index for index in indices if _is_reversal(prediction, observations[index], anchors[index])]
    is_forward = distances < _MAX_RIGID_DISTANCE * prediction.pose.size
    is_forward[reversals] = False
    min_reversal_similarity = max(similarities[is_forward], default=1.0)
    min_reversal_similarity += _MIN_REVERSAL_ADVANTAGE * prediction.is_heading_certain
    for index in indices:
        observation, similarity = observations[index], similarities[index]
        if index in reversals and similarity < min_reversal_similarity:
            continue
        if track.poor_count >= _MAX_POOR_COUNT and is_poor(observation, similarity):
            continue
        is_supported = (
            observation.log_odds >= MIN_SUPPORT_LOG_ODDS and similarity >= _MIN_SUPPORTED_SIMILARITY
        )
        if is_supported or observation.log_odds >= 0 or similarity >= MIN_HELD_SIMILARITY:
            low, high = _DETECTOR_LOG_ODDS_RANGE
            scores[index] = (
                LINK_LOG_ODDS
                + prediction.score_pose(observation.pose, anchors[index])
                + score_similarity(similarity)
                + _DETECTOR_WEIGHT * (min(max(observation.log_odds, low), high) - high)
                - _MIRRORING_PENALTY * (observation.mirrored != track.mirrored)
            )
    return scores, similarities


def _is_explained(
    searcher: FrameSearcher,
    track: Track,
    observation: Observation,
    similarity: float,
    rivals: Sequence[Observation],
) -> bool:
    """Return whether a weak `observation` matches the contrast of another object, such as its head."""
    max_distance = is_poor(observation, similarity) * _MAX_EXPLAINED_DISTANCE * observation.pose.size
    return observation.log_odds < 0 and any(
        np.hypot(*(searcher.locate_anchor(observation) - searcher.locate_anchor(rival))) < max_distance
        or track.appearance.compute_covered_fraction(observation.pose, rival.footprint)
        > _MAX_EXPLAINED_FRACTION
        for rival in rivals
        if compute_distance(observation.pose, rival.pose) < 1
    )


def _is_reversal(prediction: Prediction, observation: Observation, anchor: Array) -> bool:
    max_rotation = MIN_REVERSAL_DEGREES + _MAX_TURN_DEGREES_PER_FRAME * (prediction.step_count - 1)
    return (
        prediction.compute_error(anchor) < _MAX_RIGID_DISTANCE
        and compute_rotation(prediction.pose, observation.pose) > max_rotation
    )
