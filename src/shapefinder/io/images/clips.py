"""Finding the clips among frames, and showing a clip as one lazy array."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from shapefinder.core.data.clip import Clip, check_frame_rate, convert_numbers_to_indices, split_frame_number
from shapefinder.core.data.frame_source import FrameSource, Sliceable
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_count, format_truncated_list
from shapefinder.io.discovery import VIDEO_SUFFIXES, list_images
from shapefinder.io.errors import PathName
from shapefinder.io.images.frames import FileFrame, describe_truncated_videos, list_file_frames
from shapefinder.io.images.lazy_arrays import NormalizedArray
from shapefinder.io.images.reading import list_time_axes, read_frame_times

_DEPTH_ADVICE = "if the slices are times, relabel them as frames, as in Fiji's Image > Properties"


class ClipListing(NamedTuple):
    """The clips among some frames.

    Attributes
    ----------
    clips : list of Clip
    stills : list of FrameSource
        The frames of no clip: single photos, unreadable files, and stacks that have depth and no time.
    notes : list of str
        Lines for the user that name those.
    """

    clips: list[Clip]
    stills: list[FrameSource]
    notes: list[str]


def group_clips(frames: Iterable[FrameSource], frame_rate: float | None = None) -> ClipListing:
    """Group frames into clips, each of two frames or more. No pixel is read.

    A clip is a video, the time axis of a stack at one depth, or the files of a directory whose names
    differ only in their last number. A stack with one unlabelled axis, and an array, count as time.

    Parameters
    ----------
    frames : iterable of FrameSource
    frame_rate : float, optional
        Frames a second. It replaces the times that the files state.
    """
    check_frame_rate(frame_rate)
    stacks: dict[PurePath, dict[int, FrameSource]] = defaultdict(dict)
    sequences: dict[PurePath, list[tuple[int, FrameSource]]] = defaultdict(list)
    frames = list(frames)
    for frame in frames:
        path = frame.path or PurePath(frame.name)
        if frame.frame is not None:
            stacks[path if isinstance(frame, FileFrame) else PurePath(frame.name)][frame.frame] = frame
        elif (parts := split_frame_number(path))[1] is not None and path.suffix.lower() not in VIDEO_SUFFIXES:
            sequences[parts[0]].append((parts[1], frame))
    clips = [clip for path, members in stacks.items() for clip in _split_stack(path, members, frame_rate)]
    for pattern, numbered in sequences.items():
        numbered.sort(key=lambda member: member[0])
        indices = convert_numbers_to_indices([number for number, _ in numbered])
        if np.diff(indices).all():
            times = indices / frame_rate if frame_rate else None
            clips.append(Clip(pattern.name, [frame for _, frame in numbered], times))
    clips = [clip for clip in clips if len(clip.frames) > 1]
    clip_frames = {frame for clip in clips for frame in clip.frames}
    stills = [frame for frame in frames if frame not in clip_frames]
    return ClipListing(clips, stills, _describe_stills(stills))


def list_clips(
    paths: Iterable[PathName], channel: int | None = None, frame_rate: float | None = None
) -> ClipListing:
    """Call `group_clips` on the frames of the files and directories in `paths`.

    `channel` is the only channel to read, from 0. The notes also name skipped files and
    truncated videos.
    """
    listing = list_images(paths)
    frames = [
        frame for path in listing.images for frame in list_file_frames(path.absolute(), path.name, channel)
    ]
    clips, stills, notes = group_clips(frames, frame_rate)
    notes += [*describe_truncated_videos(listing.images), *listing.describe_skipped()]
    return ClipListing(clips, stills, notes)


def make_array_clip(array: Sliceable, frame_rate: float | None = None, name: str = "clip") -> Clip:
    """Return the clip of a (frames, rows, columns) or (frames, rows, columns, 3) array, which may be lazy."""
    check_frame_rate(frame_rate)
    if len(array.shape) < 3 or array.shape[3:] not in ((), (1,), (3,), (4,)):
        raise ShapefinderError(
            f"the clip has shape {array.shape}; expected (frames, rows, columns), or that and 3 for RGB"
        )
    frames = [_StackFrame(array, name=name, frame=index) for index in range(array.shape[0])]
    return Clip(name, frames, np.arange(len(frames)) / frame_rate if frame_rate else None)


@dataclass(frozen=True, eq=False)
class _StackFrame(FrameSource):
    stack: Sliceable

    def open(self) -> Sliceable:
        return NormalizedArray(self.stack[self.frame])


def _split_stack(path: PurePath, frames: dict[int, FrameSource], frame_rate: float | None) -> Iterator[Clip]:
    is_file = isinstance(next(iter(frames.values())), FileFrame)
    time_axes = list_time_axes(Path(path)) if is_file else [range(max(frames) + 1)]
    for number, time_axis in enumerate(time_axes):
        indices = [index for index, frame_index in enumerate(time_axis) if frame_index in frames]
        members = [frames[time_axis[index]] for index in indices]
        times = [index / frame_rate for index in indices] if frame_rate else _read_times(members)
        name = path.name if len(time_axes) == 1 else f"{path.name} plane {number}"
        yield Clip(name, members, None if times is None else np.array(times, float))


def _read_times(frames: Sequence[FrameSource]) -> Sequence[float | None] | None:
    if frames and isinstance(first := frames[0], FileFrame):
        # One look at the file, and not one for each of 100,000 frames.
        file_times = read_frame_times(first.path)[[frame.frame or 0 for frame in frames]]
        return None if np.isnan(file_times).any() else list(file_times)
    times = [frame.read_time() for frame in frames]
    return None if None in times else times


def _get_video_error(frame: FrameSource) -> str:
    if frame.path and frame.path.suffix.lower() in VIDEO_SUFFIXES:
        try:
            frame.open()
        except FileError as error:
            return str(error)
    return ""


def _describe_stills(stills: Sequence[FrameSource]) -> list[str]:
    errors = {frame: error for frame in stills if (error := _get_video_error(frame))}
    stills = [frame for frame in stills if frame not in errors]
    notes = list(errors.values())
    for is_stack, noun, reason in (
        (True, "stack", f"depth is not time; {_DEPTH_ADVICE}"),
        (False, "image", "not a video, a time series or one of several numbered frames"),
    ):
        names = [*dict.fromkeys(frame.name for frame in stills if (frame.frame is not None) == is_stack)]
        if names:
            listed = format_truncated_list(names, MAX_LISTED_ITEMS)
            notes.append(f"No clip in {format_count(len(names), noun)} ({reason}): {listed}")
    return notes


@dataclass(frozen=True, eq=False)
class ClipArray:
    """A lazy (frames, rows, columns) or (frames, rows, columns, 3) array, which napari can show.

    Attributes
    ----------
    frames : sequence of FrameSource
        All of one shape and dtype. Only those that are indexed are decoded.
    """

    frames: Sequence[FrameSource]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of frames, then the shape of one."""
        return (len(self.frames), *self.frames[0].open().shape)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the first frame."""
        return self.frames[0].load().dtype

    @property
    def ndim(self) -> int:
        """3 for grey and 4 for RGB."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return prod(self.shape)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, key: Any) -> Array:
        selection, *window = (key or (Ellipsis,)) if isinstance(key, tuple) else (key,)
        if selection is Ellipsis:
            selection, window = slice(None), [Ellipsis, *window]
        if isinstance(selection, int | np.integer):
            pixels: Array = self.frames[int(selection)].load()[tuple(window)]
            return pixels
        indices = np.arange(len(self))[selection]
        window_shape = np.broadcast_to(0, self.shape[1:])[tuple(window)].shape
        stack = np.empty((len(indices), *window_shape), self.dtype)
        for position, index in enumerate(indices):
            stack[position] = self[index, *window]
        return stack

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
