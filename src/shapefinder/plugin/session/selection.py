"""The visible specimens of the current frame, and the selected one."""

from qtpy.QtCore import QObject, Signal

from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.parameters import Search
from shapefinder.core.geometry.boxes import Box
from shapefinder.plugin.session.navigation import Navigation
from shapefinder.plugin.session.status import StatusMessage
from shapefinder.project.clips import ProjectClip
from shapefinder.project.records import SpecimenRecord


class Selection(QObject):
    """The minimum score and the selected specimen.

    Attributes
    ----------
    changed : Signal()
        Emitted when either changes.
    zoom_requested : Signal(Box or None)
        Asks the canvas to zoom to a box of the current frame, or with None to the whole frame.
    reveal_requested : Signal(Box)
        Asks the canvas to zoom to a box only if no part of it is in the viewport.
    """

    changed = Signal()
    zoom_requested = Signal(object)
    reveal_requested = Signal(object)

    def __init__(self, navigation: Navigation, status: StatusMessage) -> None:
        super().__init__()
        self._navigation, self._status = navigation, status
        self._key: str | None = None
        self._frame: FrameSource | None = None
        self._min_score: float = Search.min_score
        self._followed_track: tuple[ProjectClip, int] | None = None
        navigation.about_to_leave.connect(self._remember_track)
        navigation.frame_opened.connect(self._select_default)

    @property
    def key(self) -> str | None:
        """The key of the selected entry."""
        return self._key

    @property
    def min_score(self) -> float:
        """The score below which unreviewed detections are hidden, and left out of analyses and exports."""
        return self._min_score

    @property
    def entry(self) -> SpecimenRecord | None:
        """The selected entry, if it is visible."""
        entry = self._navigation.record.get_entry(self._key)
        return entry if entry and entry.is_visible(self._min_score) else None

    @property
    def visible_entries(self) -> list[SpecimenRecord]:
        """The current frame's entries that are visible at `min_score`."""
        return [entry for entry in self._navigation.record.entries if entry.is_visible(self._min_score)]

    @property
    def no_entry_reason(self) -> str:
        """Why controls that need a specimen are disabled; empty if one is selected."""
        return "" if self.entry else "No specimen is selected. Click one of its points."

    def set_min_score(self, min_score: float) -> None:
        """Set `min_score`."""
        self._min_score = min_score
        self.changed.emit()

    def select_entry(self, key: str | None) -> None:
        """Select the current frame's entry that has `key`; with None, clear the selection."""
        self._key = key
        self.changed.emit()

    def go_to_entry(self, frame_key: FrameKey, key: str | None) -> None:
        """Open the frame `frame_key`, then select and zoom to its entry `key`, unless that is None."""
        frame = self._navigation.get_frame(frame_key)
        if frame is None:
            text = f"{frame_key[0]} is in the project but not open. Open its directory to see it."
            self._status.show_status(text, is_error=True)
            return
        self._navigation.open_frame(frame)
        if key is not None:
            self.select_entry(key)
            if self.entry:
                self.request_zoom(self.entry.specimen.bounds)

    def request_zoom(self, box: Box | None) -> None:
        """Ask the canvas to zoom to `box` of the current frame; with None, to the whole frame."""
        self.zoom_requested.emit(box)

    def reveal_entry(self, key: str) -> None:
        """Select the current frame's entry `key`, and zoom to it if it is outside the viewport."""
        self.select_entry(key)
        if self.entry:
            self.reveal_requested.emit(self.entry.specimen.bounds)

    def find_track_entry(self, track: int) -> SpecimenRecord | None:
        """Return the current frame's visible entry of `track`, if it has one."""
        return next((entry for entry in self.visible_entries if entry.specimen.track == track), None)

    def _remember_track(self) -> None:
        location, entry = self._navigation.timeline, self.entry
        if location and entry and entry.specimen.track is not None:
            self._followed_track = location.project_clip, entry.specimen.track
        elif entry:
            self._followed_track = None

    def _select_default(self) -> None:
        """Select the last unfinished specimen, so that the next click continues it, or else the last one.

        In a tracked clip, the selection stays on its animal.
        """
        if self._frame is self._navigation.frame and self.entry is not None:
            return
        self._frame, entries = self._navigation.frame, self.visible_entries
        unfinished = [entry for entry in entries if entry.list_pending_landmarks(0)]
        location, followed = self._navigation.timeline, self._followed_track
        if location and followed and followed[0] is location.project_clip and not unfinished:
            entries = [entry for entry in entries if entry.specimen.track == followed[1]]
        self.select_entry((unfinished or entries)[-1].key if entries else None)
