"""Stable specimen IDs that are unique within a project."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from shapefinder.project.records import ImageRecord, SpecimenRecord


class IdRegistry:
    """The IDs of a project's records. IDs that differ only in case are equal, as file names often are."""

    def __init__(self) -> None:
        self._active: Counter[str] = Counter()
        self._retired: Counter[str] = Counter()

    def add(self, record: ImageRecord) -> None:
        """Register the IDs of `record`."""
        self._active.update(_list_ids(record.entries))
        self._retired.update(map(str.casefold, record.retired_ids))

    def remove(self, record: ImageRecord) -> None:
        """Undo `add`."""
        self._active.subtract(_list_ids(record.entries))
        self._retired.subtract(map(str.casefold, record.retired_ids))

    def assign_ids(self, before: ImageRecord, after: ImageRecord, get_stem: Callable[[], str]) -> ImageRecord:
        """Give an ID to each specimen that an edit added or renamed, and retire those that it removed.

        An ID is the specimen's name, or else the image's stem. Where that is in use it gets the suffix
        `_2`, `_3` and so on. A new specimen that has an ID keeps it, unless another specimen has it too.

        Parameters
        ----------
        before : ImageRecord
            The registered record.
        after : ImageRecord
            The result of the edit.
        get_stem : callable
            Returns the stem of the record's image.
        """
        previous = {entry.key: entry for entry in before.entries}
        entries = [_restore_id(entry, previous.get(entry.key)) for entry in after.entries]
        previous_ids = Counter(_list_ids(before.entries))
        is_settled = [
            entry.key in previous and entry.specimen.id == previous[entry.key].specimen.id != ""
            for entry in entries
        ]
        local_ids = {
            entry.specimen.id.casefold() for entry, flag in zip(entries, is_settled, strict=True) if flag
        }
        retired = dict.fromkeys([*after.retired_ids, *_list_retiring_ids(before, entries)])
        local_retired = set(map(str.casefold, retired))

        def is_active(candidate: str) -> bool:
            folded = candidate.casefold()
            return folded in local_ids or self._active[folded] > previous_ids[folded]

        def was_used(candidate: str) -> bool:
            folded = candidate.casefold()
            return is_active(candidate) or self._retired[folded] > 0 or folded in local_retired

        # Explicit IDs come first, so that no generated one takes their place.
        unsettled = [index for index, flag in enumerate(is_settled) if not flag]
        for index in sorted(unsettled, key=lambda index: not _get_explicit_id(entries[index])):
            if explicit_id := _get_explicit_id(entries[index]):
                new_id = _number(explicit_id, was_used) if is_active(explicit_id) else explicit_id
            else:
                stem = get_stem()
                # Format version 1 numbered the specimens of a photo from 1.
                new_id = _number(stem, was_used) if was_used(stem) or was_used(f"{stem}_1") else stem
            local_ids.add(new_id.casefold())
            if new_id != entries[index].specimen.id:
                entries[index] = entries[index].with_id(new_id)
        retired_ids = tuple(name for name in retired if name.casefold() not in local_ids)
        return replace(after, entries=tuple(entries), retired_ids=retired_ids)


def _list_ids(entries: Sequence[SpecimenRecord]) -> list[str]:
    return [entry.specimen.id.casefold() for entry in entries if entry.specimen.id]


def _get_explicit_id(entry: SpecimenRecord) -> str:
    return entry.specimen.id or entry.specimen.name.strip()


def _restore_id(entry: SpecimenRecord, previous: SpecimenRecord | None) -> SpecimenRecord:
    """Return `entry` with its previous ID, or with none if the edit renamed it."""
    if previous is None or entry.specimen.id not in ("", previous.specimen.id):
        return entry
    specimen_id = previous.specimen.id if entry.specimen.name == previous.specimen.name else ""
    return entry if entry.specimen.id == specimen_id else entry.with_id(specimen_id)


def _list_retiring_ids(before: ImageRecord, entries: Sequence[SpecimenRecord]) -> Iterator[str]:
    """Yield the IDs that an edit takes out of use and that an export may have carried."""
    current_ids = {entry.key: entry.specimen.id for entry in entries}
    for entry in before.entries:
        # A name is saved at each keystroke, and its prefixes are no IDs worth reserving.
        is_renamed = entry.key in current_ids and bool(entry.specimen.name)
        is_released = current_ids.get(entry.key) != entry.specimen.id
        if entry.specimen.id and is_released and not (entry.is_unfinished or is_renamed):
            yield entry.specimen.id


def _number(stem: str, was_used: Callable[[str], bool]) -> str:
    """Return the first of `stem_2`, `stem_3` and so on that was never used."""
    return next(name for number in count(2) if not was_used(name := f"{stem}_{number}"))
