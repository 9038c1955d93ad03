"""The three-way merge of an annotation file's specimens into an image's record."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from itertools import starmap, zip_longest

import numpy as np

from shapefinder.core.data.scale import Scale, resolve_scale
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.project.matching import match_specimens
from shapefinder.project.records import ImageRecord, ImportOrigin, SpecimenRecord, Status

_ROUNDING_TOLERANCE = 0.02
"""The maximum change of a coordinate, in pixels, from writing it to a file and reading it back."""
_SCALE_TOLERANCE = 1e-4


class Change(Enum):
    """What an import did with one specimen. The value completes a message."""

    UPDATED = "updated"
    OVERWRITTEN = "updated in place of edits made here"
    ADDED = "added"
    REMOVED = "removed, as no longer in the file"
    UNCHANGED = "unchanged"


def merge_annotations(
    record: ImageRecord, specimens: Sequence[Specimen], file: str = "", default_scale: Scale | None = None
) -> tuple[ImageRecord, list[tuple[Change, str]]]:
    """Merge the specimens of one image in an annotation file into the image's record.

    A specimen updates the one that it matches, unless the file has it as at the last import, so that edits
    made in the project since then stay. An unreviewed specimen never replaces a reviewed one. A specimen
    that came from `file`, was not edited, and is no longer in it is removed.

    Parameters
    ----------
    record : ImageRecord
    specimens : sequence of Specimen
    file : str, optional
        The annotation file's name in the project.
    default_scale : Scale, optional
        The project's scale. A file that only repeats the scale that was exported changes nothing.

    Returns
    -------
    record : ImageRecord
        The argument itself if nothing changed.
    changes : list of (Change, str)
        Each specimen's change and ID.
    """
    entries = list(record.entries)
    matches = _match_entries(specimens, entries, file)
    changes = []
    for index, specimen in enumerate(specimens):
        origin = ImportOrigin(file, _compute_digest(specimen))
        incoming = replace(SpecimenRecord.from_specimen(specimen), imported=origin)
        if index in matches:
            entry = entries[matches[index]]
            scale = resolve_scale(
                photo=record.scale, specimen=entry.specimen.get_scale(), project=default_scale
            )
            is_rescaled = all(_differs_in_scale(specimen, old) for old in (scale, entry.specimen.get_scale()))
            change, entries[matches[index]] = _update_entry(entry, incoming, is_rescaled)
            changes.append((change, entry.specimen.id))
        else:
            entries.append(incoming)
            changes.append((Change.ADDED, specimen.id))
    for index, entry in enumerate(record.entries):
        if index not in matches.values() and _came_from(entry, file) and not _was_edited(entry):
            entries.remove(entry)
            changes.append((Change.REMOVED, entry.specimen.id))
    if record.ruler and record.ruler.is_automatic:
        # The photo's scale has precedence, so an automatic reading would hide the file's own scale.
        imported = [entry.specimen for entry in entries if entry not in record.entries]
        if any(_differs_in_scale(specimen, record.scale) for specimen in imported):
            record = record.with_scale(None)
    return (record if tuple(entries) == record.entries else replace(record, entries=tuple(entries))), changes


def _match_entries(
    specimens: Sequence[Specimen], entries: Sequence[SpecimenRecord], file: str
) -> dict[int, int]:
    """Map specimen indices to entry indices: by imported digest, then by geometry, then by ID."""
    by_digest = {entry.imported.digest: index for index, entry in enumerate(entries) if entry.imported}
    matches = {
        index: by_digest.pop(digest)
        for index, digest in enumerate(map(_compute_digest, specimens))
        if digest in by_digest
    }
    # A prediction that duplicates a confirmed specimen must not attract that specimen's match.
    for is_confirmed in (True, False):
        sources = [index for index in range(len(specimens)) if index not in matches]
        targets = [
            index
            for index, entry in enumerate(entries)
            if index not in matches.values() and entry.is_confirmed == is_confirmed
        ]
        pairs = match_specimens(
            [specimens[index] for index in sources], [entries[index].specimen for index in targets]
        )
        matches |= {sources[source]: targets[target] for source, target in pairs.items()}
    by_id = {
        entry.specimen.id: index
        for index, entry in enumerate(entries)
        if index not in matches.values() and _came_from(entry, file)
    }
    for index, specimen in enumerate(specimens):
        if index not in matches and specimen.id in by_id:
            matches[index] = by_id.pop(specimen.id)
    return matches


def _update_entry(
    entry: SpecimenRecord, incoming: SpecimenRecord, is_rescaled: bool
) -> tuple[Change, SpecimenRecord]:
    is_as_imported = bool(
        entry.imported and incoming.imported and entry.imported.digest == incoming.imported.digest
    )
    is_moved = not _has_same_geometry(entry.specimen, incoming.specimen)
    if entry.status is not Status.PREDICTED and not incoming.is_confirmed:
        return Change.UNCHANGED, entry
    if is_as_imported and (entry.is_confirmed or not incoming.is_confirmed):
        return Change.UNCHANGED, entry
    is_reviewed_now = incoming.is_confirmed and not entry.is_confirmed
    if not (is_moved or is_reviewed_now or is_rescaled):
        return Change.UNCHANGED, entry
    updated = incoming.with_identity_of(entry)
    if entry.is_confirmed:
        # A format such as TPS carries only part of the geometry, and the rest must survive it.
        old, new = entry.specimen, updated.specimen
        specimen = replace(
            new,
            outline=old.outline if new.outline is None and entry.status is Status.DRAWN else new.outline,
            landmarks=old.landmarks if new.landmarks is None else new.landmarks,
            curves=new.curves or old.curves,
        )
        is_corrected = entry.status is Status.ACCEPTED and (is_moved or entry.is_corrected)
        origins = entry.origins if new.landmarks is None else updated.origins
        updated = replace(
            updated, specimen=specimen, origins=origins, status=entry.status, is_corrected=is_corrected
        )
    is_conflict = is_moved and entry.imported is not None and _was_edited(entry)
    return (Change.OVERWRITTEN if is_conflict else Change.UPDATED), updated


def _came_from(entry: SpecimenRecord, file: str) -> bool:
    return bool(file) and entry.imported is not None and entry.imported.file == file


def _was_edited(entry: SpecimenRecord) -> bool:
    """Return whether the geometry or text differs from what was imported."""
    digest = entry.imported.digest if entry.imported else ""
    return entry.has_user_text or not digest.startswith(_compute_geometry_digest(entry.specimen))


def _compute_digest(specimen: Specimen) -> str:
    """Return the geometry's digest, followed by the other values that an import updates."""
    return f"{_compute_geometry_digest(specimen)} {specimen.review} {specimen.scale} {specimen.unit}".strip()


def _compute_geometry_digest(specimen: Specimen) -> str:
    parts = [
        part
        for part in (specimen.box, specimen.outline, specimen.landmarks, *specimen.curves)
        if part is not None
    ]
    coordinates = np.concatenate([np.ravel(part) for part in parts]).astype(float)
    return hashlib.sha256(repr(coordinates.tolist()).encode()).hexdigest()[:16]


def _has_same_geometry(old: Specimen, new: Specimen) -> bool:
    """Compare the geometry that `new` has. A box counts only on its own, since exports derive one."""
    pairs = [(old.landmarks, new.landmarks), (old.outline, new.outline), *zip_longest(old.curves, new.curves)]
    present = [
        (first, second) for first, second in pairs if second is not None and not np.isnan(second).all()
    ]
    return all(starmap(_is_close, present or [(np.array(old.bounds), np.array(new.bounds))]))


def _is_close(old: Array | None, new: Array) -> bool:
    return (
        old is not None
        and old.shape == new.shape
        and np.allclose(old, new, rtol=0, atol=_ROUNDING_TOLERANCE, equal_nan=True)
    )


def _differs_in_scale(specimen: Specimen, scale: Scale | None) -> bool:
    """Return whether the specimen has a scale other than `scale`. An unnamed unit is no difference."""
    if specimen.scale is None or scale is None:
        return specimen.scale is not None
    is_same_size = np.isclose(specimen.scale, scale.size, rtol=_SCALE_TOLERANCE, atol=0)
    return not is_same_size or specimen.unit not in ("", scale.unit)
