"""The clips of a project, each with the predictions of its last run and the user's track edits.

A frame has a record file only once a person has worked on it. That file then holds all its specimens, and
each takes its track from the prediction that it matches. Every other frame is read from the clip's database.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapefinder.core.data.clip import Clip
from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.specimen import MIN_DOUBTFUL_LINK, Detection
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.io.discovery import VIDEO_SUFFIXES
from shapefinder.io.images.clips import group_clips
from shapefinder.project.clip_database import ClipDatabase, Position, create_clip_database, open_clip_database
from shapefinder.project.file_identity import compute_file_fingerprint
from shapefinder.project.frame_list import find_frame_index
from shapefinder.project.matching import MIN_SUCCESSOR_SIMILARITY, match_specimens
from shapefinder.project.record_files import FileStamp, read_stamp
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status
from shapefinder.project.serialization import ProjectSettings
from shapefinder.project.track_edits import TrackEdit, read_track_edits, write_track_edits
from shapefinder.project.track_numbering import NO_TRACKS, TrackNumbering, compute_numbering

CLIPS_DIRECTORY = "clips"
MAX_QUEUE_LENGTH = 200
"""The number of doubtful links, and of doubtful shapes, that a clip offers for review at a time."""

_DIGEST_LENGTH = 16
_MAX_FILE_RECORD_FRAMES = 1000
"""A stack with more frames keeps even untracked predictions in its database."""


@dataclass(frozen=True, eq=False)
class ClipState:
    """What is stored for a clip. Each change of its files gives a new object.

    Attributes
    ----------
    searched_count : int
        The number of frames, from the first, that the last run has reached.
    position_count : int
        The number of detections in those frames.
    numbering : TrackNumbering
    doubtful_links, doubtful_shapes : tuple of (Position, int or None)
        The most doubtful positions that need review, in descending order, each with its track's number.
    error : str
        Why a file could not be read; empty if all could.
    """

    searched_count: int = 0
    position_count: int = 0
    numbering: TrackNumbering = NO_TRACKS
    doubtful_links: tuple[tuple[Position, int], ...] = ()
    doubtful_shapes: tuple[tuple[Position, int | None], ...] = ()
    error: str = ""


class ProjectClip:
    """A `clip` with its files in `directory`. It is thread-safe. Write through `clip_writer`.

    The files are named after the clip's content, so they follow a renamed video and never fit a replaced one.

    Attributes
    ----------
    clip : Clip
    state : ClipState
        As last read.
    """

    def __init__(self, clip: Clip, directory: Path) -> None:
        self.clip = clip
        self.state = ClipState()
        self._directory = directory
        self._stamps: tuple[FileStamp, FileStamp] | None = None, None
        self._timed_clip = 0.0, clip
        self._state_lock = threading.RLock()

    @property
    def is_video(self) -> bool:
        """Whether the frames are those of a video file."""
        return is_video_frame(self.clip.frames[0])

    @property
    def is_numbered(self) -> bool:
        """Whether each frame is a file of its own."""
        return self.clip.frames[0].frame is None

    @property
    def is_tracked(self) -> bool:
        """Whether the clip has any track, as last read."""
        return bool(self.state.numbering.segments)

    @property
    def needs_database(self) -> bool:
        """Whether a run without tracking also saves to the database, and not a file for each frame."""
        is_long_stack = not self.is_numbered and len(self.clip.frames) > _MAX_FILE_RECORD_FRAMES
        return self.is_video or is_long_stack or bool(self.state.searched_count)

    @cached_property
    def has_uniform_shape(self) -> bool:
        """Whether the first, middle and last frames are readable and of one size, unlike most photos."""
        frames = self.clip.frames
        try:
            return len({frames[index].shape for index in (0, len(frames) // 2, -1)}) == 1
        except ShapefinderError:
            return False

    @cached_property
    def database_path(self) -> Path:
        """The file of the predictions."""
        frames = self.clip.frames
        ends = {frame.name: frame.path for frame in (frames[0], frames[-1])}
        contents = [(path and compute_file_fingerprint(path)) or name for name, path in ends.items()]
        digest = hashlib.sha256(repr((contents, frames[0].frame, len(frames))).encode()).hexdigest()
        return self._directory / f"{digest[:_DIGEST_LENGTH]}.sqlite"

    @property
    def edits_path(self) -> Path:
        """The file of the track edits."""
        return self.database_path.with_suffix(".json")

    @property
    def journal_path(self) -> Path:
        """The directory from which a cancelled run resumes."""
        return self.database_path.with_suffix(".journal")

    def get_timed_clip(self, frame_rate: float | None) -> Clip:
        """Return `clip` with the times of `frame_rate` frames a second; with None, `clip` itself."""
        cached_rate, timed_clip = self._timed_clip
        if frame_rate and frame_rate != cached_rate:
            frames = self.clip.frames
            # The numbers of files may have gaps.
            times = (
                group_clips(frames, frame_rate).clips[0].times
                if self.is_numbered
                else np.arange(len(frames)) / frame_rate
            )
            self._timed_clip = _, timed_clip = frame_rate, replace(self.clip, times=times)
        return timed_clip if frame_rate else self.clip

    def open_database(self) -> AbstractContextManager[ClipDatabase]:
        """Open the predictions, which exist if `state.searched_count` is not 0."""
        return open_clip_database(self.database_path)

    def refresh(self) -> ClipState:
        """Read the files if they have changed, and return `state`."""
        if self._stamps == (None, None) and not self._directory.is_dir():
            return self.state  # Most projects have no tracks, and their photos need no fingerprint.
        with self._state_lock:
            stamps = read_stamp(self.database_path), read_stamp(self.edits_path)
            if stamps != self._stamps:
                self._stamps, self.state = stamps, self._read_state(*map(bool, stamps))
            return self.state

    def reset_predictions(self) -> str:
        """Discard the predictions, and return the ID under which the next run adds its own."""
        run_id = create_clip_database(self.database_path)
        self._reload_state()
        return run_id

    def add_predictions(
        self, run_id: str, records: Sequence[tuple[int, ImageRecord]], settings: ProjectSettings
    ) -> bool:
        """Save the records of frames with their indices. Return False if a later run has started instead."""
        with self.open_database() as database:
            if is_current := database.read_run_id() == run_id:
                database.write_records(records, settings)
        self._reload_state()
        return is_current

    def change_edits(self, change: Callable[[tuple[TrackEdit, ...]], Sequence[TrackEdit]]) -> None:
        """Replace the saved edits with `change` of them. A damaged file is an error, and is kept."""
        path = self.edits_path
        write_track_edits(path, change(read_track_edits(path) if path.exists() else ()))
        self._reload_state()

    def _reload_state(self) -> None:
        """Two writes within one tick of the file system's clock may leave a stamp unchanged."""
        with self._state_lock:
            self._stamps = None
            self.refresh()

    def _read_state(self, has_database: bool, has_edits: bool) -> ClipState:
        try:
            edits = read_track_edits(self.edits_path) if has_edits else ()
            if not has_database:
                return ClipState()
            with self.open_database() as database:
                return _compute_state(database, edits)
        except FileError as error:
            return ClipState(error=f"The tracks of {self.clip.name} are not shown. {error}")


class ClipLocation(NamedTuple):
    """A frame's clip, and its index there."""

    project_clip: ProjectClip
    frame_index: int


class ClipRegistry:
    """The clips among the frames that have been listed, whose files are in the project's `store`."""

    def __init__(self, store: Path) -> None:
        self.directory = store / CLIPS_DIRECTORY
        self._stack_clips: dict[str, list[ProjectClip]] = {}
        self._file_locations: dict[str, ClipLocation] = {}
        self._clips: list[ProjectClip] = []

    def register_clips(self, clips: Iterable[Clip]) -> None:
        """Add `clips`, in place of those that held any of their images."""
        added = [ProjectClip(clip, self.directory) for clip in clips]
        stack_clips: dict[str, list[ProjectClip]] = {}
        for project_clip in added:
            frames = project_clip.clip.frames
            if project_clip.is_numbered:
                locations = (ClipLocation(project_clip, index) for index in range(len(frames)))
                self._file_locations |= zip((frame.name for frame in frames), locations, strict=True)
            else:
                stack_clips.setdefault(frames[0].name, []).append(project_clip)
            project_clip.refresh()
        self._stack_clips |= stack_clips
        self._clips = [
            project_clip
            for project_clip in (*self._clips, *added)
            if self.locate_frame(project_clip.clip.frames[0].key) == (project_clip, 0)
        ]

    def list_clips(self) -> Sequence[ProjectClip]:
        """Return all clips."""
        return self._clips

    def locate_frame(self, key: FrameKey) -> ClipLocation | None:
        """Return the location of the frame that has `key`, if it is in a clip."""
        if key[1] is None:
            return self._file_locations.get(key[0])
        for project_clip in self._stack_clips.get(key[0], ()):
            frames = project_clip.clip.frames
            if (index := find_frame_index(frames, key, range(len(frames)))) is not None:
                return ClipLocation(project_clip, index)
        return None

    def is_searched(self, key: FrameKey) -> bool:
        """Return whether a clip's database held the frame that has `key`, when it was last read."""
        location = self.locate_frame(key)
        return location is not None and location.frame_index < location.project_clip.state.searched_count


def is_video_frame(frame: FrameSource) -> bool:
    """Return whether `frame` is from a video file."""
    return frame.path is not None and frame.path.suffix.lower() in VIDEO_SUFFIXES


def combine_records(
    key: FrameKey,
    predicted: ImageRecord,
    saved: ImageRecord | None,
    numbers: Sequence[int | None],
    id_stem: str,
) -> ImageRecord:
    """Return the record of a frame that a run on its clip has reached.

    Parameters
    ----------
    key : FrameKey
    predicted : ImageRecord
        The frame's record in the clip's database.
    saved : ImageRecord or None
        The frame's record file.
    numbers : sequence of int or None
        The edited track number of each entry of `predicted`.
    id_stem : str
        The stem of the predictions' IDs.
    """
    deleted_slots = {
        slot
        for slot, entry in enumerate(predicted.entries)
        if entry.specimen.track is not None and numbers[slot] is None
    }
    if saved is None:
        entries = []
        for slot, entry in enumerate(predicted.entries):
            # The ID holds the tracker's number, so that no track edit changes it.
            suffix = slot + 1 if entry.specimen.track is None else f"t{entry.specimen.track}"
            if slot not in deleted_slots:
                specimen = replace(entry.specimen, id=f"{id_stem}_{suffix}", track=numbers[slot])
                entries.append(replace(entry, specimen=specimen, key=get_slot_key(slot)))
        return replace(predicted, name=key[0], frame=key[1], entries=tuple(entries))
    slots = match_specimens(
        [entry.specimen for entry in saved.entries],
        [entry.specimen for entry in predicted.entries],
        MIN_SUCCESSOR_SIMILARITY,
    )
    entries = []
    for index, entry in enumerate(saved.entries):
        if (matched_slot := slots.get(index)) is None:
            entries.append(_with_link(entry, None, 0))
        elif matched_slot not in deleted_slots or entry.status is not Status.PREDICTED:
            match = predicted.entries[matched_slot].specimen
            link_doubt = match.link_doubt if isinstance(match, Detection) else 0
            entries.append(_with_link(entry, numbers[matched_slot], link_doubt))
    return replace(saved, entries=tuple(entries), time_s=predicted.time_s)


def remove_tracks(record: ImageRecord) -> ImageRecord:
    """Return `record` without the values that `combine_records` takes from the clip's database."""
    return replace(record, entries=tuple(_with_link(entry, None, 0) for entry in record.entries))


def get_slot_key(slot: int) -> str:
    """Return the entry key of a frame's prediction with index `slot`."""
    return f"slot-{slot}"


def _compute_state(database: ClipDatabase, edits: Sequence[TrackEdit]) -> ClipState:
    numbering = compute_numbering(database, [constraint for edit in edits for constraint in edit.constraints])
    links = (
        (position, number)
        for position in database.iterate_doubtful_links(MIN_DOUBTFUL_LINK)
        if (number := numbering.get_number(position.track, position.frame)) is not None
        and not numbering.is_link_reviewed(number, position.frame)
    )
    shapes = (
        (position, number)
        for position in database.iterate_doubtful_shapes()
        if (number := numbering.get_number(position.track, position.frame)) is not None
        or position.track is None
    )
    return ClipState(
        database.count_frames(),
        database.count_positions(),
        numbering,
        tuple(islice(links, MAX_QUEUE_LENGTH)),
        tuple(islice(shapes, MAX_QUEUE_LENGTH)),
    )


def _with_link(entry: SpecimenRecord, track: int | None, link_doubt: float) -> SpecimenRecord:
    specimen = replace(entry.specimen, track=track)
    if isinstance(specimen, Detection):
        specimen = replace(specimen, link_doubt=link_doubt)
    return replace(entry, specimen=specimen)
