"""napari's CSV files of Points and Shapes layers: rows and columns from the first pixel's centre.

napari's own reader ignores EXIF rotation, so the coordinates refer to the pixels as stored.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, has_geometry
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    Export,
    HyperstackRecord,
    ParsedAnnotations,
    validate_frame,
)
from shapefinder.io.formats.masks import make_ellipse
from shapefinder.io.formats.metadata import METADATA_KEY, encode_metadata, format_json
from shapefinder.io.formats.naming import format_photo_path, list_landmark_names, make_output_paths
from shapefinder.io.formats.stored_pixels import convert_to_stored_pixels, split_frame_index
from shapefinder.io.limits import MAX_NAMED_LANDMARKS, check_limit
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import encode_table, fit_row_to_header, has_table
from shapefinder.io.text import parse_number, round_coordinates

_LAYER_SUFFIX = re.compile(r"(?i)[\s._-](points|shapes|landmarks)$")
_NAME_FEATURES = ("landmark", "name", "label")
_MAX_AXIS_COUNT = 4

_Cells = dict[str, str]
_FrameKey = tuple[str, tuple[int, ...]]
"""An image's name, and the indices along the axes before the rows and columns."""


def is_napari_csv(file: AnnotationFile) -> bool:
    """Return whether `file` has napari's axis columns."""
    return has_table(file.text, _is_header)


def _is_header(titles: list[str]) -> bool:
    return {"axis-0", "axis-1"} <= {title.lower() for title in titles}


def read_napari_csv(file: AnnotationFile) -> ParsedAnnotations:
    """Read a Points or Shapes layer. Axes before the last two are the frame: time, then depth."""
    (header_line_number, titles), *body = file.parse_table(_is_header)
    keys = [title.lower() for title in titles]
    axis_count = sum(key.startswith("axis-") for key in keys)
    if axis_count > _MAX_AXIS_COUNT:
        raise ShapefinderError(
            f"line {header_line_number}: has {axis_count} axes; expected 2 to {_MAX_AXIS_COUNT}"
        )
    if "vertex-index" in keys and "shape-type" not in keys:
        raise ShapefinderError(f"line {header_line_number}: has a vertex-index column, but no shape-type")
    default_image = _LAYER_SUFFIX.sub("", file.path.stem)

    vertices: dict[_FrameKey, dict[str, list[tuple[_Cells, Array]]]] = defaultdict(lambda: defaultdict(list))
    for row in body:
        line_number, cells = row[0], dict(zip(keys, fit_row_to_header(row, titles), strict=False))
        *position, y, x = (parse_number(cells[f"axis-{axis}"], line_number) for axis in range(axis_count))
        if not all(index.is_integer() for index in position):
            raise ShapefinderError(f"line {line_number}: {THREE_D_MESSAGE}")
        frame_key = (
            cells.get("image") or default_image,
            tuple(validate_frame(index) or 0 for index in position),
        )
        shape_key = cells["index"] if "shape-type" in keys else cells.get("specimen", "")
        vertices[frame_key][shape_key].append((cells, convert_from_xy([x, y], pixel_centre=0)[0]))

    records = []
    names: tuple[str, ...] = ()
    for (image, indices), groups in vertices.items():
        shapes = []
        for group in groups.values():
            metadata: dict[str, Any] = next(
                (json.loads(cells[METADATA_KEY]) for cells, _ in group if cells.get(METADATA_KEY)), {}
            )
            names = tuple(map(str, metadata.get("landmarks", names)))
            shapes += (
                [_decode_shape(group, metadata)] if "shape-type" in keys else _decode_points(group, metadata)
            )
        time, depth = (0, None, *indices)[-2:] if len(indices) != 1 else (0, indices[0])
        records.append(
            (HyperstackRecord(parse_stored_path(image), UNKNOWN_SHAPE, frame=depth, time=time or 0), shapes)
        )
    annotations = assemble_annotations(records)
    return replace(
        annotations,
        scheme=Scheme(names) if names else annotations.scheme,
        ignores_exif=True,
        named_after_file="image" not in keys,
    )


def _decode_points(vertices: Sequence[tuple[_Cells, Array]], metadata: dict[str, Any]) -> list[DrawnShape]:
    """Decode the points that have one value of the `specimen` feature, or all points if there is none."""
    group = vertices[0][0].get("specimen") or None
    labels = [next((cells[key] for key in _NAME_FEATURES if cells.get(key)), "") for cells, _ in vertices]
    if names := metadata.get("landmarks"):
        check_limit(len(names), MAX_NAMED_LANDMARKS, "landmark names")
        points = {label: point for label, (_, point) in zip(labels, vertices, strict=True)}
        if len(points) == len(vertices) and points.keys() <= set(names):
            landmarks = np.array([points.get(name, [np.nan, np.nan]) for name in names])
            return [DrawnShape("landmarks", landmarks, group=group, metadata=metadata)]
    return [
        DrawnShape("point", point[None], label, group, metadata=metadata)
        for label, (_, point) in zip(labels, vertices, strict=True)
    ]


def _decode_shape(vertices: Sequence[tuple[_Cells, Array]], metadata: dict[str, Any]) -> DrawnShape:
    cells, points = vertices[0][0], np.array([point for _, point in vertices])
    fields: dict[str, Any] = {"group": cells.get("specimen") or None, "metadata": metadata}
    match cells["shape-type"].lower():
        case "polygon":
            return DrawnShape("outline", points, **fields)
        case "rectangle":
            return DrawnShape("box", points, **fields)
        case "ellipse":
            # An ellipse is stored as the four corners of its box, which may be rotated.
            semi_axes = (points[1] - points[0]) / 2, (points[2] - points[1]) / 2
            return DrawnShape("outline", make_ellipse(points.mean(axis=0), *semi_axes), **fields)
        case "path" | "line":
            return DrawnShape("curve", points, cells.get("curve", ""), **fields)
    raise ShapefinderError(f"the shape-type {cells['shape-type']!r} is unknown")


def write_napari_csv(dataset: Dataset, path: Path) -> Export:
    """Encode a Points file and a Shapes file for each image that has such geometry."""
    photos_by_path: dict[Path, list[Photo]] = defaultdict(list)
    for photo in dataset.photos:
        specimens = [
            specimen for specimen in photo.specimens if not specimen.ignored and has_geometry(specimen)
        ]
        if specimens:
            photos_by_path[photo.path].append(
                convert_to_stored_pixels(replace(photo, specimens=tuple(specimens)))
            )
    images = [replace(photos[0], frame=None) for photos in photos_by_path.values()]
    names = list_landmark_names(dataset)

    def encode_files() -> Iterator[tuple[Path, bytes]]:
        for photos, target in zip(
            photos_by_path.values(), make_output_paths(path, images, "_points.csv"), strict=True
        ):
            points, shapes = (
                _encode_points(photos, names, target.parent),
                _encode_shapes(photos, target.parent),
            )
            if points:
                yield target, points
            if shapes:
                stem = target.stem if target == path else target.stem.removesuffix("_points")
                yield (
                    path if target == path and not points else target.with_name(f"{stem}_shapes.csv"),
                    shapes,
                )

    return Export(encode_files())


def _encode_points(photos: Sequence[Photo], names: Sequence[str], directory: Path) -> bytes:
    rows: list[list[Any]] = []
    for photo in photos:
        position, image = _get_position(photo), format_photo_path(photo, directory)
        for specimen in photo.specimens:
            if specimen.landmarks is not None:
                # napari cannot hold a missing point, so the metadata list all names.
                metadata = _format_metadata(photo, specimen, landmarks=names[: len(specimen.landmarks)])
                for name, point in zip(names, round_coordinates(specimen.landmarks), strict=False):
                    if not np.isnan(point).any():
                        rows.append(
                            [len(rows), *position, *point.tolist(), name, specimen.id, image, metadata]
                        )
                        metadata = ""
    header = ["index", *_list_axis_titles(photos[0]), "landmark", "specimen", "image", METADATA_KEY]
    return encode_table(header, rows) if rows else b""


def _encode_shapes(photos: Sequence[Photo], directory: Path) -> bytes:
    rows: list[list[Any]] = []
    shape_index = 0
    for photo in photos:
        position, image = _get_position(photo), format_photo_path(photo, directory)
        for specimen in photo.specimens:
            for shape_type, curve_name, points in _list_shapes(specimen):
                metadata = _format_metadata(photo, specimen)
                for vertex_index, point in enumerate(round_coordinates(points).tolist()):
                    features = [curve_name, specimen.id, image, "" if vertex_index else metadata]
                    rows.append([shape_index, shape_type, vertex_index, *position, *point, *features])
                shape_index += 1
    axes = _list_axis_titles(photos[0])
    header = ["index", "shape-type", "vertex-index", *axes, "curve", "specimen", "image", METADATA_KEY]
    return encode_table(header, rows) if rows else b""


def _list_shapes(specimen: Specimen) -> Iterator[tuple[str, str, Array]]:
    """Yield the shape type, curve name and vertices of each shape of `specimen`."""
    if specimen.outline is not None:
        yield "polygon", "", specimen.outline
    elif specimen.box is not None:
        yield "rectangle", "", get_box_corners(specimen.box)
    for number, curve in enumerate(map(drop_missing_points, specimen.curves), 1):
        if len(curve) > 1:
            yield "path", f"curve {number}", curve


def _get_position(photo: Photo) -> tuple[int, ...]:
    return () if photo.frame is None else split_frame_index(photo.path, photo.frame)


def _list_axis_titles(photo: Photo) -> list[str]:
    return [f"axis-{axis}" for axis in range(len(_get_position(photo)) + 2)]


def _format_metadata(photo: Photo, specimen: Specimen, **values: Any) -> str:
    return format_json(encode_metadata(specimen) | values | ({} if photo.complete else {"complete": False}))
