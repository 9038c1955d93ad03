"""The figures of a shape analysis, laid out for a narrow dock."""

import math
from typing import TYPE_CHECKING, Any

from matplotlib.lines import Line2D
from qtpy.QtCore import Signal

from shapefinder.plugin.widgets.plot import Plot

if TYPE_CHECKING:
    from shapefinder.analysis.figures.scatter import SpecimenPlot
    from shapefinder.analysis.shapes import ShapeAnalysis

# In widget pixels.
_AXES_HEIGHT, _LEGEND_ROW_HEIGHT = 265, 17
_GRID_ROW_HEIGHT, _GRID_LABEL_HEIGHT = 110, 70
_LEGEND_COLUMN_COUNT = 2
_SELECTION_MARKER_SIZE = 11


class ShapePlot(Plot):
    """One figure of an analysis. `specimen_clicked` is emitted with an index in the analysis's `ids`."""

    specimen_clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__("Click a point to see its specimen.", height=_AXES_HEIGHT)
        self.specimen_plot: SpecimenPlot | None = None
        self._selection_marker = Line2D([], [])
        self._selected_index: int | None = None
        self.canvas.mpl_connect("button_press_event", self._on_mouse_pressed)

    def show_figure(self, analysis: "ShapeAnalysis", name: str, components: tuple[int, int]) -> None:
        """Replace the figure. The arguments are those of `draw_figure`."""
        from shapefinder.analysis.figures.export import draw_figure
        from shapefinder.analysis.figures.mean_shapes import GRID_COLUMN_COUNT

        self.figure.clear()
        self.specimen_plot = draw_figure(self.figure, analysis, name, components)
        self._selected_index = None
        if self.specimen_plot is not None:
            (self._selection_marker,) = self.axes.plot(
                [], [], "o", markersize=_SELECTION_MARKER_SIZE, fillstyle="none", zorder=4
            )
        if name == "grids":
            row_count = math.ceil(len(self.figure.axes) / GRID_COLUMN_COUNT)
            self.setFixedHeight(_GRID_LABEL_HEIGHT + row_count * _GRID_ROW_HEIGHT)
        else:
            self.setFixedHeight(_AXES_HEIGHT + self._move_legend_below() * _LEGEND_ROW_HEIGHT)
        self.redraw()

    def mark_specimen(self, index: int | None) -> None:
        """Draw a circle around the specimen at `index`; with None, around no specimen."""
        if self.specimen_plot is not None and index != self._selected_index:
            self._selected_index = index
            self._selection_marker.set_data(self.specimen_plot.positions[[] if index is None else [index]].T)
            self.canvas.draw_idle()

    def redraw(self) -> None:
        self._selection_marker.set_color(self.text_colour)
        super().redraw()

    def _move_legend_below(self) -> int:
        """Return the legend's number of rows. Beside the axes it would take half of the dock's width."""
        legend = self.axes.get_legend()
        if legend is None:
            return 0
        labels = [text.get_text() for text in legend.get_texts()]
        legend.remove()
        moved = self.figure.legend(
            [handle for handle in legend.legend_handles if handle],
            [""] * len(labels),
            loc="outside lower center",
            ncols=_LEGEND_COLUMN_COUNT,
            frameon=False,
            fontsize="small",
            borderpad=0,
        )
        # Set afterwards, because matplotlib 3.9 omits a label that starts with an underscore.
        for text, label in zip(moved.get_texts(), labels, strict=True):
            text.set_text(label)
        return math.ceil(len(labels) / _LEGEND_COLUMN_COUNT)

    def _on_mouse_pressed(self, event: Any) -> None:
        if self.specimen_plot is not None and (index := self.specimen_plot.find_specimen(event)) is not None:
            self.specimen_clicked.emit(index)
