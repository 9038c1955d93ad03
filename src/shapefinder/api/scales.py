"""Scales from a ruler or scale bar in the photos."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.frame_source import ArrayFrame, FrameSource, Sliceable
from shapefinder.core.inference.rulers.ruler import Ruler
from shapefinder.core.runtime.progress import ProgressCallback, run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.io.images.frames import list_file_frames
from shapefinder.io.scales.ruler_readings import write_readings
from shapefinder.workflows.rulers import (
    ScaleBatch,
    run_file_ruler_reading,
    run_ruler_learning,
    run_ruler_scaling,
)


def mark_ruler(
    image: Sliceable | PathName, marks: ArrayLike, length: float, unit: str, *, channel: int | None = None
) -> Ruler:
    """Learn a ruler or scale bar from a known distance on one image.

    Parameters
    ----------
    image : path or array
        A file, or a (rows, columns) or (rows, columns, 3) array. Of a stack file, the first frame is read.
    marks : (2, 2) array_like
        The (row, column) of two ticks, or of the ends of a bar. They need not be exact.
    length : float
        The distance between the marks in `unit`.
    unit : str
    channel : int, optional
        The only channel of a file to read, from 0.

    Returns
    -------
    Ruler
    """
    frame: FrameSource
    if isinstance(image, str | PathLike):
        frame = list_file_frames(Path(image), Path(image).name, channel, default_channel=0)[0]
    else:
        frame = ArrayFrame(image, name="image")
    return run_to_completion(run_ruler_learning(frame, marks, length, unit))


def measure_scales(
    ruler: Ruler,
    paths: PathName | Iterable[PathName],
    *,
    channel: int | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> ScaleBatch:
    """Find and measure a ruler in image files, directories and stacks.

    Parameters
    ----------
    ruler : Ruler
    paths : path or iterable of path
    channel : int, optional
        The only channel to read, from 0.
    threads : int, optional
        The number of images to search at a time. By default, the number of cores.
    progress : callable, optional

    Returns
    -------
    ScaleBatch
        Files that cannot be read are in its `failures`.
    """
    path_list = [paths] if isinstance(paths, str | PathLike) else paths
    return run_to_completion(run_file_ruler_reading(ruler, path_list, channel, threads), progress)


def apply_ruler(
    ruler: Ruler, dataset: Dataset, *, threads: int | None = None, progress: ProgressCallback | None = None
) -> tuple[Dataset, ScaleBatch]:
    """Give each specimen the scale of the ruler in its photo.

    Parameters
    ----------
    ruler : Ruler
    dataset : Dataset
        Annotations or detections.
    threads : int, optional
        The number of images to search at a time. By default, the number of cores.
    progress : callable, optional

    Returns
    -------
    dataset : Dataset
        The specimens of a declined photo keep the scale that they have, if any.
    batch : ScaleBatch
        The readings of the photos that have specimens.
    """
    return run_to_completion(run_ruler_scaling(ruler, dataset, threads), progress)


def write_scales(batch: ScaleBatch, path: PathName) -> str:
    """Write a .csv table of the scales, or .jpg or .png overlays, and return a line that says so."""
    return write_readings(batch.readings, path)
