"""The track numbers that result from the user's edits.

An edit is a statement about two positions in the clip, such as that they are one animal. It names no track
number, so it applies to the tracks of any later run, and changes nothing where that run already agrees.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import dist

from shapefinder.project.clip_database import ClipDatabase, Position, TrackSegment

_MAX_ANCHOR_DISTANCE = 0.5
"""How far a later run may place an anchor's animal from it, as a fraction of the animal's length."""
_ANCHOR_FRAME_OFFSETS = (0, -1, 1, -2, 2)
"""The frames around an anchor to look in, in case a later run missed the animal in its own."""


class Relation(StrEnum):
    """What a person stated about two positions. FALSE is that the track between them is no animal."""

    SAME = "same"
    DIFFERENT = "different"
    FALSE = "false"


@dataclass(frozen=True)
class Anchor:
    """An animal's centre (`row`, `column`) and length (`size`) in pixels, in the clip's `frame`."""

    frame: int
    row: float
    column: float
    size: float

    @classmethod
    def from_position(cls, position: Position) -> "Anchor":
        """Create the anchor of a stored `position`."""
        return cls(position.frame, position.row, position.column, position.size)


@dataclass(frozen=True)
class TrackConstraint:
    """The `relation` of the positions `before` and `after`. Tracks that violate it change from `frame` on."""

    relation: Relation
    frame: int
    before: Anchor
    after: Anchor
    overlap_count: int = 0
    """For FALSE, the `count_overlaps` of the anchors when the track was deleted."""


@dataclass(frozen=True, eq=False)
class TrackNumbering:
    """Maps the tracker's tracks to the numbers that the user sees.

    Attributes
    ----------
    segments : mapping of int to sequence of TrackSegment
        The parts of each edited track, in the order of time.
    numbered_segments : mapping of int to sequence of (TrackSegment, int)
        The parts of each of the tracker's tracks, in the order of time, each with its number.
    reviewed_spans : sequence of (int, range)
        A track's number, and frames whose links a person has decided.
    unapplied_count : int
        The number of edited links whose animals the run has not detected.
    """

    segments: Mapping[int, Sequence[TrackSegment]]
    numbered_segments: Mapping[int, Sequence[tuple[TrackSegment, int]]]
    reviewed_spans: Sequence[tuple[int, range]] = ()
    unapplied_count: int = 0

    def get_number(self, track: int | None, frame: int) -> int | None:
        """Return the number of the tracker's `track` in `frame`; None if it is untracked or deleted."""
        parts = () if track is None else self.numbered_segments.get(track, ())
        index = bisect_right(parts, frame, key=lambda part: part[0].first) - 1
        return parts[index][1] if index >= 0 and frame <= parts[index][0].last else None

    def get_frames(self, number: int) -> range:
        """Return the frames from the first position of track `number` to its last."""
        segments = self.segments[number]
        return range(segments[0].first, segments[-1].last + 1)

    def is_link_reviewed(self, number: int, frame: int) -> bool:
        """Return whether an edit or a confirmation covers the link of track `number` into `frame`."""
        return any(number == other and frame in frames for other, frames in self.reviewed_spans)


NO_TRACKS = TrackNumbering({}, {})


def compute_numbering(database: ClipDatabase, constraints: Iterable[TrackConstraint]) -> TrackNumbering:
    """Apply `constraints` in order to the tracks in `database`. Where two disagree, the later one holds."""
    tracks = _EditedTracks(database)
    applied, unapplied_count = [], 0
    for constraint in constraints:
        before, after = _resolve_anchors(database, constraint)
        # A deleted track may have duplicated a real one. If a later run has only one, that is the real one.
        is_obsolete = constraint.relation is Relation.FALSE and (
            count_overlaps(database, constraint.before, constraint.after) < constraint.overlap_count
        )
        if not is_obsolete and before and after and tracks.apply_constraint(constraint, before, after):
            applied.append((before, after))
        elif constraint.relation is not Relation.FALSE:
            unapplied_count += 1
    segments = {number: parts for number, parts in tracks.segments.items() if parts}
    numbered_segments = defaultdict(list)
    for segment, number in sorted((part, number) for number, parts in segments.items() for part in parts):
        numbered_segments[segment.track].append((segment, number))
    reviewed_spans = [
        (holder, range(before.frame + 1, after.frame + 1))
        for before, after in applied
        for position in (before, after)
        if (holder := tracks.find_number(position)) is not None
    ]
    return TrackNumbering(segments, dict(numbered_segments), reviewed_spans, unapplied_count)


def count_overlaps(database: ClipDatabase, *anchors: Anchor) -> int:
    """Return the total number of positions that are near enough to one of `anchors` to be taken for it."""
    return sum(len(_list_near_positions(database, anchor, anchor.frame)) for anchor in anchors)


class _EditedTracks:
    def __init__(self, database: ClipDatabase) -> None:
        self._database = database
        self.segments = {segment.track: [segment] for segment in database.list_tracks()}
        # The numbers that have ever held a part of each of the tracker's tracks.
        self._holders = {track: {track} for track in self.segments}

    def find_number(self, position: Position) -> int | None:
        assert position.track is not None
        numbers = (
            number
            for number in self._holders[position.track]
            for segment in self.segments[number]
            if segment.track == position.track and segment.first <= position.frame <= segment.last
        )
        return next(numbers, None)

    def apply_constraint(self, constraint: TrackConstraint, before: Position, after: Position) -> bool:
        """Make the tracks satisfy `constraint`, whose anchors are these positions. Return whether they do."""
        first, second = self.find_number(before), self.find_number(after)
        if first is None or second is None:
            return False
        if constraint.relation is Relation.FALSE:
            if first == second:
                head, remainder = self._split_segments(first, before.frame)
                self.segments[first] = remainder
                self.segments[first] = head + self._split_segments(first, after.frame + 1)[1]
            return first == second
        if constraint.relation is Relation.DIFFERENT and first == second:
            new_number = max(self.segments) + 1
            self.segments[new_number] = []
            self._exchange_tails(first, new_number, constraint.frame)
        elif constraint.relation is Relation.SAME and first != second:
            # A later run may move the gap between two tracks, and joining them must leave no remnant.
            start = self.segments[second][0].first
            is_gap = self.segments[first][-1].last < start
            self._exchange_tails(first, second, start if is_gap else constraint.frame)
        return True

    def _exchange_tails(self, first: int, second: int, frame: int) -> None:
        (first_head, first_tail), (second_head, second_tail) = (
            self._split_segments(number, frame) for number in (first, second)
        )
        self.segments[first], self.segments[second] = first_head + second_tail, second_head + first_tail
        for segment in first_tail + second_tail:
            self._holders[segment.track] |= {first, second}

    def _split_segments(self, number: int, frame: int) -> tuple[list[TrackSegment], list[TrackSegment]]:
        """Return the parts of track `number` before `frame`, and those from `frame` on."""
        head, tail = [], []
        for segment in self.segments[number]:
            if segment.last < frame:
                head.append(segment)
            elif segment.first >= frame:
                tail.append(segment)
            else:
                head.append(segment._replace(last=self._database.find_previous_frame(segment.track, frame)))
                tail.append(segment._replace(first=self._database.find_next_frame(segment.track, frame)))
        return head, tail


def _list_near_positions(database: ClipDatabase, anchor: Anchor, frame: int) -> list[Position]:
    """Return the tracked positions in `frame` that may be the animal of `anchor`, the nearest first."""
    distances = {
        position: distance
        for position in database.list_positions(range(frame, frame + 1))
        if position.track is not None
        and (distance := dist((position.row, position.column), (anchor.row, anchor.column)))
        <= _MAX_ANCHOR_DISTANCE * anchor.size
    }
    return sorted(distances, key=distances.__getitem__)


def _resolve_anchors(
    database: ClipDatabase, constraint: TrackConstraint
) -> tuple[Position | None, Position | None]:
    """Return the stored position of each anchor, on the anchor's side of the constraint's frame."""

    def find_position(anchor: Anchor) -> Position | None:
        for frame in (anchor.frame + offset for offset in _ANCHOR_FRAME_OFFSETS):
            is_on_same_side = (frame < constraint.frame) == (anchor.frame < constraint.frame)
            if is_on_same_side and (near := _list_near_positions(database, anchor, frame)):
                return near[0]
        return None

    return find_position(constraint.before), find_position(constraint.after)
