"""Takes the projects of subdirectories into the project of their parent, so that no work is hidden."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.project.frames import LAYER_PREFIX
from shapefinder.project.matching import match_specimens
from shapefinder.project.records import ImageRecord, Status
from shapefinder.project.store import STORE_NAME, Project, is_merged


def merge_nested_projects(project: Project, photos: Iterable[Path]) -> tuple[list[str], list[Path]]:
    """Stage the records of the projects that lie between `project.root` and any of `photos`.

    Nothing is written before the next edit of `project`. From then on, opening such a subdirectory opens
    `project`, and the subdirectory's own store remains as a backup. Call `Project.refresh` first.

    Returns
    -------
    messages : list of str
    separate_directories : list of Path
        Directories whose project cannot be merged. Their photos must not be annotated in `project`.
    """
    parents = {
        parent
        for directory in map(Path.resolve, {photo.parent for photo in photos})
        for parent in (directory, *directory.parents)
    }
    messages, separate_directories = [], []
    for directory in sorted(parents):
        store = directory / STORE_NAME
        if project.root not in directory.parents or not store.is_dir():
            continue
        if is_merged(store) or project.has_staged_merge(store):
            continue
        name = project.get_photo_name(directory)
        try:
            if _merge_project(project, Project(directory), name):
                messages.append(
                    f"Included the work in {name}. With your first edit it moves to this project."
                )
        except ShapefinderError as error:
            separate_directories.append(directory)
            messages.append(
                f"{name} is not shown, since it has a separate project ({error}). Open {name} itself."
            )
    return messages, separate_directories


def _merge_project(project: Project, nested: Project, prefix: str) -> bool:
    """Stage the records of `nested`, whose root is `prefix` in `project`. Return whether it has any."""
    if damaged := nested.refresh():
        raise ShapefinderError(damaged[0])
    if any(nested.clips.directory.glob("*.sqlite")):
        raise ShapefinderError("it holds the results of clips")
    if not nested.list_records() and not nested.list_detached_records():
        return False
    settings = project.settings
    if not project.list_records() and not project.list_detached_records():
        settings = replace(nested.settings, scale=settings.scale)
    elif (nested.scheme.names, nested.scheme.curves) != (project.scheme.names, project.scheme.curves):
        raise ShapefinderError("its landmark scheme differs")
    project.stage_merge(nested, settings)
    used_ids = {entry.specimen.id.casefold() for record in project.list_records() for entry in record.entries}

    def convert(record: ImageRecord) -> ImageRecord:
        name = record.name if record.name.startswith(LAYER_PREFIX) else f"{prefix}/{record.name}"
        entries = tuple(
            entry.with_id(f"{nested.root.name}_{entry.specimen.id}")
            if entry.specimen.id.casefold() in used_ids
            else entry
            for entry in record.entries
        )
        return _with_default_scale(replace(record, name=name, entries=entries), nested)

    records = [convert(record) for record in nested.list_records()]
    project.register_photos(record.name for record in records)
    project.stage(
        added=[_combine(record, project.get_cached_record(record.key)) for record in records],
        detached=map(convert, nested.list_detached_records()),
    )
    return True


def _with_default_scale(record: ImageRecord, nested: Project) -> ImageRecord:
    """Store the nested project's default scale in the record, since it must not reach other directories."""
    default = nested.settings.scale
    if default is None or record.scale is not None:
        return record
    if all(entry.specimen.scale is None for entry in record.entries):
        return record.with_scale(default)
    entries = tuple(
        replace(entry, specimen=entry.specimen.with_scale(entry.specimen.get_scale() or default))
        for entry in record.entries
    )
    return replace(record, entries=entries)


def _combine(nested: ImageRecord, outer: ImageRecord | None) -> ImageRecord:
    """Join two records of one photo. Where both have a specimen, the nested one counts if it is confirmed."""
    if outer is None:
        return nested
    entries = list(nested.entries)
    matches = match_specimens(
        [entry.specimen for entry in outer.entries], [entry.specimen for entry in entries]
    )
    for index, entry in enumerate(outer.entries):
        if index not in matches:
            entries.append(entry)
        elif entries[matches[index]].status is Status.PREDICTED:
            entries[matches[index]] = entry
        elif entry.is_confirmed:
            # Neither person's work is lost, but one object must not be counted twice.
            entries.append(entry.with_fields(ignored=True))
    return replace(
        nested,
        entries=tuple(entries),
        complete=nested.complete or outer.complete,
        searched=nested.searched or outer.searched,
        scale=nested.scale or outer.scale,
        ruler=nested.ruler if nested.scale else outer.ruler,
        retired_ids=(*nested.retired_ids, *outer.retired_ids),
    )
