"""The frames of a project, and access to their records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from shapefinder.core.data.dataset import UNKNOWN_SHAPE
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.io.images.fingerprint import compute_fingerprint
from shapefinder.io.images.frames import FileFrame, list_file_frames
from shapefinder.project.clips import ProjectClip, is_video_frame
from shapefinder.project.file_identity import compute_file_fingerprint, read_file_identity
from shapefinder.project.frame_list import FrameList
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import Project, get_layer_id_stem

LAYER_PREFIX = "layer:"
"""Starts the name of an image that has no file, and so is named after its content."""

_CONTENT_CACHE_SIZE = 10_000


class RecordEdit(NamedTuple):
    """A frame's record before and after an edit, which `ImageRecord.revert_edit` can undo."""

    frame: FrameSource
    before: ImageRecord
    after: ImageRecord


def list_photo_frames(project: Project, path: Path, name: str = "") -> list[FileFrame]:
    """Return one frame for a photo, or one for each frame of a stack. `name` is its name in `project`."""
    name = name or project.get_photo_name(path)
    project.register_photos([name])
    return list_file_frames(path, name, default_channel=project.settings.channel)


def edit_record(
    project: Project, frame: FrameSource, change: Callable[[ImageRecord], ImageRecord]
) -> tuple[ImageRecord, ImageRecord]:
    """Call `Project.edit`, and bind a new record to the frame's shape and fingerprints. It is thread-safe.

    Returns
    -------
    before, after : ImageRecord

    Raises
    ------
    FileError
        If the frame's file has changed since the records were last relinked.
    """
    # Decoding the image takes too long to hold the project's lock meanwhile.
    record = project.read_record(frame.key)
    binding = bind_to_frame(record, frame) if _needs_binding(record, frame) else None

    def apply(before: ImageRecord) -> ImageRecord:
        after = change(before)
        if after is before or binding is None:
            return after
        return replace(
            after,
            shape=binding.shape,
            fingerprint=binding.fingerprint,
            content_fingerprint=binding.content_fingerprint,
            file_version=binding.file_version,
        )

    return project.edit(frame.key, apply, id_stem=get_layer_id_stem(frame))


def bind_to_frame(record: ImageRecord, frame: FrameSource) -> ImageRecord:
    """Return `record` with the key, shape and fingerprints of `frame`."""
    record = replace(record, name=frame.name, frame=frame.frame, shape=frame.shape)
    if frame.path is None:
        return record
    return replace(
        record,
        file_version=read_file_identity(frame.path),
        fingerprint=compute_file_fingerprint(frame.path),
        content_fingerprint=read_content_fingerprint(frame.path, frame.frame),
    )


def read_content_fingerprint(path: Path, frame: int | None) -> str:
    """Return the content fingerprint of a file's frame, or an empty string if it cannot be decoded.

    A napari layer may still show such a file, which is then identified by its bytes alone.
    """
    try:
        return _compute_content_fingerprint(path, frame, read_file_identity(path))
    except (ShapefinderError, OSError):
        return ""


def iterate_records(
    project: Project, frames: Sequence[FrameSource]
) -> Iterator[tuple[FrameSource, ImageRecord]]:
    """Yield those of `frames` that have a record file, each with that record as last read."""
    records = project.list_records()
    if not isinstance(frames, FrameList):
        records_by_key = {record.key: record for record in records}
        return ((frame, record) for frame in frames if (record := records_by_key.get(frame.key)))
    # A video has far more frames than records.
    found = {index: record for record in records if (index := frames.find_index(record.key)) is not None}
    return ((frames[index], found[index]) for index in sorted(found))


def list_open_clips(project: Project, frames: FrameList) -> list[ProjectClip]:
    """Return the project's clips that start among `frames`."""
    return [clip for clip in project.clips.list_clips() if frames.get_frame(clip.clip.frames[0].key)]


def find_least_annotated_frame(project: Project, clip: ProjectClip) -> FrameSource | None:
    """Return the frame of `clip` that is farthest from all that are done; None if every one is done."""
    frames = clip.clip.frames
    locations = (
        project.clips.locate_frame(record.key) for record in project.list_records() if record.complete
    )
    done = sorted(
        location.frame_index for location in locations if location and location.project_clip is clip
    )
    if not done:
        return frames[0]
    last = len(frames) - 1
    distances = {0: done[0], last: last - done[-1]}
    distances |= {(start + stop) // 2: (stop - start) // 2 for start, stop in pairwise(done)}
    index = max(distances, key=distances.__getitem__)
    return frames[index] if distances[index] else None


def list_scale_frames(frames: Sequence[FrameSource]) -> list[FrameSource]:
    """Return the `frames` that each take a scale. That of a video's first frame applies to all others."""
    return [frame for frame in frames if not (frame.frame and is_video_frame(frame))]


def list_visible_entries(
    project: Project, frames: Sequence[FrameSource], min_score: float
) -> list[tuple[FrameSource, SpecimenRecord]]:
    """Return the confirmed specimens of `frames`, and the predictions with at least `min_score`."""
    records = {record.key: record for record in project.iterate_all_records(frames)}
    return [
        (frame, entry)
        for frame in frames
        if (record := records.get(frame.key))
        for entry in record.entries
        if entry.is_visible(min_score)
    ]


@lru_cache(maxsize=_CONTENT_CACHE_SIZE)
def _compute_content_fingerprint(path: Path, frame: int | None, file_identity: tuple[int, ...]) -> str:
    return compute_fingerprint(FileFrame(path=path, frame=frame))


def _needs_binding(record: ImageRecord, frame: FrameSource) -> bool:
    """Return whether the record is new or its stored file version is outdated. Reject a changed picture."""
    if record.shape == UNKNOWN_SHAPE:
        return True
    if frame.path is None or not frame.path.exists() or record.file_version == read_file_identity(frame.path):
        return False
    is_identified = bool(record.fingerprint or record.content_fingerprint)
    has_same_bytes = bool(record.fingerprint) and compute_file_fingerprint(frame.path).startswith(
        record.fingerprint
    )
    if is_identified and not has_same_bytes:
        raise FileError(f"{frame.path}: not saved, as the file has changed: open its directory again")
    return True
