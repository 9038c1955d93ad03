"""COCO data sets: x and y from the photo's top left corner. Further fields are stored under added keys."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen, drop_missing_points
from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import (
    convert_from_xy,
    convert_to_xy,
    convert_xywh_to_box,
    discard_if_all_missing,
    has_geometry,
    has_points,
)
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    Export,
    ParsedAnnotations,
    arrange_named_landmarks,
    validate_frame,
    validate_scale,
    validate_shape,
    validate_time,
)
from shapefinder.io.formats.masks import select_largest_polygon, trace_run_lengths
from shapefinder.io.formats.metadata import apply_metadata, encode_provenance, format_json
from shapefinder.io.formats.naming import format_photo_path
from shapefinder.io.limits import MAX_VERTICES
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.serialization.structuring import structure_json, unstructure_json
from shapefinder.io.text import round_coordinates

_FLOAT_DIGITS = 15
_BOX_TOLERANCE = 1e-6
_VISIBLE = 2
# The compressed run-length encoding: printable characters of 5 value bits and a continuation bit.
_RLE_OFFSET, _RLE_BITS, _RLE_VALUE_MASK, _RLE_SIGN_BIT, _RLE_CONTINUATION_BIT = 48, 5, 0x1F, 0x10, 0x20
_RLE_MAX_SHIFT = 60


def is_coco(file: AnnotationFile) -> bool:
    """Return whether `file` has COCO's keys."""
    return all(re.search(rf'"{key}"\s*:', file.text) for key in ("images", "file_name"))


def read_coco(file: AnnotationFile) -> ParsedAnnotations:
    """Read a COCO data set. Images without annotations are kept as background."""
    document = file.parse_json()
    if not isinstance(document, dict) or "images" not in document:
        raise ShapefinderError("is not COCO with a list of images, nor labelme, VIA, GeoJSON or Slicer JSON")
    categories = {str(entry["id"]): entry for entry in document.get("categories") or []}
    images = {str(entry["id"]): entry for entry in document["images"]}
    if len(images) < len(document["images"]):
        raise ShapefinderError("two images have the same id")
    image_ids, specimens, keypoint_names = [], [], []
    for number, entry in enumerate(document.get("annotations") or [], 1):
        with add_path_to_errors(f"{file.path}: annotation {number}", "is not valid COCO"):
            if str(entry["image_id"]) not in images:
                raise ShapefinderError(f"no image has the id {entry['image_id']}")
            category = categories.get(str(entry.get("category_id")), {})
            image_ids.append(str(entry["image_id"]))
            specimens.append(_decode_annotation(entry, category))
            keypoint_names.append(tuple(map(str, category.get("keypoints") or ())))
    if "scheme" in document:
        scheme = _decode_scheme(document["scheme"])
    else:
        scheme, specimens = _unify_keypoint_names(specimens, keypoint_names)

    specimens_by_image = defaultdict(list)
    for image_id, specimen in zip(image_ids, specimens, strict=True):
        specimens_by_image[image_id].append(specimen)
    photos = [
        Photo(
            parse_stored_path(entry["file_name"]),
            validate_shape(entry.get("height"), entry.get("width")),
            tuple(specimens_by_image[image_id]),
            validate_frame(entry.get("frame")),
            bool(entry.get("complete", True)),
            time_s=validate_time(entry.get("time_s")),
            clip=str(entry.get("clip_name") or ""),
        )
        for image_id, entry in images.items()
    ]
    return ParsedAnnotations(photos, scheme)


def _decode_scheme(entry: Any) -> Scheme:
    scheme = structure_json(Scheme, entry, "scheme")
    scheme.check_references()
    for curve in scheme.curves:
        if not 2 <= curve.n_points <= MAX_VERTICES:
            raise ShapefinderError(
                f"scheme: curve {curve.name!r} has n_points {curve.n_points}; expected 2 to {MAX_VERTICES:,}"
            )
    return scheme


def _unify_keypoint_names(
    specimens: list[Specimen], keypoint_names: Sequence[tuple[str, ...]]
) -> tuple[Scheme, list[Specimen]]:
    """Put all landmarks in one order: each category lists its own keypoint names."""
    named_points = {
        specimen: (names, specimen.landmarks)
        for specimen, names in zip(specimens, keypoint_names, strict=True)
        if specimen.landmarks is not None and len(specimen.landmarks) == len(names)
    }
    name_lists = {names for names, _ in named_points.values()}
    if len(name_lists) <= 1:
        return Scheme(next(iter(name_lists), next(filter(None, keypoint_names), ()))), specimens
    for names in name_lists:
        if len(set(names)) < len(names):
            raise ShapefinderError(
                f"the categories differ in their keypoints, and one repeats a name: {names}"
            )
    scheme, landmarks = arrange_named_landmarks(
        [dict(zip(names, points, strict=True)) for names, points in named_points.values()]
    )
    reordered = dict(zip(named_points, landmarks, strict=True))
    return scheme, [
        replace(specimen, landmarks=reordered.get(specimen, specimen.landmarks)) for specimen in specimens
    ]


def _decode_annotation(entry: dict[str, Any], category: dict[str, Any]) -> Specimen:
    outline, box = select_largest_polygon(_decode_segmentation(entry.get("segmentation") or []))
    is_ignored = any(float(entry.get(key) or 0) for key in ("iscrowd", "ignore"))
    if is_ignored and box:
        outline = None
    if entry.get("bbox") and any(entry["bbox"]):
        box = convert_xywh_to_box(*map(float, entry["bbox"]))
    specimen = Specimen(
        outline=outline,
        landmarks=_decode_keypoints(entry.get("keypoints") or [], len(category.get("keypoints") or [])),
        curves=tuple(_decode_polyline(curve) for curve in entry.get("curves") or []),
        ignored=is_ignored,
        scale=validate_scale(entry.get("scale")) if "unit" in entry else None,
    )
    metadata = entry | {"category": str(category.get("name") or "").strip() or None}
    if entry.get("review") not in list(ReviewStatus):
        # Some annotation programs give manual annotations a score of 1.
        is_predicted = isinstance(entry.get("score"), int | float) and entry["score"] < 1
        metadata["review"] = ReviewStatus.UNREVIEWED if is_predicted else None
    specimen = apply_metadata(specimen, metadata)
    # COCO always has a box. One that only repeats the points' extent was not drawn by anyone.
    is_redundant = box and has_points(specimen) and np.allclose(specimen.bounds, box, 0, _BOX_TOLERANCE)
    return specimen if is_redundant and not isinstance(specimen, Detection) else replace(specimen, box=box)


def _decode_keypoints(values: list[Any], name_count: int) -> Array | None:
    numbers = np.array(values, dtype=float).ravel()
    if numbers.size and numbers.size == 4 * name_count:
        raise ShapefinderError(THREE_D_MESSAGE)
    if numbers.size % 3:
        raise ShapefinderError(f"its keypoints are {numbers.size} numbers, which are not triples of x, y, v")
    triples = numbers.reshape(-1, 3)
    return discard_if_all_missing(convert_from_xy(np.where(triples[:, 2:] > 0, triples[:, :2], np.nan)))


def _decode_polyline(values: list[Any]) -> Array:
    points = convert_from_xy(values)
    if np.isnan(points).any():
        raise ShapefinderError("a polygon or curve has a missing coordinate")
    return points


def _decode_segmentation(segmentation: Any) -> list[Array]:
    if isinstance(segmentation, dict):
        counts, (height, width) = segmentation["counts"], map(int, segmentation["size"])
        run_lengths = _decompress_run_lengths(counts) if isinstance(counts, str) else counts
        return trace_run_lengths(run_lengths, (height, width), column_major=True)
    polygons = [segmentation] if segmentation and not isinstance(segmentation[0], list) else segmentation
    return [_decode_polyline(polygon) for polygon in polygons if polygon]


def _decompress_run_lengths(text: str) -> list[int]:
    """Decode signed variable-length integers. From the fourth on, each is relative to the second last."""
    run_lengths: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - _RLE_OFFSET
        value, shift = value | (bits & _RLE_VALUE_MASK) << shift, shift + _RLE_BITS
        if shift > _RLE_MAX_SHIFT:
            raise ShapefinderError("its run lengths are damaged")
        if not bits & _RLE_CONTINUATION_BIT:
            value -= (1 << shift) if bits & _RLE_SIGN_BIT else 0
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = shift = 0
    return run_lengths


def write_coco(dataset: Dataset, path: Path) -> Export:
    """Encode a COCO data set. Each annotation becomes text at once, which bounds the memory in use."""
    category_names = dict.fromkeys(
        specimen.category for photo in dataset.photos for specimen in photo.specimens
    )
    category_ids = {name: number for number, name in enumerate(category_names or [Specimen.category], 1)}
    keypoints = {"keypoints": dataset.scheme.names, "skeleton": []} if dataset.scheme.names else {}
    categories = [format_json({"id": key, "name": name} | keypoints) for name, key in category_ids.items()]
    images: list[str] = []
    annotations: list[str] = []
    for image_id, photo in enumerate(dataset.photos, 1):
        image = {"id": image_id, "file_name": format_photo_path(photo, path.parent)}
        image |= {"width": photo.shape[1], "height": photo.shape[0]}
        image |= {} if photo.frame is None else {"frame": photo.frame}
        image |= {} if photo.time_s is None else {"time_s": photo.time_s}
        image |= {"clip_name": photo.clip} if photo.clip else {}
        images.append(format_json(image if photo.complete else image | {"complete": False}))
        for specimen in photo.specimens:
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            ids["category_id"] = category_ids[specimen.category]
            annotations.append(format_json(ids | _encode_annotation(specimen, len(dataset.scheme.names))))
    sections = {
        "info": format_json({"description": "Written by napari-shapefinder"}),
        "scheme": format_json(unstructure_json(dataset.scheme)),
        "categories": _join_list(categories),
        "images": _join_list(images),
        "annotations": _join_list(annotations),
    }
    text = "{\n" + ",\n".join(f'"{key}": {value}' for key, value in sections.items()) + "\n}\n"
    return Export([(path, text.encode())])


def _encode_annotation(specimen: Specimen, landmark_count: int) -> dict[str, Any]:
    corners = (
        convert_to_xy(np.reshape(specimen.bounds, (2, 2))) if has_geometry(specimen) else np.zeros((2, 2))
    )
    size, outline = round_coordinates(corners[1] - corners[0]), specimen.outline
    entry: dict[str, Any] = {
        "iscrowd": int(specimen.ignored),
        "bbox": [*corners[0].tolist(), *size.tolist()],
        "area": round(float(size.prod()) if outline is None else compute_area(outline), 3),
        "segmentation": [] if outline is None else [_flatten_xy(outline)],
    }
    # pycocotools reads the keypoints of every annotation of a keypoint data set.
    landmarks = np.full((landmark_count, 2), np.nan) if specimen.landmarks is None else specimen.landmarks
    if len(landmarks):
        xy = convert_to_xy(landmarks).tolist()
        triples = [(0, 0, 0) if math.isnan(x + y) else (x, y, _VISIBLE) for x, y in xy]
        entry["keypoints"] = [value for triple in triples for value in triple]
        entry["num_keypoints"] = sum(visibility > 0 for _, _, visibility in triples)
    optional_values = {
        "curves": [_flatten_xy(drop_missing_points(curve)) for curve in specimen.curves],
        "specimen_id": specimen.id,
        "name": specimen.name,
        "comment": specimen.comment,
    }
    entry |= {key: value for key, value in optional_values.items() if value}
    if specimen.scale is not None:
        # Pose data sets use "scale" for something else; "unit" marks it as a pixel size.
        entry |= {"scale": float(specimen.scale), "unit": specimen.unit}
    return entry | {"review": str(specimen.review)} | encode_provenance(specimen, _FLOAT_DIGITS)


def _flatten_xy(points: Array) -> list[float]:
    values: list[float] = convert_to_xy(points).ravel().tolist()
    return values


def _join_list(items: Sequence[str]) -> str:
    return "[\n" + ",\n".join(items) + "\n]"
