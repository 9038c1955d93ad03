"""Tracking. Nothing that only training needs is imported."""

from collections.abc import Iterable
from os import PathLike
from typing import cast

from shapefinder.core.data.frame_source import Sliceable
from shapefinder.core.data.parameters import Search, Tracking
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import ProgressCallback, run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.io.images.clips import make_array_clip
from shapefinder.workflows.track import PhotoCallback, TrackingBatch, run_file_tracking, run_tracking


def track(
    model: Model,
    clips: Sliceable | PathName | Iterable[PathName],
    search: Search = Search(),
    tracking: Tracking = Tracking(),
    *,
    frame_rate: float | None = None,
    channel: int | None = None,
    threads: int | None = None,
    journal: PathName | None = None,
    save: PhotoCallback | None = None,
    progress: ProgressCallback | None = None,
) -> TrackingBatch:
    """Follow each animal through clips.

    Parameters
    ----------
    model : Model
    clips : path, iterable of path, or array
        Videos, time series and directories of numbered frames, or one (frames, rows, columns) or
        (frames, rows, columns, 3) array, which may be lazy.
    search : Search
    tracking : Tracking
    frame_rate : float, optional
        Frames a second. By default, the times that each file states.
    channel : int, optional
        The only channel of the files to read, from 0. By default, the one that the model was trained on.
    threads : int, optional
        By default, the number of cores.
    journal : path, optional
        A directory that receives the results, from which a repeated call resumes.
    save : callable, optional
        Receives each frame as a `Photo`, in order, instead of the result's `dataset`. Memory then does not
        grow with the number of frames.
    progress : callable, optional

    Returns
    -------
    TrackingBatch
        Each detection has a `track`. Clips that cannot be read to their end are in its `failures`.
    """
    if hasattr(clips, "shape"):
        if channel is not None:
            raise ShapefinderError(
                f"channel is {channel}, but applies only to files: index the array instead"
            )
        clip = make_array_clip(cast(Sliceable, clips), frame_rate)
        steps = run_tracking(model, [clip], search, tracking, threads=threads, journal=journal, save=save)
    else:
        paths = [clips] if isinstance(clips, str | PathLike) else clips
        steps = run_file_tracking(model, paths, search, tracking, channel, threads, journal, save, frame_rate)
    return run_to_completion(steps, progress)
