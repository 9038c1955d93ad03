"""Imports annotations, and the scheme that they follow, into a project."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list, normalize_name
from shapefinder.io.annotations import read_annotations
from shapefinder.io.formats.naming import assign_specimen_ids
from shapefinder.project.frames import RecordEdit, edit_record, list_photo_frames
from shapefinder.project.import_merge import Change, merge_annotations
from shapefinder.project.listing import DirectoryListing, open_directory
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import Project


@dataclass(frozen=True, eq=False)
class ImportResult:
    """The outcome of an import.

    Attributes
    ----------
    edits : list of RecordEdit
        One for each record that changed, for undo.
    messages : list of str
        What was added, updated and removed, and what the file's reader reported.
    has_warnings : bool
        Whether some record had no photo, was invalid, or replaced an edit made in the project.
    """

    edits: list[RecordEdit]
    messages: list[str]
    has_warnings: bool = False


def import_annotations(
    path: Path,
    project: Project | None,
    directory: Path | None,
    *,
    y_up: bool | None = None,
    scale_unit: str = "",
) -> Steps[tuple[DirectoryListing, Dataset, ImportResult]]:
    """Read an annotation file or directory into the project of its photos.

    Parameters
    ----------
    path : Path
        The annotations.
    project, directory : Project and Path, or None
        The open project and photo directory. Photos that are not beside `path` are sought there.
    y_up, scale_unit
        As for `read_annotations`.
    """
    yield Progress("Reading annotations", 0)
    try:
        dataset = read_annotations(path, y_up=y_up, scale_unit=scale_unit)
    except ShapefinderError as error:
        # A more specific error, such as an ambiguous y axis, does not mean that photos are missing.
        if directory is None or type(error) is not FileError:
            raise
        dataset = read_annotations(path, directory, y_up=y_up, scale_unit=scale_unit)
    if not dataset.photos:
        raise ShapefinderError(f"{path}: names no photo")
    common = Path(os.path.commonpath([photo.path.parent.resolve() for photo in dataset.photos]))
    if project is None or directory is None or not common.is_relative_to(directory.resolve()):
        project, directory = None, common
    listing = yield from open_directory(directory, project)
    return listing, dataset, (yield from import_dataset(listing.project, dataset))


def import_dataset(project: Project, dataset: Dataset) -> Steps[ImportResult]:
    """Add annotations to the project, or update those that an earlier import added."""
    dataset.check_landmark_counts()
    dataset = assign_specimen_ids(dataset.reorder_landmarks(project.scheme))
    specimens = [specimen for photo in dataset.photos for specimen in photo.specimens]
    source_name = dataset.source.name if dataset.source else "The file"
    adopt_scheme(project, _infer_scheme(specimens, dataset.scheme), source_name)
    file = project.get_photo_name(dataset.source.absolute()) if dataset.source else ""
    edits: list[RecordEdit] = []
    changes: list[tuple[Change, str]] = []
    frames_by_path = {
        path: list_photo_frames(project, path) for path in {photo.path for photo in dataset.photos}
    }
    for index, photo in enumerate(dataset.photos):
        frames = frames_by_path[photo.path]
        frame = frames[min(photo.frame or 0, len(frames) - 1)]
        before, after = edit_record(
            project,
            frame,
            partial(_merge_photo, photo=photo, file=file, scale=project.settings.scale, changes=changes),
        )
        if after is not before:
            edits.append(RecordEdit(frame, before, after))
        yield Progress("Importing", index / len(dataset.photos))
    matched, *remarks = dataset.summary()
    has_conflicts = any(change is Change.OVERWRITTEN for change, _ in changes)
    return ImportResult(
        edits, [matched, *_describe_changes(changes), *remarks], bool(remarks) or has_conflicts
    )


def adopt_scheme(project: Project, scheme: Scheme, source_name: str) -> None:
    """Prepare the project for specimens that follow `scheme`.

    Raises
    ------
    ShapefinderError
        If the project's confirmed specimens do not fit `scheme`. The message starts with `source_name`.
    """
    project.refresh()
    current, landmark_count = project.scheme, len(scheme.names)
    if landmark_count == len(current.names):
        _check_landmark_order(scheme, current, source_name)
    elif landmark_count:
        records = [*project.list_records(), *project.list_detached_records()]
        confirmed = (entry.specimen for record in records for entry in record.entries if entry.is_confirmed)
        if current.names and any(specimen.landmarks is not None for specimen in confirmed):
            raise ShapefinderError(
                f"{source_name} has {landmark_count} landmarks, but this project has {len(current.names)}."
            )
        kept_curves = range(len(current.curves)) if len(current.curves) == len(scheme.curves) else None
        project.set_scheme(scheme, None, kept_curves)
    current = project.scheme
    if extra_curves := scheme.curves[len(current.curves) :]:
        curves = current.curves + tuple(
            curve if current.names == scheme.names else Curve(curve.name, curve.n_points)
            for curve in extra_curves
        )
        old_indices = [*range(len(current.curves)), *[None] * len(extra_curves)]
        project.set_scheme(replace(current, curves=curves), range(len(current.names)), old_indices)
    project.refresh()


def _check_landmark_order(scheme: Scheme, current: Scheme, source_name: str) -> None:
    """Landmarks are about to be paired by index. Numbers may be shifted: some programs count from 0."""
    expected = [normalize_name(name) for name in current.names]
    has_same_names = set(map(normalize_name, scheme.names)) == set(expected)
    for index, name in enumerate(scheme.names):
        normalized = normalize_name(name)
        if (
            normalized != expected[index]
            and normalized in expected
            and (has_same_names or not name.isdigit())
        ):
            raise ShapefinderError(
                f"{source_name} has {name!r} as landmark {index + 1}, but this project as landmark "
                f"{expected.index(normalized) + 1}. Give both the same names in the same order."
            )


def _infer_scheme(specimens: Sequence[Specimen], declared: Scheme) -> Scheme:
    """Return `declared`, with numbered landmarks and curves where it names fewer than the specimens have."""
    count = max(
        (len(specimen.landmarks) for specimen in specimens if specimen.landmarks is not None), default=0
    )
    scheme = declared if len(declared.names) == count else Scheme.numbered(count)
    longest = max((specimen.curves for specimen in specimens), key=len, default=())
    curves = [Curve(f"curve {number}", max(len(curve), 2)) for number, curve in enumerate(longest, 1)]
    return replace(scheme, curves=scheme.curves + tuple(curves[len(scheme.curves) :]))


def _merge_photo(
    record: ImageRecord, photo: Photo, file: str, scale: Scale | None, changes: list[tuple[Change, str]]
) -> ImageRecord:
    """Merge a photo's specimens into its record, given the project's `scale`, and extend `changes`."""
    specimens = [specimen for specimen in photo.specimens if not SpecimenRecord(specimen).is_empty]
    has_blank_records = len(specimens) < len(photo.specimens)
    if photo.warning:
        specimens = [replace(specimen, ignored=True, comment=photo.warning) for specimen in specimens]
    merged, photo_changes = merge_annotations(record, specimens, file, scale)
    changes += photo_changes
    is_reviewed = all(specimen.review is not ReviewStatus.UNREVIEWED for specimen in specimens)
    if photo.complete and is_reviewed and not (photo.warning or has_blank_records or merged.complete):
        return merged.with_complete(True)
    # A photo that lost its only specimen must not become an example of background.
    return replace(merged, complete=False) if record.entries and not merged.entries else merged


def _describe_changes(changes: Sequence[tuple[Change, str]]) -> list[str]:
    counts = Counter(change for change, _ in changes)
    if counts.keys() <= {Change.ADDED}:
        return []
    if counts.keys() == {Change.UNCHANGED}:
        return ["Nothing changed: the project already has them."]
    lines = []
    for change in Change:
        ids = [specimen_id for kind, specimen_id in changes if kind is change]
        if ids:
            listed = "" if change is Change.UNCHANGED else f": {format_truncated_list(ids)}"
            lines.append(f"{format_count(len(ids), 'specimen')} {change.value}{listed}.")
    return lines
