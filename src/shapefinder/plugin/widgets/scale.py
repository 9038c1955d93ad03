"""The physical length of a pixel: from a ruler in the photo, from a file, or from the project's default."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QLabel

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.scales import read_scales
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.layers.frame import LayerFrame
from shapefinder.plugin.widgets.controls import (
    Button,
    Panel,
    WrappingLabel,
    create_combo_box,
    create_row,
    set_column_layout,
)
from shapefinder.plugin.widgets.dialogs import ask_open_path, get_start_directory
from shapefinder.plugin.widgets.ruler import UNITS, RulerControls
from shapefinder.project.clips import is_video_frame
from shapefinder.project.frames import RecordEdit, list_scale_frames
from shapefinder.project.records import RulerRecord
from shapefinder.project.scales import resolve_record_scale, set_scale_unit, set_scales

_SOURCE_DESCRIPTIONS = {
    ScaleSource.RULER: "measured on this photo",
    ScaleSource.ANNOTATION: "imported with this photo's annotations",
    ScaleSource.PROJECT: "the project's default",
    ScaleSource.METADATA: "from the image's metadata",
}


class ScaleControls(Panel):
    """Shows and sets the current photo's scale. Every change can be undone.

    A measured scale applies to its own photo. It reaches other photos only as the project's default,
    or by reading the same ruler in them.

    Parameters
    ----------
    context : ViewerContext
    restore_tool : callable
        Switches from the ruler back to the previous tool.
    """

    def __init__(self, context: ViewerContext, restore_tool: Callable[[], None]) -> None:
        super().__init__(session := context.session)
        self._scale: Scale | None = None
        self.scale_label = WrappingLabel()
        self.ruler = RulerControls(context, restore_tool, lambda: self._resolve_scale()[1])
        self.file_button = Button(
            session,
            "From a file…",
            "Set the scale of each photo that a TPS file or a table names.",
            self._import_file,
        )
        self.set_default_button = Button(
            session,
            "Use for other photos",
            "The default for photos with no measured or imported scale. Their magnification must be equal.",
            self._set_default_scale,
        )
        self.remove_default_button = Button(
            session,
            "Remove default",
            "Remove the project's default scale.",
            partial(session.history.set_default_scale, None),
        )
        self.imported_unit_list = create_combo_box(
            "The unit of a TPS file's SCALE, which the file omits.", UNITS
        )
        self.set_unit_button = Button(
            session, "Set unit", "Give this unit to every scale that has none.", self._set_missing_units
        )
        self._unit_row = create_row(
            QLabel("Imported scales are in"), self.imported_unit_list, self.set_unit_button, stretch_index=1
        )
        set_column_layout(
            self,
            self.scale_label,
            self._unit_row,
            self.ruler,
            self.file_button,
            create_row(self.set_default_button, self.remove_default_button),
        )

    def refresh(self) -> None:
        navigation, busy = self.session.navigation, self.session.task.busy_reason
        project, no_frame = navigation.project, navigation.no_frame_reason
        self._scale, warning = self._resolve_scale()
        is_video = navigation.frame is not None and is_video_frame(navigation.frame)
        self.scale_label.show_text(warning or _format_scale(self._scale, navigation.record.ruler, is_video))
        self.file_button.set_disabled_reason(no_frame or busy)
        default_scale = project.settings.scale if project else None
        no_scale = "" if self._scale and self._scale.unit else "This photo has no scale with a unit."
        is_default = "This scale is the default already." if self._scale == default_scale else ""
        self.set_default_button.set_disabled_reason(no_scale or is_default)
        self.remove_default_button.set_disabled_reason("" if default_scale else "There is no default scale.")
        self._unit_row.setVisible(self._has_unitless_scale())
        self.set_unit_button.set_disabled_reason(busy)

    def _resolve_scale(self) -> tuple[Scale | None, str]:
        """Return the scale that export would use here, or else the reason why the frame can have none."""
        navigation, selection = self.session.navigation, self.session.selection
        project, frame = navigation.project, navigation.frame
        if project is None or not isinstance(frame, FileFrame | LayerFrame):
            return None, ""
        entry = selection.entry or next(iter(selection.visible_entries), None)
        try:
            pixel_size = frame.read_pixel_size()
            if pixel_size is not None and not pixel_size.is_square:
                return None, f"No scale: {pixel_size.warning}."
            return resolve_record_scale(
                project, frame, navigation.record, entry.specimen if entry else None
            ), ""
        except ShapefinderError as error:
            return None, str(error)

    def _has_unitless_scale(self) -> bool:
        project = self.session.navigation.project
        records = project.list_records() if project else []
        scales = [project.settings.scale if project else None, *(record.scale for record in records)]
        scales += [entry.specimen.get_scale() for record in records for entry in record.entries]
        return any(scale is not None and not scale.unit for scale in scales)

    def _set_default_scale(self) -> None:
        assert self._scale is not None
        self.session.history.set_default_scale(Scale(self._scale.size, self._scale.unit))
        self.session.status.show_status("Photos with no measured or imported scale now use this one.")

    def _import_file(self) -> None:
        navigation = self.session.navigation
        path = ask_open_path(
            self, "Scales", get_start_directory(self.session), "Scales (*.csv *.txt *.tps *.TPS)"
        )
        if path is None or navigation.project is None:
            return
        frames = list_scale_frames(navigation.frames)
        paths = {frame: frame.path for frame in frames if frame.path is not None}
        scales = read_scales(path).match_photos([(photo, frame.frame) for frame, photo in paths.items()])
        steps = set_scales(navigation.project, frames, dict(zip(paths, scales, strict=True)).get)
        self.session.task.start("Setting scales", steps, self._on_scales_set)

    def _on_scales_set(self, edits: list[RecordEdit]) -> None:
        frame_count = len(list_scale_frames(self.session.navigation.frames))
        self.session.history.push_edits(edits)
        text = f"Found a scale for {len(edits)} of {format_count(frame_count, 'photo')}."
        self.session.status.show_status(text, is_error=len(edits) < frame_count)

    def _set_missing_units(self) -> None:
        navigation, unit = self.session.navigation, self.imported_unit_list.currentText()
        assert navigation.project is not None
        steps = set_scale_unit(navigation.project, navigation.frames, unit)
        self.session.task.start("Setting the unit", steps, partial(self._on_units_set, unit))

    def _on_units_set(self, unit: str, edits: list[RecordEdit]) -> None:
        self.session.history.push_edits(edits)
        self.session.status.show_status(f"Set the unit to {unit} on {format_count(len(edits), 'photo')}.")


def _format_scale(scale: Scale | None, ruler: RulerRecord | None, is_video: bool) -> str:
    if scale is None:
        return "No scale: this photo's sizes are in pixels."
    source = _SOURCE_DESCRIPTIONS.get(scale.source or ScaleSource.PHOTO, "set for this photo")
    if is_video and scale.source is ScaleSource.RULER:
        source = "measured on this video"
    elif ruler and ruler.is_automatic and scale.source is ScaleSource.RULER:
        source = "read automatically from this photo's ruler"
    return f"1 pixel = {scale.size:.5g} {scale.unit or 'unnamed units'} ({source})"
