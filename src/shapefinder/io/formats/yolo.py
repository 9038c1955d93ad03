"""YOLO data sets: a text file for each image, with coordinates as fractions of its width and height."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.morphometrics.shape_prior import compute_mirror_order
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import (
    convert_from_xy,
    convert_to_xy,
    discard_if_all_missing,
    has_geometry,
)
from shapefinder.io.formats.exchange import Export, ParsedAnnotations
from shapefinder.io.formats.metadata import (
    apply_photo_metadata,
    encode_photo_metadata,
    encode_sidecar,
    read_sidecar,
)
from shapefinder.io.formats.naming import list_landmark_names, make_photo_stems
from shapefinder.io.formats.overlay import convert_to_uint8, get_displayed_frame
from shapefinder.io.text import is_number, parse_number, read_text, split_lines

CONFIG_SUFFIXES = (".yaml", ".yml")

_CLASS_LIST_NAMES = ("classes.txt", "obj.names")
_MAX_CONFIG_DEPTH = 4
"""How many directories above a label file its data set's YAML file is looked for."""
_MAX_FRACTION = 2.0
_BOX_VALUE_COUNT = 4
_DECIMALS = 7
_VISIBLE = 2
_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")

_Task = Literal["pose", "segment", "detect"]


def get_dataset_directory(config_path: Path) -> Path:
    """Return the directory that holds the labels of the data set that a YAML file describes."""
    directory = config_path.with_suffix("")
    return directory if directory.is_dir() else config_path.parent


def is_yolo_labels(file: AnnotationFile) -> bool:
    """Return whether `file` has rows of a class and fractions, in a YOLO directory layout."""
    path = file.path.absolute()
    has_class_list = any((path.parent / name).is_file() for name in _CLASS_LIST_NAMES)
    if not (has_class_list or "labels" in path.parts[-_MAX_CONFIG_DEPTH:]):
        return False
    rows = [tokens for _, tokens in _split_rows(file)]
    return not rows or (
        len(rows[0]) > _BOX_VALUE_COUNT
        and all(map(is_number, rows[0]))
        and all(abs(parse_number(token, 1)) <= _MAX_FRACTION for token in rows[0][1:])
    )


def read_yolo_labels(file: AnnotationFile) -> ParsedAnnotations:
    """Read the boxes, polygons or keypoints of one image. An empty file marks background."""
    path = file.path.absolute()
    config = _find_config(path.parent)
    categories = config.get("names") or {}
    if isinstance(categories, list):
        categories = dict(enumerate(categories))
    specimens = []
    for line_number, tokens in _split_rows(file):
        class_index, *values = (parse_number(token, line_number) for token in tokens)
        if not class_index.is_integer() or not np.all(np.abs(values) <= _MAX_FRACTION):
            raise ShapefinderError(
                f"line {line_number}: is not a class index followed by fractions from 0 to 1"
            )
        specimen = _decode_row(np.array(values), config.get("kpt_shape"), line_number)
        specimens.append(replace(specimen, category=str(categories.get(int(class_index), int(class_index)))))

    # The image is where the last directory called labels is called images instead.
    label_root = next((parent for parent in path.parents if parent.name == "labels"), None)
    image_directory = label_root.with_name("images") if label_root else None
    image_path = Path(path.stem)
    if label_root and image_directory and image_directory.is_dir():
        image_path = Path("images", path.parent.relative_to(label_root), path.stem)
    else:
        image_directory = None
    photo = apply_photo_metadata(Photo(image_path, UNKNOWN_SHAPE, tuple(specimens)), read_sidecar(path))
    names = next(iter((config.get("kpt_names") or {}).values()), ())
    return ParsedAnnotations(
        [photo], Scheme(tuple(map(str, names))), units="fractions", image_directory=image_directory
    )


def _split_rows(file: AnnotationFile) -> list[tuple[int, list[str]]]:
    is_empty = not file.path.read_bytes().strip()
    lines = [] if is_empty else split_lines(file.text)
    return [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]


def _decode_row(values: Array, keypoint_shape: Any, line_number: int) -> Specimen:
    """Decode the values after the class index. One further value at the end is a prediction's confidence."""
    keypoint_count, dimension = map(int, keypoint_shape or (0, 0))
    if keypoint_shape:
        expected_count = _BOX_VALUE_COUNT + keypoint_count * dimension
    else:
        expected_count = max(_BOX_VALUE_COUNT, len(values) // 2 * 2)
    if len(values) - expected_count not in (0, 1):
        raise ShapefinderError(
            f"line {line_number}: has {len(values)} coordinates; expected {expected_count}"
        )
    review = ReviewStatus.UNREVIEWED if len(values) > expected_count else ReviewStatus.MANUAL
    values = values[:expected_count]
    if not keypoint_shape and expected_count > _BOX_VALUE_COUNT:
        visibilities = values[_BOX_VALUE_COUNT + 2 :: 3]
        if (len(values) - _BOX_VALUE_COUNT) % 3 == 0 and np.isin(visibilities, (0, 1, _VISIBLE)).all():
            raise ShapefinderError(
                f"line {line_number}: holds keypoints, but no data.yaml gives their kpt_shape"
            )
        return Specimen(outline=convert_from_xy(values), review=review)
    centre, size = values[:2], values[2:_BOX_VALUE_COUNT]
    box = compute_bounding_box(convert_from_xy([centre - size / 2, centre + size / 2]))
    if not keypoint_shape:
        return Specimen(box=box, review=review)
    keypoints = values[_BOX_VALUE_COUNT:].reshape(keypoint_count, dimension)
    is_labelled = keypoints[:, 2:] > 0 if dimension == 3 else (keypoints > 0).any(axis=1, keepdims=True)
    landmarks = convert_from_xy(np.where(is_labelled, keypoints[:, :2], np.nan))
    return Specimen(box=box, landmarks=discard_if_all_missing(landmarks), review=review)


def _find_config(label_directory: Path) -> dict[str, Any]:
    """Return the nearest data set description above `label_directory`; empty if there is none."""
    for directory in [label_directory, *label_directory.parents][:_MAX_CONFIG_DEPTH]:
        names = (*_CLASS_LIST_NAMES, *(f"data{suffix}" for suffix in CONFIG_SUFFIXES))
        candidates = [Path(f"{directory}{suffix}") for suffix in CONFIG_SUFFIXES]
        candidates += [directory / name for name in names]
        if (directory / "labels").is_dir() or (directory / "train").is_dir():
            candidates += [
                path for suffix in CONFIG_SUFFIXES for path in sorted(directory.glob(f"*{suffix}"))
            ]
        for path in filter(Path.is_file, candidates):
            with add_path_to_errors(path, "is not a valid YOLO data set description"):
                if "names" in (config := _parse_config(read_text(path), path.suffix in CONFIG_SUFFIXES)):
                    return config
    return {}


@lru_cache(maxsize=1)
def _parse_config(text: str, is_yaml: bool) -> dict[str, Any]:
    import yaml

    if not is_yaml:
        return {"names": [line.strip() for line in split_lines(text)]}
    config = yaml.safe_load(text)
    return config if isinstance(config, dict) else {}


def write_yolo(dataset: Dataset, path: Path) -> Export:
    """Encode an Ultralytics data set, with a copy of each photo, which must lie beside the labels.

    It is a pose data set if there are landmarks, else a segmentation one if all specimens have outlines.
    """
    import yaml

    dataset.check_landmark_counts()
    is_directory = not path.suffix or path.is_dir()
    config_path, directory = (path / "data.yaml", path) if is_directory else (path, path.with_suffix(""))
    specimens = [specimen for _, specimen in dataset.specimens()]
    task: _Task = "segment" if all(specimen.outline is not None for specimen in specimens) else "detect"
    if any(specimen.landmarks is not None for specimen in specimens):
        task = "pose"
    categories = list(dict.fromkeys(specimen.category for specimen in specimens)) or [Specimen.category]
    names = list_landmark_names(dataset)
    image_directory = Path(os.path.relpath(directory / "images", config_path.parent)).as_posix()
    config: dict[str, Any] = {
        "train": image_directory,
        "val": image_directory,
        "names": dict(enumerate(categories)),
    }
    if task == "pose":
        pairs = dataset.scheme.pairs if len(dataset.scheme.names) == len(names) else ()
        config["kpt_shape"] = [len(names), 3]
        config["flip_idx"] = compute_mirror_order(len(names), pairs).tolist()
        config["kpt_names"] = {index: list(names) for index in range(len(categories))}

    def encode_files() -> Iterator[tuple[Path, bytes]]:
        yield config_path, yaml.safe_dump(config, sort_keys=False, default_flow_style=None).encode()
        for photo, stem in zip(dataset.photos, make_photo_stems(dataset.photos), strict=True):
            lines, entries = [], []
            for specimen in photo.specimens:
                if not specimen.ignored and has_geometry(specimen):
                    values, extent = _encode_row(specimen, photo.shape, task, len(names))
                    tokens = [f"{value:.{_DECIMALS}g}" for value in values.tolist()]
                    lines.append(f"{categories.index(specimen.category)} {' '.join(tokens)}\n")
                    entries.append((specimen, convert_from_xy(extent)))
            label_path = directory / "labels" / f"{stem}.txt"
            yield label_path, "".join(lines).encode()
            yield encode_sidecar(label_path, encode_photo_metadata(photo.complete, entries))
            suffix, content = _encode_image(photo)
            yield directory / "images" / f"{stem}{suffix}", content

    return Export(encode_files())


def _encode_row(
    specimen: Specimen, shape: tuple[int, int], task: _Task, landmark_count: int
) -> tuple[Array, Array]:
    """Return the values after the class index, and the (n, 2) x, y that give the row's extent."""

    def normalize_points(points: Array) -> Array:
        fractions: Array = convert_to_xy(points) / shape[::-1]
        return fractions

    # Ultralytics rejects an image that has a coordinate outside it.
    if task == "segment" and specimen.outline is not None:
        polygon = normalize_points(specimen.outline).clip(0, 1)
        return polygon.ravel(), polygon
    corners = normalize_points(np.reshape(specimen.bounds, (2, 2))).clip(0, 1)
    keypoints = np.zeros((landmark_count if task == "pose" else 0, 3))
    if specimen.landmarks is not None:
        xy = normalize_points(specimen.landmarks)
        is_inside = ((xy >= 0) & (xy <= 1)).all(axis=1)
        keypoints[is_inside, :2], keypoints[is_inside, 2] = xy[is_inside], _VISIBLE
    return np.concatenate([corners.mean(axis=0), corners[1] - corners[0], keypoints.ravel()]), corners


def _encode_image(photo: Photo) -> tuple[str, bytes]:
    """Return the extension and content of a copy of the photo; an 8-bit PNG for other kinds of image."""
    if photo.frame is None and photo.path.suffix.lower() in _COPIED_SUFFIXES and photo.path.is_file():
        return photo.path.suffix, photo.path.read_bytes()
    buffer = BytesIO()
    Image.fromarray(convert_to_uint8(get_displayed_frame(photo).load())).save(buffer, "PNG")
    return ".png", buffer.getvalue()
