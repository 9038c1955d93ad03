"""The dialog that defines a study's landmarks, bilateral pairs, curves and distances."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QDialog,
    QHeaderView,
    QLabel,
    QMessageBox,
    QSpinBox,
    QTableWidget,
    QTableWidgetItem,
    QTabWidget,
    QWidget,
)

from shapefinder.core.data.scheme import Curve, Distance, Scheme
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import (
    WARNING_STYLE,
    Button,
    WrappingLabel,
    create_column,
    create_row,
    set_column_layout,
    with_tooltip,
)
from shapefinder.plugin.widgets.dialogs import ask_open_path, ask_save_path
from shapefinder.project.serialization import read_scheme, validate_scheme, write_scheme
from shapefinder.project.store import Project

_SAVED_INDEX_ROLE = Qt.ItemDataRole.UserRole
_MAX_POINT_COUNT = 1000
_DEFAULT_CURVE_POINT_COUNT = 10
_DIALOG_SIZE, _DIALOG_MARGIN = (560, 620), 10
_ENDPOINT_COLUMNS = {"From": "The number of the first landmark.", "To": "The number of the last landmark."}


class SchemeRow(NamedTuple):
    """The text `cells` of a table row. `saved_index` is its index in the saved scheme; None for a new row."""

    cells: Sequence[str]
    saved_index: int | None = None


class _SchemeTable(QTableWidget):
    """An editable table of `SchemeRow`s. `column_tooltips` maps each column's title to its tooltip."""

    def __init__(self, column_tooltips: dict[str, str]) -> None:
        super().__init__(0, len(column_tooltips))
        self.setToolTip("Double-click a cell to edit it.")
        for column, (title, tooltip) in enumerate(column_tooltips.items()):
            header_item = QTableWidgetItem(title)
            header_item.setToolTip(tooltip)
            self.setHorizontalHeaderItem(column, header_item)
        header = self.horizontalHeader()
        assert header is not None
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)

    def get_rows(self) -> list[SchemeRow]:
        rows = []
        for row in range(self.rowCount()):
            items = [item for column in range(self.columnCount()) if (item := self.item(row, column))]
            rows.append(SchemeRow([item.text().strip() for item in items], items[0].data(_SAVED_INDEX_ROLE)))
        return rows

    def set_rows(self, rows: Sequence[SchemeRow]) -> None:
        self.setRowCount(len(rows))
        for row, (cells, saved_index) in enumerate(rows):
            for column, text in enumerate(cells):
                item = QTableWidgetItem(text)
                item.setData(_SAVED_INDEX_ROLE, saved_index)
                self.setItem(row, column, item)

    def append_row(self, noun: str, default_cells: Sequence[str]) -> None:
        self.set_rows([*self.get_rows(), SchemeRow((f"{noun} {self.rowCount() + 1}", *default_cells))])

    def remove_current_row(self) -> None:
        self.removeRow(self.currentRow())


class SchemeEditor(QDialog):
    """Edits the scheme of `project`. On saving, every specimen's points follow their landmarks' new order."""

    def __init__(self, parent: QWidget, session: Session, project: Project) -> None:
        super().__init__(parent)
        self._session, self._project = session, project
        self.setWindowTitle("Landmarks")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(*_DIALOG_SIZE)
        self.landmark_table = _SchemeTable(
            {
                "Name": "The landmark's name in exports.",
                "Outline position": "1, 2, 3… in order around the body. Empty for an interior landmark.",
                "Right partner": "For a left-side landmark of a bilateral animal: its partner's number.",
            }
        )
        self.curve_table = _SchemeTable(
            {"Name": "The curve's name.", **_ENDPOINT_COLUMNS, "Points": "Evenly spaced, endpoints included."}
        )
        self.distance_table = _SchemeTable(
            {"Name": "The column's name in exported tables.", **_ENDPOINT_COLUMNS}
        )
        self.count_spin_box = with_tooltip(
            QSpinBox(), "The number of landmarks on each specimen. 0 for outlines or boxes only."
        )
        self.count_spin_box.setRange(0, _MAX_POINT_COUNT)
        self.count_spin_box.setKeyboardTracking(False)
        self.count_spin_box.valueChanged.connect(self._set_landmark_count)
        self.error_label = WrappingLabel(style=WARNING_STYLE)

        create_button = self._create_button
        self.fish_button = create_button(
            "Use the 25-point fish outline", "The built-in scheme.", self._use_fish_scheme
        )
        self.up_button = create_button(
            "Move up", "Click the selected landmark earlier.", partial(self._move_landmark, -1)
        )
        self.down_button = create_button(
            "Move down", "Click the selected landmark later.", partial(self._move_landmark, 1)
        )
        self.remove_button = create_button("Remove", "Remove the selected landmark.", self._remove_landmark)
        self.load_button = create_button("Load…", "Use a scheme that was saved to a file.", self._load_file)
        self.save_button = create_button(
            "Save to file…", "Keep this scheme for other projects.", self._save_file
        )
        self.ok_button = create_button(
            "OK", "Use this scheme in the project.", self._apply_scheme, is_primary=True
        )
        cancel_button = create_button("Cancel", "Close without a change.", self.reject)

        self.tabs = QTabWidget()
        order_buttons = create_row(self.up_button, self.down_button, self.remove_button)
        self.tabs.addTab(create_column(self.landmark_table, order_buttons), "Landmarks")
        curve_description = "A section of the boundary, measured as evenly spaced semilandmarks."
        self._add_tab(self.curve_table, "curve", curve_description, ("", "", str(_DEFAULT_CURVE_POINT_COUNT)))
        self._add_tab(
            self.distance_table, "distance", "A straight measurement between two landmarks.", ("1", "2")
        )
        set_column_layout(
            self,
            create_row(
                QLabel("Landmarks on each specimen"),
                self.count_spin_box,
                QWidget(),
                self.fish_button,
                stretch_index=2,
            ),
            self.tabs,
            self.error_label,
            create_row(
                self.load_button, self.save_button, QWidget(), cancel_button, self.ok_button, stretch_index=2
            ),
            margin=_DIALOG_MARGIN,
        )
        self._show_scheme(project.scheme)

    def build_scheme(self) -> Scheme:
        """Return the scheme that the tables describe. Raises ShapefinderError if it is invalid."""
        landmarks = [row.cells for row in self.landmark_table.get_rows()]

        def parse_index(text: str) -> int:
            return _parse_integer(text, "landmark number", 1, len(landmarks)) - 1

        outline_order = sorted(
            (_parse_integer(position, "outline position", 0, _MAX_POINT_COUNT), index)
            for index, (_, position, _) in enumerate(landmarks)
            if position
        )
        curves = tuple(
            Curve(
                name,
                _parse_integer(point_count, "curve's point count", 2, _MAX_POINT_COUNT),
                parse_index(start) if start else None,
                parse_index(end) if end else None,
            )
            for (name, start, end, point_count), _ in self.curve_table.get_rows()
        )
        distances = tuple(
            Distance(name, parse_index(start), parse_index(end))
            for (name, start, end), _ in self.distance_table.get_rows()
        )
        names = tuple(name for name, _, _ in landmarks)
        pairs = tuple(
            (index, parse_index(partner)) for index, (*_, partner) in enumerate(landmarks) if partner
        )
        return validate_scheme(
            Scheme(names, tuple(index for _, index in outline_order), pairs, curves, distances)
        )

    def _create_button(
        self, text: str, tooltip: str, action: Callable[[], object], is_primary: bool = False
    ) -> Button:
        button = Button(
            self._session, text, tooltip, partial(self._run_action, action), is_primary=is_primary
        )
        button.setAutoDefault(False)
        return button

    def _run_action(self, action: Callable[[], object]) -> None:
        self.error_label.show_text("")
        try:
            action()
        except ShapefinderError as error:
            self.error_label.show_text(str(error))

    def _add_tab(
        self, table: _SchemeTable, noun: str, description: str, default_cells: Sequence[str]
    ) -> None:
        buttons = create_row(
            self._create_button(f"Add a {noun}", description, partial(table.append_row, noun, default_cells)),
            self._create_button("Remove", f"Remove the selected {noun}.", table.remove_current_row),
        )
        self.tabs.addTab(create_column(WrappingLabel(description), table, buttons), f"{noun.title()}s")

    def _show_scheme(self, scheme: Scheme) -> None:
        saved, partners = self._project.scheme, dict(scheme.pairs)
        positions = {index: position for position, index in enumerate(scheme.outline)}
        self.landmark_table.set_rows(
            [
                SchemeRow(
                    (name, _format_index(positions.get(index)), _format_index(partners.get(index))),
                    _find_saved_index(index, scheme.names, saved.names),
                )
                for index, name in enumerate(scheme.names)
            ]
        )
        self.curve_table.set_rows(
            [
                SchemeRow(
                    (curve.name, _format_index(curve.start), _format_index(curve.end), str(curve.n_points)),
                    index if index < len(saved.curves) else None,
                )
                for index, curve in enumerate(scheme.curves)
            ]
        )
        self.distance_table.set_rows(
            [
                SchemeRow((distance.name, _format_index(distance.start), _format_index(distance.end)))
                for distance in scheme.distances
            ]
        )
        self.count_spin_box.setValue(len(scheme.names))

    def _set_landmark_count(self, count: int) -> None:
        rows = self.landmark_table.get_rows()
        if count < len(rows):
            self._reorder_landmarks(list(range(count)))
            return
        used_names = {row.cells[0] for row in rows}
        used_indices = {row.saved_index for row in rows}
        for index in range(len(rows), count):
            name = next(
                name for name in map(str, range(index + 1, index + count + 2)) if name not in used_names
            )
            used_names.add(name)
            # Lowering the count and raising it again restores a landmark's points.
            is_saved = index < len(self._project.scheme.names) and index not in used_indices
            rows.append(SchemeRow((name, "", ""), index if is_saved else None))
        self.landmark_table.set_rows(rows)

    def _reorder_landmarks(self, order: list[int]) -> None:
        """Keep only the landmark rows in `order`, and renumber every reference to them."""
        new_numbers = {str(old + 1): str(new + 1) for new, old in enumerate(order)}

        def renumber(row: SchemeRow, columns: tuple[int, ...]) -> SchemeRow:
            cells = [
                new_numbers.get(text, "") if column in columns else text
                for column, text in enumerate(row.cells)
            ]
            return row._replace(cells=cells)

        landmarks = self.landmark_table.get_rows()
        self.landmark_table.set_rows([renumber(landmarks[index], (2,)) for index in order])
        self.curve_table.set_rows([renumber(row, (1, 2)) for row in self.curve_table.get_rows()])
        distances = [renumber(row, (1, 2)) for row in self.distance_table.get_rows()]
        self.distance_table.set_rows([row for row in distances if all(row.cells[1:])])
        self.count_spin_box.setValue(len(order))

    def _move_landmark(self, offset: int) -> None:
        order, row = list(range(self.landmark_table.rowCount())), self.landmark_table.currentRow()
        if row in order and row + offset in order:
            order.insert(row + offset, order.pop(row))
            self._reorder_landmarks(order)
            self.landmark_table.setCurrentCell(row + offset, 0)

    def _remove_landmark(self) -> None:
        table = self.landmark_table
        self._reorder_landmarks([row for row in range(table.rowCount()) if row != table.currentRow()])

    def _use_fish_scheme(self) -> None:
        from shapefinder.sample.fish import FISH_SCHEME

        self._show_scheme(FISH_SCHEME)

    def _load_file(self) -> None:
        if path := ask_open_path(self, "Landmark scheme", Path.home(), "Schemes (*.json)"):
            self._show_scheme(read_scheme(path))

    def _save_file(self) -> None:
        scheme = self.build_scheme()
        if path := ask_save_path(self, "Landmark scheme", Path.home() / "scheme.json"):
            write_scheme(path, scheme)

    def _apply_scheme(self) -> None:
        scheme, project = self.build_scheme(), self._project
        landmark_indices, curve_indices = (
            [row.saved_index for row in table.get_rows()] for table in (self.landmark_table, self.curve_table)
        )
        removed = [name for index, name in enumerate(project.scheme.names) if index not in landmark_indices]
        removed += [
            curve.name for index, curve in enumerate(project.scheme.curves) if index not in curve_indices
        ]
        if removed and any(
            entry.is_confirmed for record in project.list_records() for entry in record.entries
        ):
            question = f"Remove {', '.join(removed)} from every specimen? This cannot be undone."
            if QMessageBox.question(self, "Landmarks", question) != QMessageBox.StandardButton.Yes:
                return
        project.set_scheme(scheme, landmark_indices, curve_indices)
        self._session.reload_project()
        self.accept()


def _find_saved_index(index: int, names: Sequence[str], saved_names: Sequence[str]) -> int | None:
    """Return the saved landmark whose points landmark `index` inherits: by name, or else by position."""
    if names[index] in saved_names:
        return saved_names.index(names[index])
    return index if index < len(saved_names) and saved_names[index] not in names else None


def _format_index(index: int | None) -> str:
    return "" if index is None else str(index + 1)


def _parse_integer(text: str, description: str, minimum: int, maximum: int) -> int:
    if not text.isdecimal() or not minimum <= int(text) <= maximum:
        raise ShapefinderError(
            f"The {description} is {text!r}; expected an integer from {minimum} to {maximum}."
        )
    return int(text)
