"""DeepLabCut's CollectedData CSV: x and y from the centre of the top left pixel."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.discovery import get_image_stem
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    Export,
    ParsedAnnotations,
    arrange_named_landmarks,
)
from shapefinder.io.formats.metadata import (
    apply_photo_metadata,
    encode_photo_metadata,
    encode_sidecar,
    read_sidecar,
)
from shapefinder.io.formats.naming import format_photo_path, list_landmark_names
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import encode_table, fit_row_to_header, has_table
from shapefinder.io.text import parse_number, round_coordinates

_HEADER_LABELS = ("scorer", "individuals", "bodyparts", "coords")
_UNIQUE_BODY_PARTS = "single"
"""DeepLabCut's individual for the points that belong to no animal."""
DEFAULT_SCORER = "shapefinder"
TRACK_PREFIX = "track_"
"""Precedes a track's number in the name of its individual."""


def is_deeplabcut(file: AnnotationFile) -> bool:
    """Return whether `file` has DeepLabCut's first header row."""
    return has_table(file.text, _is_scorer_row)


def _is_scorer_row(cells: list[str]) -> bool:
    return _get_header_label(cells) == "scorer" and 1 < len(set(filter(None, cells))) < sum(map(bool, cells))


def _get_header_label(cells: list[str]) -> str:
    return next((cell.lower() for cell in cells if cell.lower() in _HEADER_LABELS), "")


def read_deeplabcut(file: AnnotationFile) -> ParsedAnnotations:
    """Read a specimen for each individual of each row. A file with likelihoods holds predictions."""
    rows = file.parse_table(_is_scorer_row)
    header = {label: cells for _, cells in rows[: len(_HEADER_LABELS)] if (label := _get_header_label(cells))}
    if "bodyparts" not in header or "coords" not in header:
        raise ShapefinderError(
            f"line {rows[0][0]}: 'scorer' is not followed by 'bodyparts' and 'coords' rows"
        )
    axes = [cell.lower() for cell in header["coords"]]
    if "z" in axes:
        raise ShapefinderError(THREE_D_MESSAGE)
    individuals = header.get("individuals", [""] * len(axes))
    columns: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for index, (individual, part, axis) in enumerate(
        zip(individuals, header["bodyparts"], axes, strict=False)
    ):
        if axis in ("x", "y"):
            columns[individual][part][axis] = index
    if len(columns) > 1:
        columns.pop(_UNIQUE_BODY_PARTS, None)
    if not columns or any(len(pair) < 2 for parts in columns.values() for pair in parts.values()):
        raise ShapefinderError(f"line {rows[len(header) - 1][0]}: each body part needs an x and a y column")

    labels = []
    named_points: list[dict[str, Array]] = []
    for row in rows[len(header) :]:
        if not _get_header_label(row[1]):
            line_number, cells = row[0], fit_row_to_header(row, axes)
            path_cells = [
                cell for cell, axis in zip(cells, axes, strict=False) if cell and axis in ("coords", "")
            ]
            labels.append("/".join(path_cells))
            for parts in columns.values():
                xy = [
                    parse_number(cells[pair[axis]], line_number) for pair in parts.values() for axis in "xy"
                ]
                named_points.append(dict(zip(parts, convert_from_xy(xy, pixel_centre=0), strict=True)))

    scheme, landmarks = arrange_named_landmarks(named_points)
    is_predicted = "likelihood" in axes
    review = ReviewStatus.UNREVIEWED if is_predicted else ReviewStatus.MANUAL
    # The analysis of a video has frame indices for labels, and is named after the video and the network.
    is_video = is_predicted and all(map(str.isdecimal, labels))
    remaining_landmarks, sidecar, photos = iter(landmarks), read_sidecar(file.path), []
    for label in labels:
        path = Path(file.path.stem.partition("DLC")[0]) if is_video else parse_stored_path(label)
        stem = f"{path.name}_f{label}" if is_video else get_image_stem(path)
        specimens = tuple(
            Specimen(
                landmarks=points,
                id=individual and f"{stem}_{individual}",
                review=review,
                track=_parse_track(individual) if is_video else None,
            )
            for individual, points in zip(columns, remaining_landmarks, strict=False)
            if points is not None
        )
        # An empty row may be a frame that nobody has labelled yet, so it is not background.
        photo = Photo(path, UNKNOWN_SHAPE, specimens, int(label) if is_video else None, bool(specimens))
        photos.append(apply_photo_metadata(photo, sidecar.get(label)))
    # DeepLabCut copies all labels into training-datasets/ each time it makes a training set.
    is_derived = is_predicted or "training-datasets" in file.path.parts
    return ParsedAnnotations(photos, scheme, named_after_file=is_video, is_derived=is_derived)


def _parse_track(individual: str) -> int | None:
    match = re.fullmatch(rf"{TRACK_PREFIX}([1-9]\d{{0,8}})", individual, re.IGNORECASE)
    return int(match[1]) if match else None


def write_deeplabcut(dataset: Dataset, path: Path) -> Export:
    """Encode a CollectedData table, and a sidecar file with the fields that it has no columns for."""
    if any(photo.frame is not None for photo in dataset.photos):
        raise ShapefinderError(
            "DeepLabCut's table names frames only for tracks: use --track, or write .json or .csv"
        )
    dataset.check_landmark_counts()
    landmarks_by_photo = [
        [
            (specimen, points)
            for specimen in photo.specimens
            if not specimen.ignored and (points := discard_if_all_missing(specimen.landmarks)) is not None
        ]
        for photo in dataset.photos
    ]
    omitted_count = dataset.specimen_count - sum(map(len, landmarks_by_photo))
    if omitted_count and not any(landmarks_by_photo):
        raise ShapefinderError("DeepLabCut's table needs landmarks, and these specimens have none")
    names = list_landmark_names(dataset)
    individual_count = max([1, *map(len, landmarks_by_photo)])
    columns = [(index, name, axis) for index in range(individual_count) for name in names for axis in "xy"]
    # DeepLabCut expects the scorer that the file's name states.
    scorer = path.stem.partition("CollectedData_")[2] or DEFAULT_SCORER
    rows: list[list[Any]] = []
    if individual_count > 1:
        rows.append(["individuals", *(f"individual{index + 1}" for index, _, _ in columns)])
    rows.append(["bodyparts", *(name for _, name, _ in columns)])
    rows.append(["coords", *(axis for _, _, axis in columns)])
    sidecar = {}
    for photo, specimens in zip(dataset.photos, landmarks_by_photo, strict=True):
        label = format_photo_path(photo, path.parent)
        xy = np.full((individual_count, len(names), 2), np.nan)
        for index, (_, points) in enumerate(specimens):
            xy[index] = round_coordinates(points[:, ::-1])
        rows.append([label, *xy.ravel().tolist()])
        sidecar[label] = encode_photo_metadata(photo.complete, specimens)
    table = encode_table(["scorer", *[scorer] * len(columns)], rows)
    notes = [f"Left out {omitted_count} of the specimens: they have no landmarks."] if omitted_count else []
    return Export([(path, table), encode_sidecar(path, sidecar)], notes)
