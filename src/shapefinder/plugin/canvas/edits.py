"""The effect of a new, moved or deleted layer item on the current frame's specimens."""

from dataclasses import replace

import numpy as np

from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.geometry.polygons import compute_arc_lengths
from shapefinder.core.morphometrics.measurements import get_body_outline
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.plugin.canvas.items import LayerItem
from shapefinder.plugin.session.state import Session
from shapefinder.project.assignment import assign_shape
from shapefinder.project.records import ImageRecord, SpecimenRecord

_FALLOFF_RADIUS_FACTOR, _MAX_FALLOFF_FRACTION = 4, 0.15
"""The arc length on each side of a dragged vertex that moves with it: a multiple of the drag's length, and
at most a fraction of the perimeter."""


def add_shape(session: Session, points: Array, is_box: bool) -> None:
    """Assign the outline or box with (n, 2) vertices `points` to the specimen it encloses, and select it."""

    def assign(record: ImageRecord) -> ImageRecord:
        record, key = assign_shape(record, points, is_box, session.selection.key)
        session.selection.select_entry(key)
        return record

    session.history.edit_record(assign)


def add_curve(session: Session, points: Array) -> None:
    """Make (n, 2) `points` the selected specimen's next curve. If it has all its curves, start another."""
    curves, selected = session.navigation.scheme.curves, session.selection.entry
    if not curves:
        raise ShapefinderError("An open line needs a curve in the scheme: add one under Edit landmarks.")
    owner = selected if selected and list_missing_curves(selected, len(curves)) else SpecimenRecord()
    index = list_missing_curves(owner, len(curves))[0]
    points = _anchor_curve(points, owner.specimen.landmarks, curves[index])
    session.selection.select_entry(owner.key)
    session.history.edit_record(
        lambda record: record.with_entry(
            _set_curve(record.get_entry(owner.key) or owner, index, points, len(curves))
        )
    )


def list_missing_curves(entry: SpecimenRecord | None, curve_count: int) -> list[int]:
    """Return the indices of the scheme's `curve_count` curves that `entry` does not have yet."""
    curves = entry.specimen.curves if entry else ()
    return [index for index in range(curve_count) if index >= len(curves) or not len(curves[index])]


def apply_item_edit(
    record: ImageRecord, item: LayerItem, points: Array | None, scheme: Scheme
) -> ImageRecord:
    """Return `record` after the user moved or deleted a layer item.

    Parameters
    ----------
    record : ImageRecord
        The current frame's record.
    item : LayerItem
        The item before the edit.
    points : (n, 2) ndarray or None
        The item's new vertices; None if it was deleted. A deleted landmark leaves a gap for the next click.
    scheme : Scheme
        The project's scheme.
    """
    entry = record.get_entry(item.entry.key)
    if entry is None or item.part in ("fragment", "draft"):
        return record
    if item.part == "landmark":
        changed = (
            entry.without_point(item.index)
            if points is None
            else entry.with_point(item.index, points[0], len(entry.origins))
        )
        changed = update_derived_outline(entry, changed, scheme)
    elif item.part == "curve":
        changed = _set_curve(entry, item.index, points, len(entry.specimen.curves))
    elif points is None and isinstance(entry.specimen, Detection):
        return record.without_entry(entry.key)
    elif item.part == "box":
        changed = entry.with_geometry(box=None if points is None else compute_bounding_box(points))
    else:
        if points is not None and isinstance(entry.specimen, Detection):
            points = _spread_vertex_drag(item, points)
        changed = entry.with_geometry(outline=points)
        if not scheme.names:
            # Without a scheme, any landmarks are the model's evenly spaced points on the previous outline.
            changed = replace(changed.with_geometry(landmarks=None), origins=())
    return record.without_entry(entry.key) if changed.is_empty else record.with_entry(changed)


def update_derived_outline(before: SpecimenRecord, after: SpecimenRecord, scheme: Scheme) -> SpecimenRecord:
    """Return `after` with its outline recomputed, if that of `before` was interpolated from its landmarks."""
    outline = before.specimen.outline
    if outline is None:
        return after
    old_spline, new_spline = (
        get_body_outline(replace(entry.specimen, outline=None), scheme) for entry in (before, after)
    )
    is_derived = (
        old_spline is not None and old_spline.shape == outline.shape and np.allclose(old_spline, outline)
    )
    return after.with_geometry(outline=new_spline) if is_derived else after


def _set_curve(entry: SpecimenRecord, index: int, points: Array | None, curve_count: int) -> SpecimenRecord:
    """Return `entry` with curve `index` set to `points`, or emptied if `points` is None."""
    curves = list(entry.specimen.curves or (np.empty((0, 2)),) * curve_count)
    curves[index] = np.empty((0, 2)) if points is None else points
    return entry.with_geometry(curves=tuple(curves) if any(map(len, curves)) else ())


def _spread_vertex_drag(item: LayerItem, new_points: Array) -> Array:
    """Move the neighbours of a dragged vertex too. On a dense predicted outline, one vertex makes a spike."""
    old_points = item.points
    if old_points.shape != new_points.shape or len(moved := item.find_moved_vertices(new_points)) != 1:
        return new_points
    displacement = (new_points - old_points)[moved[0]]
    arc_lengths = compute_arc_lengths(np.vstack([old_points, old_points[0]]))
    offsets, perimeter = abs(arc_lengths[:-1] - arc_lengths[moved[0]]), arc_lengths[-1]
    distances = np.minimum(offsets, perimeter - offsets)
    radius = min(_FALLOFF_RADIUS_FACTOR * np.linalg.norm(displacement), _MAX_FALLOFF_FRACTION * perimeter)
    weights = np.cos(np.pi / 2 * np.minimum(distances / radius, 1)) ** 2
    displaced: Array = old_points + weights[:, None] * displacement
    return displaced


def _anchor_curve(points: Array, landmarks: Array | None, curve: Curve) -> Array:
    """Make `points` run from the start landmark of `curve` to its end landmark, in either drawn direction."""
    if landmarks is None or curve.start is None or curve.end is None:
        return points
    anchors = landmarks[[curve.start, curve.end]]
    if np.isnan(anchors).any():
        return points
    if np.linalg.norm(points[[0, -1]] - anchors) > np.linalg.norm(points[[-1, 0]] - anchors):
        points = points[::-1]
    return np.vstack([anchors[0], points[1:-1], anchors[1]])
