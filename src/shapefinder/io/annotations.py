"""Reading and writing of annotations and results in any supported format."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.data.units import normalize_unit
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import (
    MAX_LISTED_ITEMS,
    format_count,
    format_truncated_list,
    normalize_name,
)
from shapefinder.io.atomic import write_files
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.curves import describe_curves, normalize_curves
from shapefinder.io.formats.exchange import Export, ParsedAnnotations
from shapefinder.io.formats.naming import assign_specimen_ids
from shapefinder.io.formats.registry import (
    OUTPUT_FORMATS,
    FileFormat,
    get_output_format,
    parse_annotation_files,
)
from shapefinder.io.image_binding import bind_to_images, bind_without_images
from shapefinder.io.record_merging import merge_records
from shapefinder.io.y_axis import orient_y_axis

__all__ = [
    "OUTPUT_FORMATS",
    "get_output_format",
    "read_annotations",
    "write_annotations",
]

_MAX_NAMED_FILES = 3


def read_annotations(
    path: PathName,
    images: PathName | None = None,
    *,
    photos: bool = True,
    y_up: bool | None = None,
    scale_unit: str | None = None,
) -> Dataset:
    """Read an annotation file, or a directory of them, and find each record's photo.

    Parameters
    ----------
    path : path-like
        The file or directory.
    images : path-like, optional
        The directory in which photos are searched; by default the annotations' own.
    photos : bool
        If False no photo is searched: each record stays a `Photo` of its own, and one whose y counts
        from the bottom gets negative rows. YOLO's coordinates always need the photos.
    y_up : bool, optional
        Whether y counts from the bottom edge. By default the format or the photos decide.
    scale_unit : str, optional
        The unit of the scales that the file gives without one, as TPS does.

    Returns
    -------
    Dataset
        Its `notes` say what was skipped or corrected.

    Raises
    ------
    ShapefinderError
        If the file cannot be used, or none of its photos is found.
    """
    source = Path(path)
    parsed = parse_annotation_files(source)
    use_images = photos or any(annotations.units == "fractions" for annotations in parsed.values())
    if use_images:
        bound = bind_to_images(source, parsed, None if images is None else Path(images))
    else:
        bound = bind_without_images(parsed)
    records, axis_notes = orient_y_axis(bound.photos, parsed, y_up, use_images)
    merged, merge_notes = merge_records(records, use_images)
    merged, scheme, curve_notes = _complete_scheme(merged, next(iter(parsed.values())))
    merged = _complete_specimens(merged, normalize_unit(scale_unit or ""))
    notes = [note for annotations in parsed.values() for note in annotations.notes]
    notes += [*bound.notes, *axis_notes, *merge_notes, *curve_notes]
    return Dataset(tuple(merged), scheme, tuple(bound.unmatched), source, tuple(parsed), notes=tuple(notes))


def write_annotations(dataset: Dataset, path: PathName, format: str | None = None) -> list[str]:
    """Write all files of a format, or none of them.

    Parameters
    ----------
    dataset : Dataset
        Specimens without an `id` get one, as by `assign_specimen_ids`.
    path : path-like
        The output file, or a directory for formats that write files for each photo.
    format : str, optional
        The format's name; by default the extension of `path` selects it.

    Returns
    -------
    list of str
        Lines for the user: what was written, what was left out, and which photos have no specimen.
    """
    file_format = get_output_format(path, format)
    assert file_format.write is not None
    with add_path_to_errors(path):
        check_photo_shapes(dataset, file_format)
        prepared = prepare_for_export(dataset)
        notes = []
        interpolated_count = sum(specimen.interpolated for _, specimen in dataset.specimens())
        if interpolated_count and not file_format.marks_interpolated:
            prepared = replace(prepared, photos=tuple(map(_omit_interpolated, prepared.photos)))
            notes.append(f"Left out {format_count(interpolated_count, 'interpolated position')}.")
        export = file_format.write(prepared, resolve_output_path(path))
    lines = [*write_export(export, path, dataset.input_paths), *notes]
    empty_labels = [photo.label for photo in dataset.photos if all(item.ignored for item in photo.specimens)]
    if empty_labels:
        names = format_truncated_list(empty_labels, MAX_LISTED_ITEMS)
        lines.append(f"No specimen in {format_count(len(empty_labels), 'photo')}: {names}")
    return lines


def check_photo_shapes(dataset: Dataset, file_format: FileFormat) -> None:
    """Raise ShapefinderError if `file_format` needs photos that were not read."""
    unread_labels = [photo.label for photo in dataset.photos if photo.shape == UNKNOWN_SHAPE]
    if unread_labels and file_format.needs_photo_shapes:
        raise ShapefinderError(
            f"needs the photos, which were not read: {format_truncated_list(unread_labels)}"
        )


def resolve_output_path(path: PathName) -> Path:
    """Return the absolute path that a format's writer takes."""
    return Path(path).parent.resolve() / Path(path).name


def write_export(export: Export, path: PathName, inputs: Iterable[Path]) -> list[str]:
    """Write the files of the output `path`, never over one of `inputs`, and return lines for the user."""
    with add_path_to_errors(path):
        written = write_files(export.files, inputs)
    if written[:1] == [Path(path).resolve()] and len(written) <= _MAX_NAMED_FILES:
        description = ", ".join([str(path), *(file.name for file in written[1:])])
    else:
        description = f"{format_count(len(written), 'file')} in {written[0].parent if written else path}"
    return [f"Wrote {description}", *export.notes]


def prepare_for_export(dataset: Dataset) -> Dataset:
    """Assign IDs, reduce interpolated positions to boxes, and mark photos with predictions as incomplete."""
    photos = [
        replace(photo, complete=False)
        if any(specimen.review == ReviewStatus.UNREVIEWED for specimen in photo.specimens)
        else photo
        for photo in dataset.photos
    ]
    return assign_specimen_ids(replace(dataset, photos=tuple(photos)).map_specimens(_drop_guessed_shape))


def _drop_guessed_shape(specimen: Specimen) -> Specimen:
    if not specimen.interpolated:
        return specimen
    return replace(specimen, box=specimen.bounds, outline=None, landmarks=None, curves=())


def _omit_interpolated(photo: Photo) -> Photo:
    observed = tuple(specimen for specimen in photo.specimens if not specimen.interpolated)
    return replace(photo, specimens=observed, complete=photo.complete and observed == photo.specimens)


def _complete_scheme(
    photos: Sequence[Photo], annotations: ParsedAnnotations
) -> tuple[list[Photo], Scheme, list[str]]:
    """Number the landmarks that the file does not name, and pair the curves that it does not describe."""
    scheme = annotations.scheme
    specimens = [specimen for photo in photos for specimen in photo.specimens if not specimen.ignored]
    landmark_counts = Counter(
        len(specimen.landmarks) for specimen in specimens if specimen.landmarks is not None
    )
    if landmark_counts and len(scheme.names) not in landmark_counts:
        scheme = Scheme.numbered(landmark_counts.most_common(1)[0][0])
    if len(landmark_counts) > 1 or scheme.curves:
        return list(photos), scheme, []

    normalized = normalize_curves(specimens, match_order=not annotations.curve_names)
    scheme = replace(scheme, curves=describe_curves(normalized, annotations.curve_names))
    changes = {old: new for old, new in zip(specimens, normalized, strict=True) if old is not new}
    labels = [photo.label for photo in photos for specimen in photo.specimens if specimen in changes]
    note = (
        f"Matched the order and direction of the curves of {format_count(len(labels), 'specimen')} "
        f"with the others': {format_truncated_list(labels)}."
    )
    photos = [
        replace(photo, specimens=tuple(changes.get(item, item) for item in photo.specimens))
        for photo in photos
    ]
    return photos, scheme, [note] if changes else []


def _complete_specimens(photos: Sequence[Photo], scale_unit: str) -> list[Photo]:
    """Give unitless scales `scale_unit`, unify spellings, and turn repeated IDs into names."""
    specimens = [specimen for photo in photos for specimen in photo.specimens]
    id_counts = Counter(specimen.id.casefold() for specimen in specimens)
    categories = _unify_spellings([specimen.category for specimen in specimens], normalize_name)
    # Letter case distinguishes attribute values such as the genotypes Aa and AA.
    values = _unify_spellings(
        [value for specimen in specimens for value in specimen.attributes.values()],
        partial(unicodedata.normalize, "NFKC"),
    )

    def complete_specimen(specimen: Specimen) -> Specimen:
        attributes = {name: values[value] for name, value in specimen.attributes.items()}
        specimen = replace(specimen, category=categories[specimen.category], attributes=attributes)
        if specimen.id and id_counts[specimen.id.casefold()] > 1:
            specimen = replace(specimen, id="", name=specimen.name or specimen.id)
        if scale_unit and specimen.scale is not None and not specimen.unit:
            specimen = replace(specimen, unit=scale_unit)
        return specimen

    return [replace(photo, specimens=tuple(map(complete_specimen, photo.specimens))) for photo in photos]


def _unify_spellings(texts: Sequence[str], get_key: Callable[[str], str]) -> dict[str, str]:
    """Map each of `texts` to the most frequent one that has the same key."""
    spellings: dict[str, str] = {}
    return {text: spellings.setdefault(get_key(text), text) for text, _ in Counter(texts).most_common()}
