"""Selects a dataset's training examples. These rules apply to files and projects alike."""

from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.specimen import AnnotatedImage, Detection, ReviewStatus, Specimen
from shapefinder.core.geometry.polygons import compute_arc_lengths
from shapefinder.io.images.frames import FileFrame, get_frame_source

_MAX_CLOSING_GAP = 0.1
"""A curve is an outline if its ends are closer than this fraction of its length."""


def build_examples(dataset: Dataset, channel: int | None = None) -> list[AnnotatedImage]:
    """Return the images that training and evaluation take.

    Manual, corrected and accepted specimens are examples. An unreviewed prediction or an excluded specimen
    is neither an example nor background. A photo gives background only if it is complete and has no
    invalid or unfinished specimen.

    Parameters
    ----------
    dataset : Dataset
    channel : int, optional
        The only channel to read from the image files.
    """
    dataset.check_landmark_counts()
    invalid = dataset.find_invalid_specimens()
    drawn = [specimen for _, specimen in dataset.specimens() if not isinstance(specimen, Detection)]
    has_landmarks = bool(dataset.scheme.names)
    # Unless somebody drew outlines, a detection's outline is only the curve through its landmarks.
    has_outlines = not (has_landmarks and drawn) or any(specimen.outline is not None for specimen in drawn)
    examples = []
    for photo in dataset.photos:
        if photo.warning:
            continue
        usable, regions, is_complete = _partition_specimens(photo, invalid)
        if usable or photo.rejected or is_complete:
            source = get_frame_source(photo)
            if channel is not None and isinstance(source, FileFrame):
                source = replace(source, channel=channel)
            specimens = [_as_example(specimen, has_landmarks, has_outlines) for specimen in usable]
            examples.append(AnnotatedImage(source, (*specimens, *regions), is_complete, photo.rejected))
    return examples


def check_has_examples(dataset: Dataset) -> None:
    """Raise FileError, with the reason, if the dataset has specimens but none can be trained on."""
    invalid = dataset.find_invalid_specimens()
    reasons = [
        "all are unreviewed predictions: correct or accept some first"
        if specimen.review is ReviewStatus.UNREVIEWED
        else invalid.get(specimen)
        for _, specimen in dataset.specimens()
    ]
    if reasons and all(reasons):
        raise dataset.make_error(f"no specimen can be trained on: {next(iter(invalid.values()), reasons[0])}")


def _partition_specimens(
    photo: Photo, invalid: Mapping[Specimen, str]
) -> tuple[list[Specimen], list[Specimen], bool]:
    """Return the photo's examples, its ignored regions, and whether the rest of it is background."""
    usable, regions, is_complete = [], [], photo.complete
    for specimen in (*photo.specimens, *photo.excluded):
        if specimen.ignored and not isinstance(specimen, Detection):
            regions.append(specimen)
        elif specimen.ignored or specimen.interpolated or specimen.review is ReviewStatus.UNREVIEWED:
            regions.append(Specimen(box=specimen.bounds, ignored=True))
        elif specimen.unfinished or specimen in invalid or specimen in photo.excluded:
            is_complete = False
        else:
            usable.append(specimen)
    return usable, regions, is_complete


def _as_example(specimen: Specimen, has_landmarks: bool, has_outlines: bool) -> Specimen:
    """Reduce a reviewed detection to the kinds of geometry that the dataset annotates."""
    if not isinstance(specimen, Detection):
        return _close_curve(specimen)
    plain = Specimen(**{field.name: getattr(specimen, field.name) for field in fields(Specimen)})
    landmarks = plain.landmarks if has_landmarks else None
    outline = plain.outline if has_outlines or landmarks is None else None
    box = plain.bounds if landmarks is None and outline is None else None
    return replace(plain, landmarks=landmarks, outline=outline, box=box)


def _close_curve(specimen: Specimen) -> Specimen:
    """tpsDig users draw an outline as one curve that returns to its start."""
    if specimen.outline is None and specimen.landmarks is None and len(specimen.curves) == 1:
        (curve,) = specimen.curves
        if (
            len(curve) > 3
            and np.hypot(*(curve[-1] - curve[0])) < _MAX_CLOSING_GAP * compute_arc_lengths(curve)[-1]
        ):
            return replace(specimen, outline=curve, curves=())
    return specimen
