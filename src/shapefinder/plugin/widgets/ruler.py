"""Measuring a ruler by hand, reading it in all photos, and reviewing the photos where that failed."""

from collections.abc import Callable
from functools import partial
from math import dist

from qtpy.QtWidgets import QDoubleSpinBox, QLabel

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.widgets.controls import (
    WARNING_STYLE,
    Button,
    Panel,
    WrappingLabel,
    create_combo_box,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.project.clips import is_video_frame
from shapefinder.project.frames import list_scale_frames
from shapefinder.project.records import ImageRecord, Line, RulerRecord
from shapefinder.project.rulers import confirm_reading, get_user_scale, list_review_frames
from shapefinder.project.store import Project
from shapefinder.workflows.project_rulers import ProjectReadings, read_project_rulers

UNITS = ("mm", "cm", "um", "nm", "m", "in")

_DISTANCE_DECIMALS, _MAX_DISTANCE = 3, 99999


class RulerControls(Panel):
    """The ruler tool. During a review, its second click saves the scale and opens the next queued photo.

    Parameters
    ----------
    context : ViewerContext
    restore_tool : callable
        Switches from the ruler back to the previous tool.
    get_scale_warning : callable
        Returns why the current photo can have no scale, or else an empty string.
    """

    def __init__(
        self, context: ViewerContext, restore_tool: Callable[[], None], get_scale_warning: Callable[[], str]
    ) -> None:
        super().__init__(session := context.session)
        self._tools, self._restore_tool = context.tools, restore_tool
        self._get_scale_warning = get_scale_warning
        self._project: Project | None = None
        self._is_reviewing = False
        self.mark_button = Button(
            session,
            "Mark a ruler",
            "Click two ticks of a ruler, or the ends of a scale bar.",
            self._toggle_tool,
        )
        self.mark_button.setCheckable(True)
        self.read_button = Button(
            session,
            "Read it in all photos",
            "Find and measure the marked ruler in every photo. Measured and imported scales are kept.",
            self._read_all_photos,
        )
        self.distance_spin_box = with_tooltip(
            QDoubleSpinBox(), "The physical distance between the two marks."
        )
        self.distance_spin_box.setDecimals(_DISTANCE_DECIMALS)
        # It starts at 0, since a default distance could be accepted by mistake.
        self.distance_spin_box.setRange(0, _MAX_DISTANCE)
        self.distance_spin_box.valueChanged.connect(session.notify_changed)
        self.unit_list = create_combo_box("The unit of that distance.", UNITS)
        self.unit_list.activated.connect(session.notify_changed)
        self.set_button = Button(
            session, "Set", "Save the scale of this photo or video only.", self._save_measurement
        )
        self.review_label = WrappingLabel(style=WARNING_STYLE)
        self.review_button = Button(
            session,
            "",
            "Go to the next photo whose ruler was not read, or whose scale is far from the others.",
            self._open_next_photo,
        )
        self.keep_button = Button(
            session, "Keep as it is", "Leave this photo's scale, and go to the next.", self._keep_reading
        )
        self._distance_row = create_row(
            QLabel("Distance"), self.distance_spin_box, self.unit_list, self.set_button, stretch_index=1
        )
        self._review_row = create_row(self.review_button, self.keep_button)
        set_column_layout(
            self,
            create_row(self.mark_button, self.read_button),
            self._distance_row,
            self.review_label,
            self._review_row,
        )
        self._tools.ruler_marked.connect(self._on_ruler_marked)

    def refresh(self) -> None:
        navigation, is_measuring = self.session.navigation, self._tools.tool is Tool.RULER
        if navigation.project is not self._project:
            self._project, self._is_reviewing = navigation.project, False
            self.distance_spin_box.setValue(0)
        self._is_reviewing &= is_measuring
        unavailable = navigation.no_frame_reason or self._get_scale_warning()
        self.mark_button.setChecked(is_measuring)
        self.mark_button.set_disabled_reason(unavailable)
        self._distance_row.setVisible(is_measuring)
        no_marks = "" if self._tools.ruler_line else "Click two marks on the ruler first."
        no_distance = "" if self.distance_spin_box.value() else "Type the distance between the marks."
        self.set_button.set_disabled_reason(unavailable or no_marks or no_distance)
        no_measurement = "" if self._get_measurement() else no_marks or no_distance
        self.read_button.set_disabled_reason(unavailable or self.session.task.busy_reason or no_measurement)

        queue_length, note = len(self._list_queue()), self._get_note()
        self._review_row.setVisible(queue_length > 0)
        self.review_button.setText(
            f"Skip ({queue_length} left)"
            if self._is_reviewing
            else f"Review {format_count(queue_length, 'photo')}"
        )
        self.keep_button.set_disabled_reason("" if note else "This photo needs no review.")
        distance = f"{self.distance_spin_box.value():g} {self.unit_list.currentText()}"
        prompt = f" Click two marks {distance} apart." if self._is_reviewing and not no_distance else ""
        self.review_label.show_text(note and f"This photo: {note}.{prompt}")

    def _get_note(self) -> str:
        ruler = self.session.navigation.record.ruler
        return ruler.note if ruler else ""

    def _list_queue(self) -> list[FrameSource]:
        navigation = self.session.navigation
        return list_review_frames(navigation.project, navigation.frames) if navigation.project else []

    def _get_measurement(self) -> tuple[Line, Scale] | None:
        """Return the clicked line with its scale; with no clicks, the one that the photo has saved."""
        if line := self._tools.ruler_line:
            pixel_size = self.distance_spin_box.value() / dist(*line)
            scale = Scale(pixel_size, self.unit_list.currentText(), ScaleSource.RULER)
            return (line, scale) if pixel_size else None
        record = self.session.navigation.record
        return (
            (record.ruler.line, record.scale) if record.ruler and record.ruler.line and record.scale else None
        )

    def _toggle_tool(self) -> None:
        if self._tools.tool is Tool.RULER:
            self._restore_tool()
        else:
            self._tools.set_tool(Tool.RULER)

    def _on_ruler_marked(self) -> None:
        if self._is_reviewing and self._get_note() and self._tools.ruler_line and self._get_measurement():
            self._save_measurement()
        elif self.isVisible() and not self.distance_spin_box.value():
            self.distance_spin_box.setFocus()
            self.distance_spin_box.selectAll()

    def _save_measurement(self) -> None:
        measurement, navigation = self._get_measurement(), self.session.navigation
        assert measurement is not None
        (line, scale), previous = measurement, get_user_scale(navigation.record)
        self.distance_spin_box.clearFocus()  # It would take Ctrl+Z for its own text.
        replacement = f", and replaces {previous.size:.5g} {previous.unit}".rstrip() if previous else ""
        history, name = self.session.history, navigation.record.name
        is_video = navigation.frame is not None and is_video_frame(navigation.frame)
        subject = f"all frames of {name}" if is_video else f"{navigation.record.label} only"
        self.session.status.show_status(
            f"1 pixel = {scale.size:.5g} {scale.unit} applies to {subject}{replacement}."
        )
        with history.group_edits():
            for frame, record in navigation.list_records() if is_video else ():
                if record.name == name and record.scale:
                    history.edit_record(partial(ImageRecord.with_scale, scale=None), frame)
            history.edit_record(partial(ImageRecord.with_scale, scale=scale, ruler=RulerRecord(line)))
        if self._is_reviewing:
            self._open_next_photo()
        else:
            self._restore_tool()

    def _read_all_photos(self) -> None:
        navigation, measurement = self.session.navigation, self._get_measurement()
        assert navigation.project is not None and navigation.frame is not None and measurement is not None
        line, scale = measurement
        steps = read_project_rulers(
            navigation.project,
            list_scale_frames(navigation.frames),
            navigation.frame,
            line,
            dist(*line) * scale.size,
            scale.unit,
        )
        self.distance_spin_box.clearFocus()
        self.session.status.clear()
        self.session.task.start(
            "Reading rulers", steps, partial(self._show_readings, navigation.project, line)
        )

    def _show_readings(self, project: Project, line: Line, readings: ProjectReadings) -> None:
        if project is self.session.navigation.project:
            self.session.history.push_edits(readings.edits)
        self.session.status.show_lines(readings.messages, is_error=readings.has_warnings)
        # The marks are still there only if the user has waited on the marked photo.
        if self._tools.ruler_line == line and self._list_queue():
            self._open_next_photo()
        elif self._tools.ruler_line == line:
            self._restore_tool()

    def _keep_reading(self) -> None:
        self.session.history.edit_record(confirm_reading)
        self._open_next_photo()

    def _open_next_photo(self) -> None:
        navigation, queue = self.session.navigation, self._list_queue()
        if queue:
            start = navigation.frame_index + self._is_reviewing
            later_frames = set(navigation.frames[start:])
            navigation.open_frame(next((frame for frame in queue if frame in later_frames), queue[0]))
            self._tools.set_tool(Tool.RULER)
        else:
            self._restore_tool()
            self.session.status.show_status("No more rulers need review.")
        self._is_reviewing = bool(queue)
