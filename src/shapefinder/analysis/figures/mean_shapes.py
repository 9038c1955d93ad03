"""Group means as wireframes and thin-plate-spline grids. Without groups, the ends of PC1 are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.distance import cdist

from shapefinder.analysis.figures.style import (
    NEUTRAL_COLOUR,
    add_legend,
    escape_text,
    get_group_colour,
    get_group_marker,
)
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.alignment import convert_to_xy
from shapefinder.analysis.statistics.thin_plate_spline import warp_points
from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

GRID_COLUMN_COUNT = 2

_LINE_WIDTH, _MARKER_SIZE = 1.2, 3.5
_MAGNIFICATIONS = (1, 2, 3, 5, 10)
_MAX_DISPLACEMENT = 0.05
"""The default magnification moves no point by more than this fraction of the shape's length."""
_COMPONENT_DEVIATIONS = 2
_GRID_CELL_COUNT = 24
_GRID_MARGIN = 0.08
_SAMPLES_PER_CELL = 4
_MIN_HULL_COVERAGE = 0.7
"""Points are numbered round the body if their polygon covers this fraction of their convex hull."""


@dataclass(frozen=True, eq=False)
class _ShapeContrast:
    """The (k, 2) `reference` and its (m, k, 2) `targets`, as (x, y) in `unit`, with their `labels`."""

    reference: Array
    targets: Array
    labels: list[str]
    unit: str
    caption: str


def draw_wireframes(axes: Axes, analysis: ShapeAnalysis, magnification: float | None = None) -> None:
    """Overlay the groups' mean shapes, at the study's mean centroid size.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
    analysis : ShapeAnalysis
    magnification : float, optional
        The factor on each group's difference from the overall mean. By default it is the largest round
        number that keeps the shapes recognisable. The title states it.
    """
    contrast = _build_contrast(analysis, magnification)
    links = list_links(analysis)
    handles = [
        _draw_wireframe(axes, analysis, target, links, code) for code, target in enumerate(contrast.targets)
    ]
    add_legend(axes, handles, contrast.labels, analysis.groups.name if analysis.groups else "")
    axes.set_title(contrast.caption, fontsize="medium")
    axes.set_xlabel(f"x ({contrast.unit})")
    axes.set_ylabel(f"y ({contrast.unit})")
    axes.set_aspect("equal", adjustable="datalim")


def draw_deformation_grids(
    figure: Figure | SubFigure, analysis: ShapeAnalysis, magnification: float | None = None
) -> None:
    """Add to `figure` a panel for each group, with the spline from the overall mean to the group's mean.

    `magnification` is as in `draw_wireframes`.
    """
    contrast = _build_contrast(analysis, magnification)
    links = list_links(analysis)
    grid_lines = _build_grid_lines(contrast.reference)
    row_count = math.ceil(len(contrast.targets) / GRID_COLUMN_COUNT)
    panels = figure.subplots(row_count, GRID_COLUMN_COUNT, sharex=True, sharey=True, squeeze=False).ravel()
    for code, (axes, target, label) in enumerate(
        zip(panels, contrast.targets, contrast.labels, strict=False)
    ):
        warped = warp_points(contrast.reference, target, np.concatenate(grid_lines))
        segments = np.split(warped, np.cumsum([len(line) for line in grid_lines[:-1]]))
        axes.add_collection(LineCollection(segments, colors=NEUTRAL_COLOUR, linewidths=0.4))
        _draw_wireframe(axes, analysis, target, links, code)
        axes.set_title(escape_text(label), fontsize="medium")
        axes.set_aspect("equal")
        if code + GRID_COLUMN_COUNT >= len(contrast.targets):
            axes.set_xlabel(f"x ({contrast.unit})")
            axes.tick_params(labelbottom=True)
        if code % GRID_COLUMN_COUNT == 0:
            axes.set_ylabel(f"y ({contrast.unit})")
    for axes in panels[len(contrast.targets) :]:
        axes.remove()
    figure.suptitle(contrast.caption, fontsize="medium")


def list_links(analysis: ShapeAnalysis) -> list[tuple[int, int]]:
    """Return the pairs of indices in `analysis.coordinates` that a wireframe connects.

    They come from `settings.wireframe`, or else from the scheme's outline and curves, or else from the
    geometry of the mean shape.
    """
    point_count = analysis.coordinates.shape[1]
    if analysis.settings.harmonics:
        return list(pairwise([*range(point_count), 0]))
    new_indices = {old: new for new, old in enumerate(analysis.aligned.point_indices)}
    outline = [index for index in analysis.scheme.outline if index in new_indices]
    sliders = analysis.settings.sliders or analysis.aligned.matrix.sliders
    chains: Sequence[Sequence[int]] = analysis.settings.wireframe or sliders or [(*outline, *outline[:1])]
    links = {
        (min(link), max(link))
        for chain in chains
        for link in pairwise(new_indices[index] for index in chain if index in new_indices)
    }
    return sorted(links) or _infer_links(analysis.coordinates.mean(axis=0))


def _infer_links(shape: Array) -> list[tuple[int, int]]:
    """Join the leading points in order if they run round the body; otherwise use a minimum spanning tree."""
    try:
        hull_area = ConvexHull(shape).volume
    except QhullError:
        hull_area = np.inf
    count = max(range(1, len(shape) + 1), key=lambda count: compute_area(shape[:count]))
    if compute_area(shape[:count]) >= _MIN_HULL_COVERAGE * hull_area:
        return list(pairwise([*range(count), 0]))
    return list(zip(*minimum_spanning_tree(cdist(shape, shape)).nonzero(), strict=True))


def _build_contrast(analysis: ShapeAnalysis, magnification: float | None) -> _ShapeContrast:
    mean = analysis.coordinates.mean(axis=0)
    if analysis.groups:
        offsets = analysis.groups.compute_means(analysis.coordinates) - mean
        labels, subject = list(analysis.groups.levels), "Group means"
    elif len(analysis.prior.modes):
        offset = _COMPONENT_DEVIATIONS * analysis.prior.deviations[0] * analysis.prior.modes[0]
        offsets = np.stack([-offset, offset])
        labels = [f"PC1 {sign}{_COMPONENT_DEVIATIONS} SD" for sign in "\N{MINUS SIGN}+"]
        subject = "Shapes along PC1"
    else:
        raise ShapefinderError("all specimens have the same shape, so there is no difference to draw")
    if magnification is None:
        displacement = np.linalg.norm(offsets, axis=2).max() / np.ptp(mean[:, 1])
        magnification = max(
            (factor for factor in _MAGNIFICATIONS if factor * displacement <= _MAX_DISPLACEMENT), default=1
        )
    if analysis.settings.harmonics:
        # Normalised outlines start on the right. Rotating them by 180 degrees keeps left-facing ones upright.
        columns = analysis.aligned.points[..., 1]
        scale = np.copysign(np.sqrt(len(mean) / 2), columns[:, 0].mean() - columns.mean())
        unit = "semi-major axes"
    elif analysis.aligned.matrix.scales:
        scale, unit = analysis.centroid_sizes.mean(), escape_text(analysis.unit_label)
    else:
        scale, unit = 1, "centroid sizes"
    caption = subject + ("" if magnification == 1 else f", differences magnified {magnification:g} times")
    targets = mean + magnification * offsets
    return _ShapeContrast(convert_to_xy(mean) * scale, convert_to_xy(targets) * scale, labels, unit, caption)


def _draw_wireframe(
    axes: Axes, analysis: ShapeAnalysis, shape: Array, links: list[tuple[int, int]], code: int
) -> Line2D:
    """Draw `shape` in the style of the group with index `code`, and return its legend handle."""
    colour, marker = get_group_colour(code), "" if analysis.settings.harmonics else get_group_marker(code)
    segments = [shape[list(link)] for link in links]
    axes.add_collection(LineCollection(segments, colors=colour, linewidths=_LINE_WIDTH, zorder=3))
    axes.scatter(
        shape[:, 0], shape[:, 1], s=_MARKER_SIZE**2, color=colour, marker=marker, linewidths=0, zorder=3
    )
    return Line2D([], [], color=colour, linewidth=_LINE_WIDTH, marker=marker, markersize=_MARKER_SIZE)


def _build_grid_lines(shape: Array) -> list[Array]:
    """Return the densely sampled (n, 2) lines of a square grid that covers `shape`."""
    extent = np.ptp(shape, axis=0)
    extent = extent + 2 * _GRID_MARGIN * extent.max()
    cell_size = extent.max() / _GRID_CELL_COUNT
    centre = (shape.min(axis=0) + shape.max(axis=0)) / 2
    x, y = (
        middle + cell_size * np.linspace(-count / 2, count / 2, count * _SAMPLES_PER_CELL + 1)
        for middle, count in zip(centre, np.round(extent / cell_size).astype(int), strict=True)
    )
    nodes = np.stack(np.meshgrid(x, y), axis=-1)
    return [*nodes[::_SAMPLES_PER_CELL], *nodes.transpose(1, 0, 2)[::_SAMPLES_PER_CELL]]
