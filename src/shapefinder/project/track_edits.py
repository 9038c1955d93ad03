"""Swapping, joining, splitting, confirming and deleting tracks, as constraints that outlast a run."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from math import dist, inf
from pathlib import Path
from typing import Any
from uuid import uuid4

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_text
from shapefinder.project.clip_database import ClipDatabase, Position
from shapefinder.project.record_files import reject_symlink
from shapefinder.project.serialization import VERSION, read_json
from shapefinder.project.track_numbering import (
    Anchor,
    Relation,
    TrackConstraint,
    TrackNumbering,
    count_overlaps,
)

_MAX_ANCHOR_OFFSET = 30
"""The number of frames on each side of an edit among which its anchors are chosen."""


@dataclass(frozen=True)
class TrackEdit:
    """One action of the user: its `constraints`, and a `key` that identifies it for undo."""

    constraints: tuple[TrackConstraint, ...]
    key: str = field(default_factory=lambda: uuid4().hex[:12])


class TrackEditor:
    """Builds edits of the tracks in `database`. Tracks are numbers of `numbering`, and frames clip indices.

    Each method raises ShapefinderError if its edit would mean nothing.
    """

    def __init__(self, database: ClipDatabase, numbering: TrackNumbering) -> None:
        self._database, self._numbering = database, numbering

    def swap_tracks(self, first: int, second: int, frame: int) -> TrackEdit:
        """Exchange the numbers of two animals from `frame` on."""
        candidates = (
            self._relate(Relation.SAME, first, second, frame),
            self._relate(Relation.SAME, second, first, frame),
        )
        if first == second or not (constraints := tuple(filter(None, candidates))):
            raise ShapefinderError(f"Tracks {first} and {second} have no link to exchange at frame {frame}.")
        return TrackEdit(constraints)

    def join_tracks(self, first: int, second: int) -> TrackEdit:
        """Give the later of two tracks the number of the earlier one, which must end before it starts."""
        earlier, later = sorted((first, second), key=lambda number: self._get_frames(number).start)
        start = self._get_frames(later).start
        constraint = self._relate(Relation.SAME, earlier, later, start)
        if constraint is None or self._get_frames(earlier).stop > start:
            raise ShapefinderError(
                f"Tracks {first} and {second} both include frame {start}: swap them instead."
            )
        return TrackEdit((constraint,))

    def split_track(self, number: int, frame: int) -> TrackEdit:
        """Give a track a new number from `frame` on."""
        return self._judge_link(Relation.DIFFERENT, number, frame)

    def confirm_link(self, number: int, frame: int) -> TrackEdit:
        """State that a track holds the same animal before `frame` as from it on."""
        return self._judge_link(Relation.SAME, number, frame)

    def delete_track(self, number: int) -> TrackEdit:
        """Remove all predictions of a false track."""
        frames = self._get_frames(number)
        first, last = (
            self._choose_anchor(number, range(frame, frame + 1)) for frame in (frames[0], frames[-1])
        )
        overlap_count = count_overlaps(self._database, first, last)
        return TrackEdit((TrackConstraint(Relation.FALSE, first.frame, first, last, overlap_count),))

    def _get_frames(self, number: int) -> range:
        if number not in self._numbering.segments:
            raise ShapefinderError(f"The clip has no track {number}.")
        return self._numbering.get_frames(number)

    def _judge_link(self, relation: Relation, number: int, frame: int) -> TrackEdit:
        if (constraint := self._relate(relation, number, number, frame)) is None:
            frames = self._get_frames(number)
            raise ShapefinderError(
                f"Track {number} has no link into frame {frame}: it spans frames {frames[0]} to {frames[-1]}."
            )
        return TrackEdit((constraint,))

    def _relate(self, relation: Relation, earlier: int, later: int, frame: int) -> TrackConstraint | None:
        """Relate track `earlier` before `frame` to track `later` from it on, if both parts exist."""
        if self._get_frames(earlier).start >= frame or self._get_frames(later).stop <= frame:
            return None
        segments = self._numbering.segments
        head = next(segment for segment in reversed(segments[earlier]) if segment.first < frame)
        tail = next(segment for segment in segments[later] if segment.last >= frame)
        last = self._database.find_previous_frame(head.track, min(frame, head.last + 1))
        first = self._database.find_next_frame(tail.track, max(frame, tail.first))
        # An anchor stays within its segment, so that it never states the result of a neighbouring edit.
        before = self._choose_anchor(earlier, range(last, max(last - _MAX_ANCHOR_OFFSET, head.first - 1), -1))
        after = self._choose_anchor(later, range(first, min(first + _MAX_ANCHOR_OFFSET, tail.last + 1)))
        return TrackConstraint(relation, frame, before, after)

    def _choose_anchor(self, number: int, frames: range) -> Anchor:
        """Return the track's first observed position in `frames` that is a body length from all others.

        During a crossing, another run may place the animals or their swap differently. If no position is
        that far from the others, the farthest is taken.
        """
        positions_by_frame = defaultdict(list)
        for position in self._database.list_positions(range(min(frames), max(frames) + 1)):
            positions_by_frame[position.frame].append(position)

        def rank_position(position: Position) -> tuple[bool, float]:
            others = (other for other in positions_by_frame[position.frame] if other is not position)
            centre = position.row, position.column
            clearance = min((dist(centre, (other.row, other.column)) for other in others), default=inf)
            return not position.interpolated, min(clearance / position.size, 1)

        candidates = (
            position
            for frame in frames
            for position in positions_by_frame[frame]
            if self._numbering.get_number(position.track, frame) == number
        )
        return Anchor.from_position(max(candidates, key=rank_position))


def read_track_edits(path: Path) -> tuple[TrackEdit, ...]:
    """Read a file that `write_track_edits` wrote."""
    return read_json(path, lambda content: tuple(map(_decode_edit, content["edits"])))[0]


def write_track_edits(path: Path, edits: Sequence[TrackEdit]) -> None:
    """Write `edits` atomically, one on each line. An anchor is [frame, row, column, size]."""
    lines = ",".join(f"\n  {json.dumps(_encode_edit(edit))}" for edit in edits)
    reject_symlink(path)
    write_text(path, f'{{"version": {VERSION}, "edits": [{lines}\n]}}\n', backup=False)


def _encode_edit(edit: TrackEdit) -> dict[str, Any]:
    constraints = [
        {
            "relation": constraint.relation,
            "frame": constraint.frame,
            "before": astuple(constraint.before),
            "after": astuple(constraint.after),
            "overlap_count": constraint.overlap_count,
        }
        for constraint in edit.constraints
    ]
    return {"key": edit.key, "constraints": constraints}


def _decode_edit(content: dict[str, Any]) -> TrackEdit:
    constraints = (
        TrackConstraint(
            Relation(item["relation"]),
            int(item["frame"]),
            _decode_anchor(item["before"]),
            _decode_anchor(item["after"]),
            int(item.get("overlap_count", 0)),
        )
        for item in content["constraints"]
    )
    return TrackEdit(tuple(constraints), str(content["key"]))


def _decode_anchor(values: list[Any]) -> Anchor:
    frame, row, column, size = values
    return Anchor(int(frame), float(row), float(column), float(size))
