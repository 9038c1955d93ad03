"""Resolves the time of each frame in a dataset, before its motion is measured."""

from contextlib import suppress
from dataclasses import replace

from shapefinder.core.data.clip import ClipIndex, check_frame_rate
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.frames import get_frame_source


def resolve_dataset_times(dataset: Dataset, frame_rate: float | None = None) -> Dataset:
    """Give each photo the time that `frame_rate` implies, or else its own, or else that of its file."""
    check_frame_rate(frame_rate)
    if frame_rate is None:
        return replace(dataset, photos=tuple(map(_read_missing_time, dataset.photos)))
    clips = ClipIndex()
    photo_clips = [clips.add_photo(photo) for photo in dataset.photos]
    indices = {clip: iter(clips.list_indices(clip).tolist()) for clip in set(photo_clips)}
    photos = (
        replace(photo, time_s=next(indices[clip]) / frame_rate)
        for photo, clip in zip(dataset.photos, photo_clips, strict=True)
    )
    return replace(dataset, photos=tuple(photos))


def _read_missing_time(photo: Photo) -> Photo:
    if photo.time_s is None and photo.frame is not None and photo.shape != UNKNOWN_SHAPE:
        with suppress(ShapefinderError):  # Specimens can be written without their image file.
            return replace(photo, time_s=get_frame_source(photo).read_time())
    return photo
