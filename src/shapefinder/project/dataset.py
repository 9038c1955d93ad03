"""A project as a `Dataset`, which training, evaluation, analysis and export all take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameKey, FrameSource
from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.morphometrics.semilandmarks import fill_missing_curves
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.discovery import find_images
from shapefinder.io.images.clips import group_clips
from shapefinder.project.attributes import AttributeSources, apply_attribute_sources
from shapefinder.project.frames import LAYER_PREFIX, iterate_records, list_photo_frames
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status
from shapefinder.project.relinking import relink_records
from shapefinder.project.rulers import list_review_frames
from shapefinder.project.scales import resolve_record_scale
from shapefinder.project.store import SETTINGS_NAME, Project, get_sort_key

MAX_LOADED_PREDICTIONS = 20_000
"""The number of predictions on clips up to which an analysis or export holds all of them in memory."""
_CHUNK_FRAME_COUNT = 256


def build_dataset(
    project: Project,
    frames: Sequence[FrameSource] | None = None,
    *,
    min_score: float = Search.min_score,
    reviewed_only: bool = False,
    relink: bool = True,
    attribute_sources: AttributeSources | None = None,
) -> Dataset:
    """Return the project's saved work.

    Each photo's `specimens` are the confirmed ones and the predictions from `min_score` up. Its `excluded`
    are those that the user excluded, unfinished ones, and all on a photo that must be checked.

    Parameters
    ----------
    project : Project
    frames : sequence of FrameSource, optional
        The frames to include. By default, those of all photos under the project's root.
    min_score : float
        Unreviewed predictions with a lower score are omitted.
    reviewed_only : bool
        Whether to treat all unreviewed predictions as excluded.
    relink : bool
        Whether to verify the photos. Without that, every record counts, even if its photo is absent.
    attribute_sources : AttributeSources, optional
        Replaces those of the project.

    Returns
    -------
    Dataset
        Its `notes` name the photos and specimens that it omits, the keys that the project's attribute
        sources do not match, and the ruler readings that need review.
    """
    notes = project.refresh()
    if relink:
        notes += relink_records(project)
        frames = _list_project_frames(project) if frames is None else frames
    records = project.list_records() if frames is None else project.iterate_all_records(frames)
    dataset = _collect_photos(project, frames, sorted(records, key=get_sort_key), min_score, reviewed_only)
    ruler_notes = _describe_unreviewed_rulers(project, dataset)
    sources = attribute_sources or project.settings.attribute_sources
    dataset, attribute_notes = apply_attribute_sources(dataset, sources)
    return replace(dataset, notes=(*notes, *dataset.notes, *attribute_notes, *ruler_notes))


def iterate_datasets(
    project: Project, frames: Sequence[FrameSource], min_score: float, reviewed_only: bool
) -> Iterator[Dataset]:
    """Yield the photos of `build_dataset` a few frames at a time, clip by clip. Relink the records first."""

    def get_order(frame: FrameSource) -> tuple[int, int]:
        location = project.clips.locate_frame(frame.key)
        return (clip_indices[location.project_clip], location.frame_index) if location else (-1, 0)

    clip_indices = {clip: index for index, clip in enumerate(project.clips.list_clips())}
    ordered_frames = sorted(frames, key=get_order)
    for start in range(0, len(frames), _CHUNK_FRAME_COUNT):
        chunk = ordered_frames[start : start + _CHUNK_FRAME_COUNT]
        dataset = _collect_photos(
            project, chunk, project.iterate_all_records(chunk), min_score, reviewed_only
        )
        yield apply_attribute_sources(dataset, project.settings.attribute_sources)[0]


def count_clip_predictions(project: Project, frames: Sequence[FrameSource]) -> int:
    """Return the number of predictions that runs have saved for the clips among `frames`."""
    clips = [clip for clip in project.clips.list_clips() if clip.refresh().position_count]
    names = {frame.name for frame in frames} if clips else set()
    return sum(clip.state.position_count for clip in clips if clip.clip.frames[0].name in names)


def check_analysis_size(project: Project, frames: Sequence[FrameSource]) -> None:
    """Raise ShapefinderError if the clips among `frames` have too many predictions to analyse together."""
    if (count := count_clip_predictions(project, frames)) > MAX_LOADED_PREDICTIONS:
        raise ShapefinderError(
            f"The open clips have {count:,} detections; at most {MAX_LOADED_PREDICTIONS:,} can be analysed "
            "here. Export their table instead."
        )


def build_training_dataset(project: Project, open_frames: Sequence[FrameSource]) -> Dataset:
    """Return `build_dataset` of every frame with a person's work on it, whether it is open or not.

    The pixels come from `open_frames`, or else from the record's file.
    """
    project.refresh()
    relink_records(project)
    sources = {frame.key: frame for frame, _ in iterate_records(project, open_frames)}

    @cache
    def list_frames(name: str) -> dict[FrameKey, FrameSource]:
        path = project.root / name
        is_file = not name.startswith(LAYER_PREFIX) and path.exists()
        return {frame.key: frame for frame in list_photo_frames(project, path)} if is_file else {}

    frames = [
        frame
        for record in project.list_records()
        if record.complete or any(entry.status is not Status.PREDICTED for entry in record.entries)
        if (frame := sources.get(record.key) or list_frames(record.name).get(record.key))
    ]
    records = sorted((record for _, record in iterate_records(project, frames)), key=get_sort_key)
    return _collect_photos(project, frames, records, Search.min_score, reviewed_only=False)


def find_entry(project: Project, photo: Photo, specimen: Specimen) -> SpecimenRecord | None:
    """Return the record of a specimen of the photo that `build_dataset` made, if it still exists."""
    record = project.get_cached_record(photo.source.key) if photo.source else None
    return next(
        (entry for entry in (record.entries if record else ()) if entry.specimen.id == specimen.id), None
    )


def _list_project_frames(project: Project) -> list[FrameSource]:
    paths = find_images([project.root]) if project.root.exists() else []
    frames: list[FrameSource] = [frame for path in paths for frame in list_photo_frames(project, path)]
    project.clips.register_clips(group_clips(frames).clips)
    return frames


def _collect_photos(
    project: Project,
    frames: Sequence[FrameSource] | None,
    records: Iterable[ImageRecord],
    min_score: float,
    reviewed_only: bool,
) -> Dataset:
    """Convert `records`, which are those of `frames` unless that is None."""
    sources = {frame.key: frame for frame in frames or ()}
    photos = tuple(
        _build_photo(project, record, sources.get(record.key), min_score, reviewed_only)
        for record in records
        if record.entries or record.complete or record.searched
    )
    photos = _assign_clips(project, photos)
    if not project.scheme.names:
        photos = _harmonize_outline_points(photos)
    used_keys = {photo.source.key for photo in photos if photo.source}
    notes = _describe_omissions(
        photos, [frame.label for key, frame in sources.items() if key not in used_keys]
    )
    return Dataset(
        photos,
        project.scheme,
        source=project.store,
        files=(project.store / SETTINGS_NAME,),
        notes=tuple(notes),
    )


def _build_photo(
    project: Project, record: ImageRecord, frame: FrameSource | None, min_score: float, reviewed_only: bool
) -> Photo:
    specimens: list[Specimen] = []
    excluded: list[Specimen] = []
    for entry in record.entries:
        if entry.is_visible(min_score):
            specimen = _build_specimen(project, record, frame, entry)
            is_withheld = reviewed_only and not entry.is_confirmed
            is_excluded = specimen.ignored or specimen.unfinished or record.warning or is_withheld
            (excluded if is_excluded else specimens).append(specimen)
    path = project.root / record.name if frame is None else frame.path or Path(frame.label)
    return Photo(
        path,
        record.shape,
        tuple(specimens),
        record.frame,
        complete=record.complete and not record.warning,
        warning=record.warning,
        rejected=tuple(record.list_hard_negatives()),
        excluded=tuple(excluded),
        source=frame,
        time_s=record.time_s,
    )


def _assign_clips(project: Project, photos: tuple[Photo, ...]) -> tuple[Photo, ...]:
    """Give the frames of videos and tracked clips their clip's name and their time."""

    def assign_clip(photo: Photo) -> Photo:
        location = project.clips.locate_frame(photo.source.key) if photo.source else None
        if location is None or not (location.project_clip.is_video or location.project_clip.is_tracked):
            return photo
        clip = location.project_clip.get_timed_clip(project.settings.frame_rate)
        return replace(photo, clip=clip.name, time_s=clip.get_time(location.frame_index))

    return tuple(map(assign_clip, photos))


def _build_specimen(
    project: Project, record: ImageRecord, frame: FrameSource | None, entry: SpecimenRecord
) -> Specimen:
    specimen = replace(entry.specimen, review=entry.review, unfinished=entry.is_unfinished)
    specimen = specimen.with_scale(resolve_record_scale(project, frame, record, specimen))
    if specimen.curves:
        specimen = fill_missing_curves(specimen, project.scheme.curves)
    if entry.tags:
        specimen = replace(specimen, comment=f"{specimen.comment} [{', '.join(entry.tags)}]".strip())
    return specimen


def _harmonize_outline_points(photos: tuple[Photo, ...]) -> tuple[Photo, ...]:
    """Drop the detections' evenly spaced outline points unless all specimens have them.

    Without them, the writers compute such points for all.
    """
    if all(specimen.landmarks is not None for photo in photos for specimen in photo.specimens):
        return photos

    def drop_points(specimen: Specimen) -> Specimen:
        changes: dict[str, Any] = {"uncertainty": None} if isinstance(specimen, Detection) else {}
        return replace(specimen, landmarks=None, **changes)

    return tuple(replace(photo, specimens=tuple(map(drop_points, photo.specimens))) for photo in photos)


def _describe_unreviewed_rulers(project: Project, dataset: Dataset) -> list[str]:
    frames = [photo.source for photo in dataset.photos if photo.source and photo.specimens]
    labels = [frame.label for frame in list_review_frames(project, frames)]
    if not labels:
        return []
    count = format_count(len(labels), "photo")
    return [f"The ruler reading of {count} needs review: {format_truncated_list(labels)}."]


def _describe_omissions(photos: Sequence[Photo], unused_labels: Sequence[str]) -> list[str]:
    excluded = [specimen for photo in photos if not photo.warning for specimen in photo.excluded]
    unfinished = [specimen.id for specimen in excluded if specimen.unfinished and not specimen.ignored]
    groups = (
        ("unfinished specimen", ", with landmarks neither placed nor skipped", unfinished),
        ("excluded specimen", "", [specimen.id for specimen in excluded if specimen.ignored]),
        ("photo", " with neither annotations nor a detection run", unused_labels),
    )
    return [
        f"Left out {format_count(len(names), noun)}{detail}: {format_truncated_list(names)}."
        for noun, detail, names in groups
        if names
    ]
