"""Migration of project format version 1, which stored neither specimen IDs nor corrections."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapefinder.io.discovery import get_image_stem
from shapefinder.io.formats.naming import make_unique
from shapefinder.project.records import ImageRecord, SpecimenRecord

_VERSION_1_MIN_SCORE = 0.5


def migrate_record_from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of a version 1 image record in the layout of version 2, apart from the IDs."""
    specimens = [{**specimen, "corrected": _was_corrected(specimen)} for specimen in content["specimens"]]
    return {**content, "specimens": specimens}


def assign_version_1_ids(records: Sequence[ImageRecord], root: Path = Path()) -> list[ImageRecord]:
    """Give the specimens of version 1 records the IDs that release 0.1.0 exported for them.

    That was the specimen's name, or else the photo's stem, followed by the specimen's position where the
    photo had several. Specimens that were not exported are numbered after the others.

    Parameters
    ----------
    records : sequence of ImageRecord
        In the order of the export.
    root : Path
        The directory that the records' names are relative to.
    """
    exported = [[entry for entry in record.entries if _was_exported(entry)] for record in records]
    in_export = [
        record
        for record, entries in zip(records, exported, strict=True)
        if entries or record.complete or record.searched
    ]
    stem_counts = Counter(
        get_image_stem(Path(name)).casefold() for name in {record.name for record in in_export}
    )
    stems = make_unique([_get_stem(record, root, stem_counts) for record in records])
    ids: dict[tuple[int, str], str] = {}
    later_ids: dict[tuple[int, str], str] = {}
    for index, (record, stem, entries) in enumerate(zip(records, stems, exported, strict=True)):
        for number, entry in enumerate(entries, 1):
            ids[index, entry.key] = entry.specimen.name or (stem if len(entries) == 1 else f"{stem}_{number}")
        others = [entry for entry in record.entries if not _was_exported(entry)]
        for number, entry in enumerate(others, len(entries) + 1):
            later_ids[index, entry.key] = entry.specimen.name or f"{stem}_{number}"
    ids = dict(zip(ids, make_unique(list(ids.values())), strict=True)) | later_ids
    ids = dict(zip(ids, make_unique(list(ids.values())), strict=True))
    return [
        replace(record, entries=tuple(entry.with_id(ids[index, entry.key]) for entry in record.entries))
        for index, record in enumerate(records)
    ]


def _was_corrected(specimen: dict[str, Any]) -> bool:
    """Version 1 dropped a detection's box whenever its landmarks, outline or curves were edited."""
    return "detection" in specimen and specimen.get("box") is None


def _was_exported(entry: SpecimenRecord) -> bool:
    return entry.is_visible(_VERSION_1_MIN_SCORE) and not entry.specimen.ignored


def _get_stem(record: ImageRecord, root: Path, stem_counts: Counter[str]) -> str:
    path = root / record.name
    stem = get_image_stem(path)
    if stem_counts[stem.casefold()] > 1:
        stem = f"{path.parent.name}_{stem}"
    return stem if record.frame is None else f"{stem}_f{record.frame}"
