"""Plots with axes, drawn by matplotlib in the colours of napari's theme."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QWidget

from shapefinder.plugin.widgets.controls import set_column_layout

_FONT_SIZE = 8


class Plot(QWidget):
    """A matplotlib figure with a transparent background, which starts with one set of axes.

    Draw on `axes` or `figure`, then call `redraw`.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
    canvas : FigureCanvasQTAgg
        The Qt widget, for matplotlib's mouse events.
    """

    def __init__(self, tooltip: str, height: int) -> None:
        super().__init__()
        self.figure = figure = Figure(facecolor="none", layout="constrained")
        figure.add_subplot(facecolor="none")
        self.canvas: Any = FigureCanvasQTAgg(figure)  # type: ignore[no-untyped-call]
        self.canvas.setStyleSheet("background: transparent;")
        self.setToolTip(tooltip)
        self.setFixedHeight(height)
        set_column_layout(self, self.canvas)

    @property
    def axes(self) -> Axes:
        """The figure's first axes."""
        return self.figure.axes[0]

    @property
    def text_colour(self) -> str:
        """The theme's text colour."""
        return self.palette().color(self.foregroundRole()).name()

    def redraw(self) -> None:
        """Apply the theme's text colour to the figure, and schedule a repaint."""
        # rcParams are process-wide, so a theme set there would reach files that a worker thread writes.
        colour = self.text_colour
        for axes in self.figure.axes:
            axes.set_facecolor("none")
            axes.tick_params(which="both", colors=colour, labelsize=_FONT_SIZE)
            axes.spines[:].set_color(colour)
            axes.spines[["top", "right"]].set_visible(False)
        for text in self.figure.findobj(Text):
            text.set(color=colour, fontsize=_FONT_SIZE)
        self.canvas.draw_idle()

    def changeEvent(self, event: QEvent | None) -> None:
        if event is not None and event.type() == QEvent.Type.PaletteChange and self.isVisible():
            self.redraw()
