"""Conversion of landmarks, curves and outlines to point sets that correspond across specimens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.polygons import orient_anticlockwise, resample_polyline
from shapefinder.core.morphometrics.correspondence import find_correspondences
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.morphometrics.procrustes import (
    align_procrustes,
    compute_procrustes_residual,
    fit_pose,
    to_complex,
)
from shapefinder.core.runtime.arrays import Array

# The number of known points that determines a similarity transform.
_MIN_POSE_POINT_COUNT = 2
# An outline's start point is searched at this many positions per outline point.
_OUTLINE_OVERSAMPLING = 4
_REGISTRATION_POINT_COUNT = 100
_REFLECTIONS = ((1, 1), (1, -1), (-1, 1), (-1, -1))


class PointSet(NamedTuple):
    """One specimen's points in the order of a `PointLayout`.

    Attributes
    ----------
    points : (point_count, 2) ndarray
        In image pixels, with NaN for the points that are not annotated.
    is_mirrored : bool
        Whether the points are a reflection of the template.
    """

    points: Array
    is_mirrored: bool


def has_enough_points(points: Array) -> Array:
    """Return a (...) mask of the (..., point_count, 2) shapes whose known points determine a pose."""
    return (~np.isnan(points[..., 0])).sum(axis=-1) >= _MIN_POSE_POINT_COUNT


def collect_annotated_points(specimen: Specimen, scheme: Scheme) -> Array:
    """Return the (annotated_point_count, 2) landmarks, then evenly spaced curve points; NaN where missing."""
    landmarks = specimen.landmarks
    if landmarks is None or not len(landmarks):
        landmarks = np.full((len(scheme.names), 2), np.nan)
    parts = [landmarks]
    for index, curve in enumerate(scheme.curves):
        is_present = index < len(specimen.curves)
        polyline = drop_missing_points(specimen.curves[index]) if is_present else np.empty((0, 2))
        if len(polyline) > 1:
            parts.append(resample_polyline(polyline, curve.n_points, False))
        else:
            parts.append(np.full((curve.n_points, 2), np.nan))
    return np.concatenate(parts)


def build_point_sets(
    specimens: Sequence[Specimen], annotated_points: Array, point_layout: PointLayout
) -> list[list[PointSet]]:
    """List each specimen's candidate point sets, best first.

    Parameters
    ----------
    specimens : sequence of Specimen
        The specimens of one category.
    annotated_points : (specimen_count, annotated_point_count, 2) ndarray
        Their `collect_annotated_points`.
    point_layout : PointLayout
        Has annotated points, outline points or both.

    Returns
    -------
    list of list of PointSet
        One list for each specimen, which is empty if only its box is usable. If the layout has both kinds
        of points and no specimen does, a synthetic specimen that links the two is appended.
    """
    outlines = {
        index: specimen.outline
        for index, specimen in enumerate(specimens)
        if specimen.outline is not None and point_layout.outline_point_count
    }
    if point_layout.annotated_point_count:
        return _build_from_landmarks(annotated_points, outlines, point_layout)
    point_sets: list[list[PointSet]] = [[] for _ in specimens]
    correspondences = find_correspondences(list(outlines.values()), point_layout.outline_point_count)
    for index, candidates in zip(outlines, correspondences, strict=True):
        point_sets[index] = [PointSet(candidate.points, candidate.mirrored) for candidate in candidates]
    return point_sets


def _build_from_landmarks(
    annotated_points: Array, outlines: dict[int, Array], point_layout: PointLayout
) -> list[list[PointSet]]:
    """Determine mirroring from the landmarks, and parametrise each outline to agree with them."""
    specimen_count = len(annotated_points)
    has_landmarks = has_enough_points(annotated_points)
    shapes = np.full((specimen_count, point_layout.point_count, 2), np.nan)
    shapes[has_landmarks, : point_layout.annotated_point_count] = annotated_points[has_landmarks]
    is_mirrored = np.zeros(specimen_count, bool)
    aligned_points, is_mirrored[has_landmarks] = align_procrustes(annotated_points[has_landmarks])

    synthetic_specimens = []
    if outlines:
        # The reference shape joins the mean landmarks and one specimen's outline, in the same coordinates.
        mean_points = np.nanmean(aligned_points, axis=0)
        indices_with_both = [index for index in outlines if has_landmarks[index]]
        if indices_with_both:
            source = max(indices_with_both, key=lambda index: np.sum(~np.isnan(annotated_points[index])))
            source_pose = fit_pose(mean_points, annotated_points[source], bool(is_mirrored[source]))
            reference_outline = source_pose.to_template(outlines[source])
        else:
            source = next(iter(outlines))
            reference_outline = _register_outline(outlines[source], mean_points)
        polygon = _oversample_outline(reference_outline, point_layout)
        polygon = np.roll(polygon, -polygon[:, 1].argmin(), axis=0)
        reference = np.concatenate([mean_points, polygon[::_OUTLINE_OVERSAMPLING]])

        for index, outline in outlines.items():
            shapes[index], is_mirrored[index] = _match_outline(
                shapes[index], outline, reference, point_layout
            )
        if not indices_with_both:
            pose = fit_pose(reference, shapes[source], bool(is_mirrored[source]))
            synthetic_specimens.append([PointSet(pose.to_image(reference), pose.mirrored)])

    point_sets = [
        [PointSet(shapes[index], bool(is_mirrored[index]))]
        if has_landmarks[index] or index in outlines
        else []
        for index in range(specimen_count)
    ]
    return point_sets + synthetic_specimens


def _oversample_outline(outline: Array, point_layout: PointLayout) -> Array:
    point_count = _OUTLINE_OVERSAMPLING * point_layout.outline_point_count
    return resample_polyline(orient_anticlockwise(outline), point_count, closed=True)


def _match_outline(shape: Array, outline: Array, reference: Array, point_layout: PointLayout) -> PointSet:
    """Fill a shape's outline points, choosing the start and direction that best match `reference`."""
    polygon = _oversample_outline(outline, point_layout)
    start_count = len(polygon)
    indices = (
        np.arange(start_count)[:, None] + np.arange(0, start_count, _OUTLINE_OVERSAMPLING)
    ) % start_count
    # The axes are mirroring, start point, point and coordinate.
    candidates = np.tile(shape, (2, start_count, 1, 1))
    candidates[0, :, point_layout.annotated_point_count :] = polygon[indices]
    candidates[1, :, point_layout.annotated_point_count :] = polygon[::-1][indices]
    unmirrored, mirrored = to_complex(candidates)
    residuals = compute_procrustes_residual(to_complex(reference), np.stack([unmirrored, mirrored.conj()]))
    mirror_index, start_index = np.unravel_index(residuals.argmin(), residuals.shape)
    return PointSet(candidates[mirror_index, start_index], bool(mirror_index))


def _register_outline(outline: Array, mean_points: Array) -> Array:
    """Make an outline horizontal and as long as `mean_points`, in the reflection that is nearest to them."""
    polygon = align_procrustes(resample_polyline(outline, _REGISTRATION_POINT_COUNT, closed=True)[None])[0][0]
    polygon *= np.ptp(mean_points[:, 1]) / np.ptp(polygon[:, 1])
    candidates = []
    for signs in _REFLECTIONS:
        reflected = polygon * signs
        candidates.append(reflected + np.array([0, mean_points[:, 1].min() - reflected[:, 1].min()]))

    def compute_chamfer_distance(candidate: Array) -> float:
        return np.linalg.norm(mean_points[:, None] - candidate, axis=-1).min(axis=1).sum()

    return min(candidates, key=compute_chamfer_distance)
