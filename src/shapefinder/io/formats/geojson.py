"""QuPath's GeoJSON: one file for each image, in pixels from the top left corner."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations, make_point_shape
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, HyperstackRecord, ParsedAnnotations
from shapefinder.io.formats.metadata import UNREVIEWED

_PREDICTED_OBJECT_TYPES = ("detection", "cell", "tile")
_IGNORE_CLASS = "Ignore*"


def is_geojson(file: AnnotationFile) -> bool:
    """Return whether `file` has a GeoJSON feature or feature collection."""
    return bool(re.search(r'"type"\s*:\s*"Feature(Collection)?"', file.text))


def read_geojson(file: AnnotationFile) -> ParsedAnnotations:
    """Read a feature, a list of them or a collection. A classification is a category."""
    document = file.parse_json()
    features = document.get("features", [document]) if isinstance(document, dict) else document
    shapes_by_plane: dict[tuple[int, int], list[DrawnShape]] = defaultdict(list)
    for number, feature in enumerate(features, 1):
        with add_path_to_errors(f"{file.path}: feature {number}", "is not valid GeoJSON"):
            if feature["geometry"] is not None:
                plane = feature["geometry"].get("plane") or {}
                depth, time = (max(int(plane.get(axis, 0)), 0) for axis in "zt")
                shapes_by_plane[depth, time] += _decode_feature(feature, number)
    records = [
        (HyperstackRecord(Path(file.path.stem), UNKNOWN_SHAPE, frame=depth, time=time), shapes)
        for (depth, time), shapes in (shapes_by_plane or {(0, 0): []}).items()
    ]
    return replace(assemble_annotations(records), named_after_file=True)


def _decode_feature(feature: dict[str, Any], number: int) -> list[DrawnShape]:
    properties = feature.get("properties") or {}
    classification = properties.get("classification") or ""
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    name, category = str(properties.get("name") or ""), str(classification)
    object_type = properties.get("objectType") or properties.get("object_type")
    metadata = dict(UNREVIEWED) if object_type in _PREDICTED_OBJECT_TYPES else {}

    geometry_type, coordinates = feature["geometry"]["type"], feature["geometry"]["coordinates"]
    match geometry_type:
        case "Polygon" | "MultiPolygon":
            polygons = [coordinates] if geometry_type == "Polygon" else coordinates
            metadata["name"] = name
            return [
                DrawnShape(
                    "outline", _open_ring(rings[0]), category, number, category == _IGNORE_CLASS, metadata
                )
                for rings in polygons
            ]
        case "LineString" | "MultiLineString":
            lines = [coordinates] if geometry_type == "LineString" else coordinates
            return [
                DrawnShape("curve", _decode_points(line), name or category, metadata=metadata)
                for line in lines
            ]
        case "Point" | "MultiPoint":
            points = _decode_points([coordinates] if geometry_type == "Point" else coordinates)
            return [make_point_shape(points, label=name or category, metadata=metadata)]
    raise ShapefinderError(f"its geometry type {geometry_type!r} is not supported")


def _decode_points(positions: list[list[float]]) -> Array:
    if any(len(position) != 2 for position in positions):
        raise ShapefinderError(THREE_D_MESSAGE)
    return convert_from_xy(positions)


def _open_ring(positions: list[list[float]]) -> Array:
    """Return a GeoJSON linear ring without its repeated first vertex."""
    points = _decode_points(positions)
    return points[:-1] if len(points) > 1 and np.array_equal(points[0], points[-1]) else points
