"""Decides which specimen of a record a new point or shape belongs to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from skimage.measure import points_in_poly

from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.project.matching import compute_similarity
from shapefinder.project.records import ImageRecord, SpecimenRecord

_BOX_MARGIN = 0.08
"""How far outside its outline's box a specimen's landmarks may lie, as a fraction of the box's diagonal."""
_MIN_OWNER_SCORE = 0.6
_REPLACEMENT_PENALTY = 0.15
"""Replacing an outline takes this much more similarity than adding one."""
_INSIDE_OUTLINE_BONUS = 0.05
_ELLIPSE_POINT_COUNT = 64


def get_shape_outline(vertices: Array, shape_type: str) -> Array:
    """Return the (n, 2) outline of a napari shape. napari stores an ellipse as the corners of its box."""
    if shape_type != "ellipse":
        return vertices
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINT_COUNT, endpoint=False)[:, None]
    first_axis, second_axis = (vertices[1] - vertices[0]) / 2, (vertices[3] - vertices[0]) / 2
    outline: Array = vertices.mean(axis=0) + np.cos(angles) * first_axis + np.sin(angles) * second_axis
    return outline


def find_points_owner(record: ImageRecord, points: Array) -> SpecimenRecord:
    """Return the confirmed specimen without landmarks that contains (n, 2) `points`, else a new record."""
    candidates = [
        entry for entry in record.entries if entry.is_confirmed and entry.specimen.landmarks is None
    ]
    return _select_owner(candidates, [_compute_containment(points, entry.specimen) for entry in candidates])


def assign_shape(
    record: ImageRecord, points: Array, is_box: bool, selected: str | None
) -> tuple[ImageRecord, str]:
    """Give an outline or box to the specimen that it surrounds, or to a new one.

    Parameters
    ----------
    record : ImageRecord
    points : (n, 2) array
        The outline's vertices, or the box's corners.
    is_box : bool
    selected : str or None
        The key of the selected specimen, which is the only one whose outline may be replaced.

    Returns
    -------
    record : ImageRecord
    key : str
        The key of the specimen that got the shape.
    """
    drawn = Specimen(box=compute_bounding_box(points)) if is_box else Specimen(outline=points)
    if min(np.ptp(points, axis=0)) < 1 or (not is_box and len(points) < 3):
        raise ShapefinderError("That shape encloses nothing, so it was left out.")

    def compute_owner_score(entry: SpecimenRecord) -> float:
        specimen = entry.specimen
        if specimen.outline is not None or (is_box and specimen.box is not None):
            return compute_similarity(specimen, drawn) - _REPLACEMENT_PENALTY if entry.key == selected else 0
        inner = get_box_corners(specimen.bounds) if specimen.landmarks is None else specimen.landmarks
        return _compute_containment(inner, drawn) * (_MIN_OWNER_SCORE + compute_similarity(specimen, drawn))

    candidates = [entry for entry in record.entries if entry.is_confirmed or entry.key == selected]
    owner = _select_owner(candidates, [compute_owner_score(entry) for entry in candidates])
    owner = owner.with_geometry(box=drawn.box) if is_box else owner.with_geometry(outline=points)
    return record.with_entry(owner), owner.key


def merge_layer_specimens(record: ImageRecord, specimens: Sequence[Specimen]) -> ImageRecord:
    """Join each of a napari layer's objects to the specimen that it belongs to, or add it.

    Objects that the record already has are skipped. Like an imported file, a layer is taken to hold every
    specimen of the frames that it marks, so the record becomes complete.
    """
    confirmed = [entry.specimen for entry in record.entries if entry.is_confirmed]
    for specimen in specimens:
        if any(_shares_geometry(specimen, other) for other in confirmed):
            continue
        if specimen.landmarks is not None:
            owner = find_points_owner(record, specimen.landmarks).with_geometry(landmarks=specimen.landmarks)
            record = record.with_entry(replace(owner, origins=SpecimenRecord.from_specimen(specimen).origins))
        elif specimen.outline is not None:
            record, _ = assign_shape(record, specimen.outline, is_box=False, selected=None)
        else:
            record, _ = assign_shape(record, np.reshape(specimen.bounds, (2, 2)), is_box=True, selected=None)
    return replace(record, complete=True)


def _select_owner(candidates: Sequence[SpecimenRecord], scores: Sequence[float]) -> SpecimenRecord:
    return (
        candidates[int(np.argmax(scores))] if max(scores, default=0) > _MIN_OWNER_SCORE else SpecimenRecord()
    )


def _compute_containment(points: Array, shape: Specimen) -> float:
    """Return the fraction of `points` in the shape's padded box, plus a bonus for those in its outline."""
    points = drop_missing_points(points)
    if not len(points):
        return 0.0
    low, high = np.reshape(shape.bounds, (2, 2))
    margin = _BOX_MARGIN * np.linalg.norm(high - low)
    in_box = np.mean(((points >= low - margin) & (points <= high + margin)).all(axis=1))
    in_outline = 0 if shape.outline is None else points_in_poly(points, shape.outline).mean()
    return float(in_box + _INSIDE_OUTLINE_BONUS * in_outline)


def _shares_geometry(new: Specimen, old: Specimen) -> bool:
    pairs = ((new.landmarks, old.landmarks), (new.outline, old.outline), (new.box, old.box))
    return any(
        first is not None
        and second is not None
        and np.shape(first) == np.shape(second)
        and np.allclose(first, second, equal_nan=True)
        for first, second in pairs
    )
