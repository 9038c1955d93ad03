"""One step of tracking: predict each animal, search around it, and update its track."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.scores import compute_log_odds
from shapefinder.core.inference.tracking.appearance import (
    Appearance,
    Peak,
    is_unchanged,
    sum_contrast,
    take_snapshot,
)
from shapefinder.core.inference.tracking.association import (
    MIN_FAIR_SIMILARITY,
    MIN_HELD_SIMILARITY,
    MIN_SUPPORT_LOG_ODDS,
    Association,
    Match,
    associate_observations,
    is_poor,
    is_same_object,
)
from shapefinder.core.inference.tracking.local_search import FrameSearcher, Observation, can_rotate
from shapefinder.core.inference.tracking.motion import (
    Motion,
    apply_mirroring,
    compute_distance,
    compute_rotation,
    remove_mirroring,
    reverse_heading,
)
from shapefinder.core.inference.tracking.scheduling import Item, Scheduler
from shapefinder.core.inference.tracking.track import Track, TrackPoint, append_point, set_link_doubt
from shapefinder.core.models.detector import CategoryDetector

# Below these log odds, other variants and the opposite heading are fitted too.
_MIN_CONFIDENT_LOG_ODDS = 1.0
# From these log odds up, a fit is a sample of the animal's appearance, however unlike the earlier ones.
_MIN_CERTAIN_LOG_ODDS = 2.0
# From this similarity up, a match ends the search by appearance whatever the detector says.
_MIN_CLOSE_SIMILARITY = 0.88
# The log odds of an observation that only the appearance supports.
_HELD_LOG_ODDS = MIN_SUPPORT_LOG_ODDS - 1
# A fit farther from the matched appearance, in lengths or in degrees, may have slipped off the animal.
_MAX_FIT_DISTANCE = 0.15
_MAX_FIT_ROTATION = 25
# In animal lengths.
_MAX_OCCUPIED_DISTANCE = 0.4
# A scan covers this many deviations of the prediction, within these limits in animal lengths.
_SCAN_DEVIATION_COUNT = 3
_SCAN_RADIUS_RANGE = 0.8, 2.5
# The minimum weight of a confident observation in the running appearance and length. They change slowly,
# and hardly at all through other observations, so that they do not drift along the body.
_MIN_APPEARANCE_GAIN = 0.08
_MIN_SIZE_GAIN = 0.03
_HELD_APPEARANCE_GAIN = 0.02
# Each frame adds the log odds by which the opposite heading wins, less an allowance, up to a maximum.
_REVERSAL_ALLOWANCE = 1.5
_MAX_REVERSAL_INCREMENT = 3.0


@dataclass(frozen=True, eq=False)
class FrameTracker:
    """Continues tracks into one frame.

    Attributes
    ----------
    searcher : FrameSearcher
    frame : int
        The index of the searcher's frame.
    scheduler : Scheduler
        Runs the searches for different animals, and the refinement of their shapes.
    occupied : sequence of TrackPoint
        Those of other tracks, which are settled in this frame.
    """

    searcher: FrameSearcher
    frame: int
    scheduler: Scheduler
    occupied: Sequence[TrackPoint] = ()

    def search_locally(self, tracks: Sequence[Track]) -> Association:
        """Return the observations around `tracks`, assigned to them.

        Each animal is fitted where its appearance matches near the prediction. Where that is not convincing,
        its appearance is matched farther away, and then the detector scans its surroundings.
        """
        observations = self._collect(self._follow_appearance, tracks)
        association = associate_observations(self.searcher, self.frame, tracks, observations)
        for search, is_settled in (
            (partial(self._search_appearance, known=observations), _is_close_match),
            (self._scan_surroundings, _is_fair_match),
        ):
            pairs = zip(tracks, association.matches, strict=True)
            unsettled = [
                track
                for track, match in pairs
                if not (match and is_settled(match)) and not self._is_occupied(track)
            ]
            if additions := self._collect(search, unsettled):
                observations = observations + additions
                association = associate_observations(self.searcher, self.frame, tracks, observations)
        return association

    def observe_detections(
        self, detections: Sequence[Detection], known: Sequence[Match | None]
    ) -> list[Observation]:
        """Return the fits, in both headings, of a full search's `detections` that are not among `known`."""
        poses = [match.observation.pose for match in known if match]
        new = [
            detection
            for detection in detections
            if not any(_is_same_pose(pose, remove_mirroring(detection.pose)) for pose in poses)
        ]
        return self._collect(self._observe_detection, new)

    def update_tracks(self, tracks: Sequence[Track], matches: Sequence[Match | None]) -> dict[Track, Track]:
        """Map each of `tracks` that has a match to its state with a point for that match."""
        pairs = zip(tracks, matches, strict=True)
        return {track: self._update_track(track, match) for track, match in pairs if match}

    def start_track(self, observation: Observation) -> Track:
        """Return a tentative track whose only point is `observation`."""
        pose, mirrored = observation.pose, observation.mirrored
        motion = Motion(self.frame, pose, self.searcher.locate_anchor(observation))
        track = Track(
            detector_index=self.searcher.model.detectors.index(observation.detector),
            motion=motion,
            appearance=Appearance.from_pose(self.searcher.pyramid, pose, observation.footprint),
            shape=pose.to_template(observation.points),
            mirrored=mirrored,
            component_index=observation.component_index,
            snapshot=take_snapshot(self.searcher.pyramid, pose),
            landmarks_mirrored=mirrored,
            start=motion,
            sample_count=int(observation.log_odds >= _MIN_CONFIDENT_LOG_ODDS),
        )
        return replace(track, points=(self._build_point(track, observation, 0.0),))

    def reverse_track(self, track: Track) -> Track | None:
        """Return a new track that starts where `track` is in this frame, with the opposite heading.

        Return None unless the detector is confident of that heading.
        """
        searcher, detector, motion = self.searcher, self._get_detector(track), track.motion
        poses = (
            reverse_heading(motion.pose),
            replace(motion, velocity=(0, 0)).predict(self.frame).rotate_pose(180),
        )
        fits = (
            searcher.fit_at_pose(detector, searcher.build_features(detector, pose), pose) for pose in poses
        )
        best = max(fits, key=lambda fit: fit.log_odds)
        return self.start_track(best) if best.log_odds >= _MIN_CONFIDENT_LOG_ODDS else None

    def _collect(
        self, search: Callable[[Item], list[Observation]], items: Sequence[Item]
    ) -> list[Observation]:
        return [
            observation
            for observations in self.scheduler.map_items(search, items)
            for observation in observations
            if self.searcher.compute_border_distance(observation.pose) > 0
            and not any(
                is_same_object(self.searcher, observation, other.footprint, other.anchor)
                for other in self.occupied
            )
        ]

    def _follow_appearance(self, track: Track) -> list[Observation]:
        pyramid, detector = self.searcher.pyramid, self._get_detector(track)
        pose = track.motion.pose
        if track.points and is_unchanged(track.snapshot, take_snapshot(pyramid, pose)):
            log_odds = compute_log_odds(track.points[-1].detection.score)
            return [
                Observation(detector, None, pose.to_image(track.shape), track.mirrored, log_odds, seed=pose)
            ]
        peaks = track.appearance.match_near(pyramid, track.motion.predict(self.frame), can_rotate(detector))
        return [observation for peak in peaks for observation in self._fit_at_peak(track, peak)]

    def _search_appearance(self, track: Track, known: Sequence[Observation]) -> list[Observation]:
        prediction, detector = track.motion.predict(self.frame), self._get_detector(track)
        observations = []
        for peak in track.appearance.match_far(self.searcher.pyramid, prediction, can_rotate(detector)):
            if not any(_is_same_pose(peak.pose, other.seed or other.pose) for other in known):
                observations += self._fit_at_peak(track, peak)
        return observations

    def _fit_at_peak(self, track: Track, peak: Peak) -> list[Observation]:
        searcher, detector, (pose, similarity) = self.searcher, self._get_detector(track), peak
        if similarity < MIN_HELD_SIMILARITY or searcher.compute_border_distance(pose) < 0:
            return []
        features, fits = searcher.build_features(detector, pose), []
        is_close = similarity >= _MIN_CLOSE_SIMILARITY
        if is_close:
            fits.append(
                searcher.fit_at_pose(detector, features, pose, (track.component_index, track.mirrored))
            )
        if not fits or fits[0].log_odds < _MIN_CONFIDENT_LOG_ODDS:
            fits.append(searcher.fit_at_pose(detector, features, pose))
        fit = max(fits, key=lambda fit: fit.log_odds)
        observations = [fit] if fit.log_odds >= MIN_SUPPORT_LOG_ODDS else []
        if observations and _is_same_pose(pose, fit.pose):
            observations = [replace(fit, seed=pose)]
        else:
            # The latest shape moves with the appearance, and is refined from there.
            points = pose.to_image(track.shape)
            observations.append(
                Observation(
                    detector, features, points, track.mirrored, _HELD_LOG_ODDS, track.component_index, pose
                )
            )
        # Neither blur nor a bend explains a weak fit of a close match, but the wrong heading may.
        if is_close and fit.log_odds < _MIN_CONFIDENT_LOG_ODDS and can_rotate(detector):
            reversal = searcher.fit_at_pose(detector, features, reverse_heading(pose))
            observations += [reversal] if reversal.log_odds >= MIN_SUPPORT_LOG_ODDS else []
        return observations

    def _is_occupied(self, track: Track) -> bool:
        """Return whether another track holds the predicted position, and so probably this very animal."""
        prediction = track.motion.predict(self.frame)
        return any(prediction.compute_error(point.anchor) < _MAX_OCCUPIED_DISTANCE for point in self.occupied)

    def _get_detector(self, track: Track) -> CategoryDetector:
        return self.searcher.model.detectors[track.detector_index]

    def _scan_surroundings(self, track: Track) -> list[Observation]:
        prediction, detector = track.motion.predict(self.frame), self._get_detector(track)
        radius = float(np.clip(_SCAN_DEVIATION_COUNT * prediction.deviation, *_SCAN_RADIUS_RANGE))
        if self.searcher.compute_border_distance(prediction.pose) < -radius / 2:
            return []
        observations = self.searcher.scan_surroundings(detector, prediction.pose, radius)
        return [item for item in observations if item.log_odds >= MIN_SUPPORT_LOG_ODDS]

    def _observe_detection(self, detection: Detection) -> list[Observation]:
        searcher, pose = self.searcher, remove_mirroring(detection.pose)
        detector = searcher.model.detectors[searcher.model.categories.index(detection.category)]
        features = searcher.build_features(detector, pose)
        headings = [pose, reverse_heading(pose)] if can_rotate(detector) else [pose]
        observations = [searcher.fit_at_pose(detector, features, heading) for heading in headings]
        # Only the full search's score accounts for the outline, and for an unfamiliar appearance.
        offset = compute_log_odds(detection.score) - max(item.log_odds for item in observations)
        return [replace(item, log_odds=item.log_odds + offset) for item in observations]

    def _update_track(self, track: Track, match: Match) -> Track:
        observation = match.observation
        if observation.features is None:
            # The resting animal keeps its latest shape, unless another track has taken it over.
            if observation.seed is track.motion.pose:
                point = set_link_doubt(replace(track.points[-1], frame=self.frame), match.doubt)
                motion = track.motion.update(self.frame, track.motion.pose, track.motion.anchor)
                return replace(track, motion=motion, points=(*track.points, point))
            features = self.searcher.build_features(observation.detector, observation.pose)
            observation = replace(observation, features=features)
        is_sample = _is_verified(match) or observation.log_odds >= _MIN_CERTAIN_LOG_ODDS
        gain = 1 / (track.sample_count + 1)
        anchor = self.searcher.locate_anchor(observation)
        motion = track.motion.update(
            self.frame, observation.pose, anchor, is_sample * max(gain, _MIN_SIZE_GAIN)
        )
        motion = replace(motion, is_heading_certain=is_sample or match.similarity >= _MIN_CLOSE_SIMILARITY)
        appearance = track.appearance.blend(
            Appearance.from_pose(self.searcher.pyramid, motion.pose, observation.footprint),
            max(gain, _MIN_APPEARANCE_GAIN) if is_sample else _HELD_APPEARANCE_GAIN,
        )
        advantage = (
            match.reversal.log_odds - max(observation.log_odds, MIN_SUPPORT_LOG_ODDS)
            if match.reversal
            else 0.0
        )
        evidence = track.reversal_evidence + min(advantage - _REVERSAL_ALLOWANCE, _MAX_REVERSAL_INCREMENT)
        return replace(
            track,
            motion=motion,
            appearance=appearance,
            shape=motion.pose.to_template(observation.points),
            mirrored=observation.mirrored,
            component_index=observation.component_index,
            snapshot=take_snapshot(self.searcher.pyramid, motion.pose),
            sample_count=track.sample_count + is_sample,
            poor_count=track.poor_count + 1 if is_poor(observation, match.similarity) else 0,
            points=append_point(track.points, self._build_point(track, observation, match.doubt)),
            reversal_evidence=max(evidence, 0.0),
            reversal_frame=track.reversal_frame if track.reversal_evidence else self.frame,
        )

    def _build_point(self, track: Track, observation: Observation, doubt: float) -> TrackPoint:
        searcher, footprint = self.searcher, observation.footprint
        pose = apply_mirroring(observation.pose, observation.mirrored)
        return TrackPoint(
            self.frame,
            Detection(score=float(expit(observation.log_odds)), pose=pose, link_doubt=doubt),
            footprint,
            searcher.locate_anchor(observation),
            sum_contrast(searcher.pyramid, observation.pose, footprint),
            self.scheduler.start_job(
                partial(searcher.refine_observation, observation, track.landmarks_mirrored)
            ),
        )


def _is_verified(match: Match) -> bool:
    return match.observation.log_odds >= 0 and match.similarity >= MIN_HELD_SIMILARITY


def _is_close_match(match: Match) -> bool:
    """Return whether a better match of the appearance is unlikely to be farther away."""
    return match.similarity >= (MIN_FAIR_SIMILARITY if _is_verified(match) else _MIN_CLOSE_SIMILARITY)


def _is_fair_match(match: Match) -> bool:
    """Return whether the detector is unlikely to find a better observation."""
    return _is_verified(match) or match.similarity >= MIN_FAIR_SIMILARITY


def _is_same_pose(first: Pose, second: Pose) -> bool:
    return (
        compute_distance(first, second) < _MAX_FIT_DISTANCE
        and compute_rotation(first, second) < _MAX_FIT_ROTATION
    )
