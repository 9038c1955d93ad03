"""Validation of the annotations before training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT
from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.runtime.errors import ShapefinderError

_MIN_SPECIMEN_LENGTH_PIXELS = 8
_MIN_OUTLINE_POINT_COUNT = 3
_MIN_CURVE_POINT_COUNT = 2
_MAX_CURVE_POINT_COUNT = 50
_MAX_LISTED_SPECIMENS = 5


def validate_examples(examples: Sequence[AnnotatedImage], scheme: Scheme) -> Scheme:
    """Check that the annotations can be trained on, and complete the scheme from them.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
        The annotated images. No pixel is read.
    scheme : Scheme
        The landmarks and curves, which may be empty.

    Returns
    -------
    Scheme
        `scheme` with numbered landmarks if it named none, and with any further curves of the specimens.

    Raises
    ------
    ShapefinderError
        If a category has too few specimens, no image is fully annotated, landmark counts differ,
        a specimen's geometry is invalid, or no specimen has one of the curves.
    """
    labelled_specimens = []
    for image_number, example in enumerate(examples, 1):
        image_label = example.source.label or f"image {image_number}"
        labelled_specimens += [
            (f"{image_label}, specimen {specimen.name or specimen_number}", specimen)
            for specimen_number, specimen in enumerate(example.specimens, 1)
            if not specimen.ignored
        ]
    specimens = [specimen for _, specimen in labelled_specimens]

    _validate_specimen_counts(specimens)
    if not any(example.complete for example in examples):
        raise ShapefinderError("no image is marked as fully annotated, so there is no background to train on")
    scheme = _resolve_landmark_names(labelled_specimens, scheme)
    for label, specimen in labelled_specimens:
        if error := _find_geometry_error(specimen):
            raise ShapefinderError(f"{label}: {error}")
    return _resolve_curves(specimens, scheme)


def _validate_specimen_counts(specimens: Sequence[Specimen]) -> None:
    counts = Counter(specimen.category for specimen in specimens) or {"": 0}
    for category, count in counts.items():
        if count < MIN_SPECIMEN_COUNT:
            qualifier = f" of {category!r}" if len(counts) > 1 else ""
            raise ShapefinderError(
                f"too few examples{qualifier}: training needs {MIN_SPECIMEN_COUNT} specimens, not {count}"
            )


def _resolve_landmark_names(labelled_specimens: Sequence[tuple[str, Specimen]], scheme: Scheme) -> Scheme:
    """Number the landmarks if `scheme` names none, and check every specimen's landmark count."""
    landmark_counts = [
        (label, len(specimen.landmarks))
        for label, specimen in labelled_specimens
        if specimen.landmarks is not None and len(specimen.landmarks)
    ]
    if landmark_counts and not scheme.names:
        modal_count = int(np.bincount([count for _, count in landmark_counts]).argmax())
        scheme = replace(scheme, names=Scheme.numbered(modal_count).names)
    expected_count = len(scheme.names)
    if mismatches := [f"{label} has {count}" for label, count in landmark_counts if count != expected_count]:
        details = "; ".join(mismatches[:_MAX_LISTED_SPECIMENS])
        raise ShapefinderError(f"unequal landmark counts: expected {expected_count}, but {details}")
    return scheme


def _resolve_curves(specimens: Sequence[Specimen], scheme: Scheme) -> Scheme:
    """Add the curves that `scheme` lacks, with their median point count, and check that each is drawn."""
    curves = list(scheme.curves)
    curve_count = max(len(curves), *(len(specimen.curves) for specimen in specimens))
    for index in range(curve_count):
        drawn_curves = [specimen.curves[index] for specimen in specimens if index < len(specimen.curves)]
        point_counts = [len(points) for points in drawn_curves if len(points)]
        name = curves[index].name if index < len(curves) else f"curve {index + 1}"
        if max(point_counts, default=0) < _MIN_CURVE_POINT_COUNT:
            raise ShapefinderError(f"the curve {name!r} is drawn on no specimen")
        if index == len(curves):
            point_count = np.clip(np.median(point_counts), _MIN_CURVE_POINT_COUNT, _MAX_CURVE_POINT_COUNT)
            curves.append(Curve(name, int(point_count)))
    return replace(scheme, curves=tuple(curves))


def _find_geometry_error(specimen: Specimen) -> str | None:
    """Return the reason why a specimen's geometry is invalid, or None."""
    outline = specimen.outline
    if outline is not None and (
        len(outline) < _MIN_OUTLINE_POINT_COUNT or not np.isfinite(outline).all() or compute_area(outline) < 1
    ):
        return f"its outline of {len(outline)} points is degenerate: it encloses no area"
    try:
        top, left, bottom, right = specimen.bounds
    except ShapefinderError:
        return "it has no box, outline or point"
    if not np.isfinite(specimen.bounds).all():
        return f"its bounding box ({top:g}, {left:g}, {bottom:g}, {right:g}) is not finite"
    height, width = bottom - top, right - left
    if max(height, width) < _MIN_SPECIMEN_LENGTH_PIXELS:
        return (
            f"its length is {max(height, width):g}; expected at least {_MIN_SPECIMEN_LENGTH_PIXELS} pixels. "
            "Are its coordinates in pixels?"
        )
    is_box_only = outline is None and specimen.landmarks is None and not specimen.curves
    if is_box_only and min(height, width) < 1:
        return f"its box has no area: width {width:g}, height {height:g}"
    return None
