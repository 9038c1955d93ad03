"""Conversion of the user's Labels, Shapes and Points layers to specimens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from napari.layers import Labels, Layer, Points

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import normalize_name
from shapefinder.io.formats.exchange import arrange_named_landmarks
from shapefinder.io.formats.label_image import extract_specimens
from shapefinder.plugin.layers.frame import LayerFrame
from shapefinder.plugin.layers.transforms import apply_affine, compute_frame_to_world, compute_unit_factors
from shapefinder.project.assignment import get_shape_outline

SpecimensByFrame = dict[FrameSource, list[Specimen]]
_FramesByIndex = dict[tuple[int, ...], FrameSource]

_LANDMARK_NAME_FEATURES = ("landmark", "name", "label")


def convert_layer_to_specimens(
    layer: Layer, frames: Sequence[FrameSource], scheme: Scheme
) -> tuple[Scheme, SpecimensByFrame]:
    """Return the objects of `layer` as specimens, in the pixel coordinates of the frames that they lie on.

    Parameters
    ----------
    layer : Labels, Shapes or Points
        A user's layer. A 2D layer lies on the first of `frames`.
    frames : sequence of FrameSource
        Frames of one image. Objects on any other frame are left out.
    scheme : Scheme
        The project's scheme, which groups and orders the points of a Points layer.

    Returns
    -------
    scheme : Scheme
        The scheme of the specimens' landmarks. It is `scheme` if the layer names the same landmarks.
    specimens : dict
        The specimens of each frame that has any.
    """
    frames_by_index = {frame.index if isinstance(frame, LayerFrame) else (): frame for frame in frames}
    image_ndim = 2 + len(next(iter(frames_by_index)))
    if layer.ndim > image_ndim:
        raise ShapefinderError(
            f"{layer.name}: has {layer.ndim} dimensions, but the open image has {image_ndim}. "
            "Select the image that it belongs to."
        )
    if isinstance(layer, Points):
        return _convert_points(layer, frames_by_index, scheme)
    specimens: SpecimensByFrame = defaultdict(list)
    shapes = (
        _trace_labels(layer) if isinstance(layer, Labels) else zip(layer.data, layer.shape_type, strict=True)
    )
    for vertices, shape_type in shapes:
        is_closed = shape_type not in ("line", "path") and len(vertices) > 2
        if is_closed and (location := _locate_vertices(layer, vertices, frames_by_index)):
            frame, points = location
            specimens[frame].append(
                Specimen(box=compute_bounding_box(points))
                if shape_type == "rectangle"
                else Specimen(outline=get_shape_outline(points, shape_type))
            )
    return Scheme(), specimens


def count_repeated_names(layer: Points) -> int:
    """Return the number of landmark names that a feature repeats for each specimen; 0 if no feature does."""
    for names in _get_name_features(layer).values():
        name_count, rows = len({*map(normalize_name, names)}), range(len(names))
        if name_count < len(names):
            row_groups = [rows[start : start + name_count] for start in rows[::name_count]]
            if _has_each_name_once(names, row_groups):
                return name_count
    return 0


def _convert_points(layer: Points, frames: _FramesByIndex, scheme: Scheme) -> tuple[Scheme, SpecimensByFrame]:
    """Group the points by the `specimen` feature if there is one, then into runs of the scheme's length."""
    layer_scheme = layer.metadata.get("scheme")
    layer_scheme = layer_scheme if isinstance(layer_scheme, Scheme) else Scheme()
    rows_by_owner: dict[tuple[FrameSource, object], list[int]] = defaultdict(list)
    points = np.empty((len(layer.data), 2))
    for row, owner in enumerate(layer.features.get("specimen", [None] * len(points))):
        if location := _locate_vertices(layer, layer.data[row, None], frames):
            points[row] = location[1][0]
            rows_by_owner[location[0], owner].append(row)

    landmark_count = len(layer_scheme.names or scheme.names or next(iter(rows_by_owner.values()), ()))
    specimen_frames, row_groups = [], []
    for (frame, _), rows in rows_by_owner.items():
        if len(rows) % landmark_count:
            raise ShapefinderError(
                f"{layer.name}: has {len(rows)} points on {frame.label}; "
                f"expected a multiple of {landmark_count}, the number of landmarks."
            )
        specimen_frames += [frame] * (len(rows) // landmark_count)
        row_groups += np.reshape(rows, (-1, landmark_count)).tolist()

    point_scheme = layer_scheme if layer_scheme.names else Scheme.numbered(landmark_count)
    landmark_sets = [points[rows] for rows in row_groups]
    expected_scheme = layer_scheme if layer_scheme.names else scheme
    if landmark_count > 1 and (names := _find_landmark_names(layer, row_groups, expected_scheme)):
        named_points = [{names[row]: points[row] for row in rows} for rows in row_groups]
        point_scheme, arranged = arrange_named_landmarks(named_points)
        landmark_sets = [landmarks for landmarks in arranged if landmarks is not None]

    photo = Photo(Path(), UNKNOWN_SHAPE, tuple(Specimen(landmarks=landmarks) for landmarks in landmark_sets))
    dataset = Dataset((photo,), point_scheme).reorder_landmarks(layer_scheme).reorder_landmarks(scheme)
    specimens: SpecimensByFrame = defaultdict(list)
    for frame, specimen in zip(specimen_frames, dataset.photos[0].specimens, strict=True):
        specimens[frame].append(specimen)
    return dataset.scheme, specimens


def _find_landmark_names(layer: Points, row_groups: Sequence[list[int]], scheme: Scheme) -> list[str]:
    """Return each row's landmark name, if a feature holds them. Such a feature may name specimens instead."""
    for feature, names in _get_name_features(layer).items():
        if _has_each_name_once(names, row_groups):
            return names
        used_names = {*map(normalize_name, names)}
        if any(normalize_name(name) in used_names for name in scheme.names if not name.isdigit()):
            raise ShapefinderError(
                f"{layer.name}: its {feature!r} feature does not give every specimen each name once. "
                "Correct the names, or identify the specimens with a 'specimen' feature."
            )
    return []


def _get_name_features(layer: Points) -> dict[str, list[str]]:
    features = layer.features
    return {name: [*map(str, features[name])] for name in _LANDMARK_NAME_FEATURES if name in features}


def _has_each_name_once(names: Sequence[str], row_groups: Sequence[Sequence[int]]) -> bool:
    """Return whether every group of rows has the same set of names, with no duplicates."""
    name_sets = [{normalize_name(names[row]) for row in rows} for rows in row_groups]
    all_names = set().union(*name_sets)
    return all(
        len(name_set) == len(rows) == len(all_names)
        for name_set, rows in zip(name_sets, row_groups, strict=True)
    )


def _locate_vertices(
    layer: Layer, vertices: Array, frames: _FramesByIndex
) -> tuple[FrameSource, Array] | None:
    """Return the frame that (n, ndim) `vertices` of `layer` lie on, and their (n, 2) pixel coordinates."""
    frame = next(iter(frames.values()))
    world = np.array([layer.data_to_world(vertex) for vertex in vertices])
    unit_factors = np.ones(2)
    if isinstance(frame, LayerFrame):
        unit_factors = compute_unit_factors(layer, frame.layer.units)
        if frame.index and (slider_count := layer.ndim - 2):
            position = np.round(frame.layer.world_to_data(world[0])[:-2]).astype(int).tolist()
            index = (*frame.index[:-slider_count], *position[-slider_count:])
            if index not in frames:
                return None
            frame = frames[index]
    return frame, apply_affine(np.linalg.inv(compute_frame_to_world(frame)), world[:, -2:] * unit_factors)


def _trace_labels(layer: Labels) -> Iterator[tuple[Array, str]]:
    """Yield the (n, ndim) vertices and the shape type of each label's outline."""
    data = layer.data[0] if layer.multiscale else layer.data
    for index in np.ndindex(data.shape[:-2]):
        for specimen in extract_specimens(np.asarray(data[index])):
            if (outline := specimen.outline) is not None:
                yield np.column_stack([np.tile(index, (len(outline), 1)), outline]), "polygon"
