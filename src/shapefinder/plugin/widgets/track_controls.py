"""The controls for clips: the options of a tracking run, and the edits of the selected track."""

from collections.abc import Callable
from dataclasses import replace
from math import dist
from typing import NamedTuple

import numpy as np
from qtpy.QtWidgets import QDoubleSpinBox, QSpinBox
from superqt.utils import signals_blocked

from shapefinder.core.data.parameters import Tracking
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import (
    Button,
    Panel,
    create_check_box,
    create_combo_box,
    create_labelled_row,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.settings_form import SettingsForm
from shapefinder.project.clips import ProjectClip
from shapefinder.project.records import SpecimenRecord
from shapefinder.project.track_edits import TrackEdit, TrackEditor
from shapefinder.project.track_numbering import NO_TRACKS, TrackNumbering

_MAX_ANIMAL_COUNT, _MAX_FRAME_RATE = 999, 999_999
_FRAME_RATE_DECIMALS = 4
_MAX_LISTED_TRACKS = 30
_SPIN_BOX_CHARACTERS = 13


class TrackingOptions(Panel):
    """The Track check box, and the options that it reveals. It is empty unless the open frame is in a clip.

    Attributes
    ----------
    form : SettingsForm
        The other settings, for the owner's advanced section.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._shown_clip: ProjectClip | None = None
        self.track_check_box = create_check_box(
            "Track", "Follow each animal through the frames.", lambda _: session.notify_changed()
        )
        self.count_spin_box = with_tooltip(
            QSpinBox(), "The number of animals, if it is constant. Gaps of any length are then closed."
        )
        self.count_spin_box.setMaximum(_MAX_ANIMAL_COUNT)
        self.count_spin_box.setSpecialValueText("any")
        self.frame_rate_spin_box = with_tooltip(
            QDoubleSpinBox(),
            "Frames a second, for all clips of the project. Set it where the file states no times, or where "
            "a high-speed recording was saved for slow playback. At 0 the file's times are used.",
        )
        self.frame_rate_spin_box.setMaximum(_MAX_FRAME_RATE)
        self.frame_rate_spin_box.setDecimals(_FRAME_RATE_DECIMALS)
        self.frame_rate_spin_box.setKeyboardTracking(False)
        self.frame_rate_spin_box.valueChanged.connect(self._set_frame_rate)
        for spin_box in (self.count_spin_box, self.frame_rate_spin_box):
            spin_box.setMinimumWidth(_SPIN_BOX_CHARACTERS * self.fontMetrics().averageCharWidth())
            # Otherwise the review keys would be typed into it.
            spin_box.editingFinished.connect(spin_box.clearFocus)
        self.form = SettingsForm(Tracking(), excluded_fields=("animal_count",))
        self._options_row = create_labelled_row(
            {"Animals": self.count_spin_box, "fps": self.frame_rate_spin_box}
        )
        set_column_layout(self, create_row(self.track_check_box, self._options_row, stretch_index=1))

    @property
    def clip(self) -> ProjectClip | None:
        """The clip of the open frame, unless its frames differ in size and so are only numbered photos."""
        location = self.session.navigation.clip_location
        return location.project_clip if location and location.project_clip.has_uniform_shape else None

    @property
    def is_tracking(self) -> bool:
        """Whether the next run tracks."""
        return self.clip is not None and self.track_check_box.isChecked()

    def get_tracking(self) -> Tracking:
        """Return the settings of the next run."""
        self.count_spin_box.clearFocus()
        self.frame_rate_spin_box.clearFocus()
        return replace(self.form.get_values(), animal_count=self.count_spin_box.value())

    def refresh(self) -> None:
        clip, project = self.clip, self.session.navigation.project
        if clip is not self._shown_clip:
            self._shown_clip = clip
            self.track_check_box.setChecked(clip is not None and (clip.is_video or clip.is_tracked))
        self._options_row.setVisible(self.is_tracking)
        source = (
            "these numbered photos as one clip" if clip and clip.is_numbered else "animals through the frames"
        )
        self.track_check_box.setText("Track" if self.is_tracking else f"Track {source}")
        if clip and project and not self.frame_rate_spin_box.hasFocus():
            times = clip.clip.times
            has_rate = times is not None and times[-1] > times[0]
            file_rate = (
                f"{(len(times) - 1) / np.ptp(times):.4g}" if has_rate and times is not None else "none"
            )
            with signals_blocked(self.frame_rate_spin_box):
                self.frame_rate_spin_box.setSpecialValueText(file_rate)
                self.frame_rate_spin_box.setValue(project.settings.frame_rate or 0)

    def _set_frame_rate(self, frame_rate: float) -> None:
        if (project := self.session.navigation.project) is not None:
            with self.session.status.catch_errors():
                project.set_frame_rate(frame_rate or None)
            self.session.notify_changed()


class _OtherTrack(NamedTuple):
    """A track to swap or join with. `is_concurrent` is whether it shares a frame with the selected one."""

    number: int
    is_concurrent: bool


class TrackControls(Panel):
    """Edits the selected animal's track at the current frame."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._others: list[_OtherTrack] = []
        self._listed_for: object = None
        self._chosen_number: int | None = None
        self._listed_numbering = NO_TRACKS
        self.track_list = create_combo_box(
            "The selected track and its frames. Choose one to go to its start."
        )
        self.track_list.setPlaceholderText("none")
        self.track_list.activated.connect(self._go_to_track)
        self.other_list = create_combo_box("The other track of a swap or a join; the likeliest comes first.")
        self.other_list.activated.connect(self._choose_other)
        self.swap_button = Button(
            session, "Swap (S)", "Exchange the two tracks' numbers from this frame on.", self._swap, ("S",)
        )
        self.join_button = Button(
            session, "Join (J)", "The two tracks are one animal, before and after a gap.", self._join, ("J",)
        )
        self.split_button = Button(
            session, "Split", "From this frame on it is another animal, with a new number.", self._split
        )
        self.delete_button = Button(
            session, "Delete track", "It is no animal. Remove it from all frames.", self._delete
        )
        set_column_layout(
            self,
            create_labelled_row({"Track": self.track_list, "with": self.other_list}),
            create_row(self.swap_button, self.join_button, self.split_button, self.delete_button),
        )

    def refresh(self) -> None:
        location, entry = self.session.navigation.timeline, self.session.selection.entry
        number = entry.specimen.track if entry else None
        numbering = location.project_clip.state.numbering if location else NO_TRACKS
        self._show_tracks(numbering, number)
        if location is None or entry is None or number not in numbering.segments:
            self._show_others([])
            for button in (self.swap_button, self.join_button, self.split_button, self.delete_button):
                button.set_disabled_reason("Click a tracked animal first.")
            return
        assert number is not None
        frames = numbering.get_frames(number)
        if self._listed_for != (key := (location.project_clip, number)):
            self._listed_for, self._chosen_number = key, None
        self._show_others(self._list_others(entry, number))
        other = self._get_other()
        no_other = "" if other else "The clip has no other track."
        is_concurrent = bool(other and other.is_concurrent)
        self.swap_button.set_disabled_reason(
            no_other or ("" if is_concurrent else "They share no frame: join them.")
        )
        self.join_button.set_disabled_reason(
            no_other or ("They share frames: swap them." if is_concurrent else "")
        )
        self.split_button.set_disabled_reason(
            "The track starts here." if location.frame_index == frames[0] else ""
        )
        self.delete_button.set_disabled_reason("")

    def _show_tracks(self, numbering: TrackNumbering, selected: int | None) -> None:
        if numbering is not self._listed_numbering:
            self._listed_numbering = numbering
            self.track_list.clear()
            for number in sorted(numbering.segments):
                self.track_list.addItem(_describe_track(numbering, number), number)
        self.track_list.setCurrentIndex(self.track_list.findData(selected))

    def _go_to_track(self, index: int) -> None:
        navigation, selection, number = (
            self.session.navigation,
            self.session.selection,
            self.track_list.itemData(index),
        )
        if navigation.timeline:
            first_frame = navigation.timeline.project_clip.clip.frames[
                self._listed_numbering.get_frames(number).start
            ]
            navigation.open_frame(navigation.get_frame(first_frame.key))
            if entry := selection.find_track_entry(number):
                selection.reveal_entry(entry.key)

    def _list_others(self, entry: SpecimenRecord, number: int) -> list[_OtherTrack]:
        """Return the tracks in this frame by distance, and those before or after this track by their gap."""
        location = self.session.navigation.timeline
        assert location is not None
        numbering, index = location.project_clip.state.numbering, location.frame_index
        frames = numbering.get_frames(number)
        distances = {
            other.specimen.track: dist(_get_centre(other), _get_centre(entry))
            for other in self.session.selection.visible_entries
        }
        concurrent, separate = [], []
        for other in numbering.segments.keys() - {number}:
            span = numbering.get_frames(other)
            if span.stop <= frames.start:
                separate.append((index - span[-1], _OtherTrack(other, False)))
            elif span.start >= frames.stop:
                separate.append((span[0] - index, _OtherTrack(other, False)))
            elif index in span or index == span.stop:
                concurrent.append((distances.get(other, np.inf), _OtherTrack(other, True)))
        groups = (separate, concurrent) if index in (frames[0], frames[-1]) else (concurrent, separate)
        return [track for group in groups for _, track in sorted(group)[:_MAX_LISTED_TRACKS]]

    def _show_others(self, others: list[_OtherTrack]) -> None:
        self._others, numbers = others, [other.number for other in others]
        texts = [_describe_track(self._listed_numbering, number) for number in numbers]
        if texts != [*map(self.other_list.itemText, range(self.other_list.count()))]:
            self.other_list.clear()
            self.other_list.addItems(texts)
        self.other_list.setCurrentIndex(
            numbers.index(self._chosen_number) if self._chosen_number in numbers else 0
        )
        self.other_list.setEnabled(bool(others))

    def _get_other(self) -> _OtherTrack | None:
        return self._others[self.other_list.currentIndex()] if self._others else None

    def _choose_other(self, index: int) -> None:
        self._chosen_number = self._others[index].number
        self.refresh()

    def _swap(self) -> None:
        self._edit_tracks(
            lambda editor, number, other, frame: editor.swap_tracks(number, other, frame),
            "Swapped tracks {number} and {other} from frame {frame} on.",
        )

    def _join(self) -> None:
        self._edit_tracks(
            lambda editor, number, other, _: editor.join_tracks(number, other),
            "Joined tracks {number} and {other}.",
        )

    def _split(self) -> None:
        self._edit_tracks(
            lambda editor, number, _, frame: editor.split_track(number, frame),
            "Split track {number} at frame {frame}.",
        )

    def _delete(self) -> None:
        self._edit_tracks(lambda editor, number, *_: editor.delete_track(number), "Deleted track {number}.")

    def _edit_tracks(
        self, build_edit: Callable[[TrackEditor, int, int, int], TrackEdit], message: str
    ) -> None:
        """Save `build_edit` of the selected track, the other one and the frame. `message` names those."""
        self.refresh()  # A key may follow a change of frame before the next refresh does.
        location, entry, other = (
            self.session.navigation.timeline,
            self.session.selection.entry,
            self._get_other(),
        )
        if location is None or entry is None or (number := entry.specimen.track) is None:
            return
        other_number, frame = other.number if other else number, location.frame_index
        self.session.history.edit_tracks(lambda editor: build_edit(editor, number, other_number, frame))
        text = message.format(number=number, other=other_number, frame=frame)
        self.session.status.show_status(f"{text} Ctrl+Z undoes it.")


def _describe_track(numbering: TrackNumbering, number: int) -> str:
    frames = numbering.get_frames(number)
    return f"{number}: {frames[0]}-{frames[-1]}"


def _get_centre(entry: SpecimenRecord) -> tuple[float, float]:
    top, left, bottom, right = entry.specimen.bounds
    return (top + bottom) / 2, (left + right) / 2
