"""The Annotate panel, in which the training specimens are annotated."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.plugin.canvas.edits import list_missing_curves
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.widgets.controls import (
    BOLD_STYLE,
    PANEL_MARGIN,
    Button,
    Panel,
    WrappingLabel,
    create_collapsible,
    create_row,
    set_column_layout,
)
from shapefinder.plugin.widgets.existing_annotations import ExistingAnnotations
from shapefinder.plugin.widgets.landmark_guide import LandmarkGuide
from shapefinder.plugin.widgets.proposal_controls import ProposalControls
from shapefinder.plugin.widgets.scale import ScaleControls
from shapefinder.plugin.widgets.scheme_editor import SchemeEditor
from shapefinder.plugin.widgets.specimen_details import SpecimenDetails
from shapefinder.plugin.widgets.undo_buttons import UndoButtons
from shapefinder.project.frames import find_least_annotated_frame


class _ToolText(NamedTuple):
    label: str
    usage: str


_TOOL_TEXTS = {
    Tool.LANDMARKS: _ToolText(
        "Landmarks", "Click to place, drag to move, right-click to delete. Scroll to zoom."
    ),
    Tool.SNAP: _ToolText(
        "Snap outline", "Click points on the edge, in order. Press Enter when the line fits."
    ),
    Tool.POLYGON: _ToolText("Polygon", "Click around the edge; double-click to end. Hold space to pan."),
    Tool.LASSO: _ToolText("Lasso", "Hold the button down and trace the edge. Hold space to pan."),
    Tool.BOX: _ToolText("Box", "Drag a tight box around the specimen. Hold space to pan."),
    Tool.EDIT_OUTLINE: _ToolText("Edit outline", "Click an outline, then drag its vertices or press Delete."),
    Tool.CURVE: _ToolText("Curve", "Click along the curve; double-click to end. Hold space to pan."),
}
_FIRST_ROW_TOOL_COUNT = 3


class AnnotatePanel(Panel):
    """The annotation tools. The chosen tool is active only while the panel is visible."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._tools, self._placer = context.tools, context.tools.placer
        self._chosen_tool = Tool.LANDMARKS
        self.scheme_button = Button(
            session,
            "Define landmarks…",
            "The landmarks' number, names and order; curves; distances.",
            self._edit_scheme,
        )
        self.tool_buttons = {
            tool: Button(session, text.label, text.usage, partial(self._choose_tool, tool))
            for tool, text in _TOOL_TEXTS.items()
        }
        for button in self.tool_buttons.values():
            button.setCheckable(True)
        self.prompt_label = WrappingLabel(style=BOLD_STYLE, reserved_line_count=2)
        self.usage_label = WrappingLabel(reserved_line_count=2)
        self.landmark_guide = LandmarkGuide(session, self._placer)
        self.save_outline_button = Button(
            session,
            "Keep the outline",
            "Save it as shown.",
            self._tools.save_draft_outline,
            ("Return", "Enter"),
        )
        self.discard_outline_button = Button(
            session, "Start again", "Discard this outline.", self._tools.discard_draft, ("Esc",)
        )
        self.new_button = Button(
            session,
            "New specimen",
            "Start another specimen.",
            partial(session.selection.select_entry, None),
            ("W",),
        )
        self.delete_button = Button(session, "Delete", "Delete the selected specimen.", self._delete_specimen)
        self.done_button = Button(
            session,
            "Done, next photo (D)",
            "Every specimen in this photo is annotated.",
            self._finish_photo,
            ("D",),
            is_primary=True,
        )
        self.proposal_controls = ProposalControls(context)
        self.details = SpecimenDetails(session)
        self.scale = ScaleControls(context, self._restore_tool)
        self.existing = ExistingAnnotations(context)
        self.details_section = create_collapsible("This specimen", "Its name, tags and note.", self.details)
        self.scale_section = create_collapsible("Scale", "The physical length of a pixel.", self.scale)
        self.existing_section = create_collapsible(
            "Existing annotations", "Import your own layers, or a directory of files.", self.existing
        )
        self._snap_row = create_row(self.save_outline_button, self.discard_outline_button)
        tool_buttons = list(self.tool_buttons.values())
        set_column_layout(
            self,
            self.scheme_button,
            create_row(*tool_buttons[:_FIRST_ROW_TOOL_COUNT]),
            create_row(*tool_buttons[_FIRST_ROW_TOOL_COUNT:]),
            self.prompt_label,
            self.usage_label,
            self.landmark_guide,
            self._snap_row,
            self.proposal_controls,
            create_row(self.new_button, self.delete_button, UndoButtons(context)),
            self.done_button,
            self.details_section,
            self.scale_section,
            self.existing_section,
            margin=PANEL_MARGIN,
        ).addStretch(1)

    def showEvent(self, event: object) -> None:
        self._restore_tool()
        self.refresh()

    def hideEvent(self, event: object) -> None:
        with suppress(RuntimeError):  # At interpreter exit, Qt may delete the session first.
            self._tools.set_tool(Tool.REVIEW)

    def refresh(self) -> None:
        navigation, selection, current_tool = (
            self.session.navigation,
            self.session.selection,
            self._tools.tool,
        )
        landmark_count, no_frame = navigation.landmark_count, navigation.no_frame_reason
        no_scheme = no_frame or ("" if landmark_count else "Press Define landmarks first.")
        self.scheme_button.setText(
            f"Edit the {landmark_count} landmarks…" if landmark_count else "Define landmarks…"
        )
        self.scheme_button.set_disabled_reason(no_frame or self.session.task.busy_reason)
        for tool, button in self.tool_buttons.items():
            button.set_disabled_reason(no_scheme if tool is Tool.LANDMARKS else no_frame)
            button.setChecked(tool is current_tool and button.isEnabled())
        self.tool_buttons[Tool.CURVE].setVisible(bool(navigation.scheme.curves))
        self.prompt_label.show_text(no_frame or self._get_prompt())
        is_usable = current_tool in self.tool_buttons and self.tool_buttons[current_tool].isEnabled()
        self.usage_label.show_text(_TOOL_TEXTS[current_tool].usage if is_usable else "")
        self.landmark_guide.setVisible(is_usable and current_tool is Tool.LANDMARKS)
        self._snap_row.setVisible(current_tool is Tool.SNAP)
        self.save_outline_button.set_disabled_reason(
            "" if self._tools.has_draft_outline else "Click three or more points first."
        )
        self.new_button.set_disabled_reason(
            no_frame or ("" if selection.entry else "Your next click starts a new specimen.")
        )
        self.delete_button.set_disabled_reason(selection.no_entry_reason)
        is_video = navigation.timeline is not None and navigation.timeline.project_clip.is_video
        self.done_button.setText("Done, another frame (D)" if is_video else "Done, next photo (D)")
        self.done_button.set_disabled_reason(no_frame)

    def _get_prompt(self) -> str:
        scheme, entry = self.session.navigation.scheme, self.session.selection.entry
        tool, index = self._tools.tool, self._placer.next_landmark
        if tool is Tool.RULER:
            if self._tools.ruler_length > 0:
                return "Type their distance below. Then press Read it in all photos, or Set for this one."
            return "Click two marks on the ruler."
        if tool is Tool.CURVE and scheme.curves:
            missing_curves = list_missing_curves(entry, len(scheme.curves)) or [0]
            return f"Draw: {scheme.curves[missing_curves[0]].name}"
        if tool is not Tool.LANDMARKS:
            return ""
        if index is None:
            return "Define the landmarks that you will click, or choose an outline tool."
        name = "" if scheme.names[index] == str(index + 1) else f": {scheme.names[index]}"
        landmark = f"landmark {index + 1} of {len(scheme.names)}{name}"
        if entry and not entry.is_confirmed:
            return "Drag any misplaced point, or press A to accept this proposal."
        if entry and entry.specimen.landmarks is not None and not self._placer.active_entry:
            return f"Finished. Press D, or start another specimen at {landmark}"
        return f"Click {landmark}"

    def _choose_tool(self, tool: Tool) -> None:
        self._chosen_tool = tool
        self._tools.set_tool(tool)

    def _restore_tool(self) -> None:
        self._tools.set_tool(self._chosen_tool)

    def _edit_scheme(self) -> None:
        project = self.session.navigation.project
        assert project is not None
        SchemeEditor(self, self.session, project).open()

    def _delete_specimen(self) -> None:
        if key := self.session.selection.key:
            self.session.history.edit_record(lambda record: record.without_entry(key))

    def _finish_photo(self) -> None:
        navigation, selection, status = self.session.navigation, self.session.selection, self.session.status
        self._tools.save_draft_outline()
        if not selection.visible_entries and not navigation.record.complete:
            # Marking it by mistake would train on its specimens as background.
            raise ShapefinderError(
                "Nothing is annotated here. Press N to skip this photo, or tick Done if it has no specimen."
            )
        for entry in selection.visible_entries:
            if not entry.is_confirmed and not entry.specimen.ignored:
                selection.select_entry(entry.key)
                raise ShapefinderError("The selected specimen is unreviewed. Accept it (A), or press Delete.")
            if entry.is_unfinished:
                selection.select_entry(entry.key)
                number = entry.list_pending_landmarks(navigation.landmark_count)[0] + 1
                raise ShapefinderError(
                    f"The selected specimen lacks landmark {number}. Place it, skip it, or press Delete."
                )
        self.session.history.edit_record(lambda record: record.with_complete(True))
        if not navigation.record.complete:
            return
        specimen_count, was_last = len(selection.visible_entries), navigation.frame is navigation.frames[-1]
        location, project = navigation.timeline, navigation.project
        if project and location and location.project_clip.is_video:
            # Neighbouring frames are too alike to be worth annotating.
            frame = find_least_annotated_frame(project, location.project_clip)
            navigation.open_frame(navigation.get_frame(frame.key) if frame else navigation.frame)
            was_last = frame is None
        else:
            navigation.step(1)
        if specimen_count > 1:
            # The camera was on one of several specimens, and those of the next photo lie elsewhere.
            selection.request_zoom(None)
        if was_last:
            status.show_status("That was the last photo. Continue with Train.")
