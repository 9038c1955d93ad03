"""Assignment of attributes to a dataset's specimens. Keys that are unmatched or ambiguous are reported."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.text import format_count, format_truncated_list, normalize_name
from shapefinder.io.attributes.name_pattern import match_name_pattern
from shapefinder.io.attributes.table import AttributeRow, AttributeTable, read_attribute_table
from shapefinder.io.discovery import get_image_stem
from shapefinder.io.errors import PathName
from shapefinder.io.formats.naming import list_specimen_ids
from shapefinder.io.formats.tps import SERIAL_ATTRIBUTE
from shapefinder.io.path_resolution import parse_stored_path, select_closest_paths


@dataclass(frozen=True)
class TableMatches:
    """The attributes that a table gives to a dataset.

    Attributes
    ----------
    values : tuple of Mapping or None
        For each of `dataset.specimens()`, its attributes; None if no row, or conflicting rows, match it.
    notes : tuple of str
        Lines that name the unmatched specimens, the unused rows and the duplicate keys.
    """

    values: tuple[Mapping[str, str] | None, ...]
    notes: tuple[str, ...]


def assign_attributes(
    dataset: Dataset, metadata: AttributeTable | PathName | None = None, name_pattern: str = ""
) -> tuple[Dataset, list[str]]:
    """Add attributes from file names and from a table to each specimen's `attributes`.

    The table takes precedence over the names, and both over the attributes that a specimen already has.
    It is an error if a source matches no specimen at all.

    Parameters
    ----------
    dataset : Dataset
    metadata : AttributeTable, str or os.PathLike, optional
        A table with an `id` or `image` column; see `read_attribute_table`.
    name_pattern : str, optional
        See `match_name_pattern`. It applies to the specimen's ID where there is no image name.

    Returns
    -------
    dataset : Dataset
        A copy with the attributes. The table is among its `input_paths`.
    notes : list of str
        Lines that report unmatched and duplicate keys.
    """
    notes: list[str] = []
    if name_pattern:
        rows = zip(dataset.specimens(), list_specimen_ids(dataset), strict=True)
        paths = [photo.path if photo.path.name else Path(specimen_id) for (photo, _), specimen_id in rows]
        name_matches = match_name_pattern(name_pattern, paths)
        if paths and not any(name_matches.values):
            raise ShapefinderError(
                f"{name_pattern!r} gives no specimen an attribute. {name_matches.notes[0]}"
            )
        dataset = _update_attributes(dataset, name_matches.values)
        notes += name_matches.notes
    if metadata is not None:
        table = metadata if isinstance(metadata, AttributeTable) else read_attribute_table(metadata)
        table_matches = match_attribute_table(table, dataset)
        if table_matches.values and all(values is None for values in table_matches.values):
            raise FileError(f"{table.source}: matches no specimen. {' '.join(table_matches.notes)}")
        dataset = _update_attributes(dataset, table_matches.values)
        dataset = replace(dataset, files=(*dataset.files, table.source))
        notes += table_matches.notes
    return dataset, notes


def match_attribute_table(table: AttributeTable, dataset: Dataset) -> TableMatches:
    """Find each specimen's row, without changing the dataset.

    A row with an `image` applies to the specimens of that image; where several rows name one image, the
    `id` selects among them. Other rows match by `id`, which holds specimen IDs, TPS serial numbers or file
    names. Case and the image extension are ignored.

    Parameters
    ----------
    table : AttributeTable
    dataset : Dataset

    Returns
    -------
    TableMatches
    """
    specimens = list(dataset.specimens())
    ids = list_specimen_ids(dataset)
    paths = [photo.path for photo, _ in specimens]
    names = [specimen.name or specimen.id or ids[index] for index, (_, specimen) in enumerate(specimens)]
    serial_numbers = [specimen.attributes.get(SERIAL_ATTRIBUTE, "") for _, specimen in specimens]
    has_image_names = any(path.name for path in paths)
    id_rows = [row for row in table.rows if row.id and not (row.image and has_image_names)]
    # One interpretation applies to the whole column, so that ID 2 and the file 2.jpg are never mixed up.
    rows_by_id = max(
        _match_ids(id_rows, serial_numbers, serial_numbers, paths),
        _match_ids(id_rows, names, ids, paths),
        _match_images([(row.id, row) for row in id_rows], paths),
        key=lambda candidates: sum(map(bool, candidates)),
    )
    rows_by_image = _match_images([(row.image, row) for row in table.rows if row.image], paths)

    values: list[Mapping[str, str] | None] = []
    used_lines: set[int] = set()
    unmatched, duplicates = [], []
    for index, (photo, _) in enumerate(specimens):
        candidates = rows_by_image[index]
        if len(candidates) > 1 and all(row.id for row in candidates):
            keys = {normalize_name(key) for key in (ids[index], names[index], serial_numbers[index])}
            candidates = [row for row in candidates if normalize_name(row.id) in keys] or candidates
        candidates = candidates + rows_by_id[index]
        used_lines.update(row.line_number for row in candidates)
        is_consistent = all(row.values == candidates[0].values for row in candidates)
        values.append(candidates[0].values if candidates and is_consistent else None)
        label = _format_label(photo, ids[index])
        if not candidates:
            unmatched.append(label)
        elif not is_consistent:
            lines = format_truncated_list([str(row.line_number) for row in candidates])
            duplicates.append(f"{label} (lines {lines})")

    unused = [
        f"{row.image or row.id or 'no key'} (line {row.line_number})"
        for row in table.rows
        if row.line_number not in used_lines
    ]
    name = table.source.name
    reports = (
        (f"No row of {name} identifies {format_count(len(unmatched), 'specimen')}", unmatched),
        (
            f"Rows of {name} disagree on {format_count(len(duplicates), 'specimen')}, so none applies",
            duplicates,
        ),
        (f"No specimen matches {format_count(len(unused), 'row')} of {name}", unused),
    )
    notes = [f"{heading}: {format_truncated_list(items)}." for heading, items in reports if items]
    return TableMatches(tuple(values), tuple(notes))


def _format_label(photo: Photo, specimen_id: str) -> str:
    is_redundant = not photo.path.name or get_image_stem(photo.path) in specimen_id
    return specimen_id if is_redundant else f"{specimen_id} in {photo.path.name}"


def _match_ids(
    rows: Sequence[AttributeRow], names: Sequence[str], ids: Sequence[str], paths: Sequence[Path]
) -> list[list[AttributeRow]]:
    """Return the rows whose `id` identifies each specimen. `ids` tells apart those with equal `names`."""
    rows_by_key = defaultdict(list)
    for row in rows:
        rows_by_key[normalize_name(row.id)].append(row)
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[normalize_name(name)].append(index)

    matches: list[list[AttributeRow]] = [[] for _ in names]
    for name, indices in indices_by_name.items():
        keys = [normalize_name(ids[index]) for index in indices]
        if len(set(keys)) < len(keys) or not all(key in rows_by_key for key in keys):
            # A name that specimens of different images share identifies none of them.
            images = {paths[index] for index in indices}
            if len(indices) > 1 and (len(images) > 1 or images == {Path()}):
                continue
            keys = [name] * len(indices)
        for index, key in zip(indices, keys, strict=True):
            matches[index] = rows_by_key.get(key, [])
    return matches


def _match_images(
    keyed_rows: Sequence[tuple[str, AttributeRow]], paths: Sequence[Path]
) -> list[list[AttributeRow]]:
    """Return the rows whose key, a file name or path, identifies each of `paths`."""
    rows_by_stored_path = defaultdict(list)
    for key, row in keyed_rows:
        rows_by_stored_path[parse_stored_path(key)].append(row)
    paths_by_stem = defaultdict(list)
    for path in dict.fromkeys(paths):
        paths_by_stem[normalize_name(get_image_stem(path))].append(path)

    stored_paths_by_path = defaultdict(list)
    for stored_path in rows_by_stored_path:
        candidates = paths_by_stem.get(normalize_name(get_image_stem(stored_path)), [])
        exact = [path for path in candidates if normalize_name(path.name) == normalize_name(stored_path.name)]
        closest = select_closest_paths(stored_path, exact or candidates)
        # A key that fits images in several directories identifies none of them.
        if len(closest) == 1:
            stored_paths_by_path[closest[0]].append(stored_path)
    return [
        [
            row
            for stored_path in select_closest_paths(path, stored_paths_by_path[path])
            for row in rows_by_stored_path[stored_path]
        ]
        for path in paths
    ]


def _update_attributes(dataset: Dataset, values: Sequence[Mapping[str, str] | None]) -> Dataset:
    """`values` has an item for each of `dataset.specimens()`."""
    remaining = (attributes or {} for attributes in values)

    def update_specimen(specimen: Specimen) -> Specimen:
        if specimen.ignored:
            return specimen
        return replace(specimen, attributes={**specimen.attributes, **next(remaining)})

    return dataset.map_specimens(update_specimen)
