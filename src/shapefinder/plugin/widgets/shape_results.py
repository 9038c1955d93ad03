"""The test results of a shape analysis, as text."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from shapefinder.plugin.widgets.controls import WrappingLabel, set_column_layout, with_tooltip

if TYPE_CHECKING:
    from shapefinder.analysis.shapes import ShapeAnalysis
    from shapefinder.analysis.statistics.anova import AnovaRow

_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_GROUPS = 8


class ShapeResults(QWidget):
    """The Procrustes ANOVA table, and the other main results."""

    def __init__(self) -> None:
        super().__init__()
        self.anova_label = with_tooltip(
            WrappingLabel(),
            "ANOVA by permutation, of shape and of centroid size. R² is the term's fraction of the "
            "variance. "
            f"Terms with p < {_SIGNIFICANCE_LEVEL} are bold.",
        )
        self.anova_label.setTextFormat(Qt.TextFormat.RichText)
        self.details_label = WrappingLabel()
        set_column_layout(self, self.anova_label, self.details_label)

    def show_analysis(self, analysis: "ShapeAnalysis") -> None:
        """Show the results of `analysis`."""
        rows = _format_anova("shape", analysis.anova) + _format_anova("size", analysis.size_anova)
        self.anova_label.show_text(rows and f"<table width='100%'>{rows}</table>")
        lines = analysis.describe_accuracy()
        if analysis.size_anova and analysis.groups and len(analysis.groups.levels) <= _MAX_LISTED_GROUPS:
            sizes = (
                f"{group['name']}: {group['mean_centroid_size']:.4g}" for group in analysis.encode_groups()
            )
            lines.insert(0, f"Mean centroid size in {analysis.unit_label}. {'; '.join(sizes)}")
        self.details_label.show_text("\n".join(lines))


def _format_anova(response: str, anova: Sequence["AnovaRow"]) -> str:
    rows = "".join(
        _format_row(
            [row.term, f"{row.r_squared:.3f}", f"{row.f:.2f}", f"{row.p:.3g}"],
            is_bold=row.p < _SIGNIFICANCE_LEVEL,
        )
        for row in anova
        if row.f is not None and row.p is not None
    )
    return rows and _format_row([f"Effect on {response}", "R²", "F", "p"], is_bold=False) + rows


def _format_row(cells: list[str], is_bold: bool) -> str:
    term, *numbers = (f"<b>{escape(cell)}</b>" if is_bold else escape(cell) for cell in cells)
    number_cells = "".join(f"<td align='right'>{number}</td>" for number in numbers)
    return f"<tr><td>{term}</td>{number_cells}</tr>"
