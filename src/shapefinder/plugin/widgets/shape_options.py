"""The settings of a shape analysis, and the choice of its figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QFormLayout, QLineEdit, QSpinBox, QWidget
from superqt.utils import signals_blocked

from shapefinder.analysis.statistics.settings import (
    MAX_HARMONIC_COUNT,
    MAX_PERMUTATION_COUNT,
    ShapeSettings,
    parse_point_numbers,
)
from shapefinder.plugin.widgets.controls import (
    create_check_box,
    create_combo_box,
    create_labelled_row,
    set_column_layout,
    with_tooltip,
)

if TYPE_CHECKING:
    from shapefinder.analysis.shapes import ShapeAnalysis

_FIGURE_TITLES = {
    "pca": "Principal components",
    "cva": "Canonical variates",
    "allometry": "Shape against size",
    "wireframes": "Wireframes",
    "grids": "Deformation grids",
}


def set_variable_names(combo_box: QComboBox, names: Sequence[str]) -> None:
    """Offer `names` after an item for no variable, and keep the current choice if it is among them."""
    current = combo_box.currentData()
    if (
        list(names) == [combo_box.itemData(index) for index in range(1, combo_box.count())]
        and current is not None
    ):
        return
    combo_box.clear()
    for name in ("", *names):
        combo_box.addItem(name or "(none)", name)
    combo_box.setCurrentIndex(max(combo_box.findData(current), 0))


class FigureChooser(QWidget):
    """Chooses a figure and its axes. `changed` is emitted for the user's choices only."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._component_counts: dict[str, int] = {}
        self.figure_list = create_combo_box("The figure above. Canonical variates need groups.")
        self.x_axis_list = create_combo_box("The component on the horizontal axis.")
        self.y_axis_list = create_combo_box("The component on the vertical axis.")
        self.figure_list.activated.connect(self._reset_axes)
        for combo_box in (self.figure_list, self.x_axis_list, self.y_axis_list):
            combo_box.activated.connect(self.changed)
        self._axes_row = create_labelled_row({"x": self.x_axis_list, "y": self.y_axis_list})
        set_column_layout(self, create_labelled_row({"Figure": self.figure_list}), self._axes_row)

    @property
    def figure_name(self) -> str:
        """One of `FIGURE_NAMES`."""
        return str(self.figure_list.currentData())

    @property
    def components(self) -> tuple[int, int]:
        """The indices of the components on the horizontal and vertical axes."""
        return self.x_axis_list.currentIndex(), self.y_axis_list.currentIndex()

    def show_analysis(self, analysis: "ShapeAnalysis") -> None:
        """Offer the figures of `analysis`, and keep the choices that still apply."""
        from shapefinder.analysis.figures.export import list_figure_names

        name, components, cva = self.figure_name, self.components, analysis.canonical_variates
        self._component_counts = {"pca": analysis.scores.shape[1], "cva": cva.scores.shape[1] if cva else 0}
        self.figure_list.clear()
        for available_name in list_figure_names(analysis):
            self.figure_list.addItem(_FIGURE_TITLES[available_name], available_name)
        self.figure_list.setCurrentIndex(max(self.figure_list.findData(name), 0))
        self._reset_axes()
        if name == self.figure_name and min(components) >= 0 and max(components) < self.x_axis_list.count():
            self.x_axis_list.setCurrentIndex(components[0])
            self.y_axis_list.setCurrentIndex(components[1])

    def reset_choices(self) -> None:
        """Make the next analysis start with its first figure."""
        self.figure_list.clear()

    def _reset_axes(self) -> None:
        count = self._component_counts.get(self.figure_name, 0)
        prefix = "CV" if self.figure_name == "cva" else "PC"
        for index, axis_list in enumerate((self.x_axis_list, self.y_axis_list)):
            axis_list.clear()
            axis_list.addItems([f"{prefix}{number}" for number in range(1, count + 1)])
            axis_list.setCurrentIndex(index)
        self._axes_row.setVisible(count > 1)


class ShapeOptions(QWidget):
    """Edits a `ShapeSettings`. `changed` is emitted when the user has finished an edit."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.formula_edit = with_tooltip(
            QLineEdit(), "The terms of the Procrustes ANOVA, in R's notation. By default, the groups."
        )
        self.formula_edit.setPlaceholderText("log_size + population * sex")
        self.landmarks_edit = with_tooltip(
            QLineEdit(), "Analyse only these points. Semilandmarks are numbered after the landmarks."
        )
        self.landmarks_edit.setPlaceholderText("all, or as in 1-5,8")
        self.harmonics_spin_box = with_tooltip(
            QSpinBox(), "Analyse the outlines as this many elliptic Fourier harmonics, instead of points."
        )
        self.harmonics_spin_box.setRange(0, MAX_HARMONIC_COUNT)
        self.harmonics_spin_box.setSpecialValueText("off")
        self.permutations_spin_box = with_tooltip(QSpinBox(), "The number of permutations of each test.")
        self.permutations_spin_box.setRange(1, MAX_PERMUTATION_COUNT)
        self.individual_list = create_combo_box(
            "An attribute whose equal values mark repeats of one individual. They give the repeatability."
        )
        self.slide_check_box = create_check_box(
            "Slide semilandmarks", "Slide the points of curves to minimise bending energy."
        )
        self.size_check_box = create_check_box(
            "Correct for size", "Test size first, and plot shapes without their common allometry."
        )
        self.arching_check_box = create_check_box(
            "Remove body arching", "Project out the bending of preserved fish."
        )
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow("Formula", self.formula_edit)
        layout.addRow("Landmarks", self.landmarks_edit)
        layout.addRow("Outline harmonics", self.harmonics_spin_box)
        layout.addRow("Permutations", self.permutations_spin_box)
        layout.addRow("Repeats of", self.individual_list)
        self._check_boxes = (self.slide_check_box, self.size_check_box, self.arching_check_box)
        self.reset_values()
        for check_box in self._check_boxes:
            layout.addRow(check_box)
            check_box.clicked.connect(self.changed)
        for line_edit in (self.formula_edit, self.landmarks_edit):
            line_edit.editingFinished.connect(self.changed)
        for spin_box in (self.harmonics_spin_box, self.permutations_spin_box):
            spin_box.setKeyboardTracking(False)
            spin_box.valueChanged.connect(self.changed)
        self.individual_list.activated.connect(self.changed)

    def reset_values(self) -> None:
        """Restore the defaults."""
        with signals_blocked(self):
            self.formula_edit.clear()
            self.landmarks_edit.clear()
            self.harmonics_spin_box.setValue(ShapeSettings.harmonics)
            self.permutations_spin_box.setValue(ShapeSettings.permutations)
            set_variable_names(self.individual_list, ())
            for check_box in self._check_boxes:
                check_box.setChecked(False)

    def build_settings(self, group_by: Sequence[str]) -> ShapeSettings:
        """Return the settings, or raise `ShapefinderError` if a value is invalid."""
        landmarks = self.landmarks_edit.text().strip()
        return ShapeSettings(
            group_by=tuple(group_by),
            formula=self.formula_edit.text().strip(),
            landmarks=parse_point_numbers(landmarks) if landmarks else (),
            harmonics=self.harmonics_spin_box.value(),
            permutations=self.permutations_spin_box.value(),
            individual=self.individual_list.currentData(),
            slide=self.slide_check_box.isChecked(),
            correct_size=self.size_check_box.isChecked(),
            remove_arching=self.arching_check_box.isChecked(),
        )
