"""The correction of identities after an encounter, by each animal's signature: its length and total contrast.

Motion decides a crossing frame by frame. Once the animals are apart again, their signatures may overrule it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from shapefinder.core.inference.scores import MIN_CONFIDENT_SCORE
from shapefinder.core.inference.tracking.track import Track, TrackPoint, set_link_doubt
from shapefinder.core.runtime.arrays import Array

logger = logging.getLogger(__name__)

# Two animals may have been exchanged where their anchors were within the first distance, in lengths. From the
# second distance up, neither disturbs the other's signature.
_MAX_ENCOUNTER_DISTANCE = 0.8
_MIN_ISOLATION_DISTANCE = 1.2
_MIN_SAMPLE_COUNT = 3
_MAX_SAMPLE_COUNT = 30
# Consecutive frames are correlated, so they count as at most this many independent samples.
_MAX_INDEPENDENT_COUNT = 4
# Lighting and posture shift the logarithms in a signature by this much, however many samples there are.
_SYSTEMATIC_DEVIATION = 0.02
_DEVIATIONS_PER_MEDIAN = 1.48
_DEGREES_OF_FREEDOM = 6
# The prior log odds that motion has decided an encounter correctly.
_MOTION_LOG_ODDS = 4.0
# A corrected link is reviewed, since the two cues disagree.
_CORRECTED_LINK_DOUBT = 0.3


@dataclass(frozen=True, eq=False)
class _Samples:
    """One track's (n,) `frames` and (n, 2) `signatures`. Those of released points have the frame -1."""

    frames: Array
    signatures: Array

    def split(self, frame: int) -> tuple[Array, Array]:
        """Return the signatures that are nearest to `frame` before it, and from it on."""
        is_before = self.frames < frame
        return self.signatures[is_before][-_MAX_SAMPLE_COUNT:], self.signatures[~is_before][
            :_MAX_SAMPLE_COUNT
        ]


def correct_identities(tracks: Sequence[Track]) -> list[Track]:
    """Exchange the later parts of two numbered tracks wherever the signatures refute their encounter."""
    tracks = list(tracks)
    # Each exchange raises the likelihood of two tracks; the limit only guards against a cycle.
    for _ in range(len(tracks)):
        samples, encounters = _survey_tracks(tracks)
        candidates = [
            (_score_exchange(samples[first], samples[second], frame) - distance, first, second, frame)
            for first, second, frame, distance in encounters
        ]
        log_odds, first, second, frame = max(candidates, default=(0.0, 0, 0, 0))
        if log_odds <= _MOTION_LOG_ODDS:
            break
        earlier, later = tracks[first], tracks[second]
        logger.info("Exchanging tracks %s and %s from frame %d", earlier.number, later.number, frame)
        tracks[first], tracks[second] = _splice(earlier, later, frame), _splice(later, earlier, frame)
    return tracks


def record_signatures(tracks: Sequence[Track], stop_frame: int) -> list[Track]:
    """Return `tracks` with the signatures of their points before `stop_frame`, which are to be released."""
    samples, _ = _survey_tracks(tracks)
    return [
        replace(track, signatures=own.split(stop_frame)[0])
        for track, own in zip(tracks, samples, strict=True)
    ]


def _survey_tracks(tracks: Sequence[Track]) -> tuple[list[_Samples], list[tuple[int, int, int, float]]]:
    """Return each track's samples, and the two indices, the frame and the distance of each encounter."""
    points_by_frame: dict[int, list[tuple[int, TrackPoint]]] = {}
    for index, track in enumerate(tracks):
        for point in track.points:
            points_by_frame.setdefault(point.frame, []).append((index, point))
    rows = [[(-1, *signature) for signature in track.signatures.tolist()] for track in tracks]
    encounters = []
    for frame, members in sorted(points_by_frame.items()):
        length = np.median([point.detection.pose.size for _, point in members])
        anchors = np.array([point.anchor for _, point in members]) / length
        pairs = KDTree(anchors).query_pairs(_MIN_ISOLATION_DISTANCE)
        crowded = {position for pair in pairs for position in pair}
        for position, (index, point) in enumerate(members):
            if position not in crowded and point.detection.score >= MIN_CONFIDENT_SCORE:
                rows[index].append(
                    (frame, *np.log([point.detection.pose.size, point.total_contrast]).tolist())
                )
        for first, second in sorted(pairs):
            distance = float(np.linalg.norm(anchors[first] - anchors[second]))
            indices = members[first][0], members[second][0]
            pair = [tracks[index] for index in indices]
            is_exchangeable = (
                all(track.number for track in pair) and pair[0].detector_index == pair[1].detector_index
            )
            if is_exchangeable and distance < _MAX_ENCOUNTER_DISTANCE:
                encounters.append((*indices, frame, distance))
    tables = (np.reshape(track_rows, (-1, 3)) for track_rows in rows)
    return [_Samples(table[:, 0], table[:, 1:]) for table in tables], encounters


def _score_exchange(first: _Samples, second: _Samples, frame: int) -> float:
    """Return the log-likelihood ratio that the two tracks hold each other's animal from `frame` on."""
    parts = [*first.split(frame), *second.split(frame)]
    if min(map(len, parts)) < _MIN_SAMPLE_COUNT:
        return -np.inf
    medians = [np.median(part, axis=0) for part in parts]
    residuals = np.concatenate([part - median for part, median in zip(parts, medians, strict=True)])
    variance = (_DEVIATIONS_PER_MEDIAN * np.median(abs(residuals), axis=0)) ** 2
    variances = [variance / min(len(part), _MAX_INDEPENDENT_COUNT) for part in parts]

    def score_pair(before: int, after: int) -> float:
        total_variance = variances[before] + variances[after] + _SYSTEMATIC_DEVIATION**2
        squared_error = ((medians[before] - medians[after]) ** 2 / total_variance).sum()
        return float(-(_DEGREES_OF_FREEDOM + 2) / 2 * np.log1p(squared_error / _DEGREES_OF_FREEDOM))

    return score_pair(0, 3) + score_pair(2, 1) - score_pair(0, 1) - score_pair(2, 3)


def _splice(earlier: Track, later: Track, frame: int) -> Track:
    """Return the identity and points of `earlier` before `frame`, continued by those of `later`."""
    first, *others = (point for point in later.points if point.frame >= frame)
    points = (
        *(point for point in earlier.points if point.frame < frame),
        set_link_doubt(first, _CORRECTED_LINK_DOUBT),
        *others,
    )
    return replace(
        later, number=earlier.number, start=earlier.start, signatures=earlier.signatures, points=points
    )
