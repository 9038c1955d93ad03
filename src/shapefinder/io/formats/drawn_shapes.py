"""Grouping of shapes into specimens, for programs that save an image's drawings as a flat list."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.exchange import (
    ParsedAnnotations,
    arrange_named_landmarks,
    concatenate_annotations,
    sort_landmark_names,
)
from shapefinder.io.formats.masks import select_largest_polygon
from shapefinder.io.formats.metadata import Metadata, apply_metadata

_AREA_KINDS = ("outline", "box")
_MARGIN_FRACTION = 0.15
"""The maximum distance of a point from its specimen's box, as a fraction of the box's longer side."""
_MAX_QUERY_POINTS = 50
_BOUNDARY_SAMPLE_COUNT = 200


@dataclass(frozen=True, eq=False)
class DrawnShape:
    """One shape of a drawing program.

    Attributes
    ----------
    kind : {"outline", "box", "point", "landmarks", "curve"}
        A "point" is one landmark; "landmarks" are all of a specimen's, in order.
    points : (n, 2) ndarray
        Rows and columns. Only "landmarks" may have missing points.
    label : str
        The category of an outline or box; the name of a point or curve.
    group : hashable
        Shapes with the same group, other than None, form one specimen.
    ignored : bool
        Whether the shape marks a region that training ignores.
    metadata : mapping
        Fields of the shape's specimen, as `apply_metadata` takes them.
    """

    kind: Literal["outline", "box", "point", "landmarks", "curve"]
    points: Array
    label: str = ""
    group: Hashable = None
    ignored: bool = False
    metadata: Metadata = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_missing = np.isnan(self.points).any(axis=1)
        if is_missing.all() or (is_missing.any() and self.kind != "landmarks"):
            label = f" {self.label!r}" if self.label else ""
            raise ShapefinderError(f"the {self.kind} shape{label} has a missing coordinate")


_Group = list[DrawnShape]


def make_point_shape(points: Array, **fields: Any) -> DrawnShape:
    """Return (n, 2) `points` as one landmark if n is 1, else as a specimen's whole configuration."""
    return DrawnShape("point" if len(points) == 1 else "landmarks", points, **fields)


def assemble_annotations(records: Sequence[tuple[Photo, Sequence[DrawnShape]]]) -> ParsedAnnotations:
    """Return the content of a file, given each of its photos with the shapes drawn on it."""
    parts = []
    for photo, shapes in records:
        scheme, curve_names, specimens = _assemble(shapes)
        is_complete = photo.complete and all(shape.metadata.get("complete", True) for shape in shapes)
        record = replace(photo, specimens=tuple(specimens), complete=is_complete)
        parts.append(ParsedAnnotations([record], scheme, curve_names))
    return concatenate_annotations(parts)


def assemble_specimens(shapes: Sequence[DrawnShape]) -> tuple[Scheme, list[Specimen]]:
    """Group the shapes of one image into specimens.

    Each ungrouped outline or box is a specimen. Ungrouped points and curves join the specimen under them.

    Returns
    -------
    scheme : Scheme
        The landmarks' names, if the points have labels.
    specimens : list of Specimen
        Groups, outlines and boxes first, in the order of `shapes`.
    """
    scheme, _, specimens = _assemble(shapes)
    return scheme, specimens


def _assemble(shapes: Sequence[DrawnShape]) -> tuple[Scheme, tuple[str, ...], list[Specimen]]:
    # Points that all have the same label are identified by their order alone.
    labels = [shape.label for shape in shapes if shape.kind == "point"]
    has_named_points = len(set(labels)) > 1 or (len(labels) == 1 and any(labels))
    groups = _group_shapes(shapes, has_named_points)

    point_shapes = [[shape for shape in group if shape.kind == "point"] for group in groups]
    if has_named_points:
        scheme, landmarks = arrange_named_landmarks([_index_by_label(points) for points in point_shapes])
    else:
        scheme = Scheme()
        landmarks = [
            np.concatenate([shape.points for shape in points]) if points else None for points in point_shapes
        ]
    curve_labels = [[shape.label for shape in group if shape.kind == "curve"] for group in groups]
    has_named_curves = all(all(names) and len(set(names)) == len(names) for names in curve_labels)
    curve_names = sort_landmark_names(name for names in curve_labels for name in names if has_named_curves)
    pairs = zip(groups, landmarks, strict=True)
    return scheme, curve_names, [_build_specimen(group, points, curve_names) for group, points in pairs]


def _group_shapes(shapes: Sequence[DrawnShape], has_named_points: bool) -> list[_Group]:
    explicit_groups: dict[Hashable, _Group] = defaultdict(list)
    ungrouped = []
    for shape in shapes:
        if shape.group is not None or shape.kind in _AREA_KINDS:
            explicit_groups[shape if shape.group is None else shape.group].append(shape)
        else:
            ungrouped.append(shape)
    groups = [part for group in explicit_groups.values() for part in _split_by_category(group)]

    locator = _GroupLocator(groups)
    point_groups: list[_Group] = []
    for shape in ungrouped:
        if shape.kind != "curve":
            group = locator.find_group(shape)
            if group is None or not _can_add_points(group, shape, has_named_points):
                if not point_groups or not _can_add_points(point_groups[-1], shape, has_named_points):
                    point_groups.append([])
                group = point_groups[-1]
            group.append(shape)
    groups += point_groups

    locator = _GroupLocator(groups)
    for shape in ungrouped:
        if shape.kind == "curve":
            if (group := locator.find_group(shape)) is None:
                groups.append([shape])
            else:
                group.append(shape)
    return groups


def _split_by_category(group: _Group) -> list[_Group]:
    """Split a group whose areas differ in label: labelme numbers the instances of each label separately."""
    areas: dict[str, _Group] = defaultdict(list)
    for shape in group:
        if shape.kind in _AREA_KINDS:
            areas[shape.label].append(shape)
    if len(areas) < 2:
        return [group]
    parts = list(areas.values())
    locator = _GroupLocator(parts)
    for shape in group:
        if shape.kind not in _AREA_KINDS:
            (locator.find_group(shape) or parts[0]).append(shape)
    return parts


class _GroupLocator:
    """Finds the group of shapes that another shape lies on."""

    def __init__(self, groups: Sequence[_Group]) -> None:
        self._groups = [group for group in groups if not group[0].ignored]
        areas = [[shape for shape in group if shape.kind in _AREA_KINDS] or group for group in self._groups]
        boxes = [compute_bounding_box(np.concatenate([shape.points for shape in shapes])) for shapes in areas]
        self._corners = np.reshape(boxes, (-1, 2, 2))

    def find_group(self, shape: DrawnShape) -> _Group | None:
        points = drop_missing_points(shape.points)
        lower, upper, centre = self._corners[:, 0], self._corners[:, 1], points.mean(axis=0)
        margin = _MARGIN_FRACTION * (upper - lower).max(axis=1, keepdims=True)
        candidates = np.flatnonzero(((lower - margin <= centre) & (centre <= upper + margin)).all(axis=1))
        if len(candidates) < 2:
            return self._groups[candidates[0]] if len(candidates) else None
        sample = points[:: len(points) // _MAX_QUERY_POINTS + 1]
        return self._groups[min(candidates.tolist(), key=lambda index: self._rank_group(index, sample))]

    def _rank_group(self, index: int, points: Array) -> tuple[float, float]:
        """Return the mean distance of `points` outside the group, and its area to break ties."""
        from skimage.measure import points_in_poly

        outline, _ = select_largest_polygon(_select_points(self._groups[index], "outline"))
        if outline is None:
            outline = get_box_corners(compute_bounding_box(self._corners[index]))
        boundary = resample_polyline(outline, _BOUNDARY_SAMPLE_COUNT, closed=True)
        distances = np.linalg.norm(points[:, None] - boundary, axis=2).min(axis=1)
        is_outside = ~points_in_poly(points, outline)
        return float((distances * is_outside).mean()), float(np.ptp(outline, axis=0).prod())


def _can_add_points(group: _Group, shape: DrawnShape, has_named_points: bool) -> bool:
    first = next((other for other in group if other.kind in ("point", "landmarks")), None)
    if first and "landmarks" in (shape.kind, first.kind):
        return False
    return not has_named_points or all(other.kind != "point" or other.label != shape.label for other in group)


def _index_by_label(shapes: _Group) -> dict[str, Array]:
    points = {}
    for shape in shapes:
        if shape.label in points:
            raise ShapefinderError(f"group {shape.group} has two points named {shape.label!r}")
        points[shape.label] = shape.points[0]
    return points


def _select_points(group: _Group, kind: str) -> list[Array]:
    return [shape.points for shape in group if shape.kind == kind]


def _build_specimen(group: _Group, landmarks: Array | None, curve_names: Sequence[str]) -> Specimen:
    outline, box = select_largest_polygon(_select_points(group, "outline"))
    boxes, curves = _select_points(group, "box"), _select_points(group, "curve")
    if curves and curve_names:
        named_curves = {shape.label: shape.points for shape in group if shape.kind == "curve"}
        curves = [named_curves.get(name, np.empty((0, 2))) for name in curve_names]
    categories = [shape.label for shape in group if shape.kind in _AREA_KINDS and shape.label]
    specimen = Specimen(
        box=compute_bounding_box(np.concatenate(boxes)) if boxes else box,
        outline=outline,
        landmarks=next(iter(_select_points(group, "landmarks")), landmarks),
        curves=tuple(curves),
        category=categories[0] if categories else Specimen.category,
        ignored=group[0].ignored,
    )
    return apply_metadata(specimen, {key: value for shape in group for key, value in shape.metadata.items()})
