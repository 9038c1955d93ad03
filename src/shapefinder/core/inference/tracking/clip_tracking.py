"""Tracking of a clip, one segment at a time.

A segment ends with a key frame, which is searched in full. Known animals are followed forwards through the
segment, and those that are new in the key frame are followed backwards. Only one segment's pixels, and the
points that a later join may still change, are in memory.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from shapefinder.core.data.parameters import Search, Tracking
from shapefinder.core.data.specimen import Detection
from shapefinder.core.inference.scores import MIN_PROMOTED_SCORE
from shapefinder.core.inference.tracking.association import (
    MIN_HELD_SIMILARITY,
    Match,
    associate_observations,
)
from shapefinder.core.inference.tracking.confirmation import (
    MIN_POINT_COUNT,
    WEAK_SCORE_FRACTION,
    confirm_tracks,
    is_confirmable,
    is_expired,
    join_tracks,
)
from shapefinder.core.inference.tracking.frame_tracking import FrameTracker
from shapefinder.core.inference.tracking.full_search import FullSearch
from shapefinder.core.inference.tracking.identity import correct_identities, record_signatures
from shapefinder.core.inference.tracking.local_search import FrameSearcher, Observation
from shapefinder.core.inference.tracking.motion import (
    MIN_REVERSAL_DEGREES,
    compute_distance,
    compute_rotation,
    remove_mirroring,
)
from shapefinder.core.inference.tracking.scheduling import Scheduler
from shapefinder.core.inference.tracking.track import (
    MIN_TRACKED_SCORE,
    REVERSAL_DOUBT,
    Track,
    TrackerState,
    interpolate_gaps,
    set_link_doubt,
)
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import make_progress
from shapefinder.core.runtime.progress import Steps

logger = logging.getLogger(__name__)

TrackedFrame = tuple[tuple[int, int], list[Detection]]
"""A frame's (rows, columns) shape, and its detections by track number."""

# An animal that is missing for longer is no longer searched for locally.
_MAX_MISSED_FRAME_COUNT = 8
# A frame is searched in full if more than this fraction of the animals have vanished in it.
_MAX_VANISHED_FRACTION = 0.5
# An animal that vanishes within this many lengths of the border has left.
_MIN_BORDER_DISTANCE = 0.5
# Head and tail are exchanged once the opposite heading has won by these cumulative log odds.
_MAX_REVERSAL_EVIDENCE = 10.0
# Where two headings differ by fewer log odds, a newcomer takes that of the nearest lost track.
_MAX_AMBIGUOUS_LOG_ODDS = 2.0


class ClipTracker:
    """Links the animals of one clip into tracks.

    Parameters
    ----------
    model : Model
        With its backbone, if it needs one.
    search : Search
    tracking : Tracking
    state : TrackerState, optional
        That of an earlier tracker after a segment, from which this one continues with the same results.
    executor : Executor, optional
        Runs the searches and refinements concurrently. Results do not depend on it.

    Attributes
    ----------
    state : TrackerState
    """

    def __init__(
        self,
        model: Model,
        search: Search = Search(),
        tracking: Tracking = Tracking(),
        state: TrackerState | None = None,
        executor: Executor | None = None,
    ) -> None:
        # Below this, the key frames would give every blemish a track, and overlapping alternatives too.
        search = replace(search, min_score=max(search.min_score, MIN_PROMOTED_SCORE / WEAK_SCORE_FRACTION))
        self.state = state or TrackerState()
        self._search, self._tracking, self._scheduler = search, tracking, Scheduler(executor)
        self._full_search = FullSearch(model, search, self.state.zoom)

    def track_segment(self, frames: Sequence[Array]) -> Steps[list[TrackedFrame]]:
        """Track the clip's next frames, of which the last is a key frame, as is the clip's first.

        Parameters
        ----------
        frames : sequence of (rows, columns) or (rows, columns, 3) ndarray
            At least one.

        Yields
        ------
        Progress
            Of this segment.

        Returns
        -------
        list of TrackedFrame
            The frames that have become final, from `state.final_count` as it was.
        """
        tracks, first_frame = list(self.state.tracks), self.state.frame_count
        yield make_progress(0.0)
        key_frames = sorted({first_frame + len(frames) - 1, *([] if first_frame else [0])})
        key_searches = self._start_key_searches({frame: frames[frame - first_frame] for frame in key_frames})
        searchers: dict[int, FrameSearcher] = {}
        for frame, pixels in enumerate(frames, first_frame):
            searchers[frame] = FrameSearcher(self._full_search.model, pixels)
            get_detections = key_searches.get(frame)
            tracks, newcomers = self._track_frame(searchers, frame, tracks, pixels, get_detections)
            tracks += yield from self._track_backwards(searchers, frame, newcomers, tracks, len(frames))
            tracks = self._confirm_tracks(tracks, frame + 1, searchers[frame].pyramid.shape, MIN_POINT_COUNT)
            tracks = yield from self._reverse_tracks(searchers, frame, tracks, len(frames))
            yield make_progress(len(searchers) / len(frames))
        tracks = [replace(track, points=tuple(point.resolve() for point in track.points)) for track in tracks]
        frame_count = first_frame + len(frames)
        shapes = (*self.state.shapes, *(searcher.pyramid.shape for searcher in searchers.values()))
        self.state = replace(
            self.state, frame_count=frame_count, tracks=tuple(correct_identities(tracks)), shapes=shapes
        )
        earliest_start = min([frame_count, *(track.start.frame for track in tracks if not track.number)])
        # A join interpolates the gap before a track's start, from the point before that gap.
        return self._release_frames(earliest_start - self._tracking.max_gap - 1)

    def finish(self) -> list[TrackedFrame]:
        """Return the detections of the remaining frames, as `track_segment` does, at the end of the clip."""
        if 0 < (frame_count := self.state.frame_count) < MIN_POINT_COUNT:
            tracks = self._confirm_tracks(
                list(self.state.tracks), frame_count, self.state.shapes[-1], frame_count
            )
            self.state = replace(self.state, tracks=tuple(tracks))
        return self._release_frames(frame_count)

    def _start_key_searches(self, frames: dict[int, Array]) -> dict[int, Callable[[], list[Detection]]]:
        """Start the full search of each key frame, and return the functions that wait for the results."""
        if self.state.tracks or self.state.track_count:
            jobs = {frame: partial(self._full_search.detect, pixels) for frame, pixels in frames.items()}
            return {frame: self._scheduler.start_job(job) for frame, job in jobs.items()}
        # Until the first animal is found, the clip may turn out to have another scale than the examples.
        results = self._scheduler.map_items(self._full_search.detect, frames.values())
        is_empty = all(item.score < self._search.min_score for detections in results for item in detections)
        if self._search.widen and is_empty:
            zoom = self._full_search.estimate_zoom(frames[max(frames)])
            if zoom != self.state.zoom:
                logger.info("Tracking at %.2g times the examples' sizes", zoom)
                self.state = replace(self.state, zoom=zoom)
                self._full_search = replace(self._full_search, zoom=zoom)
                results = self._scheduler.map_items(self._full_search.detect, frames.values())
        return {frame: detections.copy for frame, detections in zip(frames, results, strict=True)}

    def _track_frame(
        self,
        searchers: dict[int, FrameSearcher],
        frame: int,
        tracks: list[Track],
        pixels: Array,
        get_detections: Callable[[], list[Detection]] | None,
    ) -> tuple[list[Track], list[Track]]:
        """Return `tracks` as of `frame`, and the tracks of the animals that a full search adds."""
        tracker = FrameTracker(searchers[frame], frame, self._scheduler)
        active = self._select_active(tracks, frame)
        association, candidates = tracker.search_locally(active), []
        if get_detections or _have_vanished(tracker, active, association.matches):
            detections = get_detections() if get_detections else self._full_search.detect(pixels)
            candidates = tracker.observe_detections(detections, association.matches)
            association = associate_observations(
                tracker.searcher, frame, active, [*association.observations, *candidates]
            )
        updated = tracker.update_tracks(active, association.matches)
        tracks = [updated.get(track, track) for track in tracks]
        lost = [track for track in tracks if track.number and track.motion.frame < frame]
        if 0 < self._tracking.animal_count <= self.state.track_count and not lost:
            return tracks, []
        objects = (
            [fit for fit in group if fit in candidates or _resembles_track(tracker.searcher, fit, tracks)]
            for group in association.unmatched
        )
        newcomers = [tracker.start_track(_select_heading(fits, lost)) for fits in objects if fits]
        earliest = next(iter(searchers.values()))
        return tracks, [track for track in newcomers if self._is_plausible(track, earliest)]

    def _select_active(self, tracks: Sequence[Track], frame: int) -> list[Track]:
        """Return the tracks that were observed near enough to `frame` to be searched for locally."""
        max_step_count = min(_MAX_MISSED_FRAME_COUNT, self._tracking.max_gap) + 1
        return [track for track in tracks if abs(frame - track.motion.frame) <= max_step_count]

    def _is_plausible(self, newcomer: Track, earlier: FrameSearcher) -> bool:
        """Return whether a newcomer has the minimum score, or else was not yet there in an earlier frame."""
        (similarity,) = newcomer.appearance.compare_poses(earlier.pyramid, [newcomer.motion.pose])
        return newcomer.mean_score >= self._search.min_score or bool(similarity < MIN_HELD_SIMILARITY)

    def _track_backwards(
        self,
        searchers: dict[int, FrameSearcher],
        last_frame: int,
        newcomers: list[Track],
        others: Sequence[Track],
        segment_length: int,
    ) -> Steps[list[Track]]:
        """Extend tracks that start in `last_frame` through the earlier frames, around the other tracks."""
        backward = newcomers
        for frame in reversed(range(min(searchers), last_frame)):
            if not (active := self._select_active(backward, frame)):
                break
            occupied = [
                point
                for track in others
                for point in track.points
                if point.frame == frame and not point.detection.interpolated
            ]
            tracker = FrameTracker(searchers[frame], frame, self._scheduler, occupied)
            updated = tracker.update_tracks(active, tracker.search_locally(active).matches)
            backward = [updated.get(track, track) for track in backward]
            yield make_progress((last_frame - min(searchers)) / segment_length)
        return [_merge_directions(*pair) for pair in zip(newcomers, backward, strict=True)]

    def _confirm_tracks(
        self, tracks: list[Track], frame_count: int, frame_shape: tuple[int, int], min_point_count: int
    ) -> list[Track]:
        tentative = [track for track in tracks if not track.number]
        newcomers = [
            track
            for track in tentative
            if is_confirmable(track, tracks, self._search.min_score, min_point_count)
        ]
        confirmed = confirm_tracks(
            [track for track in tracks if track.number],
            newcomers,
            self.state.track_count,
            self._tracking,
            frame_shape,
        )
        track_count = max([self.state.track_count, *(track.number or 0 for track in confirmed)])
        self.state = replace(self.state, track_count=track_count)
        return confirmed + [
            track for track in tentative if track not in newcomers and not is_expired(track, frame_count)
        ]

    def _reverse_tracks(
        self, searchers: dict[int, FrameSearcher], frame: int, tracks: list[Track], segment_length: int
    ) -> Steps[list[Track]]:
        """Track again, with the opposite heading, each animal that has persistently fitted better so."""
        tracks = list(tracks)
        for index, track in enumerate(tracks):
            if track.reversal_evidence <= _MAX_REVERSAL_EVIDENCE or track.motion.frame != frame:
                continue
            reversal = FrameTracker(searchers[frame], frame, self._scheduler).reverse_track(track)
            if reversal is None:
                continue
            logger.info(
                "Exchanging head and tail of track %s from frame %d", track.number, track.reversal_frame
            )
            kept = replace(
                track, points=tuple(point for point in track.points if point.frame < track.reversal_frame)
            )
            others = [*tracks[:index], kept, *tracks[index + 1 :]]
            (reversal,) = yield from self._track_backwards(
                searchers, frame, [reversal], others, segment_length
            )
            is_whole = not kept.points and track.start.frame >= self.state.final_count
            tracks[index] = join_tracks(kept, reversal, 0.0 if is_whole else REVERSAL_DOUBT)
        return tracks

    def _release_frames(self, stop_frame: int) -> list[TrackedFrame]:
        """Remove the points before `stop_frame` from the state, and return their detections."""
        state, tracking = self.state, self._tracking
        frames: list[list[Detection]] = [[] for _ in range(state.final_count, stop_frame)]
        min_score, tracks = max(self._search.min_score, MIN_TRACKED_SCORE), []
        for track in sorted(record_signatures(state.tracks, stop_frame), key=lambda track: track.number or 0):
            if track.number:
                points = interpolate_gaps(track.points, tracking.max_gap)
                for point in points:
                    if point.frame < stop_frame:
                        score = max(point.detection.score, min_score)
                        detection = replace(point.detection, track=track.number, score=score)
                        frames[point.frame - state.final_count].append(detection)
                track = replace(track, points=tuple(point for point in points if point.frame >= stop_frame))
            if track.points or tracking.animal_count:
                tracks.append(track)
        self.state = replace(
            state,
            final_count=state.final_count + len(frames),
            tracks=tuple(tracks),
            shapes=state.shapes[len(frames) :],
        )
        return list(zip(state.shapes, frames, strict=False))


def _have_vanished(tracker: FrameTracker, tracks: Sequence[Track], matches: Sequence[Match | None]) -> bool:
    """Return whether most animals of the previous frame are missing, as after a cut or in a time-lapse."""
    vanished = [
        match is None
        and tracker.searcher.compute_border_distance(track.motion.predict(tracker.frame).pose)
        > _MIN_BORDER_DISTANCE
        for track, match in zip(tracks, matches, strict=True)
        if track.motion.frame == tracker.frame - 1
    ]
    return sum(vanished) > _MAX_VANISHED_FRACTION * len(vanished)


def _resembles_track(searcher: FrameSearcher, observation: Observation, tracks: Sequence[Track]) -> bool:
    """Return whether a local search's observation is confident, and looks like a confirmed animal."""
    return observation.log_odds >= 0 and any(
        track.appearance.compare_poses(searcher.pyramid, [observation.pose])[0] >= MIN_HELD_SIMILARITY
        for track in tracks
        if track.number
    )


def _select_heading(fits: Sequence[Observation], lost: Sequence[Track]) -> Observation:
    """Return the first of an object's `fits`, or one nearly as good that faces as a lost animal did."""
    if not lost:
        return fits[0]
    nearest = min(
        (track.motion.pose for track in lost), key=lambda pose: compute_distance(fits[0].pose, pose)
    )
    consistent = (
        fit
        for fit in fits
        if fits[0].log_odds - fit.log_odds < _MAX_AMBIGUOUS_LOG_ODDS
        and compute_rotation(nearest, fit.pose) <= MIN_REVERSAL_DEGREES
    )
    return next(consistent, fits[0])


def _merge_directions(newcomer: Track, backward: Track) -> Track:
    """Return a newcomer with the points, and the velocity, that following it backwards has given."""
    points = backward.points[::-1]
    # Each doubt moves to the later frame of its link.
    doubts = [0.0, *(point.detection.link_doubt for point in points[:-1])]
    motion = backward.motion
    for point in points[1:]:
        motion = motion.update(point.frame, remove_mirroring(point.detection.pose), point.anchor)
    return replace(
        newcomer,
        motion=replace(motion, pose=newcomer.motion.pose),
        start=backward.motion,
        points=tuple(map(set_link_doubt, points, doubts)),
    )
