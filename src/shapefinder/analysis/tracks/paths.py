"""The plot of the animals' paths, with a panel for each clip."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shapefinder.analysis.figures.files import render_figure
from shapefinder.analysis.figures.style import escape_text
from shapefinder.analysis.tracks.motion import TrackMotion
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.coordinates import PIXEL_CENTRE
from shapefinder.io.formats.overlay import get_track_colour

MAX_CLIP_COUNT = 100
_PANEL_INCHES, _MAX_WIDTH_INCHES, _LABEL_INCHES = 6.0, 24.0, 0.8
_ASPECT_RATIO_RANGE = 0.4, 1.4
_MAX_LABELLED_TRACKS = 50
_MARKER_POINTS = 4
_INTERPOLATED_STYLE = (0, (1, 1.5))


def draw_paths(figure: Figure, tracks: Sequence[TrackMotion]) -> None:
    """Draw `tracks` on the empty `figure`, which should have the constrained layout.

    The axes are the image's, in the unit of the scale. The colours are those of the overlay video.
    """
    clips = _group_by_clip(tracks)
    row_count, column_count = _get_grid_shape(len(clips))
    for index, (name, members) in enumerate(clips.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        _draw_clip(axes, members)
        axes.set_title(escape_text(name))
    handles = [
        Line2D([], [], color="grey", marker="o", markersize=_MARKER_POINTS, linestyle="", label="start"),
        Line2D([], [], color="grey", label="observed"),
        Line2D([], [], color="grey", linestyle=_INTERPOLATED_STYLE, label="interpolated"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def render_paths(tracks: Sequence[TrackMotion], file_format: str) -> bytes:
    """Return `draw_paths` as a file. `file_format` is "svg", "pdf" or "png"."""
    row_count, column_count = _get_grid_shape(len(_group_by_clip(tracks)))
    panel_width = min(_PANEL_INCHES, _MAX_WIDTH_INCHES / column_count)
    rows, columns = tracks[0].image_shape
    aspect_ratio = float(np.clip(rows / columns if columns else 1, *_ASPECT_RATIO_RANGE))
    size = panel_width * column_count, (panel_width * aspect_ratio + _LABEL_INCHES) * row_count
    return render_figure(lambda figure: draw_paths(figure, tracks), size, file_format)


def _group_by_clip(tracks: Sequence[TrackMotion]) -> dict[str, list[TrackMotion]]:
    clips = defaultdict(list)
    for track in tracks:
        clips[track.clip].append(track)
    if not 0 < len(clips) <= MAX_CLIP_COUNT:
        raise ShapefinderError(
            f"a plot of paths needs tracks in 1 to {MAX_CLIP_COUNT} clips, not {len(clips)}"
        )
    return clips


def _get_grid_shape(clip_count: int) -> tuple[int, int]:
    column_count = math.ceil(math.sqrt(clip_count))
    return math.ceil(clip_count / column_count), column_count


def _draw_clip(axes: Axes, tracks: Sequence[TrackMotion]) -> None:
    first = tracks[0]
    scale, unit = (
        (1.0, "px") if first.scales is None else (np.nanmedian(first.scales), first.unit or "scaled")
    )
    for track in tracks:
        y, x = (track.positions.T + PIXEL_CENTRE) * scale
        colour = get_track_colour(track.track)
        is_guessed = track.interpolated[1:] | track.interpolated[:-1] | (np.diff(track.frames) > 1)
        for is_drawn, style in ((~is_guessed, "-"), (is_guessed, _INTERPOLATED_STYLE)):
            axes.plot(*(_select_segments(axis, is_drawn) for axis in (x, y)), color=colour, ls=style, lw=1)
        axes.plot(x[0], y[0], "o", color=colour, markersize=_MARKER_POINTS)
        if len(tracks) <= _MAX_LABELLED_TRACKS:
            axes.annotate(str(track.track), (x[0], y[0]), (3, 3), textcoords="offset points")
    if all(first.image_shape):
        axes.set(xlim=(0, first.image_shape[1] * scale), ylim=(0, first.image_shape[0] * scale))
    axes.invert_yaxis()
    axes.spines[:].set_visible(True)
    axes.set(aspect="equal", xlabel=f"x ({escape_text(unit)})", ylabel=f"y ({escape_text(unit)})")


def _select_segments(coordinates: Array, is_drawn: Array) -> Array:
    """Return the (n,) `coordinates` with a NaN, which breaks a line, in each segment that is not drawn."""
    return np.insert(coordinates, np.flatnonzero(~is_drawn) + 1, np.nan)
