"""The table of specimens, least certain first, and the controls that accept, correct or reject detections."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QModelIndex

from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.plugin.context import ViewerContext
from shapefinder.plugin.widgets.contact_sheet import open_contact_sheet
from shapefinder.plugin.widgets.controls import (
    Button,
    Panel,
    WrappingLabel,
    create_check_box,
    create_row,
    set_column_layout,
)
from shapefinder.plugin.widgets.review_table import (
    ClipRow,
    ReviewRow,
    ReviewTable,
    SpecimenRows,
    TableRow,
    create_row_cache,
    list_clip_rows,
)
from shapefinder.plugin.widgets.track_controls import TrackControls
from shapefinder.plugin.widgets.undo_buttons import UndoButtons
from shapefinder.project.clips import MAX_QUEUE_LENGTH
from shapefinder.project.records import SpecimenRecord, Status

_MIN_ZOOM_RADIUS, _MAX_ZOOM_RADIUS = 0.2, 0.75
"""Half the side of the region that Correct zooms to, as a fraction of the specimen's size."""
_ZOOM_RADIUS_PER_ERROR = 4
"""The radius grows by this multiple of the landmark's expected error, to include its true position."""
_LINK_ZOOM_RADIUS = 1.5
"""Half the side of the region that shows a doubtful link and the neighbours, in lengths of the animal."""
_LINK_RADIUS_FRAMES = 30


class ReviewPanel(Panel):
    """A click on a row shows its specimen, and a click on a specimen selects its row."""

    def __init__(self, context: ViewerContext) -> None:
        super().__init__(session := context.session)
        self._tools = context.tools
        self._row_cache = create_row_cache(session)
        self._correction_tool: Tool | None = None
        self._last_visited: TableRow | None = None
        # The entry that Correct last zoomed to, and the rank of that landmark by uncertainty.
        self._zoomed_key, self._zoomed_rank = "", 0
        self.table = ReviewTable()
        self.table.clicked.connect(self._on_row_clicked)
        self.summary_label = WrappingLabel(reserved_line_count=2)
        self.track_controls = TrackControls(session)
        self.accept_button = Button(
            session,
            "Accept (A)",
            "Keep it, train on it, and go to the next. On a photo with no detection: it has no specimen. "
            "On a doubtful link: it is the same animal.",
            self._accept,
            ("A",),
        )
        self.correct_button = Button(
            session,
            "Correct (C)",
            "Zoom to its most uncertain landmark, and again for the next; or edit its outline.",
            self._start_correction,
            ("C",),
        )
        self.reject_button = Button(
            session,
            "Reject (R)",
            "A false detection. The model is trained to avoid it.",
            partial(self._set_status, Status.REJECTED),
            ("R",),
        )
        self.exclude_button = Button(
            session,
            "Exclude (X)",
            "A real but unusable specimen. It is not exported, and is neither an example nor background.",
            self._exclude,
            ("X",),
        )
        self.next_button = Button(
            session, "Least certain (Q)", "Go to the next one to review.", self._go_to_next, ("Q",)
        )
        refitter = context.tools.refitter
        self.flip_button = Button(
            session,
            "Flip (F)",
            "Replace all its points with the best fit that faces the other way.",
            partial(refitter.replace_fit, is_flipped=True),
            ("F",),
        )
        self.place_again_button = Button(
            session,
            "Place all again",
            "Replace all its points with a new fit in the same region.",
            partial(refitter.replace_fit, is_flipped=False),
        )
        self.add_missed_button = Button(
            session,
            "Add missed (M)",
            "Then click a specimen that has no detection, to detect it there.",
            self._toggle_detect_tool,
            ("M",),
        )
        self.add_missed_button.setCheckable(True)
        self.contact_sheet_button = Button(
            session,
            "Contact sheet…",
            "See the unreviewed detections aligned side by side, and accept many at once.",
            lambda: open_contact_sheet(self, session, self._row_cache.get_result()),
        )
        self.refit_check_box = create_check_box(
            "Refit after a drag",
            "Moving a landmark refits the predicted ones. Points that you placed or moved stay.",
            refitter.set_enabled,
        )
        set_column_layout(
            self,
            self.summary_label,
            self.table,
            self.track_controls,
            create_row(self.accept_button, self.correct_button, self.reject_button, self.exclude_button),
            create_row(self.flip_button, self.place_again_button, self.add_missed_button),
            create_row(self.next_button, UndoButtons(context)),
            create_row(self.contact_sheet_button, self.refit_check_box),
        )

    def refresh(self) -> None:
        clip_rows, specimen_rows = list_clip_rows(self.session), self._row_cache.get_result()
        rows: list[TableRow] = [*clip_rows, *specimen_rows.rows]
        current = self._find_current_row(rows)
        self.table.set_rows(rows, current)
        self.summary_label.show_text(self._format_summary(clip_rows, specimen_rows))
        location, entry = self.session.navigation.timeline, self.session.selection.entry
        self.track_controls.setVisible(location is not None and location.project_clip.is_tracked)
        no_detection = (
            "" if entry and _is_reviewable(entry) else "Select a detection, in the table or on the photo."
        )
        is_interpolated = (
            "It is interpolated, and has no shape." if entry and entry.specimen.interpolated else ""
        )
        is_link = isinstance(current, ClipRow) and current.is_link
        is_empty_photo = isinstance(current, ReviewRow) and current.entry is None
        self.accept_button.setText("Confirm (A)" if is_link else "Accept (A)")
        self.accept_button.set_disabled_reason(
            "" if is_link or is_empty_photo else no_detection or is_interpolated
        )
        for button in (self.correct_button, self.reject_button, self.exclude_button):
            button.set_disabled_reason(no_detection)
        has_queue = bool(clip_rows or specimen_rows.queue_length)
        self.next_button.set_disabled_reason("" if has_queue else "Nothing is left to review.")
        busy_reason = self.session.task.busy_reason
        no_model = busy_reason or (
            "" if self.session.active_model.model else "Train a model first, or load one."
        )
        for button in (self.flip_button, self.place_again_button):
            button.set_disabled_reason(no_model or no_detection)
        self.add_missed_button.set_disabled_reason(no_model or self.session.navigation.no_frame_reason)
        self.add_missed_button.setChecked(self._tools.tool is Tool.DETECT)
        self.contact_sheet_button.set_disabled_reason(
            busy_reason or ("" if specimen_rows.unreviewed_count else "No detection is left to review.")
        )
        self.refit_check_box.setChecked(self._tools.refitter.is_enabled)

    def hideEvent(self, event: Any) -> None:
        with suppress(RuntimeError):  # At interpreter exit, Qt may delete the session first.
            self._stop_correction()

    def _list_queue(self) -> list[TableRow]:
        rows, queue_length, _ = self._row_cache.get_result()
        return [*list_clip_rows(self.session), *rows[:queue_length]]

    def _find_current_row(self, rows: Sequence[TableRow]) -> TableRow | None:
        """Return the row of the selection. A link stays current while the user steps around it."""
        link, location, entry = (
            self._last_visited,
            self.session.navigation.timeline,
            self.session.selection.entry,
        )
        if isinstance(link, ClipRow) and link.is_link and location and link in rows:
            is_near = abs(location.frame_index - link.position.frame) <= _LINK_RADIUS_FRAMES
            if (
                is_near
                and location.project_clip is link.clip
                and (not entry or entry.specimen.track == link.track)
            ):
                return link
        frame = self.session.navigation.frame
        return next((row for row in rows if row.frame is frame and self._is_selected(row)), None)

    def _is_selected(self, row: TableRow) -> bool:
        if isinstance(row, ClipRow):
            entry = row.find_entry(self.session)
            return entry is not None and entry is self.session.selection.entry
        return row.entry is None or row.entry.key == self.session.selection.key

    def _format_summary(self, clip_rows: list[ClipRow], specimen_rows: SpecimenRows) -> str:
        (rows, _, empty_count), unreviewed_count = specimen_rows, specimen_rows.unreviewed_count
        location = self.session.navigation.timeline
        if clip_rows or (location and location.project_clip.state.searched_count):
            link_count = sum(row.is_link for row in clip_rows)
            links, shapes = (
                ("at least " if count >= MAX_QUEUE_LENGTH else "") + format_count(count, noun)
                for count, noun in (
                    (link_count, "doubtful link"),
                    (len(clip_rows) - link_count + unreviewed_count, "shape"),
                )
            )
            return f"To review: {links} and {shapes}. Click an animal to select it."
        if not rows:
            return ""
        text = f"{unreviewed_count} of {format_count(len(rows) - empty_count, 'specimen')} to review."
        if empty_count:
            text += f" {format_count(empty_count, 'photo')} with no detection."
        return text + (" Drag any point to correct it." if self.session.navigation.landmark_count else "")

    def _on_row_clicked(self, index: QModelIndex) -> None:
        row = self.table.rows[index.row()]
        if isinstance(row, ClipRow):
            self._last_visited = row
        self._go_to_row(row)

    def _go_to_row(self, row: TableRow) -> None:
        if isinstance(row, ClipRow):
            self._go_to_clip_row(row)
            return
        self.session.selection.go_to_entry(row.frame.key, row.entry.key if row.entry else None)
        if row.entry is None:
            self.session.selection.request_zoom(None)
            text = "No detection here. Press A if the photo has no specimen; otherwise press M and click it."
            self.session.status.show_status(text)

    def _go_to_clip_row(self, row: ClipRow) -> None:
        session, position = self.session, row.position
        session.navigation.open_frame(row.frame)
        entry = row.find_entry(session)
        session.selection.select_entry(entry.key if entry else None)
        radius = position.size * (_LINK_ZOOM_RADIUS if row.is_link else 0.5)
        session.selection.request_zoom(
            (position.row - radius, position.column - radius, position.row + radius, position.column + radius)
        )
        if row.is_link:
            session.status.show_status(
                f"Is track {row.track} the same animal as before frame {position.frame}? Step with B and N. "
                "A confirms it; otherwise swap or split it in the first wrong frame."
            )

    def _accept(self) -> None:
        link = self._find_current_row(list_clip_rows(self.session))
        if isinstance(link, ClipRow) and link.is_link and (track := link.track) is not None:
            self.session.history.edit_tracks(lambda editor: editor.confirm_link(track, link.position.frame))
            self._go_to_next()
            return
        if self.session.selection.visible_entries:
            self._set_status(Status.ACCEPTED)
            return
        self.session.history.edit_record(lambda record: record.with_complete(True))
        if self.session.navigation.record.complete:
            self._go_to_next()

    def _set_status(self, status: Status) -> None:
        entry = self.session.selection.entry
        if entry is None or not _is_reviewable(entry):
            return
        self.session.history.edit_entry(entry.key, lambda stored: replace(stored, status=status))
        if (saved := self.session.navigation.record.get_entry(entry.key)) and saved.status is status:
            self._go_to_next()

    def _exclude(self) -> None:
        selection = self.session.selection
        self.session.history.edit_entry(selection.key, lambda entry: entry.with_fields(ignored=True))
        if selection.entry is not None and selection.entry.specimen.ignored:
            self._go_to_next()

    def _go_to_next(self) -> None:
        self.session.status.clear()
        self._stop_correction()
        queue = self._list_queue()
        if not queue:
            self.session.status.show_status("All are reviewed. Export them, or train again to include them.")
            return
        # From the row that this method last visited, go on to the next; from any other, start at the top.
        is_continuing = self._last_visited in queue and self._is_still_at(self._last_visited)
        index = (
            (queue.index(self._last_visited) + 1) % len(queue) if is_continuing and self._last_visited else 0
        )
        self._last_visited = queue[index]
        self._go_to_row(queue[index])

    def _is_still_at(self, row: TableRow) -> bool:
        return self._find_current_row([row]) is not None

    def _start_correction(self) -> None:
        entry, status = self.session.selection.entry, self.session.status
        if entry is None:
            return
        specimen, box = entry.specimen, entry.specimen.bounds
        if specimen.landmarks is None or not self.session.navigation.landmark_count:
            has_outline = specimen.outline is not None
            part, self._correction_tool = (
                ("outline", Tool.EDIT_OUTLINE) if has_outline else ("box", Tool.EDIT_BOX)
            )
            self._tools.set_tool(self._correction_tool)
            status.show_status(f"Click inside the {part}, then drag its vertices. A accepts.")
        elif (present := np.flatnonzero(np.isfinite(specimen.landmarks[:, 0]))).size:
            uncertainty = specimen.uncertainty if isinstance(specimen, Detection) else None
            ranked = (
                present if uncertainty is None else present[np.argsort(-uncertainty[present], kind="stable")]
            )
            self._zoomed_rank = self._zoomed_rank + 1 if self._zoomed_key == entry.key else 0
            self._zoomed_key, index = entry.key, ranked[self._zoomed_rank % len(ranked)]
            row, column = specimen.landmarks[index]
            radius = _compute_zoom_radius(entry, index) * max(box[2] - box[0], box[3] - box[1])
            box = (row - radius, column - radius, row + radius, column + radius)
            status.show_status(f"Check landmark {index + 1}. C goes to the next; A accepts.")
        self.session.selection.request_zoom(box)

    def _toggle_detect_tool(self) -> None:
        if self._tools.tool is Tool.DETECT:
            self._stop_correction()
            self.session.status.clear()
            return
        self._correction_tool = Tool.DETECT
        self._tools.set_tool(Tool.DETECT)
        self.session.status.show_status("Click the middle of the missed specimen.")

    def _stop_correction(self) -> None:
        if self._correction_tool is not None and self._tools.tool is self._correction_tool:
            self._tools.set_tool(Tool.REVIEW)
        self._correction_tool = None


def _compute_zoom_radius(entry: SpecimenRecord, index: int) -> float:
    """Return half the side of the region around landmark `index`, as a fraction of the specimen's size."""
    specimen, error = entry.specimen, 0.0
    if isinstance(specimen, Detection) and specimen.uncertainty is not None:
        error = float(np.nan_to_num(specimen.uncertainty[index])) / specimen.pose.size
    return min(_MIN_ZOOM_RADIUS + _ZOOM_RADIUS_PER_ERROR * error, _MAX_ZOOM_RADIUS)


def _is_reviewable(entry: SpecimenRecord) -> bool:
    """Return whether `entry` is a prediction, from a model or from an imported file."""
    return entry.status is not Status.DRAWN
