"""Keeps each record with its picture when files are renamed, exchanged, re-encoded, rotated or resized."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import isclose
from pathlib import Path
from typing import NamedTuple

from shapefinder.core.data.dataset import UNKNOWN_SHAPE
from shapefinder.core.data.frame_source import FrameKey
from shapefinder.core.data.specimen_transform import transform_specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.discovery import find_images, get_image_stem
from shapefinder.io.images.fingerprint import (
    FingerprintMatch,
    find_best_match,
    match_fingerprints,
)
from shapefinder.io.images.frames import FileFrame
from shapefinder.project.clips import is_video_frame
from shapefinder.project.file_identity import compute_file_fingerprint, read_file_identity
from shapefinder.project.frames import (
    LAYER_PREFIX,
    bind_to_frame,
    list_photo_frames,
    read_content_fingerprint,
)
from shapefinder.project.records import ImageRecord, convert_to_line
from shapefinder.project.store import Project, get_sort_key

TRANSFORMED_WARNING = "the photo was rotated, flipped or resized, and its annotations were moved with it"
UNVERIFIED_WARNING = "the file has changed since it was annotated"


class _Link(NamedTuple):
    """The frame that shows a record's picture. Without a `match`, its pixels are identical or unknown."""

    frame: FileFrame
    match: FingerprintMatch | None = None
    is_verified: bool = True


def relink_records(project: Project) -> list[str]:
    """Give each record to the frame that now shows its picture, and detach those whose picture is gone.

    The changes are staged, so nothing is written before the project's next edit. A detached record is
    attached again when its picture returns. Call `Project.refresh` first.

    Returns
    -------
    list of str
        Messages that name the records that moved, need checking, or are detached.
    """
    _number_first_frames(project)
    is_unchanged = _make_unchanged_check(project)
    records = sorted(project.list_records(), key=get_sort_key)
    displaced = [record for record in records if not is_unchanged(record)]
    detached = sorted(project.list_detached_records(), key=get_sort_key)
    links: dict[ImageRecord, _Link] = {}
    if displaced or detached:
        occupied = {record.key for record in records} - {record.key for record in displaced}
        links = _find_links(project, displaced, detached, occupied)
        project.stage(
            removed=[*displaced, *links],
            added=[_apply_link(record, link, project) for record, link in links.items()],
            detached=[record for record in displaced if record not in links],
        )
    return _describe(project, links)


def _number_first_frames(project: Project) -> None:
    """Release 0.1.0 read only the first frame of some stacks, and stored it as a single photo."""
    for record in project.list_records():
        path = project.root / record.name
        is_version_1_photo = record.frame is None and bool(record.fingerprint) and not record.file_version
        is_stack = is_version_1_photo and path.exists() and len(list_photo_frames(project, path)) > 1
        if is_stack and project.get_cached_record((record.name, 0)) is None:
            project.stage(removed=[record], added=[replace(record, frame=0)])


def _make_unchanged_check(project: Project) -> Callable[[ImageRecord], bool]:
    """Return a predicate that reads each file's metadata, and at most once its bytes."""
    get_version, get_fingerprint = cache(read_file_identity), cache(compute_file_fingerprint)

    def is_unchanged(record: ImageRecord) -> bool:
        path = project.root / record.name
        if record.name.startswith(LAYER_PREFIX) or record.shape == UNKNOWN_SHAPE:
            return True
        try:
            if not record.fingerprint and not record.content_fingerprint:
                return path.exists()
            return record.file_version == get_version(path) or (
                bool(record.fingerprint) and get_fingerprint(path).startswith(record.fingerprint)
            )
        except (ShapefinderError, OSError):
            return False

    return is_unchanged


def _find_links(
    project: Project,
    displaced: Sequence[ImageRecord],
    detached: Sequence[ImageRecord],
    occupied: set[FrameKey],
) -> dict[ImageRecord, _Link]:
    """Link records to frames that are not `occupied`, taking the strongest evidence first."""
    paths = {project.get_photo_name(path): path for path in find_images([project.root])}
    paths |= {
        record.name: path
        for record in (*displaced, *detached)
        if (path := project.root / record.name).exists()
    }
    # Decoding a whole video would take minutes, and its neighbouring frames cannot be told apart.
    recorded_frames = {record.frame for record in (*displaced, *detached)}
    free = {
        frame.key: FileFrame(name=frame.name, frame=frame.frame, path=frame.path)
        for path in paths.values()
        for frame in list_photo_frames(project, path)
        if frame.key not in occupied and (frame.frame in recorded_frames or not is_video_frame(frame))
    }
    by_size: defaultdict[tuple[str, int | None], list[FileFrame]] = defaultdict(list)
    by_stem: defaultdict[tuple[Path, int | None], list[FileFrame]] = defaultdict(list)
    for frame in free.values():
        by_stem[_get_stem_key(frame.key)].append(frame)
        if frame.path.is_file():
            by_size[str(frame.path.stat().st_size), frame.frame].append(frame)
    get_fingerprint = cache(compute_file_fingerprint)

    def link_by_bytes(record: ImageRecord) -> _Link | None:
        candidates = by_size[record.fingerprint.partition("-")[0], record.frame]
        # Of several identical copies, one that kept its file name is the likeliest.
        for frame in sorted(candidates, key=lambda frame: frame.path.name != Path(record.name).name):
            if frame.key in free and get_fingerprint(frame.path).startswith(record.fingerprint):
                return _Link(frame)
        return None

    def link_by_stem(record: ImageRecord) -> _Link | None:
        for frame in by_stem[_get_stem_key(record.key)] if record.content_fingerprint else ():
            content = read_content_fingerprint(frame.path, frame.frame) if frame.key in free else ""
            if content and (match := match_fingerprints(record.content_fingerprint, content)):
                return _Link(frame, match)
        return None

    def link_by_shape(record: ImageRecord) -> _Link | None:
        """Format version 1 cannot tell a re-encoded photo from another, so the user must check."""
        for frame in () if record.content_fingerprint else by_stem[_get_stem_key(record.key)]:
            if (
                frame.key in free
                and read_content_fingerprint(frame.path, frame.frame)
                and frame.shape == record.shape
            ):
                return _Link(frame, is_verified=False)
        return None

    links: dict[ImageRecord, _Link] = {}

    def claim(record: ImageRecord, link: _Link | None) -> None:
        if link and record not in links and free.pop(link.frame.key, None):
            links[record] = link

    for record in (*displaced, *detached):
        claim(record, link_by_bytes(record))
    # The search by content decodes every free frame, so a record gets it once, before it is detached.
    for record, link in _link_by_content([record for record in displaced if record not in links], free):
        claim(record, link)
    for records, find_link in ((detached, link_by_stem), (displaced, link_by_shape)):
        for record in records:
            claim(record, None if record in links else find_link(record))
    return links


def _link_by_content(
    records: Sequence[ImageRecord], frames: Mapping[FrameKey, FileFrame]
) -> list[tuple[ImageRecord, _Link]]:
    """Return the best matching frame of each record that has one, the closest matches first."""
    records = [record for record in records if record.content_fingerprint]
    if not records:
        return []
    contents = {
        key: content
        for key, frame in frames.items()
        if (content := read_content_fingerprint(frame.path, frame.frame))
    }
    keys_by_stem = {_get_stem_key(key): key for key in contents}
    video_keys = {key for key in contents if is_video_frame(frames[key])}
    matches = []
    for record in records:
        preferred = record.key if record.key in contents else keys_by_stem.get(_get_stem_key(record.key))
        candidates = contents
        if video_keys:
            candidates = {
                key: contents[key] for key in contents if key not in video_keys or key[1] == record.frame
            }
        if best := find_best_match(
            record.content_fingerprint, candidates, preferred if preferred in candidates else None
        ):
            matches.append((record, *best))
    matches.sort(key=lambda item: (item[2].distance, item[0].key != item[1]))
    return [(record, _Link(frames[key], match)) for record, key, match in matches]


def _get_stem_key(key: FrameKey) -> tuple[Path, int | None]:
    """Return a key that is equal for files that differ only in their extension."""
    path = Path(key[0])
    return path.parent / get_image_stem(path), key[1]


def _apply_link(record: ImageRecord, link: _Link, project: Project) -> ImageRecord:
    frame, match = link.frame, link.match
    if match is None and link.is_verified:
        version = read_file_identity(frame.path) if record.file_version else ()
        return replace(record, name=frame.name, frame=frame.frame, file_version=version)
    record = bind_to_frame(record, frame)
    if match is None:
        return replace(record, complete=False, warning=UNVERIFIED_WARNING)
    if match.is_identity:
        return record
    entries = tuple(
        replace(entry, specimen=transform_specimen(entry.specimen, match.affine)) for entry in record.entries
    )
    scale = record.scale
    # The project's default scale was measured on photos of the old size.
    if not isclose(match.zoom, 1) and all(entry.specimen.scale is None for entry in entries):
        scale = scale or project.settings.scale
    scale = scale and replace(scale, size=scale.size / match.zoom)
    ruler = record.ruler
    if ruler and ruler.line:
        line = convert_to_line(ruler.line @ match.affine[:2, :2].T + match.affine[:2, 2])
        ruler = replace(ruler, line=line)
    record = record.with_scale(scale, ruler)
    return replace(record, entries=entries, complete=False, warning=TRANSFORMED_WARNING)


def _describe(project: Project, links: dict[ImageRecord, _Link]) -> list[str]:
    messages = []
    if moves := [
        f"{record.label} to {link.frame.label}"
        for record, link in links.items()
        if record.key != link.frame.key
    ]:
        count = format_count(len(moves), "renamed photo")
        messages.append(f"Work followed {count}: {format_truncated_list(sorted(moves))}.")
    labels_by_warning: defaultdict[str, list[str]] = defaultdict(list)
    for record in sorted(project.list_records(), key=get_sort_key):
        if record.warning:
            labels_by_warning[record.warning].append(record.label)
    messages += [
        f"{format_truncated_list(labels)}: {warning}. "
        "It is neither trained on nor exported until you check it and mark it as done."
        for warning, labels in labels_by_warning.items()
    ]
    if labels := sorted(record.label for record in project.list_detached_records() if record.entries):
        messages.append(
            f"The work on {format_count(len(labels), 'photo')} is set aside until the picture returns, "
            f"as it was removed, cropped or replaced: {format_truncated_list(labels)}."
        )
    return messages
