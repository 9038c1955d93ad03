"""A dialog of aligned thumbnails, in which many detections are accepted at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QPointF, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPixmap, QPolygonF
from qtpy.QtWidgets import QDialog, QListWidget, QListWidgetItem, QWidget

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Detection, drop_missing_points
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count
from shapefinder.plugin.colours import MAGENTA, RED
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import (
    PANEL_MARGIN,
    Button,
    WrappingLabel,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.review_table import SpecimenRows
from shapefinder.project.frames import RecordEdit, edit_record
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status
from shapefinder.project.store import Project

if TYPE_CHECKING:
    from shapefinder.workflows.review import Thumbnail

_COLUMN_COUNT, _ROW_COUNT = 4, 4
_THUMBNAIL_ROWS, _THUMBNAIL_COLUMNS = 144, 240
_CELL_SIZE = QSize(_THUMBNAIL_COLUMNS + 30, _THUMBNAIL_ROWS + 28)
_DIALOG_PADDING = QSize(44, 90)
_POINT_RADIUS = 2.5

_Candidate = tuple[FrameSource, SpecimenRecord]


def open_contact_sheet(parent: QWidget, session: Session, rows: SpecimenRows) -> None:
    """Render the most certain unreviewed detections in the background, then show them in a dialog."""
    candidates = [(row.frame, row.entry) for row in reversed(rows.rows[: rows.queue_length]) if row.entry]
    page, project = candidates[: _COLUMN_COUNT * _ROW_COUNT], session.navigation.project

    def show_dialog(thumbnails: Sequence["Thumbnail"]) -> None:
        if project is session.navigation.project:
            ContactSheet(parent, session, page, thumbnails, len(candidates)).open()

    session.task.start("Drawing the contact sheet", _render_steps(page), show_dialog)


class ContactSheet(QDialog):
    """A click on a thumbnail toggles whether it is accepted. Doubtful detections start unticked.

    Parameters
    ----------
    parent : QWidget
    session : Session
    candidates : sequence of (FrameSource, SpecimenRecord)
        Unreviewed detections.
    thumbnails : sequence of Thumbnail
        One for each candidate.
    unreviewed_count : int
        The number of unreviewed detections in all open frames.
    """

    def __init__(
        self,
        parent: QWidget,
        session: Session,
        candidates: Sequence[_Candidate],
        thumbnails: Sequence["Thumbnail"],
        unreviewed_count: int,
    ) -> None:
        super().__init__(parent)
        self._session, self._candidates = session, candidates
        self.setWindowTitle("Contact sheet")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.thumbnail_list = with_tooltip(QListWidget(), "Click a thumbnail to tick or untick it.")
        self.thumbnail_list.setViewMode(QListWidget.ViewMode.IconMode)
        self.thumbnail_list.setMovement(QListWidget.Movement.Static)
        self.thumbnail_list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.thumbnail_list.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.thumbnail_list.setIconSize(QSize(_THUMBNAIL_COLUMNS, _THUMBNAIL_ROWS))
        self.thumbnail_list.setGridSize(_CELL_SIZE)
        self._items = [
            _create_item(candidate, thumbnail)
            for candidate, thumbnail in zip(candidates, thumbnails, strict=True)
        ]
        for item in self._items:
            self.thumbnail_list.addItem(item)
        self.thumbnail_list.itemClicked.connect(self._toggle_item)
        self.accept_button = Button(
            session,
            "",
            "Accept the ticked detections, as one undo step.",
            self._accept_ticked,
            is_primary=True,
        )
        close_button = Button(session, "Close", "Accept none.", self.reject)
        label = WrappingLabel(
            f"The {len(candidates)} most certain of {unreviewed_count} unreviewed. "
            "Untick any that is wrong: it stays unreviewed."
        )
        buttons = create_row(self.accept_button, close_button, stretch_index=0)
        set_column_layout(self, label, self.thumbnail_list, buttons, margin=PANEL_MARGIN)
        row_count = -(-len(candidates) // _COLUMN_COUNT)
        self.resize(
            QSize(_CELL_SIZE.width() * _COLUMN_COUNT, _CELL_SIZE.height() * row_count) + _DIALOG_PADDING
        )
        self._update_accept_button()

    def _list_ticked(self) -> list[_Candidate]:
        return [
            candidate
            for candidate, item in zip(self._candidates, self._items, strict=True)
            if item.checkState() == Qt.CheckState.Checked
        ]

    def _toggle_item(self, item: QListWidgetItem) -> None:
        is_checked = item.checkState() == Qt.CheckState.Checked
        item.setCheckState(Qt.CheckState.Unchecked if is_checked else Qt.CheckState.Checked)
        self._update_accept_button()

    def _update_accept_button(self) -> None:
        count = len(self._list_ticked())
        self.accept_button.setText(f"Accept {format_count(count, 'detection')}")
        self.accept_button.set_disabled_reason("" if count else "Tick a thumbnail first.")

    def _accept_ticked(self) -> None:
        session, project = self._session, self._session.navigation.project
        assert project is not None
        session.status.clear()
        session.task.start(
            "Accepting", _accept_steps(project, self._list_ticked()), session.history.push_edits
        )
        self.accept()


def _accept_steps(project: Project, candidates: Sequence[_Candidate]) -> Steps[list[RecordEdit]]:
    # The only step, so that cancelling never leaves some of them accepted.
    yield Progress("Saving", 0)
    edits = (
        RecordEdit(frame, *edit_record(project, frame, partial(_accept_entry, displayed=entry)))
        for frame, entry in candidates
    )
    return [edit for edit in edits if edit.after is not edit.before]


def _accept_entry(record: ImageRecord, displayed: SpecimenRecord) -> ImageRecord:
    """Accept the entry `displayed`, unless another window has reviewed or replaced it meanwhile."""
    entry = record.get_entry(displayed.key)
    if entry is None or entry.status is not Status.PREDICTED:
        return record
    if not np.allclose(entry.specimen.bounds, displayed.specimen.bounds):
        return record
    return record.with_entry(replace(entry, status=Status.ACCEPTED))


def _render_steps(candidates: Sequence[_Candidate]) -> Steps[list["Thumbnail"]]:
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.review import compute_thumbnail_template, render_thumbnail

    template = compute_thumbnail_template([entry.specimen for _, entry in candidates])
    shape = _THUMBNAIL_ROWS, _THUMBNAIL_COLUMNS
    thumbnails: dict[int, Thumbnail] = {}
    for frame in dict.fromkeys(frame for frame, _ in candidates):
        pixels = frame.load()
        for index, (entry_frame, entry) in enumerate(candidates):
            if entry_frame is frame:
                thumbnails[index] = render_thumbnail(pixels, entry.specimen, template, shape)
        yield Progress("Reading the photos", len(thumbnails) / len(candidates))
    return [thumbnails[index] for index in range(len(candidates))]


def _create_item(candidate: _Candidate, thumbnail: "Thumbnail") -> QListWidgetItem:
    frame, entry = candidate
    item = QListWidgetItem(QIcon(_draw_thumbnail(thumbnail)), frame.label)
    # Without ItemIsUserCheckable, a click on the box toggles it once, like a click on the thumbnail.
    item.setFlags(Qt.ItemFlag.ItemIsEnabled)
    is_doubtful = isinstance(entry.specimen, Detection) and entry.specimen.doubtful
    item.setCheckState(Qt.CheckState.Unchecked if is_doubtful else Qt.CheckState.Checked)
    if is_doubtful:
        item.setForeground(QColor(RED))
    return item


def _draw_thumbnail(thumbnail: "Thumbnail") -> QPixmap:
    rows, columns = thumbnail.pixels.shape[:2]
    content = thumbnail.pixels.tobytes()
    pixmap = QPixmap.fromImage(
        QImage(content, columns, rows, 3 * columns, QImage.Format.Format_RGB888).copy()
    )
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(0.5, 0.5)  # Qt's integer coordinates are pixel corners, not centres.
        if thumbnail.outline is not None:
            painter.setPen(QColor(MAGENTA))
            painter.drawPolygon(QPolygonF([QPointF(column, row) for row, column in thumbnail.outline]))
        painter.setPen(QColor("black"))
        painter.setBrush(QColor(MAGENTA))
        for row, column in () if thumbnail.landmarks is None else drop_missing_points(thumbnail.landmarks):
            painter.drawEllipse(QPointF(column, row), _POINT_RADIUS, _POINT_RADIUS)
    return pixmap
