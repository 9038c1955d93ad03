"""The input of shape analysis: the same points on every specimen, all facing one way, with y up."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.annotation_validation import is_degenerate
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.data.units import convert_to_common_unit, get_first_unit
from shapefinder.core.morphometrics.procrustes import is_reflected, to_complex
from shapefinder.core.morphometrics.semilandmarks import (
    Slider,
    compute_semilandmarks,
    list_closed_sliders,
    list_curve_sliders,
    list_outline_sliders,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_truncated_list
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.attribute_columns import make_attribute_titles, read_attributes
from shapefinder.io.formats.coordinates import convert_to_xy, discard_if_all_missing
from shapefinder.io.formats.curves import normalize_curves
from shapefinder.io.formats.exchange import validate_frame
from shapefinder.io.formats.naming import list_specimen_ids, make_unique
from shapefinder.io.formats.tps import MIRRORED_WARNING
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import encode_table, find_table, fit_row_to_header
from shapefinder.io.text import parse_number, round_coordinates

_SPECIMEN_TABLE_SUFFIX = ".specimens.csv"
_SPECIMEN_COLUMNS = ("id", "image", "frame", "category", "mirrored", "unit", "review")
# MorphoJ splits rows at these separators, and a spreadsheet would evaluate what begins like a formula.
_UNSAFE_ID_CHARACTERS = re.compile(r"""^\s*[=+@-]|[,;"\t\r\n]""")


@dataclass(frozen=True, eq=False)
class ShapeMatrix:
    """Corresponding points of the specimens that have any.

    Attributes
    ----------
    rows : list of (Photo, Specimen)
        The n specimens.
    ids : list of str
        Their IDs, without the characters that MorphoJ cannot read.
    xy : (n, k, 2) ndarray
        x and y in pixels with y up, already reflected where `mirrored`. NaN for a missing point.
    mirrored : list of bool
        Which specimens were reflected.
    sliders : list of Slider
        The semilandmarks and their neighbours.
    scales : list of float, or None
        Each specimen's pixel size in `unit`; None unless all have one.
    unit : str
        The unit of `scales`, or "px".
    notes : list of str
        Messages for the user.
    """

    rows: list[tuple[Photo, Specimen]]
    ids: list[str]
    xy: Array
    mirrored: list[bool]
    sliders: list[Slider]
    scales: list[float] | None
    unit: str
    notes: list[str]


def build_shape_matrix(dataset: Dataset) -> ShapeMatrix:
    """Collect the landmarks and semilandmarks, or else evenly spaced points around the outlines.

    Specimens that have none of these points are left out, and named in the notes.
    """
    dataset.check_landmark_counts()
    all_rows, all_ids = list(dataset.specimens()), list_specimen_ids(dataset)
    all_specimens = [specimen for _, specimen in all_rows]
    oriented = normalize_curves(all_specimens, match_order=False)
    all_points, sliders = _collect_points(oriented, dataset.scheme)
    configurations = {index: points for index, points in enumerate(all_points) if points is not None}
    if all_rows and not configurations:
        raise ShapefinderError("shape analysis needs landmarks, curves or outlines, and there are none")
    rows = [all_rows[index] for index in configurations]
    specimens = [replace(all_specimens[index], landmarks=points) for index, points in configurations.items()]

    has_annotated_points = dataset.scheme.curves or any(
        specimen.landmarks is not None for _, specimen in rows
    )
    # Points that were just placed around an outline have their own direction, whatever a detection's pose.
    posed = (
        specimens
        if has_annotated_points
        else [Specimen(landmarks=points) for points in configurations.values()]
    )
    mirrored = [bool(flag) for flag in detect_mirrored(posed, dataset.scheme)]
    xy = np.empty((0, 0, 2))
    if rows:
        xy = np.array(
            [convert_to_xy(points, all_rows[index][0].shape[0]) for index, points in configurations.items()]
        )
    for index in np.flatnonzero(mirrored):
        # Reflect within the specimen's extent, so that no x becomes negative and is read as missing.
        x = xy[index, :, 0]
        x[:] = round_coordinates(np.nanmin(x) + np.nanmax(x) - x)

    scales, notes = convert_to_common_unit(specimens)
    if omitted_ids := [name for index, name in enumerate(all_ids) if index not in configurations]:
        names = format_truncated_list(omitted_ids, MAX_LISTED_ITEMS)
        notes.append(f"Left out {len(omitted_ids)} of the specimens, which lack the others' points: {names}")
    if not dataset.scheme.curves and any(specimen.curves for specimen in specimens):
        notes.append("Left out the curves: the specimens differ in their number, and they cannot be paired.")
    ids = make_unique([_UNSAFE_ID_CHARACTERS.sub("_", all_ids[index]) for index in configurations])
    return ShapeMatrix(
        rows, ids, xy, mirrored, sliders, scales, get_first_unit(specimens) if scales else "px", notes
    )


def detect_mirrored(specimens: Sequence[Specimen], scheme: Scheme) -> list[bool | None]:
    """Return whether each specimen is a mirror image of the reference side; None if that is unknown.

    The reference side is the model's if there are detections, else that of the majority.
    """
    flags = [
        bool(specimen.pose.mirrored) if isinstance(specimen, Detection) else None for specimen in specimens
    ]
    # On a bilateral animal a mirrored fit keeps left and right, so its pose says nothing of its points.
    if None not in flags and not scheme.pairs:
        return flags
    landmarks = {
        index: specimen.landmarks
        for index, specimen in enumerate(specimens)
        if specimen.landmarks is not None
    }
    if len(set(map(len, landmarks.values()))) == 1:
        shapes = to_complex(np.stack(list(landmarks.values())))
        reflected = is_reflected(shapes[np.isnan(shapes).sum(axis=1).argmin()], shapes)
        disagreements = [
            flags[index] != flag
            for index, flag in zip(landmarks, reflected, strict=True)
            if flags[index] is not None and not scheme.pairs
        ]
        for index, flag in zip(
            landmarks, reflected ^ (np.mean(disagreements or reflected) > 0.5), strict=True
        ):
            flags[index] = bool(flag)
    return flags


def _collect_points(specimens: Sequence[Specimen], scheme: Scheme) -> tuple[list[Array | None], list[Slider]]:
    counts = [len(specimen.landmarks) for specimen in specimens if specimen.landmarks is not None]
    if counts or scheme.curves:
        missing_landmarks = np.full((max(counts, default=0), 2), np.nan)
        points = []
        for specimen in specimens:
            landmarks = missing_landmarks if specimen.landmarks is None else specimen.landmarks
            semilandmarks = compute_semilandmarks(specimen, scheme.curves)
            points.append(discard_if_all_missing(np.concatenate([landmarks, semilandmarks])))
        return points, list_curve_sliders(scheme.curves, len(missing_landmarks)) or list_outline_sliders(
            scheme
        )

    from shapefinder.core.morphometrics.correspondence import align_outline_points

    point_count = Parameters().outline_points
    outlines = {
        index: specimen.outline
        for index, specimen in enumerate(specimens)
        if specimen.outline is not None and not is_degenerate(specimen.outline)
    }
    aligned = (
        dict(zip(outlines, align_outline_points(list(outlines.values()), point_count), strict=True))
        if outlines
        else {}
    )
    return [aligned.get(index) for index in range(len(specimens))], list_closed_sliders(point_count)


def encode_specimen_table(
    matrix: ShapeMatrix, path: Path, indices: Iterable[int] | None = None
) -> tuple[Path, bytes]:
    """Return the path and content of the table of classifiers that accompanies a shape file.

    Parameters
    ----------
    matrix : ShapeMatrix
        The specimens.
    path : Path
        The shape file.
    indices : iterable of int, optional
        The rows of `matrix` that the shape file holds; all by default.
    """
    titles = make_attribute_titles(
        (name for _, item in matrix.rows for name in item.attributes), _is_specimen_column
    )
    rows = []
    for index in range(len(matrix.rows)) if indices is None else indices:
        photo, specimen = matrix.rows[index]
        cells = (matrix.ids[index], photo.path.name, photo.frame, specimen.category, matrix.mirrored[index])
        rows.append((*cells, matrix.unit, str(specimen.review), *map(specimen.attributes.get, titles)))
    return path.with_suffix(_SPECIMEN_TABLE_SUFFIX), encode_table(
        (*_SPECIMEN_COLUMNS, *titles.values()), rows
    )


def apply_specimen_table(photos: Sequence[Photo], path: Path) -> list[Photo]:
    """Complete the one-specimen records of the shape file `path` from its table of classifiers, if any."""
    table_path = path.with_suffix(_SPECIMEN_TABLE_SUFFIX)
    if not table_path.is_file():
        return list(photos)
    with add_path_to_errors(table_path, "is not a valid table of specimens"):
        table = find_table(
            AnnotationFile(table_path).text, lambda titles: set(_SPECIMEN_COLUMNS) <= set(titles)
        )
        (_, titles), *body = table or [(0, [])]
        rows = [(row[0], dict(zip(titles, fit_row_to_header(row, titles), strict=False))) for row in body]
        rows_by_id = {cells["id"]: (line_number, cells) for line_number, cells in rows}
        return [
            _apply_specimen_row(photo, *rows_by_id[name])
            if (name := photo.specimens[0].name) in rows_by_id
            else photo
            for photo in photos
        ]


def _apply_specimen_row(photo: Photo, line_number: int, cells: dict[str, str]) -> Photo:
    specimen = replace(
        photo.specimens[0],
        id=cells["id"],
        category=cells["category"] or Specimen.category,
        review=ReviewStatus(cells["review"]),
        attributes=read_attributes(cells, _is_specimen_column),
    )
    warning = "" if cells["unit"] == "px" else "its points are in physical units, not pixels"
    return replace(
        photo,
        path=parse_stored_path(cells["image"]) if cells["image"] else photo.path,
        specimens=(specimen,),
        frame=validate_frame(parse_number(cells["frame"], line_number)),
        warning=MIRRORED_WARNING if cells["mirrored"].upper() == "TRUE" else warning,
    )


def _is_specimen_column(title: str) -> bool:
    return title.lower() in _SPECIMEN_COLUMNS
