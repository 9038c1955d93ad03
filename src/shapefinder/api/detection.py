"""Detection. Nothing that only training needs is imported."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from shapefinder.core.data.frame_source import ArrayFrame, FrameSource, Sliceable
from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.progress import ProgressCallback, run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.io.images.frames import FileFrame
from shapefinder.workflows.detect import Batch, run_detection, run_file_detection


def detect(
    model: Model,
    image: Sliceable | PathName,
    search: Search = Search(),
    *,
    progress: ProgressCallback | None = None,
) -> list[Detection]:
    """Detect the objects in one image.

    Parameters
    ----------
    model : Model
    image : path or array
        A file, or a (rows, columns) or (rows, columns, 3) array. A huge one, which may be lazy, is
        searched in tiles.
    search : Search
    progress : callable, optional

    Returns
    -------
    list of Detection
        In descending order of score.
    """
    frame: FrameSource
    if isinstance(image, str | PathLike):
        frame = FileFrame(name=Path(image).name, path=Path(image))
    else:
        frame = ArrayFrame(image, name="image")
    batch = run_to_completion(run_detection(model, [frame], search), progress)
    if batch.failures:
        raise FileError(batch.failures[0])
    return [specimen for _, specimen in batch.dataset.specimens() if isinstance(specimen, Detection)]


def detect_files(
    model: Model,
    paths: PathName | Iterable[PathName],
    search: Search = Search(),
    *,
    channel: int | None = None,
    threads: int | None = None,
    journal: PathName | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> Batch:
    """Detect the objects in image files, directories and stacks.

    Parameters
    ----------
    model : Model
    paths : path or iterable of path
    search : Search
    channel : int, optional
        The only channel to read, from 0. By default, the one that the model was trained on.
    threads : int, optional
        The number of images to search at a time. By default, the number of cores.
    journal : path, optional
        A directory that receives each result, from which a repeated call resumes.
    scheduler : str, optional
        The address of a Dask cluster.
    progress : callable, optional

    Returns
    -------
    Batch
        Files that cannot be read are in its `failures`.
    """
    path_list = [paths] if isinstance(paths, str | PathLike) else paths
    steps = run_file_detection(model, path_list, search, channel, threads, journal, scheduler)
    return run_to_completion(steps, progress)
