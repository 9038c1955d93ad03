"""The controls above every panel: opening photos, stepping through them, and their annotation state."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import Any

from qtpy.QtCore import QAbstractListModel, QModelIndex, Qt
from qtpy.QtWidgets import QLabel, QListView, QSpinBox
from superqt.utils import signals_blocked

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.io.discovery import VIDEO_SUFFIXES
from shapefinder.io.formats.registry import INPUT_SUFFIXES
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.images.reading import count_channels
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.session.record_cache import RecordCache
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import (
    WARNING_STYLE,
    Button,
    Panel,
    WrappingLabel,
    create_check_box,
    create_combo_box,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.dialogs import ask_directory, ask_open_path, get_start_directory
from shapefinder.project.records import ImageRecord, Status

_ANNOTATION_FILTER, _VIDEO_FILTER = (
    f"{title} ({' '.join(f'*{suffix} *{suffix.upper()}' for suffix in suffixes)})"
    for title, suffixes in (("Annotations", INPUT_SUFFIXES), ("Videos", VIDEO_SUFFIXES))
)


class PhotoState(StrEnum):
    """How far the annotation of a photo has progressed."""

    DONE = "done"
    REVIEWED = "reviewed"
    TO_REVIEW = "to review"
    NO_DETECTION = "with no detection"
    CHANGED = "changed"
    STARTED = "started"
    NEW = "new"


_STATE_SYMBOLS = dict(zip(PhotoState, "✓•?∅!…○", strict=True))


def get_photo_state(record: ImageRecord | None, min_score: float) -> PhotoState:
    """Return the state of the photo that has `record`, counting detections from `min_score` upwards."""
    if record is None:
        return PhotoState.NEW
    if record.warning:
        return PhotoState.CHANGED
    entries = [entry for entry in record.entries if entry.is_visible(min_score)]
    if any(not entry.is_confirmed and not entry.specimen.ignored for entry in entries):
        return PhotoState.TO_REVIEW
    if record.complete:
        return PhotoState.DONE
    if entries:
        has_detections = any(entry.status is not Status.DRAWN for entry in entries)
        return PhotoState.REVIEWED if has_detections else PhotoState.STARTED
    return PhotoState.NO_DETECTION if record.searched else PhotoState.NEW


class _FrameListModel(QAbstractListModel):
    """Formats only the visible rows, so that a list of thousands of photos costs nothing."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._frames: Sequence[FrameSource] = ()

    def set_frames(self, frames: Sequence[FrameSource]) -> None:
        if frames is not self._frames:
            self.beginResetModel()
            self._frames = frames
            self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._frames)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        project = self._session.navigation.project
        if project is None or not index.isValid() or role != Qt.ItemDataRole.DisplayRole:
            return None
        frame = self._frames[index.row()]
        state = get_photo_state(project.get_cached_record(frame.key), self._session.selection.min_score)
        if state is PhotoState.NEW and project.clips.is_searched(frame.key):
            state = PhotoState.TO_REVIEW
        return f"{_STATE_SYMBOLS[state]}  {frame.label}"


class Navigator(Panel):
    """Opens photos and steps through them."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._sources = context.sources
        self._state_counts = RecordCache(
            session, lambda _, record, min_score: get_photo_state(record, min_score), Counter[PhotoState]
        )
        self.open_button = Button(
            session,
            "Open directory…",
            "Open all photos and videos in a directory and its subdirectories.",
            self._open_directory,
        )
        self.open_video_button = Button(session, "Video…", "Open an MP4, MOV or AVI file.", self._open_video)
        self.import_button = Button(
            session,
            "Import annotations…",
            "Open a TPS, COCO, CSV or other file with its photos.",
            self._import_file,
        )
        retry = context.sources.retry_import
        self.y_down_button = Button(
            session, "y from the top", "As in ImageJ and most image software.", partial(retry, y_up=False)
        )
        self.y_up_button = Button(
            session, "y from the bottom", "As in tpsDig and ml-morph's input.", partial(retry, y_up=True)
        )
        self._y_axis_row = create_row(self.y_down_button, self.y_up_button)
        step = session.navigation.step
        self.previous_button = Button(session, "◀", "The previous photo.", partial(step, -1), ("B", "PgUp"))
        self.next_button = Button(session, "▶", "The next photo.", partial(step, 1), ("N", "PgDown"))
        legend = ",  ".join(f"{symbol} {state}" for state, symbol in _STATE_SYMBOLS.items())
        self.photo_list = create_combo_box(f"Go to a photo.  {legend}")
        list_view = QListView()
        list_view.setUniformItemSizes(True)
        self._frame_model = _FrameListModel(session)
        self.photo_list.setView(list_view)
        self.photo_list.setModel(self._frame_model)
        self.photo_list.activated.connect(self._open_frame_at)
        self.done_check_box = create_check_box(
            "Done", "Every specimen in this photo is annotated, so the rest is background.", self._set_done
        )
        self.channel_spin_box = with_tooltip(
            QSpinBox(), "The channel of multichannel files to display and search, from 0."
        )
        self.channel_spin_box.setKeyboardTracking(False)
        self.channel_spin_box.valueChanged.connect(self._set_channel)
        self.summary_label = WrappingLabel()
        self.warning_label = WrappingLabel(style=WARNING_STYLE)
        self._channel_row = create_row(QLabel("Channel"), self.channel_spin_box, stretch_index=1)
        self._photo_row = create_row(
            self.previous_button, self.photo_list, self.next_button, self.done_check_box, stretch_index=1
        )
        set_column_layout(
            self,
            create_row(self.open_button, self.open_video_button, self.import_button),
            self._y_axis_row,
            self._photo_row,
            self._channel_row,
            self.summary_label,
            self.warning_label,
        )

    def refresh(self) -> None:
        navigation = self.session.navigation
        frame, index, record = navigation.frame, navigation.frame_index, navigation.record
        for button in (self.open_button, self.open_video_button, self.import_button):
            button.set_disabled_reason(self.session.task.busy_reason)
        self._y_axis_row.setVisible(self._sources.needs_y_axis)
        self._frame_model.set_frames(navigation.frames)
        self.photo_list.setCurrentIndex(index)
        self.photo_list.update()
        self._photo_row.setVisible(frame is not None)
        is_last = index == len(navigation.frames) - 1
        self.previous_button.set_disabled_reason("This is the first photo." if index <= 0 else "")
        self.next_button.set_disabled_reason("This is the last photo." if is_last else "")
        self.done_check_box.setChecked(record.complete)
        self.summary_label.show_text(self._format_summary())
        self.warning_label.show_text("\n".join(filter(None, (navigation.store_warning, record.warning))))
        self._channel_row.setVisible(isinstance(frame, FileFrame) and frame.channel is not None)
        if isinstance(frame, FileFrame) and frame.channel is not None:
            with signals_blocked(self.channel_spin_box), self.session.status.catch_errors():
                self.channel_spin_box.setMaximum(count_channels(frame.path) - 1)
                self.channel_spin_box.setValue(frame.channel)

    def _format_summary(self) -> str:
        navigation, counts = self.session.navigation, self._state_counts.get_result()
        if navigation.project is None:
            return "Open a directory of photos or a video to begin, or open any image in napari."
        parts = [
            f"{counts[state]} {state}"
            for state in PhotoState
            if counts[state] and state is not PhotoState.NEW
        ]
        position = f"Photo {navigation.frame_index + 1} of {len(navigation.frames)}"
        if location := navigation.timeline:
            clip, index = location
            position = f"Frame {index} of 0 to {len(clip.clip.frames) - 1}"
            if searched_count := clip.state.searched_count:
                parts.append(f"{searched_count} {'tracked' if clip.is_tracked else 'searched'}")
        return f"{position}  ·  {', '.join(parts or ['none done'])}"

    def _open_frame_at(self, index: int) -> None:
        self.session.navigation.open_frame(self.session.navigation.frames[index])

    def _set_done(self, is_done: bool) -> None:
        self.session.history.edit_record(lambda record: record.with_complete(is_done))

    def _set_channel(self, channel: int) -> None:
        with self.session.status.catch_errors():
            self._sources.set_channel(channel)

    def _open_directory(self) -> None:
        if path := ask_directory(self, "Directory of photos", get_start_directory(self.session)):
            self._sources.open_directory(path)

    def _open_video(self) -> None:
        if path := ask_open_path(self, "Video", get_start_directory(self.session), _VIDEO_FILTER):
            self._sources.open_video(path)

    def _import_file(self) -> None:
        if path := ask_open_path(self, "Annotations", get_start_directory(self.session), _ANNOTATION_FILTER):
            self._sources.import_annotations(path)
