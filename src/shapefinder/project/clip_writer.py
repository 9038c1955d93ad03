"""Saves the predictions of a run on a clip as they come, and the user's edits of its tracks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.project.clips import ProjectClip
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import Project
from shapefinder.project.track_edits import TrackEdit, TrackEditor

_FLUSH_INTERVAL_SECONDS = 1
"""A transaction waits for the disk, so frames are saved together. A killed run loses at most this much."""
_MAX_PENDING_FRAMES = 100


class ClipWriter:
    """Receives a clip's frames in order. The earlier predictions stay until the first are saved.

    Parameters
    ----------
    project : Project
    clip : ProjectClip
    is_resumed : bool
        Whether the frames follow those that are already saved, instead of replacing them.

    Attributes
    ----------
    frame_count : int
        The index of the next frame.
    """

    def __init__(self, project: Project, clip: ProjectClip, is_resumed: bool = False) -> None:
        self._project, self._clip = project, clip
        self._pending: list[tuple[int, ImageRecord]] = []
        self._flush_time = time.monotonic()
        self._run_id: str | None = None
        self.frame_count = 0
        if is_resumed:
            with clip.open_database() as database:
                self._run_id, self.frame_count = database.read_run_id(), database.count_frames()

    def add_frame(self, photo: Photo) -> None:
        """Take the detections of the clip's next frame."""
        index, self.frame_count = self.frame_count, self.frame_count + 1
        entries = tuple(SpecimenRecord.from_specimen(specimen) for specimen in photo.specimens)
        key = self._clip.clip.frames[index].key
        self._pending.append(
            (index, ImageRecord(*key, photo.shape, entries=entries, searched=True, time_s=photo.time_s))
        )
        is_due = time.monotonic() > self._flush_time + _FLUSH_INTERVAL_SECONDS
        if is_due or len(self._pending) >= _MAX_PENDING_FRAMES:
            self.flush()

    def flush(self) -> None:
        """Save the frames that `add_frame` has taken, and update those that have a record file."""
        records, self._pending = self._pending, []
        if not records:
            return
        if self._run_id is None:
            with self._project.lock():
                self._run_id = self._clip.reset_predictions()
        # SQLite has its own lock. Holding the project's would make the user's edits wait for the disk.
        if not self._clip.add_predictions(self._run_id, records, self._project.settings):
            raise ShapefinderError(f"{self._clip.clip.name}: not saved, as another run on it has started")
        for _, record in records:
            if self._project.get_cached_record(record.key):
                self._project.edit(record.key, partial(_replace_predictions, predicted=record))
        self._flush_time = time.monotonic()


def edit_tracks(
    project: Project, clip: ProjectClip, build_edit: Callable[[TrackEditor], TrackEdit]
) -> TrackEdit:
    """Save and return the edit that `build_edit` makes of the clip's current tracks."""
    with project.lock():
        state = clip.refresh()
        if not state.numbering.segments:
            raise ShapefinderError(state.error or f"{clip.clip.name} has no tracks.")
        with clip.open_database() as database:
            edit = build_edit(TrackEditor(database, state.numbering))
        add_track_edit(project, clip, edit)
    return edit


def add_track_edit(project: Project, clip: ProjectClip, edit: TrackEdit) -> None:
    """Save `edit` after the clip's other edits."""
    with project.lock():
        clip.change_edits(lambda edits: [*edits, edit])


def remove_track_edit(project: Project, clip: ProjectClip, edit: TrackEdit) -> None:
    """Undo `edit`."""
    with project.lock():
        clip.change_edits(lambda edits: [other for other in edits if other.key != edit.key])


def _replace_predictions(record: ImageRecord, predicted: ImageRecord) -> ImageRecord:
    if record.complete:
        return record
    detections: Sequence[Detection] = [
        replace(entry.specimen, id="") for entry in predicted.entries if isinstance(entry.specimen, Detection)
    ]
    return record.with_predictions(detections)
