"""Plots with one point for each specimen: principal components, canonical variates and allometry."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseEvent
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter
from scipy.spatial import ConvexHull, QhullError

from shapefinder.analysis.figures.style import add_legend, escape_text, get_group_colour, get_group_marker
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

_PICK_RADIUS_POINTS = 6
_POINTS_PER_INCH = 72
_MARKER_AREA = 24
_HULL_OPACITY = 0.13
_JITTER = 0.25
"""The half-height of a strip of points, in rows."""


@dataclass(frozen=True, eq=False)
class SpecimenPlot:
    """The `axes` of a scatter plot, and the (specimen_count, 2) data `positions` of its specimens."""

    axes: Axes
    positions: Array

    def find_specimen(self, event: MouseEvent) -> int | None:
        """Return the index in `ShapeAnalysis.ids` of the point under the mouse, or None if there is none."""
        if event.inaxes is not self.axes:
            return None
        distances = np.linalg.norm(self.axes.transData.transform(self.positions) - (event.x, event.y), axis=1)
        radius = _PICK_RADIUS_POINTS * self.axes.figure.dpi / _POINTS_PER_INCH
        return int(distances.argmin()) if distances.min() <= radius else None


def draw_pca(axes: Axes, analysis: ShapeAnalysis, components: tuple[int, int] = (0, 1)) -> SpecimenPlot:
    """Plot two principal components at equal scale, with each group's convex hull.

    Parameters
    ----------
    axes : matplotlib.axes.Axes
    analysis : ShapeAnalysis
    components : tuple of int, optional
        The indices of the horizontal and the vertical component. If there is only one component, each
        group is a strip along it.

    Returns
    -------
    SpecimenPlot
    """
    fractions = analysis.prior.variance_explained[: analysis.scores.shape[1]]
    labels = [
        f"PC{number} ({fraction:.1%}), {analysis.distance_label}"
        for number, fraction in enumerate(fractions, 1)
    ]
    return _draw_ordination(axes, analysis, analysis.scores, labels, components)


def draw_cva(axes: Axes, analysis: ShapeAnalysis, components: tuple[int, int] = (0, 1)) -> SpecimenPlot:
    """Plot two canonical variates, or the single one of two groups. The parameters are `draw_pca`'s."""
    if analysis.canonical_variates is None:
        raise ShapefinderError("the analysis has no canonical variates; they need groups")
    fractions = analysis.canonical_variates.variance_explained
    labels = [f"CV{number} ({fraction:.1%}), within-group SD" for number, fraction in enumerate(fractions, 1)]
    return _draw_ordination(axes, analysis, analysis.canonical_variates.scores, labels, components)


def draw_allometry(axes: Axes, analysis: ShapeAnalysis) -> SpecimenPlot:
    """Plot the regression score against centroid size on a logarithmic axis, with each group's line."""
    if analysis.allometry is None:
        raise ShapefinderError("the analysis has no allometry; it needs sizes that vary, in one unit")
    positions = np.column_stack([analysis.centroid_sizes, analysis.allometry.scores])
    for code, points in enumerate(_draw_points(axes, analysis, positions)):
        log_sizes = np.log(points[:, 0])
        if len(points) > 2 and np.ptp(log_sizes) > 0:
            ends = np.array([log_sizes.min(), log_sizes.max()])
            line = np.polynomial.Polynomial.fit(log_sizes, points[:, 1], 1)
            axes.plot(np.exp(ends), line(ends), color=get_group_colour(code), linewidth=1.2)
    axes.set_xscale("log")
    # The sizes of a study seldom span a decade, in which the default locator would put no tick.
    if analysis.centroid_sizes.max() < 10 * analysis.centroid_sizes.min():
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(escape_text(f"Centroid size ({analysis.unit_label}), logarithmic axis"))
    axes.set_ylabel(f"Regression score, {analysis.distance_label}")
    return SpecimenPlot(axes, positions)


def _draw_ordination(
    axes: Axes, analysis: ShapeAnalysis, scores: Array, labels: list[str], components: tuple[int, int]
) -> SpecimenPlot:
    if not labels:
        raise ShapefinderError("all specimens have the same shape, so there is no component to plot")
    if len(labels) == 1:
        return _draw_strips(axes, analysis, scores[:, 0], labels[0])
    if not all(0 <= index < len(labels) for index in components):
        raise ShapefinderError(f"components is {components}; expected indices from 0 to {len(labels) - 1}")
    positions = scores[:, list(components)]
    for code, points in enumerate(_draw_points(axes, analysis, positions)):
        if analysis.groups:
            colour = get_group_colour(code)
            axes.fill(
                *_compute_hull(points).T, facecolor=(colour, _HULL_OPACITY), edgecolor=colour, linewidth=0.8
            )
    axes.set_xlabel(labels[components[0]])
    axes.set_ylabel(labels[components[1]])
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=6)
    return SpecimenPlot(axes, positions)


def _draw_strips(axes: Axes, analysis: ShapeAnalysis, scores: Array, label: str) -> SpecimenPlot:
    levels = analysis.groups.levels if analysis.groups else ()
    jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, len(scores))
    positions = np.column_stack([scores, (analysis.groups.codes if analysis.groups else 0) + jitter])
    _draw_points(axes, analysis, positions)
    axes.set_xlabel(label)
    axes.set_yticks(range(len(levels)), list(map(escape_text, levels)))
    axes.set_ylim(max(len(levels), 1) - 0.5, -0.5)
    return SpecimenPlot(axes, positions)


def _draw_points(axes: Axes, analysis: ShapeAnalysis, positions: Array) -> list[Array]:
    """Draw the points and the legend, and return each group's positions."""
    groups = analysis.groups
    point_sets = (
        [positions[groups.codes == code] for code in range(len(groups.levels))] if groups else [positions]
    )
    handles = [
        axes.scatter(
            points[:, 0],
            points[:, 1],
            s=_MARKER_AREA,
            color=get_group_colour(code),
            marker=get_group_marker(code),
            linewidths=0,
            zorder=3,
        )
        for code, points in enumerate(point_sets)
    ]
    if groups:
        labels = [f"{level} (n = {count})" for level, count in zip(groups.levels, groups.counts, strict=True)]
        add_legend(axes, handles, labels, groups.name)
    return point_sets


def _compute_hull(points: Array) -> Array:
    try:
        vertices: Array = points[ConvexHull(points).vertices]
    except QhullError:
        # Fewer than three points, or collinear ones, are their own hull.
        return points
    return vertices
