"""Small diagrams without axes, painted directly so that they follow napari's theme."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QSizePolicy, QWidget

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.colours import GREY

# All in widget pixels.
_TOP_MARGIN, _BOTTOM_MARGIN, _SIDE_MARGIN = 14, 8, 18
_CAPTION_INSETS = (5, 2, -5, -2)
_LABEL_RECTANGLE = QRectF(-20, -19, 40, 14)
"""The area of a point's label, relative to the point."""
_BACKGROUND_COLOUR = QColor(128, 128, 128, 28)


@dataclass(frozen=True, eq=False)
class Stroke:
    """One element of a diagram.

    Attributes
    ----------
    points : (n, 2) ndarray
        (row, column) coordinates. Rows of NaN are skipped.
    style : {"line", "polygon", "points"}
    colour : str
        Empty for the theme's text colour.
    width : float
        The line width or point diameter, in widget pixels.
    labels : sequence of str
        The text above each point.
    """

    points: Array
    style: Literal["line", "polygon", "points"] = "line"
    colour: str = ""
    width: float = 1.5
    labels: Sequence[str] = ()


class Diagram(QWidget):
    """Strokes scaled to fit."""

    def __init__(self, tooltip: str, height: int) -> None:
        super().__init__()
        self.setToolTip(tooltip)
        self.setFixedHeight(height)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self._strokes: Sequence[Stroke] = ()
        self._limits = np.zeros((2, 2))
        self._captions = ("", "")

    @property
    def strokes(self) -> Sequence[Stroke]:
        """The displayed strokes."""
        return self._strokes

    def draw_strokes(
        self,
        strokes: Sequence[Stroke],
        top_caption: str = "",
        bottom_caption: str = "",
        extent: Array | None = None,
    ) -> None:
        """Display `strokes`, scaled so that the (n, 2) points `extent` fit; by default, all points."""
        self._strokes, self._captions = strokes, (top_caption, bottom_caption)
        if extent is None:
            extent = np.concatenate([np.empty((0, 2)), *(stroke.points for stroke in strokes)])
        if np.isfinite(extent).any():
            self._limits = np.array([np.nanmin(extent, axis=0), np.nanmax(extent, axis=0)])
        self.update()

    def convert_to_widget(self, points: Array) -> Array:
        """Return the (n, 2) (y, x) widget pixels of (n, 2) `points`."""
        top_caption, bottom_caption = (self.fontMetrics().height() * bool(text) for text in self._captions)
        top, bottom = _TOP_MARGIN + top_caption, _BOTTOM_MARGIN + bottom_caption
        size = np.array([self.height() - top - bottom, self.width() - 2 * _SIDE_MARGIN])
        scale = (size / np.maximum(np.ptp(self._limits, axis=0), 1e-12)).min()
        positions: Array = (points - self._limits.mean(axis=0)) * scale + size / 2 + [top, _SIDE_MARGIN]
        return positions

    def paintEvent(self, event: Any) -> None:
        text_colour, align = self.palette().color(self.foregroundRole()), Qt.AlignmentFlag
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(self.rect(), _BACKGROUND_COLOUR)
        painter.setPen(text_colour)
        caption_area = QRectF(self.rect()).adjusted(*_CAPTION_INSETS)
        painter.drawText(caption_area, align.AlignTop | align.AlignLeft, self._captions[0])
        painter.drawText(caption_area, align.AlignBottom | align.AlignRight, self._captions[1])
        for stroke in self._strokes:
            self._paint_stroke(painter, stroke, text_colour)
        painter.end()

    def _paint_stroke(self, painter: QPainter, stroke: Stroke, text_colour: QColor) -> None:
        positions = self.convert_to_widget(stroke.points)
        points = [QPointF(x, y) for y, x in positions[np.isfinite(positions).all(axis=1)].tolist()]
        pen = QPen(QColor(stroke.colour) if stroke.colour else text_colour, stroke.width)
        pen.setCapStyle(Qt.PenCapStyle.RoundCap)
        pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
        painter.setPen(pen)
        if stroke.style == "points":
            for point in points:
                painter.drawPoint(point)
        else:
            (painter.drawPolyline if stroke.style == "line" else painter.drawPolygon)(QPolygonF(points))
        painter.setPen(text_colour)
        for (y, x), label in zip(positions.tolist(), stroke.labels, strict=False):
            if np.isfinite(y):
                painter.drawText(_LABEL_RECTANGLE.translated(x, y), Qt.AlignmentFlag.AlignCenter, label)


def build_outline_strokes(
    points: Array, scheme: Scheme, colour: str = GREY, width: float = 1.5
) -> list[Stroke]:
    """Return the polygon through the outline landmarks of (n, 2) `points`, if `scheme` has three or more.

    Without named landmarks, all points lie on the outline.
    """
    order = list(scheme.outline) if scheme.names else list(range(len(points)))
    return [Stroke(points[order], "polygon", colour, width)] if len(order) > 2 else []
