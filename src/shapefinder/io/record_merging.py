"""Merging of the records of one photo, so that no specimen counts twice and no placeholder counts at all."""

import os
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.geometry.boxes import compute_box_iou
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.formats.coordinates import has_geometry

_DUPLICATE_DECIMALS = 2
_MIN_REPEAT_IOU = 0.7


def merge_records(records: Mapping[Path, Sequence[Photo]], are_bound: bool) -> tuple[list[Photo], list[str]]:
    """Drop placeholders and duplicates, and derive each photo's `complete` flag.

    Parameters
    ----------
    records : mapping
        Each annotation file's records.
    are_bound : bool
        Whether their paths are those of image files. Only then are a photo's records joined into one.

    Returns
    -------
    photos : list of Photo
        In order of first occurrence.
    notes : list of str
        What was dropped, and what is annotated more than once.
    """
    groups: dict[Hashable, list[tuple[Path, Photo]]] = defaultdict(list)
    ordered = []
    reviews_by_file = {
        file: {specimen.review for photo in photos for specimen in photo.specimens}
        for file, photos in records.items()
    }
    all_reviews = set().union(*reviews_by_file.values())
    for file, photos in records.items():
        reviews = reviews_by_file[file] or all_reviews
        for photo in photos:
            # In a file of predictions, nobody has checked that a photo without any is empty.
            is_complete = photo.complete and reviews != {ReviewStatus.UNREVIEWED}
            record = replace(photo, complete=is_complete)
            groups[_get_photo_key(file, record, are_bound)].append((file, record))
            ordered.append(record)

    merger = _Merger()
    merged: dict[Photo, Photo] = {}
    for group in groups.values():
        parts = merger.merge_photo(group)
        if are_bound:
            specimens = tuple(specimen for part in parts for specimen in part.specimens)
            merged[group[0][1]] = replace(
                parts[0], specimens=specimens, warning=max(part.warning for part in parts)
            )
        else:
            for (_, record), part in zip(group, parts, strict=True):
                if part.specimens or not any(map(has_geometry, record.specimens)):
                    merged[record] = part
    return [merged[record] for record in ordered if record in merged], merger.list_notes()


def _get_photo_key(file: Path, record: Photo, is_bound: bool) -> Hashable:
    if not record.path.name:
        return record
    return (record.path if is_bound else os.path.normpath(file.parent / record.path)), record.frame


def _get_geometry_key(specimen: Specimen) -> Hashable:
    parts = [specimen.landmarks, specimen.outline, *specimen.curves]
    arrays = [part for part in parts if part is not None] or [np.array(specimen.bounds)]
    rounded = (np.nan_to_num(array, nan=np.inf).round(_DUPLICATE_DECIMALS) + 0.0 for array in arrays)
    return specimen.ignored, *(array.tobytes() for array in rounded)


class _Merger:
    """Merges the records of each photo, and collects the photos' labels for the notes."""

    def __init__(self) -> None:
        self._placeholders: list[str] = []
        self._duplicates: list[str] = []
        self._superseded: list[str] = []
        self._repeats: list[str] = []

    def merge_photo(self, group: Sequence[tuple[Path, Photo]]) -> list[Photo]:
        """Return each record of `group` with the specimens that it keeps, and the photo's `complete` flag."""
        label = group[0][1].label
        entries = [(file, specimen) for file, record in group for specimen in record.specimens]
        placeholder_files = {file for file, specimen in entries if not has_geometry(specimen)}
        entries = [(file, specimen) for file, specimen in entries if has_geometry(specimen)]
        kept = (
            self._select_specimens(entries, label)
            if len(entries) > 1
            else {item: item for _, item in entries}
        )

        # A file that has nothing on this photo, or only predictions, says nothing against one that has.
        reviewed_files = {
            file for file, item in entries if item in kept and item.review != ReviewStatus.UNREVIEWED
        }
        relevant = [(file, record) for file, record in group if file in reviewed_files or not reviewed_files]
        has_placeholder = any(file in placeholder_files for file, _ in relevant)
        if has_placeholder:
            self._placeholders.append(label)
        is_complete = (
            not has_placeholder
            and all(record.complete for _, record in relevant)
            and all(specimen.review != ReviewStatus.UNREVIEWED for specimen in kept)
        )
        return [
            replace(
                record,
                specimens=tuple(kept[item] for item in record.specimens if item in kept),
                complete=is_complete,
            )
            for _, record in group
        ]

    def _select_specimens(
        self, entries: Sequence[tuple[Path, Specimen]], label: str
    ) -> dict[Specimen, Specimen]:
        """Map each specimen that is kept to its final form."""
        kept: dict[Specimen, Specimen] = {}
        by_geometry: dict[Hashable, list[tuple[Path, Specimen]]] = defaultdict(list)
        by_file: dict[Path, list[Specimen]] = defaultdict(list)
        for file, specimen in sorted(entries, key=lambda entry: entry[1].review == ReviewStatus.UNREVIEWED):
            copies = by_geometry[_get_geometry_key(specimen)]
            others = [other for other_file in by_file if other_file != file for other in by_file[other_file]]
            identity = specimen.id, specimen.category
            if any(
                other_file != file or (other.id, other.category) == identity for other_file, other in copies
            ):
                self._duplicates.append(label)
                continue
            if part := next((other for other in others if _are_parts_of_one(kept[other], specimen)), None):
                kept[part] = _join_parts(kept[part], specimen)
                continue
            if any(_is_repeat(other, specimen) for other in others):
                if specimen.review == ReviewStatus.UNREVIEWED:
                    self._superseded.append(label)
                    continue
                self._repeats.append(label)
            copies.append((file, specimen))
            by_file[file].append(specimen)
            kept[specimen] = specimen
        return kept

    def list_notes(self) -> list[str]:
        templates = (
            (
                self._placeholders,
                "photo",
                "Not annotated yet, and not used as background: {count} ({names}).",
            ),
            (self._duplicates, "record", "Left out {count} that only repeat others: {names}."),
            (self._superseded, "prediction", "Left out {count} of specimens that another file has: {names}."),
            (self._repeats, "specimen", "Kept every version of {count} annotated in several files: {names}."),
        )
        return [
            template.format(
                count=format_count(len(labels), noun), names=format_truncated_list([*dict.fromkeys(labels)])
            )
            for labels, noun, template in templates
            if labels
        ]


def _is_repeat(first: Specimen, second: Specimen) -> bool:
    return first.ignored == second.ignored and bool(
        compute_box_iou(first.bounds, second.bounds) > _MIN_REPEAT_IOU
    )


def _are_parts_of_one(first: Specimen, second: Specimen) -> bool:
    """Return whether one has the landmarks and the other the shapes of a specimen, as napari's layers do."""
    return (
        bool(first.id) and first.id == second.id and (first.landmarks is None) != (second.landmarks is None)
    )


def _join_parts(first: Specimen, second: Specimen) -> Specimen:
    points, shapes = (second, first) if first.landmarks is None else (first, second)
    outline = points.outline if shapes.outline is None else shapes.outline
    return replace(
        points, box=shapes.box or points.box, outline=outline, curves=shapes.curves or points.curves
    )
