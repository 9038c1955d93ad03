"""The predictions of one run on all frames of a clip, in one SQLite file.

Each frame's record is one compressed row. The positions are indexed separately, so that no operation but an
export reads more than a few rows, however long the clip is.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import write_bytes
from shapefinder.io.errors import add_path_to_errors
from shapefinder.project.record_files import reject_symlink
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.serialization import VERSION, ProjectSettings, decode_record, encode_record

_SCHEMA = f"""
PRAGMA user_version = {VERSION};
CREATE TABLE run (id TEXT, position_count INTEGER);
CREATE TABLE frames (frame INTEGER PRIMARY KEY, record BLOB);
CREATE TABLE tracks (track INTEGER PRIMARY KEY, first_frame INTEGER, last_frame INTEGER);
CREATE TABLE positions (
    frame INTEGER, slot INTEGER, track INTEGER, y REAL, x REAL, size REAL, interpolated INTEGER,
    score REAL, doubt REAL, doubtful INTEGER, link_doubt REAL, PRIMARY KEY (frame, slot)
) WITHOUT ROWID;
CREATE INDEX positions_by_track ON positions (track, frame);
CREATE INDEX doubtful_links ON positions (link_doubt) WHERE link_doubt > 0;
CREATE INDEX doubtful_shapes ON positions (doubt) WHERE doubtful;
"""
_EXTEND_TRACK = """
INSERT INTO tracks VALUES (:track, :frame, :frame) ON CONFLICT (track) DO UPDATE
SET first_frame = min(first_frame, :frame), last_frame = max(last_frame, :frame)
"""
_OUTLINE_DECIMALS = 3
"""Outlines are most of the file. A thousandth of a pixel is far below their error, and halves its size."""
_COMPRESSION_LEVEL = 1


class Position(NamedTuple):
    """One detection of a clip, without its shape. The other attributes are those of `Detection`.

    Attributes
    ----------
    frame : int
        The index in the clip.
    slot : int
        The index among the frame's detections.
    track : int or None
        The number that the tracker gave, before any edit.
    row, column, size : float
        The centre and the length, in pixels.
    """

    frame: int
    slot: int
    track: int | None
    row: float
    column: float
    size: float
    interpolated: bool
    score: float
    doubt: float
    doubtful: bool
    link_doubt: float


class TrackSegment(NamedTuple):
    """The tracker's `track` from its position in frame `first` to that in frame `last`."""

    first: int
    last: int
    track: int


class ClipDatabase:
    """An open clip file. Frames are indices in the clip."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def count_frames(self) -> int:
        """Return the number of frames that the run has reached."""
        (last_frame,) = self._connection.execute("SELECT max(frame) FROM frames").fetchone()
        return 0 if last_frame is None else int(last_frame) + 1

    def count_positions(self) -> int:
        """Return the number of detections in all frames."""
        return int(self._connection.execute("SELECT position_count FROM run").fetchone()[0])

    def list_tracks(self) -> list[TrackSegment]:
        """Return each of the tracker's tracks as one segment."""
        rows = self._connection.execute("SELECT first_frame, last_frame, track FROM tracks")
        return list(map(TrackSegment._make, rows))

    def read_record(self, frame: int, settings: ProjectSettings) -> ImageRecord | None:
        """Return the predictions of `frame` in the order of their slots, if the run has searched it."""
        row = self._connection.execute("SELECT record FROM frames WHERE frame = ?", (frame,)).fetchone()
        return decode_record(json.loads(zlib.decompress(row[0])), settings) if row else None

    def list_positions(self, frames: range) -> list[Position]:
        """Return the positions in consecutive `frames`."""
        return list(self._select("frame >= ? AND frame < ?", frames.start, frames.stop))

    def find_previous_frame(self, track: int, frame: int) -> int:
        """Return the last frame before `frame` in which `track` has a position. There must be one."""
        query = "SELECT max(frame) FROM positions WHERE track = ? AND frame < ?"
        return int(self._connection.execute(query, (track, frame)).fetchone()[0])

    def find_next_frame(self, track: int, frame: int) -> int:
        """Return the first frame from `frame` on in which `track` has a position. There must be one."""
        query = "SELECT min(frame) FROM positions WHERE track = ? AND frame >= ?"
        return int(self._connection.execute(query, (track, frame)).fetchone()[0])

    def iterate_doubtful_links(self, min_doubt: float) -> Iterator[Position]:
        """Yield the positions by descending `link_doubt`, down to `min_doubt`."""
        return self._select("link_doubt > 0 AND link_doubt >= ? ORDER BY link_doubt DESC", min_doubt)

    def iterate_doubtful_shapes(self) -> Iterator[Position]:
        """Yield the `doubtful` positions by descending `doubt`."""
        return self._select("doubtful ORDER BY doubt DESC")

    def read_run_id(self) -> str:
        """Return the value that `create_clip_database` returned for this file."""
        return str(self._connection.execute("SELECT id FROM run").fetchone()[0])

    def write_records(self, records: Sequence[tuple[int, ImageRecord]], settings: ProjectSettings) -> None:
        """Add the predictions of several frames, in one transaction."""
        contents = [(frame, _compress_record(record, settings)) for frame, record in records]
        positions = [
            _get_position(frame, slot, entry.specimen)
            for frame, record in records
            for slot, entry in enumerate(record.entries)
            if isinstance(entry.specimen, Detection)
        ]
        placeholders = ", ".join("?" * len(Position._fields))
        with self._connection as connection:
            connection.executemany("INSERT INTO frames VALUES (?, ?)", contents)
            connection.executemany(f"INSERT INTO positions VALUES ({placeholders})", positions)
            connection.execute("UPDATE run SET position_count = position_count + ?", (len(positions),))
            tracked = (position._asdict() for position in positions if position.track is not None)
            connection.executemany(_EXTEND_TRACK, tracked)

    def _select(self, condition: str, *values: float) -> Iterator[Position]:
        rows = self._connection.execute(f"SELECT * FROM positions WHERE {condition}", values)
        return map(Position._make, rows)


def create_clip_database(path: Path) -> str:
    """Replace the file at `path` with an empty database, atomically. Return an ID that is unique to it."""
    run_id = uuid4().hex
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_SCHEMA)
        with connection:
            connection.execute("INSERT INTO run VALUES (?, 0)", (run_id,))
        content = connection.serialize()
    reject_symlink(path)
    # SQLite would roll the journal of a killed run back into the new file.
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
    write_bytes(path, content, backup=False)
    return run_id


@contextmanager
def open_clip_database(path: Path) -> Iterator[ClipDatabase]:
    """Open the existing file at `path`. Keep it open briefly: on Windows a new run cannot replace it."""
    with add_path_to_errors(path, "cannot be used; track the clip again"):
        path.stat()  # SQLite would create a missing file.
        with closing(sqlite3.connect(path)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise ShapefinderError(f"has the newer format version {version}: update Shapefinder")
            yield ClipDatabase(connection)


def _get_position(frame: int, slot: int, detection: Detection) -> Position:
    pose = detection.pose
    return Position(
        frame,
        slot,
        None if detection.track is None else int(detection.track),
        float(pose.row),
        float(pose.column),
        float(pose.size),
        bool(detection.interpolated),
        float(detection.score),
        float(detection.doubt),
        bool(detection.doubtful),
        float(detection.link_doubt),
    )


def _compress_record(record: ImageRecord, settings: ProjectSettings) -> bytes:
    content = encode_record(replace(record, entries=tuple(map(_round_outline, record.entries))), settings)
    return zlib.compress(json.dumps(content, separators=(",", ":")).encode(), _COMPRESSION_LEVEL)


def _round_outline(entry: SpecimenRecord) -> SpecimenRecord:
    if (outline := entry.specimen.outline) is None:
        return entry
    rounded = outline.astype(float).round(_OUTLINE_DECIMALS)
    return replace(entry, specimen=replace(entry.specimen, outline=rounded))
