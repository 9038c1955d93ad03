"""Named figures as SVG, PDF or PNG files."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure

from shapefinder.analysis.figures.files import render_figure
from shapefinder.analysis.figures.mean_shapes import (
    GRID_COLUMN_COUNT,
    draw_deformation_grids,
    draw_wireframes,
)
from shapefinder.analysis.figures.scatter import SpecimenPlot, draw_allometry, draw_cva, draw_pca
from shapefinder.analysis.figures.style import count_legend_columns
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.settings import FIGURE_NAMES
from shapefinder.core.runtime.errors import ShapefinderError

_WIDTH_INCHES = 7.0
_SCATTER_HEIGHT_INCHES = 4.0
_LABEL_HEIGHT_INCHES = 0.45
_GRIDS_WIDTH_INCHES, _WIREFRAME_WIDTH_INCHES = 6.3, 5.2
_LEGEND_COLUMN_INCHES = 2.0
_UNGROUPED_SHAPE_COUNT = 2
"""Without groups, the two ends of PC1 are drawn."""
_SHAPE_PADDING = 0.2
_SHORT_LEGEND_LENGTH = 8
_ORDINATION_FUNCTIONS = {"pca": draw_pca, "cva": draw_cva}


def list_figure_names(analysis: ShapeAnalysis) -> list[str]:
    """Return those of `FIGURE_NAMES` that can be drawn for `analysis`."""
    has_variance = bool(analysis.scores.shape[1])
    results = {"cva": analysis.canonical_variates, "allometry": analysis.allometry}
    return [name for name in FIGURE_NAMES if results.get(name, has_variance)]


def draw_figure(
    figure: Figure | SubFigure, analysis: ShapeAnalysis, name: str, components: tuple[int, int] = (0, 1)
) -> SpecimenPlot | None:
    """Draw one of `FIGURE_NAMES` on the empty `figure`, which should have the constrained layout.

    `components` are the indices of the horizontal and vertical axes of "pca" and "cva".

    Returns
    -------
    SpecimenPlot or None
        The plot's specimens, if it shows any.
    """
    if name in _ORDINATION_FUNCTIONS:
        return _ORDINATION_FUNCTIONS[name](figure.add_subplot(), analysis, components)
    if name == "allometry":
        return draw_allometry(figure.add_subplot(), analysis)
    if name == "wireframes":
        draw_wireframes(figure.add_subplot(), analysis)
    elif name == "grids":
        draw_deformation_grids(figure, analysis)
    else:
        raise ShapefinderError(f"unknown figure {name!r}; expected one of {', '.join(FIGURE_NAMES)}")
    return None


def render_figures(
    analysis: ShapeAnalysis, names: Sequence[str], file_format: str, components: tuple[int, int] = (0, 1)
) -> bytes:
    """Return a file with a lettered panel for each of `names`, or with all figures if `names` is empty.

    `file_format` is "svg", "pdf" or "png". The caller's matplotlib style has no effect on the file.
    `components` is as in `draw_figure`.
    """
    names = list(dict.fromkeys(names)) or list_figure_names(analysis) or ["pca"]
    group_count = len(analysis.groups.levels) if analysis.groups else _UNGROUPED_SHAPE_COUNT
    width = _WIDTH_INCHES + _LEGEND_COLUMN_INCHES * (count_legend_columns(group_count) - 1)
    heights = [_get_height_inches(analysis, name, group_count) for name in names]

    def draw_panels(figure: Figure) -> None:
        panels = figure.subfigures(len(names), squeeze=False, height_ratios=heights).ravel()
        for index, (panel, name) in enumerate(zip(panels, names, strict=True)):
            draw_figure(panel, analysis, name, components)
            if len(names) > 1:
                panel.text(0.005, 0.995, chr(ord("A") + index), va="top", weight="bold", size="large")

    return render_figure(draw_panels, (width, sum(heights)), file_format)


def _get_height_inches(analysis: ShapeAnalysis, name: str, group_count: int) -> float:
    """A figure of shapes takes the height that their aspect ratio needs, with a margin."""
    height, width = np.ptp(analysis.coordinates.mean(axis=0), axis=0)
    padded_aspect_ratio = float(height / width + _SHAPE_PADDING) / (1 + _SHAPE_PADDING)
    if name == "grids":
        row_height = _GRIDS_WIDTH_INCHES / GRID_COLUMN_COUNT * padded_aspect_ratio + _LABEL_HEIGHT_INCHES
        return math.ceil(group_count / GRID_COLUMN_COUNT) * row_height + _LABEL_HEIGHT_INCHES
    if name == "wireframes" and group_count <= _SHORT_LEGEND_LENGTH:
        return min(
            _WIREFRAME_WIDTH_INCHES * padded_aspect_ratio + _LABEL_HEIGHT_INCHES, _SCATTER_HEIGHT_INCHES
        )
    return _SCATTER_HEIGHT_INCHES
