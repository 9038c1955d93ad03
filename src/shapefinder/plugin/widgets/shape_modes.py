"""The mean shape, with a slider for each principal component."""

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider, QWidget

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.plugin.colours import GREY, SKY
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.widgets.controls import Button, create_row, set_column_layout, with_tooltip
from shapefinder.plugin.widgets.diagram import Diagram, Stroke, build_outline_strokes

if TYPE_CHECKING:
    from shapefinder.analysis.shapes import ShapeAnalysis

_MAX_DEVIATIONS = 3
_STEPS_PER_DEVIATION = 10


class ShapeModes(QWidget):
    """Draws the shape that the sliders' values give."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._analysis: ShapeAnalysis | None = None
        self.diagram = Diagram("Grey: the mean shape. Blue: the shape at the sliders' values.", height=140)
        self.sliders, self._labels, self._rows = [], [], []
        for component in range(Parameters.n_modes):
            tooltip = f"Principal component {component + 1}, within ±{_MAX_DEVIATIONS} standard deviations."
            slider = with_tooltip(QSlider(Qt.Orientation.Horizontal), tooltip)
            slider.setRange(-_MAX_DEVIATIONS * _STEPS_PER_DEVIATION, _MAX_DEVIATIONS * _STEPS_PER_DEVIATION)
            slider.valueChanged.connect(self._draw_shape)
            label = with_tooltip(QLabel(), "The fraction of shape variance that it explains.")
            label.setMinimumWidth(self.fontMetrics().horizontalAdvance("PC10  100.0%"))
            self.sliders.append(slider)
            self._labels.append(label)
            self._rows.append(create_row(label, slider, stretch_index=1))
        self.reset_button = Button(
            session, "Reset to the mean", "Set all sliders to zero.", self.reset_sliders
        )
        set_column_layout(self, self.diagram, *self._rows, self.reset_button)

    def show_analysis(self, analysis: "ShapeAnalysis") -> None:
        """Show the mean shape and the modes of `analysis`."""
        self._analysis, prior = analysis, analysis.prior
        for component, (row, label) in enumerate(zip(self._rows, self._labels, strict=True)):
            row.setVisible(component < len(prior.modes))
            if component < len(prior.modes):
                label.setText(f"PC{component + 1}  {prior.variance_explained[component]:.1%}")
        self._draw_shape()

    def reset_sliders(self) -> None:
        """Return to the mean shape."""
        for slider in self.sliders:
            slider.setValue(0)

    def _draw_shape(self) -> None:
        if self._analysis is None:
            return
        prior, scheme = self._analysis.prior, self._analysis.scheme
        settings = self._analysis.settings
        if settings.harmonics:
            scheme = Scheme()
        elif settings.landmarks:
            # The scheme's outline refers to all points, and not to the subset.
            scheme = Scheme.numbered(len(prior.template))
        values = np.array([slider.value() for slider in self.sliders[: len(prior.modes)]])
        z_scores = values / _STEPS_PER_DEVIATION
        mean, shape = prior.template, prior.reconstruct(z_scores * prior.deviations)
        strokes = [
            *build_outline_strokes(mean, scheme),
            Stroke(mean, "points", GREY, width=4),
            *(Stroke(np.array(pair), "line", GREY, width=1) for pair in zip(mean, shape, strict=True)),
            *build_outline_strokes(shape, scheme, SKY, width=2),
            Stroke(shape, "points", SKY, width=6),
        ]
        # The extent covers each component's extremes, so the scale is constant as a slider moves.
        extremes = np.diag(_MAX_DEVIATIONS * prior.deviations)
        extent = prior.reconstruct(np.concatenate([extremes, -extremes])).reshape(-1, 2)
        self.diagram.draw_strokes(strokes, extent=extent)
        self.reset_button.set_disabled_reason("" if z_scores.any() else "This is the mean shape.")
