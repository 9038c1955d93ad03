"""The dialog that takes attributes from file names, directory names and a table, with a live preview."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QLineEdit, QTableView, QWidget

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.attributes.name_parts import NamePart, build_name_pattern
from shapefinder.io.attributes.table import TABLE_SUFFIXES, read_attribute_table
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest
from shapefinder.plugin.widgets.controls import (
    BOLD_STYLE,
    WARNING_STYLE,
    Button,
    WrappingLabel,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.dialogs import ask_open_path, get_start_directory
from shapefinder.project.attributes import AttributeSources
from shapefinder.project.frames import list_scale_frames
from shapefinder.workflows.project_groups import (
    AttributePreview,
    PartPreview,
    build_preview_dataset,
    preview_attributes,
    preview_name_parts,
)

_DIALOG_SIZE = (640, 620)
_DIALOG_MARGIN = 10


class _PreviewModel(QAbstractTableModel):
    """A row for each specimen: its photo, and then its attributes."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._preview = AttributePreview(AttributeSources(), (), (), ())

    def set_preview(self, preview: AttributePreview) -> None:
        self.beginResetModel()
        self._preview = preview
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return len(self._preview.rows)

    def columnCount(self, parent: Any = None) -> int:
        return 1 + len(self._preview.columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        label, attributes = self._preview.rows[index.row()]
        return attributes.get(self._preview.columns[index.column() - 1], "") if index.column() else label

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        is_column = orientation == Qt.Orientation.Horizontal
        return ("Photo", *self._preview.columns)[section] if is_column else section + 1


class GroupEditor(QDialog):
    """Edits the attribute sources of the open project. The current photo's name is the example.

    Attributes
    ----------
    part_edits : dict of NamePart to QLineEdit
        The attribute name of each part of the example. It is filled once the names have been compared.
    """

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        project, frame, frames = (
            session.navigation.project,
            session.navigation.frame,
            session.navigation.frames,
        )
        assert project is not None and frame is not None
        self._session, self._project, self._sources = session, project, project.settings.attribute_sources
        self._example = Path(frame.name if frame.path else frame.label)
        self._paths = list(
            dict.fromkeys(frame.path or Path(frame.label) for frame in list_scale_frames(frames))
        )
        self._dataset: Dataset | None = None
        self._are_parts_edited = False
        self.setWindowTitle("Groups")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(*_DIALOG_SIZE)

        self.part_edits: dict[NamePart, QLineEdit] = {}
        parts_widget = QWidget()
        self._parts_layout = QGridLayout(parts_widget)
        self._parts_layout.setContentsMargins(0, 0, 0, 0)
        self._parts_layout.setColumnStretch(2, 1)
        self.pattern_edit = with_tooltip(
            QLineEdit(self._sources.name_pattern),
            "The names above fill this in. Edit it for other cases: {name} captures text, and * skips text.",
        )
        self.pattern_edit.textEdited.connect(self._on_pattern_edited)
        self.table_label = WrappingLabel()
        self.table_button = Button(
            session, "Choose…", "A CSV or Excel table with an id or image column.", self._choose_table
        )
        self.remove_table_button = Button(session, "Remove", "Use no table.", self._remove_table)
        self._preview_model = _PreviewModel(self)
        self.preview_table = with_tooltip(QTableView(), "The attributes that each specimen gets.")
        self.preview_table.setModel(self._preview_model)
        self.notes_label = WrappingLabel(style=WARNING_STYLE)
        self.ok_button = Button(session, "OK", "Save these sources in the project.", self._save_sources)
        cancel_button = Button(session, "Cancel", "Close without a change.", self.reject)
        for button in (self.table_button, self.remove_table_button, cancel_button):
            button.setAutoDefault(False)
        self.ok_button.setDefault(True)
        self.ok_button.set_disabled_reason("The photos' names are being compared.")
        set_column_layout(
            self,
            WrappingLabel("From file and directory names", BOLD_STYLE),
            WrappingLabel(f"Type a name, such as population or sex, beside the parts of {self._example}:"),
            parts_widget,
            create_row(QLabel("Pattern"), self.pattern_edit, stretch_index=1),
            WrappingLabel("From a table", BOLD_STYLE),
            create_row(self.table_label, self.table_button, self.remove_table_button, stretch_index=0),
            WrappingLabel("Preview", BOLD_STYLE),
            self.preview_table,
            self.notes_label,
            create_row(QWidget(), self.ok_button, cancel_button, stretch_index=0),
            margin=_DIALOG_MARGIN,
        )
        self._show_table_name()

        self._load_request, self._preview_request = LatestRequest(), LatestRequest()
        self._load_request.succeeded.connect(self._show_parts)
        self._preview_request.succeeded.connect(self._show_preview)
        for request in (self._load_request, self._preview_request):
            request.failed.connect(self._show_failure)
            self.finished.connect(request.cancel)
        build_dataset = partial(build_preview_dataset, project, frames, session.selection.min_score)
        preview_parts = partial(preview_name_parts, self._example, self._paths, self._sources.name_pattern)
        self._load_request.submit(lambda: (build_dataset(), preview_parts()))

    def _show_parts(self, loaded: tuple[Dataset, list[PartPreview]]) -> None:
        self._dataset, previews = loaded
        titles = ("Part", "Attribute name", "Values in all photos")
        for column, title in enumerate(titles if previews else ("No part differs between the photos.",)):
            self._parts_layout.addWidget(QLabel(title), 0, column)
        for row, preview in enumerate(previews, 1):
            part = preview.part
            line_edit = with_tooltip(QLineEdit(preview.field_name), "Leave it empty to ignore this part.")
            line_edit.textEdited.connect(self._on_part_edited)
            self.part_edits[part] = line_edit
            part_label = QLabel(f"{part.text}/" if part.kind == "directory" else part.text)
            part_label.setTextFormat(Qt.TextFormat.PlainText)
            part_label.setIndent(_DIALOG_MARGIN if part.kind == "run" else 0)
            for column, widget in enumerate((part_label, line_edit, WrappingLabel(preview.summary))):
                self._parts_layout.addWidget(widget, row, column)
        controls = [*self.part_edits.values(), self.pattern_edit, self.table_button, self.ok_button]
        for control, next_control in pairwise(controls):
            QWidget.setTabOrder(control, next_control)
        controls[0].show()  # The layout shows it later, and a hidden widget would lose the focus.
        controls[0].setFocus()
        self._request_preview()

    def _on_part_edited(self) -> None:
        self._are_parts_edited = True
        self._request_preview()

    def _on_pattern_edited(self, pattern: str) -> None:
        self._are_parts_edited = False
        self._sources = replace(self._sources, name_pattern=pattern.strip())
        for line_edit in self.part_edits.values():
            line_edit.clear()
        self._request_preview()

    def _choose_table(self) -> None:
        name_filter = f"Tables ({' '.join(f'*{suffix}' for suffix in TABLE_SUFFIXES)})"
        if path := ask_open_path(self, "Attributes", get_start_directory(self._session), name_filter):
            try:
                self._sources = replace(self._sources, table=read_attribute_table(path))
            except ShapefinderError as error:
                self.notes_label.show_text(str(error))
            else:
                self._request_preview()

    def _remove_table(self) -> None:
        self._sources = replace(self._sources, table=None)
        self._request_preview()

    def _show_table_name(self) -> None:
        table = self._sources.table
        text = f"{table.source.name}: {', '.join(table.columns)}" if table else "No table."
        self.table_label.show_text(text)
        self.remove_table_button.set_disabled_reason("" if table else "There is no table.")

    def _request_preview(self) -> None:
        self._show_table_name()
        dataset, sources, example, paths = self._dataset, self._sources, self._example, self._paths
        if dataset is None:
            return
        names = {part: name for part, edit in self.part_edits.items() if (name := edit.text().strip())}
        are_parts_edited = self._are_parts_edited

        def compute_preview() -> AttributePreview:
            pattern = build_name_pattern(example, names, paths) if are_parts_edited else sources.name_pattern
            return preview_attributes(dataset, replace(sources, name_pattern=pattern))

        self.ok_button.set_disabled_reason("The preview is being updated.")
        self._preview_request.submit(compute_preview)

    def _show_preview(self, preview: AttributePreview) -> None:
        self._sources = preview.sources
        if self._are_parts_edited:
            self.pattern_edit.setText(preview.sources.name_pattern)
        self._preview_model.set_preview(preview)
        self.preview_table.resizeColumnsToContents()
        self.notes_label.show_text("\n".join(preview.notes))
        self.ok_button.set_disabled_reason("")

    def _show_failure(self, error: BaseException) -> None:
        self.notes_label.show_text(str(error))
        self.ok_button.set_disabled_reason(str(error))
        if not isinstance(error, ShapefinderError):
            raise error

    def _save_sources(self) -> None:
        if self._session.navigation.project is self._project:
            self._session.history.set_attribute_sources(self._sources)
        self.accept()
