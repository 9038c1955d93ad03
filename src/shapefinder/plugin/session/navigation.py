"""The open project, its frames, and the current frame with its record."""

from collections.abc import Sequence

from qtpy.QtCore import QObject, Signal

from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.plugin.session.status import StatusMessage
from shapefinder.project.clips import ClipLocation, ClipState
from shapefinder.project.frame_list import FrameList
from shapefinder.project.frames import iterate_records
from shapefinder.project.records import ImageRecord
from shapefinder.project.store import STORE_NAME, Project


class Navigation(QObject):
    """Tracks the current frame. It holds no unsaved annotation: `record` is what the project has stored.

    Attributes
    ----------
    changed : Signal()
        Emitted when the frames, the current frame or its record change.
    about_to_leave : Signal()
        Emitted while the frame that is about to be closed can still be edited.
    frame_opened : Signal()
        Emitted by `open_frame`, once `record` is up to date.
    edits_invalidated : Signal()
        Emitted when the project or its scheme changes, so that earlier edits can no longer be undone.
    """

    changed = Signal()
    about_to_leave = Signal()
    frame_opened = Signal()
    edits_invalidated = Signal()

    def __init__(self, status: StatusMessage) -> None:
        super().__init__()
        self._status = status
        self._project: Project | None = None
        self._frames = FrameList()
        self._clip_state: ClipState | None = None
        self._frame: FrameSource | None = None
        self._record = ImageRecord("")
        self._store_warning = ""
        self._scheme_ids: object = None
        self._listed_revision: object = None
        self._listed_records: Sequence[tuple[FrameSource, ImageRecord]] = ()

    @property
    def project(self) -> Project | None:
        """The open project."""
        return self._project

    @property
    def frames(self) -> FrameList:
        """The project's open frames; the same object until they change."""
        return self._frames

    @property
    def frame(self) -> FrameSource | None:
        """The current frame."""
        return self._frame

    @property
    def frame_index(self) -> int:
        """The index of `frame` in `frames`; -1 if no frame is open."""
        index = self._frames.find_index(self._frame.key) if self._frame else None
        return -1 if index is None else index

    @property
    def clip_location(self) -> ClipLocation | None:
        """The clip that `frame` may be a part of, and its index there. Numbered photos count as a clip."""
        return self._project.clips.locate_frame(self._frame.key) if self._project and self._frame else None

    @property
    def timeline(self) -> ClipLocation | None:
        """`clip_location`, if the clip is shown as one: it is a video, or a run has treated it as a clip."""
        location = self.clip_location
        is_shown = location and (location.project_clip.is_video or location.project_clip.state.searched_count)
        return location if is_shown else None

    @property
    def record(self) -> ImageRecord:
        """The current frame's record, as last read."""
        return self._record

    @property
    def scheme(self) -> Scheme:
        """The project's scheme; an empty scheme if no project is open."""
        return self._project.scheme if self._project else Scheme()

    @property
    def landmark_count(self) -> int:
        """The number of landmarks in `scheme`."""
        return len(self.scheme.names)

    @property
    def store_warning(self) -> str:
        """Why the project is not saved beside its photos; empty if it is."""
        return self._store_warning

    @property
    def no_frame_reason(self) -> str:
        """Why controls that need a frame are disabled; empty if a frame is open."""
        return "" if self._frame else "Open a directory of photos, or any image, first."

    def get_frame(self, key: FrameKey) -> FrameSource | None:
        """Return the open frame that has `key`, if there is one."""
        return self._frames.get_frame(key)

    def list_records(self) -> Sequence[tuple[FrameSource, ImageRecord]]:
        """Return `iterate_records` of the open frames: the same object until one of them changes."""
        project, frames = self._project, self._frames
        if self._listed_revision != (revision := (frames, project and project.revision)):
            self._listed_revision = revision
            self._listed_records = list(iterate_records(project, frames)) if project else ()
        return self._listed_records

    def set_frames(self, project: Project | None, frames: FrameList, frame: FrameSource | None) -> None:
        """Replace the open frames with `frames` of `project`, and open `frame`, which is one of them."""
        if project is not self._project:
            self.about_to_leave.emit()
            self.edits_invalidated.emit()
            self._store_warning = _get_store_warning(project) if project else ""
        self._project, self._frames = project, frames
        self.open_frame(frame)

    def open_frame(self, frame: FrameSource | None) -> None:
        """Make `frame` the current frame."""
        if frame is not self._frame:
            self.about_to_leave.emit()
            self._frame = frame
            self._record = ImageRecord(*frame.key) if frame else ImageRecord("")
        self.reload_record()
        self.frame_opened.emit()
        self.changed.emit()

    def step(self, offset: int) -> None:
        """Open the frame `offset` positions after the current one, stopping at either end."""
        self._status.clear()
        location = self.timeline
        if location and 0 <= location.frame_index + offset < len(location.project_clip.clip.frames):
            # Numbered files and the planes of a stack are not listed in the order of time.
            self.open_frame(
                self.get_frame(location.project_clip.clip.frames[location.frame_index + offset].key)
            )
        elif self._frames:
            self.open_frame(self._frames[min(max(self.frame_index + offset, 0), len(self._frames) - 1)])

    def reload_record(self) -> None:
        """Read the current frame's record again, since a task or another window may have changed it."""
        if self._project is None or self._frame is None:
            return
        with self._status.catch_errors():
            record = self._project.read_record(self._frame.key)
            scheme_ids = self._project.settings.landmark_ids, self._project.settings.curve_ids
            if scheme_ids != self._scheme_ids:
                # Undoing an edit made under another scheme would put points in the wrong rows.
                self._scheme_ids = scheme_ids
                self.edits_invalidated.emit()
            is_stored = record.searched or self._project.get_cached_record(self._frame.key) is not None
            if record is not self._record and (is_stored or self._record.entries or self._record.searched):
                self._record = record
                self.changed.emit()
            location = self.clip_location
            if (clip_state := location.project_clip.state if location else None) is not self._clip_state:
                self._clip_state = clip_state
                self.changed.emit()


def _get_store_warning(project: Project) -> str:
    if not project.is_writable:
        return f"Nothing can be saved: {project.store} is read-only. Copy the photos to a writable directory."
    if project.store != project.root / STORE_NAME:
        return f"The photos' directory is read-only, so your work is saved in {project.store}"
    return ""
